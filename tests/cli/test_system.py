"""The command line among other files, and on a system that fails it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BUILD

import tfmt as package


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


def tensors(value, count=4, size=100_000):
    return {f"w{i}": np.full(size, value, "f4") for i in range(count)}


def values_in(path):
    return {float(x) for tensor in package.load(path).values() for x in np.unique(tensor)}


def in_own_mounts(tfmt, script):
    """Runs a shell script that may mount folders, which no other process sees."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode:
        pytest.skip("this system lets no test mount a folder")
    environment = os.environ | {"PATH": f"{tfmt.path.parent}:{os.environ['PATH']}"}
    subprocess.run(["unshare", "-rm", "sh", "-ec", script], check=True, env=environment)


def test_an_output_folder_may_be_a_mount_point_or_hold_one(tfmt):
    for version in (1, 2):
        package.save(f"{version}.tfmt", tensors(version))
    for folder in ("volume", "out", "memory", "holder/inner"):
        os.makedirs(folder)
    Path("volume/notes").write_text("mine")
    script = """
        mount --bind volume out; mount --bind volume holder/inner; mount -t tmpfs none memory
        for folder in out memory holder; do
            tfmt convert 1.tfmt $folder/ --shard-size 500kB
            tfmt convert 2.tfmt $folder/
            tfmt diff 2.tfmt $folder
        done
        cd out; tfmt convert . ./ --dtype f64"""
    in_own_mounts(tfmt, script)
    weights = ["model.safetensors", "model.safetensors.index.json"]
    assert sorted(os.listdir("volume")) == [*weights, "notes"]
    assert sorted(os.listdir("holder")) == ["inner", *weights]
    assert (values_in("volume"), package.load("volume")["w0"].dtype) == ({2}, "f64")
    assert not list(Path().glob(".*"))


