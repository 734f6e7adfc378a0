"""Typed metadata, between Python's values and the form that the compiled module reads."""

from collections.abc import Mapping
from typing import Any

# GGUF's number for the type of the items, whether the value is an array, and the items.
RawValue = tuple[int, bool, Any]
RawPairs = list[tuple[str, RawValue]]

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


def to_raw_pairs(metadata: Mapping[str, Any] | None) -> RawPairs | None:
    if metadata is None:
        return None
    for key in metadata:
        if not isinstance(key, str):
            raise TypeError(f"a key of metadata must be a str, not {key!r}")
        key.encode()
    return [(key, _to_raw(key, value)) for key, value in metadata.items()]
