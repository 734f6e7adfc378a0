"""Random descriptions, to stand for packers that nobody has seen."""

import math
import random
from dataclasses import dataclass

import tfmt

# The formats that the descriptions are like, with the rows and columns of each field's cell.
LIKES = {
    "q4_0": {"q u4": (1, 1), "d f16": (1, 32)},
    "q4_1": {"q u4": (1, 1), "d f16": (1, 32), "m f16": (1, 32)},
    "q5_0": {"q u5": (1, 1), "d f16": (1, 32)},
    "q8_0": {"q s8": (1, 1), "d f16": (1, 32)},
    "iq4_nl": {"q u4": (1, 1), "d f16": (1, 32)},
    "mxfp4": {"q u4": (1, 1), "d u8": (1, 32)},
    "q6_k": {"q u6": (1, 1), "s s8": (1, 16), "d f16": (1, 256)},
    "awq(bits=4,group_size=32)": {"q u4": (1, 1), "z u4": (1, 32), "s f16": (1, 32)},
    "mlx(bits=3,group_size=32)": {"q u3": (1, 1), "s f16": (1, 32), "b f16": (1, 32)},
    "fp8_blocks(rows=1,columns=-1)": {"q f8e4m3": (1, 1), "s f32": (1, 0)},
    **{dtype: {f"q {dtype}": (1, 1)} for dtype in ("f32", "f16", "bf16", "s8", "u8", "u4")},
}
WIDTHS = {"f32": 32, "f16": 16, "bf16": 16, "f8e4m3": 8}


@dataclass
class Field:
    name: str
    type: str
    cell: tuple[int, int]  # 0 is a whole axis.
    widths: tuple[int, ...] = ()  # Of its parts.
    ending: str = ""

    @property
    def bits(self):
        return WIDTHS.get(self.type) or int(self.type[1:])


def factors_of(number, rng):
    factors = []
    while number > 1:
        factors.append(rng.choice([d for d in range(2, number + 1) if number % d == 0][:3]))
        number //= factors[-1]
    return factors


