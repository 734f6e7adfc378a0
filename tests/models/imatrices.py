"""Small models with llama.cpp's names, and importance matrices for them, written without tfmt."""

import struct
from pathlib import Path

import gguf
import numpy as np

KINDS = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_model(path, layers=2, rows=16, columns=256, experts=0, tied=False, **settings):
    """Returns its tensors. The settings are `architecture`, `key_heads` and `kinds`."""
    random = np.random.default_rng(0)
    shapes = {"token_embd": (rows, columns)} | ({} if tied else {"output": (rows, columns)})
    for layer in range(layers):
        for kind in settings.get("kinds", KINDS):
            is_stack = experts and kind.startswith("ffn")
            shape = (experts, rows, columns) if is_stack else (rows, columns)
            shapes[f"blk.{layer}.{kind}{'_exps' * bool(is_stack)}"] = shape
    tensors = {f"{k}.weight": random.standard_normal(s).astype("f2") for k, s in shapes.items()}
    tensors["output_norm.weight"] = np.exp(random.standard_normal(columns) / 2).astype("f4")
    if experts:
        tensors["blk.0.ffn_gate_inp.weight"] = np.ones((experts, columns), "f4")
    writer = gguf.GGUFWriter(path, settings.get("architecture", "llama"))
    writer.add_block_count(layers)
    writer.add_context_length(64)
    writer.add_embedding_length(columns)
    writer.add_feed_forward_length(columns)
    writer.add_head_count(4)
    writer.add_head_count_kv(settings.get("key_heads", 4))
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    finish(writer)
    return tensors


def importances(tensors):
    """An uneven row for each matrix of each layer's weights."""
    random = np.random.default_rng(1)
    shapes = {name: (len(x) if x.ndim == 3 else 1, x.shape[-1]) for name, x in tensors.items()}
    return {
        name: np.exp(2 * random.standard_normal(shape)).astype("f4")
        for name, shape in shapes.items()
        if name.startswith("blk.")
    }


def save_imatrix(path, entries):
    """In the form that the path's extension names."""
    if path.endswith(".dat"):
        data = struct.pack("<i", len(entries))
        for name, rows in entries.items():
            data += struct.pack("<i", len(name)) + name.encode() + struct.pack("<ii", 4, rows.size)
            data += (4 * rows).tobytes()
        Path(path).write_bytes(data + struct.pack("<ii", 4, 9) + b"words.txt")
        return
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["words.txt"])
    writer.add_uint32("imatrix.chunk_count", 4)
    writer.add_uint32("imatrix.chunk_size", 512)
    for name, rows in entries.items():
        writer.add_tensor(f"{name}.in_sum", rows)
        writer.add_tensor(f"{name}.in_sum2", 2048 * rows)
        writer.add_tensor(f"{name}.counts", np.full((len(rows), 1), 2048, "f4"))
    finish(writer)


def types_in(path):
    return {t.name: t.tensor_type.name.lower() for t in gguf.GGUFReader(path).tensors}
