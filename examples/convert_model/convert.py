"""Converts a Hugging Face model to bf16, and to 4-bit groups. convert.sh does the same.

convert.py MODEL.safetensors FOLDER

`hf download openai-community/gpt2 model.safetensors` fetches a model and prints its path. For a
sharded one, give its model.safetensors.index.json.
"""

import sys
from pathlib import Path

import tfmt


def convert(source: Path, folder: Path) -> None:
    model = tfmt.load(source)
    # Writers take one tensor at a time, so memory stays small however large the model is.
    with (
        tfmt.ArchiveWriter(folder / "bf16.tfmt", model.metadata) as half,
        tfmt.ArchiveWriter(folder / "int4.tfmt", model.metadata) as small,
    ):
        for name, tensor in model.items():
            half.add(name, tensor, dtype="bf16" if tensor.dtype.is_float else None)
            if tensor.dtype.is_float and tensor.ndim > 1:
                scales = tfmt.choose_quantization(tensor, "s4", group_size=32)
                small.add(name, tensor, dtype="s4", quantization=scales)
            else:
                small.add(name, tensor)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
