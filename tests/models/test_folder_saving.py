"""What a save of a folder copies, keeps and replaces."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from folders import EMBEDDING, SYMMETRIC, awq, config_of, contents, gptq, make
from safetensors.numpy import load_file, save_file

import tfmt as package

pytestmark = pytest.mark.filterwarnings("error")

OVERWRITE = ("--allow", "overwrite")
WEIGHTS = ["model.safetensors", "model.safetensors.index.json"]


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def plain(folder, weights="model.safetensors", rows=4, **files):
    """A model that is not quantized. Models with other `rows` are different ones."""
    write(folder, {"config.json": '{"model_type": "llama"}'} | files)
    save_file({"a.weight": EMBEDDING[:rows], "b.weight": -EMBEDDING[:rows]}, Path(folder, weights))


def refused(tfmt, *arguments):
    """The error of a conversion that must change nothing."""
    before = contents("."), sorted(Path().rglob("*"))
    error = tfmt.error(1, "convert", *arguments)
    assert (contents("."), sorted(Path().rglob("*"))) == before
    assert "--allow overwrite" in error
    return error


def mode(path):
    return os.stat(path).st_mode & 0o777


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
    assert "--mix Q4_K_M" in tfmt.error(2, "convert", "a", "b.gguf", "--format", "Q4_K_M")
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


def test_hidden_files_secrets_and_links_to_elsewhere_are_not_copied(tfmt):
    private = [".env", ".git/config", "sub/.netrc", "id_rsa", "sub/prod.env", "../blobs/key"]
    plain("a", **dict.fromkeys(private, "secret"), **{"sub/notes.txt": "public"})
    links = {"out": "../blobs/key", "outer": "../blobs", "env": ".env", "sub/git": "../.git"}
    links |= {"none": "missing", "self": "self", "sub/up": "..", "zero": "/dev/zero"}
    for name, target in (links | {"in.txt": "sub/notes.txt", "inner": "sub"}).items():
        os.symlink(target, f"a/{name}")
    os.mkfifo("a/pipe")
    result = tfmt.run("convert", "a", "b/", timeout=60)
    copies = ["in.txt", "inner/notes.txt", "sub/notes.txt"]
    assert set(contents("b")) == {"config.json", *WEIGHTS, *copies}
    assert all(contents("b")[name] == b"public" for name in copies)
    assert not any(path.is_symlink() for path in Path("b").rglob("*"))
    assert all(name in result.stderr for name in ("'env'", "'id_rsa'", "'pipe'"))


def test_a_pipe_in_the_output_hangs_nothing(tfmt):
    plain("a", **{"notes": "text", "tokenizer.json": "{}"})
    os.mkdir("b")
    for name in ("notes", "model.safetensors", "config.json"):
        os.mkfifo(f"b/{name}")
    assert tfmt.run("convert", "a", "b/", timeout=60).returncode == 1
    assert tfmt.run("convert", "a", "b/", *OVERWRITE, timeout=60).returncode == 0
    assert Path("b/notes").is_fifo()
    tfmt("diff", "a", "b")


def test_modes_never_widen(tfmt):
    plain("a", **{"notes": "", "run.sh": "", "sub/x": ""})
    modes = {"": 0o750, "model.safetensors": 0o640, "config.json": 0o600, "notes": 0o400}
    modes |= {"run.sh": 0o700, "sub": 0o700, "sub/x": 0o600}
    for name, bits in modes.items():
        os.chmod(f"a/{name}", bits)
    tfmt("convert", "a", "b/")
    assert {name: mode(f"b/{name}") for name in modes} == modes
    assert mode("b/model.safetensors.index.json") == 0o640
    tfmt("convert", "a/model.safetensors", "from_file/")
    assert mode("from_file/model.safetensors") == 0o640
    plain("c", **{"notes": ""})
    os.chmod("c/model.safetensors", 0o644)
    tfmt("convert", "c", "b/", "--shard-size", "2kB")
    assert (mode("b/model-00001-of-00002.safetensors"), mode("b/config.json")) == (0o640, 0o600)
    os.chmod("c", 0o700)
    os.mkdir("open", 0o755)
    tfmt("convert", "c", "open/")
    assert {mode(path) for path in Path("open").iterdir()} == {0o600}


def test_other_parts_of_the_model_are_carried_and_copies_of_it_are_not(tfmt):
    parts = ["2_Dense/model.safetensors", "3_Dense/pytorch_model.bin", "mtp.safetensors"]
    parts += ["sparse_linear.pt", "adapter_model.safetensors", "original/params.json"]
    parts += ["speech/model.safetensors.index.json", "speech/model-00001-of-00001.safetensors"]
    copies = ["pytorch_model-00001-of-00002.bin", "pytorch_model.bin.index.json", "tf_model.h5"]
    copies += ["onnx/model.onnx", "onnx/Constant_7", "q4.gguf", "original/consolidated.00.pth"]
    copies += ["model.fp16.safetensors", "checkpoint-500/optimizer.pt"]
    plain("a", **{name: name for name in parts + copies})
    assert f"{len(copies) - 1} other files" in tfmt.run("convert", "a", "b/").stderr
    assert set(contents("b")) == {"config.json", *WEIGHTS, *parts}
    assert all(contents("b")[name] == name.encode() for name in parts)
    tfmt("convert", "a", "b/", "--dtype", "f32")


def test_a_large_file_is_copied_in_little_memory(tfmt):
    plain("a")
    with open("a/table.dat", "wb") as file:
        file.seek(150_000_000)
        file.write(b"end")
    code = """if True:
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], check=True, capture_output=True)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    command = [sys.executable, "-c", code, tfmt.path, "convert", "a", "b/"]
    assert int(subprocess.check_output(command)) < 100_000
    with open("b/table.dat", "rb") as file:
        file.seek(150_000_000)
        assert file.read() == b"end"


