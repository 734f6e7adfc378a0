"""A converter that does something else, and a model that brings code, never give a wrong file."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD

import tfmt as package

from . import llama_cpp
from .following import copy_of_llama_cpp, forked, run_converter, save_with_words  # noqa: F401

pytestmark = pytest.mark.usefixtures("forked")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_with_words("llama", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    return copy_of_llama_cpp(tmp_path_factory.mktemp("copy"))


def changed_converter(code):
    """`code` changes `x`, the tensor of each layer's up_proj."""
    change = f"""
import gguf, numpy as np, torch
from conversion.base import LazyTorchTensor, ModelBase
usual = ModelBase.modify_tensors
def modify_tensors(self, x, name, bid):
    if "up_proj" in name:
        {code}
    return usual(self, x, name, bid)
ModelBase.modify_tensors = modify_tensors
"""
    return copy_of_llama_cpp(Path("changed"), change=change)


@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("x = x.flip(0)[:, torch.arange(256) * 7 % 256]", None),
        ("x = torch.cat([x, x.from_eager(torch.zeros(8, 256))]).repeat_interleave(2, 0)", None),
        ("x = x / 4 - 2", None),
        ("x = x if not torch.equal(x, x * 2) else x.flip(0)", None),
        ("x = x[:-8]", "keeps only a part of 'model.layers.0.mlp.up_proj.weight'"),
        ("x = x.cumsum(0)", "'model.layers.0.mlp.up_proj.weight'.* applies 'cumsum'"),
        ("x[3] = 1", "applies a write to single elements"),
        ("x = torch.from_numpy(np.sort(LazyTorchTensor.to_eager(x).numpy()))", "up_proj"),
    ],
)
def test_what_a_converter_does_is_followed_or_left_to_it(folder, code, refusal):
    copy = changed_converter(code)
    run_converter(copy, folder, "theirs.gguf", "f32")
    package.convert(folder, "wide/", dtype="f32")
    package.convert("wide", "ours.gguf", llama_cpp=copy)
    assert package.diff("theirs.gguf", "ours.gguf", tensors_only=True).differences == []
    if refusal:
        with pytest.raises(ValueError, match=refusal):
            package.convert("ours.gguf", "back/", llama_cpp=copy, config=folder)
        return
    package.convert("ours.gguf", "back/", llama_cpp=copy, config=folder)
    assert package.diff("wide", "back", tolerance=1e-4).differences == []


def test_a_step_after_pytorch_is_not_taken_for_a_cast(folder):
    change = """
import gguf
usual = gguf.quants.quantize
gguf.quants.quantize = lambda data, kind: usual(data[::-1], kind)
"""
    copy = copy_of_llama_cpp(Path("changed"), change=change)
    run_converter(copy, folder, "theirs.gguf")
    package.convert(folder, "ours.gguf", llama_cpp=copy)
    assert Path("ours.gguf").read_bytes() == Path("theirs.gguf").read_bytes()


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (
            "x = x._wrap_fn(lambda t: t.flip(0) if type(t) is torch.Tensor else t)(x)",
            "cannot follow this version.*on random values.*blk.0.ffn_up.weight",
        ),
        ("np.memmap(self.dir_model / 'model.safetensors', shape=1 << 20, mode='r')", "fails on"),
        ("raise SystemExit", "cannot follow this version"),
        ("import absent_package", "needs the Python package 'absent_package'"),
        ("import os; os._exit(3)", "ended early, with status 3"),
    ],
)
def test_a_converter_that_cannot_be_followed_is_an_error(folder, code, error):
    with pytest.raises((ValueError, ChildProcessError), match=error):
        package.convert(folder, "a.gguf", llama_cpp=changed_converter(code))
    assert not Path("a.gguf").exists()


@pytest.mark.parametrize("kind", ["AutoTokenizer", "AutoConfig", "AutoModel"])
def test_no_code_of_the_model_runs_although_the_converter_trusts_it(folder, kind):
    model = Path(shutil.copytree(folder, "model")).absolute()
    (model / "own.py").write_text(f"open({str(model / 'ran')!r}, 'w')")
    config = json.loads((model / "config.json").read_text()) | {"model_type": "own"}
    config["auto_map"] = {"AutoConfig": "own.Own", "AutoModel": "own.Own"}
    (model / "config.json").write_text(json.dumps(config))
    words = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (model / "tokenizer_config.json").write_text(json.dumps(words))
    # It names the real folder, which has the code, and not the one that the converter is shown.
    load = f"{kind}.from_pretrained({str(model)!r}, trust_remote_code=True)"
    cache = f"transformers.dynamic_module_utils.HF_MODULES_CACHE = {os.path.abspath('cache')!r}"
    copy = changed_converter(f"import transformers; {cache}; transformers.{load}")
    with pytest.raises(ValueError, match="tfmt never runs that"):
        package.convert(model, "a.gguf", llama_cpp=copy)
    assert not (model / "ran").exists()
    with pytest.raises(AssertionError):  # By itself the converter runs it, and finds no class.
        run_converter(copy, model, "a.gguf")
    assert (model / "ran").exists()


