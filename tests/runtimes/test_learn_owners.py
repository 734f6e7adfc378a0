"""`tfmt.learn` on the owners' own packers."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import tfmt

from . import packers

# `packers` has put their folder on the path.
from learning import assert_writes_as, learn, weights_like  # isort: skip
from own_packers import field  # isort: skip
from samples import REPACKS  # isort: skip


def assert_learned(pack, like, multiple):
    calls = []
    format = learn(lambda w: calls.append(w.shape) or pack(w), like, multiple)
    assert len(calls) < 400
    assert_writes_as(format, pack, like, multiple)
    return format


def pack_for_torch(w):
    scales = packers.transposed(field(w, "d"), np.float32)
    return packers.torch_int4_codes(field(w, "q")), torch.stack([scales, 0 * scales.abs()], -1)


def test_pytorch_on_the_path_of_this_process():
    format = assert_learned(pack_for_torch, "q4_0", (16, 32))
    w = weights_like("q4_0", (112, 96)).to(format)
    codes, scales = (torch.from_dlpack(w.plane(name)) for name in ("codes", "scales"))
    x = torch.randn(3, 96, generator=torch.manual_seed(0))
    y = torch.ops.aten._weight_int4pack_mm_for_cpu(
        x, codes.view(112, 48), 32, scales.view(3, 112, 2)
    )
    np.testing.assert_allclose(y, x.numpy() @ np.asarray(w).T, atol=1e-4)


@pytest.mark.parametrize("path", packers.torch_cpu_paths()[:-1])
def test_pytorch_on_the_other_paths(path):
    test = f"{__file__}::test_pytorch_on_the_path_of_this_process"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    subprocess.run(command, env=os.environ | {"ATEN_CPU_CAPABILITY": path}, check=True)


def marlin(bits, group_size, zero_points=False, activations_8bit=False):
    def pack(w):
        arrays = [
            packers.marlin_codes(field(w, "q"), bits, activations_8bit),
            packers.marlin_scales(field(w, "s"), group_size, activations_8bit),
        ]
        return [*arrays, packers.marlin_zero_points(field(w, "z"), bits)] if zero_points else arrays

    return pack


@pytest.mark.parametrize(
    ("like", "pack", "multiple"),
    [
        ("gptq(bits=4,group_size=128)", marlin(4, 128), (64, 256)),
        ("gptq(bits=8,group_size=32)", marlin(8, 32), (64, 128)),
        ("gptq(bits=4,group_size=-1,scale_dtype=bf16)", marlin(4, -1), (64, 128)),
        ("gptq(bits=4,group_size=128)", marlin(4, 128, activations_8bit=True), (64, 128)),
        ("awq(bits=4,group_size=64)", marlin(4, 64, zero_points=True), (64, 128)),
        ("gptq(bits=8,group_size=64,symmetric=false,version=2)", marlin(8, 64, True), (64, 128)),
    ],
)
def test_marlin(like, pack, multiple):
    assert_learned(pack, like, multiple)


def test_marlin_with_mxfp4():
    def pack(w):
        return packers.marlin_codes(field(w, "q"), 4), packers.marlin_mxfp4_scales(field(w, "d"))

    assert_learned(pack, "mxfp4", (64, 128))


def test_marlin_has_another_order_for_a_row_of_one_group():
    with pytest.raises(
        ValueError, match=r"array 1\. It can be learned for multiples of \(64, 256\)"
    ):
        learn(marlin(4, 128), "gptq(bits=4,group_size=128)", (64, 128))


@pytest.mark.parametrize("repack", REPACKS)
def test_ggml(repack):
    like, multiple = repack[:-4], tfmt.Format(repack).encoding.block_shape
    format = assert_learned(lambda w: packers.ggml_repack(repack, w), like, multiple)
    assert format.encoding.block_shape == multiple


def xnnpack_int8(w):
    return packers.xnnpack_int8(field(w, "q"), 8, 8, field(w, "s"), np.zeros(w.shape[0]))


def xnnpack_qb4w(w):
    return packers.xnnpack_qb4w(field(w, "q"), field(w, "s"), 16, 4)


@pytest.mark.parametrize(
    ("like", "pack", "multiple"),
    [
        ("f32", lambda w: packers.xnnpack_f32(w, 16), (1, 1)),
        ("f32", lambda w: packers.xnnpack_f32(w, 6, 4), (1, 1)),
        ("s8", lambda w: packers.xnnpack_int8(w, 16, 4, input_zero_point=-7), (1, 1)),
        ("int8_in_rows", xnnpack_int8, (1, 1)),
        ("compressed_tensors(group_size=32,scale_dtype=bf16)", xnnpack_qb4w, (16, 32)),
    ],
)
def test_xnnpack(like, pack, multiple):
    assert_learned(pack, like, multiple)
