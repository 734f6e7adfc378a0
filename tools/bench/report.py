"""Turns runs of `tfmt_bench --json` into tables and a chart. See README.md.

report.py RUN.jsonl... [--table] [--chart OUT.svg]

Runs with `--offset` are compared with those without, if there are both.
"""

import argparse
import html
import json
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

IMAGE = "image2d(axis=2,pitch_bytes=64,tag=nhCw4c)"


@dataclass
class Row:
    """Medians over the runs. `onednn` is its time over ours, if it has a tuned path."""

    name: str
    family: str | None
    traffic: int
    offset: int
    of_copy: float
    onednn: float | None


def read_rows(paths: list[Path]) -> list[Row]:
    runs = defaultdict(list)
    for path in paths:
        for line in path.read_text().splitlines():
            result = json.loads(line)
            runs[result["name"], result["offset_bytes"]].append(result)

    def ratio(results: list[dict[str, Any]], above: str, below: str) -> float:
        pairs = [(each[f"{above}_seconds"], each[f"{below}_seconds"]) for each in results]
        return float(statistics.median(a / b for a, b in pairs if a is not None))

    rows = []
    for (name, offset), results in runs.items():
        traffic = results[0]["traffic_bytes"]
        tuned = results[0]["onednn_seconds"] is not None and (
            traffic < 1e5 or ratio(results, "onednn", "copy") <= 50
        )
        rival = ratio(results, "onednn", "tfmt") if tuned else None
        of_copy = ratio(results, "copy", "tfmt")
        rows.append(Row(name, results[0].get("family"), traffic, offset, of_copy, rival))
    return rows


def print_summary(rows: list[Row]) -> None:
    groups: dict[str, list[float]] = defaultdict(list)
    aligned = {row.name: row.of_copy for row in rows if row.offset == 0}
    for row in rows:
        if row.offset and aligned:
            if row.name in aligned:
                groups[f"at offset {row.offset}, of aligned"].append(
                    row.of_copy / aligned[row.name]
                )
            continue
        if row.onednn:
            groups["against oneDNN, tuned cases"].append(row.onednn)
            if row.of_copy / row.onednn >= 0.25:
                groups["against oneDNN, where it reaches 0.25 of copy"].append(row.onednn)
        if row.traffic >= 1e5:
            family = row.family or "reorder and add"
            size = "32 MB or more" if row.traffic >= 32e6 else "100 kB to 32 MB"
            groups[f"of copy, {family}"].append(row.of_copy)
            groups[f"of copy, {family}, {size}"].append(row.of_copy)
    for label, values in sorted(groups.items()):
        mean, low = statistics.geometric_mean(values), sorted(values)[len(values) // 20]
        print(f"{label}: mean {mean:.2f}, 19 in 20 from {low:.2f}, least {min(values):.2f}")


def print_table(rows: list[Row]) -> None:
    print("| case | MB | tfmt | oneDNN |\n|---|--:|--:|--:|")
    for row in rows:
        onednn = f"{row.of_copy / row.onednn:.2f}" if row.onednn else ""
        cells = [f"{row.traffic / 1e6:.1f}", f"{row.of_copy:.2f}", onednn]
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
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    rows = read_rows(arguments.runs)
    print_summary(rows)
    least = min(row.offset for row in rows)
    rows = [row for row in rows if row.traffic >= 1e5 and row.offset == least]
    if arguments.table:
        print_table(rows)
    if arguments.chart:
        arguments.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
