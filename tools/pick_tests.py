"""Prints the folders of tests that concern the given files, for tools/check.

A folder's own tests are those that mirror it, and those of the front ends that show it. The layers
above it are left to `tools/check --all`.
"""

import sys
from pathlib import PurePosixPath

EVERYTHING = "tests"
# For each start of a path, its folders in tests/. The longest start that fits decides.
CONCERNS = {
    "src/base": "core cli",
    "src/layout": "core formats compute",
    "src/encoding": "core encodings",
    "src/tensor": "core compute",
    "src/formats": "core formats",
    "src/program": "compute encodings",
    "src/quantize": "compute encodings",
    "src/cpu": "compute encodings",
    "src/ops": "compute encodings",
    "src/reference": "compute encodings",
    "src/opencl": "interop",
    "src/io": "io cli models release",
    "src/convert": "convert cli models",
    "src/plugin": "io cli",
    "src/interop": "core interop",
    "src/graph": "graph",
    "src/python": "python convert",
    "tools/cli": "cli convert",
    "tools/bench": "cli",
    "reader": "reader",
    "docs": "",
    "README.md": "",
    "BUILD.md": "",
    "CHANGELOG.md": "",
    "CONTRIBUTING.md": "",
}
# They take a few seconds, and any file can break them.
ALWAYS = ["tests/test_docs.py", "tests/test_layers.py"]


def tests_for(path: PurePosixPath) -> list[str]:
    if path.parts[0] == "tests" and len(path.parts) > 2 and path.parts[1] != "support":
        return [f"tests/{path.parts[1]}"]
    for start in (path, *path.parents):
        if str(start) in CONCERNS:
            return [f"tests/{folder}" for folder in CONCERNS[str(start)].split()]
    return [EVERYTHING]


def pick(paths: list[str]) -> list[str]:
    picked = {tests for path in paths for tests in tests_for(PurePosixPath(path))}
    return [EVERYTHING] if EVERYTHING in picked else sorted(picked) + ALWAYS


if __name__ == "__main__":
    print(*pick(sys.argv[1:]), sep="\n")
