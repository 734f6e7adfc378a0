"""Large inputs take little private memory, and nothing is copied that can be mapped."""

import json
import os
import resource
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from folders import METHODS, make

import tfmt as package


def run_capped(tfmt, megabytes, *arguments, status=0):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))

    result = tfmt.run(*arguments, preexec_fn=cap, env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert result.returncode == status, result.stderr
    return result.stdout


def write_sparse(path, name, dtype, shape, start):
    """A safetensors file with one array, which is `start` and then zeros."""
    size = shape[0] * shape[1] * start.itemsize
    header = json.dumps({name: {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}})
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", 120) + header.ljust(120).encode() + start.tobytes())
        file.truncate(128 + size)


def test_a_layer_in_two_shards_is_larger_than_the_memory_cap(tfmt):
    rows, columns = 16384, 8192  # It has 134 MB of codes.
    for folder in map(Path, "ab"):
        folder.mkdir()
        arrays = {
            "layer.weight": ("F8_E4M3", [rows, columns], np.arange(100, dtype="u1")),
            "layer.weight_scale_inv": ("F32", [rows // 128, columns // 128], np.ones(9, "f4")),
        }
        files = {name: f"{i}.safetensors" for i, name in enumerate(arrays)}
        for name, array in arrays.items():
            write_sparse(folder / files[name], name, *array)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
        config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    run_capped(tfmt, 64, "verify", "a")
    run_capped(tfmt, 64, "diff", "a", "b")
    (layer,) = json.loads(run_capped(tfmt, 64, "inspect", "a", "--hash", "--json"))["tensors"]
    assert layer["format"].startswith("fp8_blocks")
    assert layer["shape"] == [rows, columns]
    write_sparse("b/1.safetensors", "layer.weight_scale_inv", "F32", [128, 64], np.full(9, 2, "f4"))
    assert "44 against 88" in run_capped(tfmt, 64, "diff", "a", "b", status=1)


@pytest.mark.parametrize("method", METHODS)
def test_a_layer_has_the_same_values_in_any_number_of_shards(tfmt, method):
    wanted = make("one", METHODS[method])
    make("three", METHODS[method], shards=3)
    assert np.array_equal(package.load("three")["layer.weight"], wanted)
    tfmt("diff", "one", "three")
    tfmt("convert", "one", "one.tfmt")
    tfmt("convert", "three", "three.tfmt")
    assert Path("one.tfmt").read_bytes() == Path("three.tfmt").read_bytes()


def test_a_shard_that_is_cut_off_under_a_layer_gives_an_error(tfmt):
    make("m", METHODS["gptq"], shards=3)
    layer = package.load("m")["layer.weight"]
    os.truncate("m/part2.safetensors", 0)
    with pytest.raises(package.DamagedFileError, match=r"part2\.safetensors' was cut off"):
        package.content_hash(layer)


def text(data):
    return struct.pack("<Q", len(data)) + data


def write_header(path, kind, last):
    """A GGUF file with 40 MB of metadata, which ends in the two letters `last`."""
    if kind == "tokens":
        count = 1_000_000
        value = struct.pack("<IIQ", 9, 8, count) + text(b"t" * 32) * (count - 1) + text(last)
    else:
        value = struct.pack("<I", 8) + text("é".encode() * 20_000_000 + last)
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, 1) + text(b"big") + value
    header += text(b"w") + struct.pack("<IQIQ", 1, 8, 0, 0)
    Path(path).write_bytes(header + bytes(-len(header) % 32) + bytes(32))


@pytest.mark.parametrize("kind", ["tokens", "text"])
def test_a_large_gguf_header_takes_at_most_twice_its_size(tfmt, kind):
    write_header("a.gguf", kind, b"aa")
    write_header("b.gguf", kind, b"ab")
    assert "metadata 'big'" in run_capped(tfmt, 80, "inspect", "a.gguf")
    shown = json.loads(run_capped(tfmt, 80, "inspect", "a.gguf", "--json"))["metadata"]["big"]
    if kind == "tokens":
        assert json.loads(shown) == ["t" * 32] * 999_999 + ["aa"]
    else:
        assert shown == "é" * 20_000_000 + "aa"
    run_capped(tfmt, 80, "convert", "a.gguf", "a.tfmt", "--set", "note=new")
    run_capped(tfmt, 80, "convert", "a.tfmt", "back.gguf", "--unset", "note")
    assert Path("back.gguf").read_bytes() == Path("a.gguf").read_bytes()
    run_capped(tfmt, 80, "diff", "a.gguf", "a.tfmt")
    ours, theirs = run_capped(tfmt, 80, "diff", "a.gguf", "b.gguf", status=1).split(" against ")
    assert "from byte" in ours
    assert "aa" in ours[-8:]
    assert "ab" in theirs
    for name in os.listdir():
        os.remove(name)


def test_one_description_under_two_names_is_mapped(tfmt):
    # Another process defines the names, so that the other tests never draw them from the registry.
    code = """import numpy as np, pytest, tfmt
text = tfmt.Format("q4_0").encoding.description
twin = tfmt.register_encoding("twin", text)
other = tfmt.register_encoding("other", text.replace("zero 8", "zero 7"))
tfmt.save("w.tfmt", {"w": np.arange(128, dtype="f4").reshape(2, 64)}, format="q4_0")
archive = tfmt.load("w.tfmt")
w = archive.read("w", format=twin, copy=False)
assert w.format == twin and np.array_equal(w, archive["w"])
assert np.shares_memory(w.raw(), archive["w"].raw())
with pytest.raises(Exception, match="needs a copy"):
    archive.read("w", format=other, copy=False)"""
    subprocess.run([sys.executable, "-c", code], check=True)
