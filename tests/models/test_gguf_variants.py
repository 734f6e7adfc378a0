"""GGUF files of other programs and of older llama.cpp, and those that llama.cpp would refuse."""

import os
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import tfmt as package

MATRIX = np.random.default_rng(0).standard_normal((16, 256), np.float32)
LONG = "n" * 81
FIVE_AXES = MATRIX.reshape(2, 2, 2, 2, 256)
SHAPE_KEY = "comfy.gguf.orig_shape."


def write(path, tensors, architecture="wan", keys=None, padded=True):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (keys or {}).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(key, value)
    for name, tensor in tensors.items():
        array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    if padded:
        writer.write_tensors_to_file()
    writer.close()


def assert_round_trips(tfmt, path):
    tfmt("convert", path, "direct.gguf")
    tfmt("convert", path, "stop.tfmt")
    tfmt("convert", "stop.tfmt", "back.gguf")
    assert Path("direct.gguf").read_bytes() == Path(path).read_bytes()
    assert Path("back.gguf").read_bytes() == Path(path).read_bytes()


@pytest.mark.parametrize("architecture", ["wan", "llama"])
def test_five_axes_and_long_names_are_read_and_written_back(tfmt, architecture):
    write("a.gguf", {LONG: MATRIX, "conv": FIVE_AXES}, architecture)
    np.testing.assert_array_equal(package.load("a.gguf")["conv"], FIVE_AXES, strict=True)
    np.testing.assert_array_equal(package.load("a.gguf")[LONG], MATRIX)
    assert_round_trips(tfmt, "a.gguf")


def test_a_model_for_llama_cpp_gets_no_name_or_rank_that_it_refuses(tfmt):
    write("model.gguf", {"w": MATRIX}, "qwen3", {"qwen3.block_count": 1})
    rename = ["convert", "model.gguf", "b.gguf", "--rename", f"w={LONG}"]
    assert "81 bytes, and llama.cpp allows 63" in tfmt.error(1, *rename)
    settings = package.load("model.gguf").typed_metadata
    with pytest.raises(ValueError, match=r"5 axes.*unloadable"):
        package.save("b.gguf", {"w": FIVE_AXES}, typed_metadata=settings)
    assert os.listdir() == ["model.gguf"]
    tfmt(*rename, "--allow", "unloadable")
    package.save("c.gguf", {LONG: FIVE_AXES}, {"general.architecture": "wan"})
    assert list(package.load("b.gguf")) == list(package.load("c.gguf")) == [LONG]


def test_metadata_that_llama_cpp_refuses_is_copied_but_never_introduced(tfmt):
    write("a.gguf", {"w": MATRIX}, "qwen3", {"qwen3.block_count": 1, "old": [[1], [2, 3]]})
    assert_round_trips(tfmt, "a.gguf")
    settings = package.load("a.gguf").typed_metadata
    with pytest.raises(ValueError, match=r"'new' has nested arrays.*unloadable"):
        package.convert("a.gguf", "b.gguf", typed_metadata=settings | {"new": settings["old"]})
    with pytest.raises(ValueError, match=r"from u32 to s64.*unloadable"):
        package.convert(
            "a.gguf", "b.gguf", typed_metadata=settings | {"qwen3.block_count": np.int64(1)}
        )
    tfmt("convert", "a.gguf", "text.safetensors")
    assert "needs numbers" in tfmt.error(1, "convert", "text.safetensors", "b.gguf")
    assert not Path("b.gguf").exists()


@pytest.mark.parametrize("padded", [False, True])
def test_a_vocabulary_keeps_its_bytes(tfmt, padded):
    write("a.gguf", {}, "llama", {"tokenizer.ggml.tokens": ["a", "bc"]}, padded)
    assert (os.path.getsize("a.gguf") % 32 == 0) == padded
    assert_round_trips(tfmt, "a.gguf")


