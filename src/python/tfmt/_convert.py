"""Converting, comparing and packing whole files, as the command line does."""

from collections.abc import Mapping
from typing import Any

from tfmt import _core, _warnings
from tfmt._metadata import to_raw_pairs
from tfmt._records import Difference, DiffReport, PackReport
from tfmt._rules import (
    Globs,
    Output,
    Path,
    ProgressCallback,
    checked_metadata,
    checked_size,
    dtype_text,
    make_rules,
    rule_list,
)


def _open(path: Path, map: bool) -> _core.Reader:
    reader = _core.Reader.open(path, 0, map, False)
    _warnings.warn(reader.notes())
    return reader


def convert(
    input: Path,
    output: Path,
    *,
    format: Any = None,
    dtype: Any = None,
    variant: Any = None,
    only: Globs = None,
    exclude: Globs = None,
    rename: Any = None,
    metadata: Mapping[str, str] | None = None,
    typed_metadata: Mapping[str, Any] | None = None,
    requantize: bool = False,
    drop_attributes: bool = False,
    shard_size: int | None = None,
    map: bool = True,
    progress: ProgressCallback | None = None,
) -> None:
    """Writes the file `input` to `output`, whose extension gives its type, one tensor at a time.

    `format`, `dtype`, `variant` and `rename` each take a rule such as "fc.*=s8(axis=0)", a list of
    rules, or a dict of values by glob. Lost values are reported by a ConversionWarning, before the
    output is replaced. `progress` is called with the bytes done and the bytes in all.
    `requantize` lets values change where one encoding cannot hold those of another exactly.
    `metadata` or `typed_metadata` takes the place of the input's. A str that ends in "/" names a
    model's folder.
    """
    rules = make_rules(format, dtype, only, exclude, rename, variant, dtype_text, requantize)
    new_metadata = None if metadata is None else checked_metadata(metadata)
    _core.convert_file(
        _open(input, map),
        rules,
        Output(
            output,
            new_metadata,
            checked_size(shard_size),
            progress,
            bool(drop_attributes),
            to_raw_pairs(typed_metadata),
        ),
    )


def diff(
    a: Path,
    b: Path,
    *,
    tolerance: float | None = None,
    only: Globs = None,
    exclude: Globs = None,
    rename: Any = None,
    map: bool = True,
    progress: ProgressCallback | None = None,
) -> DiffReport:
    """Compares two files by value, whatever their types and layouts. `a` is the reference.

    With `tolerance`, tensors whose relative RMS error is at most that count as equal. Repeat the
    `only`, `exclude` and `rename` of the conversion that made `b`.
    """
    rules = make_rules(None, None, only, exclude, rename)
    differences, tolerated, metadata_equal = _core.diff_files(
        _open(a, map), _open(b, map), rules, tolerance, progress
    )
    return DiffReport(
        [Difference(*each) for each in differences],
        [Difference(*each) for each in tolerated],
        metadata_equal,
    )


def pack(
    input: Path,
    output: Path,
    target: str = "onednn",
    *,
    op: Any = None,
    add: bool = False,
    shard_size: int | None = None,
    map: bool = True,
    progress: ProgressCallback | None = None,
) -> PackReport:
    """Writes `input` to the .tfmt file `output`, with its weights as a library's kernels read them.

    `target` is "onednn", or "onednn:ISA" to cap the instruction set, which oneDNN allows once in a
    process. `op` holds rules that tell oneDNN what tensors are for, such as
    "fc.*=matmul(rows=128)". `target` may also be "ggml" for this CPU, or "ggml:ISA" for any.
    `add` keeps the variants that `input` has.
    """
    library, capped, isa = target.partition(":")
    place = Output(output, None, checked_size(shard_size), progress)
    if library.strip().lower() == "ggml":
        return PackReport(*_core.pack_for_ggml(_open(input, map), isa, bool(add), place))
    if library.strip().lower() != "onednn":
        raise ValueError(f"{target!r} is not onednn or onednn:ISA, nor ggml or ggml:ISA")
    from tfmt import _onednn  # It loads oneDNN, which most programs never need.

    if capped:
        _onednn.set_isa(isa)
    return PackReport(*_onednn.pack_file(_open(input, map), rule_list(op), bool(add), place))
