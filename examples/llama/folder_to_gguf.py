"""Turns a quantized Llama-architecture folder into a GGUF file, and changes no weight.

    python folder_to_gguf.py FOLDER OUT.gguf PRE_TOKENIZER

PRE_TOKENIZER is llama.cpp's name for the way that the model splits text, such as "smollm" or
"llama-bpe". tfmt knows no architectures, so the names and the settings are this program's work.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

import tfmt

NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
NORMAL_TOKEN, CONTROL_TOKEN, ADDED_TOKEN = 1, 3, 4


def gguf_name(name: str) -> str:
    module, _, suffix = name.rpartition(".")
    if layer := re.fullmatch(r"model\.layers\.(\d+)\.(.*)", module):
        return f"blk.{layer[1]}.{NAMES[layer[2]]}.{suffix}"
    return f"{NAMES[module]}.{suffix}"


def for_ggml(tensor: tfmt.Tensor) -> tfmt.Tensor:
    """The same values, in the smallest of ggml's types that holds them exactly."""
    if not tensor.format.encoding:
        return tensor.astype("f32") if tensor.ndim == 1 else tensor
    for format in ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0"):
        try:
            return tensor.to(format)
        except ValueError:
            continue
    print(f"no type of ggml's holds {tensor.format} exactly, so it is decoded", file=sys.stderr)
    return tensor.astype("f32")


def interleave_halves(tensor: tfmt.Tensor, head_size: int) -> tfmt.Tensor:
    """transformers rotates a head's two halves against each other, and ggml neighbouring rows."""
    rows = np.arange(tensor.shape[0]).reshape(-1, 2, head_size // 2).swapaxes(1, 2)
    return tfmt.take(tensor, rows.reshape(-1).tolist(), 0)


def model_settings(config: dict[str, Any], head_size: int) -> dict[str, Any]:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if config["model_type"] != "llama" or rope.get("rope_type", "default") != "default":
        sys.exit("this example knows only Llama models without RoPE scaling")
    counts = {
        "vocab_size": config["vocab_size"],
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "rope.dimension_count": head_size,
    }
    return {
        "general.architecture": "llama",
        "general.quantization_version": np.uint32(2),
        **{f"llama.{key}": np.uint32(count) for key, count in counts.items()},
        "llama.rope.freq_base": np.float32(rope.get("rope_theta") or config["rope_theta"]),
        "llama.attention.layer_norm_rms_epsilon": np.float32(config["rms_norm_eps"]),
    }


def tokenizer_settings(folder: Path, config: dict[str, Any], pre_tokenizer: str) -> dict[str, Any]:
    """For a byte-level BPE, which Llama 3 and SmolLM have."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    kinds = np.full(len(tokens), NORMAL_TOKEN, np.int32)
    for token, number in tokenizer["model"]["vocab"].items():
        tokens[number] = token
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = CONTROL_TOKEN if added["special"] else ADDED_TOKEN
    merges = tokenizer["model"]["merges"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre_tokenizer,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in merges],
        "tokenizer.ggml.bos_token_id": np.uint32(config["bos_token_id"]),
        "tokenizer.ggml.eos_token_id": np.uint32(np.ravel(config["eos_token_id"])[0]),
    }


def main(folder: Path, output: str, pre_tokenizer: str) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    settings = model_settings(config, head_size) | tokenizer_settings(folder, config, pre_tokenizer)
    with tfmt.ArchiveWriter(output, typed_metadata=settings) as writer:
        for name, stored in tfmt.load(folder).items():
            tensor = for_ggml(stored)
            if ".q_proj." in name or ".k_proj." in name:
                tensor = interleave_halves(tensor, head_size)
            writer.add(gguf_name(name), tensor)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
