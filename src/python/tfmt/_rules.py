"""Arguments of conversions, in the form that the compiled modules read."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tfmt._core import DType, Format
from tfmt._metadata import RawPairs

Path = str | os.PathLike[str]
Globs = str | Sequence[str] | None
# It is given the bytes done and the bytes in all. An exception from it cancels the work.
ProgressCallback = Callable[[int, int], object]
RuleList = list[str | tuple[str, str]]


class Rules(NamedTuple):
    formats: RuleList
    dtypes: RuleList
    variants: RuleList
    renames: RuleList
    only: list[str]
    exclude: list[str]
    requantize: bool = False


class Output(NamedTuple):
    path: Path
    metadata: dict[str, str] | None
    shard_size: int | None
    progress: ProgressCallback | None
    drop_attributes: bool = False
    typed_metadata: RawPairs | None = None


def checked_text(text: Any, what: str = "a glob or a rule") -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {text!r}")
    text.encode()  # Raises for half a surrogate pair, and says where it is.
    return text


def checked_metadata(metadata: Mapping[str, str] | None) -> dict[str, str]:
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(
                f"metadata must map str to str, not {key!r} to {type(value).__name__}; "
                "typed_metadata takes numbers and lists"
            )
        (key + value).encode()
    return dict(metadata or {})


def checked_size(shard_size: Any) -> int | None:
    if shard_size is not None and not hasattr(shard_size, "__index__"):
        raise TypeError(f"shard_size must be a whole number of bytes, not {shard_size!r}")
    return None if shard_size is None else operator.index(shard_size)


def rule_list(rules: Any, spell: Callable[[Any], str] = checked_text) -> RuleList:
    """From nothing, one rule, a list of rules, or a dict of values by glob."""
    if isinstance(rules, Mapping):
        return [(checked_text(glob), spell(value)) for glob, value in rules.items()]
    if isinstance(rules, list | tuple):
        return [rule for each in rules for rule in rule_list(each, spell)]
    return [] if rules is None else [spell(rules)]


def _glob_list(globs: Globs) -> list[str]:
    return [checked_text(glob) for glob in ([globs] if isinstance(globs, str) else globs or ())]


def _format_text(format: Any) -> str:
    return checked_text(format) if isinstance(format, str) else Format(format).name


def dtype_text(dtype: Any) -> str:
    """Text is left for the library to read, as on the command line."""
    return checked_text(dtype) if isinstance(dtype, str) else DType(dtype).name


def numpy_dtype_text(dtype: Any) -> str:
    """The same, but a plain name is read as `tfmt.DType` reads it, which knows NumPy's too."""
    rule = isinstance(dtype, str) and (
        "(" in dtype or "=" in dtype[1:] or dtype.strip().lower() == "keep"
    )
    return checked_text(dtype) if rule else DType(dtype).name


def make_rules(
    format: Any,
    dtype: Any,
    only: Globs,
    exclude: Globs,
    rename: Any,
    variant: Any = None,
    spell_dtype: Callable[[Any], str] = numpy_dtype_text,
    requantize: bool = False,
) -> Rules:
    if only is not None and not only:
        raise ValueError("'only' is empty, which would select no tensor")
    return Rules(
        rule_list(format, _format_text),
        rule_list(dtype, spell_dtype),
        rule_list(variant, _format_text),
        rule_list(rename),
        _glob_list(only),
        _glob_list(exclude),
        bool(requantize),
    )
