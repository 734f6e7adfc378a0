"""Which conversions between encodings are exact."""

import numpy as np
import pytest
from samples import REPACKS, noise, weights

import tfmt

AWQ = "awq(group_size=128)"


def quantized(format):
    return tfmt.asarray(weights(16, 512)).to(format)


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("gptq(group_size=32)", "q4_0"),
        ("gptq(group_size=128)", "q4_0"),
        ("gptq(group_size=128,act_order=true)", "q4_0"),  # Its groups are in order.
        ("compressed_tensors(group_size=32)", "q4_0"),
        ("compressed_tensors(group_size=128,zero_points=none,scale_dtype=bf16)", "q4_0"),
        ("q4_0", "matmul_nbits(bits=4,group_size=32)"),
        ("q4_0", "awq(bits=4,group_size=32)"),
        ("q4_0", "mlx(bits=4,group_size=32)"),
        (AWQ, "matmul_nbits(bits=4,group_size=128)"),
        (AWQ, "matmul_nbits(bits=4,group_size=32)"),
        (AWQ, "q5_0"),
        ("mlx(group_size=64)", "q4_1"),
        ("mxfp4_planes", "mxfp4"),
        ("mxfp4", "mxfp4_planes"),
        ("nvfp4", "nvfp4_planes"),
        ("q8_0", "matmul_nbits(bits=8,group_size=32)"),
        ("q6_k", "matmul_nbits(bits=8,group_size=16,scale_dtype=f32)"),
        ("q4_k", "mlx(group_size=32,scale_dtype=f32)"),
        ("gptq(version=1)", "gptq(version=2)"),
        ("iq4_nl", "q8_0"),
    ],
)
def test_an_exact_conversion_keeps_every_value(source, destination):
    before = quantized(source)
    after = before.to(destination)
    assert after.format == destination
    np.testing.assert_array_equal(np.asarray(after), np.asarray(before))


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        (AWQ, "q4_1", "an offset does not fit the f16"),
        (AWQ, "q4_0", "does not fit the 4 bits"),
        ("gptq(scale_dtype=f32)", "q4_0", "a scale does not fit the f16"),
        ("q6_k", "matmul_nbits(bits=8,group_size=16)", r"a scale does not fit.*scale_dtype=f32\)"),
        ("q6_k", "matmul_nbits(bits=8,scale_dtype=f32)", "need different numbers.*group_size=16"),
        ("q4_k", "mlx(group_size=32)", r"mlx\(bits=4,group_size=32,scale_dtype=f32\) would be"),
        ("nf4", "mlx(bits=8,scale_dtype=f32)", "cannot give all of the values"),
        ("q4_0", "gptq(group_size=128)", "need different numbers"),
        ("q8_0", "iq2_xs", "only take copies of codes"),
    ],
)
def test_an_inexact_conversion_says_why(source, destination, message):
    before = quantized(source)
    with pytest.raises(ValueError, match=f"{message}.*requantize=True"):
        before.to(destination)
    if destination != "iq2_xs":
        again = before.to(destination, requantize=True)
        assert again.raw() == before.astype("f32").to(destination).raw()


def test_act_order_converts_only_to_what_has_groups():
    before = quantized("gptq(act_order=true)")
    before.set_field("g", np.random.default_rng(0).permutation(512) // 128)
    with pytest.raises(ValueError, match="act-order"):
        before.to("q8_0")
    after = before.to("gptq(act_order=true,bits=8,version=2,scale_dtype=f32)")
    np.testing.assert_array_equal(np.asarray(after), np.asarray(before))


def test_half_of_the_scales_of_q4_0_are_negative_and_stay_so():
    scales = np.asarray(quantized("q4_0").to("awq(group_size=32)").plane("scales"))
    assert 0.4 < np.mean(scales < 0) < 0.6


@pytest.mark.parametrize("repack", REPACKS)
def test_a_repack_is_undone_bit_for_bit(repack):
    assert len(REPACKS) == 16
    before = noise(repack[:-4], 24, 768)
    packed = before.to(repack)
    np.testing.assert_array_equal(np.asarray(packed), np.asarray(before))
    assert packed.to(before.format).raw() == before.raw()
