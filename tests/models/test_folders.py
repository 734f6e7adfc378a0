"""Model folders. The arrays are packed here as their owners describe, without tfmt."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tfmt as package

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(0)
ROWS, COLUMNS, GROUP = 16, 256, 128
CODES = RANDOM.integers(0, 16, (ROWS, COLUMNS))
ZEROS = RANDOM.integers(1, 16, (ROWS, COLUMNS // GROUP))
SCALES = (RANDOM.integers(1, 64, ZEROS.shape) / 64).astype("f2")
EMBEDDING = RANDOM.standard_normal((24, COLUMNS)).astype("f2")
IN_ORDER = np.arange(COLUMNS, dtype="i4") // GROUP
SHUFFLED = RANDOM.permutation(IN_ORDER)


def words(codes, order=range(8)):
    """Eight neighbours along the last axis in each 32-bit word."""
    nibbles = codes.reshape(*codes.shape[:-1], -1, 8)[..., list(order)].astype("u4")
    return np.bitwise_or.reduce(nibbles << np.arange(0, 32, 4, dtype="u4"), -1).view("i4")


def values(zeros, groups=IN_ORDER):
    return ((CODES - zeros[:, groups]) * SCALES[:, groups].astype("f4")).astype("f4")


def gptq(zeros=ZEROS, groups=IN_ORDER, stored_less=1, **config):
    arrays = {"qweight": words(CODES).T, "qzeros": words(zeros.T - stored_less), "scales": SCALES.T}
    config = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": False, **config}
    return arrays | {"g_idx": groups}, config, values(zeros, groups)


def awq():
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    arrays = {"qweight": words(CODES.T, order), "qzeros": words(ZEROS.T, order), "scales": SCALES.T}
    return arrays, {"quant_method": "awq", "group_size": GROUP, "version": "GEMM"}, values(ZEROS)


def compressed():
    arrays = {
        "weight_packed": words(CODES),
        "weight_scale": SCALES,
        "weight_zero_point": words(ZEROS.T).T,
        "weight_shape": np.array(CODES.shape),
    }
    groups = {"group_0": {"weights": {"num_bits": 4, "group_size": GROUP}}}
    return arrays, {"quant_method": "compressed-tensors", "config_groups": groups}, values(ZEROS)


def mlx():
    arrays = {"weight": words(CODES).view("u4"), "scales": SCALES, "biases": -8 * SCALES}
    config = {"bits": 8, "group_size": 32, "layer": {"bits": 4, "group_size": GROUP}}
    return arrays, config, values(np.full_like(ZEROS, 8))


METHODS = {
    "gptq": gptq(),
    "gptq_v2": gptq(stored_less=0, checkpoint_format="gptq_v2"),
    "act_order": gptq(groups=SHUFFLED, desc_act=True),
    "awq": awq(),
    "compressed": compressed(),
    "mlx": mlx(),
}
SYMMETRIC = gptq(np.full_like(ZEROS, 8), sym=True)


def make(folder, method, shards=1):
    arrays, quantization, wanted = method
    arrays = {f"layer.{name}": np.ascontiguousarray(array) for name, array in arrays.items()}
    arrays |= {"model.embed_tokens.weight": EMBEDDING, "norm.weight": EMBEDDING[0]}
    folder = Path(folder)
    folder.mkdir(parents=True)
    files = {name: f"part{i % shards}.safetensors" for i, name in enumerate(arrays)}
    for file in set(files.values()):
        save_file({n: array for n, array in arrays.items() if files[n] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    config = {"z": 1e-05, "limit": [0.0, float("inf")], "torch_dtype": "float16", "ä": '"}'}
    config["quantization_config"] = quantization
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    (folder / "tokenizer.json").write_text("{}")
    return wanted


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def contents(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("shards", "mapped"), [(1, True), (1, False), (2, True)])
def test_a_layers_arrays_are_joined(tfmt, method, shards, mapped):
    wanted = make("a", METHODS[method], shards)
    archive = package.load("a", map=mapped)
    assert sorted(archive) == ["layer.weight", "model.embed_tokens.weight", "norm.weight"]
    np.testing.assert_array_equal(archive["layer.weight"], wanted)
    np.testing.assert_array_equal(archive.get_slice("layer.weight")[8:, 3:], wanted[8:, 3:])
    assert archive.describe("layer.weight").size_bytes < 0.9 * CODES.size
    assert archive.read_bytes("layer.weight") == archive["layer.weight"].copy().raw()
    assert len(package.load("a/part0.safetensors")) > 3 // shards
    tfmt("convert", "a", "a.tfmt")
    tfmt("diff", "a/", "a.tfmt")


@pytest.mark.parametrize("method", METHODS)
def test_a_folder_is_written_with_its_owners_arrays(tfmt, method):
    make("a", METHODS[method])
    tfmt("convert", "a", "a.tfmt")
    tfmt("convert", "a.tfmt", "b/")
    theirs, ours = load_file("a/part0.safetensors"), load_file("b/model.safetensors")
    assert sorted(ours) == sorted(theirs)
    for name, array in theirs.items():
        np.testing.assert_array_equal(ours[name], array, strict=True)
    tfmt("diff", "a", "b")
    tfmt("convert", "a", "c/")
    assert config_of("c") == config_of("a")


def test_converting_is_exact_and_brings_the_config_up_to_date(tfmt):
    wanted = make("a", SYMMETRIC)
    Path("a/pooling").mkdir()
    Path("a/pooling/config.json").write_text("[]")
    Path("a/pytorch_model.bin").write_text("old")
    result = tfmt.run(
        "convert", "a/", "b/", "--format", "mlx(bits=4,group_size=128)", "--shard-size", "13kB"
    )
    assert "pytorch_model.bin" in result.stderr
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    others = ["model.safetensors.index.json", "pooling/config.json", "tokenizer.json"]
    assert sorted(contents("b")) == ["config.json", *shards, *others]
    archive = package.load("b")
    np.testing.assert_array_equal(archive["layer.weight"], wanted)
    assert archive["model.embed_tokens.weight"].dtype == "f16"
    assert config_of("b")["quantization"] == {"group_size": 128, "bits": 4, "mode": "affine"}
    tfmt("convert", "b/", "plain/", "--dtype", "bf16")
    assert config_of("plain") == {
        "z": 1e-05,
        "limit": [0, np.inf],
        "torch_dtype": "bfloat16",
        "ä": '"}',
    }
    tfmt("convert", "a/", "a.gguf", "--format", "q4_0")
    tfmt("diff", "a/", "a.gguf")


@pytest.mark.parametrize(
    ("method", "symmetric"), [(awq(), False), (compressed(), False), (SYMMETRIC, True)]
)
def test_gptqs_config_says_symmetric_only_if_the_zeros_are(tfmt, method, symmetric):
    make("a", method)
    tfmt("convert", "a", "b/", "--format", "gptq(version=2)")
    assert config_of("b")["quantization_config"]["sym"] is symmetric
    tfmt("diff", "a", "b")


def test_fp8_and_mxfp4_are_joined(tfmt):
    floats = package.asarray(RANDOM.standard_normal((2, 130, 256), np.float32))
    fp8, fp4 = floats[0].to("fp8_blocks"), floats.to("mxfp4_planes")
    blocks = np.asarray(fp4.plane("blocks")).reshape(2, 130, 8, 16)
    cases = {
        "fp8": (
            {"w.weight": fp8.plane("weight"), "w.weight_scale_inv": fp8.plane("weight_scale")},
            fp8,
        ),
        "mxfp4": ({"w_blocks": blocks, "w_scales": fp4.plane("scales")}, fp4),
    }
    for method, (arrays, wanted) in cases.items():
        os.mkdir(method)
        package.save(f"{method}/model.safetensors", arrays)
        config = {"quant_method": method, "weight_block_size": [128, 128]}
        Path(method, "config.json").write_text(
            json.dumps({"quantization_config": config}, indent=1)
        )
        np.testing.assert_array_equal(package.load(method)["w.weight"], wanted)
        assert "--dtype bf16" in tfmt.error(1, "convert", method, "b/")


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"quant_method": "hqq"}, "quant_method 'hqq'"),
        ({"checkpoint_format": "marlin"}, "format 'marlin'"),
        ({"quant_method": "awq"}, "'layer.qweight' is s32"),
    ],
)
def test_an_unknown_method_gives_raw_arrays_and_a_note(tfmt, change, note):
    make("a", gptq(**change))
    with pytest.warns(package.ConversionWarning, match=note):
        assert "layer.qweight" in package.load("a")
    assert note in tfmt.run("convert", "a", "b/").stderr
    assert config_of("b") == config_of("a")
    assert "raw arrays" in tfmt.run("convert", "a", "c/", "--format", "*embed*=awq").stderr
    assert not Path("c").exists()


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


def test_what_runtimes_would_not_load_is_skipped_or_warned_of(tfmt):
    tensors = {
        "wte.weight": EMBEDDING,
        "a.weight": EMBEDDING[:, :192],
        "lm_head.weight": -EMBEDDING,
    }
    package.save("a.tfmt", tensors)
    warnings = tfmt.run("convert", "a.tfmt", "b/", "--format", "compressed_tensors").stderr
    assert "multiple of 128" in warnings
    assert "cannot load an embedding" in warnings
    assert config_of("b")["quantization_config"]["ignore"] == ["a"]
    with pytest.raises(ValueError, match="multiple of 128"):
        package.save(
            "c/", {"a.weight": package.asarray(tensors["a.weight"]).to("compressed_tensors")}
        )


def test_common_slips_get_a_hint(tfmt):
    make("a", awq())
    tfmt("convert", "a", "a/first/")
    tfmt("convert", "a", "a/second/")
    assert sorted(contents("a/second")) == sorted(contents("a/first"))
    assert "end its name in /" in tfmt.error(1, "convert", "a", "a/first")
    assert "end its name in /" in tfmt.run("convert", "a", "b").stderr
    assert "use q4_k" in tfmt.error(2, "convert", "a", "b.gguf", "--format", "Q4_K_M")
    assert "--format" in tfmt.error(2, "convert", "a", "b.gguf", "--dtype", "q4_0")


def test_what_no_config_describes_is_refused(tfmt):
    make("a", awq())
    assert "one config" in tfmt.error(1, "convert", "a", "b/", "--format", "*embed*=mlx")
    assert "'.weight'" in tfmt.error(1, "convert", "a", "b/", "--rename", "layer.weight=w")
    Path("a/config.json").write_text('{"a": [1, ')
    assert "config.json" in tfmt.error(1, "inspect", "a")
    assert os.listdir() == ["a"]


@pytest.mark.parametrize("tied", [True, False])
def test_the_config_says_whether_the_embedding_is_tied(tfmt, tied):
    make("a", awq())
    Path("a/config.json").write_text(json.dumps(config_of("a") | {"tie_word_embeddings": tied}))
    assert ("is tied" in tfmt.run("convert", "a", "b/", "--format", "*embed*=awq").stderr) == tied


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


def test_a_folder_without_safetensors_says_what_to_do(tfmt):
    os.mkdir("a")
    assert "no safetensors file" in tfmt.error(1, "inspect", "a")
    Path("a/pytorch_model.bin").touch()
    assert "weights_only=True" in tfmt.error(1, "inspect", "a")
    Path("a/model-00001-of-00002.safetensors").touch()
    assert "model.safetensors.index.json" in tfmt.error(1, "inspect", "a")
