"""What the tests of `tfmt.learn` share."""

import itertools

import numpy as np

import tfmt

_numbers = itertools.count()


def learn(pack, like="q4_0", multiple=(8, 32)):
    return tfmt.learn(f"learned_{next(_numbers)}", pack, like=like, multiple=multiple)


def weights_like(like, shape, seed=0):
    """Quantized or cast normal numbers, or random codes if the encoding is read-only."""
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape, np.float32)
    try:
        dtype = tfmt.DType(like)
    except (TypeError, ValueError):
        pass
    else:
        if str(dtype)[0] in "su":
            bits = int(str(dtype)[1:])
            values = random.integers(0, 2**bits, shape) - (str(dtype)[0] == "s") * 2 ** (bits - 1)
        return tfmt.asarray(values).to(dtype=dtype)
    if "fit none" not in tfmt.Format(like).encoding.description:
        return tfmt.asarray(values).to(like)
    size = tfmt.Layout(shape, "f32", like).size_bytes
    w = tfmt.frombuffer(bytearray(random.bytes(size)), shape, "f32", like)
    w.set_field("d", np.float16(0.25))
    return w


def bytes_of_arrays(result):
    arrays = result if isinstance(result, tuple | list) else [result]
    arrays = [tfmt.asarray(x) if not isinstance(x, np.ndarray) else x for x in arrays]
    return [np.asarray(array).tobytes() for array in arrays]


def planes_of(tensor):
    return tuple(tensor.plane(name) for name in tensor.format.encoding.planes)


def assert_writes_as(format, pack, like, multiple):
    """Checks the bytes and the values, on shapes that `learn` does not try."""
    for seed, counts in enumerate([(1, 6), (11, 3), (6, 9)]):
        w = weights_like(like, tuple(np.multiply(multiple, counts)), seed)
        packed = w.to(format)
        assert bytes_of_arrays(planes_of(packed)) == bytes_of_arrays(pack(w))
        assert tfmt.array_equal(packed, w)
