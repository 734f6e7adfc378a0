"""Fixtures for the tests that run the built programs. TFMT_BUILD names the build folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, settings
from safetensors.numpy import save_file

ROOT = Path(__file__).parent.parent
BUILD = ROOT / os.environ.get("TFMT_BUILD", "build/release")
# The package as built, for this process and those that it starts.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
WITHOUT_BUILD = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
CXX = os.environ.get("CXX", "c++")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    max_examples=200 * int(os.environ.get("TFMT_TRIALS", "1")),
)
settings.load_profile("seeded")


class Tfmt:
    """Runs the command line in the test's own folder."""

    path = BUILD / "bin/tfmt"

    def run(self, *arguments, **options):
        command = [self.path, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    def __call__(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def tensors(self, file, *flags):
        return {tensor["name"]: tensor for tensor in self.json("inspect", file, *flags)["tensors"]}

    def error(self, status, *arguments, **options):
        """The one line that a failing command prints."""
        result = self.run(*arguments, **options)
        assert result.returncode == status, result.stderr
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr


@pytest.fixture
def tfmt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Tfmt()


@pytest.fixture
def model(tfmt):
    """Writes model.safetensors with the safetensors package, and gives its arrays."""
    random = np.random.default_rng(0)
    arrays = {
        "conv1.weight": random.standard_normal((20, 3, 7, 7), np.float32),
        "conv2.weight": random.standard_normal((24, 20, 3, 3), np.float32),
        "conv2.bias": random.standard_normal(24, np.float32),
        "fc.weight": random.standard_normal((70, 130), np.float32),
        "steps": np.array(7, np.int64),
    }
    save_file(arrays, "model.safetensors", metadata={"format": "pt"})
    return arrays


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Where the build is installed. It was moved afterwards, which must do no harm."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def onnx_model(model):
    """Writes model.onnx, which is one convolution, and its input image.npy."""
    text = """<ir_version: 8, opset_import: ["": 17]>
        model (float[batch, 3, 8, 8] image) => (float[batch, 20, 2, 2] scores) {
            scores = Conv(image, w)
        }"""
    proto = onnx.parser.parse_model(text)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(model["conv1.weight"], "w"))
    onnx.save(proto, "model.onnx")
    np.save("image.npy", np.ones((1, 3, 8, 8), np.float32))


@pytest.fixture
def manual_files(model, onnx_model):
    """The files that the docs' examples take for granted."""
    names = ("wte.weight", "wpe.weight", "h.0.mlp.c_fc.weight", "h.0.attn.bias")
    save_file(dict.fromkeys(names, model["fc.weight"]), "gpt2.safetensors")
    import tfmt as package

    layer = {"blk.0.ffn_up.weight": np.resize(model["fc.weight"], (16, 256))}
    package.save(
        "model-BF16.gguf", layer | {"output_norm.weight": model["conv2.bias"]}, dtype="blk.*=bf16"
    )
    sums = {"in_sum2": np.ones((1, 256), "f4"), "counts": np.ones((1, 1), "f4")}
    package.save("imatrix.gguf", {f"blk.0.ffn_up.weight.{key}": sums[key] for key in sums})
    os.mkdir("smol")
    smol = {"model.layers.0.mlp.up_proj.weight": layer["blk.0.ffn_up.weight"]}
    save_file(smol | {"model.norm.weight": model["conv2.bias"]}, "smol/model.safetensors")
    package.save("model-Q4_0.gguf", layer, format="q4_0")
    package.save("model-Q4_K_M.gguf", layer, format="q4_k")
    os.mkdir("symmetric-gptq")
    Path("symmetric-gptq/config.json").write_text('{"model_type": "llama"}')
    package.save("symmetric-gptq/", layer, format="gptq")
