"""Telling the user of results that are likely unintended."""

import sys
import warnings


class ConversionWarning(UserWarning):
    """A cast in memory lost values, or a rule did something that is likely unintended."""

    __module__ = "tfmt"


def warn(messages: list[str]) -> None:
    """Issues each message at the first line that is outside the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("tfmt.", "collections.abc")
    ):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, ConversionWarning, stacklevel=level)
