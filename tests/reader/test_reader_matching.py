"""The C reader finds a variant by where its bits lie, and never by its name."""

import math

import numpy as np
import pytest
from index_tree import Tree
from reader_support import (
    BAD_ARGUMENT,
    DTYPES,
    ENCODINGS,
    EXTENDED,
    GOLDEN,
    NOT_FOUND,
    PANEL,
    TRIALS,
    encoded_noise,
    extended_tensors,
    on_each_platform,
    panel,
    probe,
    saved,
    small_files,
)

import tfmt

pytestmark = on_each_platform

Q4_0 = "tile 1x32 18; field d f16 @0; field q u4 @16 k(2:4 16:8); code q; zero 8; scale d"


def layout(tensor, dtype, digits):
    numbers = [tensor, DTYPES.index(dtype), *(number for digit in digits for number in digit)]
    return "layout " + " ".join(map(str, numbers))


def encoding(tensor, description):
    return f"encoding {tensor} " + description.replace("\n", "\f")


def ask(platform, folder, file, questions):
    (folder / "a.tfmt").write_bytes(file)
    return probe(platform, folder, ["open a.tfmt", *questions])[1:]


def found(answers):
    assert {answer.get("status", NOT_FOUND) for answer in answers} == {NOT_FOUND}, answers
    return ["status" not in answer for answer in answers]


def addresses(shape, digits):
    """The k of each index when the lowest k is 0, and how many elements the digits span."""
    start = -sum((size - 1) * stride for _, size, stride in digits if stride < 0)
    k, positions = np.full(shape, start), list(np.indices(shape))
    for axis, size, stride in reversed(digits):
        positions[axis], digit = np.divmod(positions[axis], size)
        k += digit * stride
    return k, 1 + sum((size - 1) * abs(stride) for _, size, stride in digits)


