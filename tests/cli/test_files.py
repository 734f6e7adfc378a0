import contextlib
import json
import os
import pty
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xxhash
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.usefixtures("model")


def assert_same_model(path, arrays):
    loaded = load_file(path)
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert (loaded[name].dtype, loaded[name].shape) == (array.dtype, array.shape)
        assert loaded[name].tobytes() == array.tobytes()


def test_a_packed_model_comes_back_bit_identical(tfmt, model):
    assert "rank 4, assumed" in tfmt("pack", "model.safetensors", "p.tfmt", "--for", "onednn")
    assert tfmt.tensors("p.tfmt")["conv2.weight"]["format"] in ("OIhw8i8o", "OIhw16i16o")
    assert tfmt.json("verify", "p.tfmt")["ok"]
    assert tfmt.json("diff", "model.safetensors", "p.tfmt")["equal"]
    tfmt("convert", "p.tfmt", "back.safetensors")
    assert_same_model("back.safetensors", model)
    with safe_open("back.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt"}


def test_pack_takes_exact_problems(tfmt):
    tfmt("convert", "model.safetensors", "q.tfmt", "--dtype", "conv2.weight=s8(axis=0)")
    notes = tfmt.json(
        *("pack", "q.tfmt", "p.tfmt", "--for", "onednn"),
        *("--op", "conv1.*=conv(size=224x224,stride=2,padding=3)"),
        *("--op", "conv2.weight=conv(size=14,source=s8)", "--op", "fc.*=matmul(rows=128)"),
    )["targets"][0]["notes"]
    assert all("stated" in note and "ref" not in note for note in notes), notes
    tfmt("diff", "q.tfmt", "p.tfmt")
    pack = ("pack", "q.tfmt", "p.tfmt", "--for")
    assert "rank 3 to 5" in tfmt.error(1, *pack, "onednn", "--op", "fc.weight=conv")
    assert "did you mean 'stride'" in tfmt.error(2, *pack, "onednn", "--op", "*=conv(strid=1)")
    assert "has no ISA" in tfmt.error(2, *pack, "onednn:neon")


def test_pack_refuses_an_isa_that_the_cpu_lacks(tfmt):
    pack = ("pack", "model.safetensors", "p.tfmt", "--for")
    assert "on sse41" in tfmt(*pack, "onednn:sse41")
    if "amx_tile" not in Path("/proc/cpuinfo").read_text():
        assert "lacks" in tfmt.error(1, *pack, "onednn:avx512_core_amx")


