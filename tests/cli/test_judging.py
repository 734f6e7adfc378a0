"""What inspect and diff say about a conversion."""

import json
import re

import numpy as np
import pytest

import tfmt as package


def test_inspect_and_diff_show_what_quantizing_did(tfmt, model):
    rules = ["--dtype", "s8(axis=0)", "--dtype", "fc.*=s4(group_size=26)", "--dtype", "*.bias=f16"]
    tfmt("convert", "model.safetensors", "q.tfmt", *rules)
    listed = tfmt.tensors("q.tfmt")["fc.weight"]
    assert (listed["group_size"], listed["group_axis"], listed["scale_dtype"]) == (26, 1, "f32")
    assert listed["bits_per_weight"] == pytest.approx(4 + 32 / 26, 1e-3)
    assert re.search(r"fc\.weight.*f32.*26.*5\.23", tfmt("inspect", "q.tfmt"))

    report = json.loads(tfmt.run("diff", "model.safetensors", "q.tfmt", "--json").stdout)
    errors = {each["name"]: each["relative_rms"] for each in report["differences"]}
    quantized = package.load("q.tfmt", dtype="f32")
    for name, error in errors.items():
        expected = np.linalg.norm(quantized[name] - model[name]) / np.linalg.norm(model[name])
        assert error == pytest.approx(expected, 1e-4)
    table = tfmt.run("diff", "model.safetensors", "q.tfmt").stdout
    assert sorted(errors, key=table.index) == sorted(errors, key=errors.get, reverse=True)
    assert tfmt.run("diff", "model.safetensors", "q.tfmt", "--tolerance", 0.02).returncode == 1
    tfmt("diff", "model.safetensors", "q.tfmt", "--tolerance", 0.2)


def test_diff_follows_the_names_of_a_conversion(tfmt, model):
    package.convert("model.safetensors", "a.tfmt", exclude="steps", rename=[{"conv*": "c*"}])
    rules = ["--exclude", "steps", "--rename", "conv*=c*"]
    assert "equal: 4 tensors" in tfmt("diff", "model.safetensors", "a.tfmt", *rules)
    with pytest.raises(TypeError, match="shard_size must be a whole number"):
        package.convert("a.tfmt", "b.tfmt", shard_size="2GB")
