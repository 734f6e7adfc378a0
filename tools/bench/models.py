"""Times whole conversions of a synthetic model, beside the limits that the machine sets.

The limits are measured in the same run: the conversion's computing in memory on all cores, reading
its input, and the fastest way to write and sync as many bytes as it does.
"""

import argparse
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np

import tfmt

CORES = len(os.sched_getaffinity(0))
# The matrices of one layer, for each kind of model.
LAYERS = {
    "usual": [(2048, 2048)] * 4 + [(5632, 2048)] * 2 + [(2048, 5632)],
    "few": [(32768, 8192)],
    "many": [(128, 512)] * 7,
}
NAMES = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
# Each command, and the type that llama-quantize is asked for in its place.
JOBS = [
    ("convert bf16.gguf q4_0.gguf --format q4_0", "Q4_0"),
    ("convert bf16.gguf out.gguf --format q8_0", "Q8_0"),
    ("convert bf16.gguf q4_k.gguf --format q4_k", "Q4_K"),
    ("convert q4_k.gguf out.gguf --dtype bf16", "BF16"),
    ("convert q4_k.gguf out.safetensors --dtype bf16", None),
    ("convert q4_k.gguf out.npz --dtype f16 --allow metadata", None),
    ("convert bf16.gguf bf16.tfmt", None),
    ("verify bf16.tfmt", None),
    ("diff bf16.gguf bf16.tfmt", None),
    ("diff bf16.gguf q4_0.gguf --tolerance 0.2 --tensors-only", None),
    ("convert bf16.tfmt gptq/ --format gptq --allow unloadable", None),
    ("convert gptq/ out/ --format mlx(bits=4,group_size=128) --allow unloadable", None),
    ("pack q4_0.gguf out.tfmt --for ggml:avx2", None),
]


def make_model(kind: str, gigabytes: float) -> None:
    shapes = {"token_embd.weight": (32000, 2048)} if kind == "usual" else {}
    layer_bytes = 2 * sum(rows * columns for rows, columns in LAYERS[kind])
    layers = max(round(gigabytes * 1e9 / layer_bytes), 1)
    for layer in range(layers):
        pairs = zip(NAMES, LAYERS[kind], strict=False)
        shapes |= {f"blk.{layer}.{name}.weight": shape for name, shape in pairs}
    writer = gguf.GGUFWriter("bf16.gguf", "llama")
    writer.add_block_count(layers)
    writer.add_context_length(2048)
    writer.add_embedding_length(2048)
    writer.add_feed_forward_length(5632)
    writer.add_head_count(32)
    writer.add_layer_norm_rms_eps(1e-5)
    values = np.random.default_rng(0).standard_normal(1 << 22, np.float32) / 50
    most = max(rows * columns for rows, columns in shapes.values())
    bits = np.resize((values.view(np.uint32) >> 16).astype(np.uint16), most)
    for name, (rows, columns) in shapes.items():
        matrix = bits[: rows * columns].reshape(rows, columns)
        writer.add_tensor(name, matrix.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def files_of(paths: Sequence[str]) -> list[Path]:
    return [file for path in map(Path, paths) for file in (*path.glob("*"), path) if file.is_file()]


def remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    Path(path).unlink(missing_ok=True)
    os.sync()


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def read(paths: Sequence[str]) -> None:
    buffer = bytearray(1 << 20)
    for path in files_of(paths):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def forget(paths: Sequence[str]) -> None:
    for path in files_of(paths):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds_to_write(size: int, block: int, threads: int) -> float:
    """With direct I/O into reserved blocks, which is several times as fast as the page cache."""
    buffer = mmap.mmap(-1, block, flags=mmap.MAP_PRIVATE)
    buffer.madvise(mmap.MADV_HUGEPAGE)
    buffer.write(os.urandom(block))
    start = time.perf_counter()
    file = os.open("probe", os.O_CREAT | os.O_WRONLY | os.O_DIRECT)
    os.posix_fallocate(file, 0, size)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda offset: os.pwrite(file, buffer, offset), range(0, size, block)))
    os.fsync(file)
    os.close(file)
    seconds = time.perf_counter() - start
    remove("probe")
    return seconds


