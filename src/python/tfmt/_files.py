"""Loading."""

import contextlib
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

from tfmt import _core, _warnings
from tfmt._core import Format, Tensor
from tfmt._metadata import from_raw_pairs
from tfmt._records import StoredTensor, UnknownArray
from tfmt._rules import Allow, Globs, Path, Rules, allowed, make_rules

Checksums = Literal["on_first_access", "at_open", "never"]
_CHECKSUMS = ("on_first_access", "at_open", "never")


def checksum_mode(checksums: Checksums) -> int:
    if checksums not in _CHECKSUMS:
        raise ValueError(f"checksums must be one of {_CHECKSUMS}, not {checksums!r}")
    return _CHECKSUMS.index(checksums)


class LazyTensor:
    """A tensor in a file. Indexing it reads and checks only the chunks that hold the result."""

    def __init__(self, archive: "Archive", name: str) -> None:
        self._archive = archive
        self._name = name
        self.shape = archive.describe(name).layout.shape

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        taken = sum(item is not None and item is not ... for item in items)
        if taken > len(self.shape):
            raise IndexError(f"too many indices: {taken} for shape {self.shape}")
        slices: list[slice] = []
        rest: list[Any] = []
        for item in items:
            if item is ...:
                slices += [slice(None)] * (len(self.shape) - taken)
            elif isinstance(item, slice):
                slices.append(item)
                item = slice(None)
            elif item is not None:
                if isinstance(item, bool):
                    raise TypeError("a slice of a stored tensor takes no bool index")
                index = range(self.shape[len(slices)])[operator.index(item)]
                slices.append(slice(index, index + 1))
                item = 0
            rest.append(item)
        return self._archive._converted.get_slice(self._name, slices)[tuple(rest)]


