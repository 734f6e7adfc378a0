"""Each preset gives the types and the label that llama-quantize gives."""

import os
import subprocess

import gguf
import pytest
from models.imatrices import importances, save_imatrix, save_model, types_in

pytestmark = pytest.mark.skipif("TFMT_LLAMA" not in os.environ, reason="it needs llama.cpp")

PRESETS = (
    "Q2_K_S Q2_K Q3_K_S Q3_K_M Q3_K_L IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S "
    "Q5_K_M Q6_K Q8_0 MXFP4_MOE TQ2_0"
)
FUSED = ("attn_qkv", "attn_output", "ffn_up", "ffn_down")
MODELS = {
    "dense": {"layers": 16, "kinds": ("attn_v", "attn_output", "ffn_down")},
    "tied, with shared keys": {"layers": 3, "tied": True, "key_heads": 1},
    "rows of 96": {"layers": 3, "columns": 96, "tied": True},
    "four experts": {"layers": 8, "experts": 4, "kinds": ("attn_k", "ffn_down")},
    "eight experts": {"layers": 3, "experts": 8},
    "80 layers": {"layers": 80, "key_heads": 1, "kinds": ("attn_v",)},
    "gpt2": {"layers": 12, "architecture": "gpt2", "kinds": FUSED, "tied": True},
    "falcon": {"layers": 17, "architecture": "falcon", "kinds": FUSED},
}


def choice_in(path):
    return types_in(path), gguf.GGUFReader(path).fields["general.file_type"].contents()


@pytest.mark.parametrize("model", MODELS)
def test_the_types_are_llama_quantizes(tfmt, model):
    save_imatrix("i.gguf", importances(save_model("a.gguf", rows=2, **MODELS[model])))
    program = f"{os.environ['TFMT_LLAMA']}/bin/llama-quantize"
    for preset in PRESETS.split():
        # llama-quantize wants a matrix for Q2_K_S, and four presets change with one.
        with_matrix = [True] if preset == "Q2_K_S" else [False]
        with_matrix += [True] * (preset in ("Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS"))
        for flags in (["--imatrix", "i.gguf"] * each for each in with_matrix):
            command = [program, *flags, "a.gguf", "theirs.gguf", preset, "1"]
            theirs = subprocess.run(command, capture_output=True, text=True, check=False)
            assert theirs.returncode == 0, theirs.stderr[-600:]
            tfmt("convert", "a.gguf", "ours.gguf", "--mix", preset, *flags)
            assert choice_in("ours.gguf") == choice_in("theirs.gguf"), (preset, flags)
