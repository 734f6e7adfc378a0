"""What a written folder's config declares, and the names and shapes that its runtime expects."""

import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from folders import config_of
from safetensors import deserialize
from safetensors.numpy import save_file

import tfmt as package

RANDOM = np.random.default_rng(0)
BLOCK = "model.layers.0"
Q, UP, DOWN = f"{BLOCK}.self_attn.q_proj", f"{BLOCK}.mlp.up_proj", f"{BLOCK}.mlp.down_proj"
LLAMA = "model.embed_tokens", Q, UP, DOWN, "lm_head"


def weights(*shape):
    return RANDOM.normal(0, 0.02, shape).astype(ml_dtypes.bfloat16)


def make(folder, modules=LLAMA, others=(), **config):
    arrays = {f"{module}.weight": weights(256, 256) for module in modules}
    arrays |= {"model.norm.weight": weights(256)} | dict(others)
    Path(folder).mkdir()
    save_file(arrays, f"{folder}/model.safetensors")
    Path(folder, "config.json").write_text(json.dumps({"model_type": "llama"} | config))
    return arrays


def arrays_of(folder):
    return dict(deserialize(Path(folder, "model.safetensors").read_bytes()))


def description_of(folder):
    return config_of(folder)["quantization_config"]


def describe(folder, **keys):
    config = config_of(folder)
    config["quantization_config"] |= keys
    Path(folder, "config.json").write_text(json.dumps(config))


def encodings_of(folder):
    tensors = package.load(folder).items()
    return {name.removesuffix(".weight"): t.format.name for name, t in tensors if t.format.encoding}


def matches(entries, module):
    """As compressed-tensors compares."""
    return any(re.match(e[3:], module) if e.startswith("re:") else e == module for e in entries)


@pytest.mark.parametrize("format", ["compressed_tensors", "gptq", "awq", "fp8_blocks"])
@pytest.mark.parametrize("glob", ["", "*.weight="])
def test_only_linear_layers_are_quantized(tfmt, format, glob):
    others = {f"{BLOCK}.mixer.A_log": weights(256, 128), f"{BLOCK}.q_norm.weight": weights(8, 128)}
    make("a", (*LLAMA, f"{BLOCK}.mlp.gate", "model.wpe"), others)
    tfmt("convert", "a", "b/", "--format", glob + format)
    assert set(encodings_of("b")) == {Q, UP, DOWN}


@pytest.mark.parametrize(
    ("rules", "wanted"),
    [
        (["mlx"], "mlx(bits=4,group_size=64,scale_dtype=bf16)"),
        (["mlx(scale_dtype=f16)"], "mlx(bits=4,group_size=64)"),
        (["mlx", "--dtype", "f16"], "mlx(bits=4,group_size=64)"),
        (["gptq(symmetric=false)"], "gptq(bits=4,group_size=128,symmetric=false,version=2)"),
        (["gptq"], "gptq(bits=4,group_size=128)"),
        (
            ["compressed_tensors"],
            "compressed_tensors(bits=4,group_size=128,scale_dtype=bf16,zero_points=none)",
        ),
        (
            ["compressed_tensors(symmetric=false)"],
            "compressed_tensors(bits=4,group_size=128,scale_dtype=bf16)",
        ),
    ],
)
def test_the_parameters_that_a_rule_leaves_out_suit_the_runtime(tfmt, rules, wanted):
    make("a")
    tfmt("convert", "a", "b/", "--format", *rules)
    assert encodings_of("b")[UP] == wanted


def test_asymmetric_codes_go_into_version_2_of_gptq(tfmt):
    make("a")
    tfmt("convert", "a", "awq/", "--format", "awq")
    tfmt("convert", "awq", "b/", "--format", "gptq")
    assert description_of("b")["checkpoint_format"] == "gptq_v2"
    tfmt("diff", "awq", "b")


@pytest.mark.parametrize(
    ("format", "scales", "shape", "declared"),
    [
        ("fp8_blocks", "weight_scale_inv", [2, 2], [128, 128]),
        ("fp8_blocks(rows=1,columns=-1)", "weight_scale", [256, 1], "channel"),
        ("fp8_blocks(rows=-1,columns=-1)", "weight_scale", [1], "tensor"),
    ],
)
def test_fp8_is_written_in_the_form_that_declares_its_scales(tfmt, format, scales, shape, declared):
    arrays = make("a")
    tfmt("convert", "a", "b/", "--format", format)
    assert arrays_of("b")[f"{UP}.weight"]["dtype"] == "F8_E4M3"
    assert arrays_of("b")[f"{UP}.{scales}"]["shape"] == shape
    description = description_of("b")
    if "config_groups" in description:
        assert description["config_groups"]["group_0"]["weights"]["strategy"] == declared
    else:
        assert description["weight_block_size"] == declared
    wanted = package.asarray(arrays[f"{UP}.weight"]).to(format)
    np.testing.assert_array_equal(package.load("b")[f"{UP}.weight"], wanted)


