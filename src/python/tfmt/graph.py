"""Choosing formats for a whole model, and running it. See docs/graph.md."""

import functools
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfmt import _core, _graph
from tfmt._core import Tensor
from tfmt._files import Checksums, checksum_mode
from tfmt._graph import Graph, Node, PostOp, Value
from tfmt._rules import Path, checked_metadata
from tfmt._targets import BuiltIn, Choice, Target, for_passes, image2d_target, onednn_target

__all__ = [
    "Assignment",
    "Choice",
    "Context",
    "Graph",
    "Model",
    "Node",
    "PostOp",
    "ReorderCount",
    "Step",
    "Target",
    "Value",
    "absorb_transposes",
    "assign_formats",
    "count_reorders",
    "fold_batch_norm",
    "fold_constants",
    "fold_quantization",
    "fuse_elementwise",
    "fuse_patterns",
    "image2d_target",
    "import_onnx",
    "infer_shapes",
    "insert_reorders",
    "load",
    "onednn_target",
    "optimize",
    "pack_weights",
    "save",
    "simplify_reorders",
    "unsupported_operations",
    "verify",
]


class Assignment(NamedTuple):
    """`choices` has one for each node, and `cost` is their total with the reorders between them.

    `exact` is true if no other assignment can cost less.
    """

    choices: Sequence[Choice]
    cost: float = 0.0
    exact: bool = True


class ReorderCount(NamedTuple):
    """The reorders of `activations` and `weights` in each run, and the `bytes` that they move."""

    activations: int
    weights: int
    bytes: int


class Step(NamedTuple):
    """One step of a run: the name of its `result`, its `op`, and any `weights_format`.

    `kernel` is oneDNN's name for it, "tfmt", or "view" if it moves no bytes.
    """

    result: str
    op: str
    kernel: str
    weights_format: str


def import_onnx(
    path: Path,
    dims: Mapping[str, int] | None = None,
    target: Target | None = None,
    *,
    fixed: bool = False,
) -> Graph:
    """Reads an ONNX model.

    `dims` gives symbolic dimensions their extents for planning. A batch is 1 by default. With
    `fixed`, the graph runs only at those extents, and the passes leave no arithmetic on shapes.
    Nodes with one of `target`'s operators stay as they are, and it gives their results' shapes.
    """
    if isinstance(dims, Target):
        raise TypeError("the second argument is dims; give the target as target=")
    return _graph.import_onnx(path, dict(dims or {}), for_passes(target), bool(fixed))


def optimize(graph: Graph, target: Target | None = None) -> Graph:
    """Runs all the passes, by default for oneDNN.

    It warns if a Model would refuse the result, or if a target of your own could not run it.
    """
    optimized = _graph.optimize(graph, for_passes(target))
    if target is not None and not isinstance(target, BuiltIn):
        try:
            verify(optimized, target)
        except ValueError as error:
            warnings.warn(str(error), stacklevel=2)
    elif (target is None or target.runs_models) and (names := unsupported_operations(optimized)):
        warnings.warn(f"a Model cannot run these operations: {names}", stacklevel=2)
    return optimized


def infer_shapes(graph: Graph, target: Target) -> Graph:
    """Asks the target for the shapes of its own operators' results, and infers the later ones."""
    return _graph.infer_shapes(graph, for_passes(target))


def fold_constants(graph: Graph) -> Graph:
    """Computes what depends only on constants and fixed shapes."""
    return _graph.fold_constants(graph)


def fuse_patterns(graph: Graph, target: Target | None = None) -> Graph:
    """Makes one node of the parts of an activation or a layer norm, if the target lists it."""
    return _graph.fuse_patterns(graph, for_passes(target))


def absorb_transposes(graph: Graph) -> Graph:
    """Moves transposes until they cancel. One that is left becomes a change of format."""
    return _graph.absorb_transposes(graph)


def fold_batch_norm(graph: Graph) -> Graph:
    """Folds constant scales and shifts into the convolution or matrix product before them."""
    return _graph.fold_batch_norm(graph)


