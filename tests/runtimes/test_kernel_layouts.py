"""The built-in layouts of other libraries' kernels have the bytes of their owners' packers."""

import os
import runpy
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from conftest import ROOT

import tfmt

from . import packers


def weights(*shape):
    return tfmt.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def assert_plane(tensor, name, theirs):
    ours = torch.from_dlpack(tensor.plane(name))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("group", "scales"), [(128, "f16"), (32, "bf16"), (-1, "f16")])
@pytest.mark.parametrize("zero_points", [False, True])
def test_a_gptq_layer_goes_to_marlin_and_back(bits, group, scales, zero_points):
    common = f"bits={bits},group_size={group},scale_dtype={scales}"
    gptq = weights(192, 384).to(f"gptq({common},symmetric={not zero_points},version=2)")
    marlin = gptq.to(f"marlin({common},zero_points={zero_points})")
    assert_plane(marlin, "qweight", packers.marlin_codes(np.asarray(gptq.field("q")), bits))
    assert_plane(marlin, "scales", packers.marlin_scales(np.asarray(gptq.field("s")), group))
    if zero_points:
        zeros = packers.marlin_zero_points(np.asarray(gptq.field("z")), bits)
        assert_plane(marlin, "zero_points", zeros)
    assert tfmt.array_equal(marlin, gptq)
    assert bytes(marlin.to(gptq.format).raw()) == bytes(gptq.raw())


def test_marlin_takes_both_versions_of_gptq_and_awq():
    gptq = weights(64, 256).to("gptq(bits=4,group_size=128)")
    marlin = gptq.to("marlin")
    assert_plane(marlin, "qweight", packers.marlin_codes(np.asarray(gptq.field("q")), 4))
    assert bytes(marlin.to(gptq.format).raw()) == bytes(gptq.raw())
    awq = weights(64, 256).to("awq")
    zeros = packers.marlin_zero_points(np.asarray(awq.field("z")), 4)
    assert_plane(awq.to("marlin(zero_points=true)"), "zero_points", zeros)
    with pytest.raises(ValueError, match="does not fit the 4 bits"):
        awq.to("marlin")


def run_torchs_kernel(isa, folder):
    """Packs for the path of this process, and compares with PyTorch's packer and its products."""
    for rows, group, dtype in [
        (128, 32, "f32"),
        (80, 128, "bf16"),
        (16, 64, "f16"),
        (48, 256, "f32"),
    ]:
        source = weights(rows, 512).to(f"gptq(group_size={group},scale_dtype={dtype})")
        tfmt.save(f"{folder}/a.tfmt", {"fc.weight": source})
        tfmt.pack(f"{folder}/a.tfmt", f"{folder}/b.tfmt", "torch", scale_dtype=dtype)
        packed = tfmt.load(f"{folder}/b.tfmt")["fc.weight"]
        assert packed.format == tfmt.Format(
            f"torch_int4(isa={isa},group_size={group},scale_dtype={dtype})"
        )
        codes = torch.from_dlpack(packed.plane("weight")).view(rows, -1)
        assert torch.equal(codes, packers.torch_int4_codes(np.asarray(source.field("q"))))
        scales = torch.from_dlpack(packed.plane("scales_and_zeros")).view(-1, rows, 2)
        x = torch.from_dlpack(weights(5, 512)).to(scales.dtype)
        product = torch.ops.aten._weight_int4pack_mm_for_cpu(x, codes, group, scales)
        wanted = x.double() @ torch.from_numpy(np.asarray(source)).double().T
        error = (product - wanted).abs().max() / wanted.abs().max()
        assert error < {"f32": 1e-5, "f16": 2e-3, "bf16": 1e-2}[dtype]


@pytest.mark.parametrize("isa", packers.torch_cpu_paths())
def test_torchs_kernel_reads_what_is_packed_for_it(isa, tmp_path):
    program = f"import {__name__} as tests; tests.run_torchs_kernel({isa!r}, {str(tmp_path)!r})"
    variables = {"ATEN_CPU_CAPABILITY": isa, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=os.environ | variables, check=True)


@pytest.mark.parametrize("model_type", ["llama", "qwen2"])
@pytest.mark.parametrize("rule", ["q4_0", "awq(group_size=32)"])
def test_the_example_runs_a_packed_model(model_type, rule, tiny_model, tmp_path):
    example = runpy.run_path(str(ROOT / "examples/torch_int4/run.py"))
    tfmt.convert(tiny_model(model_type), tmp_path / "q.tfmt", format=rule)
    tfmt.pack(tmp_path / "q.tfmt", tmp_path / "packed.tfmt", "torch")
    model = example["decoded_model"](tiny_model(model_type), tfmt.load(tmp_path / "q.tfmt"))
    tokens = torch.arange(3, 12)[None]
    with torch.no_grad():
        wanted = model(tokens).logits
        count = example["use_int4_kernel"](model, tfmt.load(tmp_path / "packed.tfmt"))
        assert count >= 7 * model.config.num_hidden_layers
        torch.testing.assert_close(model(tokens).logits, wanted, rtol=1e-4, atol=1e-4)


SHAPES = [(32, 64), (21, 37), (16, 16, 3, 3), (10, 3, 3, 2), (33, 13, 1, 1)]


def channels_last(array):
    return array.transpose(0, 2, 3, 1) if array.ndim == 4 else array


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("nr", "kr"), [(16, 1), (8, 1), (32, 1), (2, 4)])
def test_xnnpacks_f32_panels(shape, nr, kr):
    values, bias = np.asarray(weights(*shape)), np.arange(shape[0], dtype=np.float32) - 3
    values.flat[:2] = [-0.0, np.inf]
    packed = tfmt.asarray(values).to(f"xnnpack_f32(nr={nr},kr={kr},convolution={len(shape) == 4})")
    packed.set_field("bias", bias[:, None])
    assert bytes(packed.raw()) == packers.xnnpack_f32(channels_last(values), nr, kr, bias).tobytes()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("nr", "kr"), [(8, 8), (16, 4), (4, 1)])
@pytest.mark.parametrize("scale_dtype", [np.float32, ml_dtypes.bfloat16])
def test_xnnpacks_int8_panels(shape, nr, kr, scale_dtype):
    quantized = tfmt.quantize(weights(*shape), "s8", axis=0, scale_dtype=scale_dtype)
    packed = quantized.to(f"xnnpack_int8(nr={nr},kr={kr},convolution={len(shape) == 4})")
    bias = np.arange(shape[0], dtype=np.float32) - 3
    packed.set_field("bias", bias[:, None])
    codes = np.frombuffer(quantized.raw(), np.int8).reshape(shape)
    scales = np.asarray(quantized.quantization.scales, np.float32).ravel()
    theirs = packers.xnnpack_int8(channels_last(codes), nr, kr, scales, bias)
    assert bytes(packed.raw()) == theirs.tobytes()
