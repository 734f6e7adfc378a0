"""The statements that describe kernels' layouts, against bytes that NumPy lays out."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest
from samples import weights

import tfmt

NUMBERS = itertools.count()


def define(description):
    format = tfmt.register_encoding(f"statements_{next(NUMBERS)}", description)
    tfmt.check_format(format)
    return format


def codes(*shape, below=256, dtype=np.uint8):
    return np.random.default_rng(0).integers(below, size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("description", "stored"),
    [
        ("tile 1x2 1; field q s4 @0 k(2:4) xor 8; code q", b"\x88"),
        ("tile 1x2 1; field q u4 @0 k(2:4); code q; zero 8", b"\x88"),
        ("tile 1x2 1; field q u4 @0 k(2:4); code q; fit none", b"\x00"),
        ("tile 1x2 2; field q u4 @0 k(2:4); field c u8 @8 = 255; code q; fit none", b"\x00\xff"),
    ],
)
def test_zeros_stores_the_value_zero(description, stored):
    zeros = tfmt.zeros((3, 4), "f32", define(description))
    assert bytes(zeros.raw()) == stored * 6
    assert not np.asarray(zeros).any()
    assert not np.asarray(tfmt.zeros(zeros[1:, 1:].T.layout)).any()


@pytest.mark.parametrize(
    "description",
    [
        "tile 1x8 1; field q u1 @0 k(8:1); code 2 * q - 1",
        "tile 1x16 1; field q u1 @0 k(8:1 2:0); table t/2 0 1 1 0; code t[q]",
    ],
)
def test_zeros_refuses_an_encoding_without_that_value(description):
    format = define(description)
    with pytest.raises((TypeError, ValueError), match="cannot write the value 0"):
        tfmt.zeros((1, 16), "f32", format)


def test_tiles_lie_by_columns():
    format = define(
        "plane a u8 by_columns; tile 1x4 1; field s u8 @0;"
        "tile 2x4 8; field q u8 @0 n(2:32) k(4:8); code q; offset 0 * s; fit none"
    )
    q, s = codes(3, 6, 8), codes(3, 6, 2)
    packed = tfmt.zeros(q.shape, "f32", format)
    packed.set_field("q", q)
    packed.set_field("s", s)
    tiles = q.reshape(3, 6, 2, 4).transpose(0, 2, 1, 3).reshape(3, 2, 24)
    wanted = np.concatenate([s.transpose(0, 2, 1), tiles], axis=2)
    np.testing.assert_array_equal(packed.plane("a"), wanted, strict=True)
    np.testing.assert_array_equal(packed[1:, 1:5, ::3], q[1:, 1:5, ::3])


@pytest.mark.parametrize("rows", [3, 8, 21])
def test_the_last_panel_is_narrower(rows):
    format = define(
        "tile 8x* 32; field sums s32 @0 n(8:32) sum q; tile 8x1 8; field q u8 @0 n(8:8);"
        "rest by_columns; tile 1x* 4; field sums s32 @0; tile 1x1 1; field q u8 @0; code q"
    )

    def wanted(q):
        panels = [q[first : first + 8] for first in range(0, rows, 8)]
        return b"".join(p.sum(1, np.int32).tobytes() + p.T.tobytes() for p in panels)

    q = codes(rows, 40)
    packed = tfmt.asarray(q).to(format)
    assert bytes(packed.raw()) == wanted(q)
    packed[-2:, 5:9] = q[-2:, 5:9] = 7
    assert bytes(packed.raw()) == wanted(q)
    np.testing.assert_array_equal(packed, q)


@pytest.mark.parametrize(
    ("statement", "column", "row"),
    [
        ("pad", 0, 0),
        ("pad 9", 9, 9),
        ("pad zero_point", "zero", 1),
        ("pad last_row", 0, "last"),
        ("pad 9 last_row", 9, "last"),
    ],
)
def test_padding_holds_what_the_description_says(statement, column, row):
    format = define(
        "plane q u8; tile 4x4 16; field q u8 @0 n(4:32) k(4:8);"
        "plane z u8; tile 4x4 4; field z u8 @0 n(4:8); code q; zero z + 1;" + statement
    )
    packed = tfmt.zeros((2, 3), "f32", format)
    packed.set_field("q", [[10, 11, 12], [13, 14, 15]])
    packed.set_field("z", [[4], [5]])
    wanted = np.array([[10, 11, 12, 5], [13, 14, 15, 6], [0] * 4, [0] * 4])
    if column != "zero":
        wanted[:, 3] = column
    wanted[2:] = wanted[1] if row == "last" else row
    assert np.asarray(packed.plane("q")).reshape(4, 4).tolist() == wanted.tolist()
    assert np.asarray(packed.plane("z")).tolist() == [[4, 5] + [5 if row == "last" else 0] * 2]


DERIVED = """
    tile 2x* 24
    field negated s32 @0 n(2:32) -sum q
    field shifted s32 @64 n(2:32) 128 * sum q
    field scaled f32 @128 n(2:32) sum (q - 8) * d
    tile 2x32 48
    field mark u16 @0 = 43981
    field wrapped u8 @16 n(2:8) = 3 * sum q
    field lowest f32 @32 n(2:32) = -8 * d
    field d f16 @96 n(2:16)
    field q u4 @128 n(2:128) k(32:4)
    code q; zero 8; scale d; pad 8
