"""Inputs that must be refused, or be exactly right, and never be taken for something else."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import Builder, assert_close, noise, reference_of

import tfmt
from tfmt import graph

f32 = np.float32


def run(path, inputs):
    return graph.Model(graph.optimize(graph.import_onnx(path))).run(inputs)


def assert_equal(path, inputs):
    ours = run(path, inputs)
    for name, expected in reference_of(path)(inputs).items():
        np.testing.assert_array_equal(np.asarray(ours[name]), expected, strict=True)


def nbits(b, x, outputs=1, **more):
    codes = np.random.default_rng(0).integers(0, 256, (outputs, 4, 16), np.uint8)
    shape = {"K": 128, "N": outputs, "bits": 4, "block_size": 32}
    scales, zeros = noise(outputs, 4), codes[:, :2, 0]
    return b.MatMulNBits(x, codes, scales, zeros, domain="com.microsoft", **shape, **more)


BRANCH = helper.make_graph([], "branch", [], [helper.make_empty_tensor_value_info("x0")])
REFUSED = {
    "'(then|else)_branch': it is a graph": lambda b, x: b.If(
        True, then_branch=BRANCH, else_branch=BRANCH
    ),
    "'body': it is a graph": lambda b, x: b.Loop(3, True, x, body=BRANCH),
    "type TENSORS": lambda b, x: b.Mine(x, all=[numpy_helper.from_array(noise(2))], domain="me"),
    "not UTF-8": lambda b, x: b.Mine(x, blob=b"\xff\x00", domain="me"),
    "weight_prepacked": lambda b, x: nbits(b, x, weight_prepacked=1),
    "no attribute 'shuffled'": lambda b, x: nbits(b, x, shuffled=1),
    "no attribute 'axes'; did you mean 'axis'": lambda b, x: b.Softmax(x, axes=[0]),
    "no attribute 'transB'": lambda b, x: b.MatMul(x, noise(128, 128), transB=1),
    "'axis' must be one whole number": lambda b, x: b.Softmax(x, axis=0.0),
    "'alpha' cannot be a tensor": lambda b, x: b.Elu(x, alpha=numpy_helper.from_array(f32([1]))),
    "'none' or 'tanh'": lambda b, x: b.Gelu(x, approximate="sigmoid"),
    "no mode 'RCD'": lambda b, x: b.DepthToSpace(x, blocksize=1, mode="RCD"),
    "kernel_shape": lambda b, x: b.Conv(x, noise(1, 1, 1, 3), kernel_shape=[1, 1]),
    "both as an input": lambda b, x: b.ReduceSum(x, [0], axes=[1]),
    "cannot take 2 inputs": lambda b, x: b.Softmax(x, x),
    "either scales": lambda b, x: b.Resize(x, f32([1, 1, 2, 2])),
    "or sizes": lambda b, x: b.Resize(x, "", f32([1, 1, 2, 2]), [1, 1, 1, 9]),
    "scales must be floats": lambda b, x: b.Resize(x, "", [1, 1, 2, 2]),
    "no operator 'Rleu'; did you mean 'Relu'": lambda b, x: b.Rleu(x),
    "no operator 'lstm'": lambda b, x: b.lstm(x),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_the_importer_cannot_account_for_is_refused(words, tfmt):
    b = Builder(20)
    b.save("m.onnx", REFUSED[words](b, b.input(1, 1, 1, 128)))
    with pytest.raises((ValueError, NotImplementedError), match=words):
        graph.import_onnx("m.onnx")
    tfmt.error(1, "optimize", "m.onnx", "m.tfmt")


def test_a_mistake_in_a_built_graph_is_not_taken_for_an_operator():
    class Runtime(graph.Target):
        operators = ("Dense",)

        def infer_results(self, node):
            return [node.inputs[0].layout]

    def optimized(*calls):
        model = graph.Graph()
        x = model.add_input("x", tfmt.Layout((2, 3)))
        for op, inputs in calls:
            x = model.add(op, [x] * inputs)
        model.add_output("y", x)
        return graph.optimize(model, Runtime())

    for calls, words in [
        ([("Matmul", 2)], "did you mean 'MatMul'"),
        ([("Dence", 1)], "did you mean 'Dense'"),
        ([("Dense", 1), ("Resize", 4)], "cannot take 4 inputs"),
        ([("Dense", 1), ("Resize", 2)], "must follow from constants"),
    ]:
        with pytest.raises(ValueError, match=words):
            optimized(*calls)


@pytest.mark.parametrize("op", ["Norm", "Rope", "Gate", "Linear", "RMSNorm", "Pool", "Conv2d"])
def test_an_operator_of_the_users_own_is_no_mistake(op):
    model = graph.Graph()
    model.add_output("y", model.add(op, [model.add_input("x", tfmt.Layout((2, 4), "f32"))]))
    with pytest.warns(UserWarning, match=op):
        assert [node.op for node in graph.optimize(model).nodes] == [op]


@pytest.mark.parametrize("depth", [100, 3000, 6000])
@pytest.mark.parametrize("constant", [True, False])
def test_integer_products_are_exact(depth, constant, tmp_path):
    random, b = np.random.default_rng(0), Builder()
    x, w = (random.integers(200, 256, shape, np.uint8) for shape in ((3, depth), (depth, 5)))
    inputs = {b.input(3, depth, dtype="u1"): x} | (
        {} if constant else {b.input(depth, 5, dtype="u1"): w}
    )
    weights = w if constant else "x1"
    ends = [
        b.Cast(b.MatMulInteger("x0", weights), to=1),
        b.MatMulInteger("x0", weights, np.uint8(3)),
    ]
    kernels = w.T.reshape(5, depth, 1) if constant else b.Unsqueeze(b.Transpose("x1"), [2])
    ends.append(b.Cast(b.ConvInteger(b.Unsqueeze("x0", [2]), kernels), to=1))
    cast, whole, slid = map(np.asarray, run(b.save(tmp_path / "m.onnx", *ends), inputs).values())
    exact = x.astype("i8") @ w
    np.testing.assert_array_equal(cast, exact.astype("f4"), strict=True)
    np.testing.assert_array_equal(slid[..., 0], exact.astype("f4"))
    np.testing.assert_array_equal(whole, ((x.astype("i8") - 3) @ w).astype("i4"), strict=True)


@pytest.mark.parametrize("place", ["weights", "bias", "addend", "scale"])
def test_nan_in_a_constant_is_propagated(place, tmp_path):
    b = Builder()
    given = {
        "weights": noise(16, 80, 1, 1),
        "bias": noise(16),
        "addend": noise(1, 16, 4, 4),
        "scale": noise(16),
    }
    given[place].flat[0] = np.nan
    weights = given["weights"]
    if place == "scale":
        weights = b.DequantizeLinear(weights.astype("i1"), given["scale"], axis=0)
    y = b.Relu(b.Add(b.Conv(b.input(1, 80, 4, 4), weights, given["bias"]), given["addend"]))
    (y,) = map(np.asarray, run(b.save(tmp_path / "m.onnx", y), noise(1, 80, 4, 4)).values())
    assert np.isnan(y[0, 0, 0, 0])
    assert np.isfinite(y[0, 1:]).all()


@pytest.mark.parametrize(
    "layer",
    [
        nbits,
        lambda b, x: nbits(b, x, 4),
        lambda b, x: b.MatMul(
            x, b.DequantizeLinear(np.ones((128, 1), "i1"), noise(4, 1), axis=0, block_size=32)
        ),
        lambda b, x: b.MatMul(
            x, b.DequantizeLinear(np.ones((128, 1), "i1"), noise(1), np.int8([3]))
        ),
        lambda b, x: b.Conv(x, b.DequantizeLinear(np.ones((1, 1, 1, 1), "i1"), noise(1), axis=0)),
    ],
)
def test_axes_of_extent_1(layer, tmp_path):
    b = Builder(21)
    path = b.save(tmp_path / "m.onnx", layer(b, b.input(1, 1, 1, 128)))
    x = {"x0": noise(1, 1, 1, 128)}
    assert_close(run(path, x), reference_of(path)(x))


@pytest.mark.parametrize("shape", [(2, 3, 6, 5), (1, 2, 4, 5, 3)])
@pytest.mark.parametrize("order", [0, 1])
def test_a_tie_in_a_pool_takes_onnx_runtimes_index(shape, order, tmp_path):
    b, axes = Builder(), len(shape) - 2
    ends = b.MaxPool(
        b.input(*shape),
        kernel_shape=[3] * axes,
        pads=[1] * 2 * axes,
        storage_order=order,
        outputs=2,
    )
    assert_equal(b.save(tmp_path / "m.onnx", *ends), {"x0": (noise(*shape) > 0.5).astype("f4")})


def tanh_gelu(b, x, cubic=0.044715):
    inner = b.Mul(b.Add(x, b.Mul(b.Pow(x, f32(3)), f32(cubic))), f32((2 / np.pi) ** 0.5))
    return b.Mul(b.Mul(x, f32(0.5)), b.Add(b.Tanh(inner), f32(1)))


def factored_gelu(b, x):
    inner = b.Mul(b.Mul(x, f32(0.7978845608)), b.Add(f32(1), b.Mul(b.Mul(f32(0.044715), x), x)))
    return b.Mul(f32(0.5), b.Mul(x, b.Add(f32(1), b.Tanh(inner))))


@pytest.mark.parametrize(
    ("parts", "fused"),
    [
        (tanh_gelu, "Gelu"),
        (factored_gelu, "Gelu"),
        (lambda b, x: tanh_gelu(b, x, 0.0448), None),
        (lambda b, x: b.Mul(b.Sigmoid(x), x), "Silu"),
        (lambda b, x: b.Mul(b.Sigmoid(b.Neg(x)), x), None),
        (lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=1 / 6)), "HardSwish"),
        (lambda b, x: b.Mul(x, b.HardSigmoid(x)), None),
        (
            lambda b, x: b.Div(b.Mul(x, b.Clip(b.Add(x, f32(3)), f32(0), f32(6))), f32(6)),
            "HardSwish",
        ),
    ],
)
def test_an_activation_in_parts_is_offered_as_one_post_op(parts, fused, tmp_path):
    class Runtime(graph.Target):
        operators = ("Gelu", "Silu", "HardSwish")

        def can_fuse(self, node):
            return node.op == "Conv"

    b = Builder()
    path = b.save(tmp_path / "m.onnx", parts(b, b.Conv(b.input(1, 8, 4, 4), noise(8, 8, 1, 1))))
    x = {"x0": noise(1, 8, 4, 4)}
    for target in (Runtime(), None):
        optimized = graph.optimize(graph.import_onnx(path), target)
        (conv,) = (node for node in optimized.nodes if node.op == "Conv")
        assert [post.op for post in conv.post_ops] == ([fused] if fused else [])
        assert_close(graph.Model(optimized).run(x), reference_of(path)(x))


def test_fixed_extents_leave_no_arithmetic_on_shapes(tfmt):
    b = Builder()
    x = b.input("n", "length", 8)
    length = b.Gather(b.Shape(x), 1)
    places = b.Unsqueeze(b.Cast(b.Range(0, length, 1), to=onnx.TensorProto.FLOAT), [1])
    table = b.Sin(b.MatMul(places, noise(1, 8)))
    y = b.Reshape(b.Mul(x, table), b.Concat([-1], b.Unsqueeze(b.Mul(length, 8), [0]), axis=0))
    tfmt("optimize", b.save("m.onnx", y), "m.tfmt", "--dim", "length=200", "--fixed")
    assert [node.op for node in graph.load("m.tfmt").nodes] == ["Mul", "Reshape"]
    inputs = {x: noise(1, 200, 8)}
    assert_close(graph.Model("m.tfmt").run(inputs), reference_of("m.onnx")(inputs))
    with pytest.raises(ValueError, match=r"takes \[1,200,8\]"):
        graph.Model("m.tfmt").run(noise(1, 7, 8))


def test_a_scatter_refuses_an_index_out_of_range(tmp_path):
    b = Builder()
    path = b.save(
        tmp_path / "m.onnx", b.ScatterND(noise(4, 3), b.input(2, 1, dtype="i8"), noise(2, 3))
    )
    assert_equal(path, {"x0": np.array([[-1], [1]])})
    with pytest.raises((ValueError, IndexError), match="index 4 is out of range"):
        run(path, np.array([[0], [4]]))


@pytest.mark.parametrize(
    "activations",
    [
        lambda b, x: b.Clip(b.Clip(b.Clip(x, f32(-3), f32(3)), f32(-2), f32(9)), f32(-9), f32(1)),
        lambda b, x: b.HardSigmoid(b.HardSigmoid(x), alpha=0.3, beta=0.1),
        lambda b, x: b.Relu(b.LeakyRelu(x, alpha=0.5)),
    ],
)
def test_two_post_ops_of_one_kind_keep_their_own_attributes(activations, tmp_path):
    b = Builder()
    path = b.save(
        tmp_path / "m.onnx", activations(b, b.Conv(b.input(1, 16, 4, 4), noise(16, 16, 3, 3)))
    )
    x = {"x0": noise(1, 16, 4, 4)}
    assert_close(run(path, x), reference_of(path)(x))
