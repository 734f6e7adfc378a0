"""Choosing formats for a whole model, and running it. See docs/graph.md."""

import threading
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from tfmt import _core, _graph
from tfmt._core import Tensor
from tfmt._files import Checksums, checksum_mode
from tfmt._graph import Graph, Target
from tfmt._rules import Path, checked_metadata

__all__ = [
    "Context",
    "Graph",
    "Model",
    "ReorderCount",
    "Step",
    "Target",
    "count_reorders",
    "image2d_target",
    "import_onnx",
    "load",
    "onednn_target",
    "optimize",
    "save",
]


class ReorderCount(NamedTuple):
    """The reorders in each run, and the bytes that they read and write."""

    activations: int
    weights: int
    bytes: int


class Step(NamedTuple):
    """One step of a run. `kernel` is oneDNN's name for it, "tfmt", or "view"."""

    result: str
    op: str
    kernel: str
    weights_format: str


def onednn_target(
    activations: Literal["fastest", "blocked", "channels_last"] = "fastest",
) -> Target:
    """oneDNN on this CPU, which is what a Model runs on."""
    known = ("fastest", "blocked", "channels_last")
    if activations not in known:
        raise ValueError(f"activations is one of {known}, not {activations!r}")
    return _graph.onednn_target(known.index(activations))


def image2d_target(pitch_pixels: int = 16, width: int = 16384, height: int = 16384) -> Target:
    """A mobile GPU with these limits on its images."""
    return _graph.image2d_target(pitch_pixels, width, height)


def import_onnx(path: Path, dims: Mapping[str, int] | None = None) -> Graph:
    """`dims` gives symbolic dimensions their extents for planning. A batch is 1 by default."""
    return _graph.import_onnx(path, dict(dims or {}))


def _target(target: Target | None) -> Target:
    if target is not None and not isinstance(target, Target):
        raise TypeError(f"a target comes from onednn_target() or image2d_target(), not {target!r}")
    return target or onednn_target()


def optimize(graph: Graph, target: Target | None = None) -> Graph:
    """All the passes, by default for oneDNN."""
    return _graph.optimize(graph, _target(target))


def count_reorders(graph: Graph, target: Target | None = None) -> ReorderCount:
    return ReorderCount(*_graph.count_reorders(graph, _target(target)))


def save(path: Path, graph: Graph, metadata: Mapping[str, str] | None = None) -> None:
    """Writes the graph and its weights, as they lie, into one .tfmt file."""
    _graph.save(path, graph, checked_metadata(metadata))


def load(path: Path, *, checksums: Checksums = "on_first_access", map: bool = True) -> Graph:
    return _graph.load(path, checksum_mode(checksums), map)


class Model:
    """A graph, or the file of one, ready to run. Many threads may use it, and share its weights."""

    def __init__(self, source: Graph | Path) -> None:
        self.graph = source if isinstance(source, Graph) else load(source)
        self._model = _graph.Model.create(self.graph)
        self._local = threading.local()

    @property
    def repacked(self) -> list[str]:
        """The weights that were repacked so far, since no JIT kernel takes them as they lie."""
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
        self._names = list(model.graph.inputs)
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
