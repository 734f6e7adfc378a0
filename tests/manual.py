"""Reads the examples out of the manual's pages."""

import re
from typing import NamedTuple

from conftest import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "tools/bench/README.md"])
# tests/models/test_manual.py follows these with real models, pip's command and llama.cpp.
REAL_PAGES = [
    ROOT / name
    for name in (
        "README.md",
        "docs/tutorial.md",
        "docs/quantizing.md",
        "docs/folders-and-gguf.md",
        "docs/large-models.md",
    )
]


class Command(NamedTuple):
    line: str
    shown: str | None  # Its output, if the page shows that.


def blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def snippets(page, language):
    return [text for own, text in blocks(page) if own == language]


def commands(page):
    """Those of the `sh` and `console` blocks in order, without their comments."""
    found = []
    for language, text in blocks(page):
        if language == "sh":
            found += [(line, None) for line in text.splitlines() if line]
        elif language == "console":
            found += re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.MULTILINE)
    return [Command(re.sub(r" +# .*", "", line), shown) for line, shown in found]


def python_outputs(page):
    """The `text` blocks that directly follow a Python block, without their comments."""
    found = re.findall(r"```python\n(?:(?!```).)*```\s*```text\n(.*?)```", page.read_text(), re.S)
    return [re.sub(r" +# .*", "", text) for text in found]


def is_for_building(command):
    """tests/install runs these, and tools/check is what runs the tests."""
    building = {each.line for each in commands(ROOT / "BUILD.md")}
    return command.line in building or command.line.startswith("tools/check")
