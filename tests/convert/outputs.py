"""A small model, and the bytes of outputs, for the tests that write in parts."""

import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np

import tfmt as package


def make_model(path, layers=3, seed=0, **options):
    """It has about 0.8 MB for each layer, in tensors of many sizes."""
    random = np.random.default_rng(seed)

    def matrix(*shape):
        return (random.standard_normal(shape, np.float32) / 20).astype(ml_dtypes.bfloat16)

    arrays = {}
    for i in range(layers):
        arrays[f"layers.{i}.up.weight"] = matrix(512, 512)
        arrays[f"layers.{i}.norm.weight"] = random.standard_normal(37 + i, np.float32)
        arrays[f"layers.{i}.down.weight"] = matrix(128, 768)
        arrays[f"layers.{i}.gate.weight"] = matrix(32, 256)
    if str(path).endswith("/"):
        Path(path, "extra").mkdir(parents=True, exist_ok=True)
        Path(path, "config.json").write_text('{"hidden_size": 512}')
        Path(path, "tokenizer.json").write_text("{}")
        Path(path, "extra/read me.txt").write_text("notes")
    package.save(path, arrays, **options)
    return arrays


def contents(folder):
    """The bytes of each file. Every save gives its shards a new token, which is left out."""
    files = {}
    for path in sorted(Path(folder).rglob("*")):
        name = re.sub(r"\.[0-9a-f]{16}-", ".", str(path.relative_to(folder)))
        if path.is_file():
            files[name] = path.read_bytes()
    for name in files:
        if f"{name}.00000.tfmtshard" in files:
            archive = package.load(Path(folder, name), checksums="at_open")
            files[name] = [(each, archive.describe(each).offset) for each in archive]
    return files


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    return folder


# The name of an output, and the options that write it.
OUTPUTS = [
    ("m.safetensors", {"dtype": "f32"}),
    ("m.tfmt", {"format": "q8_0", "variant": "*.0.up.*=q8_0_4x8"}),
    ("m.tfmt", {"dtype": "f32", "shard_size": 900_000}),
    ("m.tfmt", {"dtype": "s8(axis=0)"}),
    ("m.gguf", {"format": "q4_0"}),
    ("m.gguf", {"shard_size": 900_000}),
    ("m.npz", {"dtype": "f16"}),
    ("m/", {"format": "gptq", "shard_size": 300_000}),
    ("m/", {"format": "mlx(bits=4,group_size=64)"}),
]


def flags_of(options):
    return [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
