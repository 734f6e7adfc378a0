"""Converts GPT-2 to bf16, and to 4-bit groups. convert.sh does the same.

convert.py MODEL.safetensors FOLDER

`hf download openai-community/gpt2 model.safetensors` fetches the model and prints its path. For
another model, change the two rules below; `tfmt inspect` lists its names and shapes.
"""

import sys
from pathlib import Path

import tfmt

# Groups run along the input features. GPT-2 has those on axis 0, and most models on axis 1.
WEIGHTS = "s4(group_size=32,axis=0)"
# The token embedding is also the output layer, which 4 bits would ruin.
EMBEDDINGS = "w?e.weight=keep"


def convert(source: Path, folder: Path) -> None:
    tfmt.convert(source, folder / "bf16.tfmt", dtype="bf16")
    tfmt.convert(source, folder / "int4.tfmt", dtype=[WEIGHTS, EMBEDDINGS])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