def test_fp8_that_would_be_misread_is_not_written(tfmt):
    make("a", others={f"{BLOCK}.odd_proj.weight": weights(192, 256)})
    tfmt("convert", "a", "b/", "--format", "fp8_blocks")
    assert set(encodings_of("b")) == {Q, UP, DOWN}
    columns = "fp8_blocks(rows=-1,columns=1)"
    assert "no config describes" in tfmt.error(1, "convert", "a", "c/", "--format", columns)


@pytest.mark.parametrize("glob", ["language*_proj.weight", "vision*_proj.weight", "*.1.*.weight"])
def test_targets_survive_a_changed_prefix(tfmt, glob):
    prefixes = {
        "language_model.model.layers": "model.language_model.layers",
        "vision_tower.vision_model.encoder.layers": "model.vision_tower.layers",
    }
    ends = [f"{block}.{layer}" for block in (0, 1, 11) for layer in ("q_proj", "up_proj", "fc")]
    loaded = {f"{old}.{end}": f"{new}.{end}" for old, new in prefixes.items() for end in ends}
    make("a", loaded)
    tfmt("convert", "a", "b/", "--format", f"{glob}=compressed_tensors")
    description, quantized = description_of("b"), encodings_of("b")
    targets = description["config_groups"]["group_0"]["targets"]
    for stored, module in loaded.items():
        is_target = "Linear" in targets or matches(targets, module)
        assert (is_target and not matches(description["ignore"], module)) == (stored in quantized)


def test_experts_have_one_format(tfmt):
    experts = [f"{BLOCK}.mlp.experts.{number}.up_proj" for number in range(2)]
    make("a", (Q, *experts))
    for format in ("compressed_tensors", "mlx"):
        error = tfmt.error(1, "convert", "a", "b/", "--format", f"*.experts.0.*={format}")
        assert "in one format" in error


def test_a_part_of_the_layers_is_refused_where_transformers_renames_them(tfmt):
    layers = [f"transformer.h.0.mlp.{name}" for name in ("c_fc_0", "c_fc_1", "c_proj")]
    make("a", layers, model_type="exaone")
    error = tfmt.error(1, "convert", "a", "b/", "--format", "*_proj.weight=compressed_tensors")
    assert "renames the layers" in error
    assert not Path("b").exists()
    tfmt("convert", "a", "b/", "--format", "compressed_tensors")
    assert sorted(encodings_of("b")) == layers
    tfmt("convert", "b", "plain/", "--dtype", "bf16")


def test_a_model_with_layers_that_no_config_can_name_is_refused(tfmt):
    make("a", model_type="mistral_large4")
    assert "stay plain" in tfmt.error(1, "convert", "a", "b/", "--format", "compressed_tensors")


def test_a_mix_of_gptq_is_written_again_but_not_made_unasked(tfmt):
    make("a")
    rules = "--format", "gptq", "--format", "*down_proj*=gptq(bits=8,group_size=64)"
    assert "--allow unloadable" in tfmt.error(1, "convert", "a", "b/", *rules)
    tfmt("convert", "a", "b/", *rules, "--allow", "unloadable")
    dynamic = {r"+:(.*\.)?down_proj$": {"bits": 8, "group_size": 64}}
    assert description_of("b")["dynamic"] == dynamic
    describe("b", damp_percent=0.05)
    tfmt("convert", "b", "c/")
    assert config_of("c") == config_of("b")
    tfmt("convert", "b", "b.tfmt")
    tfmt("convert", "b.tfmt", "d/")
    assert description_of("d")["dynamic"] == dynamic
    assert arrays_of("b") == arrays_of("c") == arrays_of("d")


