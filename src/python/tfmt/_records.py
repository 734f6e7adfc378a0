"""Plain records that calls return."""

from dataclasses import dataclass
from typing import NamedTuple

from tfmt._core import Layout


class Span(NamedTuple):
    """The memory that a layout covers, from its first element.

    It is from `low_elem` to `high_elem` in elements, and from `low_byte` to `high_byte` in bytes.
    The high ends are exclusive.
    """

    low_elem: int
    high_elem: int
    low_byte: int
    high_byte: int


class Digit(NamedTuple):
    """One mixed-radix digit of a position along `axis`. It takes `size` values.

    Each step of it moves `stride` elements.
    """

    axis: int
    size: int
    stride: int


# It is no tuple, so that code that expects only digits cannot take it for one.
@dataclass(frozen=True)
class XorTerm:
    """XORs `bits` bits of an offset, from bit `source` up, into as many from bit `target` up.

    The two ranges must not overlap, and must lie in bits 0 to 31. Offsets count elements.
    """

    bits: int
    source: int
    target: int


class Window(NamedTuple):
    """Index i along an axis is at the position `origin` + `step` * i."""

    origin: int
    step: int


class ImageGeometry(NamedTuple):
    """The image that holds a layout. The axes before `axis` make its `height`, which counts rows.

    Its `width` counts pixels, and its `row_pitch` bytes.
    """

    axis: int
    width: int
    height: int
    row_pitch: int


class StoredTensor(NamedTuple):
    """What a file's index says of a tensor.

    `variants` are the layouts that it is stored in. `offset` and `size_bytes` are the first
    variant's, and `total_bytes` adds scales and other variants. `quantized` says whether it has
    scales. `pieces` counts the parts that several writers stored it in, and is 0 if it is whole.
    """

    variants: tuple[Layout, ...]
    offset: int
    size_bytes: int
    quantized: bool
    pieces: int
    total_bytes: int

    @property
    def layout(self) -> Layout:
        """The layout of the first variant."""
        return self.variants[0]


class UnknownArray(NamedTuple):
    """An array whose dtype tfmt lacks. `dtype` is spelled as in its file: "C64", "<U5".

    `column_major` says whether the first axis of its `shape` is the innermost.
    """

    dtype: str
    shape: tuple[int, ...]
    column_major: bool


class Difference(NamedTuple):
    """How the two tensors called `name` differ. `text` says it in words.

    `reason` is "only_in_a", "only_in_b", "shape", "structure", "values", or "dtype" if only that
    differs. For a key it is "metadata" or "config", and `name` is the key.

    For "values", `relative_rms` is the RMS error over the RMS of the reference, `index` is
    the first element with the error `max_error`, and `a` and `b` are its two values. With an
    importance matrix, `estimated_loss` is about what the change adds to the model's KL divergence.
    """

    name: str
    reason: str
    text: str
    relative_rms: float | None = None
    max_error: float | None = None
    index: tuple[int, ...] | None = None  # type: ignore[assignment]
    a: float | None = None
    b: float | None = None
    estimated_loss: float | None = None


class DiffReport(NamedTuple):
    """What `diff` found: the `differences`, those `tolerated`, and whether `metadata_equal`.

    Both lists are in the order of the files.
    """

    differences: list[Difference]
    tolerated: list[Difference]
    metadata_equal: bool

    @property
    def equal(self) -> bool:
        """Whether no key differs, and no tensor does beyond the tolerance."""
        return not self.differences


class PlannedTensor(NamedTuple):
    """What the input's tensor `source` would become. `reason` gives the rule, or an exception.

    It gets this `name`, `dtype` and `shape`. `format` is the first variant's, and `size_bytes` also
    counts scales and other variants.
    """

    name: str
    source: str
    dtype: str
    shape: tuple[int, ...]
    format: str
    size_bytes: int
    reason: str


class ConversionPlan(NamedTuple):
    """What a conversion would write: its `tensors`, and the `total_bytes` of its files.

    `left_out` gives the reason for each tensor that it would leave out, and `notes` its warnings.
    """

    tensors: list[PlannedTensor]
    left_out: dict[str, str]
    total_bytes: int
    notes: list[str]


class PackReport(NamedTuple):
    """The `platform` that was packed for, and `notes` on what was done or assumed."""

    platform: str
    notes: list[str]


class Encoding(NamedTuple):
    """What an encoded format stores: its `description`, and the names of its `planes` and `fields`.

    `block_shape` is the shape of the smallest matrix that has no padding.
    """

    description: str
    planes: tuple[str, ...]
    fields: tuple[str, ...]
    block_shape: tuple[int, ...]
