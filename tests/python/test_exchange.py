"""The buffer protocol, __array__ and DLPack."""

import array
import ctypes
import gc
import hashlib
import weakref

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from strategies import assert_same, pairs

import tfmt


@given(pairs())
def test_every_route_gives_the_values(pair):
    a, x = pair
    for exported in (
        np.asarray(x),
        np.array(x),
        np.from_dlpack(x),
        x.__array__(),
        tfmt.from_dlpack(x),
    ):
        assert_same(exported, a)


def test_plain_tensors_are_shared_both_ways():
    a = np.zeros((2, 3, 4, 5), "f4").transpose(0, 3, 1, 2)[:, 1:]
    for x in (tfmt.asarray(a), tfmt.from_dlpack(a), tfmt.asarray(memoryview(a), copy=False)):
        for back in (
            np.asarray(x, copy=False),
            np.from_dlpack(x, copy=False),
            x.__array__(copy=False),
        ):
            assert (back.ctypes.data, back.strides) == (a.ctypes.data, a.strides)
        assert not np.shares_memory(np.from_dlpack(x, copy=True), a)
        assert not np.shares_memory(x.__array__(copy=True), a)
        assert not np.shares_memory(tfmt.asarray(x, copy=True), a)


def test_copy_false_raises_when_it_cannot_be_honoured():
    blocked = tfmt.zeros((2, 9, 2), format="aBc4b")
    with pytest.raises(ValueError, match="copy"):
        np.asarray(blocked, copy=False)
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(blocked, copy=False)
    with pytest.raises(BufferError, match="raw"):
        memoryview(blocked)
    with pytest.raises(BufferError, match="strides"):
        hashlib.sha1(tfmt.zeros((2, 3)).T)
    with pytest.raises(ValueError, match="copy: it is big-endian"):
        tfmt.asarray(np.zeros(2, ">f4"), copy=False)
    with pytest.raises(ValueError, match="not whole elements"):
        tfmt.asarray(np.zeros(2, "u1,f4")["f1"], copy=False)


def test_negative_strides():
    reversed_twice = np.arange(6.0).reshape(2, 3)[::-1, ::-1]
    x = tfmt.from_dlpack(reversed_twice)
    assert x.tolist() == [[5, 4, 3], [2, 1, 0]]
    assert np.shares_memory(x, reversed_twice)
    assert min(np.from_dlpack(x).strides) > 0
    assert_same(tfmt.frombuffer(x.raw(), x.shape, x.dtype, strides=x.strides), x)


def test_arrays_as_users_have_them():
    packed = np.array([(1, 2.5), (3, 4.5)], [("a", "u1"), ("b", "f4")])
    assert tfmt.asarray(packed["b"]).tolist() == [2.5, 4.5]
    assert tfmt.asarray(np.array([1, 2, 3], ">u4")).tolist() == [1, 2, 3]
    assert tfmt.asarray(array.array("h", [1, -2])).tolist() == [1, -2]
    assert tfmt.asarray(((ctypes.c_double * 2) * 2)((1, 2), (3, 4))).tolist() == [[1, 2], [3, 4]]
    assert tfmt.asarray(ml_dtypes.bfloat16(1.5)).item() == 1.5
    assert (tfmt.zeros(1) + np.float64(1)).dtype == "f64"


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_ml_dtypes_are_shared(name):
    a = np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, name)).T
    x = tfmt.asarray(a)
    assert x.dtype == name
    assert np.asarray(x).dtype == a.dtype
    assert np.shares_memory(np.asarray(x), a)
    assert_same(tfmt.from_dlpack(x).astype("f32"), a.astype("f4"))


def test_read_only_memory_is_never_handed_out_for_writing():
    x = tfmt.asarray(b"abcd")
    assert not np.asarray(x).flags.writeable
    assert not np.from_dlpack(x, copy=False).flags.writeable
    assert not np.shares_memory(np.from_dlpack(x), x)


@pytest.mark.parametrize("take", [tfmt.asarray, tfmt.from_dlpack])
@pytest.mark.parametrize(
    "give", [np.asarray, np.from_dlpack, tfmt.Tensor.raw, tfmt.Tensor.__dlpack__]
)
def test_memory_lives_until_its_last_holder_is_gone(take, give):
    source = np.arange(1000.0)
    alive = weakref.ref(source)
    holder = give(take(source)[1:])
    del source
    gc.collect()
    assert alive() is not None
    del holder
    gc.collect()
    assert alive() is None
