"""The C reader on files that are damaged, or that no writer should make."""

import collections
import re
import struct

import numpy as np
import pytest
from index_tree import Tree, seal
from reader_support import (
    DAMAGED,
    GOLDEN,
    TRIALS,
    UNSUPPORTED,
    assert_same_tensor,
    failures,
    on_each_platform,
    probe_files,
    small_files,
)

import tfmt

pytestmark = on_each_platform

EXTREMES = [0, 1, -1, 2, 3, 7, 8, 31, 33, 64, 255, 2**20, 2**31 - 1, -(2**31), 2**32]
EXTREMES += [2**54, -(2**54), 2**54 + 1, 2**62, 2**63 - 1, -(2**63), 2**64 - 1]

# What docs/c-reader.md lists as harmless to the C reader.
ONLY_THE_MAIN_READER_REFUSES = (
    "not a valid FlatBuffer|are called|must be named in|overlaps|must be finite"
    # Derived fields and padding matter only to writers.
    "|'pad|field (bsums|sums|mark): (it cannot read|it names no|an operation|a sum)"
    "|field (sums|mark): it has (an unknown operation|one number|operands)"
    "|comes twice|must be distinct letters|its rest has no tile|both a sum_of and a derivation"
    "|says what the padding holds|put that field inside a sum|with 'groups', it cannot read"
    "|knows GGUF versions|image2d.* does not fit its payload"
)
# What docs/file-format.md forbids, and the main reader lets pass. It trusts a known format over
# `contiguous_span`, and needs only those rows of an encoded tensor that a view reaches.
ONLY_THE_C_READER_REFUSES = "is not UTF-8|a member spans|outside its set|'w': a layout needs"


def slots(node):
    """Every place in a tree, as a container and a key."""
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 8)):
        yield node, key
        if isinstance(node[key], dict | list) and key not in ("checksums", "values"):
            yield from slots(node[key])


def change_the_tree(random, file):
    """Changes, removes or repeats one value of the index. The FlatBuffer itself stays valid."""
    tree = Tree(file)
    places = list(slots(tree.index))
    node, key = places[random.integers(len(places))]
    value = node[key]
    if isinstance(value, int):
        choices = [
            value + 1,
            value - 1,
            2 * value,
            -value,
            EXTREMES[random.integers(len(EXTREMES))],
        ]
        node[key] = choices[min(random.integers(6), 4)]
    elif isinstance(value, list) and value and random.random() < 0.5:
        value.append(value[0])
    else:
        del node[key]
    try:
        return bytes(tree)
    except struct.error:  # The number does not fit its field, or a struct has lost a member.
        return change_the_tree(random, file)


def change_some_bytes(random, file):
    changed = bytearray(file)
    start = struct.unpack_from("<Q", file, 16)[0]
    for at in random.integers(start, len(file), random.integers(1, 3)):
        changed[at] = random.choice([0, 255, changed[at] ^ 1 << random.integers(8)])
    return seal(changed)


def read_with_the_main_reader(file):
    """Gives the tensors, or why the file is refused."""
    try:
        archive = tfmt.load(file, checksums="never")
        archive.typed_metadata  # noqa: B018
        tensors = {name: archive[name] for name in archive if name not in archive.unknown}
        for tensor in tensors.values():
            np.asarray(tensor[(slice(0, 256),) * tensor.ndim] if tensor.size > 1 << 17 else tensor)
        return tensors
    except (ValueError, OSError, RuntimeError, IndexError) as error:
        return str(error)


@pytest.mark.parametrize("seed", range(TRIALS))
@pytest.mark.parametrize("change", [change_the_tree, change_some_bytes])
def test_both_readers_agree_on_changed_files(platform, tmp_path, change, seed):
    random = np.random.default_rng(seed)
    originals = small_files().values()
    files = [
        change(random, file) for file in originals for _ in range(60 if len(file) < 9999 else 5)
    ]
    outcomes, surprises = collections.Counter(), set()
    for file, ours in zip(files, probe_files(platform, tmp_path, files), strict=True):
        theirs = read_with_the_main_reader(file)
        refusals = [f["message"] for f in failures(ours) if "checksum does not" not in f["message"]]
        outcomes[bool(refusals), isinstance(theirs, str)] += 1
        if isinstance(theirs, str):
            if not refusals and not re.search(ONLY_THE_MAIN_READER_REFUSES, theirs):
                surprises.add(f"the main reader: {theirs}")
            continue
        surprises |= {text for text in refusals if not re.search(ONLY_THE_C_READER_REFUSES, text)}
        for tensor in [] if refusals else ours["tensors"]:
            if tensor["name"] in theirs and theirs[tensor["name"]].size <= 1 << 17:
                assert_same_tensor(tensor, theirs[tensor["name"]])
    assert not surprises, "\n".join(sorted(surprises))
    assert min(outcomes[False, False], outcomes[True, True]) > len(files) / 10