def test_the_config_must_be_the_models(folder, copy):
    package.convert(folder, "a.gguf", llama_cpp=copy)
    config = json.loads((folder / "config.json").read_text())
    os.mkdir("other")
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 32}
    for change, error in [
        (heads, "another model: llama.attention.head_count is 4 in the file, but 8"),
        ({"intermediate_size": 64}, r"another model: .* shape \(\d+, \d+\) in the file"),
        ({"num_hidden_layers": 1}, "has no place for 'blk.1."),
        ({"num_hidden_layers": 3}, "would lack 'model.layers.2."),
    ]:
        Path("other/config.json").write_text(json.dumps(config | change))
        with pytest.raises(ValueError, match=error):
            package.convert("a.gguf", "back/", llama_cpp=copy, config="other")
    with pytest.raises(ValueError, match="--allow overwrite"):
        package.convert("a.gguf", f"{folder}/", llama_cpp=copy, config=folder)

    # A file may have an output layer of its own although the config ties it.
    Path("other/config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    package.convert("a.gguf", "other/", llama_cpp=copy, config="other")
    assert package.diff(folder, "other", tensors_only=True).differences == []


def test_the_command_that_pip_installs_follows_with_rules_and_a_dry_run(folder, copy):
    """It runs in the model's folder, whose modules must not be imported."""
    model = Path(shutil.copytree(folder, "model"))
    (model / "torch.py").write_text("raise SystemExit('the model ran')")
    output = Path("a.gguf").absolute()
    command = [sys.executable, "-P", "-m", "tfmt", "convert", ".", output, "--format", "q8_0"]
    printed = subprocess.check_output(
        [*command, "--json"], cwd=model, env=os.environ | {"TFMT_LLAMA_CPP": str(copy)}
    )
    formats = {each["name"]: each["format"] for each in json.loads(printed)["tensors"]}
    assert formats["blk.1.attn_q.weight"] == "q8_0"
    plan = package.convert(model, "b.gguf", llama_cpp=copy, format="q8_0", dry_run=True)
    assert plan.total_bytes == output.stat().st_size
    assert not Path("b.gguf").exists()


def test_the_real_converter_fails_clearly(folder):
    real = llama_cpp.fetch_converter(BUILD.parent)
    model = Path(shutil.copytree(folder, "model"))
    config = (model / "config.json").read_text()
    (model / "config.json").write_text(config.replace("LlamaForCausalLM", "NewForCausalLM"))
    with pytest.raises(ValueError, match="NewForCausalLM is not supported"):
        package.convert(model, "a.gguf", llama_cpp=real)


def test_shards_keep_the_converters_order(folder, copy):
    tensors = package.load(folder)
    shutil.copytree(folder, "model", ignore=shutil.ignore_patterns("*.safetensors"))
    backwards = {name: np.asarray(tensors[name]) for name in reversed(list(tensors))}
    package.save("model/", backwards, shard_size=600_000)
    run_converter(copy, "model", "theirs.gguf")
    package.convert("model", "ours.gguf", llama_cpp=copy, map=False)
    assert Path("ours.gguf").read_bytes() == Path("theirs.gguf").read_bytes()


def test_a_tensor_that_the_converter_does_not_know_can_be_excluded(folder, copy):
    shutil.copytree(folder, "model", ignore=shutil.ignore_patterns("*.safetensors"))
    extra = {"model.layers.0.mask": np.ones(4, "f4")}
    package.save("model/model.safetensors", {**package.load(folder), **extra})
    with pytest.raises(ValueError, match=r"\.0\.mask.*--exclude 'model\.layers\.\*\.mask'"):
        package.convert("model", "a.gguf", llama_cpp=copy)
    package.convert("model", "a.gguf", llama_cpp=copy, exclude=["*.mask", "output.weight"])
    with ThreadPoolExecutor(2) as executor:
        package.convert(folder, "b.gguf", llama_cpp=copy, executor=executor)
    differences = package.diff("b.gguf", "a.gguf", tensors_only=True).differences
    assert [each.name for each in differences] == ["output.weight"]


def test_workers_follow_the_converter_from_a_url(folder, copy, monkeypatch):
    monkeypatch.setenv("TFMT_PART_BYTES", "20000")
    options = {"llama_cpp": copy, "format": "q8_0"}
    package.convert(folder, "local.gguf", **options)
    with ThreadPoolExecutor(2) as pool:
        package.convert(f"file://{folder}", "remote.gguf", executor=pool, **options)
    assert Path("remote.gguf").read_bytes() == Path("local.gguf").read_bytes()
