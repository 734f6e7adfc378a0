"""Converting, comparing and packing whole files, as the command line does."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfmt import _core, _warnings
from tfmt._metadata import edit_list, to_raw_pairs
from tfmt._records import ConversionPlan, Difference, DiffReport, PackReport, PlannedTensor
from tfmt._rules import (
    Allow,
    Globs,
    Output,
    Path,
    ProgressCallback,
    allowed,
    checked_metadata,
    checked_size,
    make_rules,
    rule_list,
    text_list,
)

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from tfmt._llama_cpp.records import Derivation


def open_input(path: Path, map: bool = False) -> _core.Reader:
    """Opens the input of a conversion. The command line calls this for URLs."""
    return _core.Reader.open(path, 0, map, False, [])


def _open(path: Path, map: bool) -> _core.Reader:
    reader = open_input(path, map)
    _warnings.warn(reader.notes())
    return reader


def _derivation(
    reader: _core.Reader,
    input: Path,
    output: Path,
    llama_cpp: Path | None,
    config: Path | None,
    allow: Allow,
    exclude: list[str],
    has_rules_for_codes: bool,
) -> "Derivation":
    """Without `has_rules_for_codes`, weights that GGUF cannot hold exactly are an error."""
    from tfmt._llama_cpp import derivation

    llama_cpp, config = (path if path is None else os.fspath(path) for path in (llama_cpp, config))
    paths = os.fspath(input), os.fspath(output), llama_cpp, config
    kinds = [kind.strip().lower() for kind in allowed(allow)]
    return derivation(reader, *paths, kinds, exclude, has_rules_for_codes)


def follow_converter(reader: _core.Reader, *arguments: Any) -> _core.Reader:
    """The input as llama.cpp's converter, or the way back, makes it. The command calls this."""
    return _core.derive(reader, _derivation(reader, *arguments))


def convert(
    input: Path,
    output: Path,
    *,
    format: Any = None,
    dtype: Any = None,
    variant: Any = None,
    define: Path | Sequence[Path] = (),
    mix: Path | None = None,
    size: int | str | None = None,
    imatrix: Path | None = None,
    only: Globs = None,
    exclude: Globs = None,
    rename: Any = None,
    metadata: Mapping[str, str] | None = None,
    typed_metadata: Mapping[str, Any] | None = None,
    set: str | Sequence[str] | Mapping[str, Any] | None = None,
    unset: str | Sequence[str] | None = None,
    allow: Allow = None,
    llama_cpp: Path | None = None,
    config: Path | None = None,
    dry_run: bool = False,
    requantize: bool = False,
    drop_attributes: bool = False,
    shard_size: int | None = None,
    map: bool = True,
    progress: ProgressCallback | None = None,
    executor: "Executor | None" = None,
) -> ConversionPlan | None:
    """Writes the file `input` to `output`, whose extension gives its type.

    `format`, `dtype`, `variant` and `rename` each take a rule such as "fc.*=s8(axis=0)", a list of
    rules, or a dict of values by glob. A loss is a ValueError, unless `allow` names its kind. A
    ConversionWarning counts the tensors that the rules skip. `requantize` lets values change where
    one encoding cannot hold those of another exactly. `define` names text files that describe
    encodings, each of which is registered under its file's stem.

    `mix` gives each tensor the type that it has in a preset of llama.cpp's, such as "Q4_K_M", or in
    a GGUF file. `size`, in bytes or as in "4.5GB", chooses the types that lose least within it.
    `imatrix` names an importance matrix, which weighs each column's error.

    `metadata` or `typed_metadata` takes the place of the input's, and `set` and `unset` edit it.
    `progress` is called with the bytes done and the bytes in all. A str that ends in "/" names a
    model's folder. With `dry_run` nothing is written, and the result says what would be.

    `llama_cpp` is your copy of llama.cpp, by default the variable TFMT_LLAMA_CPP. Its converter is
    followed from a model's folder to a GGUF file, or back. `config` is the folder that gives the
    way back its config and tokenizer.

    `input` may be a URL, such as "hf://ORG/MODEL". With an `executor`, its workers write the parts
    of `output`, which must be on a file system that they share.
    """
    for path in [define] if isinstance(define, str | os.PathLike) else define:
        _core.define_encoding(path)
    rules = make_rules(format, dtype, only, exclude, rename, variant, requantize)
    size = size if isinstance(size, str) else checked_size(size, "size")
    rules = rules._replace(imatrix=imatrix, mix=mix, size=size)
    reader = _open(input, map)
    derived = None
    has_default = os.environ.get("TFMT_LLAMA_CPP") and _core.way_of_conversion(reader, output)
    if llama_cpp is not None or config is not None or has_default:
        has_rules = any((requantize, rules.dtypes, rules.only, rules.exclude))
        derived = _derivation(
            reader, input, output, llama_cpp, config, allow, rules.exclude, has_rules
        )
        reader = _core.derive(reader, derived)
        _warnings.warn(reader.notes())
    place = Output(
        output,
        None if metadata is None else checked_metadata(metadata),
        checked_size(shard_size),
        progress,
        None if typed_metadata is None else to_raw_pairs(typed_metadata, reader.typed_metadata()),
        allowed(allow) + ["attributes"] * bool(drop_attributes),
        edit_list(set),
        text_list(unset, "a key"),
    )
    if executor is not None and not dry_run:
        from tfmt import _workers

        _workers.convert(executor, reader, _workers.Input.of(input, map), derived, rules, place)
        return None
    if not dry_run:
        _core.convert_file(reader, rules, place)
        return None
    tensors, left_out, total_bytes, notes = _core.plan_file(reader, rules, place)
    return ConversionPlan([PlannedTensor(*each) for each in tensors], left_out, total_bytes, notes)