def fold_quantization(graph: Graph, target: Target | None = None) -> Graph:
    """Folds Dequantize and Quantize into the node between them, where the target can run that."""
    return _graph.fold_quantization(graph, for_passes(target))


def fuse_elementwise(graph: Graph, target: Target | None = None) -> Graph:
    """Turns elementwise operations into post-ops of the node before them, where the target can."""
    return _graph.fuse_elementwise(graph, for_passes(target))


def assign_formats(graph: Graph, target: Target | None = None) -> Assignment:
    """Chooses the formats with the least total cost of nodes and reorders."""
    choices, cost, exact = _graph.assign_formats(graph, for_passes(target))
    return Assignment([Choice(*choice) for choice in choices], cost, exact)


def insert_reorders(graph: Graph, assignment: Assignment) -> Graph:
    """Gives the graph those formats, with a reorder wherever two differ."""
    return _graph.insert_reorders(graph, assignment.choices)


def simplify_reorders(graph: Graph) -> Graph:
    """Merges, shares and cancels reorders. A cast that loses precision stays."""
    return _graph.simplify_reorders(graph)


def pack_weights(graph: Graph) -> Graph:
    """Does the reorders of constants now. Quantized and encoded ones keep their values exactly."""
    return _graph.pack_weights(graph)


def verify(graph: Graph, target: Target | None = None) -> None:
    """Raises ValueError unless the target has every operation, in the formats that it has here."""
    _graph.verify(graph, for_passes(target))


def unsupported_operations(graph: Graph) -> list[str]:
    """The names of the graph's operations that tfmt does not know, and so a Model cannot run."""
    return _graph.unsupported_operations(graph)


def count_reorders(graph: Graph, target: Target | None = None) -> ReorderCount:
    """Counts the reorders and transposes that move bytes in each run on the target."""
    return ReorderCount(*_graph.count_reorders(graph, for_passes(target)))


def save(path: Path, graph: Graph, metadata: Mapping[str, str] | None = None) -> None:
    """Writes the graph and its weights, as they lie, into one .tfmt file."""
    if isinstance(path, Graph):
        raise TypeError("save takes the path first, and then the graph")
    _graph.save(path, graph, checked_metadata(metadata))


def load(path: Path, *, checksums: Checksums = "on_first_access", map: bool = True) -> Graph:
    """Reads a graph that `save` wrote. Its constants are mapped, unless `map` is false."""
    return _graph.load(path, checksum_mode(checksums), map)


class Model:
    """A graph, or the file of one, ready to run. Many threads may use it, and share its weights."""

    def __init__(self, source: Graph | Path) -> None:
        self._local = threading.local()
        if isinstance(source, Graph):
            self.graph = source
            self._model = _graph.Model.create(source)
        else:
            self._model = _graph.Model.open(source)

    @functools.cached_property
    def graph(self) -> Graph:
        """The graph that it runs."""
        return self._model.graph()

    @property
    def repacked(self) -> list[str]:
        """The weights that were repacked or decoded so far, as no kernel takes them as stored."""
        return self._model.repacked()

    def run(self, inputs: Any) -> dict[str, Tensor]:
        """Context.run, on a context of the calling thread's own."""
        if not hasattr(self._local, "context"):
            self._local.context = Context(self)
        context: Context = self._local.context
        return context.run(inputs)


class Context:
    """The kernels and activations for running a model. Runs on one context take turns."""

    def __init__(self, model: Model) -> None:
        self._names = model._model.input_names()
        self._context = _graph.Context(model._model)

    def run(self, inputs: Any) -> dict[str, Tensor]:
        """Takes a dict of arrays by name, or the only input's array. Gives outputs by name."""
        if not isinstance(inputs, Mapping):
            if len(self._names) != 1:
                raise TypeError(f"give a dict with the inputs {self._names}")
            inputs = {self._names[0]: inputs}
        return dict(self._context.run([(name, _core.asarray(x)) for name, x in inputs.items()]))

    @property
    def steps(self) -> list[Step]:
        """Those of the last run."""
        return [Step(*step) for step in self._context.steps()]
