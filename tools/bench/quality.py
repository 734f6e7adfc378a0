"""Compares tfmt's quantized files with llama-quantize's. See README.md.

quality.py TFMT LLAMA_PREFIX FOLDER CALIBRATION.txt TEXT.txt MODEL.gguf... [--chart OUT.svg]

Each model is a 16-bit GGUF file. llama-imatrix reads the calibration text, and llama-perplexity
gives each file's mean KL divergence on the other text. FOLDER keeps each result as it comes, so
that a run can be stopped and taken up again. Both tools quantize on one thread.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MIXES = ["Q4_0", "IQ4_NL", "IQ4_XS", "Q3_K_M", "Q4_K_M"]
SIZES = ["Q3_K_M", "Q4_K_M"]
WITHOUT_MATRIX = ["IQ4_NL", "Q4_K_M"]
# Each way to make a file, and the mixes that it is tried for. A size is that of llama-quantize's.
WAYS = {
    "llama-quantize --imatrix": MIXES,
    "tfmt --mix --imatrix": MIXES,
    "tfmt --size --imatrix": SIZES,
    "llama-quantize": WITHOUT_MATRIX,
    "tfmt --mix": WITHOUT_MATRIX,
}
COLOURS = {
    "llama-quantize --imatrix": "#e65100",
    "tfmt --mix --imatrix": "#1565c0",
    "tfmt --size --imatrix": "#2e7d32",
}


class Result(NamedTuple):
    size: int
    divergence: float
    seconds: float  # Of the CPU.
    memory: int  # The most that was resident, in bytes.


def rival_of(way: str) -> str:
    return "llama-quantize --imatrix" if "--imatrix" in way else "llama-quantize"


def run(command: Sequence[object], log: Path, threads: int = 1) -> tuple[float, int]:
    """Gives the CPU's seconds and the most resident bytes."""
    with log.open("w") as output:
        child = subprocess.Popen(
            [str(part) for part in command],
            stdout=output,
            stderr=output,
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        )
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed; see {log}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


class Bench:
    def __init__(self, arguments: argparse.Namespace, model: Path) -> None:
        self.arguments, self.model = arguments, model
        self.folder: Path = arguments.folder / model.stem
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "log.txt"

    def llama(self, tool: str, model: Path, *flags: object) -> None:
        program, threads = self.arguments.llama / f"bin/llama-{tool}", self.arguments.threads
        usual = ["-t", threads, "-c", 512]
        run([program, "-m", model, *usual, *flags], self.log, threads)

    def made_once(self, name: str, tool: str, *flags: object) -> Path:
        """The file that a tool writes for the 16-bit model, to the path after the last flag."""
        path = self.folder / name
        if not path.exists():
            self.llama(tool, self.model, *flags, self.folder / f"new-{name}")
            (self.folder / f"new-{name}").rename(path)
        return path

    def matrix(self) -> Path:
        flags = ["-f", self.arguments.calibration, "--chunks", 12, "--no-ppl", "-o"]
        return self.made_once("imatrix.gguf", "imatrix", *flags)

    def divergence(self, file: Path) -> float:
        flags = ["-f", self.arguments.text, "--chunks", self.arguments.chunks]
        logits = self.made_once("logits", "perplexity", *flags, "--kl-divergence-base")
        self.llama("perplexity", file, "--kl-divergence-base", logits, "--kl-divergence")
        return float(re.findall(r"Mean +KLD: +(\S+)", self.log.read_text())[0])

    def path_of(self, way: str, mix: str) -> Path:
        return self.folder / f"{way} {mix}.json".replace(" ", "_")

    def result(self, way: str, mix: str) -> Result:
        return Result(*json.loads(self.path_of(way, mix).read_text()))

    def measure(self, way: str, mix: str) -> None:
        output = self.folder / "output.gguf"
        matrix = ["--imatrix", self.matrix()] if "--imatrix" in way else []
        command = [self.arguments.llama / "bin/llama-quantize", *matrix, self.model, output, mix, 1]
        if way.startswith("tfmt"):
            command = [self.arguments.tfmt, "convert", self.model, output, *matrix]
            theirs = self.result(rival_of(way), mix)
            command += ["--size", theirs.size] if "--size" in way else ["--mix", mix]
        cost = run(command, self.log)
        is_known = self.path_of(way, mix).exists()
        divergence = self.result(way, mix).divergence if is_known else self.divergence(output)
        result = Result(output.stat().st_size, divergence, *cost)
        self.path_of(way, mix).write_text(json.dumps(result))
        output.unlink()


