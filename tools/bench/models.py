"""Times whole conversions of a synthetic model:  models.py TFMT LLAMA_PREFIX FOLDER [GIGABYTES]

TFMT is the command, the prefix has conda-forge's llama.cpp, and FOLDER takes the files. The input
is in the page cache. tfmt syncs its output, so a peer's time is given without and with a sync.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import gguf
import numpy as np

HIDDEN, INNER = 2048, 5632
MATRICES = {
    **dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (HIDDEN, HIDDEN)),
    **dict.fromkeys(("ffn_gate", "ffn_up"), (INNER, HIDDEN)),
    "ffn_down": (HIDDEN, INNER),
}
BF16 = gguf.GGMLQuantizationType.BF16


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_model(path: str, gigabytes: float) -> None:
    shapes = {"token_embd.weight": (32000, HIDDEN), "output.weight": (32000, HIDDEN)}
    layers = 0
    while 2 * sum(rows * columns for rows, columns in shapes.values()) < gigabytes * 1e9:
        shapes |= {f"blk.{layers}.{name}.weight": shape for name, shape in MATRICES.items()}
        layers += 1
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(2048)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(32)
    writer.add_layer_norm_rms_eps(1e-5)
    values = np.random.default_rng(0).standard_normal(32000 * HIDDEN, np.float32) / 50
    bits = (values.view(np.uint32) >> 16).astype(np.uint16)
    for name, (rows, columns) in shapes.items():
        matrix = bits[: rows * columns].reshape(rows, columns)
        writer.add_tensor(name, matrix.view(np.uint8), raw_dtype=BF16)
    finish(writer)


def convert_with_the_package(source: str, output: str, type_name: str) -> None:
    kind = gguf.GGMLQuantizationType[type_name]
    writer = gguf.GGUFWriter(output, "llama")
    for tensor in gguf.GGUFReader(source).tensors:
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        writer.add_tensor(tensor.name, gguf.quantize(values, kind), raw_dtype=kind)
    finish(writer)


def measure(command: Sequence[str]) -> tuple[float, str]:
    """The seconds until the command ends, and a line of figures."""
    os.sync()
    start, before, private = time.perf_counter(), os.times(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("RssAnon:"):
                private = max(private, int(line.split()[1]) * 1024)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{command} failed")
    seconds, after = time.perf_counter() - start, os.times()
    os.sync()
    cores = (sum(after[2:4]) - sum(before[2:4])) / seconds
    synced = time.perf_counter() - start
    return (
        seconds,
        f"{seconds:.1f} s, {synced:.1f} s synced, {cores:.1f} cores, {private / 1e6:.0f} MB",
    )


def main(tfmt: str, llama: str, gigabytes: float) -> None:
    make_model("bf16.gguf", gigabytes)
    cores = str(len(os.sched_getaffinity(0)))
    jobs = [
        ("convert bf16.gguf q4_0.gguf --format q4_0", "Q4_0", True),
        ("convert bf16.gguf q8_0.gguf --format q8_0", "Q8_0", True),
        ("convert bf16.gguf q4_k.gguf --format q4_k", "Q4_K", False),
        ("convert q4_k.gguf out.safetensors --dtype bf16", "BF16", True),
        ("pack q4_0.gguf packed.tfmt --for ggml:avx2 --for ggml:i8mm", None, False),
        ("convert packed.tfmt back.gguf", None, False),
        ("convert bf16.gguf gptq/ --format gptq", None, False),
        ("convert gptq/ mlx/ --format mlx(bits=4,group_size=128)", None, False),
    ]
    for job, kind, package_can in jobs:
        ours, line = measure([tfmt, *job.split()])
        print(f"tfmt {job}: {line}", flush=True)
        source = job.split()[1]
        quantize = [f"{llama}/bin/llama-quantize", "--pure", "--allow-requantize"]
        peers = {"llama-quantize": [*quantize, source, "peer.gguf", kind, cores]} if kind else {}
        if kind and package_can:
            peers["gguf"] = [sys.executable, __file__, "--peer", source, "peer.gguf", kind]
        for name, command in peers.items():
            theirs, line = measure(command)
            os.remove("peer.gguf")
            print(f"  {name}: {line}; {theirs / ours:.1f}x", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    if sys.argv[1] == "--peer":
        convert_with_the_package(*sys.argv[2:])
    else:
        programs = os.path.abspath(sys.argv[1]), os.path.abspath(sys.argv[2])
        os.chdir(sys.argv[3])
        main(*programs, float(sys.argv[4]) if len(sys.argv) > 4 else 3)
