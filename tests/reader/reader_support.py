"""Builds and runs the C reader's programs, and makes the files that several tests use."""

import copy
import functools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from conftest import ROOT
from index_tree import Tree

import tfmt

GOLDEN = ROOT / "tests/release/v1"
READER = ROOT / "reader/tfmt_reader.c"
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
EVERYWHERE = "TFMT_READER_EVERYWHERE" in os.environ
TRIALS = int(os.environ.get("TFMT_TRIALS", "1"))

NOT_FOUND, DAMAGED, UNSUPPORTED, NEEDS_SHARD, BAD_ARGUMENT = range(1, 6)
TEXT, LIST, ENCODED = 253, 254, 255
DTYPES = [
    *("bool", "u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f16", "bf16", "f32", "f64"),
    *("f8e4m3", "f8e5m2", "u4", "s4", "f8e4m3fnuz", "f8e5m2fnuz", "f8e8m0", "f4e2m1"),
]
EXACT_TYPES = ["<u8", "<i8", "<f8"]

ENCODINGS = [
    name for names in tfmt.format_kinds().values() for name in names if tfmt.Format(name).encoding
]
# It has what no built-in encoding has: two kinds of tile in a plane, a field that is only carried,
# a float in two parts, and every operation.
PANEL = """
    tile 8x* 32  # Once for each 8 rows.
    field bias f32 @0 n(8:32)
    tile 8x32 160
    field s f16 8@0 n(8:8) 8@64 n(8:8)
    field m s7 @128 n(8:16) k(2:8 16:0)
    field q s4 @256 n(8:32) k(4:256 8:4)
    code q; scale s; offset -(m - 3) * 0.1 + s
    fit none
"""
# These have the statements that need feature bit 4, each with a shape that uses them.
EXTENDED = {
    "reader_rest": (
        (2, 7, 6),
        """
        plane a u8
        tile 4x* 16; field sums s32 @0 n(4:32) = -3 * sum q - 1
        tile 4x2 4; field q u4 @0 n(4:8) k(2:4) xor 5
        rest by_columns
        tile 1x* 4; field sums s32 @0
        tile 1x2 1; field q u4 @4 k(2:-4)
        plane b f16 by_columns
        tile 1x2 2; field s f16 @0
        tile 7x2 2; field mark u16 @0 = 513
        code q; scale s
        """,
    ),
    "reader_rows": (
        (9, 5),
        """
        tile 4x* 8; field s f16 @0 n(4:16)
        tile 4x2 8; field q s8 @0 n(4:8) k(2:32)
        rest
        tile 2x* 4; field s f16 @0 n(2:16)
        tile 2x2 4; field q s8 @0 n(2:16) k(2:8)
        code q; scale s; pad -1 last_row
        """,
    ),
    "reader_runs": (
        (2, 3, 5, 2, 3),
        "tile 2x4 8; field q u8 @0 n(2:32) k(4:8); code q; pad 7; matrix n(1) k(3 4 2) aligned",
    ),
}


class Platform(NamedTuple):
    compiler: list[str]
    runner: list[str]


PLATFORMS = {"native": Platform(["cc", "-g", *SANITIZERS], [])}
if EVERYWHERE:
    PLATFORMS |= {
        "optimized": Platform(["clang-14", "-O3", "-march=native", "-ffp-contract=fast"], []),
        "i686": Platform(["i686-linux-gnu-gcc", "-O2", "-static"], ["qemu-i386"]),
        "aarch64": Platform(
            ["aarch64-linux-gnu-gcc", "-O2", "-static", "-ffp-contract=fast"], ["qemu-aarch64"]
        ),
        "s390x": Platform(["s390x-linux-gnu-gcc", "-O2", "-static"], ["qemu-s390x"]),
        "windows": Platform(["x86_64-w64-mingw32-gcc-win32", "-O2"], ["wine"]),
    }
on_each_platform = pytest.mark.parametrize("platform", PLATFORMS)


@functools.cache
def scratch():
    return tempfile.TemporaryDirectory(prefix="tfmt-reader-", ignore_cleanup_errors=True)


