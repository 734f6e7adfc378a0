"""Which tensors of a GGUF file the rules take, so that llama.cpp can run it."""

import json
import os
from pathlib import Path

import gguf
import numpy as np
import pytest

import tfmt as package

MATRICES = {
    "token_embd.weight": (16, 256),
    "output.weight": (16, 256),
    "blk.0.attn_q.weight": (16, 256),
    "blk.0.attn_k_b.weight": (2, 8, 256),
    "blk.0.ffn_up_exps.weight": (2, 8, 256),
    "blk.0.shortconv.in_proj.weight": (16, 256),
    "blk.0.time_mix_key.weight": (16, 256),
    "blk.0.of_the_future.weight": (16, 256),
    "blk.0.attn_q.weight.lora_a": (16, 256),
}
SENSITIVE = {
    "blk.0.ffn_gate_inp.weight": (4, 256),
    "position_embd.weight": (16, 256),
    "blk.0.time_mix_w1.weight": (32, 256),
    "blk.0.time_mix_decay_w2.weight": (256, 32),
    "blk.0.altup_router.weight": (4, 256),
    "enc.blk.0.attn_rel_b.weight": (32, 32),
    "v.patch_embd.weight": (8, 3, 32, 32),
    "v.patch_embd.weight.1": (8, 3, 32, 32),
}
ELEMENTWISE = {
    "output_norm.weight": (256,),
    "token_types.weight": (2, 256),
    "blk.0.attn_q_norm.weight": (4, 256),
    "blk.0.ffn_up_exps.bias": (2, 256),
    "blk.0.ssm_a": (16, 256),
    "blk.0.ssm_conv1d.weight": (256, 4),
    "blk.0.shortconv.conv.weight": (256, 3),
    "blk.0.time_mix_lerp_fused.weight": (5, 1, 1, 256),
    "blk.0.time_mix_first.weight": (4, 256),
    "blk.0.channel_mix_lerp_k.weight": (1, 1, 256),
    "v.position_embd.weight": (16, 256),
}
SETTINGS = {"general.architecture": "qwen3", "qwen3.block_count": np.uint32(1)}


def save(path, shapes, settings=SETTINGS):
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    package.save(path, tensors, typed_metadata=settings)


def types(path):
    return {t.name: t.tensor_type.name.lower() for t in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("glob", ["", "*="])
@pytest.mark.parametrize("rule", ["--dtype f16", "--dtype bf16", "--format q8_0", "--format q4_k"])
def test_a_bare_rule_or_a_wildcard_takes_only_the_matrices(tfmt, rule, glob):
    flag, value = rule.split()
    save("a.gguf", MATRICES | SENSITIVE | ELEMENTWISE)
    result = tfmt.run("convert", "a.gguf", "b.gguf", flag, glob + value)
    assert "llama.cpp needs norms" in result.stderr
    wanted = dict.fromkeys(MATRICES, value) | dict.fromkeys(SENSITIVE | ELEMENTWISE, "f32")
    assert types("b.gguf") == wanted


def test_an_exact_name_takes_a_router_and_needs_a_flag_for_what_would_crash(tfmt):
    save("a.gguf", MATRICES | SENSITIVE | ELEMENTWISE)
    tfmt("convert", "a.gguf", "b.gguf", "--format", "blk.0.ffn_gate_inp.weight=q8_0")
    assert types("b.gguf")["blk.0.ffn_gate_inp.weight"] == "q8_0"
    for name in ("token_types.weight", "blk.0.ffn_up_exps.bias", "v.patch_embd.weight"):
        command = ["convert", "a.gguf", f"{name}.gguf", "--format", f"{name}=q8_0"]
        assert "--allow unloadable" in tfmt.error(1, *command)
        assert not Path(f"{name}.gguf").exists()
        tfmt(*command, "--allow", "unloadable")
        assert types(f"{name}.gguf")[name] == "q8_0"


@pytest.mark.parametrize(
    ("asked", "fallback"),
    [
        *(("q6_k", "q8_0"), ("q5_k", "q5_1"), ("q4_k", "q5_0"), ("q3_k", "q4_0")),
        *(("q2_k", "q4_0"), ("iq4_xs", "iq4_nl")),
    ],
)
def test_rows_that_the_blocks_do_not_fit_get_a_stated_fallback(tfmt, asked, fallback):
    save("a.gguf", {f"blk.{row}.ffn_up.weight": (8, row) for row in (512, 576, 100)})
    result = tfmt.run("convert", "a.gguf", "b.gguf", "--format", asked)
    assert list(types("b.gguf").values()) == [asked, fallback, "f32"]
    assert fallback in result.stderr


def test_the_type_of_activations_is_refused(tfmt):
    save("a.gguf", MATRICES)
    tfmt("convert", "a.gguf", "a.tfmt", "--format", "q8_k")
    for arguments in (["a.gguf", "b.gguf", "--format", "q8_k"], ["a.tfmt", "b.gguf"]):
        assert "only for activations" in tfmt.error(1, "convert", *arguments)
    assert not Path("b.gguf").exists()


def test_norms_that_were_cast_elsewhere_return_to_f32(tfmt):
    save("a.gguf", MATRICES | ELEMENTWISE)
    tfmt("convert", "a.gguf", "a.tfmt", "--dtype", "f16")
    tfmt("convert", "a.tfmt", "b.gguf")
    assert types("b.gguf") == dict.fromkeys(MATRICES, "f16") | dict.fromkeys(ELEMENTWISE, "f32")
    norm = "output_norm.weight"
    np.testing.assert_array_equal(package.load("b.gguf")[norm], package.load("a.tfmt")[norm])


def test_other_models_keep_only_their_vectors(tfmt):
    shapes = {"conv_in.weight": (8, 4, 3, 3), "table": (8, 256), "conv_in.bias": (8,)}
    save("a.gguf", shapes, {"general.architecture": "sdxl"})
    tfmt("convert", "a.gguf", "b.gguf", "--dtype", "bf16")
    assert list(types("b.gguf").values()) == ["bf16", "bf16", "f32"]


def test_a_model_does_not_cross_between_a_folder_and_gguf(tfmt):
    os.mkdir("hf")
    save("hf/model.safetensors", {"model.layers.0.mlp.up_proj.weight": (8, 256)}, None)
    tfmt("convert", "hf/", "loose.gguf", "--format", "q8_0")
    assert list(types("loose.gguf").values()) == ["q8_0"]
    Path("hf/config.json").write_text(json.dumps({"model_type": "llama"}))
    assert "convert_hf_to_gguf.py" in tfmt.error(1, "convert", "hf/", "b.gguf")
    save("a.gguf", MATRICES)
    assert "another order of rows" in tfmt.error(1, "convert", "a.gguf", "out/")
    assert sorted(os.listdir()) == ["a.gguf", "hf", "loose.gguf"]
    tfmt("convert", "a.gguf", "one.safetensors")
    assert list(package.load("one.safetensors")) == list(MATRICES)
