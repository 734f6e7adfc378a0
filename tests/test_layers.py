"""Each layer includes only those before it, and public headers hide our private libraries."""

import re

from conftest import ROOT

LAYERS = ["core", "formats", "compute", "io", "interop", "graph", "python"]
PUBLIC_HEADERS = {
    "core": "dtype index_map format layout tensor quantization tensor_set",
    "formats": "image2d",
    "compute": "runtime plan reorder expr view reduce element quantize sequence",
    "io": "archive plugin",
    "interop": "onednn opencl dlpack tfmt",
    "graph": "graph target passes model",
}
LAYER_OF_HEADER = {
    f"tfmt/{name}.h": layer for layer, names in PUBLIC_HEADERS.items() for name in names.split()
}


def includes(path):
    return re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE)


def layer_of(name):
    return LAYER_OF_HEADER[name] if name.startswith("tfmt/") else name.split("/")[0]


def test_no_layer_includes_a_later_one():
    for folder in (ROOT / "src", ROOT / "include"):
        for path in [*folder.rglob("*.h"), *folder.rglob("*.cc")]:
            own = LAYERS.index(layer_of(path.relative_to(folder).as_posix()))
            for name in includes(path):
                assert layer_of(name) not in LAYERS[own + 1 :], f"{path} includes {name}"


def test_public_headers_include_nothing_private():
    for path in (ROOT / "include").rglob("*.h"):
        for name in includes(path):
            assert re.match(r"tfmt/|absl/|oneapi/|CL/|\w+$", name), f"{path} includes {name}"


def test_the_reference_shares_no_code_with_the_engine():
    for path in (ROOT / "src/compute").glob("reference.*"):
        assert {name for name in includes(path) if "compute/" in name} <= {"compute/reference.h"}
