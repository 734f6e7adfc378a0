"""A loss that the user did not name is an error, and nothing changes."""

import os
import re
from pathlib import Path
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tfmt as package

pytestmark = pytest.mark.usefixtures("tfmt")
NORMAL = np.random.default_rng(0).standard_normal((64, 512), np.float32)
PANEL = package.register_encoding(
    "panel_with_bias",
    """tile 8x* 32; field bias f32 @0 n(8:32)
       tile 8x32 272; field s f16 @0 n(8:16); field q s8 @128 n(8:256) k(32:8); code q; scale s""",
)


def write(form, **allow):
    with package.ArchiveWriter("b.tfmt", **allow) as writer:
        writer.add("w", package.load("a.tfmt")["w"], **form)


def read_into(form, **allow):
    out = package.zeros(NORMAL.shape, form.get("dtype", "f32"), form.get("format", "strided"))
    package.load("a.tfmt", **allow).read_into("w", out)


# Each gives the tensor "w" of a.tfmt a dtype or a format.
WAYS = {
    "convert": lambda form, **allow: package.convert("a.tfmt", "b.tfmt", **form, **allow),
    "load": lambda form, **allow: package.load("a.tfmt", **form, **allow)["w"],
    "slice": lambda form, **allow: package.load("a.tfmt", **form, **allow).get_slice("w")[:8],
    "read": lambda form, **allow: package.load("a.tfmt", **allow).read("w", **form),
    "read_into": read_into,
    "save": lambda form, **allow: package.save(
        "b.tfmt", dict(package.load("a.tfmt")), **form, **allow
    ),
    "save_archive": lambda form, **allow: package.save(
        "b.tfmt", package.load("a.tfmt"), **form, **allow
    ),
    "add": write,
}


def assert_needs(kind, call, *arguments):
    with pytest.raises(ValueError, match=f"--allow {kind}$"):
        call(*arguments)
    assert os.listdir() == ["a.tfmt"]
    call(*arguments, allow=kind)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    ("size", "form"),
    [
        (0.1, {"dtype": "s8"}),
        (70000, {"dtype": "f16"}),
        (1e-7, {"dtype": "f16"}),
        (0.002, {"dtype": "f8e4m3"}),
        (0.002, {"format": "nvfp4"}),
        (1e-5, {"format": "q6_k"}),
        (1e-6, {"format": "q4_k"}),
        (1e-6, {"format": "q8_0"}),
        (1e-8, {"format": "mlx"}),
    ],
    ids=str,
)
def test_values_that_would_be_destroyed_are_refused(way, size, form):
    package.save("a.tfmt", {"w": NORMAL * np.float32(size)})
    assert_needs("values", way, form)


@pytest.mark.parametrize("format", ["nvfp4", "q2_k", "q6_k", "q8_0", "mxfp4", "nf4", "fp8_blocks"])
def test_ordinary_weights_and_dead_rows_are_no_loss(format):
    weights = NORMAL * np.float32(0.02)
    weights[:56] *= np.float32(1e-9)
    package.save("a.tfmt", {"w": weights, "zeros": 0 * weights}, format=format)
    assert package.load("a.tfmt")["w"].format.kind == format


def test_scales_of_a_dtype_rule_must_not_underflow():
    package.save("a.tfmt", {"w": NORMAL * np.float32(1e-8)})
    for way in ("load", "convert"):
        assert_needs("values", WAYS[way], {"dtype": "s8(axis=0,scale_dtype=f16)"})
    package.convert("a.tfmt", "b.tfmt", dtype="s8(axis=0)")


def panel(bias):
    tensor = package.asarray(NORMAL).to(PANEL)
    tensor.set_field("bias", bias)
    return tensor


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_decoding_does_not_drop_a_carried_field(way):
    package.save("a.tfmt", {"w": panel(1000)})
    assert_needs("attributes", way, {"dtype": "f32"})
    package.save("a.tfmt", {"w": panel(0)})
    way({"dtype": "f32"})


def test_requantizing_does_not_drop_a_carried_field():
    package.save("a.tfmt", {"w": panel(3)})
    assert_needs("attributes", WAYS["convert"], {"format": "q4_0", "requantize": True})


def test_carried_fields_count_in_a_comparison():
    for name, tensor in {"a": panel(0), "b": panel(1000), "c": panel(0).astype("f32")}.items():
        package.save(f"{name}.tfmt", {"w": tensor})
    for other in ("a.tfmt", "c.tfmt"):
        (found,) = package.diff(other, "b.tfmt", tolerance=0.5).differences
        assert found.text.startswith("field bias")
        assert found.max_error == 1000
    assert package.diff("a.tfmt", "c.tfmt").equal


def test_saving_does_not_drop_axis_names():
    def add(**allow):
        with package.ArchiveWriter("b.npz", **allow) as writer:
            writer.add("w", named)

    named = package.asarray(NORMAL).with_axis_names("OI")
    package.save("a.tfmt", {"w": named})
    for call in (add, lambda **allow: package.save("b.npz", {"w": named}, **allow)):
        assert_needs("attributes", call)
        os.remove("b.npz")


