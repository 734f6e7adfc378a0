"""Each layer includes only those before it, and front ends include only those in include/."""

import re

import pytest
from conftest import ROOT

# Folders in src/, first to last. A subfolder that is not listed belongs to its parent's layer.
LAYERS = [
    *("core", "formats", "compute/kernels", "compute/expr", "compute/plan"),
    *("compute/quantize", "compute/fields", "compute/run", "compute/ops", "compute"),
    *("io/system", "io", "io/tfmt", "io/foreign", "io/archive"),
    *("plugin", "convert", "interop", "graph", "graph/onnx", "graph/run", "python"),
]
PUBLIC_HEADERS = {
    "core": "dtype index_map format layout tensor quantization tensor_set encoding abseil "
    "abseil_check loss internal/text internal/errors internal/drawing",
    "formats": "image2d digit_format",
    "compute/kernels": "runtime",
    "compute/expr": "expr",
    "compute/ops": "plan reorder view reduce element quantize sequence concatenate",
    "io": "archive metadata",
    "io/archive": "staging internal/files",
    "plugin": "plugin",
    "convert": "convert diff pack internal/converted_archive",
    "interop": "onednn opencl dlpack tfmt internal/dlpack internal/plain",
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


def layer_of(name):
    if name.startswith("tfmt/"):
        return LAYER_OF_HEADER[name]
    return max((layer for layer in LAYERS if name.startswith(f"{layer}/")), key=len, default=None)


@pytest.mark.parametrize("folder", ["src", "include"])
def test_no_layer_includes_a_later_one(folder):
    for path in sources(folder):
        own = LAYERS.index(layer_of(path.relative_to(ROOT / folder).as_posix()))
        for name in includes(path):
            assert layer_of(name) not in LAYERS[own + 1 :], f"{path} includes {name}"
            assert not (ROOT / "tools" / name).exists(), f"{path} includes {name}"


@pytest.mark.parametrize("folder", ["tools/cli", "src/python", "examples"])
def test_front_ends_include_no_private_header_of_another_layer(folder):
    for path in sources(folder):
        for name in includes(path):
            places = [
                (base / name).resolve() for base in (ROOT / "src", ROOT / "tools", path.parent)
            ]
            foreign = [p for p in places if p.is_file() and not p.is_relative_to(ROOT / folder)]
            assert not foreign, f"{path} includes {name}"


def test_public_headers_include_nothing_private():
    for path in sources("include"):
        for name in includes(path):
            assert re.match(r"tfmt/|absl/|oneapi/|CL/|\w+$", name), f"{path} includes {name}"


def test_what_users_get_includes_nothing_internal():
    for path in [*ROOT.glob("include/tfmt/*.h"), *sources("examples")]:
        assert not [name for name in includes(path) if "internal/" in name], path


def test_the_reference_shares_no_code_with_the_engine():
    for path in (ROOT / "src/compute").glob("reference*"):
        assert {name for name in includes(path) if "compute/" in name} <= {"compute/reference.h"}
