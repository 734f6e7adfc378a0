"""The archives in v1.1/ were written by release 1.1. Every later one must read them.

They have what that release added to the format: encodings, typed metadata, arrays of unknown dtype,
four dtypes, and graphs with encoded constants. `write` made them, and refuses to run again.
"""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tfmt
from tfmt import graph

GOLDEN = Path(__file__).with_name("v1.1")

# It has two planes, a field in two parts, a table, all four terms and a field that no term reads.
OWN_ENCODING = """
    plane codes u16 column_major; tile 2x4 4; field q u3 2@0 n(2:8) k(4:2) 1@16 n(2:4) k(4:1)
    plane rows u8; tile 1x* 3; field s f16 @0; field note u8 @16
    table T -4 -2 -1 0 0.5 1 2 4
    code T[q]; zero 0.5; scale s * 2; offset -s; pad"""
OWN_CODES = np.arange(15).reshape(3, 5) % 8
OWN_SCALES = np.array([[1], [0.25], [-3]])
Q4_0_VALUES = np.tile(np.arange(-8, 8, dtype="f4"), (8, 2)) * np.arange(1, 9, dtype="f4")[:, None]
SMALL_FLOATS = {
    "f8e4m3fnuz": [0, -0.125, 240],
    "f8e5m2fnuz": [0, -0.125, 57344],
    "f8e8m0": [2.0**-127, 1, 2.0**127],
    "f4e2m1": [0, -0.5, 6],
}
NUMBER_TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
METADATA = {
    "text": "é\n",
    "not UTF-8": "\udcff",
    "true": True,
    **{kind: np.dtype(kind).type(100) for kind in NUMBER_TYPES},
    **{f"{kind} list": np.array([1, 127], kind) for kind in NUMBER_TYPES},
    "bools": np.array([True, False]),
    "texts": ["a", ""],
    "empty": np.array([], "i2"),
    "nested": [np.array([2**63], "u8"), ["b"], [np.array([-0.5], "f4")]],
}


def digests(tensor):
    """Of its bytes and of its values, which tests/encodings compares with each encoding's owner."""
    parts = tensor.raw(), np.asarray(tensor).tobytes()
    return [hashlib.sha256(part).hexdigest()[:16] for part in parts]


def sample(format, random):
    rows, columns = tfmt.Format(format).encoding.block_shape
    shape = max(rows, 2), 2 * columns
    if "fit none" not in tfmt.Format(format).encoding.description:
        tensor = tfmt.asarray(random.standard_normal(shape, "f4")).to(format)
    else:
        size = tfmt.Layout(shape, "f32", format).size_bytes
        tensor = tfmt.frombuffer(bytearray(random.bytes(size)), shape, "f32", format)
        tensor.set_field("d", np.float16(0.01))
    if groups := re.search(r"^groups (\w+)", tensor.format.encoding.description, re.M):
        tensor.set_field(groups[1], random.permutation(np.asarray(tensor.field(groups[1])), axis=1))
    return tensor


def write(scratch):
    assert not list(GOLDEN.glob("*.tfmt")), "these files must never change"
    random = np.random.default_rng(0)
    formats = [name for names in tfmt.format_kinds().values() for name in names]
    built_in = {name: sample(name, random) for name in formats if tfmt.Format(name).encoding}
    tfmt.save(GOLDEN / "built_in.tfmt", built_in)
    lines = (f"{json.dumps([name, *digests(tensor)])}\n" for name, tensor in built_in.items())
    (GOLDEN / "built_in.jsonl").write_text("".join(lines))

    own = tfmt.zeros((3, 5), "f32", tfmt.register_encoding("golden", OWN_ENCODING))
    for name, numbers in {"q": OWN_CODES, "s": OWN_SCALES, "note": np.array(7)}.items():
        own.set_field(name, numbers)
    q4_0 = tfmt.asarray(Q4_0_VALUES).to("q4_0")
    with tfmt.ArchiveWriter(GOLDEN / "encodings.tfmt") as writer:
        writer.add("own", own)
        writer.add("variants", q4_0, format=["q4_0", "q4_0_8x8"])
        writer.add("transposed", q4_0.T)
        for dtype, values in SMALL_FLOATS.items():
            writer.add(dtype, tfmt.asarray(np.array(values), dtype))

    tfmt.save(GOLDEN / "metadata.tfmt", {"w": np.float32([1])}, typed_metadata=METADATA)
    save_file({"x": np.array([[1 + 2j]], "c8")}, scratch / "complex.safetensors")
    tfmt.convert(scratch / "complex.safetensors", GOLDEN / "unknown.tfmt")

    model = graph.Graph()
    x, w = model.add_input("x", tfmt.Layout((1, 8), "f32")), model.add_constant("w", q4_0)
    model.add_output("y", model.add("MatMul", [x, w]))
    graph.save(GOLDEN / "graph.tfmt", model)


def test_the_built_in_encodings_keep_their_bytes_values_and_names():
    archive = tfmt.load(GOLDEN / "built_in.tfmt")
    recorded = list(map(json.loads, (GOLDEN / "built_in.jsonl").read_text().splitlines()))
    assert [[name, *digests(tensor)] for name, tensor in archive.items()] == recorded
    for name, tensor in archive.items():
        # This fails if a built-in description changes its meaning, or if the stored one is misread.
        assert tensor.format == tfmt.Format(name)


def test_a_users_encoding_needs_no_registration():
    own = tfmt.load(GOLDEN / "encodings.tfmt")["own"]
    codes = np.array([-4, -2, -1, 0, 0.5, 1, 2, 4])[OWN_CODES]
    assert np.array_equal(np.asarray(own), 2 * OWN_SCALES * (codes - 0.5) - OWN_SCALES)
    assert (own.format.name, np.asarray(own.field("note")).tolist()) == ("golden", [[7]] * 3)


def test_variants_and_views_of_an_encoded_tensor():
    archive = tfmt.load(GOLDEN / "encodings.tfmt")
    for format in ("q4_0", "q4_0_8x8"):
        assert np.array_equal(archive.read("variants", format, copy=False), Q4_0_VALUES)
    assert np.array_equal(archive["transposed"], Q4_0_VALUES.T)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_the_small_floats(dtype):
    tensor = tfmt.load(GOLDEN / "encodings.tfmt")[dtype]
    assert tensor.dtype == dtype
    assert np.asarray(tensor.astype("f64")).tolist() == SMALL_FLOATS[dtype]


def test_typed_metadata_keeps_its_order_types_and_values():
    # The text of a NumPy value shows its dtype.
    assert repr(tfmt.load(GOLDEN / "metadata.tfmt").typed_metadata) == repr(METADATA)


def test_an_array_of_unknown_dtype():
    archive = tfmt.load(GOLDEN / "unknown.tfmt")
    assert archive.unknown == {"x": ("C64", (1, 1), False)}
    assert np.frombuffer(archive.read_bytes("x"), "c8").tolist() == [1 + 2j]


def test_the_graph_with_an_encoded_constant_runs():
    y = graph.Model(GOLDEN / "graph.tfmt").run(np.ones((1, 8), "f4"))["y"]
    assert np.array_equal(y, Q4_0_VALUES.sum(0, keepdims=True))