def random_digits(random, shape):
    digits = []
    for axis, extent in enumerate(shape):
        inner = [int(size) for size in random.choice([1, 2, 2, 3, 4], random.integers(3))]
        digits += [[axis, size, 0] for size in [-(-extent // math.prod(inner)), *inner]]
    stride = 1
    for i in random.permutation(len(digits)) if random.random() < 0.5 else range(len(digits))[::-1]:
        digits[i][2] = stride * int(random.choice([1, 1, 1, 1, 1, 1, -1, 0]))
        stride *= digits[i][1]
    return digits


def respelled(random, digits):
    """Splits a digit, merges two, adds one of size 1, or makes a change that may move elements."""
    digits = [list(digit) for digit in digits]
    i = int(random.integers(len(digits)))
    axis, size, stride = digits[i]
    kind = random.integers(5)
    if kind == 0:
        inner = int(random.integers(1, 4))
        digits[i : i + 1] = [[axis, -(-size // inner), stride * inner], [axis, inner, stride]]
    elif kind == 1 and i > 0 and digits[i - 1][0] == axis:
        digits[i - 1 : i + 1] = [[axis, digits[i - 1][1] * size, stride]]
    elif kind == 2:
        digits.insert(i, [axis, 1, int(random.integers(-99, 99))])
    elif kind == 3:
        digits[i][2] += 1
    elif kind == 4:
        digits[i][1] += 1
    return digits


@pytest.mark.parametrize("seed", range(TRIALS))
def test_digits_match_exactly_if_they_give_the_same_addresses(platform, tmp_path, seed):
    random = np.random.default_rng(seed)
    tree = Tree(saved({"w": np.zeros(1 << 16, "u1")}))
    tree.index["tensors"], questions, expected = [], [], []
    for number in range(100):
        shape = tuple(map(int, random.choice([1, 2, 3, 4, 6, 8], random.integers(1, 4))))
        digits = random_digits(random, shape)
        k, span = addresses(shape, digits)
        size = max(span, math.prod(digit[1] for digit in digits)) + int(
            random.choice([0, 0, 5, 100])
        )
        stored = {
            "dtype": 1,
            "format": {"kind": b"a lie"},
            "axes": [(extent, 0, 1) for extent in shape],
            "digits": [(size, stride, axis) for axis, size, stride in digits],
            "offset": int(k.flat[0]),
        }
        array = {"layout": stored, "payload": {"offset": 64, "size": size, "checksums": [0]}}
        tree.index["tensors"].append({"name": b"%d" % number, "variants": [array]})
        for trial in range(20):
            wanted = random_digits(random, shape) if trial < 3 else digits
            for _ in range(random.integers(1, 4)):
                wanted = respelled(random, wanted)
            wanted_k, wanted_span = addresses(shape, wanted)
            questions.append(layout(number, "u8", wanted))
            expected.append(np.array_equal(wanted_k, k) and wanted_span <= size)
    assert 500 < sum(expected) < 1500
    assert found(ask(platform, tmp_path, bytes(tree), questions)) == expected


def test_layouts_of_the_golden_file(platform):
    names = list(tfmt.load(GOLDEN / "tensors.tfmt"))
    blocked = [(0, 2, 48), (1, 1, 48), (2, 2, 24), (3, 3, 8), (1, 8, 1)]
    cases = [
        ("scalar", "f32", [], True),
        ("scalar", "s32", [], False),
        ("empty", "f32", [(0, 2, 0), (1, 0, 7), (2, 3, 1)], True),
        ("reversed", "s16", [(0, 3, 4), (1, 4, -1)], True),
        ("reversed", "s16", [(0, 3, 4), (1, 4, 1)], False),
        ("nChw8c", "f16", blocked, True),
        ("nChw8c", "bf16", blocked, False),
        ("nChw8c", "f16", [(0, 2, 48), (1, 5, 1), (2, 2, 24), (3, 3, 8)], True),
        ("nhwc", "f16", blocked, False),
        ("lowbit", "s4", [(0, 3, 8), (1, 8, 1)], True),
        ("lowbit", "s4", [(0, 4, 8), (1, 8, 1)], False),  # A kernel would read past the end.
        ("variants", "f32", [(0, 3, 5), (1, 5, 1)], False),
        ("variants", "f32", [(1, 5, 3), (0, 3, 1)], True),
        ("variants", "f32", [(0, 3, 8), (1, 8, 1)], True),
    ]
    questions = [layout(names.index(name), dtype, digits) for name, dtype, digits, _ in cases]
    _, *answers = probe(platform, GOLDEN, ["open tensors.tfmt", *questions])
    assert found(answers) == [case[-1] for case in cases]
    assert [answer["format_params"][0]["text"] for answer in answers[-2:]] == [b"ba", b"aB4b"]
    _, pieces = probe(platform, GOLDEN, ["open pieces.tfmt", layout(0, "f32", cases[-3][2])])
    assert "stored in 2 pieces" in pieces["message"]


def test_windows_and_offset_functions(platform, tmp_path):
    tree = Tree(saved({name: np.zeros(8, "u1") for name in "abc"}))
    a, b, c = (tree[name]["variants"][0]["layout"] for name in "abc")
    a["axes"], b["axes"], c["offset_function"] = [(4, 0, 2)], [(8, 7, -1)], 1
    wanted = [(0, 4, 2), (0, 4, 1), (1, 8, -1), (1, 8, 1), (2, 8, 1)]
    questions = [layout(tensor, "u8", [(0, size, stride)]) for tensor, size, stride in wanted]
    answers = ask(platform, tmp_path, bytes(tree), questions)
    assert found(answers) == [True, False, True, False, False]


def test_a_swizzled_variant_matches_only_its_terms(platform, tmp_path):
    plain = layout(0, "u16", [(0, 3, 8), (1, 8, 1)])
    terms = ["2 3 1 1 0 2", "2 3 1", "1 0 2 2 3 1"]
    questions = [plain, *(f"{plain} ^ {each}" for each in terms)]
    answers = ask(platform, tmp_path, small_files()["swizzled"], questions)
    assert found(answers) == [False, True, False, False]


def test_each_description_finds_only_its_own_encoding(platform, tmp_path):
    formats = [*ENCODINGS, panel()]
    tensors = {f"{f}": tfmt.empty(tfmt.Format(f).encoding.block_shape, "f32", f) for f in formats}
    tree = Tree(saved(tensors))
    for tensor in tree.index["tensors"]:
        tensor["variants"][0]["layout"]["format"] = {"kind": b"q4_0"}
    texts = [tensor.format.encoding.description for tensor in tensors.values()]
    pairs = [
        (i, j)
        for j, text in enumerate(texts)
        for i in range(len(texts))
        if len(text) < 1000 or abs(i - j) < 3
    ]
    questions = [encoding(i, texts[j]) for i, j in pairs] + [encoding(len(texts) - 1, PANEL)]
    answers = ask(platform, tmp_path, bytes(tree), questions)
    assert found(answers) == [i == j for i, j in pairs] + [True]


def test_descriptions_are_compared_by_meaning(platform, tmp_path):
    random = np.random.default_rng(0)
    shapes = {"q4_0": (2, 64), "q4_k": (1, 256), "nf4": (1, 70), "q8_k": (1, 256), panel(): (8, 32)}
    shapes["gptq(act_order=true,group_size=32)"] = (8, 32)
    tensors = [encoded_noise(random, format, shape) for format, shape in shapes.items()]
    texts = [Q4_0] + [tensor.format.encoding.description for tensor in tensors[1:]]
    tensors += [tensors[0].T, np.zeros((2, 64), "f4")]
    texts += [Q4_0, Q4_0]
    cases = [
        (0, "", "", True),
        (0, " d", " delta", True),
        (0, "16:8", "4:32 1:5 4:8", True),
        (0, "f16 @0", "f16 @0 n(1:3) k(32:0)", True),
        (0, "@16 k(2:4 16:8)", "1@16 k(2:4 16:8) 3@17 k(2:4 16:8)", True),
        (0, "tile", "plane blocks u16\ntile", True),
        (0, "zero 8", "zero (--0.8e+1) # The middle.\n fit range half_up; pad", True),
        (
            0,
            "field d f16 @0; field q u4 @16 k(2:4 16:8)",
            "field q u4 @16 k(2:4 16:8); field d f16 @0",
            True,
        ),
        (0, "k(2:4 16:8)", "k(32:4)", False),
        (0, "k(2:4 16:8)", "k(16:8)", False),
        (0, "@16 k(2:4 16:8)", "2@18 k(2:4 16:8) 2@16 k(2:4 16:8)", False),
        (0, "u4", "s4", False),
        (0, "f16", "bf16", False),
        (0, "18", "20", False),
        (0, "zero 8", "zero 7", False),
        (0, "zero 8", "zero -8", False),
        (0, "zero 8;", "", False),
        (0, "zero 8", "zero 8; offset d", False),
        (0, "zero 8", "zero 8; flat", False),
        (0, "scale d", "scale -d", False),
        (0, "scale d", "scale q", False),
        (0, "tile", "plane data u16 column_major; tile", False),
        (1, "d * s", "s * d", True),
        (1, "d * s", "dm * s", False),
        (1, "d * s", "d + s", False),
        (2, "0.562617", "562617.0000000000000000000001e-6", True),
        (2, "0.562617", "0.5626171", False),
        (2, "0.72295684 1", "0.72295684", False),
        (2, "pad", "", False),
        (3, " sum q", "", False),
        (4, "(m - 3)", "(3 - m)", False),
        (4, "field bias f32 @0 n(8:32)", "", False),
        (5, "qweight", "codes", True),
        (5, "qweight s32", "qweight u8", False),
        (5, "groups g", "", False),
        (6, "", "", False),
        (7, "", "", False),
    ]
    assert all(old in texts[i] for i, old, _, _ in cases)
    questions = [encoding(i, texts[i].replace(old, new)) for i, old, new, _ in cases]
    file = saved({str(i): tensor for i, tensor in enumerate(tensors)})
    answers = found(ask(platform, tmp_path, file, questions))
    assert [case for case, answer in zip(cases, answers, strict=True) if answer != case[-1]] == []


def test_orders_rests_derived_fields_padding_and_axes_are_compared(platform, tmp_path):
    texts = [text for _, text in EXTENDED.values()]
    cases = [
        (0, "", "", True),
        (0, "= -3 * sum q - 1", "(sum q - 1) * -3", True),
        (0, "= -3 * sum q - 1", "= -3 * (sum q) - 1", False),
        (0, "= -3 * sum q - 1", "= 3 * sum q - 1", False),
        (0, "= -3 * sum q - 1", "", False),
        (0, "513", "514", False),
        (0, "xor 5", "xor 4", False),
        (0, "xor 5", "", False),
        (0, "rest by_columns", "rest", False),
        (0, "@4 k(2:-4)", "@0 k(2:4)", False),
        (0, "field q u4 @4 k(2:-4)", "", False),
        (0, "f16 by_columns", "f16", False),
        (1, "", "", True),
        (1, "pad -1 last_row", "pad last_row -1", True),
        (1, "pad -1 last_row", "pad -1", False),
        (1, "pad -1 last_row", "pad last_row", False),
        (1, texts[1][texts[1].index("rest") : texts[1].index("code")], "", False),
        (2, "", "", True),
        (2, " aligned", "", False),
        (2, "k(3 4 2)", "k(4 3 2)", False),
        (2, "n(1)", "n(0 1)", False),
        (2, "; matrix n(1) k(3 4 2) aligned", "", False),
    ]
    assert all(old in texts[i] for i, old, _, _ in cases)
    questions = [encoding(i, texts[i].replace(old, new)) for i, old, new, _ in cases]
    printed = [tensor.format.encoding.description for tensor in extended_tensors().values()]
    questions += [encoding(i, text) for i, text in enumerate(printed)]
    answers = found(ask(platform, tmp_path, saved(extended_tensors()), questions))
    assert [case for case, answer in zip(cases, answers, strict=False) if answer != case[-1]] == []
    assert all(answers[len(cases) :])


def test_an_int8_convolution_is_found_with_its_four_axes_and_its_sums(platform, tmp_path):
    weights = np.random.default_rng(0).standard_normal((12, 16, 3, 3), np.float32)
    quantized = tfmt.quantize(weights, "s8", axis=0)
    file = saved({"conv": quantized.to("xnnpack_int8(nr=4,kr=8,convolution=true)")})
    description = """
        tile 4x* 16; field sums s32 @0 n(4:32) = -sum q
        tile 4x8 32; field q s8 @0 n(4:64) k(8:8)
        tile 4x* 16; field scale f32 @0 n(4:32)
        tile 4x* 16; field bias f32 @0 n(4:32)
        code q; scale scale; pad; matrix n(0) k(2 3 1) aligned
    """
    questions = [encoding(0, description), encoding(0, description.replace("-sum", "sum"))]
    assert found(ask(platform, tmp_path, file, questions)) == [True, False]
    (opened,) = probe(platform, tmp_path, ["open a.tfmt"])
    (tensor,) = opened["tensors"]
    assert tensor["shape"] == [12, 16, 3, 3]
    panels = np.frombuffer(tensor["planes"][0]["data"], np.uint8).reshape(3, -1)
    codes = np.frombuffer(quantized.raw(), np.int8).reshape(weights.shape)
    assert panels[:, :16].copy().view("i4").ravel().tolist() == (-codes.sum((1, 2, 3))).tolist()
    in_panels = codes.transpose(0, 2, 3, 1).reshape(3, 4, -1, 8).transpose(0, 2, 1, 3)
    assert panels[:, 16:-32].tobytes() == in_panels.tobytes()


def test_a_later_variant_is_found(platform, tmp_path):
    with tfmt.ArchiveWriter(tmp_path / "b.tfmt") as writer:
        writer.add("w", np.ones((8, 32), "f4"), format=["q4_0_8x8", "q4_0"])
    _, answer = probe(platform, tmp_path, ["open b.tfmt", encoding(0, Q4_0)])
    assert answer["format_kind"] == "q4_0"


def test_a_wrong_question_is_not_taken_for_a_missing_variant(platform, tmp_path):
    cases = [
        (layout(0, "f32", [(0, 2, 32), (2, 32, 1)]), "names axis 2"),
        (layout(0, "f32", [(0, 2, 32), (1, 31, 1)]), "axis 1 do not cover its 32"),
        (layout(0, "f32", [(0, 2, 32), (1, -32, 1)]), "the size -32"),
        (layout(0, "f32", [(0, 2, -(2**63)), (1, 32, 1)]), "past 2^54"),
        (layout(0, "f32", [(0, 1, 1)] * 129), "limit of 128"),
        ("layout 0 255", "call tfmt_find_encoding"),
        (encoding(0, ""), "a 'code' statement"),
        (encoding(0, "q4_0"), "at byte 0 of the description, expected a statement"),
        (encoding(0, "field d f16 @0"), "a tile before"),
        (encoding(0, Q4_0.replace("f16", "half")), "a dtype"),
        (encoding(0, Q4_0.replace("@16", "3@16")), "add up"),
        (encoding(0, Q4_0.replace("16:8)", "16:8")), "a whole number"),
        (encoding(0, Q4_0.replace("16:8", "1:0 " * 16)), "at most 16 digits"),
        (encoding(0, Q4_0.replace("18", "9" * 30)), "a smaller number"),
        (encoding(0, Q4_0.replace("code q", "code T[q]")), "a table above"),
        (encoding(0, Q4_0 + "d"), "a field above"),
        (encoding(0, Q4_0 + " d"), "the end of the statement"),
        (encoding(0, Q4_0 + " * 1e39"), "fits f32"),
        (encoding(0, Q4_0 + " * " + "(" * 10000), "fewer brackets"),
        (encoding(0, Q4_0 + " * d" * 16), "at most 32 operations"),
        (encoding(0, "tile 1x1 1;" * 9), "at most 8 tiles"),
        (encoding(0, "plane a u8;" * 9), "at most 8 planes"),
        (encoding(0, "table t 1;" * 9), "at most 8 tables"),
        (encoding(0, "tile 1x1 9;" + "field a u1 @0;" * 33), "at most 32 fields"),
    ]
    for format in ("strided", "q4_0"):
        file = saved({"w": tfmt.zeros((2, 32), "f32", format)})
        answers = ask(platform, tmp_path, file, [question for question, _ in cases])
        for (_, words), answer in zip(cases, answers, strict=True):
            assert answer["status"] == BAD_ARGUMENT
            assert words in answer["message"]


def test_scales_match_only_if_they_are_asked_for(platform, tmp_path):
    codes = np.ones((2, 4), "int8")
    file = saved({"plain": codes, "scaled": tfmt.quantize(codes.astype("f4"), "s8", axis=0)})
    plain = [layout(tensor, "s8", [(0, 2, 4), (1, 4, 1)]) for tensor in (0, 1)]
    scaled = [question.replace("layout", "quantized") for question in plain]
    answers = ask(platform, tmp_path, file, plain + scaled)
    assert found(answers) == [True, False, False, True]
