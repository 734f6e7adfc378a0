"""Prints benchmark cases for work other than reorders and adds:  other_cases.py [SEED]

Each case comes at about 2 MB and about 100 MB of traffic. Without a seed the shapes are the listed
ones. With a seed they are drawn at random, as are the sizes of groups and the permutations.
"""

import itertools
import json
import math
import random
import sys
from collections.abc import Iterator
from typing import Any

BITS = {"f32": 32, "bf16": 16, "f16": 16, "f8e4m3": 8, "f8e5m2": 8, "s8": 8, "u8": 8, "s4": 4}
Case = dict[str, Any]


def operand(dtype: str, format: str = "strided", **more: object) -> Case:
    return {"dtype": dtype, "format": format, **more}


class Cases:
    def __init__(self, seed: int | None, traffic: float) -> None:
        self.listed = seed is None
        self.random = random.Random(f"{seed} {traffic}")
        self.traffic = traffic

    def extent(self, listed: int, low: int, high: int, multiple: int = 1) -> int:
        drawn = round(low * (high / low) ** self.random.random() / multiple) * multiple
        return listed if self.listed else drawn

    def case(
        self, family: str, op: str, shape: list[int], *operands: Case, **more: list[int]
    ) -> Case:
        """The extent 0 in `shape` is chosen to give the traffic."""
        bits = sum(BITS[each["dtype"]] for each in operands if "shape" not in each)
        free = max(round(self.traffic * 8 / bits / math.prod(n or 1 for n in shape)), 1)
        shape = [n or (free // 32 * 32 if free > 128 else free) for n in shape]
        if "axes" in more:
            operands[-1]["shape"] = [1 if a in more["axes"] else n for a, n in enumerate(shape)]
        label = " to ".join(
            " ".join(str(v) for k, v in each.items() if k != "shape" and v != "strided")
            for each in (operands[0], operands[-1])
        )
        name = " ".join([f"{family}:", op, label, *map(str, more.values()), str(shape)])
        fields = {"name": name, "family": family, "op": op, "shape": shape, **more}
        return fields | {"inputs": operands[:-1], "output": operands[-1]}

    def matrix(self) -> list[int]:
        small = self.traffic < 1e7
        return [0, self.extent(1024 if small else 4096, 512, 2048 if small else 16384, 128)]

    def activations(self) -> list[int]:
        side = self.extent(28, 7, 40 if self.traffic < 1e7 else 112)
        return [0, self.extent(64, 24, 96 if self.traffic < 1e7 else 512, 8), side, side]

    def quantized(self) -> Iterator[Case]:
        for real, code in itertools.product(("f32", "bf16"), ("s8", "s4")):
            for axis, size in ((0, None), (1, 32), (1, 128), (0, 64)):
                scales: Case = {"axis": axis}
                if size:
                    scales["group_size"] = (
                        size if self.listed else self.random.choice([32, 64, 128])
                    )
                codes = operand(code, **scales)
                yield self.case("quantize", "quantize", self.matrix(), operand(real), codes)
                yield self.case("dequantize", "reorder", self.matrix(), codes, operand(real))

    def four_bit(self) -> Iterator[Case]:
        panels = ("BA16a64b", "AB16a32b", "BA16a64b2a", "AB8b16a8b", "AB4b32a4b")
        for pair in (("ab", "ba"), *(("ab", p) for p in panels), ("BA16a64b2a", "ab")):
            yield self.case("4-bit", "reorder", self.matrix(), *(operand("s4", f) for f in pair))

    def casts(self) -> Iterator[Case]:
        fp8 = "f8e4m3" if self.listed else self.random.choice(["f8e4m3", "f8e5m2"])
        for pair in itertools.permutations(("f32", "bf16", "f16", fp8), 2):
            yield self.case("cast", "reorder", self.matrix(), *map(operand, pair))

    def math(self) -> Iterator[Case]:
        for op in ("exp", "tanh", "sigmoid", "gelu", "times_number"):
            family = "math" if op in ("gelu", "times_number") else "functions"
            for dtype in ("f32", "bf16"):
                yield self.case(family, op, self.matrix(), operand(dtype), operand(dtype))
        for format in ("nchw", "nhwc", "nChw16c"):
            shape = self.activations()
            x, by_channel = operand("f32", format), operand("f32", shape=[1, shape[1], 1, 1])
            yield self.case("math", "scale_shift_relu", shape, x, by_channel, by_channel, x)

    def reductions(self) -> Iterator[Case]:
        ops = itertools.cycle(("sum", "max", "mean", "min"))
        for format, dtype in (
            ("nchw", "f32"),
            ("nhwc", "f32"),
            ("nChw16c", "f32"),
            ("nchw", "bf16"),
        ):
            for axes in ([0, 1, 2, 3], [0], [1], [3], [0, 2, 3]):
                pair = operand(dtype, format), operand(dtype, shape=[])
                yield self.case("reduce", next(ops), self.activations(), *pair, axes=axes)
        for op, axis in itertools.product(("sum", "max"), (0, 1)):
            pair = operand("f32"), operand("f32", shape=[])
            yield self.case("reduce", op, self.matrix(), *pair, axes=[axis])

    def images(self) -> Iterator[Case]:
        for channels in (3, 4):
            shape = [1, channels, 0, self.extent(640, 200, 2000)]
            image, each = operand("u8", "nhwc"), operand("f32", shape=[1, channels, 1, 1])
            yield self.case("image", "normalize", shape, image, each, each, operand("f32", "nchw"))
            for axis in (1, 3):
                yield self.case("image", "reorder", shape, image | {"reversed_axis": axis}, image)

    def permutations(self) -> Iterator[Case]:
        for tag in ("acbd", "dcba", "badc", "aebdc", "edcba", "bceda", "fbdcea", "adbecf"):
            order = list(tag) if self.listed else self.random.sample(tag, len(tag))
            side = (self.traffic / 8) ** (1 / len(tag))
            shape = [0] + [round(side * self.random.uniform(0.6, 1.6)) | 1 for _ in tag[1:]]
            pair = operand("f32"), operand("f32", "".join(order))
            yield self.case("permute", "reorder", shape, *pair)

    def swizzles(self) -> Iterator[Case]:
        """The last of each pair has the same tiles without the swizzle."""
        for dtype, step in itertools.product(("f32", "bf16"), (1, -1)):
            shape = self.matrix()
            for family, format in (("swizzle", "xor_swizzle"), ("tiles", "AB8a8b")):
                pair = (operand(dtype), operand(dtype, format))[::step]
                yield self.case(family, "reorder", shape, *pair)


def main() -> None:
    for traffic in (2e6, 1e8):
        cases = Cases(int(sys.argv[1]) if len(sys.argv) > 1 else None, traffic)
        kinds = [cases.quantized, cases.four_bit, cases.casts, cases.math, cases.reductions]
        for kind in (*kinds, cases.images, cases.permutations, cases.swizzles):
            for case in kind():
                print(json.dumps(case))


if __name__ == "__main__":
    main()
