"""A GGUF file that llama.cpp runs still runs after a conversion, with nearly the same logits."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD

from . import llama_cpp
from .architectures import ARCHITECTURES, TEXT, dense, encoder, save_model, state_space

pytestmark = pytest.mark.skipif("TFMT_LLAMA" not in os.environ, reason="it needs llama.cpp")


def changed(model_type, **settings):
    usual = ARCHITECTURES[model_type]
    return dataclasses.replace(usual, settings=usual.settings | settings)


# llama.cpp has no OPT and no ViT. Its converter fails on GPT-NeoX's config as transformers now
# writes it, and the release that conda-forge has fails on Mamba-2, whose layers Bamba has too.
LEFT_OUT = ("opt", "vit", "gpt_neox", "mamba2")
MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_head": 64, "mamba_d_state": 16}
MODELS = {name: model for name, model in ARCHITECTURES.items() if name not in LEFT_OUT} | {
    # llama.cpp takes norms with a row for each head only from 64 layers on. No K type fits here.
    "cohere": changed(
        "cohere", num_hidden_layers=64, hidden_size=128, intermediate_size=128, head_dim=32
    ),
    # Every sixth layer has full attention, and llama.cpp needs one.
    "gemma3": changed("gemma3", text_config=TEXT | {"num_hidden_layers": 6}),
    # Every fourth layer has no rotary positions, and llama.cpp needs one.
    "llama4_text": changed("llama4_text", num_hidden_layers=4),
    "modernbert": encoder("AutoModel", **ARCHITECTURES["modernbert"].settings, layer_norm_eps=1e-5),
    "bamba": state_space(**MAMBA_2, attn_layer_indices=[1]),
    "qwen3_next": state_space(
        num_hidden_layers=4, linear_num_key_heads=2, linear_num_value_heads=4
    ),
    "bloom": dense(),
}

# Each has the greatest distance of the logits from the unconverted model's, relative to their size,
# and the greatest size of the file in bits for each weight.
RULES = {
    "--dtype f16": (0.01, 16),
    "--dtype bf16": (0.03, 16),
    "--format q8_0": (0.06, 8.5),
    "--format q4_0": (0.4, 4.5),
    "--format q4_k": (0.4, 5.5),
    "--format blk.*.weight=q4_0": (0.4, 4.5),
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    server = llama_cpp.Judge(os.environ["TFMT_LLAMA"], tmp_path_factory.mktemp("judge"))
    yield server
    server.close()


@pytest.fixture(scope="module")
def converter():
    server = llama_cpp.Converter(llama_cpp.fetch_converter(BUILD.parent))
    yield server
    server.close()


@pytest.fixture(scope="module", params=MODELS)
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param)
    save_model(request.param, path, MODELS[request.param])
    return path


@pytest.fixture(scope="module", params=["ALL_F32", "MOSTLY_BF16"])
def original(request, folder, converter, judge):
    """A file from llama.cpp's own converter, and its logits."""
    path = folder.with_name(f"{folder.name}-{request.param}.gguf")
    assert converter.convert(folder, path, request.param) is None
    logits = judge.outputs(path)
    assert logits is not None, judge.complaint(path)
    yield path, logits
    path.unlink()


@pytest.mark.parametrize("rule", RULES)
def test_the_converted_model_runs(tfmt, judge, original, rule):
    path, wanted = original
    tolerance, bits = RULES[rule]
    command = ["convert", path, "out.gguf", *rule.split()]
    if path.name.startswith("t5") and "blk.*" in rule:  # Its layers are enc.blk.N and dec.blk.N.
        assert "matches no tensor" in tfmt.error(1, *command)
        return
    tfmt(*command)
    logits = judge.outputs("out.gguf")
    assert logits is not None, judge.complaint("out.gguf")
    assert np.linalg.norm(logits - wanted) / np.linalg.norm(wanted) < tolerance
    # Leaving the weights as they were would pass so far.
    layers = [t for name, t in tfmt.tensors("out.gguf").items() if "blk." in name]
    weights = {t["name"]: np.prod(t["shape"]) for t in layers}
    narrow = [t["name"] for t in layers if 8 * t["size_bytes"] <= bits * weights[t["name"]]]
    assert sum(weights[name] for name in narrow) > 0.85 * sum(weights.values())
    Path("out.gguf").unlink()
