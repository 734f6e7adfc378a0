"""A reader written from docs/file-format.md alone, with NumPy and the flatbuffers package."""

import struct
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import number_types as types
from flatbuffers.table import Table

DTYPES = {1: "u1", 2: "i1", 8: "<i8", 9: "<f2", 11: "<f4"}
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
    dtype = DTYPES[layout.number(0, types.Uint8Flags)]
    return np.frombuffer(data[start : start + size], dtype)[offsets]


def read(path):
    data = Path(path).read_bytes()
    magic, version, features, start, size = struct.unpack_from("<8sIIQQ", data)
    assert (magic, version, features & ~1) == (b"\x89TFMT\r\n\x1a", 1, 0)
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
