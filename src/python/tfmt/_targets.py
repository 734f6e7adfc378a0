"""What a runtime accepts and at what cost. tfmt.graph exports these names."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tfmt import _graph
from tfmt._core import Format, Layout, Tensor
from tfmt._graph import Node


class Choice(NamedTuple):
    """One combination of formats for a node, and its `cost`.

    `inputs` has a format for each input, or None to take the input as it lies. `output` is the
    format of the first result, and `other_outputs` has those of any others.

    `fields` maps carried fields of those encodings to the numbers of the constant inputs that fill
    them. `rewrite` gets a list with each input that is a constant, and None for the others. It
    returns such a list of the constants that replace them. `op` renames the node, for a rewrite
    after which the old operation would give other results.
    """

    inputs: Sequence[Format | str | None]
    output: Format | str = "strided"
    cost: float = 0.0
    other_outputs: Sequence[Format | str] = ()
    fields: Mapping[str, int] | None = None
    rewrite: Callable[[list[Tensor | None]], Sequence[Any]] | None = None
    op: str = ""


class Target:
    """A runtime, as the passes ask it. Subclass this for your own.

    `operators` names those that it has besides tfmt's. `mixes_formats` says whether its elementwise
    kernels read and write any mix of formats.
    """

    operators: Collection[str] = ()
    mixes_formats: bool = False

    def choices(self, node: Node) -> Sequence[Choice]:
        """The formats in which it can run the node. With none, the node is row-major."""
        return []

    def infer_results(self, node: Node) -> Sequence[Layout]:
        """The dtypes and shapes of its own operator's results, or [] to keep the graph's."""
        return []

    def reorder_cost(self, source: Layout, destination: Layout) -> float:
        """The cost of a reorder, in the unit of the choices. The default estimates CPU cycles."""
        return _graph.default_reorder_cost(source, destination)

    def can_fuse(self, node: Node) -> bool:
        """Whether it runs the node and its post-ops as one kernel."""
        return False

    def has_integer_kernel(self, node: Node) -> bool:
        """Whether it runs the node, post-ops included, on the quantized values that it has here.

        The result has a `quantization` too, unless the model needs floats or the target has
        declined that form.
        """
        return False


class BuiltIn(Target):
    """A target that is written in C++. The passes ask it there, and not through these methods."""

    def __init__(self, compiled: _graph.BuiltInTarget, runs_models: bool) -> None:
        self.compiled = compiled
        self.runs_models = runs_models

    def choices(self, node: Node) -> Sequence[Choice]:
        raise TypeError("a built-in target answers only the passes; see assign_formats")


def onednn_target(
    activations: Literal["fastest", "blocked", "channels_last"] = "fastest",
) -> Target:
    """oneDNN on this CPU, which is what a Model runs on."""
    known = ("fastest", "blocked", "channels_last")
    if activations not in known:
        raise ValueError(f"activations must be one of {known}, not {activations!r}")
    return BuiltIn(_graph.onednn_target(known.index(activations)), runs_models=True)


def image2d_target(pitch_pixels: int = 16, width: int = 16384, height: int = 16384) -> Target:
    """A mobile GPU with these limits on its images."""
    return BuiltIn(_graph.image2d_target(pitch_pixels, width, height), runs_models=False)


def for_passes(target: Target | None) -> object:
    """What the compiled passes take for `target`."""
    target = onednn_target() if target is None else target
    if not isinstance(target, Target):
        raise TypeError(
            "a target comes from onednn_target() or image2d_target(), or is an instance of a "
            f"subclass of Target, not {target!r}"
        )
    return target.compiled if isinstance(target, BuiltIn) else target
