"""The package, installed as users install it. tools/check --wheel runs these."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.skipif("TFMT_WHEELS" not in os.environ, reason="takes two more builds")

SCRIPT = """
import numpy as np, tfmt, tfmt.graph, sys
weights = np.random.default_rng(0).standard_normal((20, 9, 3, 3), "f4")
if sys.argv[1] == "save":
    tfmt.save("m.safetensors", {"w": weights})
else:
    packed = tfmt.load("m.tfmt")["w"]
    assert packed.format.kind == "blocked" and tfmt.array_equal(packed, weights)
    print(open("/proc/self/maps").read())
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_environment_packs_and_reloads_a_model(source, tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(program, *arguments):
        command = [tmp_path / "venv/bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    (wheel,) = (ROOT / os.environ["TFMT_WHEELS"]).glob("tfmt-*.whl")
    run("pip", "install", wheel if source == "wheel" else f"git+file://{ROOT}")
    run("python", "-c", SCRIPT, "save")
    run("tfmt", "pack", "m.safetensors", "m.tfmt", "--for", "onednn")
    ours = "tfmt|dnnl|absl|hwy|onnx|protobuf|simdjson|libzip|xxhash|gomp"
    libraries = re.findall(rf"/\S*(?:{ours})\S*\.so\S*", run("python", "-c", SCRIPT, "load"))
    outside = {path for path in libraries if not Path(path).is_relative_to(tmp_path)}
    assert libraries
    assert not [path for path in outside if source == "wheel" or "libtfmt" in path]
    assert list(tmp_path.rglob("tfmt/_core.pyi"))
