"""tfmt writes the very file that llama.cpp's converter writes, and finds the way back from it."""

import os
from pathlib import Path

import numpy as np
import pytest

import tfmt as package

from . import llama_cpp
from .architectures import ARCHITECTURES, dense, experts
from .following import copy_of_llama_cpp, forked, run_converter, save_with_words  # noqa: F401
from .judges import transformers_logits
from .test_llama_cpp import MODELS as RUNNING_MODELS
from .test_llama_cpp import judge  # noqa: F401

pytestmark = [
    pytest.mark.skipif("TFMT_LLAMA" not in os.environ, reason="it needs llama.cpp"),
    pytest.mark.usefixtures("forked"),
    pytest.mark.filterwarnings("ignore::tfmt.ConversionWarning"),
]

DENSE = (
    "arcee ernie4_5 exaone4 falcon_mamba gemma glm4 gpt_bigcode granite mistral nemotron olmo "
    "seed_oss smollm3 stablelm apertus"
)
MODELS = RUNNING_MODELS | {name: dense() for name in DENSE.split()}
MODELS |= {"cohere": ARCHITECTURES["cohere"], "mamba2": ARCHITECTURES["mamba2"], "olmoe": experts()}
# llama.cpp does not run these tiny models from its converter's own file either.
NOT_RUN = ("cohere", "mamba2", "olmoe")
# The converter stores only a part of these models as tensors.
FIRST_MISSING = {
    "llava": "multi_modal_projector.linear_1.bias",
    "qwen2_vl": "visual.blocks.0.attn.proj.bias",
    "gemma3": "multi_modal_projector.mm_input_projection_weight",
    "bert": "cls.predictions.bias",
    "apertus": "model.layers.0.mlp.act_fn.alpha_p",
}
OLDER_MODELS = ("llama", "gemma2", "mixtral", "mamba", "gpt2")


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    versions = (llama_cpp.SOURCE_VERSION, llama_cpp.OLDER_VERSION)
    return {each: copy_of_llama_cpp(tmp_path_factory.mktemp("copy"), each) for each in versions}


@pytest.mark.parametrize(
    ("name", "version"),
    [(name, llama_cpp.SOURCE_VERSION) for name in MODELS]
    + [(name, llama_cpp.OLDER_VERSION) for name in OLDER_MODELS],
)
def test_there_and_back(copies, judge, name, version):  # noqa: F811
    copy = copies[version]
    folder = save_with_words(name, Path(name), MODELS[name])
    run_converter(copy, folder, "theirs.gguf", options=["--no-mtp"] * (name == "qwen3_next"))
    package.convert(folder, "ours.gguf", llama_cpp=copy)
    assert Path("ours.gguf").read_bytes() == Path("theirs.gguf").read_bytes()
    if name not in NOT_RUN and version == llama_cpp.SOURCE_VERSION:
        assert judge.outputs("ours.gguf") is not None, judge.complaint("ours.gguf")

    os.mkdir("config")
    for file in ("config.json", "tokenizer.json"):
        Path("config", file).write_bytes((folder / file).read_bytes())
    if name in FIRST_MISSING:
        with pytest.raises(ValueError, match=f"would lack '{FIRST_MISSING[name]}'"):
            package.convert("ours.gguf", "back/", llama_cpp=copy, config="config")
        assert not Path("back").exists()
        return
    package.convert("ours.gguf", "back/", llama_cpp=copy, config="config")
    # A norm to which 1 was added has lost its bits below 2^-24.
    assert package.diff(folder, "back", tolerance=1e-6).differences == []
    assert {each.dtype.name for each in package.load("back").values()} == {"bf16"}
    if name != "modernbert":  # It has no output layer.
        np.testing.assert_allclose(
            transformers_logits("back"), transformers_logits(folder), rtol=0, atol=1e-5
        )
