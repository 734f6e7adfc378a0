"""Saving and loading."""

import fnmatch
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, Self

from tfmt import _core
from tfmt._core import DType, Format, Layout, Quantization, Tensor
from tfmt._records import StoredTensor

Path = str | os.PathLike[str]
Checksums = Literal["on_first_access", "at_open", "never"]
_CHECKSUMS = ("on_first_access", "at_open", "never")


def checksum_mode(checksums: Checksums) -> int:
    if checksums not in _CHECKSUMS:
        raise ValueError(f"checksums is one of {_CHECKSUMS}, not {checksums!r}")
    return _CHECKSUMS.index(checksums)


def checked_metadata(metadata: Mapping[str, str] | None) -> dict[str, str]:
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"metadata maps str to str, not {key!r} to {type(value).__name__}")
        (key + value).encode()
    return dict(metadata or {})


def _checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name is a str, not {name!r}")
    name.encode()  # Raises for half a surrogate pair, and says where it is.
    return name


def _named_tensor(name: str, value: Any) -> tuple[str, Tensor]:
    try:
        return _checked_name(name), _core.asarray(value)
    except (TypeError, ValueError, BufferError) as error:
        error.add_note(f"while saving the tensor {name!r}")
        raise


class ArchiveWriter:
    """Writes a .tfmt archive one tensor at a time.

    The file appears, whole, when the `with` block ends without an error, or on `commit()`.
    """

    def __init__(
        self,
        path: Path,
        metadata: Mapping[str, str] | None = None,
        *,
        shard_size: int | None = None,
    ) -> None:
        self._writer = _core.Writer.create(path, checked_metadata(metadata), shard_size)
        self._committed = False

    def add(
        self,
        name: str,
        tensor: Any,
        format: str | Format | Sequence[str | Format] | None = None,
        dtype: Any = None,
        quantization: Quantization | None = None,
    ) -> None:
        """Writes `tensor` now, reordered, cast or quantized on the way if asked.

        Several formats make variants: the same numbers, packed for different kernels.
        """
        name, source = _named_tensor(name, tensor)
        formats = [format] if isinstance(format, str | Format) else list(format or ())
        if not formats and dtype is not None:
            formats = [source.format if source.layout.is_contiguous else "strided"]
        layouts = [
            Layout(source.shape, source.dtype if dtype is None else dtype, f) for f in formats
        ]
        self._writer.add(name, source, layouts, quantization)

    def commit(self) -> None:
        self._writer.commit()
        self._committed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        try:
            if kind is None and not self._committed:
                self.commit()
        finally:
            self._writer.close()


