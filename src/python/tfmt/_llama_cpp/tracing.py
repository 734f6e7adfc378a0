"""Finding out how the converter makes each tensor.

The converter computes nothing until it writes. Until then each tensor is a graph of lazy nodes,
each with a function and its arguments. Calling those functions on `Recorded` tensors gives the
moves. Calling them on random values then checks the moves.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from tfmt import _core
from tfmt._llama_cpp import steps
from tfmt._llama_cpp.addresses import Untraceable
from tfmt._llama_cpp.recording import Recorded
from tfmt._llama_cpp.records import Output
from tfmt._llama_cpp.stand_in import StandIn, as_torch, random_array, torch_dtype

# A check holds its tensors whole, in about 14 bytes for each element.
_MOST_CHECKED_ELEMENTS = 1 << 24
_PLAIN_TYPES = {"F32": "f32", "F16": "f16", "BF16": "bf16"}


class Tracer:
    def __init__(self, gguf: Any, model: StandIn) -> None:
        """It must be made before the converter runs."""
        self._node = gguf.LazyBase
        self._array_node = gguf.LazyNumpyTensor
        self._model = model
        self._checked: set[Any] = set()
        create = self._node.__init__

        # A node that is computed loses its arguments.
        def create_and_remember(node: Any, **arguments: Any) -> None:
            create(node, **arguments)
            node.first_args = node._args

        self._node.__init__ = create_and_remember

    def trace(self, name: str, info: Any) -> Output:
        """`info` is what the converter's writer keeps of the tensor."""
        dtype = _PLAIN_TYPES.get(info.dtype.name, "")
        shape = tuple(map(int, info.shape))
        nodes = self._nodes_of(info.tensor)
        reads = tuple(filter(None, map(_weight_of, nodes)))
        try:
            if not reads or not dtype:
                raise Untraceable("arithmetic")
            with torch.inference_mode(False):
                node = self._before_last_cast(info.tensor, dtype, shape)
                for each in nodes:
                    self._check_is_unedited(each)
                result = self._record(node)
                moves = result.addresses.moves(self._model.source_names)
                output = Output(name, dtype, shape, moves, result.steps, reads=reads)
                self._check(output, node)
                return output
        except Untraceable as obstacle:
            return Output(name, dtype, shape, [], obstacle=str(obstacle), reads=reads)

    def _nodes_of(self, top: Any) -> list[Any]:
        found: dict[int, Any] = {}
        waiting = [top]
        while waiting:
            each = waiting.pop()
            if isinstance(each, list | tuple):
                waiting += each
            elif isinstance(each, self._node) and id(each) not in found:
                found[id(each)] = each
                waiting += each.first_args
        return list(found.values())

    def _call(self, top: Any, replace: Callable[[Any], Any] = lambda _: None) -> Any:
        """Computes a node afresh. `replace` may give the value of any node instead."""
        known: dict[int, Any] = {}

        def value(each: Any) -> Any:
            if type(each) in (list, tuple):
                return type(each)(map(value, each))
            if not isinstance(each, self._node):
                return each
            if id(each) not in known:
                known[id(each)] = compute(each)
            return known[id(each)]

        def compute(node: Any) -> Any:
            if (result := replace(node)) is not None:
                return result
            if node._func is None:
                return node._data.clone()
            return node._func(*value(node.first_args), **node._kwargs)

        return value(top)

    def _record(self, top: Any) -> Recorded:
        def leaf(node: Any) -> Recorded | None:
            if not (name := _weight_of(node)):
                return None
            dtype = torch_dtype(self._model.weights[name].dtype)
            return Recorded(self._model.addresses(name), dtype)

        with _as_obstacle("an operation that needs the values"):
            result = self._call(top, leaf)
        if not isinstance(result, Recorded):
            raise Untraceable("an operation that needs the values")
        return result

    def _before_last_cast(self, top: Any, dtype: str, shape: tuple[int, ...]) -> Any:
        """Gives the last node of PyTorch's, if those of NumPy's after it only cast to `dtype`."""
        obstacle = "an operation of NumPy's"
        node = top
        while isinstance(node, self._array_node) and node._data is None:
            node = node.first_args[0]
        if isinstance(node, self._array_node) or not isinstance(node, self._node):
            raise Untraceable(obstacle)
        if tuple(node.shape) != shape:
            raise Untraceable(obstacle)
        small = (*(min(size, 3) for size in shape[:-1]), *(min(size, 64) for size in shape[-1:]))
        with _as_obstacle(obstacle):
            sample = random_array("", _core.DType(node.dtype), small)
            cast = self._call(top, lambda each: as_torch(sample.copy()) if each is node else None)
        if cast.tobytes() != sample.astype(_core.DType(dtype).dtype).tobytes():
            raise Untraceable(obstacle)
        return node

    def _check_is_unedited(self, node: Any) -> None:
        """The converter may have computed a node to look at its values, and then changed them."""
        if node._data is None or node._func is None:
            return
        with _as_obstacle("a write to single elements"):
            is_same = torch.equal(self._call(node), node._data)
        if not is_same:
            raise Untraceable("a write to single elements")

    def _check(self, output: Output, node: Any) -> None:
        """Compares the trace with the converter on random values, once for each kind of trace."""
        sources = [self._model.sources[move.source] for move in output.moves]
        functions = [getattr(each._func, "__code__", each._func) for each in self._nodes_of(node)]
        kind = (output.shape, *functions, *sources, *(move[1:] for move in output.moves))
        size = sum(math.prod(self._model.weights[name].shape) for name in output.reads)
        if kind in self._checked or size > _MOST_CHECKED_ELEMENTS:
            return
        self._checked.add(kind)
        read, self._model.read = self._model.read, None
        try:
            theirs = self._call(node).float().numpy()
            ours = self._model.gather(output.moves, "f32", output.shape)
        finally:
            self._model.read = read
        if output.steps:
            agree = np.allclose(steps.apply(ours, output.steps), theirs, rtol=0.01, atol=1e-6)
        else:
            agree = np.array_equal(ours, theirs)
        if not agree:
            raise ValueError(
                f"tfmt cannot follow this version of llama.cpp's converter: on random values, it "
                f"makes {output.name!r} otherwise than the trace says; use another version"
            )


def _weight_of(node: Any) -> str | None:
    """The name of the weight that a node reads from a file, if it does."""
    handle = node.first_args[0] if node.first_args else None
    name: str | None = getattr(handle, "__dict__", {}).get("weight_name")
    return name


@contextlib.contextmanager
def _as_obstacle(what: str) -> Iterator[None]:
    """The converter's functions may fail in any way on tensors that they do not expect."""
    try:
        yield
    except Untraceable:
        raise
    except Exception as error:
        raise Untraceable(what) from error
