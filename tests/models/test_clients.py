"""Real runtimes on a real model. tools/check --current installs them, and runs these."""

import os
import pydoc_data.topics
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from conftest import BUILD, ROOT
from runtimes.llama_cpp import fetch_converter

import tfmt as package

if "TFMT_LLAMA" not in os.environ:
    pytest.skip("the runtimes are not installed", allow_module_level=True)

import huggingface_hub
import mlx.core as mx
import mlx_lm
import torch
import transformers

LLAMA = Path(os.environ["TFMT_LLAMA"])
TEXT = pydoc_data.topics.topics["types"][:4000]
LINEAR = "*_proj.weight"


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout + result.stderr


def with_converter(*words):
    return run(sys.executable, "-m", "tfmt", *words, "--llama-cpp", fetch_converter(BUILD.parent))


def perplexity(model):
    Path("text.txt").write_text(TEXT)
    options = "-f", "text.txt", "-c", 256, "--chunks", 1
    return float(
        re.search(r"PPL = ([\d.]+)", run(LLAMA / "bin/llama-perplexity", "-m", model, *options))[1]
    )


@pytest.fixture(scope="module")
def original():
    files = ["*.json", "*.txt", "model.safetensors"]
    return huggingface_hub.snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files
    )


@pytest.fixture(scope="module")
def bf16(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "model-BF16.gguf"
    with_converter("convert", original, path)
    return path


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
def test_llama_cpp_runs_our_files_as_well_as_its_own(tfmt, bf16, format):
    rules = "--format", "q8_0", "--format", f"blk.*.weight={format}"
    tfmt("convert", bf16, "ours.gguf", *rules)
    run(
        LLAMA / "bin/llama-quantize",
        "--pure",
        "--token-embedding-type",
        "q8_0",
        bf16,
        "theirs.gguf",
        format,
    )
    types = [
        {t.name: t.tensor_type for t in gguf.GGUFReader(f).tensors}
        for f in ("ours.gguf", "theirs.gguf")
    ]
    assert types[0] == types[1]
    ours = perplexity("ours.gguf")
    assert ours == pytest.approx(perplexity("theirs.gguf"), rel=0.01)
    assert ours < 100


def test_llama_cpps_files_and_splits_go_both_ways(tfmt, bf16):
    run(LLAMA / "bin/llama-quantize", bf16, "a.gguf", "Q4_K_M")
    tfmt("pack", "a.gguf", "a.tfmt", "--for", "ggml:i8mm")
    tfmt("convert", "a.tfmt", "b.gguf")
    assert Path("a.gguf").read_bytes() == Path("b.gguf").read_bytes()
    run(LLAMA / "bin/llama-gguf-split", "--split-max-tensors", 100, "a.gguf", "theirs")
    tfmt("diff", "a.gguf", "theirs-00001-of-00003.gguf")
    tfmt("convert", "a.gguf", "ours.gguf", "--shard-size", "60MB")
    assert perplexity("ours-00001-of-00002.gguf") == perplexity("a.gguf")


def logits(model):
    with torch.no_grad():
        return model(torch.arange(500, 516)[None]).logits.float().numpy()


def load_in_transformers(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("zeros", ["symmetric=false", "zero_points=none"])
def test_transformers_loads_our_compressed_tensors(tfmt, original, zeros):
    format = f"compressed_tensors(bits=4,group_size=64,{zeros})"
    tfmt("convert", original, "packed/", "--format", f"{LINEAR}={format}", "--shard-size", "80MB")
    tfmt("convert", "packed/", "plain/", "--dtype", "f32")
    theirs, ours = (logits(load_in_transformers(folder)) for folder in ("packed", "plain"))
    np.testing.assert_allclose(theirs, ours, atol=1e-3)
    assert transformers.AutoTokenizer.from_pretrained("packed").encode("The capital") == [504, 3575]


def test_a_4_bit_folder_becomes_a_gguf_file_with_the_same_weights(tfmt, original):
    tfmt("convert", original, "gptq/", "--format", f"{LINEAR}=gptq(group_size=64)")
    with_converter("convert", "gptq", "a.gguf")
    folder, made = package.load("gptq"), package.load("a.gguf")
    assert {made[name].format.name for name in made if "ffn_up" in name} == {"q4_0"}
    np.testing.assert_array_equal(
        made["blk.3.ffn_up.weight"], folder["model.layers.3.mlp.up_proj.weight"]
    )
    rows = np.asarray(folder["model.layers.3.self_attn.k_proj.weight"]).reshape(3, 2, 32, 576)
    np.testing.assert_array_equal(
        made["blk.3.attn_k.weight"], rows.swapaxes(1, 2).reshape(192, 576)
    )
    tfmt("convert", "gptq/", "plain/", "--dtype", "f32")
    tokens = torch.tensor([transformers.AutoTokenizer.from_pretrained("plain").encode(TEXT)[:256]])
    labels = tokens.clone()
    labels[:, :129] = -100  # llama.cpp scores the second half.
    wanted = load_in_transformers("plain")(tokens, labels=labels).loss.exp().item()
    assert perplexity("a.gguf") == pytest.approx(wanted, rel=0.05)


def test_a_folder_becomes_a_model_that_chats_and_one_comes_back(tfmt, original, bf16):
    with_converter("convert", original, "model.gguf", "--mix", "Q4_K_M")
    tfmt("convert", original, "awq-model/", "--format", "awq(group_size=64)")
    with_converter("convert", "awq-model/", "exact.gguf")
    tfmt("convert", bf16, "model-Q4_0.gguf", "--mix", "Q4_0")
    back = "--config", original, "--format", "mlx(bits=4,group_size=32)"
    with_converter("convert", "model-Q4_0.gguf", "mlx-model/", *back)
    question = "-p", "What is the capital of France?", "--temp", 0, "-n", 24, "-c", 256
    chat = run(LLAMA / "bin/llama-completion", "-m", "model.gguf", "--jinja", "-st", *question)
    assert re.search(r"assistant\s+The capital of France is Paris", chat)
    assert perplexity("exact.gguf") < 2 * perplexity("model.gguf")
    assert_mlx_has_our_values("mlx-model")
    np.testing.assert_array_equal(
        package.load("mlx-model")["model.layers.3.mlp.up_proj.weight"],
        package.load("model-Q4_0.gguf")["blk.3.ffn_up.weight"],
    )


def assert_mlx_has_our_values(folder):
    model, _ = mlx_lm.load(folder)
    ours = package.load(folder)
    layers = [(name, layer) for name, layer in model.named_modules() if hasattr(layer, "biases")]
    assert len(layers) == sum(bool(ours[name].format.encoding) for name in ours) > 200
    for name, layer in layers[::7]:
        factors = (each.astype(mx.float32) for each in (layer.scales, layer.biases))
        theirs = mx.dequantize(layer.weight, *factors, layer.group_size, layer.bits)
        np.testing.assert_array_equal(theirs, ours[f"{name}.weight"])
    return model


def test_mlx_loads_our_folder_and_we_load_its(tfmt, original):
    tfmt(
        "convert", original, "ours/", "--format", "mlx(bits=8)", "--format", f"{LINEAR}=mlx(bits=4)"
    )
    theirs = np.array(
        assert_mlx_has_our_values("ours")(mx.arange(500, 516)[None]).astype(mx.float32)
    )
    tfmt("convert", "ours/", "plain/", "--dtype", "f32")
    ours = logits(load_in_transformers("plain"))
    assert np.linalg.norm(theirs - ours) < 0.1 * np.linalg.norm(ours)
    mlx_lm.convert(original, "theirs", quantize=True, quant_predicate="mixed_3_6")
    assert_mlx_has_our_values("theirs")


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs a compiler")
def test_libllama_starts_from_repacked_weights_with_the_same_logits(tfmt, bf16):
    run("cmake", "--install", BUILD, "--prefix", "prefix")
    prefixes = f"-DCMAKE_PREFIX_PATH={Path('prefix').absolute()};{LLAMA}"
    run("cmake", "-S", ROOT / "examples/llama", "-B", "build", "-G", "Ninja", prefixes)
    run("cmake", "--build", "build")
    tfmt("convert", bf16, "a.gguf", "--format", "q4_0", "--format", "blk.1.*=q8_0")
    tfmt("pack", "a.gguf", "a.tfmt", "--for", "ggml:avx2", "--for", "ggml:i8mm")
    run("build/llama_start", "a.gguf", "theirs.bin")
    for flags in ((), ("--tokenizer",)):
        run("build/llama_start", "a.tfmt", "ours.bin", *flags)
        assert Path("ours.bin").read_bytes() == Path("theirs.bin").read_bytes()
    assert np.fromfile("ours.bin", "f4").std() > 1