@pytest.mark.parametrize(
    "formats",
    [
        ("compressed_tensors", "fp8_blocks(rows=1,columns=-1)"),
        ("fp8_blocks", "fp8_blocks(rows=64,columns=64)"),
        ("mxfp4_planes", "compressed_tensors(bits=8)"),
        ("mlx", "mxfp4_planes"),
    ],
)
def test_other_mixes_are_written_and_written_again(tfmt, formats):
    make("a")
    tfmt("convert", "a", "b/", "--format", formats[0], "--format", f"*down_proj*={formats[1]}")
    found = encodings_of("b")
    assert found[UP] != found[DOWN]
    tfmt("convert", "b", "b.tfmt")
    tfmt("convert", "b.tfmt", "c/")
    assert description_of("c") == description_of("b")
    assert arrays_of("c") == arrays_of("b")


@pytest.mark.parametrize(
    ("format", "key"), [("compressed_tensors", "ignore"), ("awq", "modules_to_not_convert")]
)
@pytest.mark.parametrize("form", ["{}", "re:.*{}$"])
def test_a_renamed_layer_has_its_new_name_in_the_config(tfmt, format, key, form):
    make("a")
    tfmt("convert", "a", "b/", "--format", format)
    describe("b", **{key: [form.format("lm_head")]})
    tfmt("convert", "b", "c/", "--rename", "lm_head.weight=output.weight")
    assert description_of("c") == description_of("b") | {key: ["output"]}


@pytest.mark.parametrize("format", ["compressed_tensors", "gptq", "mlx"])
def test_a_renamed_quantized_layer_keeps_its_place_in_the_config(tfmt, format):
    make("a")
    others = "--format", f"*q_proj*={format}(bits=8)", "--allow", "unloadable"
    tfmt("convert", "a", "b/", "--format", f"*up_proj*={format}", *others)
    for old in (Q, UP):
        new = f"{BLOCK}.other"
        tfmt("convert", "b", f"{old}/", "--rename", f"{old}.weight={new}.weight")
        assert encodings_of(old)[new] == encodings_of("b")[old]
        assert old.rpartition(".")[2] not in json.dumps(config_of(old))


def test_decoding_some_layers_keeps_what_the_config_says_of_the_others(tfmt):
    make("a")
    tfmt("convert", "a", "b/", "--format", "fp8_blocks")
    describe("b", activation_scheme="static")
    scales = {f"{module}.input_scale": np.ones((), "f4") for module in (Q, UP, DOWN)}
    stored = dict(package.load("b/model.safetensors"))
    package.save("static.safetensors", stored | scales)
    Path("static.safetensors").replace("b/model.safetensors")
    tfmt("convert", "b", "c/", "--dtype", "*up_proj.weight=bf16")
    assert description_of("c")["activation_scheme"] == "static"
    assert UP in description_of("c")["modules_to_not_convert"]
    assert {name for name in arrays_of("c") if name in scales} == set(scales) - {
        f"{UP}.input_scale"
    }
    tfmt("convert", "b", "d/", "--dtype", "bf16")
    assert set(arrays_of("d")) == set(arrays_of("a"))
    assert "quantization_config" not in config_of("d")


def test_the_dtype_of_each_tower_follows_a_cast(tfmt):
    make("a", dtype="bfloat16", text_config={"dtype": "bfloat16"}, vision_config={"dtype": None})
    tfmt("convert", "a", "b/", "--dtype", "f16")
    config = config_of("b")
    assert config["dtype"] == config["text_config"]["dtype"] == "float16"
    assert config["vision_config"] == {"dtype": None}


@pytest.mark.parametrize(
    ("config", "kept"),
    [
        ({}, {DOWN}),
        ({"model_type": "qwen2"}, {Q, DOWN}),
        ({"mlp_bias": True}, {UP, DOWN}),
    ],
)
def test_mlx_gets_no_bias_of_zeros_that_the_model_lacks(tfmt, config, kept):
    biases = {f"{module}.bias": np.full(256, module == DOWN, "f2") for module in (Q, UP, DOWN)}
    make("a", others=biases, **config)
    tfmt("convert", "a", "b/", "--format", "gptq")
    tfmt("convert", "b", "c/", "--format", "mlx(group_size=128)")
    assert {name[:-5] for name in arrays_of("c") if name.endswith(".bias")} == kept


