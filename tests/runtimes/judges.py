"""Loads a folder in a runtime, and gives the model's logits for a fixed input."""

import numpy as np
import torch  # It must be imported before MLX.
import transformers

from .architectures import TOKENS


def inputs_of(model):
    if model.main_input_name == "pixel_values":
        pixels = torch.randn(1, 3, 28, 28, generator=torch.Generator().manual_seed(0))
        return {"pixel_values": pixels.to(model.dtype)}
    tokens = torch.tensor([TOKENS])
    decoder = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return {"input_ids": tokens} | decoder


def load_in_transformers(folder, dtype=torch.float32):
    """Fails if any weight is left random, or is in the folder and not used."""
    config = transformers.AutoConfig.from_pretrained(folder)
    quantization = getattr(config, "quantization_config", {})
    # GPTQModel's faster kernels take a minute to compile.
    if quantization.get("quant_method") in ("gptq", "awq"):
        quantization["backend"] = "torch" if quantization["quant_method"] == "gptq" else "torch_awq"
    model, report = getattr(transformers, config.architectures[0]).from_pretrained(
        folder, config=config, dtype=dtype, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def transformers_logits(folder, dtype=torch.float32):
    model = load_in_transformers(folder, dtype)
    with torch.no_grad():
        return model(**inputs_of(model)).logits.float().numpy()


def mlx_logits(folder):
    """mlx-lm itself refuses a folder that has an array too many or too few."""
    import mlx.core as mx
    from mlx_lm.utils import load_model

    model, _ = load_model(folder)
    model.set_dtype(mx.float32)
    return np.array(model(mx.array([TOKENS])))


def distance(logits, wanted):
    return np.linalg.norm(logits - wanted) / np.linalg.norm(wanted)