class Archive(Mapping[str, Tensor]):
    """An open file, as a lazy dict of tensors. `tfmt.load` makes one.

    Tensors are mapped copy-on-write: writing to one never changes the file. They stay valid after
    the archive is dropped and the file replaced or deleted. Unpickling an archive opens its file
    again, with the same rules.
    """

    def __init__(self, reader: _core.Reader, rules: Rules, source: tuple[Any, ...]) -> None:
        self._reader = reader
        self._rules = rules
        self._source = source
        self._converted = _core.Converted.create(reader, self._rules)
        self._names = self._converted.names()

    def __reduce__(self) -> tuple[Any, ...]:
        file, *options = self._source
        return _open, (bytes(file) if isinstance(file, memoryview) else file, *options, self._rules)

    def _unjoined(self) -> "Archive":
        """The file as a state dict has it, where scaled FP8 weights and their scales lie apart."""
        return Archive(self._reader.unjoined(), self._rules, self._source)

    def __copy__(self) -> Self:
        return self

    @property
    def metadata(self) -> dict[str, str]:
        """All values as text. GGUF's numbers and arrays are given as JSON."""
        return self._reader.metadata()

    @property
    def typed_metadata(self) -> dict[str, Any]:
        """A new dict in the file's order, of NumPy's scalars and arrays, bools, text and lists."""
        return from_raw_pairs(self._reader.typed_metadata())

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        try:
            return isinstance(name, str) and self._converted.input_name(name) is not None
        except TypeError:  # It is not valid Unicode.
            return False

    def __getitem__(self, name: str) -> Tensor:
        self._known(name)
        return self._converted.get(name)

    def __repr__(self) -> str:
        return f"<tfmt.Archive of {len(self)} tensors>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Does nothing: the file is unmapped when the archive and its tensors are gone."""

    def _known(self, name: str) -> str:
        """The name that the tensor has in the file."""
        stored = self._converted.input_name(name) if name in self else None
        if stored is None:
            raise KeyError(name)
        return stored

    @property
    def unknown(self) -> dict[str, UnknownArray]:
        """The arrays whose dtype tfmt lacks. Indexing refuses them, and `read_bytes` reads them."""
        found = ((name, self._reader.unknown(self._known(name))) for name in self)
        return {name: UnknownArray(*array) for name, array in found if array}

    def describe(self, name: str) -> StoredTensor:
        """What the index says of a tensor, without reading it."""
        return StoredTensor(*self._reader.describe(self._known(name)))

    def read(
        self,
        name: str,
        format: str | Format | None = None,
        dtype: Any = None,
        *,
        copy: bool | None = None,
    ) -> Tensor:
        """The tensor in `format` and `dtype`: a variant as it lies if one fits, else one reorder.

        `copy=False` refuses to reorder, and `copy=True` always gives new memory.
        """
        stored = self.describe(name)
        name = self._known(name)
        own = stored.layout
        casts = dtype is not None and (own.is_encoded or own.dtype != _core.DType(dtype))
        if format is None and not casts and not (stored.pieces and copy is False):
            return self._reader.get(name).to(copy=copy)
        if format is None and not own.is_encoded and own.is_contiguous:
            with contextlib.suppress(ValueError):
                format = _core.Layout(own.shape, dtype or own.dtype, own.format).format
        wanted = Format(format or "strided")
        if dtype is None:
            dtype = "f32" if wanted.encoding else stored.layout.dtype
        tensor, copied = self._reader.get_as(name, wanted, dtype, copy is False)
        shared = not copied or tensor.layout in stored.variants
        return tensor.copy() if copy and shared else tensor

    def read_bytes(self, name: str) -> memoryview:
        """The bytes of the first variant as they lie in the file, whatever their dtype."""
        return self._reader.get_bytes(self._known(name))

    def read_into(self, name: str, out: Any) -> None:
        """Reorders the tensor into `out`, an array of any layout and dtype."""
        self._reader.read_into(self._known(name), out)

    def get_slice(self, name: str) -> LazyTensor:
        """For reading a part, as in `archive.get_slice("embed")[1000:2000]`."""
        return LazyTensor(self, name)

    def prefetch(self, name: str) -> None:
        """Asks the system to start reading the tensor from disk, and returns at once."""
        self._reader.prefetch(self._known(name))

    def verify(self, name: str | None = None) -> None:
        """Checks one tensor, or all, against the checksums. Raises DamagedFileError."""
        for each in self if name is None else [name]:
            self._reader.verify(self._known(each))


def _open(
    file: Path | bytes | bytearray | memoryview,
    mode: int,
    map: bool,
    allow: list[str],
    rules: Rules,
) -> Archive:
    if isinstance(file, bytes | bytearray | memoryview):
        reader = _core.Reader.from_bytes(file, mode, allow)
    else:
        reader = _core.Reader.open(file, mode, map, True, allow)
        file = os.fsdecode(
            file
            if os.path.isabs(file) or _core.is_url(file)
            else os.path.join(os.getcwd(), os.fsdecode(file))
        )
    archive = Archive(reader, rules, (file, mode, map, allow))
    _warnings.warn(reader.notes() + archive._converted.notes())
    return archive


def load(
    file: Path | bytes | bytearray | memoryview,
    format: Any = None,
    dtype: Any = None,
    *,
    checksums: Checksums = "on_first_access",
    map: bool = True,
    only: Globs = None,
    exclude: Globs = None,
    rename: Any = None,
    requantize: bool = False,
    allow: Allow = None,
) -> Archive:
    """Opens a .tfmt, safetensors, GGUF, npy or npz file, the bytes of one, or a model's folder.

    No tensor is read until it is used.

    The rules are those of `tfmt.convert`. A bare `format` applies to the tensors that it can hold,
    and a bare `dtype` to the floating-point and quantized ones. Either may be a dict by name or
    glob, in which the last match wins. A conversion that destroys values or drops a field is a
    ValueError when the tensor is read, unless `allow` names that kind of loss.
    """
    return _open(
        file,
        checksum_mode(checksums),
        map,
        allowed(allow),
        make_rules(format, dtype, only, exclude, rename, requantize=requantize),
    )
