"""save and load."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from safetensors.numpy import load_file
from strategies import assert_same, pairs

import tfmt

WEIGHTS = np.arange(20 * 9 * 3 * 3, dtype="f4").reshape(20, 9, 3, 3)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@given(pairs(), st.data())
def test_values_and_slices_come_back(pair, data):
    a, x = pair
    tfmt.save("a.tfmt", {"x": x})
    archive = tfmt.load("a.tfmt", map=data.draw(st.booleans()))
    key = data.draw(hnp.basic_indices(a.shape, allow_newaxis=True))
    assert_same(archive.get_slice("x")[key], a[key])
    assert_same(archive["x"], a)
    assert tfmt.content_hash(archive["x"]) == tfmt.content_hash(a)


def test_channels_last_keeps_its_strides():
    last = np.arange(120.0).reshape(2, 4, 5, 3).transpose(0, 3, 1, 2)
    tfmt.save("a.tfmt", {"x": last})
    loaded = np.asarray(tfmt.load("a.tfmt")["x"])
    assert_same(loaded, last)
    assert loaded.strides == last.strides


def test_an_array_outlives_its_archive_and_its_file():
    tfmt.save("a.tfmt", {"w": WEIGHTS})
    kept = np.asarray(tfmt.load("a.tfmt")["w"])
    os.remove("a.tfmt")
    gc.collect()
    assert_same(kept, WEIGHTS)


@pytest.mark.parametrize("name", ["a.tfmt", "a.safetensors", "a.npz"])
def test_writes_never_reach_the_file(name):
    tfmt.save(name, {"w": WEIGHTS})
    before = Path(name).read_bytes()
    w = tfmt.load(name)["w"]
    w += 1
    np.asarray(w)[0] = 0
    np.from_dlpack(w)[1] = 0
    assert w.sum() == (WEIGHTS[2:] + 1).sum()
    assert Path(name).read_bytes() == before


def test_a_wanted_format_and_dtype_per_tensor():
    with tfmt.ArchiveWriter("a.tfmt", {"k": "v"}) as writer:
        writer.add("conv.weight", WEIGHTS, ["OIhw8i8o", "hwio"])
        writer.add("conv.bias", WEIGHTS[:, 0, 0, 0], dtype="f16")
        writer.add("steps", np.array(7))
    archive = tfmt.load("a.tfmt", format="OIhw16i16o", dtype="bf16")
    assert {name: (str(x.format), str(x.dtype)) for name, x in archive.items()} == {
        "conv.weight": ("OIhw16i16o", "bf16"),
        "conv.bias": ("strided", "bf16"),
        "steps": ("strided", "s64"),
    }
    archive = tfmt.load("a.tfmt", {"*.weight": "hwio"}, {"steps": "u8"})
    assert (archive["conv.weight"].format, archive["steps"].dtype) == ("hwio", "u8")
    assert_same(archive.read("conv.weight", "hwio", copy=False), WEIGHTS)
    with pytest.raises(ValueError, match="needs a copy"):
        archive.read("conv.weight", "oihw", copy=False)
    with pytest.raises(ValueError, match="matches no tensor"):
        tfmt.load("a.tfmt", {"fc*": "ba"})
    out = np.empty(WEIGHTS.shape)
    archive.read_into("conv.weight", out)
    assert (out == WEIGHTS).all()
    assert archive.metadata == {"k": "v"}
    assert archive.get("nothing") is None


def test_ties_shards_bytes_and_other_types():
    tfmt.save("a.tfmt", {"a": WEIGHTS, "b": WEIGHTS, "big": np.ones(30000)}, shard_size=1 << 16)
    archive = tfmt.load(Path("a.tfmt"))
    assert np.shares_memory(archive["a"], archive["b"])
    assert len(os.listdir()) == 5
    tfmt.save("a.safetensors", archive)
    assert_same(load_file("a.safetensors")["b"], WEIGHTS)
    assert_same(tfmt.load(Path("a.safetensors").read_bytes())["a"], WEIGHTS)


def test_errors():
    tfmt.save("a.tfmt", {"w": WEIGHTS})
    with pytest.raises(FileNotFoundError):
        tfmt.load("nothing.tfmt")
    with pytest.raises(FileNotFoundError):
        tfmt.save("nowhere/a.tfmt", {})
    with pytest.raises(KeyError):
        tfmt.load("a.tfmt")["v"]
    with pytest.raises(TypeError, match="epoch"):
        tfmt.save("a.tfmt", {}, {"epoch": 3})
    with pytest.raises(TypeError, match="'text'"):
        tfmt.save("a.tfmt", {"text": "words"})
    with pytest.raises(KeyError), tfmt.ArchiveWriter("a.tfmt"):
        raise KeyError
    damaged = bytearray(Path("a.tfmt").read_bytes())
    damaged[100] ^= 1
    with pytest.raises(tfmt.DamagedFileError, match="'w'"):
        tfmt.load(damaged)["w"]
    assert tfmt.load(damaged, checksums="never")["w"].shape == WEIGHTS.shape


def test_a_wrong_checksum_names_its_shard(tmp_path):
    tfmt.save(tmp_path / "a.tfmt", {"a": np.ones(65536, "u1"), "b": WEIGHTS}, shard_size=65536)
    shard = sorted(tmp_path.glob("*.tfmtshard"))[1]
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(tfmt.DamagedFileError, match=f"offset 0 of the shard '{shard.name}'"):
        tfmt.load(tmp_path / "a.tfmt")["b"]
