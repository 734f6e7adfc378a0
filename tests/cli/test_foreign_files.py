"""Files as users have them, written by NumPy and safetensors themselves."""

import io
import json
import os
import pickle
import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy
from safetensors.numpy import load_file, save_file

CODES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]


def arrays():
    values = np.arange(24).reshape(2, 3, 4)
    result = {f"{o}{c}": values.astype(o + c) for c in CODES for o in "<>"}
    result |= {"fortran": np.asfortranarray(values), "é/[0]": np.asfortranarray(values, ">f4")}
    return result | {"scalar": np.array(2.5), "empty": np.zeros((2, 0, 3), "f2")}


def assert_equal(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype.newbyteorder("<"))
    assert (got == expected).all()


def raw_npy(header, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_of_every_kind(tfmt, version):
    for array in arrays().values():
        with open("in.dat", "wb") as file:
            npy.write_array(file, array, version)
        tfmt("convert", "in.dat", "out.npy")
        assert_equal(np.load("out.npy"), array)
    tfmt("diff", "in.dat", "out.npy")


def test_npy_from_python_2(tfmt):
    header = "{u'descr': u'>u4', u'fortran_order': False, u'shape': (3L,)}\n"
    Path("old.npy").write_bytes(raw_npy(header, struct.pack(">3I", 1, 2, 3)))
    tfmt("convert", "old.npy", "out.safetensors")
    assert load_file("out.safetensors")["old"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("flags", [(), ("--no-map",)])
def test_npz_round_trips(tfmt, monkeypatch, save, flags):
    # So that the file has zip64 records, as a large one does.
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    save("in.npz", **arrays())
    tfmt("convert", "in.npz", "m.tfmt", *flags)
    tfmt("convert", "m.tfmt", "out.npz", *flags)
    with np.load("out.npz") as loaded:
        assert list(loaded) == list(arrays())
        for name, array in arrays().items():
            assert_equal(loaded[name], array)
    hashes = [tfmt.tensors(file, "--hash") for file in ("in.npz", "out.npz")]
    assert all(hashes[0][n]["content_hash"] == hashes[1][n]["content_hash"] for n in arrays())


def test_npz_that_is_empty_or_damaged(tfmt):
    np.savez("none.npz")
    tfmt("convert", "none.npz", "out.npz")
    assert list(np.load("out.npz")) == []
    np.savez("in.npz", a=np.arange(50_000))
    damaged = bytearray(Path("in.npz").read_bytes())
    damaged[200_000] ^= 1
    Path("in.npz").write_bytes(damaged)
    assert "damaged" in tfmt.error(1, "verify", "in.npz")
    assert "damaged" in tfmt.error(1, "convert", "in.npz", "out.npz")


def test_a_hugging_face_index(tfmt):
    os.mkdir("m")
    save_file({"a": np.ones(2, "f4")}, "m/1.safetensors", metadata={"format": "pt"})
    save_file({"b": np.arange(3)}, "m/2.safetensors")
    index = Path("m/model.safetensors.index.json")

    def write(**weight_map):
        text = json.dumps({"metadata": {"total_size": 32}, "weight_map": weight_map}, indent=2)
        index.write_text("\ufeff" + text)

    write(a="1.safetensors", b="2.safetensors")
    tfmt("convert", index, "out.safetensors")
    assert load_file("out.safetensors")["b"].tolist() == [0, 1, 2]
    write(a="1.safetensors", b="3.safetensors")
    assert "3.safetensors" in tfmt.error(1, "inspect", index)
    write(a="2.safetensors")
    assert "lacks its tensor 'a'" in tfmt.error(1, "inspect", index)
    write(a="../out.safetensors")
    assert "inside the index's folder" in tfmt.error(1, "inspect", index)


def test_wrong_files_are_named_as_what_they_are(tfmt, model):
    def saved(save, *arguments, **named):
        file = io.BytesIO()
        save(file, *arguments, **named)
        return file.getvalue()

    def torch_like(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps({}))

    for content, what in [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML"),
        (pickle.dumps({"a": 1}, 2), "pickle"),
        (pickle.dumps({"a": 1}, 0), "pickle"),
        (saved(torch_like), "pickle"),
        (b"GGUF\x01\0\0\0" + bytes(32), "GGUF"),
        (b'{"error": "not found"}', "JSON"),
        (saved(np.save, np.array([{}])), "object array"),
        (saved(np.savez, a=np.array([{}])), "object array"),
        (saved(np.save, np.zeros(2, "c8")), "complex"),
        (saved(np.save, np.zeros(2, "i4,f4")), "structured"),
        (saved(np.save, np.ones(9))[:-1], "cut off"),
        (saved(np.savez, a=np.ones(9))[:-30], "cut off"),
        (Path("model.safetensors").read_bytes()[:-1], "cut off"),
        (Path("model.safetensors").read_bytes()[:40], "cut off"),
        (b"", "empty"),
    ]:
        Path("wrong.safetensors").write_bytes(content)
        assert what in tfmt.error(1, "inspect", "wrong.safetensors")


def test_an_export_that_would_lose_something_names_its_flag(tfmt, model):
    tfmt("convert", "model.safetensors", "b.tfmt", "--dtype", "bf16")
    assert "--dtype f32" in tfmt.error(1, "convert", "b.tfmt", "out.npz")
    assert "--only" in tfmt.error(1, "convert", "model.safetensors", "out.npy")
    assert "must end in" in tfmt.error(2, "convert", "model.safetensors", "out.onnx")
    tfmt("convert", "b.tfmt", "out.npz", "--dtype", "f32")
    tfmt("convert", "model.safetensors", "b.tfmt", "--set", "licence=MIT")
    assert "--allow metadata" in tfmt.error(1, "convert", "b.tfmt", "out.npz")
    tfmt("convert", "b.tfmt", "out.npz", "--allow", "metadata")
    tfmt("convert", "b.tfmt", "out.npz", "--unset", "licence")


def test_files_past_a_limit_are_refused_under_a_memory_cap(tfmt):
    def safetensors(header, length=None):
        return struct.pack("<Q", length or len(header)) + header

    def entry(name, shape):
        return b'{"%b":{"dtype":"U8","shape":[%b],"data_offsets":[0,0]}}' % (name, shape)

    with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", b"x")
        archive.filelist[0].file_size = 1 << 40
    for content in [
        safetensors(b"{}", 3_000_000_000),
        safetensors(entry(b"n" * 60_000_000, b"0")),
        safetensors(entry(b"n" * 20_000, b"0")),
        safetensors(entry(b"n", b"0," * 30_000_000 + b"0")),
        safetensors(b"{" + b'"":{},' * 3_000_000 + b'"":{}}'),
        raw_npy("{'descr':'u1','fortran_order':False,'shape':(" + "1," * 33 + ")}", b"x"),
        b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
        Path("bomb.npz").read_bytes(),
    ]:
        Path("huge").write_bytes(content)
        assert "limit" in tfmt.error(1, "inspect", "huge", preexec_fn=capped)


def test_a_tensor_larger_than_the_memory_cap_converts(tfmt):
    source = npy.open_memmap("big.npy", "w+", np.float32, (9000, 8200))
    source[::100, ::7] = np.arange(90)[:, None] + np.arange(1172) / 2048
    source.flush()
    for arguments in (
        ("convert", "big.npy", "big.tfmt", "--format", "BA16a64b", "--shard-size", "100MB"),
        ("convert", "big.tfmt", "back.npz"),
        ("pack", "back.npz", "big.tfmt", "--for", "onednn"),
        ("diff", "big.npy", "big.tfmt"),
    ):
        environment = os.environ | {"OMP_NUM_THREADS": "2"}
        result = tfmt.run(*arguments, preexec_fn=capped, env=environment)
        assert result.returncode == 0, result.stderr
    assert sorted(os.listdir()) == ["back.npz", "big.npy", "big.tfmt"]
    for name in os.listdir():
        os.remove(name)
