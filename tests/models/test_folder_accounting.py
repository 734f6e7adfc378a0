"""An input is decoded only if all that it holds is understood. Otherwise it stays raw."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from folders import METHODS, RANDOM, SYMMETRIC, ZEROS, config_of, gptq, make, save_model
from ml_dtypes import float8_e4m3fn
from raw_checks import assert_decodes, assert_raw
from safetensors.numpy import load_file, save_file

import tfmt as package


def changed(method, arrays=None, /, **keys):
    own, config, wanted = METHODS[method]
    return own | (arrays or {}), config | keys, wanted


def edit_config(folder, edit):
    config = config_of(folder)
    edit(config)
    Path(folder, "config.json").write_text(json.dumps(config))


def group(**weights):
    return {"g": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 128, **weights}}}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [True, None, {"a": 1}])
def test_an_unknown_key_leaves_the_folder_raw(tfmt, method, value):
    make("a", changed(method, hadamard=value))
    assert_raw(tfmt, "a", "'hadamard'")


@pytest.mark.parametrize(
    ("method", "keys", "why"),
    [
        ("compressed", {"config_groups": group(twist=1)}, "'twist'"),
        ("compressed", {"config_groups": {"g": group()["g"] | {"twist": 1}}}, "'twist'"),
        ("compressed", {"kv_cache_scheme": {"num_bits": 8, "twist": 1}}, "'twist'"),
        ("compressed", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        ("compressed", {"transform_config": {"config_groups": {}}}, "transform"),
        ("compressed", {"format": "marlin-24"}, "marlin-24"),
        ("compressed", {"config_groups": group(group_size=64)}, "weight_scale"),
        ("compressed", {"config_groups": group(symmetric=True)}, "zero points"),
        ("compressed", {"config_groups": group(type="float")}, "floats of 4 bits"),
        ("gptq", {"dynamic": {"+:.*": {"bits": 4, "twist": 1}}}, "'twist'"),
        ("gptq", {"rotation": "hadamard"}, "rotation"),
        ("gptq", {"pack_dtype": "int16"}, "pack_dtype"),
        ("gptq", {"group_size": 64}, "contradicts"),
        ("gptq", {"group_size": -1}, "contradicts"),
        ("gptq", {"bits": 8}, "contradicts"),
        ("gptq", {"format": "gptq", "checkpoint_format": "gptq_v2"}, "disagree"),
        ("awq", {"group_size": 32}, "contradicts"),
        ("mlx", {"layer": {"bits": 4, "group_size": 128, "twist": 1}}, "'twist'"),
        ("mlx", {"layer": {"bits": 4, "group_size": 64}}, "layer.scales"),
        ("mlx", {"layer": False}, "not quantized"),
    ],
)
def test_a_config_that_is_unknown_or_contradicted_leaves_it_raw(tfmt, method, keys, why):
    make("a", changed(method, **keys))
    assert_raw(tfmt, "a", why)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["pre_quant_scale", "perm", "weight.rotation"])
def test_an_unknown_array_beside_a_layer_leaves_it_raw(tfmt, method, name):
    make("a", changed(method, {name: np.ones(256, "f2")}))
    assert_raw(tfmt, "a", f"'layer.{name}'")


def test_awqs_scaled_activations_leave_it_raw(tfmt):
    arrays, config, _ = METHODS["awq"]
    arrays = {f"mlp.up.{name}": array for name, array in arrays.items()}
    save_model("a", arrays | {"mlp.act.scales": np.full(16, 2, "f2")}, config)
    assert_raw(tfmt, "a", "mlp.act.scales")


WRITERS = {
    "AutoGPTQ": {"damp_percent": 0.01, "static_groups": False, "true_sequential": True}
    | {"model_name_or_path": None, "model_file_base_name": "model", "is_marlin_format": False},
    "GPTQModel": {"lm_head": False, "method": "gptq", "format": "gptq", "pack_dtype": "int32"}
    | {"meta": {"quantizer": ["gptqmodel:4.0.0"], "uri": "x", "mse": 0.0, "new": {"a": 1}}}
    | {"dynamic": {"-:.*gate": {}, r"+:.*\.down": {"bits": 8, "group_size": 32}}},
    "auto-round": {"autoround_version": "0.4", "iters": 1000, "data_type": "int", "amp": True}
    | {"provider": "auto-round", "scale_dtype": "torch.float16", "nsamples": 512},
    "transformers": {"exllama_config": {"version": 1}, "use_exllama": True, "tokenizer": None}
    | {"modules_in_block_to_quantize": [["a"]], "dataset": "c4", "use_cuda_fp16": False},
}


@pytest.mark.parametrize("writer", WRITERS)
def test_the_keys_of_real_writers_are_known(tfmt, writer):
    wanted = make("a", changed("gptq", {"bias": np.ones(16, "f2")}, **WRITERS[writer]))
    assert_decodes(tfmt, "a", {"layer.weight": wanted})


@pytest.mark.parametrize(
    ("packing", "method"),
    [("auto_round:auto_gptq", "gptq"), ("auto_round", "gptq_v2"), ("auto_round:auto_awq", "awq")],
)
def test_auto_round_is_decoded(tfmt, packing, method):
    arrays, _, wanted = METHODS[method]
    config = {"quant_method": "auto-round", "packing_format": packing, "bits": 4, "sym": False}
    config |= {"group_size": 32, "extra_config": {"layer": {"group_size": 128}, "b": {"bits": 16}}}
    make("a", (arrays, config, wanted))
    assert_decodes(tfmt, "a", {"layer.weight": wanted})


@pytest.mark.parametrize("path", [["text_config"], ["thinker_config", "text_config"]])
def test_a_nested_description_is_decoded_and_erased(tfmt, path):
    wanted = make("a", METHODS["awq"])

    def nest(config):
        inner = config
        for key in path:
            inner = inner.setdefault(key, {"hidden_size": 256})
        inner["quantization_config"] = config.pop("quantization_config")

    edit_config("a", nest)
    assert_decodes(tfmt, "a", {"layer.weight": wanted})
    tfmt("convert", "a", "b/", "--dtype", "f32")
    assert "quant" not in json.dumps(config_of("b"))
    assert config_of("b")[path[0]]["hidden_size"] == 256


def test_descriptions_in_two_places_must_agree(tfmt):
    wanted = make("a", METHODS["awq"])
    older = {"w_bit": 4, "q_group_size": 128, "zero_point": True, "version": "gemm"}
    Path("a/quant_config.json").write_text("\ufeff" + json.dumps(older))
    assert_decodes(tfmt, "a", {"layer.weight": wanted})
    Path("a/quant_config.json").write_text(json.dumps(older | {"q_group_size": 64}))
    assert_raw(tfmt, "a", "two different values")
    Path("a/quant_config.json").write_text(json.dumps(older | {"twist": 1}))
    assert_raw(tfmt, "a", "'twist'")


@pytest.mark.parametrize(
    "config",
    [{"compression_config": {"format": "x"}}, {"quantization_bit": 4}, {"quantization": "int8"}],
)
def test_an_older_key_leaves_it_raw(tfmt, config):
    save_model("a", {"w.weight": np.ones((4, 32), "f4")}, None, **config)
    assert_raw(tfmt, "a", next(iter(config)))


def test_an_ordinary_model_is_not_raw(tfmt):
    floats = RANDOM.standard_normal((4, 32)).astype("f4")
    arrays = {"a.weight": floats, "a.scale": floats[0], "scale": floats[1], "b.scales": floats[2]}
    arrays |= {"position_ids": np.arange(4, dtype="i4"), "a.weight_scale": floats[3]}
    arrays |= {"c.weight": floats.astype(float8_e4m3fn)}
    save_model("a", arrays, None, quantization_bit=0, quantization_config=None, num_quantizers=8)
    for path in ("a", "a/model.safetensors"):
        assert tfmt.json("inspect", path)["notes"] == []
        tfmt("convert", path, "b.tfmt", "--dtype", "f64")
        np.testing.assert_array_equal(package.load("b.tfmt")["a.scale"], floats[0])


BYTES, HALVES = np.ones((4, 32), "u1"), np.ones((4, 1), "f2")
BARE = {
    "gptq": {"a.qweight": BYTES.view("i4"), "a.scales": HALVES},
    "compressed": {"a.weight_packed": BYTES.view("i4"), "a.weight_scale": HALVES},
    "int8": {"a.weight": BYTES.view("i1"), "a.weight_scale": HALVES},
    "fp8": {"a.weight": BYTES.view(float8_e4m3fn), "a.weight_scale_inv": HALVES},
    "mlx": {"a.weight": BYTES.view("u4"), "a.scales": HALVES, "a.biases": HALVES},
    "nf4": {"a.weight": BYTES, "a.weight.absmax": HALVES},
    "bnb8": {"a.weight": BYTES.view("i1"), "a.SCB": HALVES},
    "mxfp4": {"a_blocks": BYTES, "a_scales": BYTES, "a_bias": HALVES},
    "hqq": {"a.W_q": BYTES, "a.scale": HALVES, "a.zero": HALVES},
    "quanto": {"a.weight._data": BYTES.view("i1"), "a.weight._scale": HALVES},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", BARE)
def test_codes_without_a_description_are_raw(tfmt, kind):
    save_model("a", BARE[kind], None, model_type="llama")
    assert_raw(tfmt, "a", "belongs to a quantized layer")
    Path("a/config.json").unlink()
    assert_raw(tfmt, "a", "belongs to a quantized layer")
    assert_raw(tfmt, "a/model.safetensors", "belongs to a quantized layer")
    for copy in ["c.tfmt"] + ["c.npz"] * (kind != "fp8"):
        tfmt("convert", "a", copy)
        assert_raw(tfmt, copy, "belongs to a quantized layer")
    with pytest.raises(ValueError, match="belongs to a quantized layer"):
        package.save("d.tfmt", BARE[kind], dtype="bf16")


@pytest.mark.parametrize("file", ["part0.safetensors", "model.safetensors.index.json"])
def test_a_file_of_a_quantized_folder_is_raw(tfmt, file):
    make("a", METHODS["gptq"])
    assert "open its folder" in tfmt.run("convert", f"a/{file}", "b.tfmt", "--dtype", "f32").stderr
    assert not Path("b.tfmt").exists()
    tfmt("convert", f"a/{file}", "b.safetensors")
    assert load_file("b.safetensors").keys() == load_file("a/part0.safetensors").keys()


def by_gptqmodel(zeros, **config):
    """Version 1 as GPTQModel writes it, by subtracting from whole words."""
    arrays, config, wanted = gptq(zeros, stored_less=0, **config)
    arrays["qzeros"] = (arrays["qzeros"].view("u4") - np.uint32(0x11111111)).view("i4")
    return arrays, config, wanted


def test_a_stored_zero_of_15_needs_its_writer(tfmt):
    zeros = ZEROS.copy()
    zeros[[0, 3, 4, 7, 15], [0, 1, 1, 0, 1]] = 0
    wanted = make("a", by_gptqmodel(zeros, meta={"quantizer": ["optimum:2", "gptqmodel:2.2.0"]}))
    assert_decodes(tfmt, "a", {"layer.weight": wanted})
    tfmt("convert", "a", "copy/")
    assert_decodes(tfmt, "copy", {"layer.weight": wanted})
    for name, meta in {"b": None, "c": {"quantizer": ["auto_gptq:0.7.1"]}}.items():
        make(name, by_gptqmodel(zeros, meta=meta))
        assert_raw(tfmt, name, "stored zero point of 15")


def test_symmetric_gptq_must_have_its_zeros_in_the_middle(tfmt):
    middle = np.full_like(ZEROS, 8)
    assert_decodes(tfmt, "a", {"layer.weight": make("a", SYMMETRIC)})
    make("b", gptq(middle, stored_less=0, sym=True))
    assert_raw(tfmt, "b", "sym: true")
    make("c", gptq(middle, sym=True, checkpoint_format="gptq_v2"))
    assert_raw(tfmt, "c", "sym: true")


@pytest.mark.parametrize("bad", [2, -1])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_g_idx_out_of_range_is_damage(tfmt, bad, groups):
    arrays, config, wanted = gptq(group_size=256 // groups)
    arrays |= {name: arrays[name][:groups] for name in ("qzeros", "scales")}
    arrays["g_idx"] = np.where(np.arange(256) == 9, bad, arrays["g_idx"] % groups).astype("i4")
    make("a", (arrays, config, wanted))
    result = tfmt.run("verify", "a", "--json")
    assert result.returncode == 1
    assert json.loads(result.stdout)["damaged"] == ["layer.weight"]
    with pytest.raises(package.DamagedFileError, match=f"column 9 in group {bad}"):
        package.load("a")["layer.weight"]


def test_opening_is_linear_in_the_number_of_exact_targets(tfmt):
    def seconds(count):
        layer = {
            "weight_packed": np.zeros((1, 4), "i4"),
            "weight_scale": np.ones((1, 1), "f2"),
            "weight_shape": np.array([1, 32]),
        }
        names = [f"model.layers.{i}.mlp.up_proj" for i in range(count)]
        groups = {"g": {"targets": names, "weights": {"num_bits": 4, "group_size": 32}}}
        config = {"quant_method": "compressed-tensors", "config_groups": groups}
        Path(folder := f"a{count}").mkdir()
        arrays = {f"{name}.{key}": array for name in names for key, array in layer.items()}
        save_file(arrays, f"{folder}/model.safetensors")
        Path(folder, "config.json").write_text(json.dumps({"quantization_config": config}))
        start = time.process_time()
        assert len(package.load(folder)) == count
        return time.process_time() - start

    assert seconds(8000) < 24 * seconds(1000)


@pytest.mark.parametrize(("shards", "rules"), [(1, {}), (2, {}), (1, {"exclude": "norm*"})])
def test_a_layer_that_was_written_to_is_saved_with_its_new_values(tfmt, shards, rules):
    wanted = make("a", METHODS["compressed"], shards)
    model = package.load("a", **rules)
    model["layer.weight"].set_field("s", 2 * np.asarray(model["layer.weight"].field("s")))
    package.save("b/", model)
    assert_decodes(tfmt, "b", {"layer.weight": 2 * wanted})
