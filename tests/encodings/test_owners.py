"""Encodings against their owners' code. tools/check --current installs that, and runs these."""

import ast
import importlib.util
import os
import types
from pathlib import Path

import numpy as np
import pytest
from ggml_library import TYPES, Ggml
from samples import REPACKS, assert_same_bits, bytes_of, noise, weights, with_scales

import tfmt

if "TFMT_LLAMA" not in os.environ:
    pytest.skip("the owners' code is not installed", allow_module_level=True)

import bitsandbytes
import huggingface_hub
import mlx.core as mx
import torch
from compressed_tensors import quantization as ct
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from compressed_tensors.quantization.lifecycle.forward import dequantize
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

ggml = Ggml(os.environ["TFMT_LLAMA"])


def planes_of(tensor):
    planes = {}
    for name in tensor.format.encoding.planes:
        plane = tensor.plane(name)
        dtype = getattr(torch, np.dtype(plane.dtype).name)
        planes[name] = torch.frombuffer(bytearray(plane.raw()), dtype=dtype).reshape(plane.shape)
    return planes


def functions_in(package, file, names, scope):
    """Functions of a package that cannot be imported without its many dependencies."""
    path = Path(importlib.util.find_spec(package).origin).parent / file
    tree = ast.parse(path.read_text())
    found = {
        n.name: n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and n.name in names
    }
    exec(compile(ast.Module(list(found.values()), []), path, "exec"), scope)
    return types.SimpleNamespace(**{name: scope[name] for name in names})


@pytest.mark.parametrize("name", TYPES)
def test_ggml_decodes_alike(name):
    tensor = noise(name, 16, 1024)
    assert_same_bits(tensor, ggml.decode(name, bytes_of(tensor), np.empty((16, 1024), np.float32)))


@pytest.mark.parametrize("repack", REPACKS)
def test_ggml_repacks_alike(repack):
    tensor = noise(repack[:-4], 16, 768)
    assert tensor.to(repack).raw() == ggml.repack(repack, bytes_of(tensor), tensor.shape)


@pytest.mark.parametrize("name", ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"])
def test_the_search_is_as_good_as_ggmls_on_real_weights(name):
    gpt2 = tfmt.load(huggingface_hub.hf_hub_download("openai-community/gpt2", "model.safetensors"))
    for layer in ("h.0.mlp.c_fc", "h.5.attn.c_attn", "h.11.mlp.c_proj"):
        values = np.ascontiguousarray(np.asarray(gpt2[f"{layer}.weight"]).T)
        theirs = ggml.decode(name, ggml.quantize(name, values), np.empty_like(values))
        ours = np.asarray(tfmt.asarray(values).to(name))
        assert np.linalg.norm(ours - values) < 1.01 * np.linalg.norm(theirs - values)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("version", [1, 2])
def test_gptqmodel_decodes_alike(bits, version):
    format = f"gptq(bits={bits},group_size=32,act_order=true,scale_dtype=f32,version={version})"
    tensor = with_scales(noise(format, 32, 128), "s")
    tensor.set_field("g", np.random.default_rng(0).permutation(128) // 32)
    tensor.set_field("z", np.minimum(tensor.field("z"), 2**bits - 2))
    scope = {"t": torch, "_torch_right_shift": torch.bitwise_right_shift}
    names = ("dequantize_weight", "_dequantize_from_codes")
    code = functions_in("gptqmodel", "nn_modules/qlinear/__init__.py", names, scope)
    shifts = torch.arange(0, 32, bits, dtype=torch.int32)
    layer = types.SimpleNamespace(
        **planes_of(tensor),
        **{"planar": False, "bits": bits, "pack_factor": 32 // bits, "maxq": 2**bits - 1},
        **{"wf_unsqueeze_zero": shifts[None, None], "wf_unsqueeze_neg_one": shifts[None, :, None]},
        **{"dequant_dtype": torch.int16, "in_features": 128, "out_features": 32},
        _init_wf_unsqueeze_buffers=lambda: None,
    )
    layer._dequantize_from_codes = types.MethodType(code._dequantize_from_codes, layer)
    layer.g_idx = layer.g_idx.reshape(-1)
    if version == 1:  # It adds 1 to each zero when it loads such a checkpoint.
        layer.qzeros += int((1 << shifts).sum())
    assert_same_bits(tensor, code.dequantize_weight(layer).T)


def test_autoawq_decodes_alike():
    tensor = with_scales(noise("awq(group_size=32,scale_dtype=f32)", 24, 128), "s")
    path = Path(importlib.util.find_spec("awq").origin).parent / "utils/packing_utils.py"
    scope = {}
    exec(path.read_text(), scope)
    assert_same_bits(tensor, scope["dequantize_gemm"](*planes_of(tensor).values(), 4, 32).T)


@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, "packed"), (8, "packed"), (2, "packed"), (3, "none")]
)
def test_compressed_tensors_decodes_alike(bits, zeros):
    format = f"compressed_tensors(bits={bits},group_size=32,scale_dtype=f32,zero_points={zeros})"
    tensor = with_scales(noise(format, 21, 128), "s")
    planes = planes_of(tensor)
    codes = unpack_from_int32(planes["weight_packed"], bits, tensor.shape)
    zero, groups = None, ct.QuantizationArgs(num_bits=bits, strategy="group", group_size=32)
    if zeros == "packed":
        zero = unpack_from_int32(planes["weight_zero_point"], bits, (21, 4), packed_dim=0)
    assert_same_bits(tensor, dequantize(codes, planes["weight_scale"], zero, groups))


