"""Checkpoints that their owners' code wrote decode to the values that this code gives."""

import json
from pathlib import Path

import bitsandbytes
import compressed_tensors
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from compressed_tensors import quantization as ct
from compressed_tensors.quantization.utils import calculate_qparams
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

import tfmt as package

pytestmark = pytest.mark.filterwarnings("error::tfmt.ConversionWarning")


def save_folder(arrays, quantization):
    Path("theirs").mkdir()
    safetensors.torch.save_file(arrays, "theirs/model.safetensors")
    Path("theirs/config.json").write_text(json.dumps({"quantization_config": quantization}))


def calibrate(layer):
    """Gives the layer random scales, and returns its weights as they will be rounded."""
    weights = layer.quantization_scheme.weights
    overall = getattr(layer, "weight_global_scale", None)
    if overall is not None:
        overall.data.fill_(12345.0)
    largest = torch.empty(layer.weight_scale.shape).uniform_(0.02, 0.08)
    scale, zero = calculate_qparams(-largest / 2, largest, weights, overall)
    layer.weight_scale.data = scale.to(layer.weight_scale.dtype)
    if not weights.symmetric:
        layer.weight_zero_point.data = zero
    zero = getattr(layer, "weight_zero_point", None)
    return ct.fake_quantize(layer.weight, layer.weight_scale, zero, weights, global_scale=overall)


@pytest.mark.parametrize(
    "scheme",
    ["W4A16", "W4A16_ASYM", "W8A16", "FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4", "MXFP4", "MXFP8"],
)
def test_compressed_tensors(tfmt, scheme):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "vocab_size": 64}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2))
    names = set(model.state_dict())
    cache = ct.QuantizationArgs(num_bits=8, type="float") if scheme == "FP8" else None
    config = ct.QuantizationConfig(
        config_groups={scheme: ["Linear"]}, ignore=["lm_head"], kv_cache_scheme=cache
    )
    ct.apply_quantization_config(model, config)
    layers = {name: each for name, each in model.named_modules() if hasattr(each, "weight_scale")}
    wanted = {f"{name}.weight": calibrate(layer).detach() for name, layer in layers.items()}
    compressor = compressed_tensors.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained("theirs")
    compressor.update_config("theirs")
    ours = package.load("theirs")
    assert len(wanted) == 7
    for name, values in wanted.items():
        np.testing.assert_allclose(np.asarray(ours[name]), values, rtol=1e-6)
    tfmt("convert", "theirs", "plain/", "--dtype", "f32")
    assert set(package.load("plain")) == names


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
@pytest.mark.parametrize(
    ("name", "shape"), [("o.weight", (256, 384)), ("experts.gate_up_proj", (3, 256, 128))]
)
def test_transformers_fp8(tfmt, scale_fmt, name, shape):
    config = transformers.FineGrainedFP8Config(scale_fmt=scale_fmt)
    quantizer = type("Quantizer", (), {"quantization_config": config})
    arrays = Fp8Quantize(quantizer).convert({name: [torch.randn(shape) / 50]})
    save_folder(arrays, json.loads(config.to_json_string()))
    wanted = Fp8Dequantize(quantizer)._dequantize_one(*arrays.values(), torch.float32)
    np.testing.assert_array_equal(package.load("theirs")[name], wanted)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
def test_bitsandbytes(tfmt, nested, storage):
    layer = bitsandbytes.nn.Linear4bit(
        320, 96, compress_statistics=nested, quant_type="nf4", quant_storage=storage
    ).to("cpu")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=nested
    )
    save_folder(layer.state_dict(prefix="w."), json.loads(config.to_json_string(use_diff=False)))
    wanted = bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
    np.testing.assert_array_equal(package.load("theirs")["w.weight"], wanted)


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_the_configs_that_transformers_writes_are_known(tfmt, method):
    packed = package.asarray(torch.randn(32, 128).numpy()).to(method)
    planes = packed.format.encoding.planes
    config = transformers.GPTQConfig(4) if method == "gptq" else transformers.AwqConfig()
    arrays = {f"w.{name}": torch.tensor(np.asarray(packed.plane(name))) for name in planes}
    save_folder(arrays, json.loads(config.to_json_string()))
    assert package.array_equal(package.load("theirs")["w.weight"], packed)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_gptqmodels_version_1_with_zero_points_of_0(tfmt, bits):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization.config import GPTQConfig
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
    from gptqmodel.version import __version__

    torch.manual_seed(0)
    zeros, scales = torch.randint(0, 2**bits, (64, 4)), torch.randint(1, 4, (64, 4)) / 64
    zeros[::5] = 0
    groups = (torch.randperm(128) // 32).int()
    linear = torch.nn.Linear(128, 64, bias=False)
    linear.weight.data = (torch.randint(0, 2**bits, (64, 128)) - zeros[:, groups]) * scales[
        :, groups
    ]
    settings = {"bits": bits, "group_size": 32, "sym": False, "desc_act": True}
    layer = TorchLinear(**settings, in_features=128, out_features=64, register_buffers=False)
    layer.pack_original(linear, scales, zeros.float(), groups)
    config = GPTQConfig(**settings, meta={"quantizer": [f"gptqmodel:{__version__}"]})
    convert_gptq_v2_to_v1_format_module(layer, config)
    names = ("qweight", "qzeros", "scales", "g_idx")
    save_folder({f"w.{n}": getattr(layer, n).contiguous() for n in names}, config.to_dict())
    np.testing.assert_array_equal(package.load("theirs")["w.weight"], linear.weight.data)


def test_mlx_lm(tfmt, tiny_model):
    import mlx.core as mx
    import mlx_lm.utils

    model, config = mlx_lm.utils.load_model(tiny_model("llama"))
    other = {"bits": 6, "group_size": 32}
    model, config = mlx_lm.utils.quantize_model(
        model, config, 64, 4, quant_predicate=lambda path, _: other if "down" in path else True
    )
    mlx_lm.utils.save_model("theirs", model)
    mlx_lm.utils.save_config(config, "theirs/config.json")
    layer = model.layers[0].mlp.down_proj
    factors = layer.scales.astype(mx.float32), layer.biases.astype(mx.float32)
    ours = package.load("theirs")["model.layers.0.mlp.down_proj.weight"]
    np.testing.assert_allclose(ours, mx.dequantize(layer.weight, *factors, **other), atol=1e-7)


def test_load_file_gives_a_scaled_files_own_arrays(tfmt):
    from tfmt.torch import load_file

    arrays = {"o.weight": torch.ones(4, 8).to(torch.float8_e4m3fn), "o.weight_scale": torch.ones(1)}
    safetensors.torch.save_file(arrays, "a.safetensors")
    loaded = load_file("a.safetensors")
    assert {n: t.dtype for n, t in loaded.items()} == {n: t.dtype for n, t in arrays.items()}
