"""Turns runs of `tfmt_bench --json` into tables and a chart. See docs/performance.md.

report.py RUN.jsonl... [--cases CASES.jsonl] [--chart OUT.svg]

With --cases, NumPy and PyTorch (if installed) are timed on the plain-layout cases, as ratios to a
copy in this process.
"""

import argparse
import html
import importlib
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ORDERS = {"nchw": "abcd", "nhwc": "acdb", "oihw": "abcd", "hwio": "cdba", "ab": "ab", "ba": "ba"}
NUMPY_TYPES = {"f32": "f4", "s8": "i1", "u8": "u1"}
IMAGE = "image2d(axis=2,pitch_bytes=64,tag=nhCw4c)"


@dataclass
class Row:
    """Medians over the runs. `onednn` is its time over ours, if it has a tuned path."""

    name: str
    traffic: int
    of_copy: float
    onednn: float | None


def read_rows(paths: list[Path]) -> list[Row]:
    runs = defaultdict(list)
    for path in paths:
        for line in path.read_text().splitlines():
            result = json.loads(line)
            runs[result["name"]].append(result)

    def ratio(results: list[dict[str, Any]], above: str, below: str) -> float:
        pairs = [(each[f"{above}_seconds"], each[f"{below}_seconds"]) for each in results]
        return float(statistics.median(a / b for a, b in pairs if a is not None))

    rows = []
    for name, results in runs.items():
        traffic = results[0]["traffic_bytes"]
        tuned = results[0]["onednn_seconds"] is not None and (
            traffic < 1e5 or ratio(results, "onednn", "copy") <= 50
        )
        rival = ratio(results, "onednn", "tfmt") if tuned else None
        rows.append(Row(name, traffic, ratio(results, "copy", "tfmt"), rival))
    return rows


def race(contenders: list[Callable[[], object]], calls: int) -> list[float]:
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(5):
        for contender, own in zip(contenders, times, strict=True):
            start = time.perf_counter()
            for _ in range(calls):
                contender()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def peer_fractions(case: dict[str, Any], torch: Any) -> list[float]:  # noqa: ANN401
    """NumPy's and PyTorch's fractions of a copy, writing into an existing array."""
    operands = [*case["inputs"], case["output"]]
    if any(o["format"] not in ORDERS or o["dtype"] not in NUMPY_TYPES for o in operands):
        return []
    arrays = []
    for operand in operands:
        order = [ord(letter) - ord("a") for letter in ORDERS[operand["format"]]]
        stored = np.ones([case["shape"][axis] for axis in order], NUMPY_TYPES[operand["dtype"]])
        arrays.append(stored.transpose(np.argsort(order)))
    halves = np.ones((2, sum(array.nbytes for array in arrays) // 2), np.uint8)
    adds = case["op"] == "add"
    contenders: list[Callable[[], object]] = [
        lambda: np.copyto(halves[0], halves[1]),
        lambda: np.add(*arrays) if adds else np.copyto(arrays[1], arrays[0], "unsafe"),
    ]
    if torch is not None:
        t = [torch.from_numpy(array) for array in arrays]
        contenders.append(lambda: torch.add(t[0], t[1], out=t[2]) if adds else t[1].copy_(t[0]))
    copy, *peers = race(contenders, 1 + 20_000_000 // (halves.nbytes + 100_000))
    return [copy / seconds for seconds in peers]


def time_peers(path: Path) -> dict[str, list[float]]:
    try:
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)
    except ImportError:
        torch = None
    cases = [json.loads(line) for line in path.read_text().splitlines()]
    return {case["name"]: peer_fractions(case, torch) for case in cases}


def print_summary(rows: list[Row]) -> None:
    groups = {
        "against oneDNN, tuned cases": [row.onednn for row in rows if row.onednn],
        "of copy, 32 MB or more": [row.of_copy for row in rows if row.traffic >= 32e6],
        "of copy, 100 kB to 32 MB": [row.of_copy for row in rows if 1e5 <= row.traffic < 32e6],
        "of copy, all": [row.of_copy for row in rows],
    }
    for label, values in groups.items():
        if values:
            mean, tenth = statistics.geometric_mean(values), sorted(values)[len(values) // 10]
            print(f"{label}: mean {mean:.2f}, 9 in 10 from {tenth:.2f}, least {min(values):.2f}")


def print_table(rows: list[Row], peers: dict[str, list[float]]) -> None:
    print("| case | MB | tfmt | oneDNN | NumPy | PyTorch |\n|---|--:|--:|--:|--:|--:|")
    for row in rows:
        others = [f"{value:.2f}" for value in peers.get(row.name, [])] + ["", ""]
        onednn = f"{row.of_copy / row.onednn:.2f}" if row.onednn else "scalar"
        cells = [f"{row.traffic / 1e6:.1f}", f"{row.of_copy:.2f}", onednn, *others[:2]]
        print(f"| {row.name.replace(IMAGE, 'image')} | {' | '.join(cells)} |")


def chart(rows: list[Row]) -> str:
    left, unit, top, pitch = 330, 280, 44, 14
    height = top + pitch * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="790" height="{height}" '
        'font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="16">fraction of a copy: <tspan fill="#1565c0">tfmt</tspan> and '
        '<tspan fill="#e65100">oneDNN</tspan> (no bar where it falls back to scalar code)</text>',
    ]
    for tick in (0, 0.5, 1, 1.5):
        x = left + unit * tick
        parts.append(f'<path d="M{x} {top - 4}V{height}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{top - 8}" text-anchor="middle">{tick}</text>')
    for number, row in enumerate(rows):
        y = top + pitch * number
        label = html.escape(row.name.replace(IMAGE, "image"))
        parts.append(f'<text x="{left - 6}" y="{y + 9}" text-anchor="end">{label}</text>')
        theirs = row.of_copy / row.onednn if row.onednn else 0
        for down, value, colour in ((3, row.of_copy, "#1565c0"), (8, theirs, "#e65100")):
            bar = f"M{left} {y + down}h{unit * value:.0f}"
            parts.append(f'<path d="{bar}" stroke="{colour}" stroke-width="5"/>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    rows = read_rows(arguments.runs)
    print_summary(rows)
    rows = [row for row in rows if row.traffic >= 1e5]
    if arguments.cases:
        print_table(rows, time_peers(arguments.cases))
    if arguments.chart:
        arguments.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
