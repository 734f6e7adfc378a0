"""Checkpoints of FP8, NVFP4 and 3-bit GPTQ, packed here as their owners describe."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from folders import RANDOM, contents, save_model
from raw_checks import assert_decodes, assert_raw
from safetensors.numpy import load_file

import tfmt as package

E4M3, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
ONE = np.array(0.37, "f4")
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], "f4")


def fp8(*shape, dtype=E4M3):
    return (RANDOM.standard_normal(shape) * 50).astype(dtype)


def scaled(codes, scales, rows, columns):
    spread = scales.astype("f4").repeat(rows, -2).repeat(columns, -1)
    return codes.astype("f4") * spread[..., : codes.shape[-2], : codes.shape[-1]]


def nibbles(codes):
    return (codes[:, ::2] | codes[:, 1::2] << 4).astype("u1")


def assert_copies(tfmt, wanted, rtol=0):
    tfmt("convert", "a", "copy/")
    assert_decodes(tfmt, "copy", wanted, rtol)
    tfmt("diff", "a/model.safetensors", "copy/model.safetensors", "--tensors-only")


@pytest.mark.parametrize("scale_type", ["f4", E8M0, "u1"])
def test_fp8_blocks_and_fused_experts(tfmt, scale_type):
    dense, experts = fp8(40, 72), fp8(3, 64, 32)
    powers = [RANDOM.integers(-12, 0, shape) for shape in [(2, 3), (3, 2, 1)]]
    stored = [(p + 127 if scale_type == "u1" else 2.0**p).astype(scale_type) for p in powers]
    arrays = {"o.weight": dense, "o.weight_scale_inv": stored[0], "o.input_scale": ONE}
    arrays |= {"experts.gate_up_proj": experts, "experts.gate_up_proj_scale_inv": stored[1]}
    arrays |= {"experts.gate_up_proj_activation_scale": np.ones(3, "f4"), "attn.k_scale": ONE}
    config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [32, 32]}
    save_model("a", arrays, config | {"scale_fmt": "ue8m0", "activation_scheme": "static"})
    wanted = {
        "o.weight": scaled(dense, 2.0 ** powers[0], 32, 32),
        "experts.gate_up_proj": scaled(experts, 2.0 ** powers[1], 32, 32),
    }
    assert assert_decodes(tfmt, "a", wanted) == set(wanted)
    tfmt("convert", "a", "a.tfmt")
    assert assert_decodes(tfmt, "a.tfmt", wanted) == set(wanted)
    assert_copies(tfmt, wanted)


@pytest.mark.parametrize(
    ("block", "shape"),
    [
        ([128, 128], (4, 4)),
        ([128, 128], ()),
        ([128, 128], (256, 1)),
        (None, (2, 2)),
        (None, (1, 256)),
    ],
)
def test_fp8_scales_that_contradict_the_config(tfmt, block, shape):
    arrays = {"o.weight": fp8(256, 256), "o.weight_scale_inv": np.ones(shape, "f4")}
    save_model("a", arrays, {"quant_method": "fp8", "weight_block_size": block})
    assert_raw(tfmt, "a", "o.weight_scale_inv")


def test_fp8_weights_without_scales_among_scaled_ones(tfmt):
    arrays = {"o.weight": fp8(8, 8), "o.weight_scale": ONE, "p.weight": fp8(8, 8)}
    save_model("a", arrays, {"quant_method": "fp8"})
    assert_raw(tfmt, "a", "'p.weight'")


def test_fp4_experts_beside_fp8_with_scales_named_scale(tfmt):
    dense, codes = fp8(8, 8), RANDOM.integers(0, 16, (4, 64))
    scales = (2.0 ** RANDOM.integers(-9, 0, (4, 2))).astype(E8M0)
    arrays = {"o.weight": dense, "o.scale": scales[:1, :1]}
    arrays |= {"e.weight": nibbles(codes).view("i1"), "e.scale": scales}
    config = {"quant_method": "fp8", "weight_block_size": [128, 128], "expert_dtype": "fp4"}
    save_model("a", arrays, config)
    wanted = {
        "o.weight": scaled(dense, scales, 8, 8),
        "e.weight": scaled(E2M1[codes], scales, 1, 32),
    }
    assert_decodes(tfmt, "a", wanted)


def modelopt_layer(algorithm):
    if algorithm == "NVFP4":
        codes, scales = RANDOM.integers(0, 16, (6, 64)), np.abs(fp8(6, 4))
        arrays = {"weight": nibbles(codes), "weight_scale": scales, "weight_scale_2": ONE}
        return arrays, scaled(E2M1[codes], scales.astype("f4") * ONE, 1, 16)
    codes = fp8(256, 128)
    shape, block = {
        "FP8": ((), (256, 128)),
        "FP8_PER_CHANNEL_PER_TOKEN": ((256,), (1, 128)),
        "FP8_PB_WO": ((2, 1, 1, 1), (128, 128)),
    }[algorithm]
    scales = np.array(RANDOM.uniform(0.001, 0.01, shape), "f4")
    return {"weight": codes, "weight_scale": scales}, scaled(codes, scales.reshape(-1, 1), *block)


@pytest.mark.parametrize("algorithm", ["FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "NVFP4"])
@pytest.mark.parametrize("places", ["file", "config", "both", "mixed"])
def test_modelopt(tfmt, algorithm, places):
    layer, values = modelopt_layer(algorithm)
    arrays = {f"k_proj.{n}": a for n, a in (layer | {"input_scale": ONE, "k_scale": ONE}).items()}
    producer = {"name": "modelopt", "version": "0.33.0"}
    scheme = {"dynamic": False, "num_bits": 8, "type": "float"}
    config = {"quant_method": "modelopt", "quant_algo": algorithm, "producer": producer}
    config |= {"kv_cache_scheme": scheme, "ignore": ["lm_head"]}
    config["config_groups"] = {"group_0": {"input_activations": scheme, "targets": ["Linear"]}}
    save_model("a", arrays, config if places in ("config", "both") else None, model_type="x")
    own = {"quant_algo": algorithm, "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    if places == "mixed":
        own["quant_algo"] = "MIXED_PRECISION"
        own["quantized_layers"] = {"k_proj": {"quant_algo": algorithm}}
    if places != "config":
        text = json.dumps({"producer": producer, "quantization": own})
        Path("a/hf_quant_config.json").write_text(text)
    wanted = {"k_proj.weight": values}
    assert assert_decodes(tfmt, "a", wanted) == set(wanted)
    assert_copies(tfmt, wanted)
    tfmt("convert", "a", "plain/", "--dtype", "f32")
    assert not any(b"quant" in text for text in contents("plain").values())
    assert not Path("plain/hf_quant_config.json").exists()


def test_modelopts_fused_experts_share_one_scale(tfmt):
    experts = fp8(3, 8, 16)
    arrays = {
        "e.down_proj": experts,
        "e.down_proj_weight_scale": ONE,
        "e.down_proj_input_scale": ONE,
    }
    save_model("a", arrays, {"quant_method": "modelopt", "quant_algo": "FP8"})
    assert assert_decodes(tfmt, "a", {"e.down_proj": experts.astype("f4") * ONE}) == {"e.down_proj"}


def test_modelopts_awq_stays_raw(tfmt):
    arrays = {f"o.{name}": array for name, array in modelopt_layer("NVFP4")[0].items()}
    save_model("a", arrays, {"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"})
    assert_raw(tfmt, "a", "nvfp4_awq")


def test_compressed_tensors_nvfp4_divides_by_its_global_scale(tfmt):
    layer, values = modelopt_layer("NVFP4")
    arrays = {"o.weight_packed": layer["weight"], "o.weight_scale": layer["weight_scale"]}
    arrays |= {"o.weight_global_scale": 1 / ONE[None], "o.input_global_scale": ONE[None]}
    weights = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    config = {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}
    save_model("a", arrays, config | {"config_groups": {"g": {"weights": weights}}})
    assert assert_decodes(tfmt, "a", {"o.weight": values}, 1e-6) == {"o.weight"}
    assert_copies(tfmt, {"o.weight": values}, 1e-6)


def marker(**keys):
    return np.frombuffer(json.dumps({"format": "float8_e4m3fn", **keys}).encode(), "u1")


@pytest.mark.parametrize("dtype", [E4M3, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize(
    ("scale", "markers"),
    [
        ("weight_scale", {"o.comfy_quant": marker(), "o.input_scale": ONE}),
        ("scale_weight", {"scaled_fp8": np.zeros(0, E4M3), "o.scale_input": ONE}),
    ],
)
def test_one_file_of_scaled_fp8(tfmt, dtype, scale, markers):
    codes, kernel, rows = fp8(8, 32, dtype=dtype), fp8(4, 2, 3, 3), np.ones((8, 1), "f2") / 8
    arrays = {"o.weight": codes, f"o.{scale}": ONE, "o.bias": np.ones(8, "f2")}
    arrays |= {"c.weight": kernel, f"c.{scale}": ONE[None], "r.weight": codes, f"r.{scale}": rows}
    metadata = {"_quantization_metadata": json.dumps({"layers": {"o": "float8_e4m3fn"}})}
    package.save("a.safetensors", arrays | markers, metadata)
    wanted = {"o.weight": codes.astype("f4") * ONE, "c.weight": kernel.astype("f4") * ONE}
    wanted |= {"r.weight": codes.astype("f4") / 8, "o.bias": np.ones(8, "f4")}
    assert assert_decodes(tfmt, "a.safetensors", wanted) == set(wanted)
    assert package.load("decoded.safetensors").metadata == {}
    np.testing.assert_array_equal(package.load("a.safetensors")["o.weight"], wanted["o.weight"])
    edited = package.load("a.safetensors")
    edited["o.bias"][0] = 5
    with pytest.raises(ValueError, match="cannot hold fp8_blocks"):
        package.save("edited.safetensors", edited)
    package.save("edited.tfmt", edited)
    assert np.asarray(package.load("edited.tfmt")["o.bias"])[0] == 5
    tfmt("convert", "a.safetensors", "b.safetensors")
    package.save("c.safetensors", package.load("a.safetensors"))
    for copy in ("b.safetensors", "c.safetensors"):
        assert Path(copy).read_bytes() == Path("a.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"o.comfy_quant": marker(convrot=True)}, "'convrot'"),
        ({"o.comfy_quant": marker(format="nvfp4")}, "nvfp4"),
        ({"o.weight_scale": np.ones((2, 2), "f4")}, "o.weight_scale"),
        ({"o.pre_quant_scale": np.ones(32, "f4")}, "o.pre_quant_scale"),
    ],
)
def test_a_file_of_fp8_that_says_more_stays_raw(tfmt, more, why):
    package.save("a.safetensors", {"o.weight": fp8(8, 32), "o.weight_scale": ONE} | more)
    assert_raw(tfmt, "a.safetensors", why)


def bit_stream(codes):
    """Codes of 3 bits along the last axis, in 32-bit words."""
    bits = (codes[..., None] >> np.arange(3) & 1).astype("u1").reshape(len(codes), -1)
    return np.packbits(bits, -1, "little").view("i4")


@pytest.mark.parametrize(
    ("config", "lowest", "less"),
    [
        ({}, 1, 1),
        ({"checkpoint_format": "gptq_v2"}, 0, 0),
        ({"meta": {"quantizer": ["gptqmodel:7.7.0"]}}, 0, 1),
    ],
)
def test_gptq_of_three_bits(tfmt, config, lowest, less):
    codes, zeros = RANDOM.integers(0, 8, (64, 128)), RANDOM.integers(lowest, 8, (64, 4))
    scales = RANDOM.uniform(0.1, 1, zeros.shape).astype("f2")
    groups = RANDOM.permutation(np.arange(128, dtype="i4") // 32)
    arrays = {"o.qweight": bit_stream(codes).T, "o.qzeros": bit_stream((zeros.T - less) % 8)}
    arrays |= {"o.scales": scales.T, "o.g_idx": groups}
    config = config | {"quant_method": "gptq", "bits": 3, "group_size": 32, "sym": False}
    save_model("a", arrays, config)
    wanted = {"o.weight": (codes - zeros[:, groups]).astype("f4") * scales[:, groups]}
    assert_decodes(tfmt, "a", wanted)
    assert_copies(tfmt, wanted)


def test_gptq_of_three_bits_is_written(tfmt):
    codes, zeros = RANDOM.integers(0, 8, (64, 128)), RANDOM.integers(1, 7, (64, 4))
    codes[:, ::32], codes[:, 1::32] = 0, 7
    name = "model.layers.0.mlp.up_proj"
    weights = (codes - zeros.repeat(32, 1)).astype("f2")
    save_model("a", {f"{name}.weight": weights}, None, model_type="llama")
    tfmt("convert", "a", "b/", "--format", "gptq(bits=3,group_size=32,symmetric=false,version=2)")
    written = load_file("b/model.safetensors")
    np.testing.assert_array_equal(written[f"{name}.qweight"], bit_stream(codes).T)
    np.testing.assert_array_equal(written[f"{name}.qzeros"], bit_stream(zeros.T))
    assert_decodes(tfmt, "b", {f"{name}.weight": weights})


def test_quantizing_with_e8m0_scales():
    weights = RANDOM.standard_normal((40, 64)).astype("f4") / 50
    weights[:32, :32] = 0
    packed = package.asarray(weights).to("fp8_blocks(rows=32,columns=32,scale_dtype=f8e8m0)")
    assert np.linalg.norm(np.asarray(packed) - weights) < 0.04 * np.linalg.norm(weights)
