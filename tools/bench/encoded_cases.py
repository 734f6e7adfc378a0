"""Prints benchmark cases for encodings:  encoded_cases.py [SEED]

Each case comes at about 2 MB and about 100 MB of traffic. Without a seed, rows have 4,096 values.
With one, their length is drawn at random. The cases of users' encodings need the plug-in
int4_panel.
"""

import json
import random
import sys
from collections.abc import Iterator

import tfmt

GPTQ, AWQ = "gptq(bits=4,group_size=128)", "awq(bits=4,group_size=128)"
COMMON = ("q4_0", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", GPTQ, AWQ)
REPACKS = ("q4_0_8x8", "q4_0_4x8", "q8_0_4x8", "iq4_nl_8x8", "q4_k_8x8", "q6_k_8x8")
CONVERSIONS = (
    (GPTQ, "q4_0"),
    ("q4_0", "matmul_nbits"),
    ("q4_0", "mlx(group_size=32)"),
    (AWQ, "matmul_nbits(group_size=128)"),
    (AWQ, "q5_0"),
    ("q6_k", "matmul_nbits(bits=8,group_size=16,scale_dtype=f32)"),
)
# The user's encoding, and the built-in one that is most like it.
USERS = (("users", "int4_panel"), ("like users", "q4_0_8x8"))


def pairs() -> Iterator[tuple[str, str, str]]:
    """The family, source and destination of each case."""
    examples = (each for examples in tfmt.format_kinds().values() for each in examples)
    others = [each for each in examples if tfmt.Format(each).encoding and each not in COMMON]
    for dtype in ("f32", "bf16"):
        yield from (("decode common", format, dtype) for format in COMMON)
        yield from (("decode other", format, dtype) for format in others)
        yield from ((family, format, dtype) for family, format in USERS)
        yield from (("quantize", dtype, format) for format in ("q4_0", "q8_0"))
    yield from (("search", "f32", format) for format in ("q4_k", "q6_k"))
    for repack in REPACKS:
        yield "repack", repack[:-4], repack
        yield "repack", repack, repack[:-4]
    yield from (("convert", *pair) for pair in CONVERSIONS)


def operand(name: str) -> dict[str, str]:
    plain = name in ("f32", "bf16")
    return {"dtype": name if plain else "f32", "format": "strided" if plain else name}


def bytes_per_value(name: str) -> float:
    own = operand("q4_0" if name == "int4_panel" else name)
    return tfmt.Layout((128, 1024), own["dtype"], own["format"]).size_bytes / (128 * 1024)


def uses() -> Iterator[dict[str, object]]:
    """Math on a q4_k tensor of 25 MB beside decoding it, and one step of a q8_0 cache."""
    q, f32, shape = operand("q4_k"), operand("f32"), [11008, 4096]
    delta = {"dtype": "f16", "format": "strided"}
    total = f32 | {"shape": [1, 1]}
    for family, name, op, own_shape, inputs, output in (
        ("math", "decode q4_k", "reorder", shape, [q], f32),
        ("math", "q4_k + f16", "add", shape, [q, delta], f32),
        ("math", "sum(q4_k * q4_k)", "sum_of_squares", shape, [q], total),
        ("append", "f32 to a q8_0 cache", "append", [8, 128], [f32], operand("q8_0")),
    ):
        case: dict[str, object] = {
            "name": f"{family}: {name} {own_shape}",
            "family": family,
            "op": op,
        }
        axes = {"axes": [0, 1]} if output is total else {}
        yield case | {"shape": own_shape, "inputs": inputs, "output": output} | axes


def main() -> None:
    draw = random.Random(sys.argv[1]) if len(sys.argv) > 1 else None
    for traffic in (2e6, 1e8):
        for family, source, destination in pairs():
            columns = 256 * draw.randint(3, 8 if traffic < 1e7 else 56) if draw else 4096
            values = traffic / (bytes_per_value(source) + bytes_per_value(destination))
            shape = [max(round(values / columns / 128), 1) * 128, columns]
            case = {"name": f"{family}: {source} to {destination} {shape}", "family": family}
            operands = {"inputs": [operand(source)], "output": operand(destination)}
            print(json.dumps(case | {"op": "reorder", "shape": shape} | operands))
    for use in uses():
        print(json.dumps(use))


if __name__ == "__main__":
    main()
