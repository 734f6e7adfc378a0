"""Graphs built in Python, and targets with operators of their own."""

import subprocess

import numpy as np
import pytest
from conftest import BUILD
from onnx_models import Builder, noise

import tfmt
from tfmt import graph
from tfmt.graph import Choice


def f32(*shape):
    return tfmt.Layout(shape, "f32")


class Runtime(graph.Target):
    operators = ("Dense", "Halves", "com.example.Dense")

    def __init__(self, *weights):
        self.weights = weights

    def infer_results(self, node):
        rows, columns = node.inputs[0].layout.shape
        if node.op == "Halves":
            return [f32(rows, columns // 2)] * 2
        return [f32(rows, node.inputs[1].layout.shape[0])]

    def choices(self, node):
        if node.op == "Halves":
            return [Choice(["Ab4a"], "Ab4a", other_outputs=["cn"])]
        if node.op.endswith("Dense"):
            return [Choice(["Ab4a", own], "Ab4a", i) for i, own in enumerate(self.weights)]
        return [Choice([own] * len(node.inputs), own) for own in ("strided", "Ab4a")]

    def can_fuse(self, node):
        return node.op == "Dense" and [post.op for post in node.post_ops] == ["Relu"]


def dense(weights):
    model = graph.Graph()
    x = model.add_input("x", f32(8, 64))
    y = model.add("Dense", [x, model.add_constant("w", weights)], {"alpha": 0.5, "tile": 4})
    model.add_output("y", model.add("Tanh", [model.add("Relu", [y])]))
    return model


def formats(values):
    return [str(value.layout.format) for value in values]


def test_every_pass_honours_a_targets_own_operator():
    target, model = Runtime("Ab8a"), dense(noise(32, 64))
    assert model.outputs == {"y": None}
    model = graph.fuse_elementwise(graph.infer_shapes(model, target), target)
    assert graph.count_reorders(model, target)[:2] == (2, 1)
    with pytest.raises(ValueError, match="does not take Dense"):
        graph.verify(model, target)
    assignment = graph.assign_formats(model, target)
    assert assignment.exact
    model = graph.pack_weights(graph.insert_reorders(model, assignment))
    for own in (
        graph.fold_constants,
        graph.absorb_transposes,
        graph.fold_batch_norm,
        graph.simplify_reorders,
    ):
        model = own(model)
    graph.verify(model, target)
    (node,) = (node for node in model.nodes if node.op == "Dense")
    assert formats([*node.inputs, *node.outputs]) == ["Ab4a", "Ab8a", "Ab4a"]
    assert node.attributes == {"alpha": [0.5], "tile": [4]}
    assert [(post.op, post.operand) for post in node.post_ops] == [("Relu", None)]
    with pytest.raises(ValueError, match="unsupported operations: Dense"):
        graph.verify(model)


def test_each_result_of_a_node_gets_its_format_and_keeps_it_in_a_file(tmp_path):
    model = graph.Graph()
    halves = model.add_node("Halves", [model.add_input("x", f32(8, 6))], {"a": None, "b": None})
    model.add_output("y", model.add("Add", halves))
    graph.save(tmp_path / "m.tfmt", graph.optimize(model, Runtime()))
    loaded = graph.load(tmp_path / "m.tfmt")
    graph.verify(loaded, Runtime())
    assert formats([loaded.values["a"], loaded.values["b"]]) == ["Ab4a", "cn"]


@pytest.mark.parametrize(
    ("stored", "offered", "expected"),
    [
        ("q4_0", ["q4_0_8x8", "strided"], "q4_0_8x8"),
        ("q8_0", ["q4_0_8x8", "q8_0_4x8"], "q8_0_4x8"),
        ("q8_0", ["q4_0_8x8", "strided"], "strided"),
        ("strided", ["q4_0_8x8", "cn"], "cn"),
        ("q4_0", [None], "q4_0"),
        ("q4_0", [], "q4_0"),
        ("s4", ["q4_0"], "q4_0"),
        ("s4", ["Ab8a"], "Ab8a"),
    ],
)
def test_packed_weights_keep_their_values(stored, offered, expected, tmp_path):
    weights = tfmt.asarray(noise(32, 64))
    if stored == "s4":
        weights = tfmt.quantize(weights, "s4", group_size=32, scale_dtype="f16")
    else:
        weights = weights.to(stored)
    graph.save(tmp_path / "m.tfmt", graph.optimize(dense(weights), Runtime(*offered)))
    packed = graph.load(tmp_path / "m.tfmt").values["w"].data
    assert str(packed.format) == expected
    assert tfmt.array_equal(packed, weights)
    assert packed.nbytes < 4 * packed.size or expected in ("strided", "cn")


@pytest.mark.parametrize(("stored", "words"), [("q8_0", "exact"), ("strided", "only a quantized")])
def test_weights_are_never_quantized_to_fit_a_target(stored, words):
    with pytest.raises(ValueError, match=f"none of the target's choices fits Dense.*{words}"):
        graph.optimize(dense(tfmt.asarray(noise(32, 64)).to(stored)), Runtime("q4_0"))


@pytest.mark.parametrize("stored", ["q4_0", "gptq(bits=4,group_size=32)"])
def test_a_model_runs_encoded_constants_and_leaves_them_encoded(stored):
    weights, model = tfmt.asarray(noise(32, 64)).to(stored), graph.Graph()
    x, w = model.add_input("x", f32(5, 64)), model.add_constant("w", weights)
    model.add_output("y", model.add("MatMul", [x, model.add("Transpose", [w])]))
    model.add_output(
        "rows", model.add("Gather", [w, model.add_input("i", tfmt.Layout([2], "s64"))])
    )
    model.add_output("w", model.add("Neg", [w]))
    optimized = graph.optimize(model)
    constants = [value for value in optimized.values.values() if value.data is not None]
    assert {value.layout.format for value in constants} == {weights.format}
    inputs, plain = {"x": noise(5, 64), "i": np.array([3, -1])}, np.asarray(weights)
    for each in (model, optimized):
        y, rows, negated = map(np.asarray, graph.Model(each).run(inputs).values())
        np.testing.assert_allclose(y, inputs["x"] @ plain.T, 0, 1e-4)
        assert (rows == plain[[3, -1]]).all()
        assert (negated == -plain).all()


def test_the_importer_asks_the_target_for_shapes(tmp_path):
    b = Builder()
    y = b.Dense(b.input(8, 64), noise(32, 64), domain="com.example")
    path = b.save(tmp_path / "m.onnx", b.Gemm(y, noise(32, 4)))
    target = Runtime("cn")
    optimized = graph.optimize(graph.import_onnx(path, target=target), target)
    graph.verify(optimized, target)
    assert list(optimized.outputs.values()) == [f32(8, 4)]
    with pytest.warns(UserWarning, match="give the target to the importer"):
        graph.optimize(graph.import_onnx(path), target)


def test_mistakes_are_named():
    model = dense(noise(32, 64))

    class Broken(Runtime):
        def choices(self, node):
            return self.weights[0]()

    with pytest.raises(ZeroDivisionError):
        graph.optimize(model, Broken(lambda: 1 / 0))
    with pytest.raises(TypeError, match="choices returned None"):
        graph.optimize(model, Broken(lambda: None))
    with pytest.raises(TypeError, match="expected a Choice"):
        graph.optimize(model, Broken(lambda: ["nhwc"]))
    with pytest.raises(ValueError, match="2 inputs and 1 result, and the choice has formats for 1"):
        graph.optimize(model, Broken(lambda: [Choice(["cn"])]))
    with pytest.raises(TypeError, match="instance"):
        graph.optimize(model, Runtime)
    with pytest.raises(ValueError, match="another graph"):
        graph.Graph().add("Relu", [model.values["x"]])
    with pytest.raises(ValueError, match="did you mean 'axis'"):
        model.add("Softmax", [model.values["x"]], {"axes": 1})


def test_the_example_runtime_needs_only_the_core_and_is_right():
    program = BUILD / "bin/own_runtime"
    text = subprocess.check_output(program, text=True)
    assert text.count("my_panels") == 2
    assert text.count("| Relu(_)") == 3
    assert "f32[12,6,3,3] my_int8_panels" in text
    assert "largest error of the int8 convolution" in text
    libraries = subprocess.check_output(["ldd", program], text=True)
    assert "tfmt_passes" in libraries
    assert not [name for name in ("dnnl", "onnx", "protobuf") if f"lib{name}" in libraries]
