"""What goes through NumPy. The methods of Tensor call these."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfmt import _core
from tfmt._core import Tensor

Array = NDArray[Any]

_ML_DTYPES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "s4": "int4",
    "u4": "uint4",
}
_OUR_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    getattr(np, name): getattr(_core, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "power", "minimum", "maximum"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        *("negative", "abs", "sqrt", "exp", "log", "tanh"),
    )
}
_METHODS_THAT_WRITE = {"sort", "partition"}


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in _ML_DTYPES:
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, _ML_DTYPES[name])
        return np.dtype(scalar)
    if name == "bool":
        return np.dtype(bool)
    return np.dtype({"f": "float", "s": "int", "u": "uint"}[name[0]] + name[1:])


def dtype_name(dtype: Any) -> str:
    """The long name of a NumPy or PyTorch dtype. Text that NumPy does not know comes back."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in ("i4", "i8"):
        bits = int(dtype[1])
        raise TypeError(f"{dtype!r} may count bits or bytes; write 's{bits}' or 's{bits * 8}'")
    if isinstance(dtype, str) and "(" in dtype:
        raise TypeError(f"{dtype!r} is not a dtype; to choose scales, call tfmt.quantize")
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        if isinstance(dtype, str):
            return dtype
        raise


def bits_and_dtype(source: Any, may_copy: bool) -> tuple[Array, _core.DType]:
    """`source` as an array that has a buffer, and the dtype that its elements stand for."""
    array = np.asarray(source, copy=None if may_copy else False)
    if array.dtype.kind in "OSUMmc" or array.dtype.names:
        raise TypeError(f"tfmt has no dtype for {array.dtype} ({type(source).__name__})")
    dtype = _core.DType(array.dtype)
    narrow = dtype.bit_width < 8
    if narrow or not array.dtype.isnative or any(s % array.itemsize for s in array.strides):
        if not may_copy:
            reason = (
                "it gives each element a byte of its own"
                if narrow
                else f"its strides, {array.strides} bytes, are not whole elements"
                if array.dtype.isnative
                else "it is big-endian"
            )
            raise ValueError(
                f"this array of {array.dtype.str} cannot be used without a copy: {reason}"
            )
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if narrow:
        raise TypeError(f"widen {array.dtype} first: tfmt.asarray(x.astype('float32'), '{dtype}')")
    return array.view(f"u{array.itemsize}"), dtype


def listed_for(values: Any, dtype: str) -> Array:
    """Nested lists as an array. NumPy alone makes floats of integers on both sides of 2**63."""
    array = np.asarray(values)
    if dtype == "u64" and array.dtype.kind == "f":
        exact = np.asarray(values, object)
        if all(isinstance(value, int) for value in exact.flat):
            return np.asarray(np.maximum(exact, 0), np.uint64)
    return array


def to_array(tensor: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    bits, name = tensor._plain_bits(copy)
    array = np.asarray(bits).view(numpy_dtype(name))
    return np.asarray(array, dtype, copy=False if copy is False else None)


def to_scalar(tensor: Tensor) -> Any:
    return np.asarray(tensor)[()]


def _edit(tensor: Tensor, change: Callable[[Array], Any]) -> Any:
    """Calls `change` on the values, and writes them back if NumPy could not share them."""
    if not tensor.writable:
        raise ValueError("the destination is read-only; write to a copy")
    if tensor.layout.is_encoded:
        raise ValueError(
            f"this write would quantize all of {tensor.layout} again, and so change other values; "
            "assign to a slice of whole blocks, or decode it first"
        )
    try:
        array, shared = to_array(tensor, copy=False), True
    except ValueError:
        array, shared = to_array(tensor), False
    result = change(array)
    if not shared:
        _core.copyto(tensor, array)
    return result


def _unwrapped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unwrapped, value))
    return np.asarray(value) if isinstance(value, Tensor) else value


def _rows_picked_by(key: Any, tensor: Tensor) -> Array | None:
    """The indices along the first axis, if `key` is a list of them or a mask, and nothing else."""
    first, *rest = key if isinstance(key, tuple) else (key,)
    whole = all(each is ... or (isinstance(each, slice) and each == slice(None)) for each in rest)
    if not whole or len(rest) >= tensor.ndim or tensor.ndim < 2 or np.ndim(first) != 1:
        return None
    return np.ravel(np.arange(len(tensor))[_unwrapped(first)])


def get_advanced(tensor: Tensor, key: Any) -> Any:
    if tensor.layout.is_encoded and (rows := _rows_picked_by(key, tensor)) is not None:
        with contextlib.suppress(ValueError):  # The rows cannot keep their codes.
            return _core.take(tensor, rows.tolist())
    return np.asarray(tensor)[_unwrapped(key)]


def _cast_for(tensor: Tensor, value: Any) -> Array:
    """`value` after tfmt's cast to the tensor's dtype, so that NumPy has nothing left to cast."""
    if isinstance(value, _core.Expr):
        value = value.evaluate()
    cast = _core.empty(np.shape(value), "f32" if tensor.quantization else tensor.dtype)
    _core.copyto(cast, value)
    return to_array(cast)


def set_advanced(tensor: Tensor, key: Any, value: Any) -> None:
    _edit(tensor, lambda array: array.__setitem__(_unwrapped(key), _cast_for(tensor, value)))


