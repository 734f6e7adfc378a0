"""Times loading and saving a model, beside safetensors and oneDNN. See README.md.

files.py BIN MODEL.safetensors [PACK ARGUMENTS]
files.py BIN --open
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

ROUNDS = 7


def measure(programs: Path, *words: str | Path) -> dict[str, float]:
    result: dict[str, float] = json.loads(
        subprocess.check_output([programs / "tfmt_file_bench", *words])
    )
    return result


def set_cache(path: Path, warm: bool) -> None:
    """Drops the file from the page cache, and for a warm run reads it back in."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while warm and file.read(1 << 20):
            pass


def report_loading(programs: Path, plain: Path, packed: Path) -> None:
    files = {"onednn": plain, "tfmt": packed, "unchecked": packed}
    for warm in (True, False):
        runs: dict[str, list[dict[str, float]]] = {way: [] for way in files}
        for number in range(ROUNDS if warm else 3):
            for way, path in files.items():
                if number == 0 or not warm:
                    set_cache(path, warm)
                runs[way].append(measure(programs, "load", path, packed, way))
        if len({run["sum"] for each in runs.values() for run in each}) != 1:
            sys.exit("the ways of loading gave different bytes")
        for way, each in runs.items():
            seconds = statistics.median(run["seconds"] for run in each)
            private = statistics.median(run["private_bytes"] for run in each)
            cache = "warm" if warm else "cold"
            print(f"load {cache} {way:9} {seconds * 1e3:7.1f} ms {private / 1e6:7.1f} MB private")


def report_saving(programs: Path, plain: Path, folder: Path) -> None:
    arrays = load_file(plain)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        save_file(arrays, folder / "saved.safetensors")
        theirs.append(time.perf_counter() - start)
        (folder / "saved.safetensors").unlink()
        ours.append(measure(programs, "save", plain, folder / "saved.tfmt")["seconds"])
        (folder / "saved.tfmt").unlink()
    for name, times in (("safetensors", theirs), ("tfmt", ours)):
        print(f"save {name:14} {statistics.median(times) * 1e3:7.1f} ms, sync aside")


def report_opening(programs: Path, folder: Path) -> None:
    plain, packed = folder / "many.safetensors", folder / "many.tfmt"
    for count in (10**4, 10**5, 10**6):
        save_file({f"layer.{i}": np.zeros(1 + i % 50, np.uint8) for i in range(count)}, plain)
        subprocess.check_output([programs / "tfmt", "convert", plain, packed])
        runs = [measure(programs, "open", packed) for _ in range(3)]
        seconds = statistics.median(run["seconds"] for run in runs)
        print(f"open {count:8} {seconds * 1e3:7.1f} ms {runs[0]['private_bytes'] / 1e6:7.1f} MB")


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    programs = Path(sys.argv[1])
    with tempfile.TemporaryDirectory(dir=programs.parent) as name:
        folder = Path(name)
        if sys.argv[2] == "--open":
            report_opening(programs, folder)
            return
        plain, packed = folder / "model.safetensors", folder / "model.tfmt"
        shutil.copyfile(sys.argv[2], plain)
        pack: list[str | Path] = [programs / "tfmt", "pack", plain, packed, "--for", "onednn"]
        subprocess.run([*pack, *sys.argv[3:]], check=True)
        report_loading(programs, plain, packed)
        report_saving(programs, plain, folder)


if __name__ == "__main__":
    main()
