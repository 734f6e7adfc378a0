"""What a save of a folder copies, keeps and replaces."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from folders import EMBEDDING, SYMMETRIC, awq, config_of, contents, make

import tfmt as package

pytestmark = pytest.mark.filterwarnings("error")


def test_the_outputs_config_serves_if_the_input_has_none(tfmt):
    make("a", awq())
    make("b", awq())
    tfmt("convert", "a", "plain.safetensors", "--dtype", "f32")
    os.mkdir("c")
    os.rename("plain.safetensors", "c/plain.safetensors")
    tfmt("convert", "c", "b/")
    assert list(config_of("b")) == ["z", "limit", "torch_dtype", "ä"]


def test_raw_arrays_keep_the_config_that_describes_them(tfmt):
    wanted = make("a", awq())
    before = config_of("a")
    tfmt("convert", "a/part0.safetensors", "a/", "--shard-size", "2kB")
    assert config_of("a") == before
    np.testing.assert_array_equal(package.load("a")["layer.weight"], wanted)
    os.remove("a/config.json")
    assert "no config.json" in tfmt.run("inspect", "a").stderr


def test_common_slips_get_a_hint(tfmt):
    make("a", awq())
    tfmt("convert", "a", "a/first/")
    tfmt("convert", "a", "a/second/")
    assert sorted(contents("a/second")) == sorted(contents("a/first"))
    assert "end its name in /" in tfmt.error(1, "convert", "a", "a/first")
    assert "end its name in /" in tfmt.run("convert", "a", "b").stderr
    assert "use q4_k" in tfmt.error(2, "convert", "a", "b.gguf", "--format", "Q4_K_M")
    assert "--format" in tfmt.error(2, "convert", "a", "b.gguf", "--dtype", "q4_0")


def test_a_save_replaces_the_model_and_keeps_all_else(tfmt):
    make("a", awq())
    make("b", SYMMETRIC, 2)
    Path("a/README.md").write_text("theirs")
    Path("b/tokenizer.json").write_text("old")
    Path("b/.git/empty").mkdir(parents=True)
    own = {"README.md": b"mine", "adapter.safetensors": b"mine", ".git/HEAD": b"mine"}
    for name, data in own.items():
        Path("b", name).write_bytes(data)
    os.symlink("README.md", "b/link")
    os.chmod("b", 0o750)
    assert "keeps its own 'README.md'" in tfmt.run("convert", "a", "b/").stderr
    found = contents("b")
    assert found.items() > (own | {"tokenizer.json": b"{}"}).items()
    assert not any(name.startswith("part") for name in found)
    assert (os.readlink("b/link"), os.stat("b").st_mode & 0o777) == ("README.md", 0o750)
    assert Path("b/.git/empty").is_dir()
    tfmt("diff", "a", "b")
    assert sorted(os.listdir()) == ["a", "b"]
    Path("other").mkdir()
    Path("other/config.json").write_text('{"mine": 1}')
    assert "would be lost" in tfmt.error(1, "convert", "a", "other/")
    assert contents("other") == {"config.json": b'{"mine": 1}'}
    assert "working directory" in tfmt.error(1, "convert", "a", "./")


@pytest.mark.parametrize("source", ["a", "a/part0.safetensors"])
def test_a_lossy_save_over_the_input_keeps_the_original(tfmt, source):
    make("a", awq())
    before = contents("a")
    assert "'a.original'" in tfmt.run("convert", source, "a/", "--dtype", "bf16").stderr
    assert contents("a.original") == before
    assert "model.safetensors" in contents("a")


def test_a_killed_save_leaves_the_old_model_and_the_next_one_cleans_up(tfmt):
    make("a", awq())
    make("b", SYMMETRIC)
    before = contents("b")
    code = """if True:
        import os, sys, tfmt
        left = int(sys.argv[1])
        def progress(done, total):
            if (done == total) == bool(left): os.kill(os.getpid(), 9)
        tfmt.convert("a", "b/", progress=progress)"""
    for at_the_end in "01":
        killed = subprocess.run([sys.executable, "-c", code, at_the_end], check=False)
        assert killed.returncode == -signal.SIGKILL
        assert contents("b") == before
    assert len(os.listdir()) == 3
    tfmt("convert", "a", "b/")
    assert sorted(os.listdir()) == ["a", "b"]


def test_a_download_cache_is_read_and_never_written_through(tfmt):
    snapshot = Path("cache/snapshots/abc")
    make(snapshot, awq())
    Path("cache/blobs").mkdir()
    Path("cache/refs").mkdir()
    Path("cache/refs/main").write_text("abc")
    for number, file in enumerate(sorted(snapshot.iterdir())):
        file.rename(f"cache/blobs/{number}")
        file.symlink_to(f"../../blobs/{number}")
    blobs = contents("cache/blobs")
    tfmt("convert", "cache", "b/")
    assert not Path("b/tokenizer.json").is_symlink()
    tfmt("diff", snapshot, "b")
    os.symlink(snapshot, "link")
    assert "download cache" in tfmt.error(1, "convert", "b", "link/")
    package.save(snapshot / "part0.safetensors", {"w": EMBEDDING})
    tfmt("convert", "b", f"{snapshot}/", "--dtype", "f32")
    assert contents("cache/blobs") == blobs
