"""Tiny random models of many architectures, made by transformers without a download."""

import dataclasses
import json
from pathlib import Path

import torch
import transformers

# Each applies to every config, and every config inside one, that has the key. Groups of up to
# 256 values divide the widths.
SIZES = {
    "vocab_size": 384,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 128,
    "num_experts": 4,
    "num_local_experts": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "shared_expert_intermediate_size": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
IMAGE_TOKEN = 3
TOKENS = list(range(10, 22))


@dataclasses.dataclass(frozen=True)
class Architecture:
    kind: str  # "dense", "experts", "state-space", "multimodal" or "encoder"
    settings: dict = dataclasses.field(default_factory=dict)
    loader: str = "AutoModelForCausalLM"

    @property
    def auto_class(self):
        return getattr(transformers, self.loader)


def dense(**settings):
    return Architecture("dense", settings)


def experts(**settings):
    return Architecture("experts", settings)


def state_space(**settings):
    return Architecture("state-space", settings)


def multimodal(**settings):
    return Architecture("multimodal", settings, "AutoModelForImageTextToText")


def encoder(loader, **settings):
    return Architecture("encoder", settings, loader)


TEXT = {key: value for key, value in SIZES.items() if "expert" not in key and "moe" not in key}
VISION = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
LATENT_ATTENTION = {
    "num_key_value_heads": 4,
    "q_lora_rank": 256,
    "kv_lora_rank": 256,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 64,
    "v_head_dim": 64,
}

# The keys are transformers' model types.
ARCHITECTURES = {
    "llama": dense(),
    "qwen2": dense(tie_word_embeddings=True),
    "qwen3": dense(),
    "gemma2": dense(query_pre_attn_scalar=64),
    "phi3": dense(original_max_position_embeddings=128),
    "olmo2": dense(),
    "cohere": dense(use_qk_norm=True),
    "starcoder2": dense(),
    "gpt2": dense(n_ctx=128),
    "gpt_neox": dense(intermediate_size=1024),
    "opt": dense(ffn_dim=512, word_embed_proj_dim=256),
    "mixtral": experts(),
    "qwen2_moe": experts(),
    "qwen3_moe": experts(head_dim=64),
    "granitemoe": experts(),
    "deepseek_v3": experts(**LATENT_ATTENTION, first_k_dense_replace=1, n_group=1, topk_group=1),
    "llama4_text": experts(intermediate_size_mlp=512),
    "gpt_oss": experts(intermediate_size=256, max_position_embeddings=131072),
    "mamba": state_space(),
    "mamba2": state_space(num_heads=8, n_groups=1, state_size=16, chunk_size=16),
    "jamba": state_space(attn_layer_period=2, attn_layer_offset=1),
    "lfm2": state_space(layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False),
    "llava": multimodal(
        text_config=TEXT | {"model_type": "llama"},
        vision_config=VISION | {"model_type": "clip_vision_model"},
        image_token_index=IMAGE_TOKEN,
    ),
    "qwen2_vl": multimodal(
        text_config=TEXT
        | {
            "rope_parameters": {"rope_type": "default", "mrope_section": [8, 12, 12]},
            "tie_word_embeddings": False,
        },
        vision_config={"depth": 1, "embed_dim": 128, "hidden_size": 256, "num_heads": 2},
    ),
    "gemma3": multimodal(
        text_config=TEXT | {"sliding_window_pattern": 2},
        vision_config=VISION,
        mm_tokens_per_image=4,
        image_token_index=IMAGE_TOKEN,
    ),
    "bert": encoder("AutoModelForMaskedLM"),
    "modernbert": encoder("AutoModelForMaskedLM", cls_token_id=1, sep_token_id=2),
    "t5": encoder("AutoModelForSeq2SeqLM", d_ff=512, decoder_start_token_id=0),
    "vit": encoder("AutoModelForImageClassification", image_size=28, patch_size=14),
}

# Keys that published configs have and that mlx-lm reads, but that transformers no longer writes.
OLDER_KEYS = {
    "gpt_neox": {"rotary_emb_base": 10000, "rotary_pct": 0.25},
    "qwen3_moe": {"num_experts": 4, "rope_theta": 10000.0},
    "qwen2": {"rope_theta": 10000.0},
    "granitemoe": {"rope_theta": 10000.0},
    "mamba2": {"intermediate_size": 512},
    "lfm2": {"block_dim": 256},
    "gemma3": {"vocab_size": SIZES["vocab_size"]},
}


def tiny_config(model_type, architecture):
    usual = transformers.AutoConfig.for_model(model_type)
    keys = usual.to_dict()
    aliased = {usual.attribute_map.get(key, key): value for key, value in SIZES.items()}
    sizes = {key: value for key, value in aliased.items() if key in keys}
    return transformers.AutoConfig.for_model(model_type, **sizes | architecture.settings)


def save_model(model_type, folder, architecture=None):
    """Saves a bf16 model, which is the same in every run."""
    architecture = architecture or ARCHITECTURES[model_type]
    torch.manual_seed(0)
    model = architecture.auto_class.from_config(tiny_config(model_type, architecture))
    with torch.no_grad():
        # Norms and biases start as constants, which would hide a mix-up among them.
        for values in model.parameters():
            if values.min() == values.max():
                values += 0.02 * torch.randn_like(values)
    model.to(torch.bfloat16).save_pretrained(folder)
    config = Path(folder, "config.json")
    keys = json.loads(config.read_text()) | OLDER_KEYS.get(model_type, {})
    config.write_text(json.dumps(keys, indent=2))
