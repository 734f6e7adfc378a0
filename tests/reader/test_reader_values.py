"""The C reader gives what the main reader gives."""

import struct

import numpy as np
import pytest
from index_tree import Tree
from reader_support import (
    BAD_ARGUMENT,
    DAMAGED,
    DTYPES,
    ENCODED,
    ENCODINGS,
    GOLDEN,
    LIST,
    NEEDS_SHARD,
    NOT_FOUND,
    TEXT,
    TRIALS,
    UNSUPPORTED,
    assert_same_tensor,
    by_name,
    encoded_noise,
    extended_tensors,
    failures,
    noise,
    on_each_platform,
    panel,
    probe,
    probe_files,
    saved,
    small_files,
    swizzle,
)

import tfmt

pytestmark = on_each_platform

FORMATS = ["nchw", "nhwc", "nChw8c", "OIhw4i16o4i", "hwio", "NHWCD4", "ABcd8b16a2b"]
FORMATS += ["image2d(axis=2,pitch_bytes=64)", "image2d(layout=conv_weights,pitch_pixels=4)"]


def compare(platform, path, command="open"):
    """Compares every tensor and variant of a file, and gives what the probe printed."""
    (result,) = probe(platform, path.parent, [f"{command} {path.name}"])
    assert not failures(result)
    archive, tensors = tfmt.load(path), by_name(result)
    assert list(tensors) == list(archive)
    for name, ours in tensors.items():
        for each in [ours, *ours["variants"]]:
            assert_same_tensor(each, archive[name])
    return tensors


def numbers(values):
    return [value["number"] for value in values]


def random_view(random, tensor):
    steps = random.choice([1, 1, 1, 2, -1, -3], tensor.ndim)
    starts = [random.integers(n) if n and random.random() < 0.3 else None for n in tensor.shape]
    view = tensor[
        tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))
    ]
    return view.transpose(*map(int, random.permutation(view.ndim))) if view.ndim > 1 else view


@pytest.mark.parametrize(
    "name",
    [
        *("v1/tensors", "v1/shards", "v1/pieces", "v1/graph"),
        *("v1.1/built_in", "v1.1/encodings", "v1.1/metadata", "v1.1/graph"),
    ],
)
def test_the_golden_files(platform, name):
    assert compare(platform, GOLDEN.parent / f"{name}.tfmt")


def test_the_attributes_and_parts_of_the_golden_tensors(platform):
    whole, in_pieces = probe(platform, GOLDEN, ["open tensors.tfmt", "open pieces.tfmt"])
    assert [(pair["key"], pair["text"]) for pair in whole["metadata"]] == [("epoch", b"3")]
    tensors = by_name(whole)
    assert tensors["named é"]["axis_names"] == "NC"
    assert [tensors[name]["compute_dtype"] for name in ("named é", "f16")] == [11, -1]
    assert tensors["groups"]["groups"] == [1, 4, 0, 1]
    quantization = tfmt.load(GOLDEN / "tensors.tfmt")["groups"].quantization
    assert_same_tensor(tensors["groups"]["scales"][0], quantization.scales)
    assert_same_tensor(tensors["groups"]["zero_points"][0], quantization.zero_points)
    assert tensors["tied"]["planes"] == tensors["variants"]["planes"]
    assert [(p["key"], p["text"]) for p in tensors["plug-in"]["format_params"]] == [("tile", b"4")]

    batch = tensors["sequences"]
    assert (batch["order"], batch["beams"], batch["padding_is_negative"]) == (0, 0, 1)
    assert numbers(batch["lengths"]) == [5, 0, 2]

    first, absent, last = tensors["set"]["members"]
    start = tensors["set"]["planes"][0]["position"]
    assert numbers(tensors["set"]["grid"]) == [3]
    assert absent["status"] == NOT_FOUND
    places = [(m["planes"][0]["position"] - start, m["planes"][0]["size"]) for m in (first, last)]
    assert places == [(0, 60), (64, 2)]
    assert (first["shape"], list(last["values"]["f32"])) == ([3, 5], [7, 7])

    w = by_name(in_pieces)["w"]
    assert w["planes"] == []
    assert [piece["origin"] for piece in w["pieces"]] == [[0, 0], [0, 2]]
    assert_same_tensor(w["pieces"][1], tfmt.load(GOLDEN / "pieces.tfmt")["w"][:, 2:])