"""


def assert_derived(tensor):
    q, d = np.asarray(tensor.field("q"), np.int64), np.asarray(tensor.field("d"), np.float64)
    scaled = (q - 8) * d.repeat(32, axis=-1)[..., : q.shape[-1]]
    wanted = {
        "negated": -q.sum(-1, keepdims=True),
        "shifted": 128 * q.sum(-1, keepdims=True),
        "scaled": scaled.sum(-1, keepdims=True).astype(np.float32),
        "mark": 43981,
        "wrapped": 3 * np.add.reduceat(q, range(0, q.shape[-1], 32), axis=-1) % 256,
        "lowest": -8 * d,
    }
    for name, numbers in wanted.items():
        np.testing.assert_array_equal(tensor.field(name), numbers, err_msg=name)


def test_derived_fields_stay_right_after_any_write(tmp_path):
    format = define(DERIVED)
    tensor = tfmt.asarray(weights(7, 80)).to(format)
    assert_derived(tensor)
    tensor[3, 32:64] = weights(32) * 5
    assert_derived(tensor)
    tensor[:2] = tensor[5:]
    assert_derived(tensor)
    tensor.set_field("d", np.float16(0.25))
    assert_derived(tensor)
    tensor.set_field("q", codes(7, 80, below=16))
    assert_derived(tensor)
    assert_derived(tensor[1:4, 32:].copy())
    assert_derived(tfmt.concatenate([tensor, tensor[:3]]))
    assert_derived(tfmt.asarray(weights(3, 6, 4096)).to("q4_0").to(format))
    tfmt.save(tmp_path / "a.tfmt", {"w": weights(9, 100)}, format=format)
    assert_derived(tfmt.load(tmp_path / "a.tfmt")["w"])
    with pytest.raises(ValueError, match="is derived"):
        tensor.set_field("negated", 0)


def test_inverted_bits_and_wider_fields_keep_the_numbers():
    source = tfmt.asarray(weights(4, 512)).to("q4_k")
    format = define(
        """
        plane q u8; tile 1x1 1; field q u8 @0 xor 130
        plane s u8; tile 1x32 2; field s u8 @0; field m s8 @8
        plane d f32; tile 1x256 8; field d f32 @0; field dm f32 @32
        """
        + source.format.encoding.description[source.format.encoding.description.index("code") :]
    )
    wide = source.to(format)
    np.testing.assert_array_equal(wide.plane("q"), np.asarray(source.field("q")) ^ 130)
    for name in source.format.encoding.fields:
        np.testing.assert_array_equal(wide.field(name), source.field(name))
    assert tfmt.array_equal(wide, source)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_bare_floats_are_stored_as_they_are(dtype):
    name, size = tfmt.asarray(np.zeros(1, dtype)).dtype, np.dtype(dtype).itemsize
    format = define(f"tile 4x1 {4 * size}; field w {name} @0 n(4:{8 * size}); code w")
    values = codes(8, 300 * size).view(dtype)
    values[0, :4] = [-0.0, np.inf, -np.inf, np.nan]
    packed = tfmt.asarray(values).to(format)
    assert bytes(packed.raw()) == values.reshape(2, 4, -1).transpose(0, 2, 1).tobytes()
    assert bytes(packed.to("strided", name).raw()) == values.tobytes()
    packed[5, 7] = -np.inf
    assert np.asarray(packed)[5, 7] == -np.inf


@pytest.mark.parametrize("formula", ["code w", "code w; scale 2"])
def test_a_tile_without_fields_holds_zeros(formula):
    format = define("tile 4x* 64; tile 4x1 16; field w f32 @0 n(4:32);" + formula)
    used = tfmt.frombuffer(bytearray(b"\xff" * 2 * (64 + 160)), (8, 10), "f32", format)
    used[...] = weights(8, 10) / 8
    assert not np.asarray(used.plane("data"))[:, :64].any()


def test_marlin_refuses_a_row_of_one_group_unless_it_is_named_as_that():
    gptq = tfmt.asarray(weights(64, 128)).to("gptq(group_size=128)")
    with pytest.raises(ValueError, match="give it group_size=-1"):
        gptq.to("marlin(group_size=128)")
    assert tfmt.array_equal(gptq.to("marlin(group_size=-1)"), gptq)


def test_rows_of_several_axes_may_share_their_scales():
    rows = "tile 2x* 4; field s f32 @0; tile 2x1 2; field q s8 @0 n(2:8); code q; scale s;"
    values = np.resize(weights(1021), (3, 2, 40_000))
    matrix = tfmt.asarray(values.transpose(1, 0, 2).reshape(6, -1)).to(define(rows))
    packed = tfmt.asarray(values).to(define(rows + "matrix n(1 0) k(2)"))
    assert bytes(packed.raw()) == bytes(matrix.raw())


def test_a_panel_of_floats_takes_any_encoding_whose_values_it_holds():
    source = tfmt.asarray(weights(16, 256)).to("q6_k")
    assert tfmt.array_equal(source.to("xnnpack_f32"), source)
    with pytest.raises(ValueError, match="a value does not fit bf16"):
        source.to(define("tile 1x1 2; field w bf16 @0; code w"))


@pytest.mark.parametrize("inputs", [3, 8, 13])
@pytest.mark.parametrize("aligned", ["", "aligned"])
def test_a_convolution_is_one_matrix_and_keeps_its_shape(inputs, aligned, tmp_path):
    format = define(
        "tile 2x* 8; field sums s32 @0 n(2:32) = -sum q; tile 2x4 8; field q u8 @0 n(2:32) k(4:8);"
        f"code q; pad 1; matrix n(0) k(2 3 1) {aligned}"
    )

    def wanted(q):
        rows = q.transpose(0, 2, 3, 1).reshape(len(q), -1, inputs if aligned else q[0].size)
        rows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % 4)], constant_values=1)
        tiles = rows.reshape(len(q) // 2, 2, -1, 4).transpose(0, 2, 1, 3).reshape(len(q) // 2, -1)
        sums = -q.sum((1, 2, 3), np.int32).reshape(-1, 2)
        return np.concatenate([sums.view(np.uint8), tiles], axis=1).tobytes()

    q = codes(6, inputs, 3, 2)
    packed = tfmt.asarray(q).to(format)
    assert packed.shape == q.shape
    assert bytes(packed.raw()) == wanted(q)
    assert packed.field("q").shape == (6, inputs * 6)
    packed[1:4, 1:, 1] = q[1:4, 1:, 1] = 9
    assert bytes(packed.raw()) == wanted(q)
    assert bytes(packed[1:5].copy().raw()) == wanted(q[1:5])
    assert bytes(packed[:, :, :1, :1].copy().raw()) == wanted(q[:, :, :1, :1])
    assert bytes(tfmt.concatenate([packed, packed], axis=2).raw()) == wanted(np.tile(q, (2, 1)))
    np.testing.assert_array_equal(
        packed.transpose(3, 1, 0, 2)[:, ::2], q.transpose(3, 1, 0, 2)[:, ::2]
    )
    tfmt.save(tmp_path / "a.tfmt", {"w": packed})
    for again in (tfmt.load(tmp_path / "a.tfmt")["w"], pickle.loads(pickle.dumps(packed))):
        assert again.format == format
        assert bytes(again.raw()) == wanted(q)
    with pytest.raises(ValueError, match="rank 4"):
        tfmt.asarray(q[0]).to(format)


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        ("xnnpack_int8(convolution=true)", (1203, 1601, 3, 3)),
        ("torch_int4(isa=avx512)", (8208, 4096)),
        ("marlin(bits=8,group_size=-1)", (4160, 4096)),
    ],
)
def test_a_tensor_that_is_saved_in_parts_has_the_same_bytes(format, shape, tmp_path):
    values = np.resize(weights(1021), shape)
    tfmt.save(tmp_path / "a.tfmt", {"w": values}, format=format)
    assert bytes(tfmt.load(tmp_path / "a.tfmt")["w"].raw()) == bytes(
        tfmt.asarray(values).to(format).raw()
    )


@pytest.mark.parametrize(
    ("format", "features"),
    [("q8_k", 2), ("gptq", 2), ("xnnpack_f32", 2), ("marlin", 18), ("xnnpack_int8", 18)],
)
def test_only_a_new_statement_sets_the_feature_bit(format, features, tmp_path):
    tfmt.save(tmp_path / "a.tfmt", {"w": weights(64, 256)}, format=format)
    assert (tmp_path / "a.tfmt").read_bytes()[12] == features


PANEL = "tile 4x2 4; field q u4 @0 n(4:8) k(2:4);"


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (PANEL + "rest; code q", "'rest' must be followed by a tile"),
        (PANEL + "rest; tile 2x2 3; code q", "as many bytes for each row"),
        (PANEL + "rest; tile 3x2 3; field q u4 @0 n(3:8) k(2:4); code q", "proper divisor"),
        (PANEL + "rest; tile 1x2 1; code q", "field q: it must be given again after 'rest'"),
        (PANEL + "rest; tile 1x2 1; field q u4 @0 k(2:2); code q", "in the rest: it overlaps"),
        (PANEL + "rest; tile 1x2 1; field q u4 @0; code q", "for 1x2 in the rest"),
        (PANEL + "code q; pad 16", "does not fit u4"),
        (PANEL + "code q; pad zeros", "a code, zero_point or last_row"),
        (PANEL + "code q; matrix n(0) k(0 1)", "names axis 0 twice"),
        (PANEL + "code q; matrix n(0)", "expected .k\\("),
        (PANEL + "tile 4x2 1; field s u8 @0 = q; code q", "put that field inside a sum"),
        (PANEL + "tile 4x2 1; field s u8 @0 = sum q; code q", "each row needs a number"),
        (PANEL + "tile 4x2 1; field s u8 @0 = r; code q", "no field is called .r."),
        (PANEL + "tile 4x2 1; field s u8 @0 = 1; code q; scale s", "the derived field s"),
        (PANEL + "tile 4x2 1; field s u8 @0 = s; code q", "the derived field s"),
        (PANEL + "tile 4x2 1; field s u8 @0; code q; pad; matrix k(0 1) aligned", "one column"),
        ("tile 1x2 1; field q u4 @0 k(2:4) xor 16; code q", "more than its 4 bits"),
        ("plane a u8 by_columns;" + PANEL + "tile 4x1 1; code q", "equally many columns"),
    ],
)
def test_a_faulty_statement_is_refused(description, message):
    with pytest.raises(ValueError, match=message):
        define(description)
