"""Where each element of a tensor comes from, in a form that needs no memory for each element.

An address is the number of a source in its high bits, and the number of an element in its low
bits. The address at an index is a base, plus an entry of one vector for each axis. So a transpose
swaps two vectors, a slice slices one, and a concatenation joins those of one axis.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfmt._llama_cpp.records import Digit, Move, Shape

Vector = NDArray[np.int64]

_ELEMENT_BITS = 40
ZEROS = 0  # The number of a source that has only zeros. The others count from 1.
_LONGEST_VECTOR = 1 << 24
_MOST_MOVES = 1 << 16


class Untraceable(Exception):
    """The message names an operation whose result is no rearrangement that addresses can hold."""


class Addresses(NamedTuple):
    base: int
    axes: tuple[Vector, ...]  # Each starts with 0.

    @staticmethod
    def of(source: int, shape: Shape, first: int = 0) -> "Addresses":
        """A row-major tensor that starts at the element `first` of a source."""
        if 0 in shape:
            raise Untraceable("an empty tensor")
        axes = (np.arange(size) * math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
        return Addresses((source << _ELEMENT_BITS) + first, tuple(axes))

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.axes))

    def permute(self, order: Iterable[int]) -> "Addresses":
        return Addresses(self.base, tuple(self.axes[axis] for axis in order))

    def swap(self, first: int, second: int) -> "Addresses":
        order = list(range(len(self.axes)))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def take(self, axis: int, key: Any) -> "Addresses":
        """Picks along an axis, by a slice or a list of indices."""
        return self._with_axis(axis, self.axes[axis][key])

    def _with_axis(self, axis: int, vector: Vector) -> "Addresses":
        if len(vector) == 0:
            raise Untraceable("an empty slice")
        axes = list(self.axes)
        axes[axis] = vector - vector[0]
        return Addresses(self.base + int(vector[0]), tuple(axes))

    def reshape(self, shape: Sequence[int]) -> "Addresses":
        """Merges and splits the fewest axes at a time that have the same count of elements."""
        old = [vector for vector in self.axes if len(vector) > 1]
        new = list(shape)
        axes: list[Vector] = []
        while new:
            sizes, merged = [new.pop(0)], np.zeros(1, np.int64)
            while len(merged) != math.prod(sizes):
                if len(merged) > math.prod(sizes):
                    sizes.append(new.pop(0))
                elif len(merged) * len(old[0]) > _LONGEST_VECTOR:
                    raise Untraceable("a reshape that mixes rows and columns")
                else:
                    merged = np.add.outer(merged, old.pop(0)).ravel()
            axes += _split(merged, sizes)
        return Addresses(self.base, tuple(axes))

    @staticmethod
    def join(parts: Sequence["Addresses"], axis: int) -> "Addresses":
        first = parts[0]
        axis %= len(first.axes)
        for part, other in itertools.product(parts[1:], range(len(first.axes))):
            if other != axis and not np.array_equal(part.axes[other], first.axes[other]):
                raise Untraceable("a concatenation of tensors that lie in different orders")
        vectors = [part.axes[axis] + (part.base - first.base) for part in parts]
        return first._with_axis(axis, np.concatenate(vectors))

    def moves(self, sources: Sequence[str]) -> list[Move]:
        """`sources` has the names by their numbers. Zeros need no move."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.axes))]
        runs = [list(_runs(*each)) for each in zip(self.axes, strides, strict=True)]
        if math.prod(map(len, runs)) > _MOST_MOVES:
            raise Untraceable("an irregular order of both rows and columns")
        moves = []
        for box in itertools.product(*runs):
            source, read = divmod(self.base + sum(run.read for run in box), 1 << _ELEMENT_BITS)
            digits = merged(digit for run in box for digit in run.digits)
            if source != ZEROS:
                moves.append(Move(sources[source], read, sum(run.write for run in box), digits))
        return moves


def merged(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    """The same steps in the fewest digits, with the longest steps in the result first."""
    result: list[Digit] = []
    for digit in sorted((d for d in digits if d.size > 1), key=lambda d: -abs(d.write)):
        size, read, write = digit
        if result and result[-1][1:] == (size * read, size * write):
            size *= result.pop().size
        result.append(Digit(size, read, write))
    return tuple(result)


def _split(vector: Vector, sizes: list[int]) -> list[Vector]:
    """One vector for each of `sizes`, whose sums are `vector`."""
    if len(sizes) == 1:
        return [vector]
    table = vector.reshape(sizes[0], -1)
    if not np.array_equal(table, table[:, :1] + table[:1]):
        raise Untraceable("a reshape across parts that lie apart")
    return [table[:, 0], *_split(table[0], sizes[1:])]


class _Run(NamedTuple):
    """A part of one axis that digits describe."""

    read: int
    write: int
    digits: tuple[Digit, ...]


def _runs(vector: Vector, stride: int) -> Iterator[_Run]:
    """Cuts an axis wherever the source changes. `stride` is the axis's in the result."""
    ends = np.flatnonzero(np.abs(np.diff(vector)) >= 1 << (_ELEMENT_BITS - 1)) + 1
    for start, end in itertools.pairwise([0, *ends.tolist(), len(vector)]):
        yield from _runs_in_one_source(vector[start:end], start * stride, stride)


def _runs_in_one_source(vector: Vector, write: int, stride: int) -> Iterator[_Run]:
    """Takes the first even steps as a digit, and repeats that on the starts of its repetitions."""
    while len(vector) > 1:
        steps = np.diff(vector)
        size = _count_leading(steps == steps[0]) + 1
        table = vector[: len(vector) // size * size].reshape(-1, size)
        repeats = _count_leading((table - table[:, :1] == table[0] - table[0, 0]).all(axis=1))
        inner = Digit(size, int(steps[0]), stride)
        for outer in _runs_in_one_source(table[:repeats, 0], write, stride * size):
            yield outer._replace(digits=(*outer.digits, inner))
        vector, write = vector[repeats * size :], write + repeats * size * stride
    if len(vector) == 1:
        yield _Run(int(vector[0]), write, ())


def _count_leading(flags: NDArray[np.bool_]) -> int:
    return len(flags) if flags.all() else int(flags.argmin())
