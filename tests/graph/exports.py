"""Models as people export them today. `python exports.py FOLDER` writes them all."""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from torch import nn

TORCHVISION = (
    "vit_b_16",
    "convnext_tiny",
    "shufflenet_v2_x1_0",
    "lraspp_mobilenet_v3_large",
    "swin_t",
)
UNETS = ("unet_transposed", "unet_resized")
MINILM = {"minilm": "model", "minilm_quantized": "model_quantized"}


class UNet(nn.Module):
    def __init__(self, transposed, widths=(16, 32, 64)):
        super().__init__()

        def block(inputs, outputs):
            norm = nn.BatchNorm2d(outputs) if transposed else nn.GroupNorm(4, outputs)
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), norm, nn.ReLU())

        def up(width):
            if transposed:
                return nn.ConvTranspose2d(width, width, 2, stride=2)
            return nn.Upsample(scale_factor=2, mode="bilinear" if width > 32 else "nearest")

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.up = nn.ModuleList(map(up, widths[:0:-1]))
        self.merge = nn.ModuleList(
            block(wide + narrow, narrow)
            for wide, narrow in zip(widths[:0:-1], widths[-2::-1], strict=True)
        )
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for layer in self.down:
            skips.append(x := layer(nn.functional.max_pool2d(x, 2) if skips else x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.head(x)


def made(name):
    """With random weights that keep the activations alive."""
    torch.manual_seed(0)
    if name in UNETS:
        model = UNet(name == "unet_transposed")
    else:
        backbone = {"weights_backbone": None} if name.startswith("lraspp") else {}
        model = torchvision.models.get_model(name, **backbone)
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-5:
            nn.init.normal_(parameter, std=0.05)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for module in norms:
        module.momentum = None
    if norms:
        model(torch.randn(4, 3, 96, 96))
    return model.eval()


def export(name, folder):
    path = Path(folder) / f"{name}.onnx"
    if name in MINILM:
        return shutil.copy(
            hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{MINILM[name]}.onnx"), path
        )
    batch = ({0: torch.export.Dim("batch")},)
    image = (torch.zeros(2, 3, 224, 224),)
    torch.onnx.export(made(name), image, path, input_names=["image"], dynamic_shapes=batch)
    return path


def inputs_of(name, batch, length):
    random = np.random.default_rng(length)
    if name not in MINILM:
        return {"image": random.standard_normal((batch, 3, 224, 224), np.float32)}
    mask = np.ones((batch, length), np.int64)
    mask[1:, length // 2 :] = 0
    ids = random.integers(1000, 30000, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


if __name__ == "__main__":
    for each in sys.argv[2:] or (*MINILM, *UNETS, *TORCHVISION, "resnet50"):
        export(each, sys.argv[1])
