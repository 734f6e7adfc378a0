"""Every name that the manual puts in code font is one that a user can reach."""

import builtins
import re

import onnx.defs
import pytest
from conftest import PAGES, ROOT

# What the docs mention of other libraries, and placeholders.
OTHERS = {
    *("DefaultTensorFormat", "LowbitsAlignedToBytesTensorFormat", "Relayout", "RelayoutFormat"),
    *("TensorFormat::serialize", "TensorLayout", "Path", "Runtime", "V0", "V1"),
    *dir(builtins),
    *(schema.name for schema in onnx.defs.get_all_schemas()),
}


def text_of(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


RECORDED = set(re.findall(r"^(?:c\+\+|python) ([\w:.]+)", text_of("tests/release/api.txt"), re.M))
PUBLIC_WORDS = {
    *(word for name in RECORDED for word in re.findall(r"\w+", name)),
    *re.findall(r"\w+", re.sub(r"//.*", "", text_of("schema/*.fbs"))),
    # The operations of a graph.
    *re.findall(r'^ +\{"(\w+)",', text_of("src/graph/ops/*_ops.cc"), re.M),
}
# Macros, build options and environment variables.
SETTINGS = {
    *re.findall(r"#define (TFMT_\w+)", text_of("include/tfmt/*.h")),
    *re.findall(r"TFMT_\w+", text_of("reader/*.h", "CMakeLists.txt", "tools/check")),
    *re.findall(r'"(TFMT_\w+)"', text_of("src/**/*.cc", "tests/**/*.cc")),
    *re.findall(r"TFMT_\w+", " ".join(re.findall(r".*os\.environ.*", text_of("tests/**/*.py")))),
}
COMPONENTS = re.findall(
    r"tfmt_add_component\(\s*(\w+)", text_of("src/CMakeLists.txt", "src/**/*.cmake")
)
PYTHON_FUNCTIONS = set(re.findall(r"def (\w+_\w+)\(", text_of("src/python/tfmt/*.py*")))


def is_reachable(name):
    if name in OTHERS or name.removeprefix("tfmt::") in COMPONENTS:
        return True
    if name.startswith("TFMT_"):
        return any(setting.startswith(name) for setting in SETTINGS)
    if re.match(r"tfmt(::|\.)|(DType|[A-Z][a-z]\w*)(::|\.)", name):
        # A qualified name must be public as a whole. The second form is a module or a namespace.
        whole = re.compile(rf"(.*[:.])?{re.escape(name)}([:.].*)?")
        return any(whole.fullmatch(recorded) for recorded in RECORDED)
    last = re.split(r"::|\.", name)[-1]
    looks_like_ours = re.fullmatch(r"k?([A-Z][a-z]+\d*)+", last) or last in PYTHON_FUNCTIONS
    return last in PUBLIC_WORDS or not looks_like_ours or "::" in name


def unreachable_names(text):
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    # Quoted text, compiler flags, paths and the names of files are no names in a program.
    files = r"\S+\.(md|txt|json|pc|h|c|cc|py|so|tfmt|graph)\b"
    code = re.sub(rf'"[^"]*"|(?<!\S)-[IO]\w+|\S*/\S*|{files}', " ", " ".join(spans))
    names = re.findall(r"\b[A-Za-z_]\w*(?:(?:::|\.)[A-Za-z_]\w*)*", code)
    # A format such as Ohwi4o ends in a block.
    return {name for name in names if not re.search(r"\d[a-z]$", name) and not is_reachable(name)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_nothing_private(page):
    names = unreachable_names(page.read_text())
    assert not names, "make these public, or add them to OTHERS if they are not tfmt's"


def test_private_and_misspelt_names_are_noticed():
    wrong = {"InternFormat", "Layout::Impl", "tfmt.make_rules", "checksum_mode", "TFMT_DISPATCH"}
    wrong |= {"ParseFormats", "Archive::Collapse", "kMaxDigits", "tfmt::Cat"}
    right = {"Layout::Collapse", "tfmt.load", "tfmt::core", "kMaxRank", "TFMT_PLUGIN", "nChw16c"}
    assert unreachable_names(" ".join(f"`{name}(x)`" for name in wrong | right)) == wrong
