"""The types of the compiled module, and its docstrings, which the build copies into it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import (
    Any,
    ClassVar,
    Literal,
    Protocol,
    Self,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    overload,
    type_check_only,
)

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer

from tfmt._metadata import RawPairs
from tfmt._numpy import Flat
from tfmt._records import Digit, Encoding, ImageGeometry, Span, Window, XorTerm
from tfmt._rules import Output, ProgressCallback, Rules

_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Format: TypeAlias = str | Format
_Path: TypeAlias = str | os.PathLike[str]
_Scale: TypeAlias = Literal["symmetric", "asymmetric", "power_of_two"]
_Out = TypeVar("_Out")

@type_check_only
class _Array(Protocol):
    def __array__(self) -> NDArray[Any]: ...

_Operand: TypeAlias = _Array | Buffer | float | Sequence[Any]

__version__: str

class DamagedFileError(OSError, ValueError):
    """A file is cut off, or its bytes do not match their checksums."""

class DType:
    """An element type. It equals its names and NumPy's and PyTorch's dtypes, and NumPy takes it."""

    def __init__(self, dtype: Any) -> None: ...
    @property
    def name(self) -> str:
        """The short name, which counts bits: "f32", "u8", "s4"."""
    @property
    def bit_width(self) -> int:
        """The bits that one element takes."""
    @property
    def is_float(self) -> bool:
        """Whether it is a floating-point type."""
    @property
    def is_signed(self) -> bool:
        """True for floats and signed integers."""
    @property
    def dtype(self) -> np.dtype[Any]:
        """The same type in NumPy, which is from ml_dtypes where NumPy lacks it."""

class Format:
    """A format, by any of its names. It equals those names."""

    def __init__(self, name: _Format = "strided") -> None: ...
    @property
    def name(self) -> str:
        """The one spelling that tfmt prints, and that gives this format back."""
    @property
    def kind(self) -> str:
        """The name of its kind in `format_kinds()`, such as "blocked" or "image2d"."""
    @property
    def params(self) -> dict[str, str]:
        """The parameters that tell it from the other formats of its kind."""
    @property
    def rank(self) -> int | None:
        """The only rank that it takes, or None if it takes several."""
    @property
    def encoding(self) -> Encoding | None:
        """What it stores if it keeps quantized blocks, and otherwise None."""

class Layout:
    """Where a tensor's elements lie. Strides and offsets count elements."""

    def __init__(
        self,
        shape: _Shape,
        dtype: Any = "f32",
        format: _Format = "strided",
        strides: _Shape | None = None,
        offset: int | None = None,
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape, which is the same in every format."""
    @property
    def dtype(self) -> DType:
        """The type of the elements. It is f32 for an encoded layout."""
    @property
    def format(self) -> Format:
        """The format, which is "mapped" for a view that no other format spells."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The stride of each axis's outermost digit, in elements."""
    @property
    def padded_shape(self) -> tuple[int, ...]:
        """The shape with each axis rounded up to whole blocks."""
    @property
    def digits(self) -> tuple[Digit | XorTerm, ...] | None:
        """The digits that each axis is split into, with the most significant of an axis first.

        An element's offset is a constant plus each digit of its position times that digit's stride.
        The position is the index unless `windows` says otherwise, and the constant puts the first
        element at `offset`. Any XOR terms follow the digits, and are applied to that sum in order.
        This is None for an encoding or an offset function, whose addresses are no such sum.
        """
    @property
    def windows(self) -> tuple[Window, ...]:
        """For each axis, the positions in its digits that its indices stand for.

        Slicing changes them.
        """
    @property
    def offset(self) -> int:
        """The elements between the start of the buffer and the first element."""
    @property
    def size_bytes(self) -> int:
        """The size of the span, which includes padding and gaps."""
    @property
    def is_contiguous(self) -> bool:
        """Whether the strides are the format's own, ignoring axes of extent 1."""
    @property
    def is_dense(self) -> bool:
        """Whether elements and padding fill the span, each slot once."""
    @property
    def is_encoded(self) -> bool:
        """Whether it holds quantized blocks, whose elements have no offsets."""
    @property
    def owns_padding(self) -> bool:
        """Whether operations zero its padding.

        A slice may have live neighbours there, and does not.
        """
    @property
    def span(self) -> Span:
        """The memory that it covers, counted from the first element."""
    @property
    def image(self) -> ImageGeometry | None:
        """The image that holds it, or None unless its format is an "image2d(...)"."""
    def collapse(self) -> Layout:
        """The layout with the fewest axes that visits the same addresses in the same order."""
    def offset_of(self, index: _Shape) -> int:
        """The elements between the start of the buffer and the one at `index`."""
    def _repr_svg_(self) -> str: ...

class Quantization:
    """real = scale * (stored - zero_point). Both broadcast against the tensor, or its groups.

    Index i along `group_axis` is in group (group_origin + group_step * i) // group_size.
    """

    def __init__(
        self,
        scales: _Operand,
        zero_points: _Operand | None = None,
        *,
        group_axis: int | None = None,
        group_size: int | None = None,
        group_origin: int = 0,
        group_step: int = 1,
    ) -> None: ...
    @property
    def scales(self) -> Tensor:
        """The scales, which broadcast against the tensor or against its groups."""
    @property
    def zero_points(self) -> Tensor | None:
        """The stored numbers that stand for 0, or None if those are all 0."""
    @property
    def group_axis(self) -> int | None:
        """The axis along which neighbours share a scale, or None without groups."""
    @property
    def group_size(self) -> int | None:
        """How many neighbours share a scale, or None without groups."""
    @property
    def group_origin(self) -> int:
        """Where index 0 lies along the groups. It is 0 unless the tensor is a slice."""
    @property
    def group_step(self) -> int:
        """How far one index moves along the groups. It is 1 unless the tensor is a slice."""

class Expr:
    """Elementwise math that runs in one pass when it is evaluated."""

    def __init__(self, x: _Operand | Expr) -> None: ...
    @property
    def dtype(self) -> DType:
        """The dtype of the result."""
    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The tensors that it reads, from left to right, as `Plan.run` takes them.

        A tensor that was written twice counts twice, unless both were one `Expr(tensor)`.
        """
    def astype(self, dtype: Any) -> Expr:
        """The expression with its result cast to `dtype`."""
    @overload
    def evaluate(self, out: None = None) -> Tensor:
        """Computes it in one pass, into `out` or into a new tensor, and returns that."""
    @overload
    def evaluate(self, out: _Out) -> _Out: ...
    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __add__(self, other: _Operand | Expr) -> Expr: ...
    def __radd__(self, other: _Operand) -> Expr: ...
    def __sub__(self, other: _Operand | Expr) -> Expr: ...
    def __rsub__(self, other: _Operand) -> Expr: ...
    def __mul__(self, other: _Operand | Expr) -> Expr: ...
    def __rmul__(self, other: _Operand) -> Expr: ...
    def __truediv__(self, other: _Operand | Expr) -> Expr: ...
    def __rtruediv__(self, other: _Operand) -> Expr: ...
    def __pow__(self, other: _Operand | Expr) -> Expr: ...
    def __rpow__(self, other: _Operand) -> Expr: ...
    def __lt__(self, other: _Operand | Expr) -> Expr: ...
    def __le__(self, other: _Operand | Expr) -> Expr: ...
    def __gt__(self, other: _Operand | Expr) -> Expr: ...
    def __ge__(self, other: _Operand | Expr) -> Expr: ...
    def __eq__(self, other: object) -> Expr: ...  # type: ignore[override]
    def __ne__(self, other: object) -> Expr: ...  # type: ignore[override]
    def __neg__(self) -> Expr: ...
    def __abs__(self) -> Expr: ...

class Plan:
    """A reorder or an expression that is planned once, to run many times.

    `Plan(source, destination)` takes two Layouts, for a reorder and a cast. It also takes an Expr
    or a tensor, and a tensor like the one to write. A plan keeps their layouts and none of their
    memory. Many threads may run it at once, and `str(plan)` shows the tiles and kernels it chose.
    """

    @overload
    def __init__(self, source: Layout, destination: Layout) -> None: ...
    @overload
    def __init__(self, source: _Operand | Expr, destination: _Operand) -> None: ...
    def run(self, *inputs: _Operand, out: _Out) -> _Out:
        """Writes the result to `out`, and returns `out`.

        The inputs are the source of a reorder, or tensors in place of the Expr's `tensors`. They
        and `out` must have the layouts that were planned for, or it raises ValueError. They may
        start elsewhere, so a plan for `cache[:, 0]` runs on `cache[:, 1]`.
        """
    @property
    def estimated_cycles(self) -> float:
        """The planner's estimate of one run on one thread, in CPU cycles.

        It serves to compare plans.
        """

class Tensor:
    """Elements in any format. Attributes of ndarray that are not listed here go through NumPy."""

    @property
    def layout(self) -> Layout:
        """Where the elements lie."""
    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape, which is the same in every format."""
    @property
    def dtype(self) -> DType:
        """The type of the stored elements. It is f32 for an encoded tensor."""
    @property
    def format(self) -> Format:
        """The format, which is "mapped" for a view that no other format spells."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def size(self) -> int:
        """The number of elements, without padding."""
    @property
    def nbytes(self) -> int:
        """The bytes that it covers, with padding and gaps."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The stride of each axis's outermost digit. Unlike NumPy's, they count elements."""
    @property
    def writable(self) -> bool:
        """Whether its memory may be written."""
    @property
    def axis_names(self) -> str:
        """One letter for each axis, such as "NCHW", or "" if they have no names."""
    @property
    def compute_dtype(self) -> DType:
        """The dtype that a runtime should compute in. By default it is the stored one."""
    @property
    def quantization(self) -> Quantization | None:
        """The scales and zero points that give its real values, or None."""
    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
    @property
    def flat(self) -> Flat:
        """The elements in row-major logical order, to index, assign to or iterate over."""
    @flat.setter
    def flat(self, value: Any) -> None: ...
    def with_axis_names(self, names: str) -> Tensor:
        """A view whose axes have these names, one letter for each."""
    def with_compute_dtype(self, dtype: Any) -> Tensor:
        """A view with this `compute_dtype`. The stored elements do not change."""
    def with_quantization(self, quantization: Quantization | None) -> Tensor:
        """A view of the same stored numbers with this quantization. None gives the bare numbers."""
    def to(
        self,
        format: _Format | Layout | None = None,
        dtype: Any = None,
        *,
        copy: bool | None = None,
        requantize: bool = False,
        importance: Any = None,
    ) -> Tensor:
        """The same values in another format or Layout, another dtype, or both.

        It shares memory if nothing has to move. `copy=True` always gives new memory, and
        `copy=False` raises where it would need that. `requantize` lets values change where one
        encoding cannot hold those of another exactly. While quantizing to an encoding, `importance`
        weighs each column's squared error. It has one row, or one for each matrix of a stack.
        """
    def astype(self, dtype: Any, *, copy: bool = True) -> Tensor:
        """The values cast to `dtype`, rounding to nearest and saturating.

        It keeps the format if it can.
        """
    def copy(self) -> Tensor:
        """A copy in new memory, which keeps the format if it can."""
    def raw(self) -> memoryview:
        """The bytes as they lie in memory, with their padding."""
    def field(self, name: str) -> Tensor:
        """A copy of one field of an encoded tensor, such as the scales "d" of q4_0."""
    def set_field(self, name: str, values: _Operand) -> None:
        """Sets one field of an encoded tensor.

        It refuses values that the field cannot hold exactly.
        """
    def plane(self, name: str) -> Tensor:
        """A view of one of the arrays that an encoded tensor is stored in, such as GPTQ's
        "qweight".
        """
    def item(self, *index: _Shape) -> Any:
        """One element as a Python number.

        It takes an index, a flat index, or none if there is one element.
        """
    def fill(self, value: _Operand) -> None:
        """Sets every element to `value`, which may be anything that broadcasts to the shape."""
    def reshape(
        self, *shape: _Shape, order: Literal["C", "F"] = "C", copy: bool | None = None
    ) -> Tensor:
        """The same elements in another shape.

        It is a view if an index map can express that, else a copy.
        """
    def transpose(self, *axes: _Shape | str | None) -> Tensor:
        """A view with the axes in this order, given by numbers or by names.

        Without any, they are reversed.
        """
    def squeeze(self, axis: _Shape | None = None) -> Tensor:
        """A view without the given axes of extent 1, or without all such axes."""
    def clip(
        self, min: _Operand | None = None, max: _Operand | None = None, out: Any = None
    ) -> Any:
        """The values limited to the range from `min` to `max`, in `out` or in a new tensor."""
    def sum(self, axis: _Shape | None = None, keepdims: bool = False, **others: Any) -> Any:
        """The sum over `axis`, which may be several axes, or over all of them if it is None."""
    def mean(self, axis: _Shape | None = None, keepdims: bool = False, **others: Any) -> Any:
        """The mean over `axis`, which may be several axes, or over all of them if it is None."""
    def min(self, axis: _Shape | None = None, keepdims: bool = False, **others: Any) -> Any:
        """The least value over `axis`, which may be several axes, or over all of them if it is
        None.
        """
    def max(self, axis: _Shape | None = None, keepdims: bool = False, **others: Any) -> Any:
        """The greatest value over `axis`, which may be several axes, or over all of them if it is
        None.
        """
    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __add__(self, other: _Operand) -> Tensor: ...
    def __radd__(self, other: _Operand) -> Tensor: ...
    def __iadd__(self, other: _Operand) -> Self: ...
    def __sub__(self, other: _Operand) -> Tensor: ...
    def __rsub__(self, other: _Operand) -> Tensor: ...
    def __isub__(self, other: _Operand) -> Self: ...
    def __mul__(self, other: _Operand) -> Tensor: ...
    def __rmul__(self, other: _Operand) -> Tensor: ...
    def __imul__(self, other: _Operand) -> Self: ...
    def __truediv__(self, other: _Operand) -> Tensor: ...
    def __rtruediv__(self, other: _Operand) -> Tensor: ...
    def __itruediv__(self, other: _Operand) -> Self: ...
    def __pow__(self, other: _Operand) -> Tensor: ...
    def __rpow__(self, other: _Operand) -> Tensor: ...
    def __ipow__(self, other: _Operand) -> Self: ...
    def __lt__(self, other: _Operand) -> Tensor: ...
    def __le__(self, other: _Operand) -> Tensor: ...
    def __gt__(self, other: _Operand) -> Tensor: ...
    def __ge__(self, other: _Operand) -> Tensor: ...
    def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
    def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
    def __neg__(self) -> Tensor: ...
    def __abs__(self) -> Tensor: ...
    def __floordiv__(self, other: _Operand) -> NDArray[Any]: ...
    def __rfloordiv__(self, other: _Operand) -> NDArray[Any]: ...
    def __ifloordiv__(self, other: _Operand) -> Self: ...  # type: ignore[misc,unused-ignore]
    def __mod__(self, other: _Operand) -> NDArray[Any]: ...
    def __rmod__(self, other: _Operand) -> NDArray[Any]: ...
    def __imod__(self, other: _Operand) -> Self: ...  # type: ignore[misc,unused-ignore]
    def __matmul__(self, other: _Operand) -> NDArray[Any]: ...
    def __rmatmul__(self, other: _Operand) -> NDArray[Any]: ...
    def __imatmul__(self, other: _Operand) -> Self: ...  # type: ignore[misc,unused-ignore]
    def __and__(self, other: _Operand) -> NDArray[Any]: ...
    def __rand__(self, other: _Operand) -> NDArray[Any]: ...
    def __iand__(self, other: _Operand) -> Self: ...  # type: ignore[misc,unused-ignore]
    def __or__(self, other: _Operand) -> NDArray[Any]: ...
    def __ror__(self, other: _Operand) -> NDArray[Any]: ...
    def __ior__(self, other: _Operand) -> Self: ...  # type: ignore[misc,unused-ignore]
    def __xor__(self, other: _Operand) -> NDArray[Any]: ...
    def __rxor__(self, other: _Operand) -> NDArray[Any]: ...
    def __ixor__(self, other: _Operand) -> Self: ...  # type: ignore[misc,unused-ignore]
    def __lshift__(self, other: _Operand) -> NDArray[Any]: ...
    def __rlshift__(self, other: _Operand) -> NDArray[Any]: ...
    def __ilshift__(self, other: _Operand) -> Self: ...  # type: ignore[misc,unused-ignore]
    def __rshift__(self, other: _Operand) -> NDArray[Any]: ...
    def __rrshift__(self, other: _Operand) -> NDArray[Any]: ...
    def __irshift__(self, other: _Operand) -> Self: ...  # type: ignore[misc,unused-ignore]
    def __invert__(self) -> NDArray[Any]: ...
    def __pos__(self) -> Tensor: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __index__(self) -> int: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __contains__(self, value: object) -> bool: ...
    def __getitem__(self, key: Any) -> Any: ...
    def __setitem__(self, key: Any, value: _Operand | Expr) -> None: ...
    def __getattr__(self, name: str) -> Any: ...
    def __buffer__(self, flags: int) -> memoryview: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any
    ) -> Any: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def _plain_bits(self, copy: bool | None) -> tuple[Tensor, str]: ...

