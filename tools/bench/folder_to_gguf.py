"""Times the way from a model's folder to Q4_K_M, beside llama.cpp's converter and llama-quantize.

    python folder_to_gguf.py LLAMA_CPP_SOURCE LLAMA_PREFIX FOLDER [tfmt | converter | quantize]...

FOLDER takes the files. The model is a Llama of 3 GB with random weights and SmolLM2's tokenizer.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub
import ml_dtypes
import numpy as np

import tfmt

WIDTH, UNITS, LAYERS, WORDS = 2048, 8192, 21, 49152


def make_model(folder: Path) -> None:
    small = huggingface_hub.snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt"]
    )
    shutil.copytree(small, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "config.json").read_text())
    config |= {"hidden_size": WIDTH, "intermediate_size": UNITS, "num_hidden_layers": LAYERS}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 32}
    (folder / "config.json").write_text(json.dumps(config))
    layer: dict[str, tuple[int, ...]] = {f"self_attn.{x}_proj": (WIDTH, WIDTH) for x in "qkvo"}
    layer |= {f"mlp.{x}_proj": (UNITS, WIDTH) for x in ("gate", "up")}
    layer |= {"mlp.down_proj": (WIDTH, UNITS)}
    layer |= {f"{x}_layernorm": (WIDTH,) for x in ("input", "post_attention")}
    shapes = {f"layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    shapes |= {"embed_tokens": (WORDS, WIDTH), "norm": (WIDTH,)}
    values = np.random.default_rng(0).standard_normal(WIDTH * UNITS, np.float32) * 0.02
    narrow = values.astype(ml_dtypes.bfloat16)
    with tfmt.ArchiveWriter(folder / "model.safetensors") as writer:
        for name, shape in shapes.items():
            writer.add(f"model.{name}.weight", np.resize(narrow, shape))


def measure(name: str, *command: object) -> None:
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{name} failed")
    seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{name}: {seconds:.1f} s, {processor:.1f} s of CPU, {usage.ru_maxrss >> 10} MB at most")


def main(source: str, prefix: str, place: str, *steps: str) -> None:
    model, wide = Path(place, "model"), Path(place, "bf16.gguf")
    if not model.exists():
        make_model(model)
    ours = ["convert", model, Path(place, "ours.gguf"), "--llama-cpp", source, "--mix", "Q4_K_M"]
    theirs = [f"{source}/convert_hf_to_gguf.py", model, "--outfile", wide, "--outtype", "bf16"]
    commands = {
        "tfmt": [sys.executable, "-m", "tfmt", *ours],
        "converter": [sys.executable, *theirs],
        "quantize": [f"{prefix}/bin/llama-quantize", wide, Path(place, "theirs.gguf"), "Q4_K_M"],
    }
    for step in steps or commands:
        measure(step, *commands[step])


if __name__ == "__main__":
    main(*sys.argv[1:])
