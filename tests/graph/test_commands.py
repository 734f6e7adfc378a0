"""tfmt optimize and tfmt run, and files as users have them."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import Builder, assert_close, is_jit, noise, reference_of

from tfmt import graph


def classifier(path, nhwc=False, **options):
    """With `nhwc`, as a converted TensorFlow model is: a Transpose on each side of each Conv."""
    b = Builder()

    def spatial(op, x, *inputs, **attributes):
        y = op(b.Transpose(x, perm=[0, 3, 1, 2]) if nhwc else x, *inputs, **attributes)
        return b.Transpose(y, perm=[0, 2, 3, 1]) if nhwc else y

    def layer(x, channels, kernel):
        y = spatial(b.Conv, x, noise(32, channels, kernel, kernel) / 8, pads=[kernel // 2] * 4)
        per_channel = (32,) if nhwc else (32, 1, 1)
        return b.Add(b.Mul(y, noise(*per_channel)), noise(*per_channel))

    x = b.input("n", "size", "size", 3) if nhwc else b.input("n", 3, "size", "size")
    x = spatial(b.MaxPool, b.Relu(layer(x, 3, 3)), kernel_shape=[2, 2], strides=[2, 2])
    for _ in range(2):
        x = b.Relu(b.Add(x, layer(b.Relu(layer(x, 32, 1)), 32, 3)))
    x = b.ReduceMean(x, axes=[1, 2] if nhwc else [2, 3])
    x = b.Reshape(x, b.Concat(b.Unsqueeze(b.Gather(b.Shape(x), 0), [0]), [-1], axis=0))
    return b.save(path, b.Gemm(x, noise(10, 32), noise(10), transB=1), **options)


@pytest.mark.parametrize("nhwc", [False, True])
def test_a_model_is_packed_once_and_runs_at_any_size(tfmt, nhwc):
    classifier("m.onnx", nhwc, save_as_external_data=True, location="m.data", size_threshold=99)
    report = tfmt.json("optimize", "m.onnx", "m.tfmt", "--dim", "size=32", "--dot", "m.dot")
    assert report["before"]["activation_reorders"] >= 8
    assert report["after"]["activation_reorders"] <= 2
    assert report["after"]["weight_reorders"] == 0
    assert report["after"]["bytes_moved"] < report["before"]["bytes_moved"] / 10
    assert len(set(re.findall(r"fillcolor=\d+", Path("m.dot").read_text()))) > 1
    for batch, size in ((1, 32), (3, 20)):
        x = noise(batch, size, size, 3) if nhwc else noise(batch, 3, size, size)
        np.save("x.npy", np.asfortranarray(x.astype("f8")))
        run = tfmt.json("run", "m.tfmt", "--input", "x0=x.npy", "--output", "y.npz")
        assert_close(dict(np.load("y.npz")), reference_of("m.onnx")({"x0": x}))
        convolutions = [step for step in run["steps"] if step["op"].startswith("Conv")]
        assert [is_jit(step["kernel"]) for step in convolutions] == [True] * 5
        assert run["repacked"] == [] or size != 32


def test_a_file_runs_on_another_isa_and_for_another_target(tfmt):
    classifier("m.onnx")
    np.save("x.npy", x := noise(1, 3, 16, 16))
    arguments = ("run", "m.tfmt", "--input", "x.npy", "--output", "y.npz")
    for target, isa in (
        ("onednn", "SSE41"),
        ("onednn:sse41", "ALL"),
        ("image2d(pitch_pixels=64)", "ALL"),
    ):
        tfmt("optimize", "m.onnx", "m.tfmt", "--dim", "size=16", "--for", target)
        result = tfmt.run(
            *arguments, env=os.environ | {"DNNL_MAX_CPU_ISA": isa, "OMP_NUM_THREADS": "3"}
        )
        assert result.returncode == 0, result.stderr
        assert_close(dict(np.load("y.npz")), reference_of("m.onnx")({"x0": x}))
    assert "repacked" in result.stderr


def test_no_output_replaces_a_model(tfmt):
    classifier("m.onnx")
    np.save("x.npy", noise(1, 3, 16, 16))
    optimize = ("optimize", "m.onnx", "m.tfmt", "--dim", "size=16")
    for drawing in ("./m.onnx", "m.tfmt"):
        assert "would replace" in tfmt.error(2, *optimize, "--dot", drawing)
    tfmt(*optimize)
    os.symlink("m.tfmt", "link.tfmt")
    run = ("run", "m.tfmt", "--input", "x.npy", "--output")
    assert "would replace" in tfmt.error(2, *run, "link.tfmt")
    tfmt(*run, "y.tfmt")


def test_threads_share_a_model_in_python(tmp_path):
    path = classifier(tmp_path / "m.onnx")
    graph.save(tmp_path / "m.tfmt", graph.optimize(graph.import_onnx(path, {"size": 8})))
    model = graph.Model(tmp_path / "m.tfmt")
    inputs = [noise(1 + i % 2, 3, 8, 8) for i in range(8)]
    with ThreadPoolExecutor(3) as pool:
        for x, y in zip(inputs, list(pool.map(model.run, inputs)), strict=True):
            assert_close(y, reference_of(path)({"x0": x}))


def test_what_follows_from_a_symbolic_shape_is_planned_again(tmp_path):
    b = Builder()
    x, row = b.input("n", 16, 4, 4), b.input(1, 8)
    kept = b.Add(b.Conv(x, noise(16, 16, 1, 1)), b.Expand(noise(16, 1, 1), b.Shape(x)))
    grown = b.Add(b.MatMul(row, noise(8, 256)), b.Flatten(x))
    path = b.save(tmp_path / "m.onnx", kept, grown)
    model = graph.Model(graph.optimize(graph.import_onnx(path)))
    for batch in (1, 1, 3, 3):
        inputs = {x: noise(batch, 16, 4, 4), row: noise(1, 8)}
        assert_close(model.run(inputs), reference_of(path)(inputs))

    path = b.save(tmp_path / "m.onnx", b.Softmax(b.Squeeze(b.GlobalMaxPool(x))))
    with pytest.raises(ValueError, match="another rank"):
        graph.Model(graph.import_onnx(path)).run(inputs)


def test_integers_and_infinities_are_right(tmp_path):
    b = Builder()
    x = b.input(1, 2)
    whole = b.Cast(x, to=6)
    ends = (
        b.Pow(whole, np.float32(0.5)),
        b.Div(b.MatMul(x, np.eye(2, dtype="f4")), np.float32([0, 1])),
    )
    model = graph.Model(graph.optimize(graph.import_onnx(b.save(tmp_path / "m.onnx", *ends))))
    assert [y.tolist() for y in model.run(np.float32([[3, 7]])).values()] == [
        [[1, 2]],
        [[np.inf, 7]],
    ]
    model = graph.Model(graph.import_onnx(b.save(tmp_path / "m.onnx", b.ReduceSum(whole))))
    assert [y.tolist() for y in model.run(np.float32([[3, 7]])).values()] == [[[10]]]


def test_run_names_every_unsupported_operation(tfmt):
    b = Builder()
    x = b.Conv(b.LRN(b.Conv(b.input(1, 8, 9, 9), noise(8, 8, 3, 3)), size=3), noise(8, 8, 3, 3))
    x = b.Pad(x, b.Cast(b.Softmax(b.input(8)), to=7))
    b.save("m.onnx", b.Tan(b.GlobalAveragePool(b.Mine(x, domain="com.example"))))
    names = ["LRN", "Pad (its shape depends on the values of 'v4')", "com.example.Mine", "Tan"]
    assert tfmt.json("optimize", "m.onnx", "m.tfmt")["unsupported"] == names
    assert ", ".join(names) in tfmt.error(1, "run", "m.tfmt", "--output", "y.npz")
    with pytest.raises(NotImplementedError, match="LRN"):
        graph.Model("m.tfmt")
    with pytest.warns(UserWarning, match="cannot run .*LRN"):
        graph.optimize(graph.import_onnx("m.onnx"))


def test_run_names_a_tensor_that_it_ignores(tfmt):
    b = Builder()
    x, k = b.input(1), b.input(1)
    b.constants.append(numpy_helper.from_array(np.float32([1]), k))
    tfmt("optimize", b.save("m.onnx", b.Add(x, k)), "m.tfmt")
    np.savez("in.npz", x0=np.float32([0]), x1=np.float32([5]))
    assert (
        "ignored 'x1'" in tfmt.run("run", "m.tfmt", "--input", "in.npz", "--output", "y.npy").stderr
    )
    with pytest.raises(ValueError, match="no input 'x1'"):
        graph.Model("m.tfmt").run(dict(np.load("in.npz")))


def test_a_damaged_weight_is_found_when_the_model_is_opened(tfmt):
    tfmt("optimize", classifier("m.onnx"), "m.tfmt", "--dim", "size=8")
    whole = Path("m.tfmt").read_bytes()
    for tensor in tfmt.tensors("m.tfmt").values():
        damaged = bytearray(whole)
        damaged[tensor["offset"] + 1] ^= 1
        Path("bad.tfmt").write_bytes(damaged)
        with pytest.raises((ValueError, OSError), match="damaged"):
            graph.Model("bad.tfmt")


def test_bad_files_and_flags_are_named(tfmt):
    def refusal(*flags, status=1):
        return tfmt.error(status, "optimize", "m.onnx", "m.tfmt", *flags)

    assert "No such file" in refusal()
    classifier("m.onnx", save_as_external_data=True, location="ab.data")
    whole = Path("m.onnx").read_bytes()
    assert "--dim 'size=224'" in refusal()
    assert "it has 'n' 'size'" in refusal("--dim", "sise=8")
    assert "NAME=EXTENT" in refusal("--dim", "size", status=2)
    assert "MaxPool" in refusal("--dim", "size=1")
    Path("ab.data").write_bytes(b"short")
    assert "is cut off" in refusal("--dim", "size=8")
    for content, words in [
        (whole.replace(b"ab.data", b"../data"), "in the model's folder"),
        (whole.replace(b"ab.data", b"no.data"), "cannot read its external data"),
        (whole[: len(whole) // 2], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ]:
        Path("m.onnx").write_bytes(content)
        assert words in refusal("--dim", "size=8")
    b = Builder(6)
    b.save("m.onnx", b.Relu(b.input(1)))
    assert "opset 6" in refusal()
    assert not Path("m.tfmt").exists()
    np.save("x.npy", 1)
    assert "no graph" in tfmt.error(1, "run", "x.npy", "--output", "y.npz")
