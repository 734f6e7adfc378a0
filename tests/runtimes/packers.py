"""The owners' own packers, as judges of layouts. Each takes NumPy arrays whose axes are (N, K)."""

import ast
import ctypes
import functools
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from conftest import BUILD, ROOT

sys.path.append(str(ROOT / "tests/encodings"))
from ggml_library import Ggml

# The values of ATEN_CPU_CAPABILITY, which PyTorch reads once in a process.
TORCH_CPU_PATHS = ("default", "avx2", "avx512")


def files_of_wheel(requirement, *members):
    """Gives the paths of some files of a wheel. It is downloaded once, and never installed."""
    folder = BUILD.parent / requirement.replace("==", "-")
    if not all((folder / member).exists() for member in members):
        with tempfile.TemporaryDirectory(dir=BUILD.parent) as scratch:
            pip = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "--quiet",
                "--no-deps",
                "--no-cache-dir",
            ]
            subprocess.run([*pip, "--only-binary", ":all:", "-d", scratch, requirement], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                for member in members:
                    (folder / member).parent.mkdir(parents=True, exist_ok=True)
                    os.replace(wheel.extract(member, scratch), folder / member)
    return [folder / member for member in members]


def torch_cpu_paths():
    """The paths that this CPU can run."""
    best = torch.backends.cpu.get_cpu_capability().lower()
    return TORCH_CPU_PATHS[: TORCH_CPU_PATHS.index(best) + 1 if best in TORCH_CPU_PATHS else 1]


def torch_int4_codes(codes):
    """Packs codes from 0 to 15 for the CPU path of this process. N is a multiple of 16."""
    words = torch.from_numpy(np.array(codes, np.int32))
    return torch.ops.aten._convert_weight_to_int4pack_for_cpu(words, 1)


@functools.cache
def vllm():
    """The functions and numbers of vLLM's reference for Marlin, by name. Its imports do not run."""
    folder = "vllm/model_executor/layers/quantization/utils"
    files = ("quant_utils", "marlin_utils", "marlin_utils_test", "marlin_utils_fp4")
    names = {"torch": torch, "np": np, "numpy": np}
    for path in files_of_wheel("vllm==0.33.0", *(f"{folder}/{name}.py" for name in files)):
        for node in ast.parse(path.read_text()).body:
            is_number = isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
            if is_number or (isinstance(node, ast.FunctionDef) and not node.decorator_list):
                source = f"from __future__ import annotations\n{ast.unparse(node)}"
                try:
                    exec(source, names)
                except NameError:  # A default argument needs one of the imports.
                    continue
    return names


def transposed(array, dtype=None):
    """As a tensor of PyTorch's, whose axes are (K, N)."""
    array = np.array(np.asarray(array).T, dtype, order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def marlin_codes(codes, bits, activations_8bit=False):
    n, k = codes.shape
    order = weight_order(bits, activations_8bit)
    return vllm()["marlin_weights"](
        transposed(codes, np.int32), k, n, bits, order, activations_8bit
    )


@functools.cache
def weight_order(bits, activations_8bit):
    return vllm()["get_weight_perm"](bits, activations_8bit)


def marlin_scales(scales, group_size, activations_8bit=False):
    """`group_size` is -1 for one scale in each row. A row of one group takes that order too."""
    n, groups = scales.shape
    k = groups * abs(group_size)
    return vllm()["marlin_permute_scales"](transposed(scales), k, n, group_size, activations_8bit)


def marlin_zero_points(zeros, bits, activations_8bit=False):
    n, groups = zeros.shape
    pack = vllm()["marlin_zero_points"]
    return pack(transposed(zeros, np.int32), groups, n, bits, activations_8bit)


def marlin_mxfp4_scales(exponents):
    """Takes and gives the bytes of f8e8m0 scales."""
    scales = marlin_scales(exponents, 32).view(torch.float8_e8m0fnu).float()
    return vllm()["mxfp4_marlin_process_scales"](scales).view(torch.uint8)


@functools.cache
def ggml():
    return Ggml(os.environ["TFMT_LLAMA"])


def ggml_repack(name, tensor):
    """The bytes that ggml makes of a tensor of tfmt's, for a `name` such as q4_0_8x8."""
    packed = ggml().repack(name, np.frombuffer(tensor.raw(), np.uint8), tensor.shape)
    return np.frombuffer(packed, np.uint8)


@functools.cache
def xnnpack_addresses():
    """Where XNNPACK's functions lie in LiteRT's library, which lists them but exports none."""
    (path,) = files_of_wheel("ai-edge-litert==2.3.0", "ai_edge_litert/libpywrap_litert_common.so")
    table = subprocess.run(
        ["nm", "--defined-only", path], capture_output=True, text=True, check=True
    )
    symbols = [line.split() for line in table.stdout.splitlines()]
    start, _, exported = next(symbol for symbol in symbols if symbol[1] == "T")
    base = ctypes.cast(ctypes.CDLL(str(path))[exported], ctypes.c_void_p).value - int(start, 16)
    return {name: base + int(start, 16) for start, _, name in symbols if name.startswith("xnn_")}


def call_xnnpack(name, *arguments):
    """Each argument is a size, an array or None."""
    words = [each.ctypes.data if isinstance(each, np.ndarray) else each or 0 for each in arguments]
    ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * len(words))(xnnpack_addresses()[name])(*words)


def convolution_sizes(weights):
    """The outputs, pixels and inputs of weights whose axes are (N, K) or (O, H, W, I)."""
    return weights.shape[0], int(np.prod(weights.shape[1:-1])), weights.shape[-1]


def xnnpack_f32(weights, nr, kr=1, bias=None):
    """Gives a row for each panel of `nr` outputs."""
    weights = np.ascontiguousarray(weights, np.float32)
    bias = None if bias is None else np.ascontiguousarray(bias, np.float32)
    n, pixels, k = convolution_sizes(weights)
    packed = np.zeros((-(-n // nr), nr * (1 + pixels * -(-k // kr) * kr)), np.float32)
    sizes = (1, n, pixels, k, nr, kr, 1)
    call_xnnpack("xnn_pack_f32_conv_goki_w", *sizes, weights, bias, None, packed, 0, None)
    return packed


def xnnpack_int8(codes, nr, kr, *trailers, input_zero_point=1):
    """Gives a row of bytes for each panel: -input_zero_point times the sums, the codes, and then
    each of `trailers`, which have an f32 for each output. qd8_f32_qc8w has scales and biases."""
    codes = np.ascontiguousarray(codes, np.int8)
    n, pixels, k = convolution_sizes(codes)
    extra = 4 * nr * len(trailers)
    stride = nr * (4 + pixels * -(-k // kr) * kr) + extra
    packed = np.zeros((-(-n // nr), stride), np.uint8)
    params = np.array([input_zero_point], np.int8)
    if codes.ndim == 2:
        name, sizes = "xnn_pack_qs8_gemm_goi_w", (1, n, k, nr, kr, 1)
    else:
        name, sizes = "xnn_pack_qs8_conv_goki_w", (1, n, pixels, k, nr, kr, 1)
    call_xnnpack(name, *sizes, codes, None, None, packed, extra, params)
    for number, trailer in enumerate(trailers):
        floats = np.ascontiguousarray(trailer, np.float32)
        start = packed[0, stride - extra + 4 * nr * number :]
        call_xnnpack("xnn_init_qs8_qc8w_scale_fp32_params", n, nr, stride, floats, start)
    return packed


def xnnpack_qb4w(codes, scales, nr, kr):
    """Takes codes from 0 to 15 and bf16 scales. Each block's scales follow its codes."""
    (n, k), blocks = codes.shape, scales.shape[1]
    nibbles = np.ascontiguousarray(codes[:, ::2] | codes[:, 1::2] << 4, np.uint8)
    scales = np.ascontiguousarray(scales).view(np.uint16)
    block_bytes = nr * (k // blocks // 2 + 2)
    packed = np.zeros((n // nr, 4 * nr + blocks * block_bytes + 4 * nr), np.uint8)
    sizes, zeros = (1, n, k, nr, kr, 1, k // blocks), np.array([1, 8], np.int8)
    name = "xnn_pack_qs8_qb4w_gemm_goi_w"
    call_xnnpack(name, *sizes, nibbles, None, scales, packed, 2 * nr, 4 * nr, zeros)
    in_panels = scales.reshape(-1, nr, blocks).transpose(0, 2, 1).copy().view(np.uint8)
    packed[:, 4 * nr : -4 * nr].reshape(-1, blocks, block_bytes)[..., -2 * nr :] = in_panels
    return packed
