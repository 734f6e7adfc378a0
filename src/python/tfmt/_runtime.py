"""Loads the Python environment's own C++ runtime, before the compiled modules load the system's.

A process has only one libstdc++. conda's packages need the one in their environment, which is often
newer than the system's, so they would fail to import after tfmt.
"""

import ctypes
import re
import sys
from pathlib import Path


def _version(file_name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", file_name)]


def _preload() -> None:
    own = Path(sys.base_prefix, "lib", "libstdc++.so.6")
    if own.exists():
        needed = Path(__file__).with_name("_runtime.txt").read_text()
        if _version(own.resolve().name) >= _version(needed):
            ctypes.CDLL(str(own))


_preload()