def test_every_number_of_the_narrow_dtypes_and_many_of_the_wide(platform, tmp_path):
    random = np.random.default_rng(0)
    tensors = {dtype: noise(random, (3001,), dtype) for dtype in DTYPES}
    for dtype in DTYPES:
        bits = tfmt.Layout((8,), dtype).size_bytes
        if bits <= 16:
            patterns = np.arange(65536 if dtype == "f16" else 256, dtype="u2" if bits > 8 else "u1")
            shape = (patterns.nbytes * 8 // bits,)
            tensors[f"all {dtype}"] = tfmt.frombuffer(patterns.tobytes(), shape, dtype)
    tensors["ends"] = np.array([-(2**63), 2**63 - 1, 2**53 + 1, 2**62 + 2**38 + 1])
    tensors["huge"] = np.array([1e300, -1e300, 5e-324, -0.0, np.inf, np.nan])
    tfmt.save(tmp_path / "a.tfmt", tensors)
    assert len(compare(platform, tmp_path / "a.tfmt")) == len(tensors)


@pytest.mark.parametrize("seed", range(TRIALS))
def test_random_formats_views_and_variants(platform, tmp_path, seed):
    random = np.random.default_rng(seed)
    with tfmt.ArchiveWriter(tmp_path / "a.tfmt") as writer:
        for i in range(150):
            dtype, format = str(random.choice(DTYPES)), str(random.choice(FORMATS))
            if dtype in ("u4", "s4") and i % 2:
                format = "lowbit(align_bits=32)"
            elif "4" in dtype[:2] and format.startswith("image2d"):
                format = "nChw8c"
            shape = tuple(map(int, random.integers(0 if i % 20 == 0 else 1, [4, 20, 5, 6])))
            tensor = noise(random, shape, dtype, format)
            writer.add(f"whole {i}", tensor)
            writer.add(f"view {i}", random_view(random, tensor))
            if i % 5 == 0:
                writer.add(f"variants {i}", tensor, format=FORMATS[i % 4 : i % 4 + 3])
        for rank in (0, 1, 7, 32):
            shape = (2,) * min(rank, 7) + (1,) * max(rank - 7, 0)
            writer.add(f"rank {rank}", noise(random, shape).T)
    tensors = compare(platform, tmp_path / "a.tfmt")
    assert len(tensors["variants 5"]["variants"]) == 3
    archive = tfmt.load(tmp_path / "a.tfmt")
    for name in (f"whole {i}" for i in range(150)):
        assert tensors[name]["planes"][0]["data"] == bytes(archive[name].raw())


@pytest.mark.parametrize("seed", range(TRIALS))
def test_quantized_tensors(platform, tmp_path, seed):
    random = np.random.default_rng(seed)
    tensors = {}
    for i in range(120):
        dtype = str(
            random.choice(["s8", "u8", "s4", "u4", "s16", "u32", "s32", "f8e4m3", "f4e2m1"])
        )
        values = random.standard_normal(random.integers(1, [4, 20, 4, 9]), "f4") + 0.5
        axis = int(random.integers(4))
        options = [{}, {"axis": axis}, {"axis": axis, "group_size": int(random.integers(1, 9))}]
        tensors[f"q{i}"] = quantized = tfmt.quantize(
            values,
            dtype,
            format=str(random.choice(FORMATS[:4])),
            scale="asymmetric" if dtype[0] != "f" and i % 2 else "symmetric",
            scale_dtype="f32" if "32" in dtype else str(random.choice(["f32", "f16", "bf16"])),
            **options[i % 3],
        )
        tensors[f"view {i}"] = random_view(random, quantized)
    tfmt.save(tmp_path / "a.tfmt", tensors)
    groups = [ours["groups"] for ours in compare(platform, tmp_path / "a.tfmt").values()]
    assert any(origin != 0 for _, _, origin, _ in groups)
    assert any(step < 0 for _, _, _, step in groups)


@pytest.mark.parametrize("seed", range(TRIALS))
def test_every_encoding_and_its_planes(platform, tmp_path, seed):
    random = np.random.default_rng(seed)
    tensors = {}
    for format in [*ENCODINGS, panel()]:
        encoding = tfmt.Format(format).encoding
        rows, columns = encoding.block_shape
        shape = (2 * rows, 2 * columns) if rows * columns < 1024 else (rows, columns)
        if "\npad" in encoding.description:
            shape = (min(rows, 16) + 3, min(columns, 128) + 5)
        tensors[f"{format}"] = tensor = encoded_noise(random, format, shape)
        if tensor.size <= 1024:
            tensors[f"{format} batch"] = encoded_noise(random, format, (2, *shape))
        if rows == 1 and columns > 8:
            tensors[f"{format} vector"] = encoded_noise(random, format, (columns,))
    tensors["tall"] = encoded_noise(random, "nvfp4_planes(swizzled=true)", (130, 80))
    tensors["blocks"] = encoded_noise(random, "fp8_blocks(rows=2,columns=3)", (2, 5, 7))
    tensors["empty"] = tfmt.zeros((0, 32), "f32", "q4_0")
    tensors["narrower"] = encoded_noise(random, "torch_int4(isa=avx2)", (38, 32))
    tensors |= extended_tensors()
    tensors["transposed"] = tensors["q4_k batch"].transpose(2, 0, 1)
    tfmt.save(tmp_path / "a.tfmt", tensors)

    file = (tmp_path / "a.tfmt").read_bytes()
    for name, ours in compare(platform, tmp_path / "a.tfmt").items():
        assert ours["dtype"] == ENCODED
        assert tuple(p["name"] for p in ours["planes"]) == tensors[name].format.encoding.planes
        for plane in ours["planes"] if name != "transposed" else []:
            theirs = tensors[name].plane(plane["name"])
            assert DTYPES[plane["dtype"]] == str(theirs.dtype)
            assert plane["data"] == bytes(theirs.raw())
            assert plane["data"] == file[plane["position"] :][: plane["size"]]


def test_variants_in_several_encodings(platform, tmp_path):
    weights = np.random.default_rng(0).standard_normal((8, 64), "f4")
    with tfmt.ArchiveWriter(tmp_path / "a.tfmt") as writer:
        writer.add("w", weights, format=["q4_0", "q4_0_8x8", "mlx(bits=4,group_size=32)"])
    variants = by_name(probe(platform, tmp_path, ["open a.tfmt"])[0])["w"]["variants"]
    assert [variant["format_kind"] for variant in variants] == ["q4_0", "q4_0_8x8", "mlx"]
    for variant in variants:  # They may differ in the sign of a zero.
        assert np.array_equal(
            variant["values"]["f32"], np.ravel(tfmt.load(tmp_path / "a.tfmt")["w"])
        )


def test_views_that_the_format_allows_and_no_writer_stores(platform, tmp_path):
    values = np.arange(2 * 20, dtype="f4").reshape(2, 20)
    tree = Tree(saved({"w": tfmt.asarray(values).to("aB8b")}))
    windows = [(5, 3, 1), (6, 17, -3), (1, 19, 7), (10, 1, 2)]
    files = []
    for window in windows:
        tree["w"]["variants"][0]["layout"]["axes"][1] = window
        files.append(bytes(tree))
    for (extent, origin, step), result in zip(
        windows, probe_files(platform, tmp_path, files), strict=True
    ):
        expected = values[:, origin::step][:, :extent]
        assert_same_tensor(by_name(result)["w"], tfmt.asarray(expected))


def test_a_grid_of_pieces_in_any_order(platform, tmp_path):
    values = noise(np.random.default_rng(0), (5, 7, 6), "s64")
    cuts = [(0, 2, 2, 5), (0, 3, 7), (0, 1, 4, 6)]
    boxes = [
        tuple(slice(*cut[i : i + 2]) for cut, i in zip(cuts, index, strict=True))
        for index in np.ndindex(3, 2, 3)
    ]
    parts = {str(i): values[box].to("cab" if i % 2 else "aBc4b") for i, box in enumerate(boxes)}
    tree = Tree(saved({"w": values, **parts}))
    whole = tree["w"]
    whole["variants"][0]["payload"] = {"checksums": []}
    whole["pieces"] = [
        {"origin": [each.start for each in boxes[i]], "array": tree[str(i)]["variants"][0]}
        for i in np.random.default_rng(0).permutation(len(boxes))
    ]
    tree.index["tensors"] = [whole]
    (tmp_path / "a.tfmt").write_bytes(bytes(tree))
    assert_same_tensor(compare(platform, tmp_path / "a.tfmt")["w"], values)


def test_the_members_of_a_set_lie_one_after_another(platform, tmp_path):
    random = np.random.default_rng(0)
    members = [
        noise(random, (3, 5), "u8", "image2d(axis=1,pitch_bytes=32)"),
        noise(random, (3,), "s4"),
        encoded_noise(random, "mlx(bits=4,group_size=32)", (1, 32)),
        noise(random, (2, 3), "f16", "aB8b"),
    ]
    buffer = b""
    for member in members:
        buffer += bytes(-len(buffer) % 8) + bytes(member.raw())
    tree = Tree(saved({"w": buffer, **{str(i): each for i, each in enumerate(members)}}))
    layouts = [{"layout": tree[str(i)]["variants"][0]["layout"]} for i in range(4)]
    tree["w"]["set"] = {"grid": [2, 2], "alignment": 8, "members": layouts}
    (tmp_path / "a.tfmt").write_bytes(bytes(tree))
    found = compare(platform, tmp_path / "a.tfmt")["w"]["members"]
    for ours, member in zip(found, members, strict=True):
        assert_same_tensor(ours, member)


def test_xor_terms_in_values_and_scales(platform, tmp_path):
    codes = np.arange(64).reshape(8, 8) * 5 % 13
    quantized = tfmt.quantize(
        codes.astype("f4") * np.arange(1, 9, dtype="f4")[:, None], "s4", axis=0
    )
    tree = Tree(saved({"u": np.arange(64, dtype="u2"), "q": quantized}))
    swizzle(tree, tree["u"]["variants"][0]["layout"], [(3, 3, 0), (1, 0, 5)])
    swizzle(tree, tree["q"]["variants"][0]["layout"], [(2, 4, 0)])
    swizzle(tree, tree["q"]["quantization"]["scales"]["layout"], [(1, 2, 0)])
    (tmp_path / "a.tfmt").write_bytes(bytes(tree))
    k = np.arange(64) ^ np.arange(64) >> 3
    values = compare(platform, tmp_path / "a.tfmt")["u"]["values"]["exact"]
    assert np.array_equal(values, k ^ (k & 1) << 5)


def test_a_variant_that_needs_a_plug_in_is_passed_over(platform, tmp_path):
    tree = Tree(small_files()["variants"])
    files = []
    for variant in tree["variants"]["variants"]:
        variant["layout"]["offset_function"] = 1
        files.append(bytes(tree))
    one, both = (by_name(result)["variants"] for result in probe_files(platform, tmp_path, files))
    assert_same_tensor(one, tfmt.load(GOLDEN / "tensors.tfmt")["variants"])
    assert [variant["needs_plug_in"] for variant in one["variants"]] == [1, 0]
    assert both["needs_plug_in"]
    assert both["values"]["status"] == UNSUPPORTED
    assert "plug-in" in both["values"]["message"]


def test_typed_metadata(platform, tmp_path):
    types = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
    metadata = {
        f"{t} {e}": np.dtype(t).type(getattr(np.iinfo(t), e)) for t in types for e in ("min", "max")
    }
    deep = np.arange(2, dtype="u2")
    for _ in range(7):
        deep = [deep]
    metadata |= {"f4": np.float32(0.1), "f8": 0.1, "yes": True, "é": "a\0b", "": "", "deep": deep}
    metadata |= {"words": ["a", "", "ü"], "none": np.zeros(0, "i2")}
    metadata |= {"lists": [np.array([1.5, -2], "f4"), ["x"], np.array([True, False])]}

    def check(ours, theirs):
        if isinstance(theirs, str):
            assert (ours["type"], ours["text"]) == (TEXT, theirs.encode())
        elif isinstance(theirs, list | np.ndarray):
            assert ours["type"] == LIST
            for item, expected in zip(ours["list"], theirs, strict=True):
                assert item["type"] == ours["item_type"]
                check(item, expected)
        else:
            assert DTYPES[ours["type"]] == str(tfmt.asarray(np.array(theirs)).dtype)
            assert ours["number"] == np.array(theirs).item()

    (result,) = probe_files(platform, tmp_path, [saved({}, typed_metadata=metadata)])
    pairs = {pair["key"]: pair for pair in result["metadata"]}
    assert list(pairs) == list(metadata)
    assert DTYPES[pairs["none"]["item_type"]] == "s16"
    for key, value in metadata.items():
        check(pairs[key], value)


def test_unknown_arrays(platform, tmp_path):
    array = np.asfortranarray(np.arange(6, dtype="c8").reshape(2, 3))
    np.savez(tmp_path / "a.npz", w=array)
    # One tensor of ggml's type 34, TQ1_0, whose blocks of 256 values take 54 bytes.
    header = b"GGUF" + struct.pack("<IQQQcIQQIQ", 3, 1, 0, 1, b"w", 2, 256, 2, 34, 0)
    (tmp_path / "a.gguf").write_bytes(header.ljust(96, b"\0") + bytes(range(108)).ljust(128, b"\0"))
    for kind in ("npz", "gguf"):
        tfmt.convert(tmp_path / f"a.{kind}", tmp_path / f"{kind}.tfmt")
    results = probe(platform, tmp_path, ["open npz.tfmt", "open gguf.tfmt"])
    assert [
        (
            w["unknown_dtype"],
            w["unknown_flags"],
            numbers(w["unknown_shape"]),
            w["planes"][0]["data"],
        )
        for w in (by_name(result)["w"] for result in results)
    ] == [
        ("<c8", [1, 0, 1], [2, 3], array.tobytes("F")),
        ("TQ1_0", [0, 1, 0], [2, 256], bytes(tfmt.load(tmp_path / "a.gguf").read_bytes("w"))),
    ]


def test_tensors_that_span_shards(platform, tmp_path):
    random = np.random.default_rng(0)
    tensors = {
        "first": noise(random, (10,)),
        "transposed": noise(random, (190, 200), "f64").T,
        "encoded": noise(random, (120, 512), "f32", "q8_0"),
        "last": noise(random, (10,)),
    }
    path = tmp_path / "a.tfmt"
    tfmt.save(path, tensors, shard_size=65536)
    apart, joined = compare(platform, path), compare(platform, path, "join")
    assert ["data" in ours["planes"][0] for ours in apart.values()] == [True, False, False, True]
    assert joined["encoded"]["planes"][0]["data"] == bytes(tensors["encoded"].raw())

    shards = sorted(tmp_path.glob("*.tfmtshard"))
    shards[2].unlink()
    partial = by_name(probe(platform, tmp_path, ["open a.tfmt"])[0])
    assert_same_tensor(partial["last"], tensors["last"])
    assert {failure["status"] for failure in failures(partial["transposed"])} == {NEEDS_SHARD}
    assert "shard 2, which was not supplied" in partial["transposed"]["values"]["message"]

    shards[2].write_bytes(b"short")
    (result,) = probe(platform, tmp_path, ["open a.tfmt"])
    assert result == {
        "status": DAMAGED,
        "message": f"shard '{shards[2].name}': it has 5 bytes, but the index says 65536",
    }


def test_a_change_to_any_payload_fails_its_checksum(platform, tmp_path):
    def payloads(node):
        if isinstance(node, dict) and node.get("checksums"):
            yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from payloads(child) if isinstance(child, dict | list) else ()

    files = [small_files()[name] for name in ("groups", "variants", "pieces", "set")]
    files.append(saved({"w": np.zeros(40000)}))
    places = [
        (file, payload["offset"] + payload["size"] - 1)
        for file in files
        for payload in payloads(Tree(file).index)
    ]
    assert len(places) == 10
    places += [(files[0], 40), (files[0], files[0].index(b"groups"))]
    changed = [file[:at] + bytes([file[at] ^ 1]) + file[at + 1 :] for file, at in places]
    *tensors, header, index = probe_files(platform, tmp_path, changed)
    for result in tensors:
        assert result["verified"] is True
        assert "their checksum does not match" in result["tensors"][0]["verified"]["message"]
    assert header["verified"]["message"].startswith("the header is damaged")
    assert index["verified"]["message"].startswith("the index is damaged")


def test_wrong_calls_say_what_is_wrong(platform):
    _, errors = probe(platform, GOLDEN, ["open shards.tfmt", "misuse"])
    assert [
        (error["status"], error["message"].removeprefix("tensor 'long': ")) for error in errors
    ] == [
        (NOT_FOUND, "there is no tensor number 1; the count is 1"),
        (NOT_FOUND, "tensor 'lon': none of the file's 1 tensors has this name"),
        (NOT_FOUND, "tensor 'long?': none of the file's 1 tensors has this name"),
        (NOT_FOUND, "there is no shard number 2; the count is 2"),
        (NOT_FOUND, "there is no variant number 1; the count is 1"),
        (NOT_FOUND, "there is no array of scales number 0; the count is 0"),
        (BAD_ARGUMENT, "7 is not a kind of part"),
        (NOT_FOUND, "there is no plane number 1; the count is 1"),
        (NOT_FOUND, "the list has no more values"),
        (BAD_ARGUMENT, "1 values from element 66000 on go past its end"),
        (BAD_ARGUMENT, f"2 values from element {2**63 - 1} on go past its end"),
        (BAD_ARGUMENT, "the buffer for its values is NULL"),
        (BAD_ARGUMENT, "1 shards were supplied, but the file has 2"),
        (NEEDS_SHARD, "its bytes are in shards; supply them with tfmt_set_shards"),
        (BAD_ARGUMENT, "the file's bytes are NULL"),
        (BAD_ARGUMENT, "the file is not open"),
    ]
