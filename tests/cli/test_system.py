"""The command line among other files, and on a system that fails it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from conftest import BUILD


def test_no_library_is_loaded_from_the_current_folder(tfmt):
    for name in ("libzip.so.4", "libzip.so.5", "libstdc++.so.6", "libtfmt.so"):
        Path(name).write_text("not a library")
    tfmt("formats")
    binaries = [*BUILD.glob("bin/*"), *BUILD.glob("lib/**/*.so"), *BUILD.glob("python/**/*.so")]
    dynamic = subprocess.run(
        ["readelf", "-d", *binaries], capture_output=True, text=True, check=False
    )
    paths = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic.stdout)
    assert paths
    assert all(entry.startswith(("/", "$ORIGIN")) for path in paths for entry in path.split(":"))


@pytest.mark.usefixtures("manual_files")
def test_a_command_that_fails_changes_no_output(tfmt):
    Path("old.tfmt").write_text("old")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for command in (
        "convert model.safetensors model.safetensors --dtype f16 --json",
        "convert model.safetensors old.tfmt",
        "pack model.safetensors old.tfmt --for onednn",
        "optimize model.onnx old.tfmt --dot new.dot",
    ):
        with open("/dev/full", "w") as full:
            failed = subprocess.run([tfmt.path, *command.split()], stdout=full, check=False)
        assert failed.returncode == 1
    for drawing in ("/dev/full", "none/a.dot"):
        assert tfmt.run("optimize", "model.onnx", "old.tfmt", "--dot", drawing).returncode == 1
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.fixture
def external(manual_files):
    """m/e.onnx, with its weights in m/e.data."""
    os.mkdir("m")
    onnx.save(onnx.load("model.onnx"), "m/e.onnx", save_as_external_data=True, location="e.data")


@pytest.mark.usefixtures("external")
def test_external_data_is_no_output(tfmt):
    before = Path("m/e.data").read_bytes()
    for outputs in (["m/e.data"], ["m/../m/e.data"], ["a.tfmt", "--dot", "m/e.data"]):
        assert "e.data" in tfmt.error(2, "optimize", "m/e.onnx", *outputs)
    assert Path("m/e.data").read_bytes() == before


@pytest.mark.usefixtures("external")
def test_external_data_may_be_a_link_only_as_in_a_download_cache(tfmt):
    os.mkdir("blobs")
    shutil.move("m/e.data", "blobs/2")
    os.symlink("../blobs/2", "m/e.data")
    assert "link" in tfmt.error(1, "optimize", "m/e.onnx", "a.tfmt")
    shutil.move("m/e.onnx", "blobs/1")
    os.symlink("../blobs/1", "m/e.onnx")
    tfmt("optimize", "m/e.onnx", "a.tfmt")