def test_experts_are_stacked_for_mlx_and_taken_apart_again(tfmt):
    experts = [f"{BLOCK}.mlp.experts.{number}.up_proj" for number in range(12)]
    arrays = make("a", experts, model_type="qwen3_moe")
    tfmt("convert", "a", "b/", "--format", "mlx(scale_dtype=f16)")
    assert arrays_of("b")[f"{BLOCK}.mlp.switch_mlp.up_proj.scales"]["shape"] == [12, 256, 4]
    tfmt("convert", "b", "c/", "--dtype", "f32")
    decoded = package.load("c")
    assert set(decoded) == set(arrays)
    for name in (f"{module}.weight" for module in experts):
        np.testing.assert_array_equal(decoded[name], package.asarray(arrays[name]).to("mlx"))


def test_gpt2s_layers_are_transposed_on_the_way_in_and_out(tfmt):
    name = "h.0.attn.c_attn.weight"
    arrays = make("a", ("wte",), {name: weights(128, 384)}, model_type="gpt2")
    wanted = np.asarray(package.asarray(arrays[name].T).to("gptq"))
    tfmt("convert", "a", "b/", "--format", "gptq")
    np.testing.assert_array_equal(package.load("b")[name], wanted)
    tfmt("convert", "b", "c/", "--dtype", "f32")
    np.testing.assert_array_equal(package.load("c")[name], wanted.T)
    assert "Conv1D" in tfmt.error(1, "convert", "a", "d/", "--format", "compressed_tensors")


def test_gpt_oss_is_copied_and_decoded_as_transformers_has_it(tfmt):
    stem = f"{BLOCK}.mlp.experts.gate_up_proj"
    stored = {
        f"{stem}_blocks": RANDOM.integers(0, 256, (2, 8, 3, 16), "u1"),
        f"{stem}_scales": RANDOM.integers(120, 130, (2, 8, 3), "u1"),
        f"{stem}_bias": weights(2, 8),
    }
    make("a", (Q,), stored, model_type="gpt_oss", quantization_config={"quant_method": "mxfp4"})
    tfmt("convert", "a", "b/")
    tfmt("convert", "a", "a.tfmt")
    tfmt("convert", "a.tfmt", "c/")
    assert arrays_of("a") == arrays_of("b") == arrays_of("c")
    tfmt("convert", "a", "d/", "--dtype", "bf16")
    package.save("e/", package.load("a", dtype="bf16"))
    wanted = np.asarray(package.load("a")[f"{stem}.weight"]).swapaxes(1, 2)
    for folder in "de":
        np.testing.assert_array_equal(np.asarray(package.load(folder)[stem], "f4"), wanted)


@pytest.mark.parametrize(
    ("model_type", "format", "ends", "axes"),
    [
        ("llama4", "compressed_tensors", ("experts.gate_up_proj", "experts.down_proj"), (0, 2, 1)),
        ("llama4", "mlx", ("experts.gate_up_proj", "experts.down_proj"), (0, 2, 1)),
        ("qwen3_5_moe", "mlx", ("experts.gate_up_proj", "experts.down_proj"), (0, 1, 2)),
        ("granitemoe", "mlx", ("input_linear.weight", "output_linear.weight"), (0, 1, 2)),
    ],
)
def test_fused_experts_are_split_and_fused_again(tfmt, model_type, format, ends, axes):
    names = [f"{BLOCK}.moe.{end}" for end in ends]
    experts = dict(zip(names, (weights(3, 256, 384), weights(3, 384, 128)), strict=True))
    stored = {name: x.transpose(axes).copy() for name, x in experts.items()}
    arrays = make("a", (Q,), stored, model_type=model_type)
    format += "(scale_dtype=f32)"
    tfmt("convert", "a", "b/", "--format", format)
    assert not set(names) & set(package.load("b"))
    tfmt("convert", "b", "c/", "--dtype", "f32")
    assert set(package.load("c")) == set(arrays)
    for name, values in experts.items():
        wanted = np.asarray(package.asarray(values).to(format))
        np.testing.assert_array_equal(package.load("c")[name], wanted.transpose(axes))


def test_awq_gets_activation_scales_of_one_and_loses_them_again(tfmt):
    arrays = make("a", (Q, f"{BLOCK}.mlp.dense_h_to_4h"), model_type="gpt_neox")
    tfmt("convert", "a", "b/", "--format", "awq")
    scales = np.asarray(package.load("b")[f"{BLOCK}.mlp.act.scales"], "f4")
    np.testing.assert_array_equal(scales, np.ones(256))
    tfmt("convert", "b", "c/", "--dtype", "bf16")
    assert set(arrays_of("c")) == set(arrays)
