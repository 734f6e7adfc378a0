"""The contract's example, errors, layouts, quantization and threads."""

import pickle
import subprocess
import sys
import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import BUILD
from strategies import assert_same

import tfmt

IOTA = np.arange(2 * 17 * 5 * 3, dtype="f4").reshape(2, 17, 5, 3)


def test_the_whole_tour(tmp_path):
    x = tfmt.asarray(np.ones((2, 17, 5, 3), "f4"))
    a = x.to("nChw16c", dtype="bf16")
    b = x.to("NHWCD4")
    y = a * b + 1
    assert (y.format, y.dtype, y.shape) == ("nChw16c", np.float32, (2, 17, 5, 3))
    assert_same(y, np.full(y.shape, 2, "f4"))
    assert np.frombuffer(y.raw(), "f4").sum() == 2 * y.size
    assert_same(tfmt.frombuffer(y.raw(), y.shape, y.dtype, y.format, strides=y.strides), y)
    tfmt.copyto(a, b)
    assert tfmt.add(a, b, out=b) is b
    assert_same(b, y)
    tfmt.save(tmp_path / "m.tfmt", {"a": a, "y": y}, metadata={"epoch": "3"})
    assert str(tfmt.load(tmp_path / "m.tfmt")["a"].format) == "nChw16c"


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("x[2]", IndexError, "out of range"),
        ("x[0, 0, 0, 0, 0]", IndexError, "too many"),
        ("x[10**30]", IndexError, "out of range"),
        ("x[::0]", ValueError, "zero"),
        ("x[1.5]", IndexError, "only integers"),
        ("x.sum(4)", np.exceptions.AxisError, "axis 4"),
        ("x + x[:, :3]", ValueError, "do not broadcast"),
        ("x + 'text'", TypeError, "unsupported operand"),
        ("x.to('nChw16')", ValueError, "nChw16"),
        ("x.to(dtype='f33')", TypeError, "f33"),
        ("x.to('ab')", ValueError, "rank"),
        ("x.to('nhwc', copy=False)", ValueError, "copy"),
        ("x.reshape(7, -1)", ValueError, "do not fill"),
        ("tfmt.zeros(2, 'u1') + 300", OverflowError, "does not fit"),
        ("x.astype('s32').__iadd__(0.5)", TypeError, "copyto"),
        ("x.astype('i8')", TypeError, "'s8' or 's64'"),
        ("x.astype('s4(group_size=8)')", TypeError, "tfmt.quantize"),
        ("bool(x)", ValueError, "not one number"),
        ("hash(x)", TypeError, "unhashable"),
        ("len(x[0, 0, 0, 0, ...])", TypeError, "no length"),
        ("x.nothing", AttributeError, "nothing"),
        ("x.ravel().fill(0)", ValueError, "read-only"),
        ("tfmt.asarray(b'ab').fill(0)", ValueError, "read-only"),
        ("tfmt.asarray([1j])", TypeError, "complex128"),
        ("tfmt.asarray([1], copy=False)", ValueError, "copy"),
        ("tfmt.frombuffer(b'abc', (1,))", ValueError, "needs bytes"),
        ("tfmt.empty((1 << 25, 1 << 25))", MemoryError, "out of memory"),
        ("tfmt.load_plugin('nothing.so')", OSError, "nothing.so"),
    ],
)
def test_errors_are_the_ones_numpy_users_expect(code, error, words):
    with pytest.raises(error, match=words):
        eval(code, {"tfmt": tfmt, "x": tfmt.asarray(IOTA).to("nChw8c")})


def test_numpy_writes_reach_a_blocked_tensor():
    x = tfmt.asarray(IOTA).to("nChw8c")
    assert np.cos(IOTA, out=x) is x
    x.sort(axis=1)
    np.add.at(x, ([0, 0],), 1)
    expected = np.sort(np.cos(IOTA), axis=1)
    np.add.at(expected, ([0, 0],), 1)
    assert_same(x, expected)
    assert x.sum(dtype="f8").dtype == "f8"


def test_odd_arguments_behave_as_in_numpy():
    x = tfmt.asarray(np.arange(6))
    assert tfmt.asarray([2**63 + 1, 1], "u64").tolist() == [2**63 + 1, 1]
    assert (x + np.ma.array(range(6), mask=[1, 0] * 3)).sum() == 18
    assert x.reshape(np.array(6)).sum(keepdims=1).shape == (1,)
    assert (f"{x[2, ...]:03}", "abc"[x[2, ...]]) == ("002", "c")
    assert not hasattr(x, "resize")
    with pytest.raises(TypeError, match="never initialized"):
        tfmt.zeros(tfmt.Layout.__new__(tfmt.Layout))


