"""Runs a language model's linear layers on PyTorch's int4 kernel, straight from a mapped file.

    hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir smol --exclude 'onnx/*'
    tfmt convert smol/ q4.tfmt --format q4_0
    tfmt pack q4.tfmt packed.tfmt --for torch
    python run.py smol packed.tfmt

It compares the logits with those of the same weights, decoded to f32, and continues a prompt.
"""

import argparse

import numpy as np
import torch
import transformers

import tfmt


class Int4Linear(torch.nn.Module):  # type: ignore[misc]
    """A linear layer whose codes and scales are two planes of a mapped file."""

    def __init__(self, weight: tfmt.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        rows = weight.shape[0]
        self.codes = shared(weight.plane("weight")).view(rows, -1)
        self.scales = shared(weight.plane("scales_and_zeros")).view(-1, rows, 2)
        self.group_size = int(weight.format.params["group_size"])
        self.bias = bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, x.shape[-1]).to(self.scales.dtype).contiguous()
        y = torch.ops.aten._weight_int4pack_mm_for_cpu(
            rows, self.codes, self.group_size, self.scales
        )
        y = y.view(*x.shape[:-1], -1).to(x.dtype)
        return y if self.bias is None else y + self.bias


def shared(plane: tfmt.Tensor) -> torch.Tensor:
    return torch.from_dlpack(plane, copy=False)


def decoded_model(folder: str, weights: tfmt.Archive) -> torch.nn.Module:
    """The model of the folder's config, with the file's weights in f32."""
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        parameter.data = torch.from_numpy(np.array(weights[name], np.float32))
    return model.eval()


def use_int4_kernel(model: torch.nn.Module, weights: tfmt.Archive) -> int:
    """Replaces each linear layer that the file has packed, and returns their number."""
    isa = torch.backends.cpu.get_cpu_capability().lower()
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    count = 0
    for path, layer in list(model.named_modules()):
        if not isinstance(layer, torch.nn.Linear):
            continue
        weight = weights[names[id(layer.weight)]]
        if weight.format.kind != "torch_int4":
            continue
        # Any other order of the codes would give wrong products, and no error.
        if weight.format.params["isa"] != (isa if isa.startswith("avx") else "default"):
            raise SystemExit(f"{path} is {weight.format}, but PyTorch runs on {isa}; pack it here")
        model.set_submodule(path, Int4Linear(weight, layer.bias))
        count += 1
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="the model's config and tokenizer")
    parser.add_argument("packed", help="a file from `tfmt pack --for torch`")
    parser.add_argument("--prompt", default="The capital of France is")
    arguments = parser.parse_args()

    weights = tfmt.load(arguments.packed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.folder)
    tokens = tokenizer(arguments.prompt, return_tensors="pt").input_ids
    model = decoded_model(arguments.folder, weights)
    with torch.no_grad():
        wanted = model(tokens).logits
        print(f"{use_int4_kernel(model, weights)} layers run on the int4 kernel")
        error = (model(tokens).logits - wanted).abs().max() / wanted.abs().max()
        print(f"the logits differ by {error:.1e} of the largest")
        print(tokenizer.decode(model.generate(tokens, max_new_tokens=12, do_sample=False)[0]))


if __name__ == "__main__":
    main()
