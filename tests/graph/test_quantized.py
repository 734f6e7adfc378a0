"""Statically quantized models, from ONNX Runtime's quantizer to oneDNN's int8 kernels."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from conftest import Tfmt
from onnx_models import Builder, noise, reference_of
from onnxruntime import quantization

from tfmt import graph

S8, U8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
QDQ, OPERATORS = quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator
f32 = np.float32


def operations(model):
    return [node.op for node in model.nodes]


def conv(b, x, outputs, inputs, size=1, **attributes):
    weights = noise(outputs, inputs, size, size) / f32(size * inputs**0.5)
    return b.Conv(x, weights, noise(outputs) / 4, pads=[size // 2] * 4, **attributes)


def residual(b, x):
    x = b.MaxPool(b.Relu(conv(b, x, 32, 8, 3)), kernel_shape=[3, 3], pads=[1] * 4)
    y = b.Clip(conv(b, x, 32, 1, 3, group=32), f32(0), f32(6))
    return b.Relu(b.Add(x, conv(b, y, 32, 32)))


def gated(b, x):
    x = conv(b, x, 16, 8, 3, strides=[2, 2])
    return b.Mul(x, b.Sigmoid(conv(b, b.GlobalAveragePool(x), 16, 16)))


def shuffled(b, x):
    x = b.Concat(b.LeakyRelu(conv(b, x, 12, 4, 3, group=2)), conv(b, x, 4, 8), axis=1)
    x = b.Transpose(b.Reshape(x, [0, 2, 8, 6, 6]), perm=[0, 2, 1, 3, 4])
    return b.AveragePool(b.Reshape(x, [0, 16, 6, 6]), kernel_shape=[2, 2])


def dense(b, x):
    x = b.Relu(b.Gemm(b.Flatten(x), noise(40, 288) / 17, noise(40), transB=1))
    return b.Add(b.MatMul(x, noise(40, 1) / 6), noise(1))


def attention(b, x):
    x = b.MatMul(b.Reshape(x, [0, 8, 36]), noise(36, 16) / 6)
    return b.MatMul(b.Softmax(b.MatMul(x, b.Transpose(x, perm=[0, 2, 1]))), x)


def quantized(network, folder, form=QDQ, activations=U8, weights=S8, **options):
    """The path of the quantized model, and the step between two of its outputs."""

    class Images(quantization.CalibrationDataReader):
        images = iter([{"x0": noise(8, 8, 6, 6)}])

        def get_next(self):
            return next(self.images, None)

    b = Builder()
    model = onnx.load(b.save(folder / "f.onnx", network(b, b.input("n", 8, 6, 6))))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    path = folder / "q.onnx"
    quantization.quantize_static(
        model, path, Images(), form, activation_type=activations, weight_type=weights, **options
    )
    model = onnx.load(path)
    (last,) = (node for node in model.graph.node if node.output[0] == model.graph.output[0].name)
    (scale,) = (each for each in model.graph.initializer if each.name == last.input[1])
    return path, onnx.numpy_helper.to_array(scale).item()


def assert_rounds_alike(ours, theirs, step):
    """A sum that is nearly a tie may round the other way, which moves a few later values."""
    steps = np.abs(np.asarray(ours) - theirs) / step
    assert steps.max() < 3.5
    assert (steps > 0.5).mean() < 0.05
    assert np.ptp(theirs) > 10 * step


@pytest.mark.parametrize("network", [residual, gated, shuffled, dense, attention])
@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QDQ, S8, S8, True),
        (QDQ, U8, S8, False),
        (QDQ, U8, U8, True),
        (QDQ, quantization.QuantType.QUInt16, S8, False),
        (OPERATORS, U8, S8, True),
        (OPERATORS, S8, S8, False),
        (OPERATORS, U8, U8, False),
    ],
)
def test_the_quantizers_models_match(network, form, activations, weights, per_channel, tmp_path):
    # Without VNNI, ONNX Runtime's own sums of u8 and s8 saturate unless the range is reduced.
    narrow = form == OPERATORS and weights == S8
    path, step = quantized(
        network, tmp_path, form, activations, weights, per_channel=per_channel, reduce_range=narrow
    )
    imported = graph.import_onnx(path)
    graph.save(tmp_path / "m.tfmt", optimized := graph.optimize(imported))
    graph.verify(optimized)
    assert operations(optimized).count("Dequantize") == 1
    assert not {"AsIntegers", "AsQuantized"} & set(operations(optimized))
    in_floats = graph.optimize(imported, graph.Target())
    x = {"x0": noise(24, 8, 6, 6)}
    (expected,) = reference_of(path)(x).values()
    for source in (imported, in_floats, tmp_path / "m.tfmt"):
        assert_rounds_alike(*graph.Model(source).run(x).values(), expected, step)


@pytest.mark.parametrize(
    "options",
    [{"ActivationSymmetric": True}, {"AddQDQPairToWeight": True}, {"DedicatedQDQPair": True}],
)
def test_the_quantizers_options_leave_no_float_between_layers(options, tmp_path):
    path, step = quantized(residual, tmp_path, activations=S8, extra_options=options)
    optimized = graph.optimize(graph.import_onnx(path))
    assert operations(optimized).count("Dequantize") == 1
    convolutions = [node for node in optimized.nodes if node.op == "Conv"]
    assert [str(node.inputs[1].layout.dtype) for node in convolutions] == ["s8"] * 3
    x = {"x0": noise(8, 8, 6, 6)}
    assert_rounds_alike(
        *graph.Model(optimized).run(x).values(), *reference_of(path)(x).values(), step
    )


@pytest.mark.parametrize("form", [QDQ, OPERATORS])
def test_only_what_the_target_has_a_kernel_for_is_folded(form, tmp_path):
    class Pointwise(graph.Target):
        def has_integer_kernel(self, node):
            return node.op == "Conv" and node.inputs[1].layout.shape[-1] == 1

    path, _ = quantized(residual, tmp_path, form, per_channel=True)
    optimized = graph.optimize(imported := graph.import_onnx(path), Pointwise())
    first, depthwise, pointwise = (node for node in optimized.nodes if node.op == "Conv")
    for node in (first, depthwise):
        assert node.inputs[0].quantization is node.outputs[0].quantization is None
    x, weights, bias = pointwise.inputs
    dtypes = [str(value.layout.dtype) for value in (x, weights, bias, *pointwise.outputs)]
    assert dtypes == ["u8", "s8", "s32", "u8"]
    units = (
        np.asarray(x.quantization.scales).ravel() * np.asarray(weights.quantization.scales).ravel()
    )
    assert (np.asarray(bias.quantization.scales) == units).all()
    stored = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    assert any(np.array_equal(each, bias.data.with_quantization(None)) for each in stored)
    with pytest.raises(ValueError, match="no integer kernel for Conv"):
        graph.verify(graph.fold_quantization(imported), Pointwise())


def test_integers_at_the_ends_of_a_model_keep_their_dtype(tmp_path):
    b = Builder()
    weights = np.random.default_rng(0).integers(-60, 60, (16, 8, 3, 3), np.int8)
    y = b.QLinearConv(
        b.input(2, 8, 5, 5, dtype="i1"),
        *(f32(0.5), np.int8(-7), weights, f32(0.25), np.int8(0), f32(64), np.int8(9)),
        pads=[1] * 4,
    )
    path = b.save(tmp_path / "m.onnx", y, b.DequantizeLinear(y, f32(3), np.int8(1)))
    x = {"x0": np.random.default_rng(1).integers(-128, 128, (2, 8, 5, 5), np.int8)}
    ours = graph.Model(graph.optimize(graph.import_onnx(path))).run(x)
    for name, expected in reference_of(path)(x).items():
        np.testing.assert_array_equal(np.asarray(ours[name]), expected, strict=True)


@pytest.mark.parametrize("isa", ["ALL", "AVX512_CORE", "AVX2_VNNI", "AVX2", "SSE41"])
@pytest.mark.parametrize("largest", [64, 127])
def test_no_sum_saturates_on_any_cpu(isa, largest, tfmt: Tfmt):
    b = Builder()
    x = b.DequantizeLinear(b.QuantizeLinear(b.input(1, 32, 4, 4), f32(1)), f32(1))

    def weights(*shape):
        return b.DequantizeLinear(np.full(shape, largest, np.int8), f32(1))

    ends = {
        b.Conv(x, weights(16, 32, 3, 3)): 288,
        b.Conv(x, weights(16, 32, 1, 1)): 32,
        b.Conv(x, weights(32, 1, 3, 3), group=32): 9,
        b.Conv(x, weights(16, 2, 3, 3), group=16): 18,
        b.MatMul(b.Flatten(x), weights(512, 24)): 512,
    }
    tfmt("optimize", b.save("m.onnx", *ends), "m.tfmt")
    np.save("x.npy", np.full((1, 32, 4, 4), 255, f32))
    command = [tfmt.path, "run", "m.tfmt", "--input", "x.npy", "--output", "y.npz", "--json"]
    report = subprocess.check_output(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": isa})
    for name, products in ends.items():
        assert (np.load("y.npz")[name] == 255 * largest * products).all()
    kernel = next(step["kernel"] for step in json.loads(report)["steps"] if step["op"] == "Conv")
    assert (
        largest > 64 or "int8" in kernel or "vnni" in kernel or "amx" in kernel or "avx10" in kernel
    )


def test_a_graph_has_version_2_only_if_it_needs_it(tmp_path):
    path, _ = quantized(residual, tmp_path)
    graph.save(tmp_path / "m.tfmt", optimized := graph.optimize(graph.import_onnx(path)))
    assert str(graph.load(tmp_path / "m.tfmt")) == str(optimized)
    assert str(optimized).startswith("tfmt graph 2\n")
    assert str(graph.optimize(graph.import_onnx(tmp_path / "f.onnx"))).startswith("tfmt graph 1\n")


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({}, "needs the attribute 'scale'"),
        ({"scale": 0.0}, "its scale must be"),
        ({"scale": 1, "zero_point": 256}, "does not fit u8"),
        ({"scale": 1, "to": "f16"}, "8 or 16 bits"),
    ],
)
def test_a_wrong_quantization_is_refused(attributes, words):
    model = graph.Graph()
    with pytest.raises(ValueError, match=words):
        model.add("Quantize", [model.add_constant("x", noise(3))], attributes)