@pytest.mark.parametrize("source", ["a", "a/model.safetensors"])
def test_another_model_is_refused_or_goes_entirely(tfmt, source):
    plain("a", **{"vocab.txt": "new"})
    old = ["tokenizer.json", "chat_template.jinja", "pytorch_model.bin", "quantize_config.json"]
    old += ["2_Dense/model.safetensors", "onnx/model.onnx", "modeling_old.py", "vocab.txt"]
    own = ["README.md", "training_config.json", "runs/model.safetensors", "mine.gguf", ".env"]
    plain("b", rows=8, **dict.fromkeys(old + own, "{}"))
    assert "another model" in refused(tfmt, source, "b/")
    tfmt("convert", source, "b/", *OVERWRITE)
    new = ["config.json", "vocab.txt"] if source == "a" else []
    assert set(contents("b")) == {*WEIGHTS, *own, *new}
    assert all(contents("b")[name] == b"{}" for name in own)
    assert not os.path.exists("b/2_Dense")
    tfmt("diff", source, "b")


@pytest.mark.parametrize("stale", ["chat_template.jinja", "pytorch_model.bin", "tokenizer.model"])
@pytest.mark.parametrize("has_weights", [True, False])
def test_a_file_of_a_model_that_the_input_lacks_is_refused(tfmt, stale, has_weights):
    plain("a")
    plain("b", **{stale: "old"})
    if not has_weights:
        os.remove("b/model.safetensors")
    assert stale in refused(tfmt, "a", "b/")
    tfmt("convert", "a", "b/", *OVERWRITE)
    assert sorted(contents("b")) == ["config.json", *WEIGHTS]


def test_weights_go_into_a_folder_with_only_a_plain_models_config_and_tokenizer(tfmt):
    plain("a")
    write("b", {"config.json": '{"model_type": "llama"}', "tokenizer.json": "mine"})
    for _ in range(2):
        tfmt("convert", "a/model.safetensors", "b/")
        assert (config_of("b"), contents("b")["tokenizer.json"]) == (config_of("a"), b"mine")
    write("c", {"config.json": '{"model_type": "bert"}'})
    assert "'bert'" in refused(tfmt, "a", "c/")


def test_a_config_that_is_not_the_inputs_is_refused(tfmt):
    make("v2", gptq(stored_less=0, checkpoint_format="gptq_v2"))
    make("v1", gptq())
    assert "not the input's" in refused(tfmt, "v2/part0.safetensors", "v1/")
    for name in ("part0.safetensors", "model.safetensors.index.json"):
        os.remove(f"v1/{name}")
    plain("a")
    for source in ("v2/part0.safetensors", "a/model.safetensors", "a"):
        assert "not the input's" in refused(tfmt, source, "v1/")
    for text in ('{"port": 80, "dtype": "x"}', "[1]", "// no JSON"):
        write("project", {"config.json": text})
        for source in ("a", "a/model.safetensors"):
            assert "no model's" in refused(tfmt, source, "project/")
    tfmt("convert", "a/model.safetensors", "project/", *OVERWRITE)
    assert contents("project")["config.json"] == b"// no JSON"