def test_headers(platform, tmp_path):
    file = small_files()["scalar"]

    def with_field(at, code, value):
        return file[:at] + struct.pack(code, value) + file[at + struct.calcsize(code) :]

    cases = [
        (b"", DAMAGED, "not a .tfmt file"),
        (b"GGUF" + file[4:], DAMAGED, "not a .tfmt file"),
        (file[:63], DAMAGED, "cut off inside its header"),
        (file[:-1], DAMAGED, f"has {len(file) - 1} bytes, but its header says {len(file)}"),
        (file + b"\0", DAMAGED, "its header says"),
        (with_field(8, "<I", 2), UNSUPPORTED, "format version 2"),
        (with_field(8, "<I", 0), DAMAGED, "format version 0"),
        (with_field(12, "<I", 32), UNSUPPORTED, "requires feature 5"),
        (with_field(12, "<I", 2**31), UNSUPPORTED, "requires feature 31"),
        (with_field(16, "<Q", 2**64 - 64), DAMAGED, "where none can be"),
        (with_field(16, "<Q", 0), DAMAGED, "where none can be"),
        (with_field(24, "<Q", 2**64 - 1), DAMAGED, "past the limit"),
        (file[:16] + struct.pack("<QQ32x", 64, 0), DAMAGED, "has only 0 bytes"),
    ]
    results = probe_files(platform, tmp_path, [case[0] for case in cases])
    for (_, status, words), result in zip(cases, results, strict=True):
        assert result["status"] == status
        assert words in result["message"]


def test_an_index_that_is_cut_anywhere_is_refused(platform, tmp_path):
    file = bytes(Tree(small_files()["typed"]))
    start = struct.unpack_from("<Q", file, 16)[0]
    cut = [
        file[:24] + struct.pack("<Q", end - start) + file[32:end] for end in range(start, len(file))
    ]
    for result in probe_files(platform, tmp_path, list(map(seal, cut))):
        assert {failure["status"] for failure in failures(result)} == {DAMAGED}


def pairs(*pieces):
    return {
        "gguf_version": 3,
        "count": 1,
        "pairs": list(struct.pack("<Qc", 1, b"k") + b"".join(pieces)),
    }


