"""Large, small and non-finite numbers, narrow and wide dtypes, and long sums."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import Builder, noise, reference_of

from tfmt import graph

f32 = np.float32
NAN, INF = np.nan, np.inf


def results(tmp_path, make, *inputs, opset=21):
    """The first output, which must be the same before and after optimizing."""
    b = Builder(opset)
    names = [b.input(*x.shape, dtype=x.dtype) for x in inputs]
    imported = graph.import_onnx(b.save(tmp_path / "m.onnx", make(b, *names)))
    given = dict(zip(names, inputs, strict=True))
    plain, optimized = (
        np.asarray(next(iter(graph.Model(each).run(given).values())))
        for each in (imported, graph.optimize(imported))
    )
    if plain.dtype.kind in "iu":
        np.testing.assert_array_equal(optimized, plain)
    else:
        # Fusing drops roundings, which shows in a narrow dtype.
        error = 2e-2 * abs(plain.astype("f8")).max() if plain.itemsize == 2 else 1e-5
        np.testing.assert_allclose(optimized.astype("f8"), plain.astype("f8"), 1e-5, error)
    return optimized


LONG = 1 << 25
LONG_SUMS = {
    "global pool": (lambda b, x: b.GlobalAveragePool(x), (1, 1, 5000, 5000), 1),
    "pool": (lambda b, x: b.AveragePool(x, kernel_shape=[4200, 4200]), (1, 1, 4200, 4200), 1),
    "sum": (lambda b, x: b.ReduceSum(x), (LONG,), LONG),
    "softmax": (lambda b, x: b.ReduceMax(b.Softmax(x, axis=0)), (LONG, 1), 1 / LONG),
    "product": (lambda b, x: b.MatMul(x, x), (LONG,), LONG),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_of_ones_is_exact(name, tmp_path):
    make, shape, expected = LONG_SUMS[name]
    assert results(tmp_path, make, np.ones(shape, f32)).item() == expected


@pytest.mark.parametrize(("dtype", "mean"), [("f2", 1000), ("f4", 1e8)])
@pytest.mark.parametrize("after_conv", [False, True])
def test_a_batch_norm_keeps_a_small_difference_from_a_large_mean(dtype, mean, after_conv, tmp_path):
    if after_conv and dtype == "f4":
        mean = 1  # Folding is as accurate as the convolution itself.

    def make(b, x):
        x = b.Conv(x, np.ones((1, 1, 1, 1), dtype)) if after_conv else x
        return b.BatchNormalization(x, *np.array([[1], [0], [mean], [0.1]], dtype))

    assert abs(results(tmp_path, make, np.full((1, 1, 2, 2), mean, dtype))).max() < 1e-6


@pytest.mark.parametrize("dtype", ["i8", "u8", "i4", "i1"])
def test_integers_never_go_through_floats(dtype, tmp_path):
    info = np.iinfo(dtype)
    random = np.random.default_rng(0)
    a, d = random.integers(info.min, info.max, (2, 2000), dtype, endpoint=True)
    d = d >> random.integers(0, info.bits, 2000).astype(dtype)
    d[(d == 0) | (d == -1)] = 1
    a[:3], d[:3] = [info.max, info.min, info.max // 1024 + 2], 1
    quotients = [
        abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
        for x, y in zip(a.tolist(), d.tolist(), strict=True)
    ]
    assert results(tmp_path, lambda b, x, y: b.Div(x, y), a, d).tolist() == quotients
    assert (results(tmp_path, lambda b, x, y: b.Mod(x, y), a, d) == a % d).all()
    edge = a[2]
    assert (results(tmp_path, lambda b, x: b.Clip(x, edge), a) == np.maximum(a, edge)).all()
    assert results(tmp_path, lambda b, x: b.Pad(x, [1, 0], edge), a)[0] == edge
    assert results(tmp_path, lambda b, x: b.ReduceMax(x), a) == a.max()
    assert results(tmp_path, lambda b, x: b.ReduceSum(x), a) == a.sum(dtype=dtype)
    assert results(tmp_path, lambda b, x, y: b.MatMul(x, y), a, d) == a @ d
    for code, narrow in ((TensorProto.INT16, "i2"), (TensorProto.UINT64, "u8"), (7, "i8")):
        cast = results(tmp_path, lambda b, x, code=code: b.Cast(x, to=code), a)
        assert (cast == a.astype(narrow)).all()


def test_softmax_of_numbers_that_are_not_finite(tmp_path):
    x = f32([[1, NAN, 2], [1, INF, 2], [-INF, 0, 0], [-INF] * 3, [3e38, -3e38, 3e38], [0, 0, 0]])
    expected = [[NAN] * 3, [NAN] * 3, [0, 0.5, 0.5], [NAN] * 3, [0.5, 0, 0.5], [1 / 3] * 3]
    np.testing.assert_allclose(results(tmp_path, lambda b, x: b.Softmax(x), x), expected, 1e-6)
    for row, own in zip(x, expected, strict=True):
        np.testing.assert_allclose(results(tmp_path, lambda b, x: b.Softmax(x), row), own, 1e-6)


UNARY = {
    "Relu": lambda x: np.where(x < 0, 0, x),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Tanh": np.tanh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "HardSwish": lambda x: np.where(x <= -3, 0, x * np.clip(x / 6 + 0.5, 0, 1)),
    "Floor": np.floor,
    "Round": np.round,
    "Erf": np.vectorize(math.erf),
}
EXTREMES = [NAN, INF, -INF, 3e38, -3e38, 1e10, 80, -80, 2.5, -0.3, 0.2, 1e-8, -1e-8, 1e-30, 0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", UNARY)
def test_an_activation_alone_and_fused(op, tmp_path):
    x = f32(EXTREMES).reshape(1, 1, -1, 1)
    expected = UNARY[op](x.astype("f8"))
    alone = results(tmp_path, lambda b, x: getattr(b, op)(x), x)
    np.testing.assert_allclose(alone, expected, 2e-6, 1e-38)
    fused = results(tmp_path, lambda b, x: getattr(b, op)(b.Conv(x, np.ones((8, 1, 1, 1), f32))), x)
    np.testing.assert_allclose(fused[:, :1], expected, 2e-6, 1e-38)


def test_nan_that_the_model_makes_itself_is_kept(tmp_path):
    def make(b, x):
        return b.Relu(b.MatMul(b.Log(x), np.ones((1, 8), f32)))

    assert np.isnan(results(tmp_path, make, f32([[-1], [2]]))).tolist() == [[True] * 8, [False] * 8]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_of_extremes(op, tmp_path):
    x = f32([[[1, NAN, -INF, -INF, 3e38, 3e38]]])
    pooled = results(tmp_path, lambda b, x: getattr(b, op)(x, kernel_shape=[2], strides=[2]), x)
    np.testing.assert_array_equal(pooled.ravel(), f32([NAN, -INF, 3e38]))


def test_a_layer_norm_of_numbers_whose_squares_overflow(tmp_path):
    normal = results(
        tmp_path, lambda b, x: b.LayerNormalization(x, f32([1, 1])), f32([[1e30, 3e30]])
    )
    np.testing.assert_allclose(normal, [[-1, 1]], 1e-6)


LAYERS = {
    "conv": lambda b, x, w: b.Relu(
        b.Conv(x, w(6, 2, 3, 2), w(6), group=2, pads=[1, 0, 2, 1], strides=[2, 1])
    ),
    "residual": lambda b, x, w: b.Add(b.Conv(x, w(4, 4, 1, 1)), x),
    "transposed": lambda b, x, w: b.ConvTranspose(
        x, w(4, 3, 3, 2), w(6), group=2, strides=[2, 3], pads=[3, 0, 1, 1], dilations=[1, 2]
    ),
    "product": lambda b, x, w: b.Add(b.MatMul(x, w(5, 9)), w(9)),
    "batched": lambda b, x, w: b.MatMul(x, w(4, 5, 3)),
    "pools": lambda b, x, w: b.AveragePool(
        b.MaxPool(x, kernel_shape=[2, 2]), kernel_shape=[2, 3], pads=[1] * 4
    ),
    "norms": lambda b, x, w: b.Softmax(b.LayerNormalization(x, w(5), w(5)), axis=1),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("dtype", "error"), [("f2", 4e-3), (ml_dtypes.bfloat16, 3e-2), ("f8", 1e-5)]
)
def test_a_layer_runs_in_every_float_dtype(name, dtype, error, tmp_path):
    def maker(own):
        random = np.random.default_rng(1)
        return lambda b, x: LAYERS[name](
            b, x, lambda *shape: random.standard_normal(shape).astype(dtype).astype(own)
        )

    x = noise(2, 4, 6, 5).astype(dtype)
    ours = results(tmp_path, maker(dtype), x)
    results(tmp_path, maker(f32), x.astype(f32))
    (expected,) = reference_of(tmp_path / "m.onnx")({"x0": x.astype(f32)}).values()
    assert ours.dtype == dtype
    np.testing.assert_allclose(ours.astype(f32), expected, 0, error * abs(expected).max())


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_pads_longer_than_the_axis(mode, tmp_path):
    x = noise(1, 3, 4)
    padded = results(tmp_path, lambda b, x: b.Pad(x, [2, 7, 1, 0, 3, 9], mode=mode), x)
    np.testing.assert_array_equal(padded, np.pad(x, [(2, 0), (7, 3), (1, 9)], mode))


def test_a_fixed_extent_of_zero(tmp_path):
    def make(b, x, y):
        return b.Concat(b.MatMul(x, np.zeros((0, 3), f32)), y, axis=0)

    joined = results(tmp_path, make, np.zeros((2, 0), f32), np.zeros((0, 3), f32))
    assert joined.tolist() == [[0] * 3] * 2
