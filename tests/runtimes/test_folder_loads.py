"""Real loads of the folders that the matrix does not make."""

import json
import shutil
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
import torch
from mlx_lm.utils import load_model
from safetensors.torch import load_file, save_file

import tfmt as package

from .architectures import TOKENS
from .judges import distance, load_in_transformers, mlx_logits, transformers_logits


def convert(tfmt, source, *formats, to="converted"):
    tfmt("convert", source, f"{to}/", *(part for each in formats for part in ("--format", each)))
    return Path(to)


def decoded(tfmt, folder):
    tfmt("convert", folder, "decoded/", "--dtype", "f32")
    return Path("decoded")


def edited_copy(source, edit):
    """A copy of a folder whose arrays have gone through `edit`."""
    shutil.copytree(source, "edited", ignore=shutil.ignore_patterns("*.index.json"))
    arrays = edit(load_file(source / "model.safetensors"))
    save_file(arrays, "edited/model.safetensors", {"format": "pt"})
    return Path("edited")


@pytest.mark.parametrize(
    ("name", "formats"),
    [
        ("llama", ["gptq(symmetric=false)"]),
        ("llama", ["gptq(bits=8,group_size=-1)"]),
        ("llama", ["*.mlp.*=gptq"]),
        ("llama", ["gptq", "*.1.*up_proj.weight=keep"]),
        ("llama", ["*.0.*_proj.weight=awq(group_size=64)"]),
        ("llama", ["compressed_tensors(symmetric=false)"]),
        ("llama", ["compressed_tensors", "*down_proj*=fp8_blocks(rows=1,columns=-1)"]),
        (
            "llama",
            ["compressed_tensors(bits=8,group_size=-1)", "lm_head.weight=compressed_tensors"],
        ),
        ("llama", ["fp8_blocks(rows=-1,columns=-1)"]),
        ("qwen3_moe", ["*.experts.*=compressed_tensors"]),
        ("qwen3_moe", ["compressed_tensors(symmetric=false)"]),
        ("qwen2_moe", ["compressed_tensors(bits=8)", "*.experts.*=compressed_tensors"]),
        ("llava", ["vision*_proj.weight=compressed_tensors"]),
        ("llava", ["language*.0.*_proj.weight=compressed_tensors"]),
        ("llava", ["*_proj.weight=gptq"]),
    ],
    ids=str,
)
def test_transformers_has_our_values(tfmt, tiny_model, name, formats):
    folder = convert(tfmt, tiny_model(name), *formats)
    models = [load_in_transformers(each) for each in (folder, decoded(tfmt, folder))]
    inputs = {"input_ids": torch.tensor([TOKENS])}
    if name == "llava":
        image = [models[0].config.image_token_index] * 4
        inputs = {
            "input_ids": torch.tensor([image + TOKENS]),
            "pixel_values": torch.randn(1, 3, 28, 28),
        }
    with torch.no_grad():
        assert distance(*(model(**inputs).logits.numpy() for model in models)) < 0.01


@pytest.mark.parametrize(
    "formats",
    [
        ["gptq(symmetric=false)"],
        ["*.mlp.*=gptq"],
        ["gptq", "*down_proj*=gptq(bits=8,group_size=64)"],
    ],
    ids=str,
)
def test_gptqmodels_own_loader_has_our_values(tfmt, tiny_model, formats):
    from gptqmodel import BACKEND, GPTQModel
    from tokenizers import Tokenizer, models

    rules = [part for each in formats for part in ("--format", each)]
    tfmt("convert", tiny_model("llama"), "gptq/", *rules, "--allow", "unloadable")
    words = {"<unk>": 0, "<s>": 1, "</s>": 2}
    Tokenizer(models.WordLevel(words, "<unk>")).save("gptq/tokenizer.json")
    model = GPTQModel.load("gptq", device="cpu", backend=BACKEND.TORCH, dtype=torch.float16)
    with torch.no_grad():
        logits = model(torch.tensor([TOKENS])).logits.float().numpy()
    assert distance(logits, transformers_logits(decoded(tfmt, "gptq"))) < 0.02


def test_transformers_runs_mxfp4_in_bf16(tfmt, tiny_model):
    folder = convert(tfmt, tiny_model("llama"), "mxfp4_planes")
    logits = transformers_logits(folder, torch.bfloat16)
    assert distance(logits, transformers_logits(decoded(tfmt, folder))) < 0.02


def test_mlx_computes_in_the_models_dtype(tfmt, tiny_model):
    model, _ = load_model(convert(tfmt, tiny_model("llama"), "mlx(bits=8)", "*_proj.weight=mlx"))
    assert model(mx.array([TOKENS])).dtype == mx.bfloat16
    assert (model.lm_head.bits, model.layers[0].mlp.up_proj.bits) == (8, 4)


def test_mlx_runs_gpt2_as_it_is_published(tfmt, tiny_model):
    source = edited_copy(
        tiny_model("gpt2"),
        lambda arrays: {name.removeprefix("transformer."): x for name, x in arrays.items()},
    )
    folder = convert(tfmt, source, "mlx(bits=8)", "*.0.mlp.*=keep")
    assert package.load(folder)["model.h.0.attn.c_proj.weight"].format.kind == "mlx"
    assert distance(mlx_logits(folder), transformers_logits(decoded(tfmt, folder))) < 0.01
    assert distance(mlx_logits(folder), transformers_logits(source)) < 0.05


def test_mlx_runs_a_gptq_folder_with_biases_of_zeros(tfmt, tiny_model):
    def add_biases(arrays):
        scales = {name: x for name, x in arrays.items() if name.endswith(".scales")}
        zeros = {n.replace("scales", "bias"): torch.zeros_like(x[0]) for n, x in scales.items()}
        return zeros | arrays

    gptq = convert(tfmt, tiny_model("qwen2"), "gptq", to="gptq")
    folder = convert(tfmt, edited_copy(gptq, add_biases), "mlx(bits=4,group_size=128)")
    assert distance(mlx_logits(folder), transformers_logits(decoded(tfmt, gptq))) < 0.01


def test_gpt_oss_is_decoded_as_transformers_decodes_it(tfmt, tiny_model):
    def quantize(arrays):
        for name in [name for name in arrays if name.endswith(("gate_up_proj", "down_proj"))]:
            experts, inputs, outputs = arrays.pop(name).shape
            shape = experts, outputs, inputs // 32
            arrays[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            arrays[f"{name}_scales"] = torch.randint(118, 121, shape, dtype=torch.uint8)
        return arrays

    folder = edited_copy(tiny_model("gpt_oss"), quantize)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4", "dequantize": True}
    (folder / "config.json").write_text(json.dumps(config))
    theirs = load_in_transformers(folder).state_dict()
    for name, values in load_in_transformers(decoded(tfmt, folder)).state_dict().items():
        np.testing.assert_array_equal(values, theirs[name].float())
