"""Quantizing with an importance for each column."""

import numpy as np
import pytest
from samples import ENCODINGS, weights

import tfmt

WRITABLE = [name for name in ENCODINGS if "fit none" not in tfmt.Format(name).encoding.description]
OWN = {
    "levels_between": "tile 1x16 10; field d bf16 @0; field q u4 @16 k(16:4);"
    "code q; zero 7.5; scale d",
    "rows_of_codes": "tile 1x* 8; field s f32 @0; field b f32 @32; tile 1x2 1;"
    "field q u4 @0 k(2:4); code q; scale s; offset b",
    "tall_groups": "tile 2x8 10; field d f16 @0; field q s4 @16 n(2:32) k(8:4); code q; scale d",
}


def uneven(*shape, seed=1):
    return np.exp(2 * weights(*shape, seed=seed))


def error(tensor, values, importance):
    return np.sum((np.asarray(tensor) - values) ** 2 * importance, dtype="f8")


def named(format):
    return tfmt.register_encoding(format, OWN[format]) if format in OWN else format


@pytest.mark.parametrize("format", [*WRITABLE, *OWN])
def test_it_lowers_the_weighted_error_of_every_encoding(format):
    values, importance, format = weights(128, 512), uneven(512), named(format)
    x = tfmt.asarray(values)
    plain, weighed = x.to(format), x.to(format, importance=importance)
    assert error(weighed, values, importance) <= 0.999 * error(plain, values, importance)


@pytest.mark.parametrize("format", ["q4_0", "q4_1", "iq4_nl", "mlx(bits=3,group_size=32)"])
def test_it_comes_near_the_best_of_many_scales(format):
    values, importance = weights(64, 32), uneven(32)
    tensor = tfmt.asarray(values).to(format, importance=importance)
    table = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
    levels = {"q4_0": np.arange(-8, 8), "q4_1": np.arange(16) - 7.5, "iq4_nl": np.array(table)}
    levels = levels.get(format, np.arange(8) - 3.5)
    has_offset = format not in ("q4_0", "iq4_nl")
    least = np.full(64, np.inf)
    for offset in np.linspace(-1, 1, 21) if has_offset else [0]:
        for reach in np.linspace(0.5, 4, 60) if has_offset else np.linspace(-5, 5, 1000):
            grid = offset + reach * levels / np.abs(levels).max()
            least = np.minimum(least, ((values[..., None] - grid) ** 2).min(-1) @ importance)
    assert error(tensor, values, importance) < 1.05 * least.sum()


@pytest.mark.parametrize("format", ["q4_0", "q4_k", "iq4_xs", "awq", "fp8_blocks(rows=8)"])
def test_the_bytes_depend_on_neither_the_cpu_nor_the_other_rows(format):
    values, importance = weights(64, 1024), uneven(1024)
    whole = tfmt.asarray(values).to(format, importance=importance)
    part = tfmt.asarray(values[40:48]).to(format, importance=importance * 3)
    np.testing.assert_array_equal(np.asarray(part), np.asarray(whole)[40:48])
    before = tfmt.simd_target()
    try:
        for target in tfmt.simd_targets():
            tfmt.set_simd_target(target)
            assert tfmt.asarray(values).to(format, importance=importance).raw() == whole.raw()
    finally:
        tfmt.set_simd_target(before)


@pytest.mark.parametrize("format", ["q4_k", "nf4", "compressed_tensors(group_size=64)"])
def test_each_matrix_of_a_stack_has_its_own(format):
    values, importance = weights(3, 8, 256), uneven(3, 256)
    importance[1] = 0  # No token chose this expert.
    stack = np.asarray(tfmt.asarray(values).to(format, importance=importance))
    importance[1] = 1
    for ours, matrix, own in zip(stack, values, importance, strict=True):
        np.testing.assert_array_equal(ours, tfmt.asarray(matrix).to(format, importance=own))


def test_any_source_gives_the_same_bytes():
    narrow, importance = tfmt.asarray(weights(256, 32)).to(dtype="bf16").T, uneven(256)
    wanted = narrow.to("ab", dtype="f32").to("q3_k", importance=importance).raw()
    assert narrow.to("q3_k", importance=importance.astype("f8")).raw() == wanted
    encoded = narrow.to("ab").to("q8_0")
    wanted = encoded.to("ab", dtype="f32").to("q4_0", importance=importance).raw()
    assert encoded.to("q4_0", importance=importance, requantize=True).raw() == wanted
    with pytest.raises(ValueError, match="exactly"):
        encoded.to("q4_0", importance=importance)


def test_it_uses_only_the_codes_and_zeros_that_runtimes_expect():
    values, importance = weights(64, 512) - 3, uneven(512)

    def field(format, name):
        return np.asarray(tfmt.asarray(values).to(format, importance=importance).field(name))

    assert field("q8_0", "q").min() == -127
    values = -values
    assert field("tq2_0", "q").max() == 2
    assert (field("gptq", "z") == 7).all()
    assert (field("gptq", "s") > 0).all()
    values = -values
    assert field("gptq(symmetric=false)", "z").max() == 14


@pytest.mark.parametrize("format", ["q4_0", "q5_1", "q2_k", "q6_k", "mxfp4", "awq", "mlx"])
def test_unusual_groups_are_no_worse_than_by_the_rule(format):
    values, importance = weights(8, 256), uneven(256) ** 3
    values[0], values[1], values[2, 1:], values[3] = 0, 0.5, 0, np.abs(values[3]) + 5
    values[4] *= 1e-30
    values[5] *= 5e3
    importance[:100] = 0
    x = tfmt.asarray(values)
    ours = np.asarray(x.to(format, importance=importance))
    assert np.isfinite(ours).all()
    assert not ours[0].any()
    assert error(ours, values, importance) <= error(x.to(format), values, importance)


@pytest.mark.parametrize(
    ("format", "importance", "message"),
    [
        ("q4_0", np.ones(32), r"one number for each column: \[64\] or \[2,64\]"),
        ("q4_0", np.ones((3, 64)), "one number for each column"),
        ("q4_0", -np.ones(64), "not negative"),
        ("q4_0", np.full(64, np.nan), "finite"),
        ("abc", np.ones(64), "is none"),
    ],
)
def test_a_wrong_importance_is_refused(format, importance, message):
    with pytest.raises(ValueError, match=message):
        tfmt.asarray(weights(2, 4, 64)).to(format, importance=importance)


def test_without_one_the_search_keeps_zeros_and_outliers():
    values = weights(64, 256)
    values[:, 5::64], values[:, 9::64] = 0, 6
    errors = np.abs(np.asarray(tfmt.asarray(values).to("mlx(bits=3)")) - values)
    assert errors[:, 5::64].mean() < 0.05 * errors.mean()
    assert errors[:, 9::64].mean() < 0.3 * errors.mean()


@pytest.mark.parametrize(
    ("format", "most"), [("q1_0", 0.8), ("q2_0", 0.46), ("mlx(bits=2,group_size=128)", 0.52)]
)
def test_outliers_do_not_ruin_the_other_values_of_one_or_two_bits(format, most):
    weights = np.random.default_rng(0).standard_t(3, (32, 256)).astype("f4")
    error = np.asarray(tfmt.asarray(weights).to(format)) - weights
    assert np.linalg.norm(error) < most * np.linalg.norm(weights)