def asarray(
    object: Any, dtype: Any = None, format: _Format | None = None, *, copy: bool | None = None
) -> Tensor:
    """A tensor over the memory of a buffer or a DLPack object, or a copy of what NumPy makes of
    `object`.

    With `dtype` or `format`, it is converted as by `Tensor.to`. `copy=True` always copies, and
    `copy=False` raises where a copy is needed.
    """

def from_dlpack(object: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of an object that has `__dlpack__`. The only device is "cpu"."""

def frombuffer(
    buffer: Buffer,
    shape: _Shape | Layout,
    dtype: Any = "f32",
    format: _Format = "strided",
    strides: _Shape | None = None,
    offset: int | None = None,
) -> Tensor:
    """A tensor over the bytes of `buffer`, which already lie in this format or Layout.

    `strides` and `offset` count elements. It refuses a buffer that is too short.
    """

def empty(shape: _Shape | Layout, dtype: Any = "f32", format: _Format = "strided") -> Tensor:
    """A new tensor whose values are not set. `shape` may be a whole Layout."""

def zeros(shape: _Shape | Layout, dtype: Any = "f32", format: _Format = "strided") -> Tensor:
    """A new tensor of zeros. `shape` may be a whole Layout."""

def full(
    shape: _Shape | Layout, value: _Operand, dtype: Any = "f32", format: _Format = "strided"
) -> Tensor:
    """A new tensor filled with `value`. `shape` may be a whole Layout."""

def copyto(destination: _Operand, source: _Operand | Expr) -> None:
    """Writes `source` into `destination`, and reorders, casts and broadcasts it on the way."""

def broadcast_to(x: _Operand, shape: _Shape) -> Tensor:
    """A read-only view that repeats `x` to fill `shape`."""

def expand_dims(x: _Operand, axis: int) -> Tensor:
    """A view with a new axis of extent 1 at `axis`."""

@type_check_only
class _Unary(Protocol):
    @overload
    def __call__(self, x: _Operand, out: None = None) -> Tensor: ...
    @overload
    def __call__(self, x: Expr, out: None = None) -> Expr: ...
    @overload
    def __call__(self, x: _Operand | Expr, out: _Out) -> _Out: ...

@type_check_only
class _Binary(Protocol):
    @overload
    def __call__(self, a: _Operand, b: _Operand, out: None = None) -> Tensor: ...
    @overload
    def __call__(self, a: _Operand | Expr, b: _Operand | Expr, out: None = None) -> Any: ...
    @overload
    def __call__(self, a: _Operand | Expr, b: _Operand | Expr, out: _Out) -> _Out: ...

add: _Binary
"""Computes a + b. Integers wrap around.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
subtract: _Binary
"""Computes a - b. Integers wrap around.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
multiply: _Binary
"""Computes a * b. Integers wrap around.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
divide: _Binary
"""Computes a / b, which is a float for integers too.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
power: _Binary
"""Computes a ** b.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
minimum: _Binary
"""The lesser of each pair of elements, or NaN if either is NaN.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
maximum: _Binary
"""The greater of each pair of elements, or NaN if either is NaN.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
equal: _Binary
"""Computes a == b for each element, as bool.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
not_equal: _Binary
"""Computes a != b for each element, as bool.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
less: _Binary
"""Computes a < b for each element, as bool.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
less_equal: _Binary
"""Computes a <= b for each element, as bool.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
greater: _Binary
"""Computes a > b for each element, as bool.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
greater_equal: _Binary
"""Computes a >= b for each element, as bool.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
negative: _Unary
"""Computes -x.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
abs: _Unary
"""The absolute value of each element.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
relu: _Unary
"""The greater of each element and 0.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
sqrt: _Unary
"""The square root of each element.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
exp: _Unary
"""Computes e ** x.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
log: _Unary
"""The natural logarithm of each element.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
sigmoid: _Unary
"""Computes 1 / (1 + exp(-x)).

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
tanh: _Unary
"""The hyperbolic tangent of each element.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""
gelu: _Unary
"""Computes x times the normal distribution function of x, which is the exact form of GELU.

It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
"""

def clip(x: _Operand | Expr, min: Any = None, max: Any = None, out: Any = None) -> Any:
    """The values of `x` limited to the range from `min` to `max`. Either may be None.

    It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
    """

def where(
    condition: _Operand | Expr, a: _Operand | Expr, b: _Operand | Expr, out: Any = None
) -> Any:
    """The element of `a` where `condition` is true, and that of `b` elsewhere.

    It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
    """

def axpby(alpha: Any, x: _Operand | Expr, beta: Any, y: _Operand | Expr, out: Any = None) -> Any:
    """Computes alpha * x + beta * y in one pass.

    It returns `out` if that is given, else an Expr if an operand is one, else a new Tensor.
    """

def sum(x: _Operand | Expr, axis: _Shape | None = None, keepdims: bool = False) -> Any:
    """The sum over `axis`, which may be several axes, or over all of them if it is None."""

def mean(x: _Operand | Expr, axis: _Shape | None = None, keepdims: bool = False) -> Any:
    """The mean over `axis`, which may be several axes, or over all of them if it is None."""

def min(x: _Operand | Expr, axis: _Shape | None = None, keepdims: bool = False) -> Any:
    """The least value over `axis`, which may be several axes, or over all of them if it is None."""

def max(x: _Operand | Expr, axis: _Shape | None = None, keepdims: bool = False) -> Any:
    """The greatest value over `axis`, which may be several axes, or over all if it is None."""

def array_equal(a: _Operand, b: _Operand, equal_nan: bool = False) -> bool:
    """Whether the shapes and all values are equal, whatever the formats and dtypes."""

def allclose(
    a: _Operand | Expr,
    b: _Operand | Expr,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> bool:
    """Whether abs(a - b) <= atol + rtol * abs(b) for every element, whatever the formats."""

def choose_quantization(
    x: _Operand,
    dtype: Any,
    *,
    axis: int | None = None,
    group_size: int | None = None,
    scale: _Scale = "symmetric",
    scale_dtype: Any = "f32",
) -> Quantization:
    """The scales and zero points that `quantize` would use, without quantizing."""

def quantize(
    x: _Operand,
    dtype: Any,
    *,
    format: _Format | None = None,
    axis: int | None = None,
    group_size: int | None = None,
    scale: _Scale = "symmetric",
    scale_dtype: Any = "f32",
) -> Tensor:
    """The values as `dtype`, with scales chosen from them. It refuses NaN and infinities.

    There is one scale for the tensor, one for each index along `axis`, or one for each `group_size`
    neighbours along it. "asymmetric" adds zero points.
    """

def register_format(
    name: str, digits: Iterable[int | Sequence[int | None] | XorTerm], summary: str = ""
) -> Format:
    """Defines the format `name` by its digits, from outer to inner, and returns it.

    A digit is an axis, (axis, size) or (axis, size, alignment). The first digit of each axis has no
    size, or None, and grows to cover the axis. An alignment rounds the digit's stride up to a
    multiple of that many elements. Axes are 0 to r - 1 for a format of rank r, or -r to -1 for the
    last axes of any rank. So [0, 1, 2, 3, (1, 16)] is nChw16c. XOR terms may follow the digits. A
    name can be registered once.
    """

def register_encoding(name: str, description: str, summary: str = "") -> Format:
    """Defines a format of quantized blocks by its description, and returns it.

    docs/encodings.md defines the text. A name can be registered once, and lasts until the process
    ends.
    """

def from_planes(planes: Mapping[str, _Operand], shape: _Shape, format: _Format) -> Tensor:
    """A new tensor in an encoded format, from a copy of each of the arrays that it is stored in."""

def concatenate(tensors: Iterable[_Operand], axis: int = 0) -> Tensor:
    """A new tensor that joins these along `axis`."""

def take(x: _Operand, indices: _Shape | NDArray[Any], axis: int = 0) -> Tensor:
    """A new tensor of the slices of `x` at `indices` along `axis`."""

def content_hash(x: _Operand) -> str:
    """32 hex digits that depend on the dtype, shape, quantization and stored numbers, and not the
    layout.
    """

def format_kinds() -> dict[str, list[str]]:
    """The registered kinds of format, each with examples of its names."""

def load_plugin(path: _Path) -> None:
    """Loads a shared library, and registers the formats in it. It raises OSError if it cannot."""

def check_format(format: _Format) -> None:
    """Tries a format on a few hundred shapes and dtypes, and raises if it breaks the contract."""

def thread_count() -> int:
    """The most threads that an operation uses."""

def set_thread_count(threads: int) -> None:
    """Sets the most threads that an operation uses. 0 restores the default."""

def simd_targets() -> list[str]:
    """The instruction sets that tfmt has kernels for and this CPU can run, the best first."""

def simd_target() -> str:
    """The instruction set of the plans that are made from now on."""

def set_simd_target(target: str) -> None:
    """Makes later plans use `target`, which is one of `simd_targets()`."""

# For the package's own modules.
class Reader:
    @staticmethod
    def open(
        path: _Path, checksums: int, map: bool, writable: bool, allow: list[str], /
    ) -> Reader: ...
    @staticmethod
    def from_bytes(buffer: Buffer, checksums: int, allow: list[str], /) -> Reader: ...
    def names(self) -> list[str]: ...
    def metadata(self) -> dict[str, str]: ...
    def typed_metadata(self) -> RawPairs: ...
    def unjoined(self) -> Reader: ...
    def notes(self) -> list[str]: ...
    def unknown(self, name: str, /) -> tuple[str, tuple[int, ...], bool] | None: ...
    def get_bytes(self, name: str, /) -> memoryview: ...
    def describe(self, name: str, /) -> tuple[tuple[Layout, ...], int, int, bool, int, int]: ...
    def get(self, name: str, /) -> Tensor: ...
    def get_as(
        self, name: str, format: Format, dtype: Any, strict: bool, /
    ) -> tuple[Tensor, bool]: ...
    def read_into(self, name: str, out: Any, /) -> None: ...
    def prefetch(self, name: str, /) -> None: ...
    def verify(self, name: str, /) -> None: ...

class Converted:
    @staticmethod
    def create(reader: Reader, rules: Rules, /) -> Converted: ...
    def names(self) -> list[str]: ...
    def input_name(self, name: str, /) -> str | None: ...
    def get(self, name: str, /) -> Tensor: ...
    def get_slice(self, name: str, slices: list[slice], /) -> Tensor: ...
    def notes(self) -> list[str]: ...
    def save(self, rules: Rules, output: Output, /) -> None: ...

class Writer:
    @staticmethod
    def create(
        path: _Path, metadata: dict[str, str], shard_size: int | None, allow: list[str]
    ) -> Writer: ...
    @staticmethod
    def create_part(path: _Path, save_id: str, number: int, /) -> Writer: ...
    def add(
        self, name: str, tensor: Tensor, layouts: list[Layout], quantization: Quantization | None
    ) -> None: ...
    def add_piece(
        self, name: str, piece: Tensor, origin: list[int], shape: list[int], /
    ) -> None: ...
    def set_typed_metadata(self, pairs: RawPairs, /) -> None: ...
    def commit(self) -> None: ...
    def close(self) -> None: ...

class Worker:
    @staticmethod
    def create(input: Reader, folder: bytes, fingerprint: str, /) -> Worker: ...
    def write(self, folder: bytes, parts: list[int], /) -> bytes: ...

def is_url(path: _Path, /) -> bool: ...
def convert_with(
    run: Callable[[bytes, str, list[list[int]]], Iterator[list[bytes]]],
    input: Reader,
    rules: Rules,
    output: Output,
    /,
) -> None: ...
def convert_file(input: Reader, rules: Rules, output: Output, /) -> None: ...
def plan_file(
    input: Reader, rules: Rules, output: Output, /
) -> tuple[list[Any], dict[str, str], int, list[str]]: ...
def convert_tensors(input: list[tuple[str, Tensor]], rules: Rules, output: Output, /) -> None: ...
def derive(input: Reader, derivation: Any, /) -> Reader: ...
def gather(
    moves: Sequence[Any], sources: dict[str, Tensor], dtype: str, shape: tuple[int, ...], /
) -> Tensor: ...
def plain_folder(input: Reader, /) -> tuple[bytes, str, list[Any], str]: ...
def plain_config(folder: _Path, /) -> str: ...
def names_matching(names: list[str], glob: str, /) -> list[int]: ...
def way_of_conversion(input: Reader, output: _Path, /) -> str: ...
def diff_files(
    a: Reader,
    b: Reader,
    rules: Rules,
    tolerance: float | None,
    tensors_only: bool,
    progress: ProgressCallback | None,
) -> tuple[list[Any], list[Any], bool]: ...
def pack_for_ggml(
    input: Reader, isa: str, add: bool, output: Output, /
) -> tuple[str, list[str]]: ...
def pack_for_torch(
    input: Reader, isa: str, scale_dtype: Any, add: bool, output: Output, /
) -> tuple[str, list[str]]: ...
def define_encoding(path: _Path, /) -> None: ...
def learn_format(
    name: str, pack: Callable[[Tensor], list[Any] | str], like: Any, multiple: _Shape, /
) -> Format: ...
def is_mapped_from_file(tensor: Tensor, /) -> bool: ...
def holds_layouts(path: _Path, /) -> bool: ...
def join_parts(path: _Path, save_ids: list[str], metadata: dict[str, str], /) -> None: ...