@pytest.mark.parametrize("output", ["b.safetensors", "b/"])
def test_an_export_has_the_original_shapes(tfmt, output):
    blocks = gguf.quantize(MATRIX, Type.Q8_0)
    shapes = {SHAPE_KEY + "q": [64, 16, 2, 2], SHAPE_KEY + "plain": [2, 2, 2, 2, 256]}
    write("a.gguf", {"q": (blocks, Type.Q8_0), "plain": MATRIX, "other": MATRIX}, keys=shapes)
    assert_round_trips(tfmt, "a.gguf")
    tfmt("convert", "stop.tfmt", "renamed.gguf", "--rename", "q=conv")
    tfmt("convert", "renamed.gguf", output, "--dtype", "f32", "--rename", "plain=video")
    exported = package.load(output)
    decoded = gguf.dequantize(blocks, Type.Q8_0).reshape(64, 16, 2, 2)
    for name, values in {"conv": decoded, "video": FIVE_AXES, "other": MATRIX}.items():
        np.testing.assert_array_equal(exported[name], values, strict=True)
    assert not any(key.startswith(SHAPE_KEY) for key in exported.metadata)
    package.convert("a.gguf", "b.npz", dtype="f32", metadata={})
    assert np.load("b.npz")["q"].shape == (64, 16, 2, 2)


@pytest.mark.parametrize("shape", [[3, 5], [-16, -256], ["x"]])
def test_an_original_shape_that_does_not_fit_is_refused(tfmt, shape):
    write("a.gguf", {"w": MATRIX}, keys={SHAPE_KEY + "w": shape})
    assert "cannot have the original shape" in tfmt.error(1, "convert", "a.gguf", "b.safetensors")


@pytest.mark.parametrize(("number", "rows", "run"), [(31, 4, 4), (32, 4, 8), (33, 8, 8)])
def test_removed_types_are_read_as_repacks_and_written_as_q4_0(tfmt, number, rows, run):
    blocks = gguf.quantize(MATRIX, Type.Q4_0)
    # The scales of some rows come first, and then their codes in runs, with 8 taken off each.
    tiles = blocks.reshape(-1, rows, 8, 18).swapaxes(1, 2).reshape(-1, rows, 18)
    codes = (tiles[..., 2:] ^ 0x88).reshape(len(tiles), rows, -1, run).swapaxes(1, 2)
    parts = [part.reshape(len(tiles), -1) for part in (tiles[..., :2], codes)]
    repacked = np.concatenate(parts, axis=1).reshape(blocks.shape)
    write("a.gguf", {"w": (repacked, Type.Q4_0)}, keys={"general.file_type": number + 2})
    extents = struct.pack("<QQ", 256, 16)
    data = Path("a.gguf").read_bytes()
    Path("a.gguf").write_bytes(data.replace(extents + b"\2", extents + bytes([number])))
    weights = package.load("a.gguf")["w"]
    assert weights.format == f"q4_0_{rows}x{run}"
    np.testing.assert_array_equal(weights, gguf.dequantize(blocks, Type.Q4_0))
    tfmt("convert", "a.gguf", "b.gguf")
    np.testing.assert_array_equal(gguf.GGUFReader("b.gguf").tensors[0].data, blocks)
    assert package.load("b.gguf").typed_metadata["general.file_type"] == 2


@pytest.mark.parametrize("source", ["a.gguf", "a.safetensors"])
@pytest.mark.parametrize(("format", "file_type"), [("q2_0", 41), ("q8_0", 7)])
def test_a_quantized_file_says_so(tfmt, source, format, file_type):
    write("a.gguf", {"w": MATRIX})
    package.save("a.safetensors", {"w": MATRIX})
    tfmt("convert", source, "b.gguf", "--format", format)
    keys = package.load("b.gguf").typed_metadata
    found = keys["general.quantization_version"], keys["general.file_type"]
    assert repr(found) == repr((np.uint32(2), np.uint32(file_type)))


def test_packing_leaves_what_llama_cpp_reads_plain(tfmt):
    matrix = gguf.quantize(MATRIX, Type.Q4_0)
    stack = matrix.reshape(2, 8, -1)
    plain = {"attn_k_b": stack, "attn_v_b": stack, "nextn.embed_tokens": matrix}
    repacked = {"ffn_up_exps": stack, "ffn_up": matrix}
    names = {f"blk.0.{n}.weight": (blocks, Type.Q4_0) for n, blocks in (plain | repacked).items()}
    write("a.gguf", names)
    tfmt("pack", "a.gguf", "a.tfmt", "--for", "ggml:avx2")
    assert [w.format for w in package.load("a.tfmt").values()] == ["q4_0"] * 3 + ["q4_0_8x8"] * 2