def diff(
    a: Path,
    b: Path,
    *,
    tolerance: float | None = None,
    tensors_only: bool = False,
    imatrix: Path | None = None,
    only: Globs = None,
    exclude: Globs = None,
    rename: Any = None,
    map: bool = True,
    progress: ProgressCallback | None = None,
) -> DiffReport:
    """Compares two files by value, whatever their types and layouts. `a` is the reference.

    With `tolerance`, tensors whose relative RMS error is at most that count as equal. Repeat the
    `only`, `exclude` and `rename` of the conversion that made `b`. Keys of the metadata and of
    folders' configs count if both sides have them, unless `tensors_only` is set. With the
    importance matrix `imatrix`, the tensors that cost the model most come first.
    """
    rules = make_rules(None, None, only, exclude, rename)._replace(imatrix=imatrix)
    differences, tolerated, metadata_equal = _core.diff_files(
        _open(a, map), _open(b, map), rules, tolerance, bool(tensors_only), progress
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
    scale_dtype: Any = None,
    add: bool = False,
    shard_size: int | None = None,
    map: bool = True,
    progress: ProgressCallback | None = None,
) -> PackReport:
    """Writes `input` to the .tfmt file `output`, with its weights as a library's kernels read them.

    `target` is "onednn", or "onednn:ISA" to cap the instruction set, which oneDNN allows once in a
    process. `op` holds rules that tell oneDNN what tensors are for, such as
    "fc.*=matmul(rows=128)". `target` may also be "ggml" or "torch" for this CPU, or either with
    ":ISA" for any. For "torch", `scale_dtype` must be the dtype of the activations, by default f32.
    `add` keeps the variants that `input` has.
    """
    library, capped, isa = target.partition(":")
    place = Output(output, None, checked_size(shard_size), progress)
    library = library.strip().lower()
    if op and library in ("ggml", "torch"):
        raise ValueError("op is only for onednn")
    if library == "torch":
        scales = "f32" if scale_dtype is None else scale_dtype
        return PackReport(*_core.pack_for_torch(_open(input, map), isa, scales, bool(add), place))
    if scale_dtype is not None:
        raise ValueError("scale_dtype is only for torch")
    if library == "ggml":
        return PackReport(*_core.pack_for_ggml(_open(input, map), isa, bool(add), place))
    if library != "onednn":
        raise ValueError(
            f"{target!r} is not onednn or onednn:ISA, nor ggml or torch, with or without an ISA"
        )
    from tfmt import _onednn  # It loads oneDNN, which most programs never need.

    if capped:
        _onednn.set_isa(isa)
    return PackReport(*_onednn.pack_file(_open(input, map), rule_list(op), bool(add), place))
