"""The headers of the temporary safetensors files, which get their values later or never."""

import json
import math

from tfmt import _core
from tfmt._llama_cpp.records import Source


def safetensors_dtype(dtype: str) -> str:
    return dtype.upper().replace("S", "I").replace("F8", "F8_")


def safetensors_header(tensors: dict[str, Source]) -> bytes:
    entries, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * _core.DType(dtype).dtype.itemsize
        entry = {"dtype": safetensors_dtype(dtype), "shape": shape, "data_offsets": [start, end]}
        entries[name] = entry
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
