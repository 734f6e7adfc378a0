"""Constants that a choice encodes, fills or rewrites, and edits of a graph."""

import numpy as np
import pytest
from conftest import ROOT
from onnx_models import Builder, assert_close, noise

import tfmt
from tfmt import graph
from tfmt.graph import Choice

f32 = np.float32
CODES = "tile 8x8 64; field q s8 @0 n(8:64) k(8:8); code q; scale s; pad"
HEAD = "tile 8x* 64; field s f32 @0 n(8:32); field bias {} @256 n(8:32);"
WHOLE_BIAS = tfmt.register_encoding("whole_bias", HEAD.format("s32") + CODES)
REAL_BIAS = tfmt.register_encoding("real_bias", HEAD.format("f32") + CODES)
FLOATS = tfmt.register_encoding("float_panel", "tile 4x1 16; field w f32 @0 n(4:32); code w; pad")


class Offers(graph.Target):
    """It has one choice for each layer, and leaves all other nodes row-major."""

    operators = ("MyConv",)

    def __init__(self, weights=None, **more):
        self.weights, self.more = weights, more

    def infer_results(self, node):
        return [node.inputs[0].layout]

    def has_integer_kernel(self, node):
        return True

    def choices(self, node):
        if node.op not in ("Conv", "ConvTranspose", "MatMul", "MyConv"):
            return []
        return [Choice([None, self.weights, None][: len(node.inputs)], **self.more)]


def layer(op, shape, *constants, **attributes):
    model = graph.Graph()
    inputs = [model.add_input("x", tfmt.Layout(shape))]
    inputs += [model.add_constant(name, each) for name, each in zip("wb", constants, strict=False)]
    model.add_output("y", model.add(op, inputs, attributes, name="y"))
    return model


def assert_same_results(model, *others):
    x = noise(*model.inputs["x"].shape)
    expected = {"y": np.asarray(graph.Model(model).run(x)["y"])}
    for other in others:
        assert_close(graph.Model(other).run(x), expected)


def saved(model, target, path):
    graph.save(path / "m.tfmt", graph.optimize(model, target))
    graph.verify(loaded := graph.load(path / "m.tfmt"), target)
    return loaded


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("Conv", (64, 64, 1, 1)),
        ("Conv", (16, 64, 3, 3)),
        ("Conv", (64, 1, 1, 4, 4)),
        ("ConvTranspose", (64, 16, 2, 2)),
    ],
)
def test_a_convolutions_weights_are_one_matrix(op, shape, tmp_path):
    weights = tfmt.quantize(noise(*shape), "s8", axis=int(op != "Conv"))
    model = layer(op, (1, 64, 5, 5), weights)
    packed = saved(model, Offers(REAL_BIAS), tmp_path)
    assert packed.values["w"].data.nbytes <= 1.5 * weights.size
    assert tfmt.array_equal(packed.values["w"].data, weights)
    assert_same_results(model, packed, graph.optimize(packed))


def test_an_operator_of_the_targets_own_must_name_its_axes():
    model = layer("MyConv", (1, 64, 5, 5), tfmt.quantize(noise(64, 64, 1, 1), "s8", axis=0))
    with pytest.raises(ValueError, match=r"batch of matrices.*'matrix n\(0\)"):
        graph.optimize(model, Offers(REAL_BIAS))


@pytest.mark.parametrize("encoding", [FLOATS, "xnnpack_f32(nr=8)"])
def test_floats_go_into_an_encoding_that_keeps_them(encoding, tmp_path):
    weights = noise(10, 7)
    weights[0, :2] = np.nan, np.inf
    packed = saved(layer("MatMul", (2, 7), weights, transB=1), Offers(encoding), tmp_path)
    assert packed.values["w"].layout.format == encoding
    np.testing.assert_array_equal(np.asarray(packed.values["w"].data), weights)


