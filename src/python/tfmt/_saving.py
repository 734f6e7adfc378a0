"""Saving."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from tfmt import _core
from tfmt._core import Format, Layout, Quantization, Tensor
from tfmt._files import Archive, load
from tfmt._metadata import to_raw_pairs
from tfmt._rules import (
    Allow,
    Globs,
    Output,
    Path,
    ProgressCallback,
    Rules,
    allowed,
    checked_metadata,
    checked_size,
    checked_text,
    make_rules,
)


def _named_tensor(name: str, value: Any) -> tuple[str, Tensor]:
    try:
        return checked_text(name, "a tensor's name"), _core.asarray(value)
    except (TypeError, ValueError, BufferError) as error:
        error.add_note(f"while saving the tensor {name!r}")
        raise


class ArchiveWriter:
    """Writes a file one tensor at a time. The path's extension gives its type, as for `save`.

    The file appears, whole, when the `with` block ends without an error, or on `commit()`.
    """

    def __init__(
        self,
        path: Path,
        metadata: Mapping[str, str] | None = None,
        *,
        shard_size: int | None = None,
        typed_metadata: Mapping[str, Any] | None = None,
        allow: Allow = None,
    ) -> None:
        if metadata and typed_metadata is not None:
            raise ValueError("give metadata or typed metadata, not both")
        self._writer = _core.Writer.create(
            path, checked_metadata(metadata), checked_size(shard_size), allowed(allow)
        )
        if (pairs := to_raw_pairs(typed_metadata)) is not None:
            self._writer.set_typed_metadata(pairs)
        self._holds_layouts = _core.holds_layouts(path)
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
            keeps_format = (
                self._holds_layouts and source.layout.is_contiguous and not source.layout.is_encoded
            )
            formats = [source.format if keeps_format else "strided"]
        if dtype is None:
            dtype = "f32" if any(Format(f).encoding for f in formats) else source.dtype
        layouts = [Layout(source.shape, dtype, f) for f in formats]
        self._writer.add(name, source, layouts, quantization)

    def commit(self) -> None:
        """Finishes the file, and puts it in place of any that had its path."""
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


def _write_one_by_one(
    writer: ArchiveWriter,
    tensors: Mapping[str, Any],
    wanted: Callable[[str, Tensor], bool] = lambda *_: True,
) -> None:
    """Saves a mapping that may make each value when it is asked for it, and holds one at a time."""
    held = []
    with writer:
        for name in tensors:
            value, fresh = tensors[name], object()
            stays_in_memory = sys.getrefcount(value) > sys.getrefcount(fresh)
            tensor = _named_tensor(name, value)[1]
            if wanted(name, tensor):
                writer.add(name, tensor)
            if stays_in_memory:
                held.append(tensor)  # Only a tensor that is still held is tied to later ones.
            del value, tensor


def _save_by_way_of_a_file(tensors: Mapping[str, Any], rules: Rules, output: Output) -> None:
    """Rules need to know all tensors first, so those of a lazy mapping wait in a file.

    A tensor that is mapped from a file already is used as it is, since the output may be that file.
    """
    mapped: dict[str, Tensor] = {}

    def waits(name: str, tensor: Tensor) -> bool:
        if os.path.exists(output.path) and _core.is_mapped_from_file(tensor):
            mapped[name] = tensor
        return name not in mapped

    beside = os.path.dirname(os.path.abspath(output.path))
    with tempfile.TemporaryDirectory(".tfmt", ".", beside) as folder:
        path = os.path.join(folder, "tensors.tfmt")
        _write_one_by_one(ArchiveWriter(path), tensors, waits)
        ready = dict(load(path)) | mapped
        _core.convert_tensors([(name, ready[name]) for name in tensors], rules, output)


def save(
    path: Path,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, str] | None = None,
    *,
    typed_metadata: Mapping[str, Any] | None = None,
    shard_size: int | None = None,
    format: Any = None,
    dtype: Any = None,
    only: Globs = None,
    exclude: Globs = None,
    rename: Any = None,
    requantize: bool = False,
    allow: Allow = None,
    progress: ProgressCallback | None = None,
) -> None:
    """Saves atomically and a few tensors at a time, keeping layouts and storing tied tensors once.

    A path that ends in .safetensors, .npy, .npz or .gguf gives that type of file, and a str that
    ends in "/" a model's folder. `typed_metadata` takes the place of `metadata`, and may also hold
    numbers and lists. With neither, an archive from `load` keeps its own. The rules, `allow` and
    `progress` are those of `tfmt.convert`.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"save takes a path and then a dict of tensors, not {type(tensors).__name__}"
        )
    rules = make_rules(format, dtype, only, exclude, rename, requantize=requantize)
    archive = tensors if type(tensors) is Archive else None
    before = archive._reader.typed_metadata() if archive and typed_metadata is not None else []
    output = Output(
        path,
        checked_metadata(metadata)
        if metadata or (metadata is not None and typed_metadata is None)
        else None,
        checked_size(shard_size),
        progress,
        to_raw_pairs(typed_metadata, before),
        allowed(allow),
    )
    if archive is not None:
        archive._converted.save(rules, output)
    elif isinstance(tensors, dict):
        named = [_named_tensor(name, value) for name, value in tensors.items()]
        _core.convert_tensors(named, rules, output)
    elif progress is None and not any(rules):
        writer = ArchiveWriter(
            path, metadata, shard_size=shard_size, typed_metadata=typed_metadata, allow=allow
        )
        _write_one_by_one(writer, tensors)
    else:
        _save_by_way_of_a_file(tensors, rules, output)
