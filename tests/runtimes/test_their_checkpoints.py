"""tfmt reads what the runtimes' own packages write."""

import os
import re
import subprocess
import sys
from pathlib import Path

import bitsandbytes
import compressed_tensors
import numpy as np
import pytest
import torch
import transformers
from compressed_tensors import quantization as ct

import tfmt as package


def small_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "vocab_size": 64}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2))


@pytest.mark.parametrize("scheme", ["W4A16", "W4A16_ASYM", "W8A16", "FP8_BLOCK", "FP8_DYNAMIC"])
def test_we_load_what_compressed_tensors_wrote(tfmt, scheme):
    model = small_model()
    config = ct.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    ct.apply_quantization_config(model, config)
    wanted = {}
    for name, layer in model.named_modules():
        if hasattr(layer, "weight_scale"):
            weights = layer.quantization_scheme.weights
            layer.weight_scale.data.uniform_(0.001, 0.01)
            if not weights.symmetric:
                layer.weight_zero_point.data.random_(-8, 8)
            factors = layer.weight_scale, getattr(layer, "weight_zero_point", None)
            wanted[f"{name}.weight"] = ct.fake_quantize(layer.weight, *factors, weights).detach()
    compressor = compressed_tensors.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained("theirs")
    compressor.update_config("theirs")
    ours = package.load("theirs")
    assert len(wanted) == 7
    for name, values in wanted.items():
        assert ours[name].format.encoding
        np.testing.assert_array_equal(ours[name], values)


@pytest.mark.parametrize("nested", [False, True])
def test_we_load_what_bitsandbytes_wrote(tfmt, nested):
    layer = bitsandbytes.nn.Linear4bit(320, 96, False, compress_statistics=nested, quant_type="nf4")
    layer = layer.to("cpu")
    os.mkdir("theirs")
    package.save("theirs/model.safetensors", layer.state_dict(prefix="w."))
    Path("theirs/config.json").write_text(
        '{"quantization_config": {"quant_method": "bitsandbytes"}}'
    )
    wanted = bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
    assert list(package.load("theirs")) == ["w.weight"]
    np.testing.assert_array_equal(package.load("theirs")["w.weight"], wanted)


def test_the_two_lines_in_the_message_convert_a_checkpoint(tfmt):
    torch.save({"w": torch.ones(2, 3).T}, "model.pt")
    lines = re.findall(r"`(.*?)`", tfmt.error(1, "inspect", "model.pt"))
    program = "\n".join(lines).replace("PATH", "'model.pt'")
    subprocess.run([sys.executable, "-c", program], check=True)
    assert package.load("model.safetensors")["w"].shape == (3, 2)
