"""An output that is written in many parts has the bytes of one that is written whole."""

import os
import stat
import zipfile
from pathlib import Path

import numpy as np
import pytest
from outputs import OUTPUTS, contents, fresh, make_model

import tfmt as package

pytestmark = pytest.mark.filterwarnings("ignore::tfmt.ConversionWarning")

ENCODED_INPUTS = [
    ("in.gguf", "q4_k", "m.safetensors", {"dtype": "bf16"}),
    ("in.gguf", "q4_0", "m.tfmt", {"format": "q4_0_8x8"}),
    ("in.gguf", "q8_0", "m.gguf", {"format": "q4_0", "requantize": True}),
    ("in.tfmt", "q4_0_8x8", "m.gguf", {}),
    ("in.tfmt", "mlx(bits=4,group_size=64)", "m/", {}),
    ("in.tfmt", "BA16a64b", "m.npz", {"dtype": "f32"}),
    ("in/", "gptq", "m.safetensors", {"dtype": "f16"}),
    ("in/", "gptq", "m/", {"format": "mlx(bits=4,group_size=128)"}),
    ("in/", "gptq", "m/", {}),
    ("in/", "fp8_blocks", "m.tfmt", {"dtype": "f32"}),
    *(
        ("in.tfmt", None, "m/", {"format": each, "allow": "unloadable"})
        for each in ("awq", "gptq(bits=3)", "gptq(symmetric=false)", "gptq(group_size=-1)")
    ),
    ("in.tfmt", None, "m/", {"format": "compressed_tensors"}),
    ("in.tfmt", None, "m/", {"format": "fp8_blocks"}),
]


def in_parts(monkeypatch, size, source, name, **options):
    monkeypatch.setenv("TFMT_PART_BYTES", str(size))
    package.convert(source, f"{fresh('out')}/{name}", **options)
    return contents("out")


@pytest.mark.parametrize(
    ("source", "format", "name", "options"),
    [("in.tfmt", None, *each) for each in OUTPUTS] + ENCODED_INPUTS,
)
def test_the_size_of_parts_changes_no_byte(tfmt, monkeypatch, source, format, name, options):
    make_model(source, layers=2, format=format)
    whole = in_parts(monkeypatch, 64_000_000, source, name, **options)
    for size, map in ((3000, True), (70_000, False), (300_000, True)):
        assert in_parts(monkeypatch, size, source, name, map=map, **options) == whole
    assert sorted(os.listdir()) == [source.rstrip("/"), "out"]


@pytest.mark.parametrize("dtype", ["f32", "f16", "s4(group_size=32)"])
def test_a_planned_archive_is_the_one_that_a_writer_gives(tfmt, monkeypatch, dtype):
    arrays = make_model("in.tfmt")
    arrays |= {"tied": arrays["layers.0.up.weight"], "none": np.zeros((0, 3), "i4")}
    package.save("in.tfmt", arrays)
    package.save("streamed.tfmt", arrays, dtype=dtype)
    planned = in_parts(monkeypatch, 20_000, "in.tfmt", "m.tfmt", dtype=dtype)
    assert planned["m.tfmt"] == Path("streamed.tfmt").read_bytes()
    copied = in_parts(monkeypatch, 20_000, "streamed.tfmt", "m.tfmt")
    assert copied == planned


def test_a_loss_is_judged_by_the_whole_tensor(tfmt, monkeypatch):
    values = np.ones((64, 1024), "f4")
    values[:8] = 1e-12
    package.save("in.tfmt", {"w": values})
    in_parts(monkeypatch, 9000, "in.tfmt", "m.npy", dtype="f16")
    assert np.array_equal(np.load("out/m.npy"), values.astype("f2"))
    values[-1, :3] = values[20, 0] = 1e9
    package.save("in.tfmt", {"w": values})
    with pytest.raises(ValueError, match="4 values outside the range of f16"):
        in_parts(monkeypatch, 9000, "in.tfmt", "m.npy", dtype="f16")
    assert os.listdir("out") == []


def test_an_npz_file_of_many_members_has_the_records_for_that(tfmt):
    package.save("m.npz", {f"é{i}": np.int32(i) for i in range(66_000)})
    with zipfile.ZipFile("m.npz") as file:
        assert len(file.namelist()) == 66_000
    assert np.load("m.npz")["é65999"] == 65_999


@pytest.mark.parametrize(("name", "options"), OUTPUTS[:7])
@pytest.mark.parametrize("size", [20_000, 4_000_000])
def test_the_copy_of_a_private_file_is_private(tfmt, monkeypatch, size, name, options):
    make_model("in.tfmt", layers=2)
    Path("usual").touch()
    for mode, wanted in ((0o400, 0o600), (0o644, stat.S_IMODE(os.stat("usual").st_mode))):
        os.chmod("in.tfmt", mode)
        in_parts(monkeypatch, size, "in.tfmt", name, **options)
        assert {stat.S_IMODE(path.stat().st_mode) for path in Path("out").iterdir()} == {wanted}


def test_a_large_stream_of_tensors_is_written_past_the_page_cache(tfmt):
    arrays = {f"w{i}": np.arange(3_000_001 + i, dtype="i4") * i for i in range(5)}
    with package.ArchiveWriter("m.tfmt") as writer:
        for name, array in arrays.items():
            writer.add(name, array)
    loaded = package.load("m.tfmt")
    assert all(np.array_equal(loaded[name], array) for name, array in arrays.items())
    os.remove("m.tfmt")