@functools.cache
def xxhash_folder():
    """A folder with only xxHash's header, so that a cross compiler sees none of the host's."""
    folder = Path(scratch().name, "include")
    folder.mkdir()
    places = [Path(os.environ.get("CONDA_PREFIX", "/usr")), Path("/usr"), Path("/usr/local")]
    header = next(path for place in places if (path := place / "include/xxhash.h").exists())
    (folder / "xxhash.h").symlink_to(header)
    return folder


def compile_c(platform, *arguments):
    compiler = PLATFORMS[platform].compiler
    if platform == "native" and "CONDA_PREFIX" in os.environ:
        compiler = [*compiler, f"-Wl,-rpath,{os.environ['CONDA_PREFIX']}/lib"]
    flags = ["-std=c99", *WARNINGS, f"-I{READER.parent}", "-DTFMT_READER_XXHASH"]
    subprocess.run([*compiler, *flags, "-isystem", xxhash_folder(), *arguments], check=True)


@functools.cache
def build(platform, source):
    """Links a program with the reader, and gives the command that runs it."""
    library = Path(scratch().name, f"{platform}.o")
    if not library.exists():
        compile_c(platform, "-c", READER, "-o", library)
    program = library.with_name(f"{platform}-{source.stem}.exe")
    compile_c(platform, source, library, "-o", program)
    return [*PLATFORMS[platform].runner, program]


def run(command, **options):
    wine = {"WINEPREFIX": f"{scratch().name}/wine", "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | wine, **options
    )


def readable(item):
    """Turns the hex in one of the probe's objects into bytes, text and arrays."""
    for key in item.keys() & {"key", "name", "format_kind", "axis_names", "unknown_dtype"}:
        item[key] = bytes.fromhex(item[key]).decode()
    for key in item.keys() & {"text", "data"}:
        item[key] = bytes.fromhex(item[key])
    if "message" in item:
        item["message"] = bytes.fromhex(item["message"]).decode()
    if "bytes" in item:
        pair = [("exact", EXACT_TYPES[item["kind"]]), ("f32", "<f4")]
        values = np.frombuffer(bytes.fromhex(item["bytes"]), pair)
        return {"exact": values["exact"], "f32": values["f32"]}
    if "bits" in item:
        item["number"] = np.array(item["bits"], "<u8").view(EXACT_TYPES[item["kind"]]).item()
    return item


def probe(platform, folder, commands):
    """Runs commands of probe.c in a folder, and gives the result of each."""
    program = build(platform, Path(__file__).with_name("probe.c"))
    result = run(program, cwd=folder, input="".join(f"{line}\n" for line in commands))
    assert result.returncode == 0, result.stderr
    lines = result.stdout.replace(",]", "]").replace(",}", "}").splitlines()
    assert len(lines) == len(commands)
    return [json.loads(line[:-1], object_hook=readable) for line in lines]


def probe_files(platform, folder, files):
    for number, file in enumerate(files):
        (folder / f"{number}.tfmt").write_bytes(file)
    results = probe(platform, folder, [f"open {number}.tfmt" for number in range(len(files))])
    # Thousands of files are slow to remove once they have reached the disk.
    for number in range(len(files)):
        (folder / f"{number}.tfmt").unlink()
    return results


def by_name(result):
    assert not failures(result.get("tensors", result), deep=False)
    return {tensor["name"]: tensor for tensor in result["tensors"]}


def failures(result, deep=True):
    """The failed calls in a result. An empty slot of a set is none."""
    if isinstance(result, list):
        return [failure for item in result for failure in failures(item, deep)]
    if not isinstance(result, dict):
        return []
    if "status" in result:
        return [] if re.search("its set has nothing at", result["message"]) else [result]
    return failures(list(result.values())) if deep else []


def assert_same_bits(ours, theirs, name=""):
    """Any NaN stands for any other."""
    if theirs.dtype.kind == "f":
        ours, theirs = (np.where(np.isnan(x), x.dtype.type("nan"), x) for x in (ours, theirs))
    if ours.tobytes() != theirs.tobytes():
        np.testing.assert_array_equal(ours, theirs, name, strict=True)
        pytest.fail(f"{name}: a zero has the wrong sign")


def exact_values(tensor):
    """The main reader's values in logical order, in the 64-bit type of their kind."""
    values = np.asarray(tensor).ravel()
    kind = {"b": 0, "u": 0, "i": 1}.get(values.dtype.kind, 2)
    with np.errstate(all="ignore"):
        return values.astype(EXACT_TYPES[kind])


