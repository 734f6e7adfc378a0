"""Model folders. The arrays are packed here as their owners describe, without tfmt."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RANDOM = np.random.default_rng(0)
ROWS, COLUMNS, GROUP = 16, 256, 128
CODES = RANDOM.integers(0, 16, (ROWS, COLUMNS))
ZEROS = RANDOM.integers(1, 16, (ROWS, COLUMNS // GROUP))
SCALES = (RANDOM.integers(1, 64, ZEROS.shape) / 64).astype("f2")
EMBEDDING = RANDOM.standard_normal((24, COLUMNS)).astype("f2")
IN_ORDER = np.arange(COLUMNS, dtype="i4") // GROUP
SHUFFLED = RANDOM.permutation(IN_ORDER)


def words(codes, order=range(8)):
    """Eight neighbours along the last axis in each 32-bit word."""
    nibbles = codes.reshape(*codes.shape[:-1], -1, 8)[..., list(order)].astype("u4")
    return np.bitwise_or.reduce(nibbles << np.arange(0, 32, 4, dtype="u4"), -1).view("i4")


def values(zeros, groups=IN_ORDER):
    return ((CODES - zeros[:, groups]) * SCALES[:, groups].astype("f4")).astype("f4")


def gptq(zeros=ZEROS, groups=IN_ORDER, stored_less=1, **config):
    arrays = {"qweight": words(CODES).T, "qzeros": words(zeros.T - stored_less), "scales": SCALES.T}
    config = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": False, **config}
    return arrays | {"g_idx": groups}, config, values(zeros, groups)


def awq():
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    arrays = {"qweight": words(CODES.T, order), "qzeros": words(ZEROS.T, order), "scales": SCALES.T}
    return arrays, {"quant_method": "awq", "group_size": GROUP, "version": "GEMM"}, values(ZEROS)


def compressed():
    arrays = {
        "weight_packed": words(CODES),
        "weight_scale": SCALES,
        "weight_zero_point": words(ZEROS.T).T,
        "weight_shape": np.array(CODES.shape),
    }
    groups = {"group_0": {"weights": {"num_bits": 4, "group_size": GROUP}}}
    return arrays, {"quant_method": "compressed-tensors", "config_groups": groups}, values(ZEROS)


def mlx():
    arrays = {"weight": words(CODES).view("u4"), "scales": SCALES, "biases": -8 * SCALES}
    config = {"bits": 8, "group_size": 32, "layer": {"bits": 4, "group_size": GROUP}}
    return arrays, config, values(np.full_like(ZEROS, 8))


METHODS = {
    "gptq": gptq(),
    "gptq_v2": gptq(stored_less=0, checkpoint_format="gptq_v2"),
    "act_order": gptq(groups=SHUFFLED, desc_act=True),
    "awq": awq(),
    "compressed": compressed(),
    "mlx": mlx(),
}
SYMMETRIC = gptq(np.full_like(ZEROS, 8), sym=True)


def make(folder, method, shards=1):
    arrays, quantization, wanted = method
    arrays = {f"layer.{name}": np.ascontiguousarray(array) for name, array in arrays.items()}
    arrays |= {"model.embed_tokens.weight": EMBEDDING, "norm.weight": EMBEDDING[0]}
    folder = Path(folder)
    folder.mkdir(parents=True)
    files = {name: f"part{i % shards}.safetensors" for i, name in enumerate(arrays)}
    for file in set(files.values()):
        save_file({n: array for n, array in arrays.items() if files[n] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    config = {"z": 1e-05, "limit": [0.0, float("inf")], "torch_dtype": "float16", "ä": '"}'}
    config["quantization_config"] = quantization
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    (folder / "tokenizer.json").write_text("{}")
    return wanted


def save_model(folder, arrays, description=None, /, **config):
    """A folder of exactly these arrays."""
    Path(folder).mkdir()
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    save_file(arrays, Path(folder, "model.safetensors"))
    if description:
        config["quantization_config"] = description
    Path(folder, "config.json").write_text(json.dumps(config, indent=2))


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def contents(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }
