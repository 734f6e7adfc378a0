"""The wheels, used as users use them. tools/check --wheel builds them and runs these."""

import itertools
import os
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, WITHOUT_BUILD

pytestmark = pytest.mark.skipif("TFMT_WHEELS" not in os.environ, reason="needs the wheels")

# Interpreters whose environments have PyTorch, ONNX Runtime and ml_dtypes, and then any others.
TORCH_PYTHONS = os.environ.get("TFMT_TORCH_PYTHONS", "").split()
PYTHONS = TORCH_PYTHONS + os.environ.get("TFMT_OTHER_PYTHONS", "").split()
WHEELS = ROOT / os.environ.get("TFMT_WHEELS", "dist")

PACK = """
import numpy as np, tfmt, tfmt.graph, sys
weights = np.random.default_rng(0).standard_normal((20, 9, 3, 3), "f4")
if sys.argv[1] == "save":
    tfmt.save("m.safetensors", {"w": weights})
else:
    packed = tfmt.load("m.tfmt")["w"]
    assert packed.format.kind == "blocked" and tfmt.array_equal(packed, weights)
    print(open("/proc/self/maps").read())
"""

# Each library computes as soon as it is imported, and again once all are.
TOGETHER = """
import sys, numpy as np
image = np.load("image.npy")

def tfmt():
    import tfmt, tfmt.graph
    assert tfmt.sum(tfmt.full((64, 64, 32, 32), 1).to("nChw8c")) == 2**22  # On several threads.
    return tfmt.graph.Model("graph.tfmt").run(image)["scores"]

def torch():
    import torch
    weights = torch.from_numpy(np.load("w.npy"))
    return torch.nn.functional.conv2d(torch.from_numpy(image), weights)

def onnxruntime():
    import onnxruntime
    return onnxruntime.InferenceSession("model.onnx").run(None, {"image": image})[0]

results = [np.asarray(globals()[name]()) for name in sys.argv[1:] * 2]
assert all(np.allclose(result, results[0], atol=1e-3) for result in results)
"""


def run(*command, **environment):
    return subprocess.check_output(command, env=WITHOUT_BUILD | environment, text=True)


def install(python, *options):
    # pip chooses among the wheels, and takes no source.
    run(python, "-m", "pip", "install", "--no-deps", "--no-index", "-f", WHEELS, "tfmt", *options)


def test_one_wheel_is_for_python_3_11_and_one_for_all_later():
    tags = sorted(wheel.name.split("-")[2:4] for wheel in WHEELS.glob("tfmt-*.whl"))
    assert tags == [["cp311", "cp311"], ["cp312", "abi3"]]
    (stable,) = WHEELS.glob("tfmt-*-abi3-*.whl")
    modules = [n for n in zipfile.ZipFile(stable).namelist() if re.fullmatch(r"tfmt/_.*\.so", n)]
    assert modules
    assert all(name.endswith(".abi3.so") for name in modules)


def test_each_library_in_a_wheel_has_its_notice():
    for wheel in map(zipfile.ZipFile, WHEELS.glob("tfmt-*.whl")):
        index = wheel.read("tfmt/notices/README.txt").decode()
        notice_of = dict(re.findall(r"^(\S+): +(\S+\.txt)$", index, re.M))
        bundled = {Path(n).name for n in wheel.namelist() if re.match(r"tfmt\.libs/.", n)}
        assert len(bundled) > 10
        assert bundled | {"nanobind", "FlatBuffers", "DLPack", "CLI11", "ggml"} <= set(notice_of)
        for notice in notice_of.values():
            assert b"copyright" in wheel.read(f"tfmt/notices/{notice}").lower()


@pytest.mark.usefixtures("tfmt")
@pytest.mark.parametrize("python", PYTHONS)
def test_a_fresh_environment_packs_and_reloads_a_model(python):
    run(ROOT / python, "-m", "venv", "venv")
    install("venv/bin/python")
    run("venv/bin/pip", "install", "tfmt")  # It is there, so this adds only its requirements.
    run("venv/bin/python", "-c", PACK, "save")
    run("venv/bin/tfmt", "pack", "m.safetensors", "m.tfmt", "--for", "onednn")
    ours = "tfmt|dnnl|absl|hwy|onnx|protobuf|simdjson|libzip|xxhash|gomp"
    maps = run("venv/bin/python", "-c", PACK, "load")
    libraries = re.findall(rf"/\S*(?:{ours})\S*\.so\S*", maps)
    assert libraries
    assert all(Path(path).is_relative_to(Path.cwd()) for path in libraries)
    assert list(Path("venv").rglob("tfmt/_core.pyi"))


@pytest.mark.usefixtures("onnx_model")
@pytest.mark.parametrize("python", TORCH_PYTHONS)
def test_it_imports_in_any_order_with_pytorch_and_onnx_runtime(python, model):
    np.save("w.npy", model["conv1.weight"])
    install(ROOT / python, "--target", "site")
    site = {"PYTHONPATH": str(Path("site").resolve())}
    run(ROOT / python, "-m", "tfmt", "optimize", "model.onnx", "graph.tfmt", **site)
    for order in itertools.permutations(["tfmt", "torch", "onnxruntime"]):
        run(ROOT / python, "-c", TOGETHER, *order, **site)
