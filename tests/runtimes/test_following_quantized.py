"""Quantized weights cross between a folder and a GGUF file without a change."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import tfmt as package

from .following import copy_of_llama_cpp, forked, run_converter, save_with_words  # noqa: F401
from .judges import distance, mlx_logits, transformers_logits
from .test_llama_cpp import MODELS, judge  # noqa: F401

pytestmark = [
    pytest.mark.skipif("TFMT_LLAMA" not in os.environ, reason="it needs llama.cpp"),
    pytest.mark.usefixtures("forked"),
    pytest.mark.filterwarnings("ignore::tfmt.ConversionWarning"),
]


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    return copy_of_llama_cpp(tmp_path_factory.mktemp("copy"))


def quantized_folder(name, format):
    """transformers loads no experts in GPTQ or AWQ, so those need their exact names."""
    folder = save_with_words(name, Path("plain"), MODELS[name])
    rules = [format]
    if format.startswith(("gptq", "awq")):
        rules += [f"{each}={format}" for each in package.load(folder) if ".experts." in each]
    package.convert(folder, "quantized/", format=rules, allow="unloadable")
    return "quantized"


def encodings_in(path):
    return {name: t.format.name for name, t in package.load(path).items() if t.format.encoding}


def assert_same_values(first, second):
    first, second = package.load(first), package.load(second)
    assert sorted(first) == sorted(second)
    for name in first:
        a, b = (np.asarray(each[name]).astype("f4") for each in (first, second))
        np.testing.assert_array_equal(a, b, name)


@pytest.mark.parametrize(
    ("name", "format", "wanted"),
    [
        *[
            (name, format, wanted)
            for name in ("llama", "qwen3_moe")
            for format, wanted in [
                ("gptq", "q4_0"),
                ("awq", "q5_0"),
                ("compressed_tensors", "q4_0"),
            ]
        ],
        ("llama", "gptq(symmetric=false,group_size=32)", "q5_0"),
        ("llama", "gptq(bits=3)", "q4_0"),
        ("llama", "compressed_tensors(bits=8)", "q8_0"),
        ("llama", "mxfp4_planes", "mxfp4"),
        ("bloom", "awq", "q5_0"),
        ("gpt2", "gptq", "q4_0"),
        ("qwen3_moe", "mlx(scale_dtype=f16)", "q4_1"),
        ("llama4_text", "compressed_tensors", "q4_0"),
    ],
)
def test_a_quantized_folder_arrives_unchanged(copy, judge, name, format, wanted):  # noqa: F811
    folder = quantized_folder(name, format)
    package.convert(folder, "ours.gguf", llama_cpp=copy)
    package.convert(folder, "decoded/", dtype="f32")
    run_converter(copy, "decoded", "theirs.gguf", "f32")
    assert_same_values("ours.gguf", "theirs.gguf")

    encodings = encodings_in("ours.gguf")
    assert set(encodings.values()) == {wanted}
    assert ("blk.1.ffn_down_exps.weight" in encodings) == (MODELS[name].kind == "experts")
    counts = [
        sum(tensor.size for tensor in package.load(path).values() if tensor.format.encoding)
        for path in (folder, "ours.gguf")
    ]
    assert counts[0] == counts[1]
    assert distance(judge.outputs("ours.gguf"), judge.outputs("theirs.gguf")) < 0.1


def test_fused_experts_in_mxfp4_are_as_the_converter_repacks_them(copy):
    folder = save_with_words("gpt_oss", Path("plain"))
    tensors = dict(package.load(folder))
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        stack = package.asarray(np.asarray(tensors.pop(name)).swapaxes(1, 2)).to("mxfp4_planes")
        tensors[f"{name}_blocks"] = np.asarray(stack.plane("blocks")).reshape(
            *stack.shape[:2], -1, 16
        )
        tensors[f"{name}_scales"] = np.asarray(stack.plane("scales")).view("u1")
    package.save(folder / "packed.safetensors", tensors)
    (folder / "packed.safetensors").replace(folder / "model.safetensors")
    config = (folder / "config.json").read_text()
    described = '{"quantization_config": {"quant_method": "mxfp4"},'
    (folder / "config.json").write_text(config.replace("{", described, 1))
    package.convert(folder, "ours.gguf", llama_cpp=copy)
    run_converter(copy, folder, "theirs.gguf")
    assert package.diff("theirs.gguf", "ours.gguf").differences == []
    assert encodings_in("ours.gguf") == encodings_in("theirs.gguf") != {}


def test_weights_that_no_type_holds_are_refused_with_the_choices(copy, judge):  # noqa: F811
    folder = quantized_folder("qwen3_moe", "fp8_blocks")
    with pytest.raises(ValueError, match=r"'blk\.0\..*fp8_blocks.*--requantize.*--dtype f32"):
        package.convert(folder, "a.gguf", llama_cpp=copy)
    assert not Path("a.gguf").exists()
    package.convert(folder, "exact.gguf", llama_cpp=copy, dtype="f32")
    package.convert(folder, "decoded/", dtype="f32")
    run_converter(copy, "decoded", "theirs.gguf", "f32")
    assert_same_values("exact.gguf", "theirs.gguf")
    package.convert(folder, "a.gguf", llama_cpp=copy, format="q8_0", requantize=True)
    assert encodings_in("a.gguf")["blk.0.ffn_up_exps.weight"] == "q8_0"
    assert distance(judge.outputs("a.gguf"), judge.outputs("exact.gguf")) < 0.06


def test_a_transpose_that_cuts_blocks_is_refused_by_name(copy):
    folder = quantized_folder("deepseek_v3", "compressed_tensors")
    cut = r"for 'blk.0.attn_k_b.weight', 'blk.1.attn_k_b.weight', because a transpose"
    with pytest.raises(ValueError, match=cut):
        package.convert(folder, "a.gguf", llama_cpp=copy)
    with pytest.raises(ValueError, match="attn_k_b"):
        package.convert(folder, "a.gguf", llama_cpp=copy, requantize=True)
    package.convert(folder, "a.gguf", llama_cpp=copy, dtype="*.attn_k_b.weight=f32")
    assert encodings_in("a.gguf")["blk.0.attn_v_b.weight"] == "q4_0"


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *[(name, "mlx(bits=4,group_size=32)") for name in ("llama", "qwen2", "qwen3_moe", "gpt2")],
        *[(name, "compressed_tensors(group_size=32)") for name in ("mixtral", "llama4_text")],
    ],
)
def test_llama_quantizes_q4_0_goes_back_exactly(copy, name, format):
    folder = save_with_words(name, Path("plain"), MODELS[name])
    package.convert(folder, "wide.gguf", llama_cpp=copy)
    quantize = Path(os.environ["TFMT_LLAMA"], "bin/llama-quantize")
    subprocess.run([quantize, "wide.gguf", "a.gguf", "Q4_0", "1"], check=True, capture_output=True)
    package.convert("a.gguf", "back/", llama_cpp=copy, config=folder, format=format)
    kind = format.partition("(")[0]
    assert sum(each.startswith(kind) for each in encodings_in("back").values()) >= 8

    package.convert("back", "decoded/", dtype="f32")
    run_converter(copy, "decoded", "again.gguf", "f32")
    assert_same_values("a.gguf", "again.gguf")
    logits = (
        mlx_logits(Path("back")) if kind == "mlx" else transformers_logits("back", torch.float32)
    )
    assert distance(logits, transformers_logits("decoded")) < 0.01
