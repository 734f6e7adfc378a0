"""Plain records that calls return."""

from typing import NamedTuple

from tfmt._core import Layout


class Span(NamedTuple):
    """The memory that a layout covers, from its first element. The high ends are exclusive."""

    low_elem: int
    high_elem: int
    low_byte: int
    high_byte: int


class ImageGeometry(NamedTuple):
    """The image that holds a layout: its width in pixels, and its row pitch in bytes."""

    axis: int
    width: int
    height: int
    row_pitch: int


class StoredTensor(NamedTuple):
    """What a file's index says of a tensor.

    `offset` and `size_bytes` are the first variant's. `total_bytes` adds scales and other variants.
    """

    variants: tuple[Layout, ...]
    offset: int
    size_bytes: int
    quantized: bool
    pieces: int
    total_bytes: int

    @property
    def layout(self) -> Layout:
        return self.variants[0]


class UnknownArray(NamedTuple):
    """An array whose dtype tfmt lacks. `dtype` is spelled as in its file: "C64", "<U5"."""

    dtype: str
    shape: tuple[int, ...]
    column_major: bool


class Difference(NamedTuple):
    """How two tensors of one name differ.

    `reason` is "only_in_a", "only_in_b", "shape", "structure", "values", or "dtype" if only that
    differs. For "values", `index` is the first element with the largest error, and `a` and `b` are
    its two values.
    """

    name: str
    reason: str
    text: str
    relative_rms: float | None = None
    max_error: float | None = None
    index: tuple[int, ...] | None = None  # type: ignore[assignment]
    a: float | None = None
    b: float | None = None


class DiffReport(NamedTuple):
    """Both lists are in the order of the files."""

    differences: list[Difference]
    tolerated: list[Difference]
    metadata_equal: bool

    @property
    def equal(self) -> bool:
        return not self.differences


class PackReport(NamedTuple):
    """The platform that was packed for, and what was done or assumed."""

    platform: str
    notes: list[str]


class Encoding(NamedTuple):
    """What an encoded format stores. `block_shape` is the smallest matrix that has no padding."""

    description: str
    planes: tuple[str, ...]
    fields: tuple[str, ...]
    block_shape: tuple[int, int]