LAYOUT = "tensors.0.variants.0.layout"
ENCODING = f"{LAYOUT}.encoding"
RULES = [
    ("scalar", "tensors.0.name", b"\xed\xa0\x80", "name of a tensor is not UTF-8"),
    ("scalar", "tensors.0.name", b"\xc0\xaf", "name of a tensor is not UTF-8"),
    ("scalar", "tensors.0.name", b"a" * 16385, "past the limit of 16384"),
    ("scalar", "tensors.0.variants", [], "tensor 'scalar': it has no variant"),
    ("scalar", f"{LAYOUT}.dtype", 21, "dtype number 21 is unknown"),
    ("scalar", f"{LAYOUT}.dtype", 255, "must have an encoding"),
    ("scalar", f"{LAYOUT}.axes", [(1, 0, 1)] * 33, "past the limit of 32"),
    ("scalar", f"{LAYOUT}.axes", [(2**32, 0, 1)] * 2, "over 2^54 elements"),
    ("scalar", f"{LAYOUT}.view_of", {}, "view_of"),
    ("scalar", f"{LAYOUT}.offset", 1, "needs 8 bytes, but its payload has 4"),
    ("reversed", f"{LAYOUT}.digits", [(2**40, 0, 0), (4, 0, 1)], f"needs {2**43} bytes"),
    ("reversed", f"{LAYOUT}.offset", 2, "reaches element -1"),
    ("lowbit", "tensors.0.variants.0.payload.size", 11, "needs 12 bytes"),
    ("lowbit", "tensors.0.variants.0.payload.offset", 2**64 - 64, "outside the file's data"),
    ("swizzled", f"{LAYOUT}.xor_terms", [(2, 1, 0)], "XOR term 0 needs two separate ranges"),
    ("swizzled", f"{LAYOUT}.xor_terms", [(1, 32, 0)], "among bits 0 to 31"),
    ("swizzled", f"{LAYOUT}.xor_terms", [(1, 1, 0)] * 33, "past the limit of 32"),
    ("swizzled", f"{LAYOUT}.xor_terms", [(1, 0, 3)], "span of 24 ends inside a block of 16"),
    ("swizzled", f"{LAYOUT}.xor_terms", [], "exactly if its offset_function is 2"),
    ("swizzled", f"{LAYOUT}.offset", 1, "needs 64 bytes, but its payload has 48"),
    ("variants", "tensors.0.variants.1.layout.dtype", 6, "variant 1 differs"),
    ("groups", "tensors.0.quantization.group_size", 2, "2 scales or zero points do not fit axis 1"),
    ("groups", "tensors.0.quantization.group_step", -1, "the origin 0 and the step -1"),
    ("sequences", "tensors.0.sequences.lengths", [6, 0, 2], "do not fit its shape"),
    ("set", "tensors.0.set.alignment", 128, "member 2 ends at byte 130"),
    ("pieces", "tensors.0.pieces.1.origin", [0, 1], "overlap, or leave a gap"),
    ("pieces", "tensors.0.pieces.1.origin", [0, 3], "starts at 3 on axis 1"),
    ("q4_0", f"{ENCODING}.fields.1.parts.0.first", 17, "reaches bit 144 of a tile of 18 bytes"),
    ("q4_0", f"{ENCODING}.code", [(3, 0, 0, 0)], "lacks its operands"),
    ("q4_0", f"{LAYOUT}.whole_shape", [1, 64], "outside its encoded tensor of 64 values"),
    ("nf4", f"{ENCODING}.tables.0.values", [0] * 15, "one entry for each number"),
    ("nf4", f"{LAYOUT}.plane_offsets", [0, 8], "planes 0 and 1 overlap"),
    ("gptq", f"{LAYOUT}.plane_offsets", [384, 512, 576, 0], "but its payload has"),
    ("gptq", f"{LAYOUT}.plane_offsets", [128, 256, 288, 0], "which does not exist"),
    ("typed", "typed_metadata", pairs(struct.pack("<IB", 7, 2)), "metadata 'k': a bool is 2"),
    ("typed", "typed_metadata", pairs(struct.pack("<IB", 13, 0)), "unknown type 13"),
    ("typed", "typed_metadata", pairs(struct.pack("<IIQ", 9, 12, 2**61)), "ends 0 bytes into"),
    ("typed", "typed_metadata", pairs(struct.pack("<IIQ", 9, 8, 2**63)), "ends 0 bytes into"),
    ("typed", "typed_metadata", pairs(b"\t\0\0\0", struct.pack("<IQ", 9, 1) * 999), "than 8 deep"),
    ("shards", "shards.0.name", b"../a.tfmtshard", "no folder in it"),
    ("shards", "shards.0.name", b"a\0.tfmtshard", "no folder in it"),
    ("shards", "shards.0.name", b"passwd", "must end in .tfmtshard"),
    ("shards", "shards.0.size", 65600, "shard 1 cannot start at byte 65600"),
    ("shards", "shards.1.size", 2**64 - 1, "too large"),
]


def test_each_broken_rule_is_named(platform, tmp_path):
    originals = small_files() | {"shards": (GOLDEN / "shards.tfmt").read_bytes()}
    rules = list(RULES)
    if platform == "windows":
        rules += [("shards", "shards.0.name", b"..\\a.tfmtshard", "no folder in it")]
    files = []
    for name, path, value, _ in rules:
        tree = Tree(originals[name])
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
        node = tree.index
        for step in steps:
            node = node[step]
        node[last] = value
        files.append(bytes(tree))
    for (*_, words), result in zip(rules, probe_files(platform, tmp_path, files), strict=True):
        assert words in "".join(failure["message"] for failure in failures(result)[:1])


def test_a_long_name_leaves_room_for_the_cause(platform, tmp_path):
    tree = Tree(small_files()["scalar"])
    tree["scalar"].update(name=("a" + "é" * 999).encode(), variants=[])
    (failure,) = failures(probe_files(platform, tmp_path, [bytes(tree)]))
    assert failure["message"] == f"tensor 'a{'é' * 47}...': it has no variant"
