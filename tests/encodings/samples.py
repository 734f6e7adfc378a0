"""What the tests of encodings share."""

import numpy as np

import tfmt

ENCODINGS = [
    example
    for examples in tfmt.format_kinds().values()
    for example in examples
    if tfmt.Format(example).encoding
]
REPACKS = [name for name in ENCODINGS if name[-2:-1] == "x" and name[-1].isdigit()]


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def noise(format, *shape, seed=0):
    """A tensor over random bytes."""
    size = tfmt.Layout(shape, "f32", format).size_bytes
    return tfmt.frombuffer(bytearray(np.random.default_rng(seed).bytes(size)), shape, "f32", format)


def with_scales(tensor, *fields):
    """Gives float fields ordinary values, for owners that round in their own ways."""
    for name in fields:
        field = tensor.field(name)
        values = np.abs(weights(*field.shape, seed=ord(name[0]))) + 0.1
        tensor.set_field(name, tfmt.asarray(values).to(dtype=field.dtype))
    return tensor


def bytes_of(tensor):
    return np.frombuffer(tensor.raw(), np.uint8)


def assert_same_bits(ours, theirs):
    """Any NaN stands for any other."""
    ours, theirs = (np.asarray(each, np.float32) for each in (ours, theirs))
    bits = [np.where(np.isnan(x), np.float32("nan"), x).view(np.uint32) for x in (ours, theirs)]
    np.testing.assert_array_equal(*bits, strict=True)
