"""Doing and undoing the elementwise steps of a trace."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfmt._llama_cpp.records import Step

Array = NDArray[Any]


def apply(values: Array, steps: tuple[Step, ...]) -> Array:
    """Computes in f32, as the converter does. It skips rounding to narrower dtypes."""
    values = values.astype(np.float32)
    for name, number in steps:
        if name == "add":
            values = values + np.float32(number)
        elif name == "mul":
            values = values * np.float32(number)
        elif name != "round":
            values = -values if name == "neg" else np.exp(values)
    return values


def undo(values: Array, steps: tuple[Step, ...]) -> Array:
    """Gives f32, with NaN for a value that the steps cannot have made."""
    values = values.astype(np.float32)
    for name, number in reversed(steps):
        if name == "add":
            values = values - np.float32(number)
        elif name == "mul":
            values = values / np.float32(number)
        elif name != "round":
            with np.errstate(all="ignore"):
                values = -values if name == "neg" else np.log(values)
    return values