@pytest.mark.parametrize("file", ["m.tfmt", "m.safetensors", "m.gguf"])
@pytest.mark.parametrize(
    "call",
    [
        lambda file, **more: package.convert(file, file, dtype="f16", **more),
        lambda file, **more: package.convert(file, f"./{file}", exclude="b", **more),
        lambda file, **more: package.convert(file, file, metadata={}, **more),
        lambda file, **more: package.save(file, package.load(file), dtype="f16", **more),
        lambda file, **more: package.save(file, package.load(file, dtype="f16"), **more),
        lambda file, **more: package.save(file, package.load(file, map=False), only="a", **more),
        lambda file, **more: package.save(
            file, {n: np.asarray(t) for n, t in package.load(file).items()}, dtype="f16", **more
        ),
        lambda file, **more: package.save(
            file, MappingProxyType(dict(package.load(file))), dtype="f16", **more
        ),
    ],
)
def test_the_only_copy_is_not_replaced_by_a_lossy_one(file, call):
    package.save(file, {"a": NORMAL, "b": -NORMAL}, {"epoch": "3"})
    before = Path(file).read_bytes()
    with pytest.raises(ValueError, match="--allow overwrite"):
        call(file)
    assert Path(file).read_bytes() == before
    call(file, allow=["overwrite"])
    assert Path(file).read_bytes() != before
    assert os.listdir() == [file]


def test_an_exact_change_in_place_needs_no_flag():
    package.save("m.tfmt", {"w": NORMAL}, {"epoch": "3", "old": ""}, format="q4_0")
    package.convert("m.tfmt", "m.tfmt", format="q4_0_8x8", rename="w=v", unset="old")
    package.save("m.tfmt", package.load("m.tfmt"))
    assert package.load("m.tfmt").metadata == {"epoch": "3"}
    package.save("m.tfmt", {"w": NORMAL}, dtype="f16")


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_f32_among_narrower_weights_stays(tfmt, narrow):
    bias = np.linspace(6.8, 7.1, 64, dtype="f4")
    package.save("a.safetensors", {"w": NORMAL.astype(narrow), "router.bias": bias})
    result = tfmt.run("convert", "a.safetensors", "b.tfmt", "--dtype", "bf16")
    assert "'router.bias' stays f32, because" in result.stderr
    assert np.array_equal(package.load("b.tfmt")["router.bias"], bias)
    with pytest.warns(package.ConversionWarning, match="stays f32"):
        assert package.load("a.safetensors", dtype="bf16")["router.bias"].dtype == "f32"
    tfmt("convert", "a.safetensors", "b.tfmt", "--dtype", "*=bf16")
    assert {each["dtype"] for each in tfmt.tensors("b.tfmt").values()} == {"bf16"}


@pytest.mark.parametrize("name", ["wte.weight", "backbone.embeddings.weight", "token_embd.weight"])
@pytest.mark.parametrize(
    ("flag", "rule"), [("--format", "q4_0"), ("--format", "mlx"), ("--dtype", "s4(group_size=32)")]
)
def test_a_bare_rule_gives_a_tied_embedding_8_bits(tfmt, name, flag, rule):
    def bits(*rules):
        tfmt("convert", "a.safetensors", "b.tfmt", *rules)
        return {name: int(t["bits_per_weight"]) // 4 for name, t in tfmt.tensors("b.tfmt").items()}

    save_file({name: NORMAL, "up.weight": -NORMAL}, "a.safetensors")
    assert bits(flag, rule) == {name: 2, "up.weight": 1}
    assert bits(flag, f"*={rule}") == {name: 1, "up.weight": 1}
    assert "can ruin" in tfmt.run("convert", "a.safetensors", "b.tfmt", flag, f"*={rule}").stderr
    assert not tfmt.run("convert", "a.safetensors", "b.tfmt", flag, f"{name}={rule}").stderr
    save_file({name: NORMAL, "lm_head.weight": -NORMAL}, "a.safetensors")
    assert bits(flag, rule) == {name: 1, "lm_head.weight": 1}


def test_a_bare_dtype_loads_a_file_of_token_ids_as_it_is():
    np.save("ids.npy", np.arange(5000))
    assert package.load("ids.npy", dtype="bf16")["ids"].dtype == "s64"


@pytest.mark.usefixtures("onnx_model")
@pytest.mark.parametrize(
    ("rules", "error"),
    [
        (["--dtype", "f16"], 1e-3),
        (["--dtype", "s8(axis=0)"], 2e-2),
        (["--format", "nhwc", "--rename", "w*=a b*"], 1e-5),
    ],
)
def test_a_graphs_text_follows_its_constants(tfmt, rules, error):
    def scores(file):
        return np.asarray(package.graph.Model(file).run(np.load("image.npy"))["scores"])

    tfmt("optimize", "model.onnx", "a.tfmt")
    tfmt("convert", "a.tfmt", "b.tfmt", *rules)
    archive = package.load("b.tfmt")
    text = bytes(archive.read_bytes("tfmt.graph")).decode()
    declared = re.findall(r'^constant %"?(.*?)"?: (\w+)\[.*\] (.*)$', text, re.M)
    assert declared == [(n, t.dtype, t.format) for n, t in archive.items() if n != "tfmt.graph"]
    before, after = scores("a.tfmt"), scores("b.tfmt")
    assert np.linalg.norm(after - before) < error * np.linalg.norm(before)
    assert "--allow unloadable" in tfmt.error(1, "convert", "a.tfmt", "c.tfmt", "--exclude", "w*")


def test_an_unknown_kind_of_loss_gets_a_suggestion(tfmt, model):
    arguments = ("convert", "model.safetensors", "a.tfmt", "--allow", "overwrit")
    assert "did you mean 'overwrite'" in tfmt.error(2, *arguments)


def test_a_quantized_copy_does_not_replace_its_original(tfmt):
    os.mkdir("original")
    Path("original/config.json").write_text('{"model_type": "llama"}')
    package.save("original/", {"up.weight": NORMAL})
    for _ in range(2):
        tfmt("convert", "original", "small/", "--format", "mlx")
    assert "--allow overwrite" in tfmt.error(1, "convert", "small", "original/")
    assert np.array_equal(package.load("original")["up.weight"], NORMAL)