def test_an_expression_runs_when_it_is_evaluated():
    x = tfmt.asarray(IOTA).to("nChw8c")
    lazy = tfmt.relu(IOTA - tfmt.Expr(x) * 2 + 100)
    x += 1
    assert_same(lazy.evaluate(), np.maximum(98 - IOTA, 0))
    assert tfmt.sum(lazy) == np.maximum(98 - IOTA, 0).sum()
    assert_same(tfmt.axpby(2, x, -2, IOTA), np.full_like(IOTA, 2))


def test_layouts():
    layout = tfmt.Layout((2, 17, 5, 3), "f32", "NCHW16c")
    assert (layout.format, layout.strides) == (tfmt.Format("aBcd16b"), (480, 240, 48, 16))
    assert layout.is_contiguous
    assert layout.span == (0, 960, 0, 3840)
    assert (layout.collapse().shape, layout.collapse().format) == ((2, 17, 15), "aBc16b")
    assert layout.offset_of((0, 3, 1, 1)) == 67
    assert pickle.loads(pickle.dumps(layout)) == layout
    assert not tfmt.Layout((2, 3), strides=(-3, 1)).is_contiguous
    assert tfmt.Layout((5, 12), "u8", "image2d(axis=1,pitch_bytes=64)").image == (1, 3, 5, 64)
    assert np.zeros(1, tfmt.DType("s16")).dtype == np.int16

    view = tfmt.zeros((1, 5, 2), format="aBc4b")[:, 1::2].layout
    labels = [text.text for text in ElementTree.fromstring(view._repr_svg_())]
    assert [label for label in labels[2:] if label and "," in label] == [
        "0,0,0",
        "0,1,0",
        "0,0,1",
        "0,1,1",
    ]


def test_repr_shows_layout_and_values_like_numpy():
    assert (
        repr(tfmt.asarray([[1, 2]], "s8", "aB4b"))
        == "tfmt.Tensor([[1, 2]],\n            s8 [1,2] nC4c)"
    )
    large = np.arange(40 * 6 * 50).reshape(40, 6, 50)
    assert str(tfmt.asarray(large).to("aBc4b")) == str(large)


def test_quantization_follows_views_and_pickles():
    q = tfmt.quantize(IOTA, "u4", format="nChw8c", axis=1, group_size=4, scale="asymmetric")
    assert (q.dtype, q.quantization.scales.shape, q.quantization.group_size) == (
        "u4",
        (2, 5, 5, 3),
        4,
    )
    assert np.abs(np.asarray(q) - IOTA).max() <= q.quantization.scales.max() * 0.501
    assert_same(pickle.loads(pickle.dumps(q[:, 3::2])), np.asarray(q)[:, 3::2])
    own = tfmt.asarray([2, 4], "s8").with_quantization(tfmt.Quantization(0.5, 1))
    assert own.tolist() == [0.5, 1.5]
    assert own.with_quantization(None).tolist() == [2, 4]


def test_plugins_load():
    tfmt.load_plugin(BUILD / "lib/libmorton.so")
    tfmt.check_format("morton(tile=4)")
    assert "morton" in tfmt.format_kinds()
    tiles = tfmt.asarray(np.arange(16, dtype="u1").reshape(4, 4)).to("morton(tile=4)")
    assert list(tiles.raw()[:5]) == [0, 1, 4, 5, 2]


def test_other_threads_run_during_work():
    x = tfmt.zeros((64, 1 << 14))
    go, seen = threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), seen.append(True)))
    other.start()
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now only a release of the GIL lets it run.
    try:
        go.set()
        for _ in range(2000):
            if not seen:
                tfmt.exp(x)
        assert seen
    finally:
        sys.setswitchinterval(usual)
        other.join()


def test_the_module_runs_the_command_line_and_needs_no_pytorch():
    assert "image2d" in subprocess.check_output(
        [sys.executable, "-m", "tfmt", "formats"], text=True
    )
    code = "import sys, tfmt; tfmt.zeros(3).sum(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_chosen_quantization_is_the_one_that_quantize_uses():
    chosen = tfmt.choose_quantization(IOTA, "s8", axis=0)
    assert np.allclose(np.asarray(chosen.scales).ravel(), IOTA.max(axis=(1, 2, 3)) / 127)
    assert np.array_equal(chosen.scales, tfmt.quantize(IOTA, "s8", axis=0).quantization.scales)


def test_a_compute_dtype_changes_no_element():
    hinted = tfmt.asarray(IOTA).with_compute_dtype("f16")
    assert (hinted.dtype, hinted.compute_dtype) == ("f32", "f16")
    assert np.array_equal(hinted, IOTA)
