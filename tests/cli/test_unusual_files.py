"""Valid files that few programs write, and invalid ones whose cause must be named."""

import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors import deserialize
from safetensors.numpy import load_file, save_file
from test_foreign_files import raw_npy


def contents(path):
    return dict(deserialize(Path(path).read_bytes()))


@pytest.mark.parametrize(
    ("dtype", "size", "ours"),
    [
        ("F8_E8M0", 8, "f8e8m0"),
        ("F4", 4, "f4e2m1"),
        ("F8_E4M3FNUZ", 8, "f8e4m3fnuz"),
        ("F8_E5M2FNUZ", 8, "f8e5m2fnuz"),
        ("F6_E2M3", 6, None),
        ("F6_E3M2", 6, None),
        ("C64", 64, None),
    ],
)
def test_a_rare_dtype_is_listed_and_copied(tfmt, dtype, size, ours):
    header = {
        "w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
        "rare": {"dtype": dtype, "shape": [2, 4], "data_offsets": [8, 8 + size]},
    }
    text = json.dumps(header).encode()
    data = struct.pack("<2f", 1, 2) + bytes(range(size))
    Path("in.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    listed = tfmt.tensors("in.safetensors")["rare"]
    assert (listed["dtype"], listed["shape"]) == (ours or dtype, [2, 4])
    tfmt("convert", "in.safetensors", "a.tfmt")
    tfmt("convert", "a.tfmt", "out.safetensors")
    assert contents("out.safetensors") == contents("in.safetensors")
    tfmt("diff", "in.safetensors", "a.tfmt")
    tfmt("convert", "in.safetensors", "w.npy", "--exclude", "rare", "--dtype", "f16")
    assert np.load("w.npy").tolist() == [1, 2]


def test_an_npz_with_text_and_records(tfmt):
    arrays = {
        "w": np.ones(2, "f4"),
        "labels": np.asfortranarray([["cat", "dog"], ["é", ""]]),
        "records": np.ones(3, "i4,f4"),
        "when": np.array(["2020-01-01"], "M8[D]"),
    }
    np.savez_compressed("in.npz", **arrays)
    tfmt("convert", "in.npz", "a.tfmt", "--dtype", "f64")
    tfmt("convert", "a.tfmt", "out.npz", "--dtype", "f32")
    with np.load("out.npz") as loaded:
        for name, array in arrays.items():
            assert loaded[name].dtype == array.dtype
            assert (loaded[name] == array).all()
    assert "unchanged" in tfmt.run("convert", "in.npz", "a.tfmt", "--dtype", "when=s64").stderr
    assert "'labels'" in tfmt.error(1, "convert", "in.npz", "out.safetensors")


def test_the_index_decides_between_two_copies(tfmt):
    save_file({"a": np.zeros(2), "b": np.zeros(2)}, "base.safetensors")
    save_file({"b": np.ones(3)}, "patch.safetensors")
    for order in (1, -1):
        files = dict([("a", "base.safetensors"), ("b", "patch.safetensors")][::order])
        Path("index.json").write_text(json.dumps({"weight_map": files}))
        tfmt("convert", "index.json", "out.safetensors")
        assert load_file("out.safetensors")["b"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "descr", ["<f", "|?", "float32", ">d", "e", "=i2", "B", "uint16", "double", "<q", "int", "b1"]
)
def test_any_spelling_that_numpy_reads(tfmt, descr):
    data = np.array([1, 0, 1], descr).tobytes()
    header = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': (3,)}}\n"
    Path("in.npy").write_bytes(raw_npy(header, data))
    tfmt("convert", "in.npy", "out.npy")
    assert np.load("out.npy").dtype == np.load("in.npy").dtype.newbyteorder("<")
    assert np.load("out.npy").tolist() == [1, 0, 1]


@pytest.mark.usefixtures("manual_files")
def test_messages_name_the_cause(tfmt):
    Path("index.json").write_text('{\n "weight_map": {\n  "a": "1.safetensors",\n }\n}')
    assert "line 4, column 2" in tfmt.error(1, "inspect", "index.json")
    assert "ONNX" in tfmt.error(1, "inspect", "model.onnx")
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_LZMA) as archive:
        archive.write("image.npy")
    assert "LZMA" in tfmt.error(1, "inspect", "a.npz")
