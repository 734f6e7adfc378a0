"""A layout's digits, formats that are defined by digits, and prepared plans."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfmt

VALUES = np.arange(2 * 17 * 5 * 3, dtype="f4").reshape(2, 17, 5, 3)


def offsets_from_digits(layout):
    """The offset of every element, as a kernel's author would work it out."""
    positions = [
        origin + step * index
        for (origin, step), index in zip(layout.windows, np.indices(layout.shape), strict=True)
    ]
    total = 0
    for axis, size, stride in reversed(layout.digits):
        positions[axis], digit = np.divmod(positions[axis], size)
        total = total + digit * stride
    return total - total.flat[0] + layout.offset


def test_the_digits_of_a_blocked_layout():
    layout = tfmt.Layout(VALUES.shape, "f32", "nChw16c")
    assert layout.digits == ((0, 2, 480), (1, 2, 240), (2, 5, 48), (3, 3, 16), (1, 16, 1))
    assert layout.digits[-1] == tfmt.Digit(axis=1, size=16, stride=1)
    assert layout.windows == (tfmt.Window(origin=0, step=1),) * 4
    assert tfmt.Layout(()).digits == ()


@pytest.mark.parametrize("format", ["nhwc", "OIhw8i16o2i", "image2d(axis=2,pitch_bytes=64)"])
@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:, 3:16:2], np.s_[:, ::-3, 2]])
def test_digits_and_windows_give_every_address(format, key):
    whole = tfmt.asarray(VALUES).to(format)
    memory = np.frombuffer(whole.raw(), "f4")
    assert np.array_equal(memory[offsets_from_digits(whole[key].layout)], VALUES[key])


def test_a_layout_whose_addresses_are_no_sum_has_no_digits():
    assert tfmt.Layout((4, 32), "f32", "q4_0").digits is None


def test_a_format_of_digits_computes_and_outlives_its_definition(tmp_path):
    # Another process defines it, so that the other tests here never draw it from the registry.
    code = """import sys, numpy as np, tfmt
panels = tfmt.register_format("panels", [(-2, None, 64), -1, (-2, 8)], "rows in eights")
assert panels == "panels" and panels.rank is None and "panels" in tfmt.format_kinds()
tfmt.check_format(panels)
x = tfmt.asarray(np.arange(150, dtype="f4").reshape(3, 10, 5)).to(panels)
tfmt.save(sys.argv[1], {"y": x + 1})"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "y.tfmt"], check=True)
    y = tfmt.load(tmp_path / "y.tfmt")["y"]
    assert y.format.name == "panels"
    assert y.layout.digits == ((0, 3, 128), (1, 2, 64), (2, 5, 8), (1, 8, 1))
    assert np.array_equal(y, np.arange(1, 151).reshape(3, 10, 5))


@pytest.mark.parametrize(
    ("name", "digits", "error", "words"),
    [
        ("nchw", [0], ValueError, "already a format"),
        ("My Format", [0], ValueError, "lower-case"),
        ("wrong", [0, 2], ValueError, "must be 0 to 1"),
        ("wrong", [2**40], ValueError, "must be 0 to 0"),
        ("wrong", [(0, 8)], ValueError, "give it none"),
        ("wrong", [(0, None, 1, 1)], ValueError, "a digit must be an axis"),
        ("wrong", [0, (0, 1.5)], TypeError, "integer"),
        ("wrong", 4, TypeError, "iterable"),
    ],
)
def test_a_bad_definition_is_refused(name, digits, error, words):
    with pytest.raises(error, match=words):
        tfmt.register_format(name, digits)
    assert "wrong" not in tfmt.format_kinds()


def test_a_plan_reorders_other_buffers_from_many_threads():
    blocked = tfmt.Layout(VALUES.shape, "f64", "nChw16c")
    plan = tfmt.Plan(tfmt.Layout(VALUES.shape), blocked)
    assert plan.estimated_cycles > 0
    assert "tile" in str(plan)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: plan.run(VALUES + i, out=tfmt.empty(blocked)), range(8))
    for i, result in enumerate(results):
        assert result.raw() == tfmt.asarray(VALUES + i).to(blocked).raw()


def test_a_plan_of_an_expression_takes_other_tensors():
    x, bias = tfmt.Expr(tfmt.zeros(VALUES.shape, "f32", "nhwc")), np.zeros((17, 1, 1), "f4")
    expression = x * x + bias
    assert [tensor.shape for tensor in expression.tensors] == [VALUES.shape, bias.shape]
    out = np.empty_like(VALUES)
    plan = tfmt.Plan(expression, out)
    assert plan.run(tfmt.asarray(VALUES).to("nhwc"), bias + 2, out=out) is out
    assert np.array_equal(out, VALUES * VALUES + 2)


def test_a_plan_reads_quantized_and_encoded_tensors():
    weights = np.linspace(-1, 1, 256, dtype="f4").reshape(4, 64)
    for packed in (tfmt.quantize(weights, "s8"), tfmt.asarray(weights).to("q4_0")):
        out = np.empty_like(weights)
        assert np.array_equal(tfmt.Plan(packed, out).run(packed, out=out), np.asarray(packed))


def test_a_plan_refuses_what_it_was_not_made_for():
    plain = tfmt.Layout(VALUES.shape)
    plan, out = tfmt.Plan(plain, plain), tfmt.zeros(plain)
    with pytest.raises(ValueError, match="the plan is for"):
        plan.run(VALUES[:1], out=out)
    with pytest.raises(ValueError, match="takes 1 inputs, not 2"):
        plan.run(VALUES, VALUES, out=out)
    with pytest.raises(ValueError, match="read-only"):
        plan.run(VALUES, out=tfmt.frombuffer(bytes(plain.size_bytes), plain))
    with pytest.raises(ValueError, match="shape"):
        tfmt.Plan(plain, tfmt.Layout((3,)))
    with pytest.raises(TypeError, match="two Layouts"):
        tfmt.Plan(plain, out)
    assert not np.asarray(out).any()
