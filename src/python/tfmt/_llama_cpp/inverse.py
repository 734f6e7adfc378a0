"""Turning moves around."""

import math

import numpy as np

from tfmt._llama_cpp.addresses import merged
from tfmt._llama_cpp.records import Digit, Move


def inverse(move: Move, result: str) -> Move:
    """The move from the tensor `result` back. Of repeated values it takes the first."""
    read, write, digits = move.write, move.read, []
    for size, forth, back in move.digits:
        if forth < 0:
            read, write = read + (size - 1) * back, write + (size - 1) * forth
            forth, back = -forth, -back
        if forth != 0:
            digits.append(Digit(size, back, forth))
    return Move(result, read, write, merged(digits))


def _places(move: Move) -> tuple[int, tuple[Digit, ...]]:
    """The elements that a move writes, in a form that is the same for any order of them."""
    return move.write, merged(Digit(size, write, write) for size, _, write in move.digits)


def without_repeats(moves: list[Move]) -> list[Move]:
    """Of the moves that write the same elements, it keeps the first."""
    firsts: dict[object, Move] = {}
    for move in moves:
        firsts.setdefault(_places(move), move)
    return list(firsts.values())


def fills(moves: list[Move], count: int) -> bool:
    """Whether the moves write each of `count` elements."""
    starts = [move.write for move in moves]
    places = [_places(move)[1] for move in moves]
    # Where all moves repeat with one period over the whole tensor, the first period tells.
    while places[0] and all(each[:1] == places[0][:1] for each in places):
        size, period, _ = places[0][0]
        places_inside = [each[1:] for each in places]
        ends = (
            start + sum((digit.size - 1) * digit.write for digit in digits)
            for start, digits in zip(starts, places_inside, strict=True)
        )
        if size * period != count or max(ends) >= period:
            break
        count, places = period, places_inside
    # A flag stands for as many neighbouring elements as all moves keep together.
    runs = [each[-1].size if each and each[-1].write == 1 else 1 for each in places]
    outer = [each[:-1] if run > 1 else each for each, run in zip(places, runs, strict=True)]
    unit = math.gcd(count, *starts, *runs, *(digit.write for each in outer for digit in each))
    flags = np.zeros(count // unit, bool)
    for start, run, digits in zip(starts, runs, outer, strict=True):
        shape = [*(digit.size for digit in digits), run // unit]
        strides = [*(digit.write // unit for digit in digits), 1]
        np.ndarray(shape, bool, flags, start // unit, strides)[...] = True
    return bool(flags.all())
