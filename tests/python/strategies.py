"""Hypothesis strategies for arrays and for tensors of the same values in random formats."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tfmt

DTYPES = [np.dtype(code) for code in "?BbHhIiLlefd"]
dtypes = st.sampled_from(DTYPES)
shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9)


@st.composite
def arrays(draw, dtype, shape):
    random = np.random.default_rng(draw(st.integers(0, 1 << 30)))
    if dtype.kind == "f":
        values = random.standard_normal(shape) * 4
        odd = random.choice([np.nan, np.inf, -np.inf, 0.0], shape)
        return np.array(
            np.where(random.random(shape) < draw(st.sampled_from([0, 0.1])), odd, values), dtype
        )
    if dtype.kind == "b":
        return np.array(random.random(shape) < 0.5)
    info = np.iinfo(dtype)
    low, high = draw(st.sampled_from([(info.min, info.max), (max(info.min, -3), 5)]))
    return np.array(random.integers(low, high, shape, dtype, endpoint=True))


@st.composite
def formats(draw, rank):
    kind = draw(st.sampled_from(["strided", "tag", "tag", "image"]))
    if rank == 0 or kind == "strided":
        return "strided"
    if kind == "image" and rank > 1:
        return f"image2d(axis={draw(st.integers(1, rank - 1))},pitch_bytes=64)"
    order = draw(st.permutations("abcdefgh"[:rank]))
    blocks = draw(
        st.lists(st.tuples(st.sampled_from([2, 3, 4, 16]), st.sampled_from(order)), max_size=2)
    )
    outer = "".join(axis.upper() if any(axis == b for _, b in blocks) else axis for axis in order)
    return outer + "".join(f"{size}{axis}" for size, axis in blocks)


@st.composite
def tensors_of(draw, array):
    """The values of `array` in new memory, as a whole tensor or as a view of a larger one."""
    format = draw(formats(array.ndim))
    if array.ndim == 0 or draw(st.booleans()):
        return tfmt.asarray(array).to(format, copy=True)
    axis = draw(st.integers(0, array.ndim - 1))
    wider = np.concatenate([array, np.flip(array, axis)], axis)
    whole = tfmt.asarray(wider).to(format, copy=True)
    return whole[(slice(None),) * axis + (slice(None, None, -1),)][
        (slice(None),) * axis + (slice(array.shape[axis]),)
    ]


@st.composite
def pairs(draw, dtypes=dtypes, shapes=shapes):
    array = draw(arrays(draw(dtypes), draw(shapes)))
    return array, draw(tensors_of(array))


def assert_same(actual, expected, ulps=0):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if ulps and expected.dtype.kind == "f":
        info = np.finfo(expected.dtype)
        np.testing.assert_allclose(
            actual, expected, ulps * float(info.eps), ulps * float(info.smallest_subnormal)
        )
    else:
        np.testing.assert_array_equal(actual, expected)