def test_each_node_that_shares_weights_gets_its_own_bias(tmp_path):
    b, random = Builder(), np.random.default_rng(0)
    x, codes = b.input(1, 5, 4, 4, dtype="u1"), random.integers(-127, 127, (12, 5, 3, 3), np.int8)
    x, scales = b.DequantizeLinear(x, f32(0.1), np.uint8(9)), np.abs(noise(12))
    weights, biases = (
        b.DequantizeLinear(codes, scales, axis=0),
        random.integers(-9999, 9999, (2, 12), np.int32),
    )
    ends = [
        b.Conv(x, weights, b.DequantizeLinear(bias, scales * f32(0.1), axis=0)) for bias in biases
    ]
    model = graph.import_onnx(b.save(tmp_path / "m.onnx", *ends))
    for encoding, expected in (
        (WHOLE_BIAS, biases),
        (REAL_BIAS, biases.astype("f4") * (scales * f32(0.1))),
    ):
        target = Offers(encoding, fields={"bias": 2})
        nodes = [node for node in saved(model, target, tmp_path).nodes if node.op == "Conv"]
        filled = [np.asarray(node.inputs[1].data.field("bias")).ravel() for node in nodes]
        np.testing.assert_array_equal(filled, expected)
        with pytest.raises(ValueError, match="does not take Conv"):
            graph.verify(graph.optimize(model, Offers(encoding)), target)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (Offers(WHOLE_BIAS, fields={"bias": 2}), "it holds integers, and the input is f32"),
        (Offers(REAL_BIAS, fields={"s": 2}), "none of the choice's encodings carries it"),
        (Offers(REAL_BIAS, fields={"bias": 0}), "no such constant"),
        (Offers(REAL_BIAS, fields={"bias": 3}), "no such constant"),
        (Offers(rewrite=lambda given: given[1:]), "one entry for each of 3 inputs"),
        (Offers(rewrite=lambda given: [noise(2, 8), None, None]), "not a constant"),
        (Offers(rewrite=lambda given: [None, noise(4, 4), None]), "name that in the choice's op"),
        (Offers(op="Add"), "the name of tfmt's Add"),
    ],
)
def test_a_choice_that_cannot_be_followed_is_refused(target, words):
    model = layer("MatMul", (2, 8), tfmt.quantize(noise(8, 8), "s8", axis=0), noise(8), transB=1)
    with pytest.raises(ValueError, match=words):
        graph.optimize(model, target)


def test_weights_can_be_rewritten_as_f16_and_still_run(tmp_path):
    model = layer("Conv", (1, 8, 5, 5), noise(8, 8, 3, 3).astype("f2").astype("f4"), noise(8))
    target = Offers("nhwc", rewrite=lambda given: [None, given[1].astype("f16"), None])
    packed = saved(model, target, tmp_path)
    assert packed.values["w"].layout == tfmt.Layout((8, 8, 3, 3), "f16", "nhwc")
    assert str(packed).startswith("tfmt graph 2\n")
    assert_same_results(model, packed)


def test_a_rewrite_is_applied_once_and_may_rename_its_node(tmp_path):
    g, calls = f32([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]]), []

    def winograd(given):
        calls.append(given)
        return [None, g @ np.asarray(given[1]) @ g.T]

    weights, target = noise(8, 8, 3, 3), Offers(rewrite=winograd, op="WinogradConv", output="nhwc")
    model = layer("Conv", (1, 8, 6, 6), weights)
    again = graph.optimize(saved(model, target, tmp_path), target)
    assert len(calls) == 1
    node = again.nodes[0]
    assert (node.op, node.outputs[0].layout) == (
        "WinogradConv",
        tfmt.Layout((1, 8, 4, 4), "f32", "nhwc"),
    )
    np.testing.assert_array_equal(np.asarray(node.inputs[1].data), g @ weights @ g.T)
    assert str(graph.insert_reorders(model, graph.assign_formats(model, target))) == str(again)
    with pytest.raises(NotImplementedError, match="WinogradConv"):
        graph.Model(again)


def test_a_constant_can_be_replaced_and_a_post_op_added():
    model, x, weights, row = (
        layer("MatMul", (2, 8), noise(8, 4)),
        noise(2, 8),
        noise(8, 3),
        noise(3),
    )
    before = graph.Model(model)
    assert model.replace_constant("w", weights).layout.shape == (8, 3)
    y = model.values["y"]
    model.add_post_op(y, "Sub", operand=model.add_constant("row", row), side="left")
    model.add_post_op(y, "LeakyRelu", {"alpha": 0.5})
    difference = row - x @ weights
    assert_close(graph.Model(model).run(x), {"y": np.maximum(difference, difference / 2)})
    assert before.run(x)["y"].shape == (2, 4)
    later = model.add("Neg", [y])
    text = str(model)
    for edit, words in [
        (lambda: model.replace_constant("w", noise(7, 3)), "do not multiply"),
        (lambda: model.replace_constant("x", x), "not a constant"),
        (lambda: model.add_post_op("y", "Softmax"), "cannot be its post-op"),
        (lambda: model.add_post_op("y", "Add"), "cannot take 1 inputs"),
        (lambda: model.add_post_op("y", "Add", operand=later), "not computed before"),
        (lambda: model.add_post_op("w", "Relu"), "not the result of a node"),
    ]:
        with pytest.raises(ValueError, match=words):
            edit()
        assert str(model) == text


def test_a_constant_does_not_become_the_built_in_encoding_of_its_formats_name(tmp_path):
    theirs = tfmt.load(ROOT / "tests/release/v1.1/namesake.tfmt")["w"]
    text = b"tfmt graph 1\nconstant %w: f32[2,32] q4_0\noutput y = %w\n"
    tfmt.save(tmp_path / "a.tfmt", {"w": theirs, "tfmt.graph": text})
    assert np.array_equal(graph.load(tmp_path / "a.tfmt").values["w"].data, theirs)
