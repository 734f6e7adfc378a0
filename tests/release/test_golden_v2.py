"""The archives in v2/ were written by release 2.0. Every later one must read them.

They have what that release added to the format: XOR terms, extended encodings, more built-in
encodings, `gguf_unpadded` and graphs of version 2. `write` made them, and refuses to run again.
"""

import json
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from test_golden_encodings import digests

import tfmt
from tfmt import graph

sys.path.append(str(ROOT / "tests/reader"))
from index_tree import Tree
from reader_support import assert_same_tensor, by_name, failures, on_each_platform, probe

GOLDEN = Path(__file__).with_name("v2")

ENCODINGS, TYPED_METADATA, XOR_TERMS, EXTENDED = 2, 4, 8, 16
GRAPHS = ("quantized", "rewritten", "narrow_weights", "operations")
FEATURES = {
    "xor_terms": XOR_TERMS,
    "xor_set": XOR_TERMS,
    "extended": ENCODINGS | EXTENDED,
    "learned": ENCODINGS | EXTENDED,
    "built_in": ENCODINGS | EXTENDED,
    "unpadded": TYPED_METADATA,
    **{f"graph_{name}": 0 for name in GRAPHS},
}


def numbers(*shape, below, start=0):
    """Integers from `start` up to `below`, with a period that fits no tile."""
    return np.arange(np.prod(shape)).reshape(shape) * 37 % 101 % (below - start) + start


def load(name):
    return tfmt.load(GOLDEN / f"{name}.tfmt")


# XOR terms. The second term reads a bit that the first one changes, so their order matters.

SWIZZLE = [-2, -1, (-2, 4), (-1, 8), tfmt.XorTerm(2, 3, 1), tfmt.XorTerm(1, 1, 0)]
SWIZZLED = numbers(5, 11, below=8)
SWIZZLED_SCALES = 2.0 ** numbers(5, 11, below=3)


def swizzled_bytes(dtype):
    row, column = np.indices(SWIZZLED.shape)
    k = row // 4 * 64 + column // 8 * 32 + row % 4 * 8 + column % 8
    k ^= (k >> 3 & 3) << 1
    k ^= k >> 1 & 1
    slots = np.zeros(128, dtype)
    slots[k] = SWIZZLED
    return slots.tobytes()


def set_bytes():
    """The whole tensor, its view [1:3], and three bytes.

    The view's digits reach element 50, so it ends with the seventh block of 8 elements.
    """
    return swizzled_bytes("u2") + swizzled_bytes("u2")[: 2 * 7 * 8] + bytes([7, 8, 9])


def write_xor_terms(scratch):
    format = tfmt.register_format("golden_swizzle", SWIZZLE)
    x = tfmt.asarray(SWIZZLED, "u16").to(format)
    tensors = {"u16": x, "u4": tfmt.asarray(SWIZZLED, "u4").to(format)}
    scales = tfmt.Quantization(tfmt.asarray(SWIZZLED_SCALES, "f16").to(format))
    tensors["scaled"] = tfmt.asarray(SWIZZLED, "s8").with_quantization(scales)
    tfmt.save(GOLDEN / "xor_terms.tfmt", tensors)

    # A writer copies a view of such a layout, except as the member of a set. Python cannot make a
    # set, so the library converts one from an edited index.
    tfmt.save(scratch / "set.tfmt", {"set": set_bytes(), "x": x, "bytes": bytes(3)})
    tree = Tree((scratch / "set.tfmt").read_bytes())
    whole, last = (tree[name]["variants"][0]["layout"] for name in ("x", "bytes"))
    view = {**whole, "axes": [(2, 1, 1), (11, 0, 1)], "owns_padding": 0, "contiguous_span": -1}
    members = [{"layout": layout} for layout in (whole, view, last)]
    tree["set"]["set"] = {"grid": [3], "alignment": 1, "members": members}
    tree.index["tensors"] = [tree["set"]]
    (scratch / "set.tfmt").write_bytes(bytes(tree))
    tfmt.convert(scratch / "set.tfmt", GOLDEN / "xor_set.tfmt")


def test_layouts_with_xor_terms():
    archive = load("xor_terms")
    assert archive["u16"].format.name == "golden_swizzle"
    assert archive["u16"].raw() == swizzled_bytes("u2")
    assert np.array_equal(archive["u16"], SWIZZLED)
    assert archive["u4"].raw() == nibbles(np.frombuffer(swizzled_bytes("u1"), "u1")).tobytes()
    assert np.array_equal(archive["u4"].astype("u8"), SWIZZLED)
    assert np.array_equal(archive["scaled"], SWIZZLED * SWIZZLED_SCALES)
    assert load("xor_set")["set"].raw() == set_bytes()


