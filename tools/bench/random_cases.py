"""Prints benchmark cases that nothing was tuned on:  random_cases.py SEED [COUNT]"""

import json
import math
import random
import sys
from typing import NamedTuple


class Family(NamedTuple):
    """A kind of tensor: the least and greatest extent of each axis, and the formats it comes in."""

    lows: tuple[int, ...]
    highs: tuple[int, ...]
    formats: str


FAMILIES = [
    Family(
        (1, 3, 7, 7),
        (32, 1024, 224, 224),
        "nchw nhwc chwn nChw4c nChw8c nChw16c nChw32c NChw16n16c "
        "image2d(axis=2,pitch_bytes=64,tag=nhCw4c)",
    ),
    Family((1, 3, 4, 7, 7), (8, 256, 32, 112, 112), "ncdhw ndhwc nCdhw8c nCdhw16c"),
    Family(
        (32, 32, 1, 1),
        (2048, 2048, 5, 5),
        "oihw hwio ohwi Ohwi16o OIhw8i8o OIhw16i16o OIhw8i16o2i OIhw4i16o4i",
    ),
    Family((256, 256), (16384, 16384), "ab ba BA16a64b BA16a64b2a BA16a64b4a AB16b16a"),
    Family((1, 4, 64, 32), (16, 32, 2048, 128), "abcd acbd abdc bacd"),
]
WIDTHS = {"f32": 4, "f16": 2, "bf16": 2, "s8": 1, "u8": 1}


def extent(source: random.Random, low: int, high: int) -> int:
    value: int = round(low * (high / low) ** source.random())
    return value // 16 * 16 if value > 16 and source.getrandbits(1) else value


def case(source: random.Random) -> str | None:
    """Nothing if its traffic would be outside 1 to 100 MB."""
    family = source.choice(FAMILIES)
    names = family.formats.split()
    shape = [extent(source, *ends) for ends in zip(family.lows, family.highs, strict=True)]
    dtype = source.choices(["f32", "f16", "bf16", "s8"], [3, 1, 1, 1])[0]
    job = source.choices(["move", "cast", "add"], [55, 25, 20])[0]
    operands = [(dtype, name) for name in source.sample(names, 2)]
    if job == "cast":
        operands[-1] = (source.choice(list(WIDTHS)), operands[-1][1])
    if job == "add":
        operands.insert(1, (dtype, source.choice(names)))
    if not 1e6 <= math.prod(shape) * sum(WIDTHS[each] for each, _ in operands) <= 1e8:
        return None
    *inputs, output = ({"dtype": each, "format": name} for each, name in operands)
    label = f"{job} {' '.join(' '.join(operand) for operand in operands)} {shape}"
    op = "add" if job == "add" else "reorder"
    return json.dumps({"name": label, "op": op, "shape": shape, "inputs": inputs, "output": output})


def main() -> None:
    source = random.Random(int(sys.argv[1]))
    left = int(sys.argv[2]) if len(sys.argv) > 2 else 200
    while left > 0:
        if line := case(source):
            print(line)
            left -= 1


if __name__ == "__main__":
    main()