def _put(tensor: Tensor, indices: Any, values: Any, mode: Any = "raise") -> None:
    _edit(tensor, lambda array: array.put(_unwrapped(indices), _cast_for(tensor, values), mode))


def hides_values(array: Any) -> bool:
    return bool(np.ma.is_masked(array))


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Calls NumPy with arrays in place of tensors, those in `out` too."""
    given = options.get("out")
    outs = given if isinstance(given, tuple) else (given,)
    for place, out in enumerate(outs):
        if not isinstance(out, Tensor):
            continue

        def into(array: Array, place: int = place) -> Any:
            arrays = (*outs[:place], array, *outs[place + 1 :])
            new = arrays if isinstance(given, tuple) else array
            return _call(function, arguments, options | {"out": new})

        result = _edit(out, into)
        return (*result[:place], out, *result[place + 1 :]) if len(outs) > 1 else out
    return function(*_unwrapped(arguments), **{k: _unwrapped(v) for k, v in options.items()})


def operate(name: str, out: Tensor | None, *operands: Any) -> Any:
    return _call(getattr(np, name), operands, {"out": out})


def reduce(tensor: Tensor, name: str, **options: Any) -> Any:
    return _call(getattr(np, name), (tensor,), options)


def _is_ours(operand: Any) -> bool:
    if type(operand) is np.ndarray or isinstance(operand, np.generic):
        return operand.dtype.kind in "biuf" and operand.itemsize <= 8 and operand.dtype.isnative
    return isinstance(operand, Tensor | int | float)


def apply_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    ours = _OUR_UFUNCS.get(ufunc) if method == "__call__" and options.keys() <= {"out"} else None
    operands = (*inputs, *options.get("out", ()))
    if ours and all(map(_is_ours, operands)):
        return ours(*operands)
    if method == "at" and isinstance(inputs[0], Tensor):
        return _edit(inputs[0], lambda array: ufunc.at(array, *_unwrapped(inputs[1:])))
    return _call(getattr(ufunc, method), inputs, options)


def ndarray_attribute(tensor: Tensor, name: str) -> Any:
    if name.startswith("_") or name in ("resize", "setflags") or not hasattr(np.ndarray, name):
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")
    if name == "put":
        return functools.partial(_put, tensor)
    if name in _METHODS_THAT_WRITE:
        return lambda *a, **k: _edit(tensor, lambda array: _call(getattr(array, name), a, k))
    try:
        array = to_array(tensor, copy=False)
    except ValueError:
        # A write to a view of this copy would be lost without a word.
        array = to_array(tensor)
        array.flags.writeable = False
    found = getattr(array, name)
    return (lambda *a, **k: _call(found, a, k)) if callable(found) else found


def rows(tensor: Tensor) -> Iterator[Any]:
    return (tensor[i] for i in range(len(tensor)))


def formatted(tensor: Tensor, spec: str) -> str:
    return format(np.asarray(tensor), spec) if spec else str(tensor)


def as_index(tensor: Tensor) -> int:
    if tensor.ndim:
        raise TypeError("only a 0-d tensor of integers is an index")
    return operator.index(np.asarray(tensor))


def contains(tensor: Tensor, value: Any) -> bool:
    if _is_ours(value):
        return bool(np.asarray(_core.equal(tensor, value)).any())
    return value in np.asarray(tensor)


def _values(tensor: Tensor, **style: Any) -> str:
    """Reads only the elements that NumPy would show, so a large mapped tensor stays on disk."""
    options = np.get_printoptions()
    edge = options["edgeitems"]
    if tensor.size <= options["threshold"]:
        return np.array2string(np.asarray(tensor), **style)

    def corners(view: Tensor, axis: int) -> Array:
        if axis == view.ndim:
            return np.asarray(view)
        if view.shape[axis] <= 2 * edge + 1:
            return corners(view, axis + 1)
        before = (slice(None),) * axis
        ends = (slice(edge + 1), slice(view.shape[axis] - edge, None))
        return np.concatenate([corners(view[(*before, end)], axis + 1) for end in ends], axis)

    return np.array2string(corners(tensor, 0), threshold=0, **style)


def values_text(tensor: Tensor) -> str:
    return _values(tensor)


def describe(tensor: Tensor) -> str:
    start = "tfmt.Tensor("
    values = _values(tensor, separator=", ", prefix=start)
    layout = f"{tensor.layout}{', quantized' if tensor.quantization else ''}"
    return f"{start}{values},\n{' ' * len(start)}{layout})"


class Flat:
    """A tensor's elements in row-major logical order."""

    def __init__(self, tensor: Tensor) -> None:
        self.base = tensor

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        yield from np.asarray(self.base).flat

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(to_array(self.base, copy=copy).flat, dtype)

    def _index(self, flat: int | np.integer[Any]) -> tuple[Any, ...]:
        if not -len(self) <= flat < len(self):
            raise IndexError(f"flat index {flat} is outside the shape {self.base.shape}")
        return np.unravel_index(int(flat) % len(self), self.base.shape)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):
            return self.base[self._index(key)]
        return np.asarray(self.base).flat[_unwrapped(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, int | np.integer):
            self.base[self._index(key)] = value
        else:
            key, value = _unwrapped(slice(None) if key is ... else key), _cast_for(self.base, value)
            _edit(self.base, lambda array: array.flat.__setitem__(key, value))