@pytest.mark.parametrize("flags", [(), OVERWRITE])
def test_files_that_are_not_the_models_survive(tfmt, flags):
    theirs = ["notes/a", "notes/b", "training_config.json", "data", "linked/a", "dangling"]
    plain("a", **dict.fromkeys(theirs, "theirs"))
    plain("b", **dict.fromkeys(["notes", "training_config.json", "data/x", "../far/a"], "mine"))
    os.symlink("../far", "b/linked")
    os.symlink("missing", "b/dangling")
    assert "keeps its own" in tfmt.run("convert", "a", "b/", *flags).stderr
    for name in ("notes", "training_config.json", "data/x", "linked/a"):
        assert Path("b", name).read_text() == "mine"
    assert os.readlink("b/dangling") == "missing"
    write("a", {"2_Dense/config.json": "{}"})
    write("b", {"2_Dense": "mine"})
    assert "'2_Dense' would be lost" in tfmt.error(1, "convert", "a", "b/", *flags)


def test_weights_that_were_never_read_are_not_deleted(tfmt):
    plain("a", **{"head.safetensors": "theirs"})
    tfmt("convert", "a", "m/", "--shard-size", "2kB")
    assert "would be lost" in refused(tfmt, "m/model-00001-of-00002.safetensors", "m/")
    os.mkdir("adapter")
    write("adapter", {"adapter_config.json": "{}"})
    save_file({"a.lora_A.weight": EMBEDDING}, "adapter/adapter_model.safetensors")
    assert "another model" in refused(tfmt, "adapter", "m/")
    assert "another model" in refused(tfmt, "a", "adapter/")
    write("m", {"head.safetensors": "mine"})
    assert "head.safetensors" in refused(tfmt, "a", "m/")
    os.remove("m/model.safetensors.index.json")
    assert "other weights" in refused(tfmt, "m/model-00001-of-00002.safetensors", "m/")


def test_a_folder_converted_onto_itself_is_the_same_model(tfmt):
    others = dict.fromkeys(["pytorch_model.bin", "tokenizer.json", "adapter_model.bin"], "kept")
    plain("a", **others)
    result = tfmt.run("convert", "a", "a/", "--rename", "a.*=c.*", "--shard-size", "2kB")
    assert "not converted: 'pytorch_model.bin'" in result.stderr
    assert sorted(package.load("a")) == ["b.weight", "c.weight"]
    assert not os.path.exists("a/model.safetensors")
    assert all(contents("a")[name] == b"kept" for name in others)


@pytest.mark.parametrize(
    ("stem", "variant"),
    [("diffusion_pytorch_model", ""), ("diffusion_pytorch_model", ".fp16"), ("model", ".fp16")],
)
def test_the_weights_keep_the_inputs_name(tfmt, stem, variant):
    single = f"{stem}{variant}.safetensors"
    plain("a", single)
    tfmt("convert", "a", "b/", "--shard-size", "2kB")
    index = f"{stem}.safetensors.index{variant}.json"
    shards = [f"{stem}{variant}-0000{i}-of-00002.safetensors" for i in (1, 2)]
    assert set(contents("b")) == {"config.json", index, *shards}
    assert sorted(json.loads(contents("b")[index])["weight_map"].values()) == shards
    tfmt("convert", "b", "b/", "--dtype", "f32")
    assert set(contents("b")) == {"config.json", single}
    assert load_file(f"b/{single}")["a.weight"].dtype == "f4"
    tfmt("convert", f"a/{single}", "b/")
    assert set(contents("b")) == {"config.json", single}


def test_an_adapter_stays_one_file_and_a_pipeline_gets_a_hint(tfmt):
    plain("a", "adapter_model.safetensors")
    os.rename("a/config.json", "a/adapter_config.json")
    assert tfmt.run("convert", "a", "b/").stderr == ""
    assert sorted(contents("b")) == ["adapter_config.json", "adapter_model.safetensors"]
    assert "PEFT" in tfmt.error(1, "convert", "a", "c/", "--shard-size", "2kB")
    plain("pipeline/unet", "diffusion_pytorch_model.safetensors")
    write("pipeline", {"model_index.json": "{}"})
    assert "'unet'" in tfmt.error(1, "convert", "pipeline", "c/")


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
    tfmt("convert", "b", f"{snapshot}/", "--dtype", "f32", *OVERWRITE)
    assert contents("cache/blobs") == blobs
