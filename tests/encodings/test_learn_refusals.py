"""`tfmt.learn` on packers that it must refuse, and on bad arguments."""

import itertools
import zlib

import ml_dtypes
import numpy as np
import pytest
from learning import learn
from own_packers import field, padded, panels, side_by_side, squeeze

import tfmt


def codes(w):
    return squeeze(field(w, "q"), 4)


def scales(w):
    return field(w, "d")


def with_codes(change):
    return lambda w: (squeeze(change(field(w, "q")), 4), scales(w))


def with_scales(change):
    return lambda w: (codes(w), change(scales(w)))


def with_extra(extra):
    return lambda w: (codes(w), scales(w), extra(w))


def swizzled(q):
    return np.take_along_axis(q, np.arange(q.shape[1]) ^ np.arange(len(q))[:, None] % 8, 1)


def shuffled(q):
    return q.reshape(len(q), -1, 32)[..., np.random.default_rng(0).permutation(32)].reshape(q.shape)


def in_blocks_of_columns(q):
    blocks = [q[:, i : i + 2048].ravel() for i in range(0, q.shape[1], 2048)]
    return np.concatenate(blocks).reshape(q.shape)


def empty_blocks_cleared(w):
    return squeeze(field(w, "q") * (scales(w) != 0).repeat(32, 1), 4), scales(w)


CALLS = itertools.count()
REFUSED = {
    "sorted": (with_codes(np.sort), r"cannot explain bytes \d+.* of array 0\. They depend on"),
    "gray_code": (with_codes(lambda q: q ^ q >> 1), "cannot explain bytes 0-.* of array 0"),
    "clamped": (with_codes(lambda q: np.maximum(q, 1)), "cannot explain bytes .* of array 0"),
    "reciprocal": (with_scales(lambda d: 1 / d), "cannot explain bytes .* of array 1"),
    "largest": (with_extra(lambda w: scales(w).max(1)), "cannot explain bytes .* of array 2"),
    "checksum": (
        with_extra(lambda w: np.array([zlib.crc32(w.raw())], "u4")),
        "cannot explain bytes 0-3 of array 2",
    ),
    "minus_zero": (with_scales(lambda d: d + 0), "depends on the values.* of array 1"),
    "subnormals": (
        with_scales(lambda d: np.where(abs(d) < 2.0**-14, d * 0, d)),
        "depends on the values.* of array 1",
    ),
    "empty_blocks": (empty_blocks_cleared, "depends on the values.* of array 0"),
    "compressed": (lambda w: zlib.compress(w.raw()), "size of array 0 depends on the values"),
    "low_bit": (with_codes(lambda q: q & 14), "drops bits.* bit 0 of field q at row 0"),
    "sign": (with_scales(np.abs), "drops bits.* bit 15 of field d"),
    "last_row": (with_codes(lambda q: q[:-1]), "drops bits.* field q at row 191"),
    "no_scales": (codes, "drops bits: no byte of its output has field d"),
    "narrowed": (
        with_scales(lambda d: d.astype(ml_dtypes.bfloat16)),
        "drops bits: it rounds field d from f16 to bf16, in bytes 0-.* of array 1",
    ),
    "underflow": (with_scales(lambda d: d / 16), "drops bits|depends on the values"),
    "noise": (
        with_extra(lambda w: np.array([0, 0, next(CALLS) % 256], "u1")),
        "not repeatable.* byte 2 of array 2",
    ),
    "swizzle": (with_codes(swizzled), "of array 0. Their order is not digits"),
    "table": (with_codes(shuffled), "array 0, which hold field q. Their order is not digits"),
    "backwards": (with_codes(np.flipud), "cannot explain bytes 0-.* of array 0"),
    "half_inverted": (lambda w: (codes(w) ^ 0x80, scales(w)), "inverted for some values only"),
    "joined": (
        lambda w: side_by_side(codes(w), scales(w), axes=0),
        "return each part as an array of its own",
    ),
    "shape_in_header": (with_extra(lambda w: np.array(w.shape)), "depends on the shape.* array 2"),
    "long_blocks": (with_codes(in_blocks_of_columns), "array 0"),
    "by_parity": (
        with_codes(
            lambda q: panels(q, 16 if len(q) % 16 == 0 else 8, 8).swapaxes(2, 3) ^ len(q) % 16
        ),
        r"depends on the shape.*can be learned for multiples of \(16, 32\)",
    ),
    "scales_padded_with_ones": (
        with_scales(lambda d: panels(padded(d, 16, constant_values=1), 16, 1)),
        r"of array 1.*can be learned for multiples of \(16, 32\)",
    ),
    "nothing": (lambda w: (), "from 1 to 8 arrays, not 0"),
    "none": (lambda w: None, "must return an array or a tuple of arrays, not NoneType"),
    "empty": (with_extra(lambda w: np.empty(0, "i4")), "array 2: it is empty"),
    "encoded": (lambda w: w, "array 0: it is encoded or quantized"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_packer_is_refused_and_nothing_is_registered(name):
    pack, message = REFUSED[name]
    with pytest.raises(ValueError, match=f"cannot learn 'refused_{name}': .*({message})"):
        tfmt.learn(f"refused_{name}", pack, "q4_0", (8, 32))
    assert f"refused_{name}" not in tfmt.format_kinds()


@pytest.mark.parametrize(
    ("like", "pack", "message"),
    [
        ("f32", lambda w: np.asarray(w).astype("f2"), "rounds field w from f32 to f16"),
        ("f32", lambda w: np.nan_to_num(np.asarray(w)), "depends on the values"),
        ("f32", lambda w: (w, np.asarray(w).sum(1)), "array 1, .* Let it add in f64"),
        ("s8", lambda w: np.maximum(np.asarray(w), -127), "cannot explain bytes"),
        ("u8", lambda w: squeeze(np.asarray(w), 4), "drops bits.* bit 4 of field w"),
        ("awq", lambda w: (codes(w), field(w, "s")), "no byte of its output has field z"),
        ("mlx", lambda w: (codes(w), field(w, "s"), field(w, "b") + 8 * field(w, "s")), "field b"),
    ],
)
def test_other_inputs_are_refused_alike(like, pack, message):
    with pytest.raises(ValueError, match=message):
        learn(pack, like)


def test_an_error_of_the_packer_is_the_cause():
    with pytest.raises(ValueError, match=r"failed: .*reshape.*multiple of \(8, 32\)") as refusal:
        learn(with_codes(lambda q: panels(q, 16, 32)))
    assert "reshape" in str(refusal.value.__cause__)


def test_a_taken_name_is_refused_before_the_packer_runs():
    calls = []
    with pytest.raises(ValueError, match="already a format"):
        tfmt.learn("q4_0", calls.append)
    assert not calls


def test_an_interrupt_is_passed_on():
    def pack(w):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learn(pack)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"name": "q4_0"}, ValueError, "already a format"),
        ({"name": "My Format"}, ValueError, "must start with a letter"),
        ({"pack": 3}, TypeError, "must be a function"),
        ({"like": "nchw"}, ValueError, "must be an encoding or a dtype"),
        ({"like": "q4_9"}, ValueError, "q4_9"),
        ({"like": "f64"}, ValueError, "like cannot be f64"),
        ({"multiple": (8,)}, ValueError, "must be the rows and the columns"),
        ({"multiple": (0, 32)}, ValueError, "must be the rows and the columns"),
        ({"multiple": (4096, 4096)}, ValueError, "give a smaller multiple"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        tfmt.learn(**{"name": "bad", "pack": with_scales(np.array)} | arguments)
