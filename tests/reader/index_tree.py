"""Takes a .tfmt file apart into dicts and lists, and puts it together with right checksums.

It follows docs/file-format.md. Tests use it to write what the Python package cannot, such as sets,
and what no writer should.
"""

import struct

import xxhash

MAGIC = b"\x89TFMT\r\n\x1a"
SCALARS = {"u8": "B", "i16": "h", "i32": "i", "u32": "I", "i64": "q", "u64": "Q"}
SCALARS |= {"bool": "B", "f32": "f", "f64": "d"}
STRUCTS = {"Axis": "qqq", "Digit": "qqi4x", "Tile": "iiii", "BitDigit": "ii", "Node": "iiif"}
STRUCTS |= {"XorTerm": "iii"}
FIELDS = {
    "Index": "chunk_bytes:u64 tensors:[Tensor] metadata:[KeyValue] shards:[Shard] "
    "typed_metadata:TypedMetadata",
    "TypedMetadata": "gguf_version:u32 count:u64 pairs:[u8] gguf_unpadded:bool",
    "Tensor": "name:string variants:[Array] axis_names:string compute_dtype:i16 "
    "quantization:Quantization opaque:[Opaque] sequences:Sequences set:TensorSet pieces:[Piece] "
    "unknown:UnknownArray",
    "Array": "layout:Layout payload:Payload",
    "Payload": "offset:u64 size:u64 checksums:[u64]",
    "Layout": "dtype:u8 format:Format axes:[Axis] digits:[Digit] offset:i64 owns_padding:bool "
    "contiguous_span:i64 offset_function:u64 view_of:Layout encoding:Encoding whole_shape:[i64] "
    "plane_offsets:[i64] xor_terms:[XorTerm]",
    "Format": "kind:string params:[KeyValue]",
    "KeyValue": "key:string value:string",
    "Quantization": "scales:Array zero_points:Array group_axis:i32 group_size:i64 "
    "group_origin:i64 group_step:i64",
    "Opaque": "key:string payload:Payload",
    "Sequences": "order:u8 lengths:[i64] beams:i64 padding_value:f64",
    "TensorSet": "grid:[i64] alignment:i64 members:[Member]",
    "Piece": "origin:[i64] array:Array",
    "UnknownArray": "numpy:bool dtype:string shape:[i64] column_major:bool gguf:bool",
    "Member": "layout:Layout",
    "Shard": "name:string size:u64",
    "Encoding": "planes:[Plane] tiles:[Tile] fields:[Field] tables:[ValueTable] code:[Node] "
    "zero:[Node] scale:[Node] offset:[Node] groups:i32 pad:bool flat:bool rule:u8 rounding:u8 "
    "unrounded:bool row_axes:[i32] column_axes:[i32] aligned:bool pad_code:i32 "
    "pad_zero_point:bool pad_last_row:bool",
    "Plane": "name:string dtype:u8 column_major:bool by_columns:bool rest_rows:i32 "
    "rest_by_columns:bool",
    "Field": "name:string tile:i32 dtype:u8 parts:[Part] sum_of:i32 rest_parts:[Part] "
    "inverted:u32 derivation:[Node]",
    "Part": "bits:i32 first:i32 rows:[BitDigit] columns:[BitDigit]",
    "ValueTable": "name:string width:i32 values:[f32]",
}
TABLES = {name: dict(field.split(":") for field in text.split()) for name, text in FIELDS.items()}


def unpack(code, data, at):
    return struct.unpack_from("<" + code, data, at)[0]


def parse(kind, data, at):
    """The value whose slot is at `at`. Fields that are absent are left out."""
    if kind in SCALARS:
        return unpack(SCALARS[kind], data, at)
    if kind in STRUCTS:
        return list(struct.unpack_from("<" + STRUCTS[kind], data, at))
    at += unpack("I", data, at)
    if kind == "string":
        return data[at + 4 : at + 4 + unpack("I", data, at)]
    if kind[0] == "[":
        size = slot_size(kind[1:-1])
        return [parse(kind[1:-1], data, at + 4 + i * size) for i in range(unpack("I", data, at))]
    vtable = at - unpack("i", data, at)
    places = struct.unpack_from(f"<{unpack('H', data, vtable) // 2 - 2}H", data, vtable + 4)
    fields = zip(TABLES[kind].items(), places, strict=False)
    return {name: parse(type, data, at + place) for (name, type), place in fields if place}


def slot_size(kind):
    return struct.calcsize("<" + (SCALARS | STRUCTS).get(kind, "I"))


def fill(kind, value, data, slot):
    """Writes a value into its slot. What the slot points to goes at the end of `data`."""
    if kind in SCALARS:
        return struct.pack_into("<" + SCALARS[kind], data, slot, value)
    if kind in STRUCTS:
        return struct.pack_into("<" + STRUCTS[kind], data, slot, *value)
    if kind in TABLES:
        places = [8 + 8 * i if name in value else 0 for i, name in enumerate(TABLES[kind])]
        data += bytes(-len(data) % 8)
        vtable = len(data)
        data += struct.pack(f"<HH{len(places)}H", 4 + 2 * len(places), 8 + 8 * len(places), *places)
        data += bytes(-len(data) % 8)
        start = len(data)
        data += struct.pack("<i", start - vtable) + bytes(4 + 8 * len(places))
        for (name, type), place in zip(TABLES[kind].items(), places, strict=True):
            if place:
                fill(type, value[name], data, start + place)
    else:
        data += bytes((4 - len(data)) % 8)
        start = len(data)
        data += struct.pack("<I", len(value))
        if kind == "string":
            data += value + b"\0"
        else:
            size = slot_size(kind[1:-1])
            data += bytes(size * len(value))
            for i, item in enumerate(value):
                fill(kind[1:-1], item, data, start + 4 + i * size)
    return struct.pack_into("<I", data, slot, start - slot)


def seal(file):
    """Sets the checksums of the index and the header."""
    file = bytearray(file)
    struct.pack_into("<Q", file, 32, xxhash.xxh3_64_intdigest(file[unpack("Q", file, 16) :]))
    struct.pack_into("<Q", file, 56, xxhash.xxh3_64_intdigest(file[:56]))
    return bytes(file)


class Tree:
    """A file as its feature bits, its bytes up to the index, and the index."""

    def __init__(self, file):
        self.features, start = struct.unpack_from("<IQ", file, 12)
        self.front = file[:start]
        self.index = parse("Index", file[start:], 0)

    def __getitem__(self, name):
        return next(tensor for tensor in self.index["tensors"] if tensor["name"] == name.encode())

    def __bytes__(self):
        index = bytearray(4)
        fill("Index", self.index, index, 0)
        header = MAGIC + struct.pack("<IIQQ32x", 1, self.features, len(self.front), len(index))
        return seal(header + self.front[64:] + index)
