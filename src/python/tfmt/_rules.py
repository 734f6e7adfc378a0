"""Arguments of conversions, in the form that the compiled modules read."""

import operator
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tfmt._core import DType, Format
from tfmt._metadata import Edit, RawPairs

Path = str | os.PathLike[str]
Globs = str | Sequence[str] | None
# The kinds of loss that are accepted, such as "overwrite".
Allow = str | Collection[str] | None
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
    imatrix: Path | None = None
    mix: Path | None = None
    size: int | str | None = None


class Output(NamedTuple):
    path: Path
    metadata: dict[str, str] | None
    shard_size: int | None
    progress: ProgressCallback | None
    typed_metadata: RawPairs | None = None
    allow: Sequence[str] = ()
    set: Sequence[Edit] = ()
    unset: Sequence[str] = ()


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


def checked_size(size: Any, what: str = "shard_size") -> int | None:
    if size is not None and not hasattr(size, "__index__"):
        raise TypeError(f"{what} must be a whole number of bytes, not {size!r}")
    return None if size is None else operator.index(size)


def rule_list(rules: Any, spell: Callable[[Any], str] = checked_text) -> RuleList:
    """From nothing, one rule, a list of rules, or a dict of values by glob."""
    if isinstance(rules, Mapping):
        return [(checked_text(glob), spell(value)) for glob, value in rules.items()]
    if isinstance(rules, list | tuple):
        return [rule for each in rules for rule in rule_list(each, spell)]
    return [] if rules is None else [spell(rules)]


def text_list(texts: str | Collection[str] | None, what: str = "a glob") -> list[str]:
    """From nothing, one text or several."""
    if not isinstance(texts, Collection | None):
        raise TypeError(f"{what} must be a str, not {texts!r}")
    return [
        checked_text(text, what) for text in ([texts] if isinstance(texts, str) else texts or ())
    ]


def allowed(allow: Allow) -> list[str]:
    return text_list(allow, "a kind of loss")


def _format_text(format: Any) -> str:
    return checked_text(format) if isinstance(format, str) else Format(format).name


def _dtype_text(dtype: Any) -> str:
    """Text is left for the library to read, but for the spellings that only NumPy knows."""
    if not isinstance(dtype, str):
        return DType(dtype).name
    try:
        return DType(dtype).name if "(" not in dtype else checked_text(dtype)
    except (TypeError, ValueError):
        return checked_text(dtype)


def make_rules(
    format: Any,
    dtype: Any,
    only: Globs,
    exclude: Globs,
    rename: Any,
    variant: Any = None,
    requantize: bool = False,
) -> Rules:
    if only is not None and not only:
        raise ValueError("'only' is empty, which would select no tensor")
    return Rules(
        rule_list(format, _format_text),
        rule_list(dtype, _dtype_text),
        rule_list(variant, _format_text),
        rule_list(rename),
        text_list(only),
        text_list(exclude),
        bool(requantize),
    )