def test_the_payload_lies_where_and_as_inspect_says(tfmt, model):
    tfmt("convert", "model.safetensors", "m.tfmt", "--format", "OIhw8i8o", "--dtype", "float16")
    tensors = tfmt.tensors("m.tfmt")
    assert (tensors["steps"]["dtype"], tensors["fc.weight"]["format"]) == ("s64", "strided")
    conv = tensors["conv2.weight"]
    stored = np.fromfile("m.tfmt", np.float16, conv["size_bytes"] // 2, offset=conv["offset"])
    padded = np.pad(model["conv2.weight"], [(0, 0), (0, 4), (0, 0), (0, 0)]).astype(np.float16)
    blocked = padded.reshape(3, 8, 3, 8, 3, 3).transpose(0, 2, 4, 5, 3, 1)
    assert stored.tobytes() == blocked.tobytes()


def test_a_glob_beats_a_bare_rule(tfmt):
    image = "image2d(axis=1,pitch_bytes=64)"
    rules = ["--format", f"conv1.*={image}", "--format", "hwio"]
    tfmt("convert", *rules, "model.safetensors", "m.tfmt")
    formats = {name: tensor["format"] for name, tensor in tfmt.tensors("m.tfmt").items()}
    assert (formats["conv1.weight"], formats["conv2.weight"]) == (image, "hwio")


@pytest.mark.parametrize(
    ("dtype", "step"),
    [("s8()", 0.04), ("s8(axis=0)", 0.04), ("u4(group_size=32,scale=asymmetric)", 0.6)],
)
def test_quantizing_loses_half_a_step(tfmt, model, dtype, step):
    tfmt("convert", "model.safetensors", "q.tfmt", "--dtype", dtype)
    assert tfmt.tensors("q.tfmt")["fc.weight"]["quantized"]
    assert "--dtype" in tfmt.error(1, "convert", "q.tfmt", "back.safetensors")
    assert "lose its scales" in tfmt.error(1, "convert", "q.tfmt", "q.tfmt", "--dtype", "s16")
    tfmt("convert", "q.tfmt", "back.safetensors", "--dtype", "f32")
    assert 0 < abs(load_file("back.safetensors")["fc.weight"] - model["fc.weight"]).max() < step / 2


def test_sizes_count_scales_and_large_padding_is_pointed_out(tfmt, model):
    tfmt("convert", "model.safetensors", "q.tfmt", "--dtype", "s8(group_size=10)")
    stored = tfmt.tensors("q.tfmt")["conv2.weight"]
    assert stored["total_bytes"] == stored["size_bytes"] + 24 * 2 * 3 * 3 * 4
    assert "the largest error is" in tfmt.error(1, "diff", "model.safetensors", "q.tfmt")
    for blocks, noted in (("OIhw64i64o", True), ("OIhw4i4o", False)):
        result = tfmt.run("convert", "model.safetensors", "p.tfmt", "--format", blocks)
        assert (result.returncode, "more than doubles" in result.stderr) == (0, noted)


def test_near_misses_get_a_suggestion(tfmt, model):
    files = ("model.safetensors", "m.tfmt")
    assert "mean 's8'" in tfmt.error(2, "convert", *files, "--dtype", "i8")
    assert "mean 'group_size'" in tfmt.error(2, "convert", *files, "--dtype", "s4(group=32)")
    assert "mean '--for'" in tfmt.error(2, "pack", *files, "--fro", "onednn")
    assert "mean 'avx512_" in tfmt.error(2, "pack", *files, "--for", "onednn:avx512")


def test_diff_says_what_differs(tfmt, model):
    model["conv2.weight"][17, 3, 2, 1] += 5
    model["conv2.weight"][0, 0, 0, 0] += 1
    model["fc.weight"] = model["fc.weight"].reshape(130, 70)
    model["conv2.bias"] = model["conv2.bias"].astype(np.float64)
    model["new"] = model.pop("steps")
    save_file(model, "other.safetensors")
    result = tfmt.run("diff", "model.safetensors", "other.safetensors", "--json")
    assert result.returncode == 1
    found = {each["name"]: each for each in json.loads(result.stdout)["differences"]}
    assert {name: each["reason"] for name, each in found.items()} == {
        "conv2.weight": "values",
        "fc.weight": "shape",
        "conv2.bias": "dtype",
        "steps": "only_in_a",
        "new": "only_in_b",
    }
    assert found["conv2.weight"]["index"] == [17, 3, 2, 1]
    assert found["conv2.weight"]["max_error"] == pytest.approx(5)


def test_failures_leave_the_old_output(tfmt):
    tfmt("convert", "model.safetensors", "good.tfmt")
    damaged = bytearray(Path("good.tfmt").read_bytes())
    damaged[tfmt.tensors("good.tfmt")["fc.weight"]["offset"]] ^= 1
    Path("damaged.tfmt").write_bytes(damaged)
    Path("out.tfmt").write_text("old")
    before = sorted(os.listdir())

    def convert(status, source, *rules, **options):
        return tfmt.error(status, "convert", source, "out.tfmt", *rules, **options)

    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "No such file" in convert(1, "none.tfmt")
    assert "'fc.weight': it is damaged" in convert(1, "damaged.tfmt")
    assert "has rank 4" in convert(1, "good.tfmt", "--format", "fc.*=nhwc")
    assert "matches no tensor" in convert(1, "good.tfmt", "--format", "ncdhw")
    assert "did you mean 'fc.weight'" in convert(1, "good.tfmt", "--dtype", "fc.wieght=f16")
    assert "did you mean" in convert(2, "good.tfmt", "--format", "nhcw16")
    assert "cannot write" in convert(1, "good.tfmt", preexec_fn=full_disk)
    assert "damaged" in tfmt.error(1, "verify", "damaged.tfmt")
    assert Path("out.tfmt").read_text() == "old"
    assert sorted(os.listdir()) == before


def test_a_file_can_be_converted_onto_itself(tfmt, model):
    tfmt("convert", "model.safetensors", "model.safetensors")
    assert_same_model("model.safetensors", model)


def test_names_stay_text(tfmt):
    name = 'a"\\\x1b[2J\n[0]=é'
    save_file({name: np.ones(2, np.float32)}, "odd.safetensors", metadata={name: name})
    tfmt("convert", "odd.safetensors", "odd.tfmt", "--dtype", f"{name}=f16")
    assert tfmt.tensors("odd.tfmt")[name]["dtype"] == "f16"
    assert tfmt.json("inspect", "odd.tfmt")["metadata"] == {name: name}
    assert "\x1b" not in tfmt("inspect", "odd.tfmt")


def test_progress_shows_only_on_a_terminal(tfmt):
    arguments = ["convert", "model.safetensors", "m.tfmt"]
    assert tfmt.run(*arguments).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run([tfmt.path, *arguments], stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert b"converting [" in shown


def test_variants_add_up_and_hash_alike(tfmt):
    def formats(file):
        return [each["format"] for each in tfmt.tensors(file)["conv2.weight"]["variants"]]

    both = ("--for", "onednn:sse41", "--for", "onednn", "--op", "conv2.w*=conv(size=14)")
    targets = tfmt.json("pack", "model.safetensors", "p.tfmt", *both)["targets"]
    assert targets[0]["platform"].endswith("sse41")
    assert targets[1]["platform"] != targets[0]["platform"]
    tfmt("convert", "model.safetensors", "v.tfmt", "--format", "hwio", "--variant", "nChw4c")
    assert formats("v.tfmt") == ["hwio", "nChw4c"]
    tfmt("pack", "v.tfmt", "v.tfmt", "--for", "onednn", "--add")
    assert formats("v.tfmt") in [["hwio", "nChw4c", f] for f in ("OIhw8i8o", "OIhw16i16o")]
    files = ("model.safetensors", "p.tfmt", "v.tfmt")
    hashes = [{n: t["content_hash"] for n, t in tfmt.tensors(f, "--hash").items()} for f in files]
    assert hashes[0] == hashes[1] == hashes[2]
    assert len(set(hashes[0].values())) == len(hashes[0])


def test_only_leaves_bare_dtype_rules_to_floats(tfmt, model):
    tfmt("convert", "model.safetensors", "a.tfmt", "--only", "fc.*", "--dtype", "f16")
    assert {name: t["dtype"] for name, t in tfmt.tensors("a.tfmt").items()} == {"fc.weight": "f16"}
    arguments = ("convert", "model.safetensors", "b.tfmt", "--only", "steps", "--dtype", "f16")
    assert "matches no tensor" in tfmt.error(1, *arguments)


def test_no_map_maps_neither_the_input_nor_the_output(tfmt, model):
    Path("spy.c").write_text(
        "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdlib.h>\n"
        "void* mmap(void* a, size_t n, int p, int f, int fd, long o) {\n"
        "  if (fd >= 0) exit(9);\n"
        '  return ((typeof(&mmap))dlsym(RTLD_NEXT, "mmap"))(a, n, p, f, fd, o);\n}\n'
    )
    subprocess.run(["cc", "-shared", "-fPIC", "spy.c", "-o", "spy.so"], check=True)
    spied = {"env": {**os.environ, "LD_PRELOAD": "./spy.so"}}
    arguments = ("convert", "model.safetensors", "a.tfmt")
    assert tfmt.run(*arguments, **spied).returncode == 9
    assert tfmt.run(*arguments, "--no-map", **spied).returncode == 0


def test_a_leftover_manifest_never_takes_live_shards_with_it(tfmt, model):
    tfmt("convert", "model.safetensors", "a.tfmt", "--shard-size", "64KiB")
    slot = f".tfmt-{xxhash.xxh3_64_hexdigest(b'a.tfmt')}-0.tmp"
    Path(slot).write_bytes(Path("a.tfmt").read_bytes())
    tfmt.error(2, "convert", "model.safetensors", "a.tfmt", "--shard-size", "nonsense")
    tfmt.error(1, "pack", "model.safetensors", "a.tfmt", "--for", "onednn", "--op", "none=none")
    assert not Path(slot).exists()
    tfmt("diff", "model.safetensors", "a.tfmt")
