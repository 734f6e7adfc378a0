"""notices.py BUILD WHEEL: adds the notices of other people's code to an unpacked wheel.

Each is taken from the package that its library came from, and a missing one is an error.
"""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
from pathlib import Path

# Libraries with code that is compiled into ours, each by one of its headers.
COMPILED_IN = {
    "Abseil": "absl/base/config.h",
    "CLI11": "CLI/CLI.hpp",
    "DLPack": "dlpack/dlpack.h",
    "FlatBuffers": "flatbuffers/flatbuffers.h",
    "Highway": "hwy/highway.h",
    "ONNX": "onnx/onnx_pb.h",
    "simdjson": "simdjson.h",
    "xxHash": "xxhash.h",
}
INTRODUCTION = """\
This wheel holds code from the projects below. Each line names a library, and the file in this
folder that has its copyright notice and its licence. They do not cover tfmt's own code.

"""

Notice = tuple[str, str]  # The name of a package, and its text.


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def debian_notice(file: Path) -> Notice:
    # Packages may list under /lib what lies in /usr/lib.
    package = output("dpkg-query", "--search", f"*/{file.parent.name}/{file.name}").split(":")[0]
    text = Path("/usr/share/doc", package, "copyright").read_text()
    # Debian keeps the long licences in one place, and refers to them.
    common = sorted(set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text)))
    return package, "\n\n".join(
        [text, *(f"{path}:\n\n{Path(path).read_text()}" for path in common)]
    )


def conda_notice(file: Path, prefix: Path) -> Notice:
    records = (json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json"))
    record = next(each for each in records if str(file.relative_to(prefix)) in each["files"])
    folder = Path(record["extracted_package_dir"], "info/licenses")
    texts = [
        path.read_text(errors="replace") for path in sorted(folder.rglob("*")) if path.is_file()
    ]
    return record["name"], "\n\n".join(texts)


def notice_of(path: str) -> Notice:
    file, conda = Path(path).resolve(), os.environ.get("CONDA_PREFIX")
    if conda and file.is_relative_to(conda):
        return conda_notice(file, Path(conda))
    return debian_notice(file)


def bundled_notices(build: Path, wheel: Path) -> dict[str, Notice]:
    """By the name of each library that auditwheel copied. It puts a hash into that name."""
    linked = re.findall(r"=> (/\S+)", output("ldd", *build.glob("lib/*.so"), build / "bin/tfmt"))
    originals = {Path(path).resolve().name: path for path in linked}
    return {
        copy.name: notice_of(originals[re.sub(r"-[0-9a-f]{8}(?=\.)", "", copy.name)])
        for copy in sorted(wheel.glob("tfmt.libs/*"))
    }


def compiled_in_notices(build: Path) -> dict[str, Notice]:
    headers = set(output("ninja", "-C", build, "-t", "deps").split())
    notices = {
        name: notice_of(
            next(str(build / path) for path in headers if path.endswith(f"/include/{end}"))
        )
        for name, end in COMPILED_IN.items()
    }
    nanobind = importlib.metadata.distribution("nanobind")
    notices["nanobind"] = "nanobind", nanobind.read_text("licenses/LICENSE") or ""
    # nanobind's hash table has its licence at the top of its header.
    header = nanobind.locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h")
    notices["robin-map"] = "robin-map", header.read_text().split("*/")[0] + "*/\n"
    # The grids of the IQ types come from ggml's own Python package.
    notices["ggml"] = (
        "ggml",
        importlib.metadata.distribution("gguf").read_text("licenses/LICENSE") or "",
    )
    return notices


def main(build: Path, wheel: Path) -> None:
    notices = compiled_in_notices(build) | bundled_notices(build, wheel)
    folder = wheel / "tfmt/notices"
    folder.mkdir()
    for library, (package, text) in notices.items():
        if not text:
            sys.exit(f"the package {package} has no notice for {library}")
        (folder / f"{package}.txt").write_text(text)
    lines = (f"{library}: {package}.txt\n" for library, (package, _) in notices.items())
    (folder / "README.txt").write_text(INTRODUCTION + "".join(lines))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