def print_table(way: str, benches: list[Bench]) -> None:
    rival = rival_of(way)
    print(f"\n{way}, against {rival}\n")
    print("| model | mix | MB | theirs | ours | change | time | memory |\n|---|---|" + "--:|" * 6)
    ratios, times = [], []
    for bench in benches:
        for mix in WAYS[way]:
            ours, theirs = bench.result(way, mix), bench.result(rival, mix)
            ratios.append(ours.divergence / theirs.divergence)
            times.append(ours.seconds / theirs.seconds)
            print(
                f"| {bench.model.stem} | {mix} | {ours.size / 1e6:.1f} "
                f"| {theirs.divergence:.4f} | {ours.divergence:.4f} | {ratios[-1] - 1:+.0%} "
                f"| {times[-1]:.2f} | {ours.memory / 1e6:.0f} MB |"
            )
    print(
        f"\nmean change {statistics.mean(ratios) - 1:+.0%}, worst {max(ratios) - 1:+.0%}; "
        f"mean time {statistics.mean(times):.2f}, worst {max(times):.2f}"
    )


def panel(bench: Bench, left: int) -> list[str]:
    """One model's divergences against its sizes. The vertical axis is logarithmic."""
    width, top, height = 215, 56, 200
    points = {
        way: [(bench.result(way, m), m) for m in WAYS[way] if bench.path_of(way, m).exists()]
        for way in COLOURS
    }
    results = [result for each in points.values() for result, _ in each]
    small, large = min(r.size for r in results) - 2e6, max(r.size for r in results) + 2e6
    low, high = min(r.divergence for r in results) / 1.2, max(r.divergence for r in results) * 1.2

    def x(size: float) -> str:
        return f"{left + width * (size - small) / (large - small):.0f}"

    def y(divergence: float) -> int:
        return round(top + height * math.log(high / divergence) / math.log(high / low))

    parts = [f'<text x="{left}" y="{top - 8}" font-weight="bold">{bench.model.stem}</text>']
    for tick in (digit * 10.0**power for power in range(-4, 1) for digit in (1, 2, 5)):
        if low <= tick <= high:
            parts.append(f'<path d="M{left} {y(tick)}h{width}" stroke="#ddd"/>')
            parts.append(
                f'<text x="{left - 4}" y="{y(tick) + 4}" text-anchor="end">{tick:g}</text>'
            )
    step = next(
        s * 10**p for p in range(6, 12) for s in (1, 2, 5) if (large - small) / 10**p < 5 * s
    )
    for size in range(math.ceil(small / step) * step, int(large), step):
        place = f'x="{x(size)}" y="{top + height + 14}" text-anchor="middle"'
        parts.append(f"<text {place}>{size // 10**6} MB</text>")
    parts.append(f'<path d="M{left} {top}v{height}h{width}" stroke="#888" fill="none"/>')
    for way, colour in COLOURS.items():
        # The line joins the files that no smaller one of this way beats.
        line, least = [], math.inf
        for result, mix in sorted(points[way]):
            place = f'cx="{x(result.size)}" cy="{y(result.divergence)}"'
            parts.append(f'<circle {place} r="3.5" fill="{colour}"><title>{mix}</title></circle>')
            if result.divergence < least:
                line.append(f"{x(result.size)},{y(result.divergence)}")
                least = result.divergence
        parts.append(f'<polyline points="{" ".join(line)}" stroke="{colour}" fill="none"/>')
    return parts


def chart(benches: list[Bench]) -> str:
    pitch = 265
    legend = ", ".join(f'<tspan fill="{colour}">{way}</tspan>' for way, colour in COLOURS.items())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{pitch * max(len(benches), 3)}" '
        'height="282" font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="20">Mean KL divergence (lower is better) against size: {legend}</text>',
    ]
    for number, bench in enumerate(benches):
        parts += panel(bench, 38 + pitch * number)
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("tfmt", "llama", "folder", "calibration", "text"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--chunks", type=int, default=6, help="of 512 tokens of the text")
    parser.add_argument("--threads", type=int, default=1, help="for running the models")
    parser.add_argument("--ways", default="", help="a pattern for the ways to measure")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start nothing after this")
    parser.add_argument("--retime", action="store_true", help="quantize again, but judge only once")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    benches = [Bench(arguments, model) for model in arguments.models]
    cases = [(bench, way, mix) for bench in benches for way in WAYS for mix in WAYS[way]]
    end = time.monotonic() + arguments.seconds
    for bench, way, mix in cases:
        if re.search(arguments.ways, way) and (
            arguments.retime or not bench.path_of(way, mix).exists()
        ):
            if time.monotonic() > end:
                sys.exit("the time is up; run it again to go on")
            bench.measure(way, mix)
            print(bench.model.stem, way, mix, bench.result(way, mix), file=sys.stderr)
    for way in WAYS:
        done = [each for each in benches if each.path_of(way, WAYS[way][-1]).exists()]
        if way.startswith("tfmt") and done:
            print_table(way, done)
    if arguments.chart:
        arguments.chart.write_text(chart(benches))


if __name__ == "__main__":
    main()
