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
