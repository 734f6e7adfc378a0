"""The plain data that passes between the tracing process, this package and the library."""

import math
from typing import Any, NamedTuple

Shape = tuple[int, ...]
# An elementwise operation, such as ("add", 1.0), ("exp", 0.0) or ("round", 0.0).
Step = tuple[str, float]


class Digit(NamedTuple):
    size: int
    read: int  # The elements that one step goes on in the source.
    write: int  # The same in the result.


class Move(NamedTuple):
    """A strided copy between row-major tensors, as src/convert/derived/moves.h explains."""

    source: str
    read: int
    write: int
    digits: tuple[Digit, ...]


class DerivedTensor(NamedTuple):
    name: str
    dtype: str | None  # None keeps the sources' dtype, or their codes.
    shape: Shape
    moves: list[Move]


class Derivation(NamedTuple):
    """A model that is made from another, as src/convert/derived/derived_archive.h explains."""

    tensors: list[DerivedTensor]
    computed: Any  # The bytes of a file of tensors.
    folder: str
    needs_exact_types: bool
    notes: list[str]


class Source(NamedTuple):
    """A tensor of the input, which moves read."""

    dtype: str  # It is f32 for an encoded tensor.
    shape: Shape


class Weight(NamedTuple):
    """A tensor as the converter is shown it, which is as a folder with no quantization has it."""

    dtype: str
    shape: Shape
    # The sources that it is made of in equal parts, each with the first element that is taken.
    parts: list[tuple[str, int]]
    transposed: bool = False


class Job(NamedTuple):
    script: str
    folder: str  # It has the model's small files.
    config: str  # The text of its config, with no quantization.
    dtype: str
    # None on the way back. There the weights are those that the config implies, and are random.
    input: str | None = None
    weights: dict[str, Weight] | None = None
    sources: dict[str, Source] | None = None
    # Whether the output layer is a tensor of its own even if the config ties it to the embedding.
    unties: bool = False
    options: tuple[str, ...] = ()  # Further words of the converter's command line.


class Output(NamedTuple):
    """A tensor that the converter writes: `moves`, then `steps`, and then a cast to `dtype`."""

    name: str
    dtype: str
    shape: Shape
    moves: list[Move]
    steps: tuple[Step, ...] = ()
    obstacle: str = ""  # If not empty, the operation that could not be traced. There are no moves.
    reads: tuple[str, ...] = ()  # The weights that it depends on, where that is known.


class Trace(NamedTuple):
    outputs: list[Output]
    sources: dict[str, Source]
    loaded: set[str]  # The sources whose values the converter looked at.
    settings: dict[str, Any]  # The single values of its metadata.
    warnings: list[str]


def computed_name(number: int) -> str:
    """The name under which an array is kept if no moves make it. No model has such a name."""
    return f"(computed {number})"


def whole(source: str, shape: Shape) -> Move:
    """The move that copies a tensor as it is."""
    return Move(source, 0, 0, (Digit(math.prod(shape), 1, 1),))


def some_names(names: list[str]) -> str:
    """Lists the first few names for a message."""
    others = len(names) - 3
    rest = f" and {others} other tensor{'s' * (others > 1)}" if others > 0 else ""
    return ", ".join(map(repr, names[:3])) + rest
