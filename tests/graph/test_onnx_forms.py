"""Functions, shapes that a run decides, and quantized weights in ONNX models."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper
from onnx_models import Builder, assert_close, noise, reference_of

import tfmt
from tfmt import graph

FUNCTIONS = """<ir_version: 10, opset_import: ["": 18, "mine": 1]>
    model (float[n, 4] x) => (float[n, 4] y, float[n, 4] z) {
        y = mine.Twice<slope = 0.5>(x)
        z = mine.Leaky(x)
    }
    <domain: "mine", opset_import: ["": 18]>
    Leaky <alpha: float = 0.25> (x) => (y) {
        t = LeakyRelu<alpha: float = @alpha>(x)
        y = Neg(t)
    }
    <domain: "mine", opset_import: ["": 18, "mine": 1]>
    Twice <slope> (x) => (y) {
        t = mine.Leaky<alpha: float = @slope>(x)
        y = mine.Leaky(t)
    }"""


def test_a_models_own_functions_are_inlined(tmp_path):
    onnx.save(onnx.parser.parse_model(FUNCTIONS), path := tmp_path / "m.onnx")
    x = {"x": noise(3, 4)}
    assert_close(graph.Model(graph.import_onnx(path)).run(x), reference_of(path)(x))
    endless = FUNCTIONS.replace("y = Neg(t)", "y = mine.Twice(t)")
    onnx.save(onnx.parser.parse_model(endless), path)
    with pytest.raises(ValueError, match="calls deep"):
        graph.import_onnx(path)


def test_nodes_may_come_in_any_order(tmp_path):
    b = Builder()
    x = b.Relu(b.input(3))
    y = b.Sub(b.Exp(x), b.Neg(x))
    b.nodes.reverse()
    path, inputs = b.save(tmp_path / "m.onnx", y), {"x0": noise(3)}
    assert_close(graph.Model(graph.import_onnx(path)).run(inputs), reference_of(path)(inputs))
    b.nodes[-1].input[0] = y
    with pytest.raises(ValueError, match="used before it is defined"):
        graph.import_onnx(b.save(path, y))


def test_dequantized_weights_reach_a_targets_encoding(tmp_path):
    class Blocks(graph.Target):
        def choices(self, node):
            return [graph.Choice(["strided", "q8_0"])] if node.op == "MatMul" else []

    b, stored, scales = Builder(21), codes("i1", 64, 48), noise(2, 48).astype("f2").astype("f4")
    y = b.MatMul(b.input(5, 64), b.DequantizeLinear(stored, scales, axis=0, block_size=32))
    (node,) = graph.optimize(graph.import_onnx(b.save(tmp_path / "m.onnx", y)), Blocks()).nodes
    assert (node.attributes, node.inputs[1].layout.format) == ({"transB": [1]}, "q8_0")
    assert (stored * scales.repeat(32, 0) == np.asarray(node.inputs[1].data).T).all()


def test_shapes_may_follow_from_the_values_of_small_inputs(tmp_path):
    b = Builder()
    x, size = b.input("n", 8, 4, 4), b.input(2, dtype="i8")
    sizes = b.Concat(b.Shape(x, end=2), size, axis=0)
    y = b.Relu(b.Conv(b.Resize(x, "", "", sizes, mode="linear"), noise(8, 8, 3, 3)))
    path = b.save(tmp_path / "m.onnx", y)
    graph.save(tmp_path / "m.tfmt", graph.optimize(graph.import_onnx(path)))
    model = graph.Model(tmp_path / "m.tfmt")
    for batch, extents in ((1, [6, 7]), (1, [9, 3]), (2, [9, 3]), (1, [6, 7])):
        inputs = {x: noise(batch, 8, 4, 4), size: np.array(extents)}
        assert_close(model.run(inputs), reference_of(path)(inputs))


def test_cutting_resizing_and_padding_by_shapes_keep_blocks(tmp_path):
    b = Builder(18)
    x = b.Conv(b.input("n", 16, "h", 8), noise(32, 16, 1, 1))
    low, high = b.Split(x, axis=1, num_outputs=2, outputs=2)
    grown = b.Resize(low, "", np.float32([1, 1, 2, 2]), mode="linear")
    pads = b.Concat([0] * 4, b.Sub(b.Shape(grown), b.Shape(high)), axis=0)
    joined = b.Concat(grown, b.Pad(high, pads), axis=1)
    y = b.Conv(b.ConvTranspose(joined, noise(32, 16, 2, 2), strides=[2, 2]), noise(16, 16, 1, 1))
    path = b.save(tmp_path / "m.onnx", y)
    target = graph.onednn_target("blocked")
    optimized = graph.optimize(graph.import_onnx(path, {"h": 8}), target)
    assert graph.count_reorders(optimized, target).activations <= 2
    for shape in ((1, 16, 8, 8), (3, 16, 5, 8)):
        inputs = {"x0": noise(*shape)}
        assert_close(graph.Model(optimized).run(inputs), reference_of(path)(inputs))


def test_an_index_out_of_range_is_named(tmp_path):
    b = Builder()
    path = b.save(tmp_path / "m.onnx", b.Gather(noise(5, 3), b.input(2, dtype="i8")))
    with pytest.raises((ValueError, IndexError), match="Gather 'v0': index 5 is out of range"):
        graph.Model(graph.import_onnx(path)).run(np.array([0, 5]))


def codes(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(0).integers(info.min, info.max, shape, dtype)


def dequantized(b, shape, axis):
    count = shape[axis]
    return b.DequantizeLinear(
        codes("i1", *shape), noise(count) / 99, codes("i1", count) // 9, axis=axis
    )


def four_bits(b, x):
    packed = helper.make_tensor("w4", onnx.TensorProto.INT4, (64, 48), codes("i1", 64 * 48) // 17)
    b.constants.append(packed)
    return b.MatMul(x, b.DequantizeLinear("w4", noise(2, 48), axis=0, block_size=32))


def nbits(b, x, depth=64, **more):
    blocks = -(-depth // 32)
    inputs = codes("u1", 48, blocks, 16), noise(48 * blocks), *more.values()
    return b.MatMulNBits(x, *inputs, K=depth, N=48, bits=4, block_size=32, domain="com.microsoft")


# Each takes an input of shape (2, 16, 3, 64).
QUANTIZED = {
    "conv": lambda b, x: b.Conv(x, dequantized(b, (24, 16, 3, 3), 0), noise(24)),
    "depthwise": lambda b, x: b.Conv(x, dequantized(b, (16, 1, 3, 3), 0), group=16),
    "gemm": lambda b, x: b.Gemm(
        b.Flatten(x, axis=3), dequantized(b, (48, 64), 0), noise(48), transB=1
    ),
    "embedding": lambda b, x: b.Gather(dequantized(b, (99, 64), 0), b.Cast(b.Abs(x), to=7)),
    "blocks": four_bits,
    "nbits": nbits,
    "nbits zeros": lambda b, x: b.Relu(b.Add(nbits(b, x, zeros=codes("u1", 48)), noise(48))),
    "nbits ragged": lambda b, x: nbits(b, b.Slice(x, [0], [40], [3]), 40),
    "integers": lambda b, x: b.Cast(
        b.MatMulInteger(
            b.QuantizeLinear(x, np.float32(0.1), np.uint8(99)),
            codes("u1", 64, 48),
            np.uint8(99),
            np.uint8(7),
        ),
        to=1,
    ),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_weights_stay_packed_in_the_file(name, tmp_path):
    b = Builder(21)
    path = b.save(tmp_path / "m.onnx", QUANTIZED[name](b, b.input("n", 16, 3, 64)))
    imported = graph.import_onnx(path)
    graph.save(tmp_path / "m.tfmt", graph.optimize(imported))
    stored = dict(tfmt.load(tmp_path / "m.tfmt"))
    del stored["tfmt.graph"]
    weights = max(stored.values(), key=lambda tensor: tensor.size)
    original = max((numpy_helper.to_array(c) for c in b.constants), key=np.size)
    assert weights.nbytes < 1.6 * original.size
    inputs = {"x0": noise(2, 16, 3, 64)}
    for source in (imported, tmp_path / "m.tfmt"):
        assert_close(graph.Model(source).run(inputs), reference_of(path)(inputs))


def test_the_parts_of_a_layer_norm_and_a_gelu_become_one_node(tmp_path):
    b = Builder(11)
    x, f32 = b.input("n", 5, 32), np.float32
    centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
    deviation = b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, f32(2)), axes=[-1]), f32(1e-3)))
    y = b.MatMul(b.Add(b.Mul(b.Div(centred, deviation), noise(32)), noise(32)), noise(32, 16))
    y = b.Mul(b.Mul(y, b.Add(b.Erf(b.Div(y, f32(2**0.5))), f32(1))), f32(0.5))
    almost = b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, f32(1.5))), f32(1))), f32(0.5))
    batch = b.Unsqueeze(b.Gather(b.Shape(y), 0), axes=[0])
    path = b.save(tmp_path / "m.onnx", b.Reshape(y, b.Concat(batch, [80], axis=0)), almost)
    imported = graph.import_onnx(path)
    optimized = graph.optimize(imported)
    steps = [[node.op, *(post.op for post in node.post_ops)] for node in optimized.nodes]
    assert ["LayerNormalization"] in steps
    assert ["MatMul", "Gelu"] in steps
    assert ["Shape"] not in steps
    inputs = {"x0": noise(3, 5, 32)}
    assert_close(graph.Model(optimized).run(inputs), reference_of(path)(inputs))
    assert "Gelu" not in str(graph.optimize(imported, graph.Target()))
