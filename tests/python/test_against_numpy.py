"""Operators, indexing, reductions and casts over random formats."""

import copy
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from strategies import arrays, assert_same, dtypes, formats, pairs, tensors_of

import tfmt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::tfmt.ConversionWarning")

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "or_", "xor"]
BINARY = [getattr(operator, name) for name in [*ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"]]
IN_PLACE = [getattr(operator, "i" + name.rstrip("_")) for name in ARITHMETIC]
numbers = st.booleans() | st.integers(-300, 300) | st.sampled_from([0.5, -2.25, 3.0, 2**63])


def agree(ours, theirs, ulps=0):
    """Both give the same array, or raise the same kind of error."""
    try:
        expected = theirs()
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        kinds = (TypeError, ValueError, OverflowError, IndexError)
        with pytest.raises(tuple(kind for kind in kinds if isinstance(error, kind))):
            ours()
    else:
        assert_same(ours(), expected, ulps)


@st.composite
def operands(draw):
    shapes = draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=9))
    return [draw(pairs(shapes=st.just(shape))) for shape in shapes.input_shapes]


@given(operands(), st.sampled_from([*BINARY, np.minimum, np.maximum, np.add, np.hypot]))
def test_binary_operators(both, function):
    (a, x), (b, y) = both
    for left, right in ((x, y), (a, y), (x, b)):
        agree(lambda: function(left, right), lambda: function(a, b))  # noqa: B023


@given(pairs(), numbers, st.sampled_from(BINARY))
def test_python_numbers_on_either_side(pair, number, function):
    a, x = pair
    if a.dtype == bool and number == 2**63:
        return  # NumPy refuses even to compare these.
    # A number is exact in tfmt's f32 arithmetic, where NumPy first rounds it to f16.
    if a.dtype == np.float16 and abs(number) > 2048:
        return
    agree(lambda: function(x, number), lambda: function(a, number))
    agree(lambda: function(number, x), lambda: function(number, a))


@given(operands(), st.sampled_from(IN_PLACE))
def test_in_place_operators_keep_the_tensor(both, function):
    (a, x), (b, y) = both
    layout = x.layout

    def ours():
        assert function(x, y) is x
        return x

    if a.dtype.kind in "iu" and np.result_type(a, b) != a.dtype:
        return  # A narrowing cast saturates here, and wraps around in NumPy.
    if np.broadcast_shapes(a.shape, b.shape) != a.shape:
        with pytest.raises((ValueError, TypeError)):
            ours()
        return
    agree(ours, lambda: function(a, b))
    assert x.layout == layout


@given(pairs(), st.sampled_from([np.negative, np.abs, np.sqrt, np.exp, np.log, np.tanh, np.cos]))
def test_unary_functions(pair, function):
    a, x = pair
    agree(lambda: function(x), lambda: function(a), ulps=6)


@given(operands(), st.integers(0, 3))
def test_power_where_and_clip(both, exponent):
    (a, x), (b, y) = both
    if a.dtype != bool:
        assert_same(x**exponent, a**exponent, ulps=2)
    assert_same(tfmt.where(x > y, x, y), np.where(a > b, a, b))
    assert_same(x.clip(1, y), np.minimum(np.maximum(a, 1), b))


@given(pairs(), st.data())
def test_basic_indexing_and_assignment(pair, data):
    a, x = pair
    key = data.draw(hnp.basic_indices(a.shape, allow_newaxis=True))
    assert_same(x[key], a[key])
    assert isinstance(x[key], tfmt.Tensor) == isinstance(a[key], np.ndarray)
    value = data.draw(arrays(a.dtype, np.shape(a[key])[data.draw(st.integers(0, 1)) :]))
    x[key] = data.draw(tensors_of(value))
    a[key] = value
    assert_same(x, a)


@given(pairs(shapes=hnp.array_shapes(max_side=6)), st.data())
def test_advanced_indexing_and_flat(pair, data):
    a, x = pair
    key = data.draw(hnp.integer_array_indices(a.shape))
    assert_same(x[key], a[key])
    assert_same(x[x > 0], a[a > 0])
    at = data.draw(st.integers(-a.size, a.size - 1))
    for each in (a, x):
        each[key] = 1
        each[each > 1] = 0
        each.flat[at] = 1
        each.flat[::3] = 0
    assert_same(x, a)
    assert_same(x.flat[at], a.flat[at])
    assert_same(x.item(at), a.item(at))
    assert_same(list(x.flat), list(a.flat))


@given(pairs(), st.sampled_from(["sum", "mean", "min", "max"]), st.booleans(), st.data())
def test_reductions(pair, name, keepdims, data):
    a, x = pair
    axis = data.draw(
        st.none() | hnp.valid_tuple_axes(a.ndim) | st.integers(-5, 5).filter(lambda _: a.ndim)
    )

    def expected():
        if name in ("min", "max") or a.dtype.kind != "f":
            return getattr(a, name)(axis, keepdims=keepdims)
        return getattr(a.astype("f8"), name)(axis, keepdims=keepdims).astype(a.dtype)

    if (name == "mean" and a.itemsize == 8) or (name == "sum" and a.dtype == "f8"):
        a = np.abs(a // 2)  # The order of addition shows when terms cancel.
        x = data.draw(tensors_of(np.asarray(a)))
    agree(lambda: getattr(x, name)(axis, keepdims), expected, ulps=4)
    agree(lambda: getattr(np, name)(x, axis, keepdims=keepdims), expected, ulps=4)


@given(pairs(), st.data())
def test_views_and_copies(pair, data):
    a, x = pair
    order = data.draw(st.permutations(range(a.ndim)))
    shape = data.draw(st.permutations([*a.shape, 1]))
    assert_same(x.transpose(order), a.transpose(order))
    assert_same(x.T.squeeze(), a.T.squeeze())
    for letter in "CF":
        assert_same(x.reshape(*shape, order=letter), a.reshape(*shape, order=letter))
    assert_same(x.cumsum(), a.cumsum())
    assert str(x) == np.array2string(a)
    for clone in (x.copy(), copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert_same(clone, a)
        assert clone.format == x.format or x.format.kind == "mapped"
        clone.fill(1)
        assert_same(x, a)


def rounded_to(values, dtype):
    """The design's rules, on Python's exact numbers."""
    if dtype.kind == "b":
        return np.array([value != 0 for value in values], dtype)
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return np.array([0 if v != v else round(min(max(v, low), high)) for v in values], dtype)


@given(pairs(), dtypes, st.data())
def test_casts_round_to_even_and_saturate(pair, dtype, data):
    a, x = pair
    expected = a.astype(dtype) if dtype.kind == "f" else rounded_to(a.ravel().tolist(), dtype)
    assert_same(x.to(data.draw(formats(a.ndim)), dtype), expected.reshape(a.shape))


@given(
    hnp.arrays("u4", st.integers(0, 70)),
    st.sampled_from(["bfloat16", "float8_e4m3fn", "float8_e5m2"]),
)
def test_casts_to_narrow_floats(bits, name):
    values, dtype = bits.view("f4"), np.dtype(getattr(ml_dtypes, name))
    largest = np.inf if name == "bfloat16" else float(ml_dtypes.finfo(dtype).max)
    actual = np.asarray(tfmt.asarray(values).to("A4a", name))
    assert actual.dtype == dtype
    assert_same(actual.astype("f4"), values.clip(-largest, largest).astype(dtype).astype("f4"))
