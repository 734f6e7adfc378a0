"""Each layer includes only those before it, and users get only the headers in include/."""

import re

import pytest
from conftest import ROOT

# Folders in src/, first to last. Those of one text are one layer. A subfolder that is not listed
# belongs to its parent's layer.
LAYERS = [
    *("base layout encoding tensor", "formats encoding/built_in", "cpu/kernels", "program"),
    *("cpu/plan", "quantize", "cpu/fields", "cpu/run", "ops", "learn", "reference"),
    *("io/system", "io", "io/tfmt", "io/foreign", "io/archive"),
    *("plugin", "convert", "interop", "opencl", "graph", "graph/onnx", "graph/run", "python"),
]
RANKS = {folder: rank for rank, layer in enumerate(LAYERS) for folder in layer.split()}
PUBLIC_HEADERS = {
    "layout": "dtype index_map format layout tensor quantization tensor_set encoding abseil "
    "abseil_check loss",
    "formats": "image2d digit_format",
    "cpu/kernels": "runtime",
    "program": "expr",
    "ops": "plan reorder view reduce element quantize sequence concatenate",
    "learn": "learn",
    "io": "archive metadata",
    "io/archive": "staging",
    "plugin": "plugin",
    "convert": "convert diff pack",
    "interop": "onednn dlpack tfmt",
    "opencl": "opencl",
    "graph": "graph target passes",
    "graph/run": "model",
}
LAYER_OF_HEADER = {
    f"tfmt/{name}.h": layer for layer, names in PUBLIC_HEADERS.items() for name in names.split()
}


def sources(folder):
    found = [*(ROOT / folder).rglob("*.h"), *(ROOT / folder).rglob("*.cc")]
    assert found
    return found


def includes(path):
    return re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE)


def rank_of(name):
    """The place of a header's layer, or -1 if the header is not ours."""
    if name.startswith("tfmt/"):
        return RANKS[LAYER_OF_HEADER[name]]
    folders = [folder for folder in RANKS if name.startswith(f"{folder}/")]
    return RANKS[max(folders, key=len)] if folders else -1


@pytest.mark.parametrize("folder", ["src", "include"])
def test_no_layer_includes_a_later_one(folder):
    for path in sources(folder):
        own = rank_of(path.relative_to(ROOT / folder).as_posix())
        assert own >= 0, f"{path} is in no layer"
        for name in includes(path):
            assert rank_of(name) <= own, f"{path} includes {name}"
            assert not (ROOT / "tools" / name).exists(), f"{path} includes {name}"


def test_examples_include_nothing_private():
    for path in sources("examples"):
        assert not [name for name in includes(path) if (ROOT / "src" / name).is_file()], path


def test_public_headers_include_nothing_private():
    for path in sources("include"):
        for name in includes(path):
            assert re.match(r"tfmt/|absl/|oneapi/|CL/|\w+$", name), f"{path} includes {name}"


def test_the_reference_shares_no_code_with_the_engine():
    engine = ("cpu/", "program/", "quantize/", "ops/")
    for path in sources("src/reference"):
        assert not [name for name in includes(path) if name.startswith(engine)], path
