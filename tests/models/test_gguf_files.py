"""GGUF files, against the gguf package."""

import os
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

import tfmt as package

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.standard_normal((16, 256), np.float32)
QUANTIZED = [Type.Q4_0, Type.Q8_0, Type.Q4_K, Type.Q6_K, Type.IQ4_NL, Type.IQ2_XS, Type.MXFP4]


def blocks(kind, rows=16):
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    return RANDOM.integers(0, 256, (rows, 256 // size * block_bytes), np.uint8)


def write(path, tensors, alignment=None, nested=True, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    for kind in set(Value) - {Value.STRING, Value.ARRAY}:
        writer.add_key_value(f"z.{kind.name}", 1, kind)
        writer.add_key_value(f"a.{kind.name}", [1, 0, 1], Value.ARRAY, kind)
    writer.add_array("tokens", [f"tök\x1b{number}" for number in range(5000)])
    if nested:
        writer.add_array("nested", [[1, 2], ["x"]])
    for name, tensor in tensors.items():
        array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def mixed():
    tensors = {f"blk.{i}.w.weight": (blocks(kind), kind) for i, kind in enumerate(QUANTIZED)}
    tensors["token_embd.weight"] = blocks(Type.Q4_0), Type.Q4_0
    tensors["odd.weight"] = blocks(Type.Q4_0, 3), Type.Q4_0
    tensors["ternary"] = blocks(Type.TQ1_0, 3), Type.TQ1_0
    for dtype in ("f2", "f4", "f8", "i1", "i2", "i4", "i8"):
        tensors[dtype] = np.arange(30).astype(dtype).reshape(1, 2, 3, 5)
    return tensors


def floats():
    return {
        "token_embd.weight": MATRIX,
        "blk.0.norm.weight": MATRIX[0],
        "blk.0.up.weight": MATRIX[::-1].copy(),
        "blk.0.down.weight": MATRIX[:, :96].copy(),
    }


def formats(path):
    return {t.name: t.tensor_type.name for t in gguf.GGUFReader(path).tensors}


def same_bytes(a, b):
    return Path(a).read_bytes() == Path(b).read_bytes()


@pytest.mark.parametrize("mapped", [True, False])
def test_tensors_and_metadata_are_those_of_the_package(tfmt, mapped):
    write("a.gguf", mixed())
    ours = package.load("a.gguf", map=mapped)
    theirs = gguf.GGUFReader("a.gguf")
    assert list(ours) == [tensor.name for tensor in theirs.tensors]
    assert ours.unknown == {"ternary": ("TQ1_0", (3, 256), False)}
    for tensor in theirs.tensors:
        assert ours.describe(tensor.name).offset == tensor.data_offset
        if tensor.tensor_type in QUANTIZED:
            with np.errstate(all="ignore"):
                wanted = gguf.dequantize(tensor.data, tensor.tensor_type)
            np.testing.assert_array_equal(ours[tensor.name], wanted)
        elif tensor.name != "ternary":
            np.testing.assert_array_equal(ours[tensor.name], tensor.data, strict=True)
    typed = ours.typed_metadata
    assert list(typed) == [key for key in theirs.fields if not key.startswith("GGUF.")]
    assert type(typed["z.UINT16"]) is np.uint16
    assert typed["z.BOOL"] is True
    assert typed["a.INT64"].dtype == np.int64
    assert typed["tokens"][7] == "tök\x1b7"
    assert ours.metadata["nested"] == '[[1,2],["x"]]'
    assert (ours.metadata["z.FLOAT32"], ours.metadata["general.architecture"]) == ("1", "llama")


@pytest.mark.parametrize(("alignment", "version"), [(None, 3), (8, 3), (4096, 2)])
@pytest.mark.parametrize("target", [None, "ggml:avx2", "ggml:dotprod"])
def test_a_round_trip_gives_the_same_bytes(tfmt, alignment, version, target):
    write("a.gguf", mixed(), alignment)
    with open("a.gguf", "r+b") as file:
        file.write(b"GGUF" + struct.pack("<I", version))
    tfmt(
        *(
            ("pack", "a.gguf", "a.tfmt", "--for", target)
            if target
            else ("convert", "a.gguf", "a.tfmt")
        )
    )
    tfmt("convert", "a.tfmt", "b.gguf")
    assert same_bytes("a.gguf", "b.gguf")


def test_python_writes_what_it_read(tfmt):
    write("a.gguf", floats(), nested=False)
    archive = package.load("a.gguf")
    package.save("b.gguf", dict(archive), typed_metadata=archive.typed_metadata)
    with package.ArchiveWriter("c.gguf", typed_metadata=archive.typed_metadata) as writer:
        for name, tensor in archive.items():
            writer.add(name, tensor)
    package.convert("a.gguf", "d.gguf", metadata=archive.metadata)
    assert all(same_bytes("a.gguf", f"{name}.gguf") for name in "bcd")
    odd = {"bytes": ["\udcff"], "empty": np.zeros(0, "u2"), "nan": np.float32("nan")}
    package.save("e.tfmt", {}, typed_metadata=odd)
    assert repr(package.load("e.tfmt").typed_metadata) == repr(odd)
    with pytest.raises(TypeError, match="GGUF has no type"):
        package.save("e.gguf", {}, typed_metadata={"half": np.float16(1)})
    with pytest.raises(ValueError, match="not both"):
        package.save("e.gguf", {}, {"a": "b"}, typed_metadata={})


def test_dropping_metadata_in_place_is_refused(tfmt):
    write("a.gguf", floats())
    package.convert(
        "a.gguf", "a.gguf", typed_metadata=package.load("a.gguf").typed_metadata | {"k": "v"}
    )
    with pytest.raises(ValueError, match="overwrite"):
        package.convert("a.gguf", "a.gguf", typed_metadata={"k": "v"})
    assert "tokens" in package.load("a.gguf").metadata


def test_packing_gives_each_platform_its_variant(tfmt):
    write("a.gguf", mixed())
    tfmt("pack", "a.gguf", "a.tfmt", "--for", "ggml:avx2", "--for", "ggml:i8mm")
    found = {n: [v["format"] for v in t["variants"]] for n, t in tfmt.tensors("a.tfmt").items()}
    assert found["blk.0.w.weight"] == ["q4_0_8x8", "q4_0_4x8"]
    assert found["blk.1.w.weight"] == ["q8_0", "q8_0_4x8"]
    assert found["blk.2.w.weight"] == ["q4_k_8x8"]
    assert found["token_embd.weight"] == ["q4_0_8x8", "q4_0", "q4_0_4x8"]
    assert found["odd.weight"] == ["q4_0"]
    assert package.pack("a.tfmt", "b.tfmt", "ggml:AVX512").platform == "ggml on avx512"
    assert "avx2, avx512" in tfmt.error(2, "pack", "a.gguf", "b.tfmt", "--for", "ggml:neon")


def test_a_type_from_the_future_is_listed_and_copied(tfmt):
    write("a.gguf", {"new": np.arange(40, dtype="i1"), "old": MATRIX})
    record = b"new" + struct.pack("<IQ", 1, 40)
    data = Path("a.gguf").read_bytes()
    Path("a.gguf").write_bytes(data.replace(record + b"\x18", record + b"\x63"))
    assert tfmt.tensors("a.gguf")["new"]["dtype"] == "ggml type 99"
    tfmt("convert", "a.gguf", "a.tfmt")
    tfmt("convert", "a.tfmt", "b.gguf")
    assert same_bytes("a.gguf", "b.gguf")
    for output in ("b.safetensors", "b.npz"):
        assert "--exclude 'new'" in tfmt.error(
            1, "convert", "a.gguf", output, "--allow", "metadata"
        )


def test_splits_are_read_and_written(tfmt):
    tensors = mixed()
    write("whole.gguf", tensors)
    write("a.gguf", tensors, split_max_tensors=6, small_first_shard=True)
    tfmt("convert", "a-00001-of-00004.gguf", "joined.gguf")
    assert same_bytes("whole.gguf", "joined.gguf")
    assert "-00001-of-00004.gguf" in tfmt.error(1, "inspect", "a-00002-of-00004.gguf")
    os.remove("a-00003-of-00004.gguf")
    assert "part 3 of 4" in tfmt.error(1, "inspect", "a-00001-of-00004.gguf")
    result = tfmt.run("convert", "whole.gguf", "b.gguf", "--shard-size", "8kB")
    first, *rest = sorted(Path().glob("b-*.gguf"))
    assert first.name in result.stderr
    assert [name for path in (first, *rest) for name in formats(path)] == list(tensors)
    tfmt("convert", first, "joined.gguf")
    assert same_bytes("whole.gguf", "joined.gguf")
    assert "delete it" in tfmt.error(1, "convert", "whole.gguf", "b.gguf", "--shard-size", "8kB")


def test_quantizing_skips_what_cannot_take_the_format_and_says_so(tfmt):
    write("a.gguf", floats())
    result = tfmt.run("convert", "a.gguf", "b.gguf", "--format", "blk.*.weight=q4_k")
    assert list(formats("b.gguf").values()) == ["F32", "F32", "Q4_K", "Q5_0"]
    assert "blk.0.norm.weight" in result.stderr
    assert "blk.0.down.weight" in result.stderr
    assert "tied" not in result.stderr
    tfmt("convert", "a.gguf", "c.gguf", "--format", "q8_0", "--format", "blk.*=q4_k")
    assert list(formats("c.gguf").values()) == ["Q8_0", "F32", "Q4_K", "Q5_0"]
    assert package.load("c.gguf").typed_metadata["general.file_type"] == 7
    stored = gguf.GGUFReader("c.gguf").tensors[0].data
    np.testing.assert_array_equal(stored, gguf.quantize(MATRIX, Type.Q8_0))
    tfmt("convert", "b.gguf", "d.gguf", "--format", "q5_0", "--requantize")
    assert list(formats("d.gguf").values()) == ["F32", "F32", "Q5_0", "Q5_0"]
    assert "multiple of 256" in tfmt.error(
        1, "convert", "a.gguf", "e.gguf", "--format", "blk.0.down.weight=q4_k"
    )


def test_a_bare_rule_gives_only_a_tied_embedding_8_bits(tfmt):
    write("tied.gguf", floats())
    write("untied.gguf", floats() | {"output.weight": MATRIX})
    for model, format, wanted in [("tied", "q6_k", "Q8_0"), ("untied", "q4_0", "Q4_0")]:
        tfmt("convert", f"{model}.gguf", f"{format}.gguf", "--format", format)
        assert formats(f"{format}.gguf")["token_embd.weight"] == wanted


def test_inspect_shortens_long_arrays(tfmt):
    write("a.gguf", floats())
    text = tfmt("inspect", "a.gguf")
    assert "(text[5000])" in text
    assert len(text) < 3000
    assert "\x1b" not in text
    assert tfmt.json("inspect", "a.gguf")["metadata_types"]["a.UINT8"] == "u8[3]"


@pytest.mark.parametrize(
    ("name", "tensor", "way_out"),
    [
        ("x" * 64, MATRIX, "--rename"),
        ("w", np.ones((1, 1, 1, 1, 2), "f4"), "--exclude 'w'"),
        ("w", np.ones(2, "u1"), "--dtype 'w=s32'"),
        ("w", package.asarray(MATRIX).to("gptq"), "--format q4_0"),
        ("w", package.quantize(MATRIX, "s8", axis=0), "--format q8_0"),
    ],
)
def test_what_gguf_cannot_hold_is_refused_with_the_way_out(tfmt, name, tensor, way_out):
    package.save("a.tfmt", {name: tensor})
    assert way_out in tfmt.error(1, "convert", "a.tfmt", "b.gguf")
    assert os.listdir() == ["a.tfmt"]


def header(tensors, pairs, rest=b"", version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, pairs) + rest


def text(word):
    return struct.pack("<Q", len(word)) + word


def record(name, extent, kind, offset):
    return text(name) + struct.pack("<IqIQ", 1, extent, kind, offset)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (header(0, 0, version=1), "versions 2 and 3, not 1"),
        (header(0, 0, version=3 << 24), "big-endian"),
        (header(2**40, 0), "past the limit"),
        (header(0, 2**40), "past the limit"),
        (header(0, 1, struct.pack("<Q", 2**63)), "cut off"),
        (header(0, 1, text(b"k") + struct.pack("<IIQ", 9, 8, 2**60)), "cut off"),
        (header(0, 1, text(b"k") + b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 99), "levels"),
        (header(0, 1, text(b"k") + struct.pack("<IB", 13, 0)), "unknown type 13"),
        (header(0, 2, (text(b"k") + struct.pack("<IB", 0, 0)) * 2), "comes twice"),
        (header(0, 1, text(b"general.alignment") + struct.pack("<II", 4, 0)), "power of two"),
        (header(1, 0, record(b"w", 33, 2, 0)) + bytes(99), "multiple of 32"),
        (header(1, 0, record(b"w", -1, 0, 0)), "negative"),
        (header(1, 0, record(b"w", 64, 0, 0)) + bytes(99), "cut off"),
        (header(2, 0, record(b"v", 8, 0, 0) + record(b"w", 8, 0, 0)) + bytes(99), "overlaps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_refused_by_its_cause(tfmt, data, message):
    Path("a.gguf").write_bytes(data)
    assert message in tfmt.error(1, "inspect", "a.gguf")
