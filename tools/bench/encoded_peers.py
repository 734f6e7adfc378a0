"""Races tfmt against ggml's C and the gguf package:  encoded_peers.py CONDA_PREFIX

The prefix has conda-forge's llama.cpp. All run on one thread, on 1,024 by 4,096 values. A ratio is
the peer's time over tfmt's. ggml and tfmt decode into an existing array.
"""

import functools
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import tfmt

DECODED = ("q4_0", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "iq4_xs", "mxfp4")
QUANTIZED = ("q4_0", "q8_0", "q4_k", "q6_k")


def race(label: str, ours: Callable[[], object], peers: dict[str, Callable[[], object]]) -> None:
    times: dict[str, list[float]] = {}
    for _ in range(5):
        for name, contender in {"tfmt": ours, **peers}.items():
            contender()  # So that none finds the cache as another left it.
            start = time.perf_counter()
            contender()
            times.setdefault(name, []).append(time.perf_counter() - start)
    own = statistics.median(times["tfmt"])
    ratios = (f"{name} {statistics.median(times[name]) / own:.1f}x" for name in peers)
    print(f"{label}: {own * 1e3:.2f} ms;", ", ".join(ratios))


def main() -> None:
    sys.path.append(str(Path(__file__).parents[2] / "tests/encodings"))
    ggml: Any = importlib.import_module("ggml_library").Ggml(sys.argv[1])
    tfmt.set_thread_count(1)
    values = np.random.default_rng(0).standard_normal((1024, 4096), np.float32)
    out = np.empty_like(values)
    call = functools.partial
    for name in DECODED:
        encoded, kind = tfmt.asarray(values).to(name), gguf.GGMLQuantizationType[name.upper()]
        data = np.frombuffer(encoded.raw(), np.uint8).reshape(len(values), -1)
        peers: dict[str, Callable[[], object]] = {
            "ggml": call(ggml.decode, name, data, out),
            "gguf": call(gguf.dequantize, data, kind),
        }
        race(f"decode {name}", call(tfmt.copyto, out, encoded), peers)
        if name not in QUANTIZED:
            continue
        peers = {"ggml": call(ggml.quantize, name, values)}
        if not name.endswith("_k"):
            peers["gguf"] = call(gguf.quantize, values, kind)
        race(f"quantize {name}", call(tfmt.asarray(values).to, name), peers)


if __name__ == "__main__":
    main()
