"""Learning a format from the function that packs weights for a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfmt import _core
from tfmt._core import Format, Tensor


def _as_array(value: Any) -> Any:
    """Gives a NumPy array of records or of big-endian numbers as its bytes."""
    if isinstance(value, np.ndarray) and (value.dtype.names or not value.dtype.isnative):
        return np.frombuffer(value.tobytes(), np.uint8)
    if isinstance(value, bytes | bytearray | memoryview):
        return value if memoryview(value).itemsize > 1 else np.frombuffer(bytes(value), np.uint8)
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return value
    raise TypeError(f"it must return an array or a tuple of arrays, not {type(value).__name__}")


def learn(
    name: str,
    pack: Callable[[Tensor], Any],
    like: Any = "q4_0",
    multiple: Sequence[int] = (64, 128),
) -> Format:
    """Registers and returns the encoding whose planes have the bytes that `pack` returns.

    `pack` gets a matrix in `like`, which is an encoding or a dtype, and returns an array or a tuple
    of arrays, from NumPy or PyTorch. It is called some hundred times, with rows and columns that
    are multiples of `multiple`. If no description writes the same bytes, this raises ValueError,
    which names the bytes that it could not explain. docs/learning.md has more.
    """
    if not callable(pack):
        raise TypeError(f"pack must be a function, not {type(pack).__name__}")
    failure: Exception | None = None

    def arrays_or_error(weights: Tensor) -> list[Any] | str:
        nonlocal failure
        try:
            with np.errstate(all="ignore"):  # The probes have floats of all sizes.
                result = pack(weights)
            arrays = result if isinstance(result, tuple | list) else [result]
            return [_core.asarray(_as_array(array)) for array in arrays]
        except Exception as error:
            failure = error
            return f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()

    try:
        return _core.learn_format(name, arrays_or_error, like, multiple)
    except ValueError as error:
        raise error from failure