def assert_same_tensor(ours, tensor):
    """Compares what the probe printed with a tensor from the main reader."""
    assert tuple(ours["shape"]) == tensor.shape
    assert ours["dtype"] == ENCODED or DTYPES[ours["dtype"]] == str(tensor.dtype)
    assert "status" not in ours["values"], ours["values"]
    if tensor.size == 0:
        assert ours["values"]["exact"].size == 0
        return
    exact = exact_values(tensor)
    assert_same_bits(ours["values"]["exact"], exact, ours["name"])
    with np.errstate(all="ignore"):
        assert_same_bits(ours["values"]["f32"], exact.astype("f4"), ours["name"])


def noise(random, shape, dtype="f32", format="strided"):
    """A tensor over random bytes."""
    size = tfmt.Layout(shape, dtype, format).size_bytes
    return tfmt.frombuffer(bytearray(random.bytes(size)), shape, dtype, format)


def encoded_noise(random, format, shape):
    """Random bytes, but for groups that exist."""
    tensor = noise(random, shape, "f32", format)
    if "g_idx" in tensor.format.encoding.planes:
        groups = tensor.field("s").shape[-1]
        tensor.set_field("g", random.integers(groups, size=tensor.field("g").shape, dtype="i4"))
    return tensor


@functools.cache
def panel():
    return tfmt.register_encoding("reader_panel", PANEL)


@functools.cache
def extended_tensors():
    random = np.random.default_rng(1)
    return {
        name: encoded_noise(random, tfmt.register_encoding(name, text), shape)
        for name, (shape, text) in EXTENDED.items()
    }


def saved(tensors, **options):
    path = Path(scratch().name, "saved.tfmt")
    tfmt.save(path, tensors, **options)
    return path.read_bytes()


def only(tree, name):
    """A copy of a tree with one of its tensors."""
    tree = copy.deepcopy(tree)
    tree.index["tensors"] = [tree[name]]
    return tree


def swizzle(tree, layout, terms):
    """Gives a layout of a tree XOR terms, under a name that no format has."""
    layout.update(xor_terms=terms, offset_function=2, format={"kind": b"swizzled"})
    tree.features |= 8


@functools.cache
def small_files():
    """Files of one tensor each, which together have every table of the index."""
    random = np.random.default_rng(0)
    golden = Tree((GOLDEN / "tensors.tfmt").read_bytes())
    names = ["scalar", "reversed", "named é", "lowbit", "wide pitch", "per axis", "groups"]
    names += ["OIhw2i4o2i", "variants", "sequences", "set"]
    files = {name: bytes(only(golden, name)) for name in names}
    shapes = {"q4_0": (2, 64), "iq1_m": (1, 256), "q8_k": (1, 256), "nf4": (3, 7), panel(): (8, 32)}
    shapes |= {"gptq(act_order=true,group_size=16)": (8, 32), "nvfp4_planes": (2, 2, 16)}
    for format, shape in shapes.items():
        tensor = encoded_noise(random, format, shape)
        description = tensor.format.encoding.description
        files[tensor.format.kind] = saved({"w": tensor}, metadata={"description": description})
    files |= {name: saved({"w": tensor}) for name, tensor in extended_tensors().items()}
    typed = {"a": np.int16(-2), "b": ["x", "yz"], "c": [np.ones(2, "f4"), np.ones(1, "?")]}
    files["typed"] = saved({"w": np.arange(3, dtype="f4")}, typed_metadata=typed)

    pieces = Tree((GOLDEN / "pieces.tfmt").read_bytes())
    pieces.front = (GOLDEN / pieces.index.pop("shards")[0]["name"].decode()).read_bytes()[:192]
    pieces.features = 0
    files["pieces"] = bytes(pieces)
    unknown = Tree(saved({"w": np.arange(16, dtype="u1")}))
    unknown["w"]["unknown"] = {"dtype": b"C64", "shape": [1, 2]}
    files["unknown"] = bytes(unknown)
    swizzled = Tree(saved({"w": np.arange(24, dtype="u2").reshape(3, 8)}))
    swizzle(swizzled, swizzled["w"]["variants"][0]["layout"], [(2, 3, 1), (1, 0, 2)])
    files["swizzled"] = bytes(swizzled)
    return files