def test_a_file_that_could_not_be_put_in_place_is_not_reported(tfmt):
    package.save("a.tfmt", tensors(1))
    script = """
        touch old b.tfmt; mount --bind old b.tfmt
        if tfmt convert a.tfmt b.tfmt > printed; then exit 1; fi"""
    in_own_mounts(tfmt, script)
    assert Path("printed").read_text() == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_command_leaves_no_temporary(tfmt, number):
    package.save("a.tfmt", tensors(1, count=1000, size=10))
    with subprocess.Popen(
        [tfmt.path, "convert", "a.tfmt", "b/", "--shard-size", "40"],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not list(Path().glob(".tfmt-*/model-*")):
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode == -number
    assert os.listdir() == ["a.tfmt"]


@pytest.mark.parametrize("output", ["b/", "b.gguf", "b.tfmt"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_python_leaves_no_temporary(tfmt, number, output):
    package.save("a.tfmt", tensors(1))
    code = f"""if True:
        import os, signal, tfmt
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def progress(done, total):
            if done == total: os.kill(os.getpid(), {number.value})
        tfmt.convert("a.tfmt", "{output}", shard_size=500_000, progress=progress)"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert result.returncode == -number
    assert os.listdir() == ["a.tfmt"]


def test_a_backup_of_a_sharded_archive_keeps_its_shards(tfmt):
    def save(name, version):
        package.save(name, tensors(version, count=1), shard_size=300_000)
        return len(list(Path().glob("*.tfmtshard")))

    assert save("x.tfmt", 1) == 2
    for backup in ("x.bak.tfmt", "x.tfmt~"):
        shutil.copy("x.tfmt", backup)
    assert (save("x.tfmt", 2), save("x.tfmt", 3)) == (4, 4)
    assert (values_in("x.bak.tfmt"), values_in("x.tfmt")) == ({1}, {3})
    assert save("x.bak.tfmt", 4) == 6
    assert values_in("x.tfmt~") == {1}
    os.remove("x.tfmt~")
    assert save("x.tfmt", 5) == 4
    assert values_in("x.bak.tfmt") == {4}


@pytest.mark.filterwarnings("ignore:the model is split")
@pytest.mark.parametrize("other_size", ["500kB", "900kB"])
def test_of_two_saves_of_a_split_gguf_one_wins_whole(tfmt, other_size):
    for version in (1, 2):
        package.save(f"{version}.tfmt", tensors(version))

    def progress(done, total):
        if done == total and not list(Path().glob("m-*")):
            tfmt("convert", "2.tfmt", "m.gguf", "--shard-size", other_size)

    with pytest.raises(ValueError, match="overwrite"):
        package.convert("1.tfmt", "m.gguf", shard_size=500_000, progress=progress)
    files = sorted(set(os.listdir()) - {"1.tfmt", "2.tfmt"})
    assert len(files) == (4 if other_size == "500kB" else 2)
    assert values_in(files[0]) == {2}


def test_a_gguf_model_of_the_same_name_is_refused_or_goes_entirely(tfmt):
    package.save("a.tfmt", tensors(1))
    tfmt("convert", "a.tfmt", "m.gguf")
    for flags, count in ((["--shard-size", "500kB"], 4), (["--shard-size", "900kB"], 2), ([], 1)):
        assert "--allow overwrite" in tfmt.error(1, "convert", "a.tfmt", "m.gguf", *flags)
        tfmt("convert", "a.tfmt", "m.gguf", *flags, "--allow", "overwrite")
        assert len(os.listdir()) == 1 + count
    tfmt("convert", "m.gguf", "m.gguf", "--shard-size", "900kB")
    os.remove("m.gguf")
    tfmt("convert", "m-00001-of-00002.gguf", "m.gguf")
    assert values_in("m.gguf") == values_in("m-00001-of-00002.gguf") == {1}


READ_SOME = r"a\.tfmt\n(.*\n){3}Rss: +\d{4}"

# Each runs in a process of its own, where a crash fails only this test.
CUTTING = """
import os, sys, tfmt
path, left = sys.argv[1], int(sys.argv[2])
def cut(done=0, total=1):
    os.truncate(path, left)
try:
    {}
except (OSError, ValueError) as error:
    assert "cut off" in str(error) and path in str(error), error
else:
    sys.exit("no error")
"""


@pytest.mark.parametrize(
    "call",
    [
        "tfmt.convert(path, 'b.safetensors', progress=cut)",
        "tfmt.convert(path, 'b/', dtype='f16', progress=lambda done, total: done and cut())",
        "tfmt.convert(path, 'b.gguf', format='q8_0', progress=cut)",
        "tfmt.diff(path, path, progress=cut)",
        "a = tfmt.load(path); cut(); a['w3']",
        "a = tfmt.load(path); cut(); a.verify()",
        "a = dict(tfmt.load(path)); cut(); tfmt.save('b.tfmt', a)",
    ],
)
@pytest.mark.parametrize("path", ["a.tfmt", "a.safetensors"])
def test_an_input_that_is_cut_off_in_python_is_an_error(tfmt, path, call):
    package.save(path, {name: w.reshape(-1, 64) for name, w in tensors(1, size=1 << 20).items()})
    subprocess.run([sys.executable, "-c", CUTTING.format(call), path, "9000"], check=True)
    assert os.listdir() == [path]


def test_an_input_that_loses_less_than_a_page_is_an_error(tfmt):
    package.save("a.safetensors", tensors(1, size=10))
    code = CUTTING.format("tfmt.convert(path, 'b.tfmt', progress=cut)")
    left = os.path.getsize("a.safetensors") - 4
    subprocess.run([sys.executable, "-c", code, "a.safetensors", str(left)], check=True)


@pytest.mark.parametrize(
    "command",
    [
        "convert a.tfmt b.safetensors --dtype f16",
        "pack a.tfmt b.tfmt --for onednn",
        "diff a.tfmt a.tfmt",
        "verify a.tfmt",
        "inspect a.tfmt --hash",
    ],
)
def test_an_input_that_is_cut_off_under_a_command_is_an_error(tfmt, command):
    # On a busy machine the command may finish before the cut, and is then run again.
    for _ in range(20):
        package.save("a.tfmt", {f"w{i}": np.full((2048, 2048), i, "f4") for i in range(4)})
        process = subprocess.Popen([tfmt.path, *command.split()], stderr=subprocess.PIPE, text=True)
        pages = Path(f"/proc/{process.pid}/smaps")
        # The cut comes when it has read some megabytes of the tensors.
        with contextlib.suppress(OSError):
            while process.poll() is None and not re.search(READ_SOME, pages.read_text()):
                pass
        os.truncate("a.tfmt", 9000)
        error = process.communicate()[1]
        if process.returncode != 0:
            break
        for output in Path().glob("b.*"):
            output.unlink()
    assert (process.returncode, "cut off" in error) == (1, True), error
    assert os.listdir() == ["a.tfmt"]
