"""The tensors that a model's config implies, without their values."""

from pathlib import Path
from typing import Any

import torch
import transformers

from tfmt import _core
from tfmt._llama_cpp.records import Source


def sources_of_config(folder: Path, dtype: str, unties: bool) -> dict[str, Source]:
    """The tensors that transformers would save. `unties` keeps a tied output layer among them."""
    config = transformers.AutoConfig.from_pretrained(folder)
    name = (config.architectures or ["(none)"])[0]
    kind: Any = getattr(transformers, name, None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise ValueError(
            f"the way back needs transformers to know the config's architecture, which is {name}; "
            "upgrade transformers"
        )
    with torch.device("meta"):
        # Another implementation that the config names could be code from the hub.
        model = kind._from_config(config, attn_implementation="eager")
    tensors = model.state_dict(keep_vars=True)
    output = getattr(model.get_output_embeddings(), "weight", None) if unties else None
    firsts = {id(tensor): name for name, tensor in reversed(tensors.items())}
    copies = getattr(model, "all_tied_weights_keys", None) or {
        name: firsts[id(tensor)] for name, tensor in tensors.items() if firsts[id(tensor)] != name
    }
    for name in [*copies, *(model._keys_to_ignore_on_save or ())]:
        if name in tensors and tensors[name] is not output:
            del tensors[name]
    # From version 5, a loaded model has other tensors than its files, such as stacks of experts.
    if revert := getattr(transformers.modeling_utils, "revert_weight_conversion", None):
        tensors = revert(model, {name: tensor.detach() for name, tensor in tensors.items()})
    return {
        name: Source(
            dtype if tensor.is_floating_point() else _core.DType(tensor.dtype).name,
            tuple(tensor.shape),
        )
        for name, tensor in tensors.items()
    }
