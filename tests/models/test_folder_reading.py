"""Reading model folders."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from folders import (
    CODES,
    METHODS,
    RANDOM,
    config_of,
    gptq,
    make,
)

import tfmt as package

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("shards", "mapped"), [(1, True), (1, False), (2, True)])
def test_a_layers_arrays_are_joined(tfmt, method, shards, mapped):
    wanted = make("a", METHODS[method], shards)
    archive = package.load("a", map=mapped)
    assert sorted(archive) == ["layer.weight", "model.embed_tokens.weight", "norm.weight"]
    np.testing.assert_array_equal(archive["layer.weight"], wanted)
    np.testing.assert_array_equal(archive.get_slice("layer.weight")[8:, 3:], wanted[8:, 3:])
    assert archive.describe("layer.weight").size_bytes < 0.9 * CODES.size
    assert archive.read_bytes("layer.weight") == archive["layer.weight"].copy().raw()
    assert len(package.load("a/part0.safetensors")) > 3 // shards
    tfmt("convert", "a", "a.tfmt")
    tfmt("diff", "a/", "a.tfmt")


def test_fp8_and_mxfp4_are_joined(tfmt):
    floats = package.asarray(RANDOM.standard_normal((2, 130, 256), np.float32))
    fp8, fp4 = floats[0].to("fp8_blocks"), floats.to("mxfp4_planes")
    blocks = np.asarray(fp4.plane("blocks")).reshape(2, 130, 8, 16)
    cases = {
        "fp8": (
            {"w.weight": fp8.plane("weight"), "w.weight_scale_inv": fp8.plane("weight_scale")},
            fp8,
        ),
        "mxfp4": ({"w_blocks": blocks, "w_scales": fp4.plane("scales")}, fp4),
    }
    for method, (arrays, wanted) in cases.items():
        os.mkdir(method)
        package.save(f"{method}/model.safetensors", arrays)
        config = {"quant_method": method, "weight_block_size": [128, 128]}
        Path(method, "config.json").write_text(
            json.dumps({"quantization_config": config}, indent=1)
        )
        np.testing.assert_array_equal(package.load(method)["w.weight"], wanted)
        tfmt("convert", method, f"{method}_copy/")
        assert config_of(f"{method}_copy") == config_of(method)
        assert sorted(package.load(f"{method}_copy/model.safetensors")) == sorted(arrays)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"quant_method": "hqq"}, "quant_method 'hqq'"),
        ({"checkpoint_format": "marlin"}, "format 'marlin'"),
        ({"quant_method": "awq"}, "'layer.qweight' is s32"),
    ],
)
def test_an_unknown_method_gives_raw_arrays_and_a_note(tfmt, change, note):
    make("a", gptq(**change))
    with pytest.warns(package.ConversionWarning, match=note):
        assert "layer.qweight" in package.load("a")
    assert note in tfmt.run("convert", "a", "b/").stderr
    assert config_of("b") == config_of("a")
    assert "raw arrays" in tfmt.run("convert", "a", "c/", "--format", "*embed*=awq").stderr
    assert not Path("c").exists()


def test_a_folder_without_safetensors_says_what_to_do(tfmt):
    os.mkdir("a")
    assert "no safetensors file" in tfmt.error(1, "inspect", "a")
    Path("a/pytorch_model.bin").touch()
    assert "weights_only=True" in tfmt.error(1, "inspect", "a")
    Path("a/model-00001-of-00002.safetensors").touch()
    assert "model.safetensors.index.json" in tfmt.error(1, "inspect", "a")
