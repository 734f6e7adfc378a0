"""Each ONNX operation, in its forms, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import Builder, assert_runs_like_onnx_runtime, noise

f32 = np.float32
UNARY = (
    "Relu",
    "Sigmoid",
    "Tanh",
    "Exp",
    "Abs",
    "Neg",
    "Elu",
    "Softplus",
    "HardSwish",
    "HardSigmoid",
    "LeakyRelu",
    "Identity",
    "Dropout",
)


def conv(b, x, out=20):
    return b.Conv(x, noise(out, 12, 3, 3) / 8, noise(out), pads=[1, 1, 1, 1])


def batch_norm(b, x, channels):
    return b.BatchNormalization(x, *noise(3, channels), noise(channels) ** 2, epsilon=1e-2)


def pool(op, **attributes):
    return lambda b, x: getattr(b, op)(x, **attributes)


# Each takes a builder and an input of shape (2, 12, 9, 8). A leading number is the opset.
CASES = {
    **{op: lambda b, x, op=op: (getattr(b, op)(x), getattr(b, op)(conv(b, x))) for op in UNARY},
    "positive inputs": lambda b, x: [op(b.Exp(x)) for op in (b.Log, b.Sqrt, b.Reciprocal)],
    "20 gelu": lambda b, x: [
        b.Gelu(y, approximate=kind) for kind in ("none", "tanh") for y in (x, conv(b, x))
    ],
    "slopes": lambda b, x: (
        b.LeakyRelu(conv(b, x), alpha=0.3),
        b.PRelu(x, noise(12, 1, 1)),
        b.HardSigmoid(x, alpha=0.4, beta=0.1),
    ),
    "clip": lambda b, x: (
        b.Clip(conv(b, x), f32(0), f32(1)),
        b.Clip(conv(b, x), "", f32(-0.5)),
        b.Clip(x, b.ReduceMean(x, keepdims=0)),
    ),
    "broadcasts": lambda b, x: [
        op(y, z)
        for op in (b.Add, b.Sub, b.Mul, b.Min, b.Max)
        for y, z in ((x, noise(8)), (b.input(12, 1, 1), x), (noise(3, 1, 1, 9, 1), x))
    ],
    "div pow sum": lambda b, x: (
        b.Div(x, f32(3)),
        b.Div(f32(1), b.Exp(x)),
        b.Pow(x, 2),
        b.Sum(x, x, noise(8)),
    ),
    "conv strided": lambda b, x: b.Conv(x, noise(7, 12, 3, 2), strides=[2, 3], pads=[0, 1, 2, 0]),
    "conv dilated": lambda b, x: b.Conv(
        x, noise(16, 12, 3, 3), dilations=[2, 3], pads=[2, 2, 2, 2]
    ),
    "conv grouped": lambda b, x: batch_norm(b, b.Conv(x, noise(9, 4, 3, 3), noise(9), group=3), 9),
    "conv depthwise": lambda b, x: (
        b.Conv(x, noise(12, 1, 3, 3), group=12, pads=[1] * 4),
        b.Conv(x, noise(24, 1, 3, 3), group=12),
    ),
    "conv same": lambda b, x: [
        b.Conv(x, noise(8, 12, 2, 3), strides=[1, 2], auto_pad=pad)
        for pad in ("SAME_UPPER", "SAME_LOWER", "VALID")
    ],
    "conv 1d 3d": lambda b, x: (
        b.Conv(b.input(1, 4, 9), noise(8, 4, 3)),
        b.Conv(b.Unsqueeze(x, [2]), noise(8, 12, 1, 3, 3)),
    ),
    "conv computed weights": lambda b, x: b.Conv(x, b.Relu(b.input(8, 12, 1, 1))),
    "residual": lambda b, x: (
        b.Relu(b.Add(x, batch_norm(b, conv(b, x, 12), 12))),
        b.Add(conv(b, x), conv(b, x)),
        b.Sub(x, conv(b, x, 12)),
    ),
    "batch norm alone": lambda b, x: (batch_norm(b, x, 12), batch_norm(b, b.Flatten(x), 864)),
    "max pool": pool("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    "max pool ceil": pool("MaxPool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "max pool dilated": pool("MaxPool", kernel_shape=[2, 2], dilations=[2, 3]),
    "average pool same": pool(
        "AveragePool", kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"
    ),
    "19 average pools": lambda b, x: [
        b.AveragePool(
            x,
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[pad] * 4,
            ceil_mode=ceil,
            count_include_pad=count,
        )
        for pad in (0, 1)
        for ceil in (0, 1)
        for count in (0, 1)
    ],
    "global pools": lambda b, x: (
        b.GlobalAveragePool(conv(b, x)),
        b.GlobalMaxPool(x),
        b.GlobalAveragePool(b.GlobalMaxPool(x)),
    ),
    "11 reductions": lambda b, x: (
        b.ReduceMean(x, axes=[2, 3], keepdims=0),
        b.ReduceMax(x, axes=[1]),
        b.ReduceSum(x, axes=[0, -1]),
        b.ReduceMean(b.Abs(x)),
    ),
    "18 reductions": lambda b, x: (
        b.ReduceMean(conv(b, x), [-1, -2]),
        b.ReduceMean(x, [1], keepdims=0),
        b.ReduceSum(x, noop_with_empty_axes=1),
    ),
    "gemm": lambda b, x: (
        b.Relu(b.Gemm(b.Flatten(x), noise(70, 864), noise(70), transB=1)),
        b.Gemm(b.Flatten(x), noise(2, 5), noise(864, 1), transA=1, alpha=0.5, beta=2.0),
    ),
    "matmul": lambda b, x: [
        b.MatMul(*pair)
        for pair in (
            (x, noise(8, 70)),
            (x, noise(12, 8, 3)),
            (noise(4, 9), x),
            (x, noise(8)),
            (noise(9), x),
            (x, b.Transpose(x, perm=[0, 1, 3, 2])),
        )
    ],
    "concat": lambda b, x: (
        b.Concat(conv(b, x, 5), x, conv(b, x), axis=1),
        b.Concat(x, noise(2, 12, 9, 1), axis=-1),
    ),
    "reshapes": lambda b, x: (
        b.Reshape(conv(b, x), [0, -1, 4]),
        b.Flatten(x, axis=-1),
        b.Flatten(x, axis=0),
        b.Squeeze(b.Unsqueeze(x, [0, -1]), [0]),
        b.Squeeze(b.GlobalMaxPool(x)),
    ),
    "11 squeezes": lambda b, x: b.Squeeze(b.Unsqueeze(x, axes=[1, 3]), axes=[-3]),
    "transposes": lambda b, x: (
        b.Transpose(x),
        b.Relu(b.Transpose(conv(b, x), perm=[0, 2, 3, 1])),
        b.Flatten(b.Transpose(x, perm=[1, 0, 3, 2])),
    ),
    "19 pads": lambda b, x: [
        b.Pad(conv(b, x), [0, 0, 2, 1, 0, 0, 0, 3], mode=mode)
        for mode in ("constant", "reflect", "edge", "wrap")
    ],
    "18 pad axes": lambda b, x: b.Pad(x, [1, -2, 2, 1], f32(7), [1, -1]),
    "softmax": lambda b, x: (b.Softmax(x), b.Softmax(conv(b, x), axis=1)),
    "11 softmax": lambda b, x: (b.Softmax(x), b.Softmax(x, axis=3)),
    "slice gather": lambda b, x: (
        b.Slice(conv(b, x), [3, -1], [17, -99], [1, 3], [2, -1]),
        b.Gather(x, [[1, -1]], axis=1),
        b.Expand(b.input(9, 1), [3, 1, 4]),
    ),
    "07 old forms": lambda b, x: (
        b.Clip(conv(b, x), min=-0.5, max=0.25),
        b.Pad(x, pads=[0, 1, 2, 0, 0, 0, 1, 1], value=3.0),
        b.Slice(x, starts=[1, -4], ends=[7, 99], axes=[1, 3]),
        b.Upsample(conv(b, x), scales=[1.0, 1.0, 2.0, 3.0]),
        b.BatchNormalization(x, *noise(3, 12, 9, 8), noise(12, 9, 8) ** 2, spatial=0),
        *b.Split(x, axis=1, split=[5, 7], outputs=2),
    ),
    "09 upsample": lambda b, x: b.Upsample(x, f32([1, 1, 1.5, 2]), mode="linear"),
    "10 resize": lambda b, x: [
        b.Resize(x, f32([1, 1, scale, scale]), mode=mode)
        for scale in (0.6, 1.7)
        for mode in ("nearest", "linear")
    ],
    "19 resize": lambda b, x: [
        b.Resize(
            conv(b, x), "", "", [2, 20, 14, 5], mode=mode, coordinate_transformation_mode=placing
        )
        for mode in ("nearest", "linear", "cubic")
        for placing in ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
    ],
    "conv transposed": lambda b, x: (
        batch_norm(b, b.ConvTranspose(x, noise(12, 10, 2, 2), noise(10), strides=[2, 2]), 10),
        b.ConvTranspose(
            x, noise(12, 8, 3, 3), strides=[2, 3], pads=[1, 0, 1, 0], output_padding=[1, 2]
        ),
        batch_norm(b, b.ConvTranspose(x, noise(12, 2, 3, 2), group=3, dilations=[2, 1]), 6),
        b.ConvTranspose(x, noise(12, 1, 4, 4), group=12, strides=[2, 2], auto_pad="SAME_UPPER"),
        b.ConvTranspose(b.input(1, 4, 9), noise(4, 8, 3), strides=[2]),
    ),
    "21 norms": lambda b, x: (
        b.InstanceNormalization(conv(b, x), noise(20), noise(20)),
        b.GroupNormalization(x, noise(12), noise(12), num_groups=3),
        b.LayerNormalization(b.Transpose(conv(b, x), perm=[0, 2, 3, 1]), noise(20), noise(20)),
        b.LayerNormalization(x, noise(9, 8), axis=2),
    ),
    "18 cuts": lambda b, x: (
        *b.Split(b.Transpose(conv(b, x), perm=[0, 2, 3, 1]), [3, 17], axis=-1, outputs=2),
        b.Gather(conv(b, x), [19, 0, -3, 8], axis=1),
        b.DepthToSpace(conv(b, x), blocksize=2, mode="CRD"),
        b.Tile(conv(b, x), [1, 2, 1, 3]),
        b.CumSum(conv(b, x), 1, reverse=1),
        b.Where(b.Less(x, f32(0)), conv(b, x, 12), noise(8)),
    ),
    "casts": lambda b, x: (
        b.Cast(b.Cast(x, to=10), to=1),
        b.Div(b.Cast(b.Mul(x, f32(9)), to=7), 4),
    ),
    "constants": lambda b, x: b.Mul(
        b.Add(x, b.ConstantOfShape(b.Shape(x), value=numpy_helper.from_array(f32([2])))),
        b.Constant(value_float=3.0),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operation(name, tmp_path):
    builder = Builder(int(name[:2]) if name[0].isdigit() else 17)
    outputs = CASES[name](builder, builder.input(2, 12, 9, 8))
    outputs = [outputs] if isinstance(outputs, str) else outputs
    assert_runs_like_onnx_runtime(builder.save(tmp_path / "m.onnx", *outputs))
