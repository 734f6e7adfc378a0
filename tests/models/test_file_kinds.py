"""Unusual npy files, and the errors for files and outputs that tfmt does not take."""

import io
import os
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tfmt as package


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "name",
    [
        *("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
        *("float8_e8m0fnu", "float4_e2m1fn", "int4", "uint4"),
    ],
)
def test_an_npy_may_name_a_dtype_of_ml_dtypes(tfmt, name, order):
    numbers = np.arange(15, dtype="f4").reshape(3, 5) - (0 if name == "uint4" else 7)
    values = numbers.astype(getattr(ml_dtypes, name))
    stream = io.BytesIO()
    header = {"descr": name, "fortran_order": order == "F", "shape": values.shape}
    np.lib.format.write_array_header_1_0(stream, header)
    Path("a.npy").write_bytes(stream.getvalue() + values.tobytes(order))
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.write("a.npy")
    for path in ("a.npy", "a.npz"):
        ours = package.load(path)["a"]
        assert ours.dtype == package.zeros(1, name).dtype
        np.testing.assert_array_equal(np.asarray(ours).astype("f4"), np.load("a.npy").astype("f4"))


@pytest.mark.parametrize("magic", [b"lmgg", b"fmgg", b"tjgg", b"algg", b"ggjt"])
def test_the_error_names_ggmls_old_format(tfmt, magic):
    Path("a.bin").write_bytes(magic + b"\3\0\0\0" + bytes(range(100)))
    assert "ggml's old format" in tfmt.error(1, "inspect", "a.bin")


@pytest.mark.parametrize(
    ("format", "advised"), [("matmul_nbits", []), ("q4_0", [".gguf"]), ("awq", ["folder/"])]
)
def test_the_error_advises_only_outputs_that_take_the_encoding(tfmt, format, advised):
    package.save("a.tfmt", {"w.weight": package.zeros((128, 128), "f32", format)})
    error = tfmt.error(1, "convert", "a.tfmt", "b.safetensors")
    assert [output for output in (".gguf", "folder/") if output in error] == advised


@pytest.mark.parametrize("path", ["a.tfmt", "a.gguf"])
def test_saving_a_view_that_cuts_a_block_is_a_value_error(tfmt, path):
    view = package.zeros((8, 256), "f32", "q4_0")[:, :100]
    with pytest.raises(ValueError, match="cuts a block"):
        package.save(path, {"w": view})
    with pytest.raises(ValueError, match="32"), package.ArchiveWriter(path) as writer:
        writer.add("w", view)
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, "safetensors") for typed in ("safetensor", "SaveTensors", "saftensor", "safe")),
        *((typed, "gguf") for typed in ("guff", "ggfu", "ggu", "gguf ", "ggufs")),
        *(("tmft", "tfmt"), ("tfm", "tfmt"), ("nyp", "npy"), ("nzp", "npz")),
    ],
)
def test_a_near_miss_of_an_extension_is_refused(tfmt, typed, meant):
    with pytest.raises(ValueError, match=rf"did you mean '\.{meant}'"):
        package.save(f"m.{typed}", {"w": np.ones(1)})
    assert os.listdir() == []


@pytest.mark.parametrize("path", ["m", "m.bin", "m.tmp", "m.temp", "m.v2", "m.ckpt", "m.tensors"])
def test_any_other_extension_gives_a_tfmt_file(tfmt, path):
    package.save(path, {"w": np.ones(1)})
    assert Path(path).read_bytes().startswith(b"\x89TFMT")