def test_compressed_tensors_decodes_fp8_blocks_alike():
    tensor = with_scales(noise("fp8_blocks", 256, 384), "s")
    blocks = ct.QuantizationArgs(
        num_bits=8, type="float", strategy="block", block_structure=[128, 128]
    )
    assert_same_bits(tensor, dequantize(*planes_of(tensor).values(), args=blocks))


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_mlx_decodes_alike(bits):
    tensor = with_scales(noise(f"mlx(bits={bits},group_size=64)", 8, 256), "s", "b")
    arrays = [mx.array(np.asarray(tensor.plane(name))) for name in ("weight", "scales", "biases")]
    wide = [arrays[0], *(each.astype(mx.float32) for each in arrays[1:])]
    assert_same_bits(tensor, mx.dequantize(*wide, group_size=64, bits=bits))
    np.testing.assert_allclose(mx.dequantize(*arrays, group_size=64, bits=bits), tensor, rtol=2**-9)


def test_bitsandbytes_decodes_nf4_alike():
    tensor = with_scales(noise("nf4", 10, 96), "s")
    planes = planes_of(tensor)
    _, state = bitsandbytes.functional.quantize_4bit(
        torch.zeros(10, 96), blocksize=64, quant_type="nf4"
    )
    state.absmax = planes["absmax"]
    assert_same_bits(
        tensor, bitsandbytes.functional.dequantize_4bit(planes["weight"][:, None], state)
    )


def test_transformers_and_mlx_decode_mxfp4_alike():
    tensor = noise("mxfp4_planes", 2, 8, 128)
    tensor.set_field("d", np.clip(tensor.field("d"), 2, 250))
    blocks, scales = planes_of(tensor).values()
    theirs = convert_moe_packed_tensors(blocks.reshape(2, 8, 4, 16), scales, dtype=torch.float32)
    assert_same_bits(tensor, theirs.transpose(1, 2))
    arrays = mx.array(blocks.numpy().view(np.uint32)), mx.array(scales.numpy())
    assert_same_bits(tensor, mx.dequantize(*arrays, mode="mxfp4", dtype=mx.float32))


@pytest.mark.parametrize("swizzled", [False, True])
def test_torchao_decodes_nvfp4_alike(swizzled):
    theirs = NVFP4Tensor.to_nvfp4(
        torch.from_numpy(weights(256, 128)), 16, torch.tensor(0.0013), is_swizzled_scales=swizzled
    )
    scales = theirs.scale.view(torch.uint8).numpy().tobytes()
    planes = {
        "weight": theirs.qdata.view(torch.uint8),
        "weight_scale": tfmt.frombuffer(scales, len(scales), "f8e4m3"),
        "global_scale": theirs.per_tensor_scale,
    }
    ours = tfmt.from_planes(planes, (256, 128), f"nvfp4_planes(swizzled={swizzled})")
    assert_same_bits(ours, theirs.dequantize(torch.float32))