def seconds_to_compute(source: str, output: str) -> float:
    """Converts each tensor of `source` as `output` has it, into memory that is used again."""
    inputs, outputs = tfmt.load(source, checksums="never"), tfmt.load(output)
    rooms: dict[str, tfmt.Tensor] = {}
    pairs = []
    for name in outputs:
        layout = outputs.describe(name).layout
        if (key := f"{layout.shape} {layout.format}") not in rooms:
            rooms[key] = tfmt.zeros(layout.shape, layout.dtype, layout.format)
        pairs.append((rooms[key], inputs[name]))
    start = time.perf_counter()
    for room, tensor in pairs:
        tfmt.copyto(room, tensor)
    return time.perf_counter() - start


def run(command: Sequence[str]) -> tuple[float, float, float]:
    """The seconds until the command ends, the cores that it keeps busy, and its private MB."""
    start, before, private = time.perf_counter(), os.times(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("RssAnon:"):
                    private = max(private, int(line.split()[1]) * 1024)
            time.sleep(0.005)
    if process.returncode:
        sys.exit(f"{command} failed")
    seconds = time.perf_counter() - start
    return seconds, (sum(os.times()[2:4]) - sum(before[2:4])) / seconds, private / 1e6


def measure(program: str, words: list[str], is_cold: bool) -> list[float]:
    """The figures of `run`, and then the three limits."""
    writes = words[0] in ("convert", "pack")
    inputs = words[1:3] if words[0] == "diff" else words[1:2]
    prepare = forget if is_cold else read
    if writes:
        remove(words[2])
    prepare(inputs)
    reading = seconds_of(lambda: read(inputs))
    prepare(inputs)
    figures = run([program, *words])
    if not writes:
        return [*figures, 0, reading, 0]
    size = sum(file.stat().st_size for file in files_of(words[2:3]))
    writing = min(seconds_to_write(size, *way) for way in ((16 << 20, 1), (4 << 20, 4)))
    return [*figures, seconds_to_compute(words[1], words[2]), reading, writing]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=os.path.abspath, help="the tfmt command")
    parser.add_argument("folder", help="takes the files; a model that is there is used again")
    parser.add_argument("--llama-quantize", type=os.path.abspath, help="times that program too")
    parser.add_argument("--model", choices=LAYERS, default="usual")
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--cold", action="store_true", help="reads inputs from the disk")
    parser.add_argument("--runs", type=int, default=3, help="gives the median of this many")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the jobs to run")
    options = parser.parse_args()
    os.chdir(options.folder)
    if not os.path.exists("bf16.gguf"):
        make_model(options.model, options.gigabytes)
        os.sync()
    for number in options.only or range(len(JOBS)):
        job, kind = JOBS[number]
        words = job.split()
        runs = [measure(options.program, words, options.cold) for _ in range(options.runs)]
        seconds, cores, private, *limits = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{number} {job}: {seconds:.2f} s, {cores:.1f} cores, {private:.0f} MB;",
            "compute {:.2f}, read {:.2f}, write {:.2f};".format(*limits),
            f"{seconds / max(limits):.2f} times the limit",
            flush=True,
        )
        if len(words) > 2 and words[2].startswith("out"):
            remove(words[2])
        if kind and options.llama_quantize:
            flags = ["--pure", "--allow-requantize", words[1], "peer.gguf", kind, str(CORES)]
            seconds, _, private = run([options.llama_quantize, *flags])
            synced = seconds + seconds_of(os.sync)
            print(f"  llama-quantize: {seconds:.2f} s, {synced:.2f} s synced, {private:.0f} MB")
            remove("peer.gguf")


if __name__ == "__main__":
    main()