def place_part(bits, cell, tile, first, rng):
    """The text of a part whose digits are in a random order, and the bits that it spans."""
    sizes = [factors_of(t // c if c else 1, rng) for t, c in zip(tile, cell, strict=True)]
    order = [(axis, i) for axis in (0, 1) for i in range(len(sizes[axis]))]
    rng.shuffle(order)
    strides, span = {}, bits
    for axis, i in order:
        backwards = rng.random() < 0.1
        strides[axis, i] = -span if backwards else span
        first += backwards * (sizes[axis][i] - 1) * span
        span *= sizes[axis][i]
    text = f"@{first}"
    for axis, letter in enumerate("nk"):
        digits = [f"{size}:{strides[axis, i]}" for i, size in enumerate(sizes[axis])]
        if digits:
            text += f" {letter}({' '.join(digits + [f'{cell[axis]}:0'] * (cell[axis] > 1))})"
    return text, span


def place_fields(fields, tile, rng, gaps):
    """The statements of the fields of a tile, and the bits that they take."""
    lines, end = [], 0
    for field in fields:
        parts = []
        end += -end % 8 + 8 * rng.choice([0, 0, 0, 1, 4]) * gaps
        for bits in field.widths:
            text, span = place_part(bits, field.cell, tile, end, rng)
            parts.append(f"{bits}{text}" if len(field.widths) > 1 else text)
            end += span
        lines.append(f"field {field.name} {field.type} {' '.join(parts)}")
    return lines, end


def draw_fields(like, rng):
    fields = [Field(*name.split(), cell) for name, cell in LIKES[like].items()]
    for field in fields:
        widens = field.type in ("f16", "bf16") and rng.random() < 0.25
        field.type = "f32" if widens else field.type
        low = rng.randrange(1, field.bits)
        splits = not widens and rng.random() < 0.3
        field.widths = (low, field.bits - low) if splits else (field.bits,)
        if field.type[0] in "su" and rng.random() < 0.3:
            field.ending = f" xor {rng.randrange(1, 2**field.bits)}"
    derived = [
        ("s32", (1, 0), "-sum q"),
        ("s32", (1, 32), "128 * sum q"),
        ("s16", (1, 16), "sum q"),
    ]
    derived = derived * (fields[0].type[0] in "su") + [("u8", (1, 32), str(rng.randrange(1, 256)))]
    if like == "q4_0":
        derived += [("f32", (1, 32), "-8 * d"), ("f32", (1, 0), "sum (q - 8) * d")]
    if rng.random() < 0.4:
        type, cell, expression = rng.choice(derived)
        fields.append(Field("x", type, cell, ending=f" = {expression}"))
        fields[-1].widths = (fields[-1].bits,)
    rng.shuffle(fields)
    return fields


def draw_plane(number, fields, rng):
    """The statements of a plane, and the shape that its tiles fill."""
    kinds = [[f for f in fields if f.cell[1] == 0], [f for f in fields if f.cell[1] != 0]]
    if len(kinds[1]) > 1 and rng.random() < 0.2:
        kinds[1:] = [kinds[1][:1], kinds[1][1:]]
    kinds = [kind for kind in kinds if kind]
    rng.shuffle(kinds)
    order = rng.choice(["", "", " by_columns", " column_major"]) if len(kinds) == 1 else ""
    dtype = rng.choice(["u8", "u16", "s32"])
    rows = rng.choice([1, 2, 3, 4, 8, 8, 12, 16, 32, 64])
    rows = min(rows, 8) if any(field.cell[1] > 32 for field in fields) else rows
    has_rest = not order and rows in (16, 32) and rng.random() < 0.5
    lines, rest, columns = [f"plane p{number} {'u8' if has_rest else dtype}{order}"], [], 1
    for kind in kinds:
        width = math.lcm(*(field.cell[1] for field in kind), rng.choice([1, 2, 4, 8, 16, 32, 64]))
        width = min(width, 256)
        own, bits = place_fields(kind, (rows, width), rng, gaps=not has_rest)
        size = -(-bits // 32) * 4 if not has_rest else bits // 8
        spelled = width or "*"
        lines += [f"tile {rows}x{spelled} {size}"]
        lines += [line + field.ending for line, field in zip(own, kind, strict=True)]
        if has_rest:
            rest += [f"tile 8x{spelled} {size * 8 // rows}"]
            rest += place_fields(kind, (8, width), rng, gaps=False)[0]
        columns = math.lcm(columns, width or 1)
    if has_rest:
        lines += [rng.choice(["rest", "rest by_columns"]), *rest]
    return lines, (8 if has_rest else rows, columns)


def draw(seed):
    """A description, what it is like, and a multiple that it takes."""
    rng = random.Random(seed)
    like = rng.choice(list(LIKES))
    fields = draw_fields(like, rng)
    cuts = sorted(rng.sample(range(1, len(fields)), rng.randrange(len(fields))))
    lines, multiple = [], (1, 1)
    for number, (first, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
        own, shape = draw_plane(number, fields[first:end], rng)
        lines += own
        multiple = tuple(map(math.lcm, multiple, shape))
    block = (1, 1)
    if len(LIKES[like]) == 1:
        lines.append("code q")
    else:
        encoding = tfmt.Format(like).encoding
        block = encoding.block_shape
        starts = ("table", "code", "zero", "scale", "offset", "fit")
        lines += [line for line in encoding.description.splitlines() if line.startswith(starts)]
    if not any(line.startswith("rest") for line in lines) and rng.random() < 0.3:
        counts = LIKES[like].keys() & {"q u4", "q u5", "q u8", "q s8"}
        lines.append(rng.choice(["pad", "pad last_row", "pad 5" if counts else "pad"]))
        multiple = (rng.choice([1, 2, 4]), 1)
    elif rng.random() < 0.2:
        multiple = (multiple[0] * 2, multiple[1])
    return "\n".join(lines), like, tuple(map(math.lcm, multiple, block))