# Extended encodings. Each function gives a description, the numbers of its fields, the bytes of its
# planes and its values. It computes the last two with NumPy alone.


def nibbles(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).astype("u1")


def tiles(matrix, rows, columns):
    """Its axes are the row of tiles, the column of tiles, and the row and the column in a tile."""
    return matrix.reshape(len(matrix) // rows, rows, -1, columns).transpose(0, 2, 1, 3)


def side_by_side(*arrays):
    """The bytes of each array's first row, then those of each one's second, and so on."""
    rows = [np.ascontiguousarray(each).reshape(len(each), -1).view("u1") for each in arrays]
    return np.concatenate(rows, 1).tobytes()


def by_columns():
    text = """plane data u8 by_columns
        tile 2x4 8; field q u8 @0 n(2:32) k(4:8)
        tile 1x4 2; field s f16 @0
        code q; scale s"""
    q, s = numbers(6, 8, below=99), numbers(6, 2, start=1, below=9) / 4
    data = side_by_side(tiles(q, 2, 4).swapaxes(0, 1).astype("u1"), s.T.astype("f2"))
    return text, {"q": q, "s": s}, [data], q * s.repeat(4, 1)


PANELS = """tile 8x* 16; field s f16 @0 n(8:16)
    tile 8x2 16; field q u8 @0 n(8:8) k(2:64)
    {}
    tile 2x* 4; field s f16 @0 n(2:16)
    tile 2x2 4; field q u8 @0 n(2:16) k(2:8)
    code q; scale s"""
PANEL_CODES, PANEL_SCALES = numbers(14, 4, below=99), numbers(14, 1, start=1, below=9) / 4


def panels(statement, bytes_of_rest):
    q, s = PANEL_CODES.astype("u1"), PANEL_SCALES.astype("f2")
    data = s[:8].tobytes() + tiles(q[:8], 8, 2).swapaxes(2, 3).tobytes()
    data += bytes_of_rest(s[8:].reshape(3, 2), tiles(q[8:], 2, 2))
    return PANELS.format(statement), {"q": q, "s": s}, [data], PANEL_CODES * PANEL_SCALES


def rest():
    return panels("rest", side_by_side)


def rest_by_columns():
    return panels("rest by_columns", lambda s, q: s.tobytes() + q.swapaxes(0, 1).tobytes())


def inverted():
    text = "tile 1x2 1; field q u4 2@2 k(2:4) 2@0 k(2:4) xor 9; code q"
    q = numbers(3, 6, below=16)
    stored = q ^ 9
    return text, {"q": q}, [nibbles(stored >> 2 | stored % 4 << 2).tobytes()], q


def derivation():
    text = """tile 1x4 14; field q u8 @0 k(4:8); field d f16 @32
        field mark u8 @48 = 165
        field wrapped u8 @56 = 3 - 100 * sum q
        field total f32 @64 = sum (T[t] + q - 8) * d
        field minus f16 @96 = -d
        plane more u8; tile 1x4 1; field t u1 @0
        table T 0.5 -2
        code q; zero 8; scale d; offset T[t] * d"""
    q, d = numbers(3, 8, below=16), numbers(3, 2, start=1, below=9) / 4
    t = numbers(3, 2, below=2)
    values = (q - 8 + np.array([0.5, -2])[t].repeat(4, 1)) * d.repeat(4, 1)
    blocks = q.reshape(6, 4)
    data = side_by_side(
        blocks.astype("u1"),
        d.ravel().astype("f2"),
        np.full(6, 165, "u1"),
        ((3 - 100 * blocks.sum(1)) % 256).astype("u1"),
        values.reshape(6, 4).sum(1).astype("f4"),
        -d.ravel().astype("f2"),
    )
    return text, {"q": q, "d": d, "t": t}, [data, t.astype("u1").tobytes()], values


def axes():
    text = "matrix n(2 0) k(4 3); tile 2x3 6; field q u8 @0 n(2:8) k(3:16); code q"
    values = numbers(2, 2, 3, 3, 2, below=99)
    q = values.transpose(1, 2, 0, 4, 3).reshape(2, 6, 6)
    return text, {"q": q}, [tiles(q.reshape(12, 6), 2, 3).swapaxes(2, 3).astype("u1")], values


def aligned():
    text = """matrix n(0) k(2 1) aligned
        tile 1x* 2; field sums s16 @0 = sum q
        tile 1x4 4; field q u8 @0 k(4:8)
        code q; pad 7"""
    values = numbers(2, 5, 3, below=99)
    runs = values.swapaxes(1, 2)
    padded = np.pad(runs, [(0, 0), (0, 0), (0, 3)], constant_values=7)
    data = side_by_side(values.sum((1, 2)).astype("i2"), padded.astype("u1"))
    return text, {"q": runs.reshape(2, 15)}, [data], values


def pad_code():
    text = """tile 2x* 4; field sums s16 @0 n(2:16) = sum q
        tile 2x4 8; field q s8 @0 n(2:32) k(4:8)
        code q; pad -3"""
    q = numbers(3, 5, start=-9, below=9)
    padded = np.pad(q, [(0, 1), (0, 3)], constant_values=-3)
    sums = padded[:, :5].sum(1).reshape(2, 2)
    return text, {"q": q}, [side_by_side(sums.astype("i2"), tiles(padded, 2, 4).astype("i1"))], q


def pad_zero_point():
    text = "tile 1x4 5; field z u8 @0; field q u8 @8 k(4:8); code q; zero z; pad zero_point"
    q, z = numbers(3, 5, below=99), numbers(3, 2, start=1, below=9)
    padded = z.repeat(4, 1)
    padded[:, :5] = q
    data = side_by_side(z.ravel().astype("u1"), padded.reshape(6, 4).astype("u1"))
    return text, {"z": z, "q": q}, [data], q - z.repeat(4, 1)[:, :5]


def pad_last_row():
    text = """tile 4x2 16; field s f16 @0 n(4:16); field q u8 @64 n(4:16) k(2:8)
        code q; scale s; pad last_row"""
    q, s = numbers(6, 1, start=1, below=99), numbers(6, 1, start=1, below=9) / 4
    rows = [0, 1, 2, 3, 4, 5, 5, 5]
    padded = np.pad(q[rows], [(0, 0), (0, 1)])
    data = side_by_side(s[rows].reshape(2, 4).astype("f2"), padded.reshape(2, 8).astype("u1"))
    return text, {"q": q, "s": s}, [data], q * s


CASES = [by_columns, rest, rest_by_columns, inverted, derivation, axes, aligned]
CASES += [pad_code, pad_zero_point, pad_last_row]


def filled(shape, format, fields):
    tensor = tfmt.zeros(shape, "f32", format)
    for name, field in fields.items():
        tensor.set_field(name, field)
    return tensor


def planes_of(tensor):
    return [bytes(tensor.plane(name).raw()) for name in tensor.format.encoding.planes]


def write_extended():
    tensors = {}
    for case in CASES:
        text, fields, _, values = case()
        format = tfmt.register_encoding(f"golden_{case.__name__}", text)
        tensors[case.__name__] = filled(values.shape, format, fields)
    tensors["transposed"] = tensors["aligned"].transpose(2, 0, 1)
    tfmt.save(GOLDEN / "extended.tfmt", tensors)


@pytest.mark.parametrize("case", CASES)
def test_an_extended_encoding_is_read_and_written_as_before(case):
    text, fields, planes, values = case()
    planes = [plane if isinstance(plane, bytes) else plane.tobytes() for plane in planes]
    tensor = load("extended")[case.__name__]
    assert planes_of(tensor) == planes
    assert np.array_equal(tensor, values)
    # Only a write uses the stored padding and derivations.
    assert planes_of(filled(values.shape, tensor.format, fields)) == planes
    today = tfmt.register_encoding(f"todays_{case.__name__}", text)
    assert tensor.format.encoding.description == today.encoding.description


def test_a_view_of_an_extended_encoding():
    assert np.array_equal(load("extended")["transposed"], aligned()[-1].transpose(2, 0, 1))


# A learned format.

LEARNED_CODES = numbers(8, 64, start=-50, below=50)
LEARNED_SCALES = numbers(8, 2, start=1, below=9) / 4


def pack(q, d):
    """Panels of 4 rows. Each has its rows' sums, its scales as f32, and its codes plus 128."""
    sums = -q.sum(1).reshape(-1, 4).astype("i4")
    codes = tiles(q.astype("i4") + 128, 4, 4).astype("u1")
    return np.frombuffer(side_by_side(sums, tiles(d, 4, 1).astype("f4"), codes), "u1")


def write_learned():
    def packer(w):
        return pack(np.asarray(w.field("q")), np.asarray(w.field("d")))

    format = tfmt.learn("golden_learned", packer, like="q8_0", multiple=(4, 32))
    w = filled((8, 64), "q8_0", {"q": LEARNED_CODES, "d": LEARNED_SCALES})
    tfmt.save(GOLDEN / "learned.tfmt", {"w": w.to(format)})


def test_a_learned_format_needs_no_packer():
    w = load("learned")["w"]
    assert np.array_equal(w, LEARNED_CODES * LEARNED_SCALES.repeat(32, 1))
    assert w.raw() == w.to("q8_0").to(w.format).raw() == pack(LEARNED_CODES, LEARNED_SCALES).data


# The built-in encodings that are new, or whose descriptions changed.

BUILT_IN = {
    "gptq(bits=3,group_size=32)": (64, 64),
    "compressed_tensors(bits=3,group_size=32,zero_points=none)": (2, 64),
    "fp8_blocks(code_dtype=f8e5m2,columns=4,rows=2)": (3, 9),
    "fp8_blocks(code_dtype=f8e4m3fnuz,columns=4,rows=2)": (3, 9),
    "fp8_blocks(code_dtype=f8e5m2fnuz,columns=4,rows=2)": (3, 9),
    "fp8_blocks(columns=4,rows=2,scale_dtype=f8e8m0)": (3, 9),
    "mlx(bits=4,group_size=64)": (2, 128),
    "mlx(bits=5,group_size=32,scale_dtype=f32)": (2, 64),
    "gptq(act_order=true,bits=3,group_size=32,version=2)": (32, 64),
    "marlin(bits=4,group_size=128)": (128, 256),
    "marlin(bits=8,group_size=-1)": (128, 32),
    "marlin(bits=4,group_size=32,scale_dtype=bf16,zero_points=true)": (128, 64),
    "torch_int4(group_size=32,isa=avx512)": (80, 64),
    "torch_int4(group_size=64,isa=avx2,scale_dtype=bf16)": (48, 128),
    "torch_int4(group_size=32,isa=default,scale_dtype=f16)": (48, 64),
    "xnnpack_f32(kr=1,nr=16)": (19, 5),
    "xnnpack_f32(convolution=true,kr=2,nr=4)": (5, 3, 2, 2),
    "xnnpack_int8(kr=8,nr=8)": (11, 13),
    "xnnpack_int8(kr=4,nr=16)": (19, 6),
    "xnnpack_int8(convolution=true,kr=4,nr=4)": (5, 3, 2, 2),
}


def write_built_in():
    random = np.random.default_rng(0)
    tensors = {
        name: tfmt.asarray(random.standard_normal(shape, "f4")).to(name)
        for name, shape in BUILT_IN.items()
    }
    tfmt.save(GOLDEN / "built_in.tfmt", tensors)
    lines = (f"{json.dumps([name, *digests(tensor)])}\n" for name, tensor in tensors.items())
    (GOLDEN / "built_in.jsonl").write_text("".join(lines))


def test_the_built_in_encodings_keep_their_bytes_values_and_names():
    archive = load("built_in")
    recorded = list(map(json.loads, (GOLDEN / "built_in.jsonl").read_text().splitlines()))
    assert [[name, *digests(tensor)] for name, tensor in archive.items()] == recorded
    for name, tensor in archive.items():
        assert tensor.format == tfmt.Format(name)


# A GGUF file with no tensors, which ends right after its only pair.

UNPADDED = b"GGUF" + struct.pack("<IQQQcIB", 3, 0, 1, 1, b"k", 0, 7)


def test_an_unpadded_gguf_file_comes_back(tmp_path):
    tfmt.convert(GOLDEN / "unpadded.tfmt", tmp_path / "back.gguf")
    assert (tmp_path / "back.gguf").read_bytes() == UNPADDED


# Graphs. Each has one of the reasons for version 2.

X = (numbers(2, 4, start=-9, below=9) * 0.3).astype("f4")
W, BIAS = numbers(4, 3, start=-5, below=5), np.array([1, -2, 3])


class GoldenTarget(graph.Target):
    """It has integer kernels, and doubles the weights of a product of floats."""

    def has_integer_kernel(self, node):
        return True

    def choices(self, node):
        if node.op != "MatMul" or node.inputs[0].quantization is not None:
            return []
        return [graph.Choice([None, None], "strided", rewrite=lambda each: [None, each[1] * 2])]


def write_graphs():
    models = {name: graph.Graph() for name in GRAPHS}
    x = {name: model.add_input("x", tfmt.Layout(X.shape, "f32")) for name, model in models.items()}

    model = models["quantized"]
    stored = model.add("Quantize", [x["quantized"]], {"scale": 0.5, "zero_point": 3})
    w = tfmt.asarray(W, "s8").with_quantization(tfmt.Quantization(np.float32([[0.25]])))
    inputs = [model.add_constant("w", w), model.add_constant("b", BIAS.astype("f4"))]
    y = model.add("MatMul", [model.add("Dequantize", [stored]), *inputs])
    y = model.add("Quantize", [y], {"scale": 0.75, "zero_point": -1, "to": "s8"})
    integers = model.add("AsIntegers", [y], {"to": "s8"})
    y = model.add("AsQuantized", [integers], {"scale": 2.0, "zero_point": 5})
    model.add_output("integers", integers)
    model.add_output("y", model.add("Dequantize", [y]))
    models["quantized"] = graph.fold_quantization(model, GoldenTarget())

    model = models["rewritten"]
    w = model.add_constant("w", W.astype("f4"))
    model.add_output("y", model.add("MatMul", [x["rewritten"], w]))
    models["rewritten"] = graph.optimize(model, GoldenTarget())

    model = models["narrow_weights"]
    w = model.add_constant("w", tfmt.asarray(W, "f16"))
    bias = model.add_constant("b", tfmt.asarray(BIAS, "bf16"))
    model.add_output("y", model.add("MatMul", [x["narrow_weights"], w, bias]))

    model = models["operations"]
    for op in ("Sin", "Cos", "Silu"):
        model.add_output(op, model.add(op, [x["operations"]]))
    places = model.add_constant("places", np.array([[1, 2], [0, -1]]))
    updates = model.add_constant("updates", np.float32([7, 8]))
    model.add_output("ScatterND", model.add("ScatterND", [x["operations"], places, updates]))

    for name, model in models.items():
        graph.save(GOLDEN / f"graph_{name}.tfmt", model)


def expected_outputs(name):
    steps = np.clip(np.rint(X / 0.5) + 3, 0, 255) - 3
    integers = np.rint((0.5 * steps @ (0.25 * W) + BIAS) / 0.75) - 1
    scattered = X.copy()
    scattered[[1, 0], [2, -1]] = 7, 8
    elementary = {"Sin": np.sin(X), "Cos": np.cos(X), "Silu": X / (1 + np.exp(-X))}
    return {
        "quantized": {"integers": integers, "y": 2 * (integers - 5)},
        "rewritten": {"y": X @ (2 * W)},
        "narrow_weights": {"y": X @ W + BIAS},
        "operations": {**elementary, "ScatterND": scattered},
    }[name]


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_of_version_2_runs_and_keeps_its_text(name):
    path = GOLDEN / f"graph_{name}.tfmt"
    text = bytes(tfmt.load(path)["tfmt.graph"].raw()).decode()
    assert text.startswith("tfmt graph 2\n")
    assert str(graph.load(path)) == text
    outputs, expected = graph.Model(path).run(X), expected_outputs(name)
    assert list(outputs) == list(expected)
    for key, values in expected.items():
        np.testing.assert_allclose(np.asarray(outputs[key]), values, atol=1e-5)


# All files.


def write(scratch):
    assert not list(GOLDEN.glob("*.tfmt")), "these files must never change"
    shutil.copytree(ROOT / "schema", GOLDEN, dirs_exist_ok=True)
    write_xor_terms(scratch)
    write_extended()
    write_learned()
    write_built_in()
    (scratch / "unpadded.gguf").write_bytes(UNPADDED)
    tfmt.convert(scratch / "unpadded.gguf", GOLDEN / "unpadded.tfmt")
    write_graphs()


@pytest.mark.parametrize("name", FEATURES)
def test_a_file_and_its_copy_require_the_same_features(name, tmp_path):
    tfmt.convert(GOLDEN / f"{name}.tfmt", tmp_path / "copy.tfmt")
    for path in (GOLDEN / f"{name}.tfmt", tmp_path / "copy.tfmt"):
        assert struct.unpack_from("<II", path.read_bytes(), 8) == (1, FEATURES[name])


@on_each_platform
def test_the_c_reader_reads_the_same_values(platform):
    results = probe(platform, GOLDEN, [f"open {name}.tfmt" for name in FEATURES])
    assert not failures(results)
    files = dict(zip(FEATURES, map(by_name, results), strict=True))
    for file, tensors in files.items():
        archive = load(file)
        assert list(tensors) == list(archive)
        for name, tensor in tensors.items():
            assert_same_tensor(tensor, archive[name])
    members = [member["values"]["exact"].tolist() for member in files["xor_set"]["set"]["members"]]
    assert members == [SWIZZLED.ravel().tolist(), SWIZZLED[1:3].ravel().tolist(), [7, 8, 9]]
