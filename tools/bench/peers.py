"""Races tfmt against PyTorch on the benchmark's cases, in one process:  peers.py CASES.jsonl

Both run on one thread and on the same memory, and PyTorch writes into an existing tensor. Cases
that PyTorch cannot express are left out. A ratio is PyTorch's time over tfmt's.
"""

import importlib
import json
import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tfmt

torch: Any = importlib.import_module("torch")

DTYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "s8": torch.int8,
    "u8": torch.uint8,
}
REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax}
Contenders = tuple[Callable[[], object], Callable[[], object]]


def make_tensor(operand: dict[str, Any], shape: list[int]) -> Any:  # noqa: ANN401
    """Random values in the operand's layout, or None if PyTorch has no such tensor."""
    if operand["dtype"] not in DTYPES or operand.keys() - {"dtype", "format", "shape"}:
        return None
    try:
        layout = tfmt.Layout(operand.get("shape", shape), operand["dtype"], operand["format"])
        tfmt.empty(layout).__dlpack__(max_version=(1, 1), copy=False)
    except (ValueError, BufferError):  # The format is a plug-in's, or it has blocks.
        return None
    tensor = torch.empty_strided(layout.shape, layout.strides, dtype=DTYPES[operand["dtype"]])
    return tensor.copy_(torch.rand(layout.shape) * 8 - 4 * tensor.is_signed())


def contenders(case: dict[str, Any]) -> Contenders | None:
    theirs = [make_tensor(each, case["shape"]) for each in (*case["inputs"], case["output"])]
    if any(each is None for each in theirs):
        return None
    ours = [tfmt.asarray(each) for each in theirs]
    op = case["op"]
    if op == "reorder":
        return lambda: tfmt.copyto(ours[1], ours[0]), lambda: theirs[1].copy_(theirs[0])
    if op in REDUCTIONS:
        axes, reduce = case["axes"], getattr(tfmt, op)
        return (
            lambda: reduce(ours[0], axes, keepdims=True),
            lambda: REDUCTIONS[op](theirs[0], axes, keepdim=True, out=theirs[1]),
        )
    if op in ("add", "exp", "tanh", "sigmoid"):
        own, peer = getattr(tfmt, op), getattr(torch, op)
        return lambda: own(*ours[:-1], out=ours[-1]), lambda: peer(*theirs[:-1], out=theirs[-1])
    return None


def race(pair: Contenders, calls: int) -> float:
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(7):
        for contender, own in zip(pair, times, strict=True):
            start = time.perf_counter()
            for _ in range(calls):
                contender()
            own.append(time.perf_counter() - start)
    return statistics.median(times[1]) / statistics.median(times[0])


def main() -> None:
    torch.set_num_threads(1)
    tfmt.set_thread_count(1)
    families = defaultdict(list)
    for line in Path(sys.argv[1]).read_text().splitlines():
        case = json.loads(line)
        elements = math.prod(case["shape"])
        if elements >= 10_000 and (pair := contenders(case)):
            ratio = race(pair, 1 + 4_000_000 // elements)
            families[case.get("family", case["op"])].append(ratio)
            print(f"{ratio:6.2f}  {case['name']}")
    for family, ratios in families.items():
        print(f"{family}: mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
