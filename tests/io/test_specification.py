"""A reader written from docs/file-format.md alone, with NumPy and the flatbuffers package."""

import struct
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import number_types as types
from flatbuffers.table import Table

import tfmt as package

DTYPES = {1: "u1", 2: "i1", 4: "<i2", 5: "<u4", 6: "<i4", 8: "<i8", 9: "<f2", 11: "<f4"}
AXIS = np.dtype([("extent", "<i8"), ("origin", "<i8"), ("step", "<i8")])
DIGIT = np.dtype([("size", "<i8"), ("stride", "<i8"), ("axis", "<i4"), ("padding", "<i4")])


class Fields:
    """A table's fields by their numbers."""

    def __init__(self, index, position):
        self.index, self.table = index, Table(index, position)

    def number(self, field, flags):
        return self.table.GetSlot(4 + 2 * field, 0, flags)

    def place(self, field):
        return self.table.Offset(4 + 2 * field)

    def child(self, field):
        return Fields(self.index, self.table.Indirect(self.table.Pos + self.place(field)))

    def text(self, field):
        return self.table.String(self.table.Pos + self.place(field)).decode()

    def structs(self, field, dtype):
        count, start = self.table.VectorLen(self.place(field)), self.table.Vector(self.place(field))
        return np.frombuffer(self.index, dtype, count, start)

    def children(self, field):
        count, start = self.table.VectorLen(self.place(field)), self.table.Vector(self.place(field))
        return [Fields(self.index, self.table.Indirect(start + 4 * i)) for i in range(count)]


class Encoded:
    """The values of an encoded tensor at an array of row-major indices."""

    def __init__(self, layout, data, indices):
        self.encoding, self.data = layout.child(9), np.frombuffer(data, np.uint8)
        self.offsets, self.tiles = layout.structs(11, "<i8"), self.encoding.structs(1, "(4,)<i4")
        self.rows, self.columns = layout.structs(10, "<i8")[-2:]
        self.matrix, rest = np.divmod(indices, self.rows * self.columns)
        self.row, self.column = np.divmod(rest, self.columns)

    def bits(self, tile, column, bit):
        plane, rows, columns, size = self.tiles[tile]
        info = self.encoding.children(0)[plane]
        runs = [-(-self.columns // c) * b if c else b for _, _, c, b in self.tiles]
        own = self.tiles[:, 0] == plane
        height, width = -(-self.rows // rows) if rows else 1, np.dot(runs, own)
        row = self.row // rows if rows else 0
        byte = np.dot(runs[:tile], own[:tile]) + (column // columns * size if columns else 0)
        byte, word = (
            (byte + bit // 8).astype(int),
            np.dtype(DTYPES[info.number(1, types.Uint8Flags)]).itemsize,
        )
        transposed = (byte // word * height + row) * word + byte % word
        byte = transposed if info.number(2, types.BoolFlags) else row * width + byte
        return self.data[self.offsets[plane] + self.matrix * height * width + byte] >> bit % 8 & 1

    def field(self, number, column):
        field, value, shift = self.encoding.children(2)[number], 0, 0
        for part in field.children(3):
            bit = np.full_like(column, part.number(1, types.Int32Flags))
            for position, digits in ((self.row, 2), (column, 3)):
                for size, stride in part.structs(digits, "(2,)<i4")[::-1]:
                    bit, position = bit + position % size * stride, position // size
            for i in range(part.number(0, types.Int32Flags)):
                value |= self.bits(field.number(1, types.Int32Flags), column, bit + i) << shift
                shift += 1
        dtype = np.dtype(DTYPES[field.number(2, types.Uint8Flags)])
        if dtype.kind == "f":
            return value.astype(f"u{dtype.itemsize}").view(dtype)
        return value - (value >> shift - 1 << shift) if dtype.kind == "i" else value

    def term(self, number, absent):
        stack = [np.float32(absent)]
        for op, field, table, constant in self.encoding.structs(number, "<i4,<i4,<i4,<f4"):
            if op == 2:
                entries = self.encoding.children(3)[table]
                width = entries.number(1, types.Int32Flags)
                place = self.field(field, self.column) * width + self.column % width
                stack.append(entries.structs(2, "<f4")[place])
            elif op < 2:
                stack.append(self.field(field, self.column).astype("f4") if op else constant)
            elif op == 3:
                stack.append(-stack.pop())
            else:
                stack[-2:] = [(np.add, np.subtract, np.multiply)[op - 4](*stack[-2:])]
        return stack[-1]

    def values(self):
        return (self.term(4, 0) - self.term(5, 0)) * self.term(6, 1) + self.term(7, 0)


def decode(array, data):
    layout, payload = array.child(0), array.child(1)
    assert layout.number(7, types.Uint64Flags) == 0
    offsets = np.array(layout.number(4, types.Int64Flags))
    digits = layout.structs(3, DIGIT)
    for number, axis in enumerate(layout.structs(2, AXIS)):
        position = axis["origin"] + axis["step"] * np.arange(axis["extent"])
        part = np.zeros_like(position)
        for digit in digits[digits["axis"] == number][::-1]:
            position, value = np.divmod(position, digit["size"])
            part += value * digit["stride"]
        offsets = offsets[..., None] + part
    start, size = (payload.number(field, types.Uint64Flags) for field in (0, 1))
    if layout.place(9):
        return Encoded(layout, data[start : start + size], offsets).values()
    dtype = DTYPES[layout.number(0, types.Uint8Flags)]
    return np.frombuffer(data[start : start + size], dtype)[offsets]


def read(path):
    data = Path(path).read_bytes()
    magic, version, features, start, size = struct.unpack_from("<8sIIQQ", data)
    assert (magic, version, features & ~3) == (b"\x89TFMT\r\n\x1a", 1, 0)
    index = data[start : start + size]
    root = Fields(index, struct.unpack_from("<I", index)[0])
    if features & 1:
        data = b"".join(Path(shard.text(0)).read_bytes() for shard in root.children(3))
    return {tensor.text(0): decode(tensor.children(1)[0], data) for tensor in root.children(1)}


@pytest.mark.parametrize(
    "flags",
    [
        ("--format", "OIhw8i16o2i", "--format", "BA16a64b"),
        ("--format", "image2d(axis=2,pitch_bytes=64,tag=nhCw4c)", "--shard-size", "64KiB"),
        ("--format", "image2d(axis=1,pitch_pixels=16)"),
    ],
)
def test_the_specification_is_enough_to_read_a_file(tfmt, model, flags):
    tfmt("convert", "model.safetensors", "m.tfmt", *flags)
    tensors = read("m.tfmt")
    assert tensors.keys() == model.keys()
    for name, array in model.items():
        np.testing.assert_array_equal(tensors[name], array, strict=True)


def test_the_specification_is_enough_to_decode_encodings(tmp_path):
    values = package.asarray(np.random.default_rng(0).standard_normal((2, 16, 256), np.float32))
    names = ("q4_k", "q6_k_8x8", "iq4_xs", "awq", "mlx(bits=3)", "matmul_nbits")
    tensors = {name: values.to(name).transpose(1, 0, 2) for name in names}
    package.save(tmp_path / "a.tfmt", tensors)
    for name, decoded in read(tmp_path / "a.tfmt").items():
        np.testing.assert_array_equal(decoded, np.asarray(tensors[name]), strict=True)
