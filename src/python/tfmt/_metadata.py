"""Typed metadata, between Python's values and the form that the compiled module reads."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

# GGUF's number for the type of the items, whether the value is an array, and the items.
RawValue = tuple[int, bool, Any]
RawPairs = list[tuple[str, RawValue]]
# "KEY=VALUE", or a key, the text of its value, and a type or "".
Edit = str | tuple[str, str, str]

_DTYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "b1", None, None, "u8", "i8", "f8")
_BOOL, _TEXT, _ARRAY = 7, 8, 9


def _from_raw(value: RawValue) -> Any:
    import numpy as np

    kind, is_array, items = value
    if kind == _ARRAY:
        return [_from_raw(item) for item in items]
    if kind == _TEXT:
        items = [item.decode(errors="surrogateescape") for item in items]
    elif kind == _BOOL:
        items = np.array(items, bool) if is_array else items
    else:
        items = np.frombuffer(items, _DTYPES[kind]).copy()
    return items if is_array else items[0]


def _to_raw(key: str, value: Any) -> RawValue:
    import numpy as np

    is_list = isinstance(value, list | tuple)
    items = list(value) if is_list else [value]
    if all(isinstance(item, str | bytes) for item in items):
        texts = [t.encode(errors="surrogateescape") if isinstance(t, str) else t for t in items]
        return _TEXT, is_list, texts
    if is_list and all(isinstance(item, list | tuple | np.ndarray) for item in items):
        return _ARRAY, True, [_to_raw(key, item) for item in items]
    array = np.asarray(value)
    code = f"{array.dtype.kind}{array.dtype.itemsize}"
    if code not in _DTYPES:
        raise TypeError(f"metadata {key!r} is {array.dtype}, for which GGUF has no type")
    if array.ndim > 1:
        return _to_raw(key, list(array))
    numbers = array.reshape(-1).tolist() if code == "b1" else array.astype(code).tobytes()
    return _DTYPES.index(code), array.ndim == 1, numbers


def from_raw_pairs(pairs: RawPairs) -> dict[str, Any]:
    return {key: _from_raw(value) for key, value in pairs}


def _is_plain_number(value: Any) -> bool:
    """Whether it is a number, or a list of numbers, with no width of its own."""
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(type(item) in (int, float) for item in items)


def _sized(key: str, value: Any, old: RawValue | None, for_llama_cpp: bool) -> Any:
    """Gives Python's numbers the type that the key had, or else one that llama.cpp reads."""
    import numpy as np

    if not _is_plain_number(value):
        return value
    array = np.asarray(value)
    dtype = old and _DTYPES[old[0]]
    if not dtype and for_llama_cpp:
        dtype = "f4" if array.dtype.kind == "f" else "i4" if array.ndim else "u4"
    if not dtype:
        return value
    with np.errstate(all="ignore"):
        sized = array.astype(dtype)
    if np.any(np.isfinite(sized) != np.isfinite(array) if dtype[0] == "f" else sized != array):
        raise ValueError(
            f"metadata {key!r} is {sized.dtype}, which cannot hold {value!r}; "
            "a NumPy value gives it another type"
        )
    return sized


def to_raw_pairs(
    metadata: Mapping[str, Any] | None, before: Sequence[tuple[str, RawValue]] = ()
) -> RawPairs | None:
    """`before` is the metadata that `metadata` takes the place of."""
    if metadata is None:
        return None
    for key in metadata:
        if not isinstance(key, str):
            raise TypeError(f"a key of metadata must be a str, not {key!r}")
        key.encode()
    old = dict(before)
    architecture = metadata.get("general.architecture")
    prefixes = (f"{architecture}.", "tokenizer.ggml.", "general.") if architecture else ()
    return [
        (key, _to_raw(key, _sized(key, value, old.get(key), key.startswith(prefixes))))
        for key, value in metadata.items()
    ]


def _edit(key: str, value: Any) -> Edit:
    import numpy as np

    if isinstance(value, os.PathLike):
        return f"{key}=@{os.fspath(value)}"
    if isinstance(value, str):
        return key, value, ""
    if not isinstance(value, np.generic | np.ndarray):
        return key, json.dumps(value), ""
    kind = {"i": "s", "b": "bool"}.get(value.dtype.kind, value.dtype.kind)
    bits = "" if kind == "bool" else value.dtype.itemsize * 8
    return key, json.dumps(value.tolist()), f"{kind}{bits}{'[]' * value.ndim}"


def edit_list(edits: str | Sequence[str] | Mapping[str, Any] | None) -> list[Edit]:
    """From nothing, one "KEY=VALUE", a list of those, or a dict of values by key."""
    if isinstance(edits, Mapping):
        return [_edit(key, value) for key, value in edits.items()]
    return [edits] if isinstance(edits, str) else list(edits or ())
