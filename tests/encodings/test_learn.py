"""`tfmt.learn` on packers that it must learn. tests/runtimes has the owners' own."""

import numpy as np
import pytest
import random_descriptions
from learning import assert_writes_as, learn, planes_of, weights_like
from own_packers import PACKERS, field, squeeze
from samples import noise

import tfmt


@pytest.mark.parametrize("name", PACKERS)
def test_a_packer_is_learned(name):
    pack, like, multiple = PACKERS[name]
    shapes = []
    format = learn(lambda w: shapes.append(w.shape) or pack(w), like, multiple)
    assert len(shapes) < 500
    assert not np.any(np.mod(shapes, multiple))
    assert_writes_as(format, pack, like, multiple)


@pytest.mark.parametrize("seed", range(200))
def test_a_random_description_is_learned(seed):
    description, like, multiple = random_descriptions.draw(seed)
    hidden = tfmt.register_encoding(f"hidden_{seed}", description)

    def pack(w):
        return planes_of(w.to(hidden))

    assert_writes_as(learn(pack, like, multiple), pack, like, multiple)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("torch_cpu", ["tile 64x1 32", "field q u4 @0 n(2:4 32:8)", "rest by_columns", "zero 8"]),
        ("marlin_symmetric", ["plane codes s32 by_columns", "tile 64x16 512", "zero 8"]),
        (
            "ggml_hexagon",
            ["tile 32x32 576", "field q u4 @0 n(32:8) k(16:256 2:4)", "pad zero_point"],
        ),
        ("xnnpack_int8", ["field sums s32 @0 n(8:32) = -sum q", "tile 8x8 64", "pad"]),
        ("codes_as_int8", ["field q s8 @0 n(8:32) k(4:8)", "code q", "scale d"]),
        ("kleidiai", ["pad last_row"]),
    ],
)
def test_the_description_is_the_one_that_a_person_would_write(name, lines):
    assert set(lines) <= set(learn(*PACKERS[name]).encoding.description.splitlines())


def test_a_learned_format_is_like_any_other(tmp_path):
    pack, like, multiple = PACKERS["ggml_amx"]
    format = tfmt.learn("amx_q8", pack, like, multiple)
    assert format == tfmt.Format("amx_q8")
    tfmt.check_format(format)
    floats = weights_like("f32", (48, 96))
    packed = floats.to(format)
    assert packed.raw() == pack(floats.to(like)).tobytes()
    assert packed.to(like).raw() == floats.to(like).raw()
    assert tfmt.array_equal(floats.to("q4_0").to(format), floats.to("q4_0"))
    tfmt.save(tmp_path / "w.tfmt", {"w": packed})
    assert tfmt.load(tmp_path / "w.tfmt")["w"].raw() == packed.raw()
    kept = tfmt.register_encoding("amx_q8_kept", format.encoding.description)
    assert floats.to(kept).raw() == packed.raw()


def test_zero_points_that_a_symmetric_packer_leaves_out_are_never_lost():
    format = learn(*PACKERS["marlin_symmetric"])
    asymmetric = weights_like("gptq(bits=4,group_size=128,symmetric=false)", (64, 256))
    with pytest.raises(ValueError, match="exactly"):
        asymmetric.to(format)


@pytest.mark.parametrize("like", ["f16", "float16", np.float16, tfmt.DType("f16")])
def test_a_dtype_has_many_spellings(like):
    assert "field w f16" in learn(lambda w: np.asarray(w).T, like).encoding.description


@pytest.mark.parametrize("returned", [bytes, bytearray, memoryview, np.asarray, tfmt.asarray])
def test_an_array_has_many_types(returned):
    format = learn(lambda w: returned(np.frombuffer(w.raw(), np.uint8)))
    w = weights_like("q4_0", (3, 64))
    assert w.to(format).raw() == w.raw()


def test_a_packer_may_reuse_its_output_and_spoil_its_input():
    buffers = {}

    def pack(w):
        out = buffers.setdefault(w.shape, np.empty((w.shape[0], w.shape[1] // 2), np.uint8))
        out[...], scales = squeeze(field(w, "q"), 4), field(w, "d")
        w.set_field("q", 0)
        return out, scales

    w = weights_like("q4_0", (8, 64))
    assert w.to(learn(pack)).plane("codes").raw() == pack(w)[0].tobytes()


@pytest.mark.parametrize("name", ["q6_k_in_four_arrays", "three_slices_of_a_signed_code"])
def test_codes_in_several_arrays_come_back_bit_for_bit(name):
    pack, like, multiple = PACKERS[name]
    w = noise(like, 5, 512)
    w.set_field("d", np.resize(np.float16([0, 1, -0.0, 3]), w.field("d").shape))
    format = learn(pack, like, multiple)
    assert w.to(format).to(like).raw() == w.raw()
    tfmt.check_format(format)