def save(
    path: Path,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, str] | None = None,
    *,
    shard_size: int | None = None,
) -> None:
    """Saves atomically, keeping layouts and storing tied tensors once.

    A path that ends in .safetensors, .npy or .npz gives that type of file, in row-major order.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"save takes a path and then a dict of tensors, not {type(tensors).__name__}"
        )
    named = [_named_tensor(name, value) for name, value in tensors.items()]
    if shard_size is None:
        _core.save(path, named, checked_metadata(metadata))
        return
    if os.fsdecode(path).lower().endswith((".safetensors", ".npy", ".npz")):
        raise ValueError("only a .tfmt file has shards")
    with ArchiveWriter(path, metadata, shard_size=shard_size) as writer:
        for name, tensor in named:
            writer.add(name, tensor)


class _Rules:
    """What `load` was asked for: one value for the tensors that it fits, or a value per glob."""

    def __init__(self, rules: Any, parse: Callable[[Any], Any], names: Sequence[str]) -> None:
        self._bare = None if rules is None or isinstance(rules, Mapping) else parse(rules)
        self._globs = {g: parse(v) for g, v in rules.items()} if isinstance(rules, Mapping) else {}
        for glob in self._globs:
            if not any(self._matches(name, glob) for name in names):
                raise ValueError(f"{glob!r} matches no tensor")

    @staticmethod
    def _matches(name: str, glob: str) -> bool:
        return name == glob or fnmatch.fnmatchcase(name, glob)

    def find(self, name: str, fits: Callable[[Any], bool]) -> Any:
        for glob, value in reversed(self._globs.items()):
            if self._matches(name, glob):
                return value
        return self._bare if self._bare is not None and fits(self._bare) else None


def _can_hold(format: Format, layout: Layout) -> bool:
    try:
        Layout(layout.shape, layout.dtype, format)
    except ValueError:
        return False
    return True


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
        part = self._archive._reader.get_slice(self._name, slices)
        dtype = self._archive._wanted(self._name)[1]
        return part.to(dtype=dtype)[tuple(rest)]


class Archive(Mapping[str, Tensor]):
    """An open file, as a lazy dict of tensors. `tfmt.load` makes one.

    Tensors are mapped copy-on-write: writing to one never changes the file. They stay valid after
    the archive is dropped and the file replaced or deleted.
    """

    def __init__(self, reader: _core.Reader, format: Any, dtype: Any) -> None:
        self._reader = reader
        self._names = reader.names()
        self._formats = _Rules(format, Format, self._names)
        self._dtypes = _Rules(dtype, DType, self._names)

    @property
    def metadata(self) -> dict[str, str]:
        return self._reader.metadata()

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        try:
            return isinstance(name, str) and self._reader.contains(name)
        except TypeError:  # It is not valid Unicode.
            return False

    def __getitem__(self, name: str) -> Tensor:
        return self.read(name, *self._wanted(name))

    def __repr__(self) -> str:
        return f"<tfmt.Archive of {len(self)} tensors>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Does nothing: the file is unmapped when the archive and its tensors are gone."""

    def _known(self, name: str) -> str:
        if name not in self:
            raise KeyError(name)
        return name

    def _wanted(self, name: str) -> tuple[Format | None, DType | None]:
        stored = self.describe(name)
        return (
            self._formats.find(name, lambda format: _can_hold(format, stored.layout)),
            self._dtypes.find(name, lambda _: stored.layout.dtype.is_float or stored.quantized),
        )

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
        if format is None and not (stored.pieces and copy is False):
            return self._reader.get_slice(name, []).to(dtype=dtype, copy=copy)
        wanted = (Format(format or "strided"), stored.layout.dtype if dtype is None else dtype)
        tensor, copied = self._reader.get_as(name, *wanted, copy is False)
        return tensor.copy() if copy and not copied else tensor

    def read_into(self, name: str, out: Any) -> None:
        """Reorders the tensor into `out`, an array of any layout and dtype."""
        self._reader.read_into(self._known(name), out)

    def get_slice(self, name: str) -> LazyTensor:
        """For reading a part, as in `archive.get_slice("embed")[1000:2000]`."""
        return LazyTensor(self, name)

    def prefetch(self, name: str) -> None:
        self._reader.prefetch(self._known(name))

    def verify(self, name: str | None = None) -> None:
        """Checks one tensor, or all, against the checksums. Raises DamagedFileError."""
        for each in self if name is None else [self._known(name)]:
            self._reader.verify(each)


def load(
    file: Path | bytes | bytearray | memoryview,
    format: str | Format | Mapping[str, str | Format] | None = None,
    dtype: Any = None,
    *,
    checksums: Checksums = "on_first_access",
    map: bool = True,
) -> Archive:
    """Opens a .tfmt, safetensors, npy or npz file, or the bytes of one. Nothing is read until used.

    `format` applies to the tensors that it can hold, and `dtype` to the floating-point and
    quantized ones. Either may be a dict by name or glob, in which the last match wins.
    """
    mode = checksum_mode(checksums)
    if isinstance(file, bytes | bytearray | memoryview):
        return Archive(_core.Reader.from_bytes(file, mode), format, dtype)
    return Archive(_core.Reader.open(file, mode, map), format, dtype)
