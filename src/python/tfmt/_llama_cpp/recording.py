"""A PyTorch tensor that has no values, and records what is done to it."""

import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

from tfmt._llama_cpp.addresses import ZEROS, Addresses, Untraceable
from tfmt._llama_cpp.records import Step


class Recorded(torch.Tensor):  # type: ignore[misc]
    """Its values are those at `addresses`, after the elementwise `steps`."""

    addresses: Addresses
    steps: tuple[Step, ...]

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, addresses: Addresses, dtype: Any, steps: tuple[Step, ...] = ()) -> Self:
        # It claims to be row-major, so PyTorch makes a view of every reshape.
        self: Self = torch.Tensor._make_wrapper_subclass(cls, addresses.shape, dtype=dtype)
        self.addresses, self.steps = addresses, steps
        return self

    def moved(self, addresses: Addresses) -> "Recorded":
        return Recorded(addresses, self.dtype, self.steps)

    @classmethod
    def __torch_dispatch__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.overloadpacket.__name__
        kwargs = kwargs or {}
        if name in ("cat", "stack"):
            return _joined(name, *args, **kwargs)
        x, *rest = args
        if not isinstance(x, Recorded) or any(isinstance(each, Recorded) for each in rest):
            raise Untraceable(f"'{name}' of two tensors")
        if name in _RESHAPES and function is not torch.ops.aten.view.dtype:
            outline = torch.empty(x.shape, device="meta")
            return x.moved(x.addresses.reshape(function(outline, *rest, **kwargs).shape))
        if name in _MOVES:
            result = _MOVES[name](x.addresses, *rest)
            return list(map(x.moved, result)) if isinstance(result, list) else x.moved(result)
        if name == "_to_copy":
            return _cast(x, kwargs.get("dtype") or x.dtype)
        steps = (*x.steps, _step(name.removesuffix("_"), x, rest, kwargs))
        if not name.endswith("_"):
            return Recorded(x.addresses, x.dtype, steps)
        x.steps = steps
        return x


_RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "clone", "detach")


def _slice(x: Addresses, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return x.take(axis, slice(start, end, step))


def _select(x: Addresses, axis: int, index: int) -> Addresses:
    shape = list(x.shape)
    del shape[axis]
    return x.take(axis, [index]).reshape(shape)


def _split(x: Addresses, sizes: int | list[int], axis: int = 0) -> list[Addresses]:
    if isinstance(sizes, int):
        sizes = [sizes] * -(-x.shape[axis] // sizes)
    ends = itertools.accumulate(sizes, initial=0)
    return [_slice(x, axis, start, end) for start, end in itertools.pairwise(ends)]


def _expand(x: Addresses, shape: list[int]) -> Addresses:
    x = x.reshape((1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis, size in enumerate(shape):
        if size > x.shape[axis]:
            x = x.take(axis, np.zeros(size, int))
    return x


def _flip(x: Addresses, axes: list[int]) -> Addresses:
    for axis in axes:
        x = _slice(x, axis, step=-1)
    return x


def _index(x: Addresses, keys: list[Any]) -> Addresses:
    *skipped, key = keys
    if any(each is not None for each in skipped) or isinstance(key, Recorded) or key.ndim != 1:
        raise Untraceable("indexing along several axes")
    return x.take(len(skipped), key.numpy())


_MOVES: dict[str, Callable[..., Any]] = {
    "permute": Addresses.permute,
    "transpose": Addresses.swap,
    "t": lambda x: x.swap(0, -1),
    "slice": _slice,
    "select": _select,
    "split": _split,
    "split_with_sizes": _split,
    "unbind": lambda x, axis=0: [_select(x, axis, i) for i in range(x.shape[axis])],
    "expand": _expand,
    "flip": _flip,
    "index": _index,
    "index_select": lambda x, axis, key: _index(x, [None] * (axis % len(x.shape)) + [key]),
}


def _joined(name: str, tensors: list[Any], dim: int = 0) -> Recorded:
    recorded = [each for each in tensors if isinstance(each, Recorded)]
    pads = [each for each in tensors if not isinstance(each, Recorded)]
    steps = recorded[0].steps
    if any(each.steps != steps for each in recorded) or any(steps or pad.any() for pad in pads):
        raise Untraceable(f"'{name}' of tensors that were computed")
    parts = [
        each.addresses if isinstance(each, Recorded) else Addresses.of(ZEROS, tuple(each.shape))
        for each in tensors
    ]
    if name == "stack":
        shape = list(parts[0].shape)
        shape.insert(dim % (len(shape) + 1), 1)
        parts = [part.reshape(shape) for part in parts]
    dtypes = {each.dtype for each in tensors}
    if len(dtypes) > 1 and not dtypes <= {torch.float32, torch.float16, torch.bfloat16}:
        raise Untraceable(f"'{name}' of different dtypes")
    dtype = dtypes.pop() if len(dtypes) == 1 else torch.float32
    return Recorded(Addresses.join(parts, dim), dtype, steps)


def _cast(x: Recorded, dtype: Any) -> Recorded:
    if not (x.dtype.is_floating_point and dtype.is_floating_point) and dtype != x.dtype:
        raise Untraceable("a cast of integers")
    is_exact = dtype == x.dtype or dtype.itemsize > x.dtype.itemsize
    return Recorded(x.addresses, dtype, x.steps if is_exact else (*x.steps, ("round", 0.0)))


def _step(name: str, x: Recorded, operands: list[Any], options: dict[str, Any]) -> Step:
    if x.dtype.is_floating_point and not options:
        match name, operands:
            case (("neg" | "exp"), []):
                return name, 0.0
            case (("add" | "sub"), [int() | float() as number]):
                return "add", number if name == "add" else -number
            case (("mul" | "div"), [int() | float() as number]) if number != 0:
                return "mul", number if name == "mul" else 1 / number
    raise Untraceable(f"'{name}'")
