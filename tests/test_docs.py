"""The manual's Python and commands run on small files. tests/install builds and runs its C++."""

import importlib.util
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT
from manual import PAGES, REAL_PAGES, blocks, commands, is_for_building, python_outputs, snippets

import tfmt as package

CONTRIBUTING = ROOT / "CONTRIBUTING.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def runs_on_small_files(command):
    return command.line.startswith("tfmt ") and not re.search("--llama-cpp|hf://", command.line)


@pytest.mark.usefixtures("manual_files")
@each_page
def test_a_pages_examples_run(page, tfmt):
    for line, shown in filter(runs_on_small_files, commands(page)):
        result = tfmt.run(*shlex.split(line)[1:])
        assert (result.returncode != 0) == ("cannot" in (shown or "")), result.stderr
        # The page shows a real model's output, so its names and numbers differ from these.
        if shown:
            assert shown.splitlines()[-1].split()[0] in (result.stdout + result.stderr).split()
    has_torch = importlib.util.find_spec("torch") is not None
    if code := [text for text in snippets(page, "python") if has_torch or "torch" not in text]:
        printed = subprocess.check_output([sys.executable, "-c", "".join(code)], text=True)
        for shown in python_outputs(page):
            assert shown in printed


@each_page
def test_some_check_runs_each_example(page):
    languages = {"python", "sh", "console", "text"}
    languages |= {"c"} if page.name == "c-reader.md" else {"cpp"}
    languages |= {"cmake"} if page.name in ("BUILD.md", "tutorial.md") else set()
    assert {language for language, _ in blocks(page)} <= languages
    assert not re.search(
        r"^(\$ |tfmt (?!graph)|pip |python )", "".join(snippets(page, "text")), re.M
    )
    # tests/reader compiles the C reader's examples, and tools/check --devices starts the bundle.
    if page not in (*REAL_PAGES, CONTRIBUTING) and page.name not in ("c-reader.md", "opencl.md"):
        assert all(runs_on_small_files(each) or is_for_building(each) for each in commands(page))


@each_page
def test_a_pages_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        if anchor:
            assert f"#-{anchor}\n" in target.read_text().lower().replace(" ", "-"), anchor


def test_a_contributors_commands_run():
    for command in commands(CONTRIBUTING):
        if not is_for_building(command):
            line = command.line.replace("build/venv-release/bin/", f"{sys.executable} -m ")
            words = shlex.split(line.replace("build/release", str(BUILD)))
            printed = subprocess.check_output(words, cwd=ROOT, text=True)
            assert re.search(r"PASSED  ] [1-9]|\d passed|nChw16c", printed), printed


def test_the_benchmarks_have_the_flags_that_the_figures_name():
    bench = ROOT / "tools/bench"
    text = (ROOT / "docs/performance.md").read_text() + (bench / "README.md").read_text()
    named = re.findall(r"`(\w+\.py|tfmt_bench)( [^`]*)?`", text)
    assert len(named) > 10
    for program, arguments in named:
        source = (bench / (program if "." in program else "engine/main.cc")).read_text()
        for flag in re.findall(r"(?<= )--[\w-]+", arguments):
            assert f'"{flag}"' in source or flag == "--op", (program, flag)  # That one is pack's.


def test_the_specifications_graph_runs(tmp_path):
    (text,) = [
        t for t in snippets(ROOT / "docs/file-format.md", "text") if t.startswith("tfmt graph")
    ]
    package.save(
        tmp_path / "a.tfmt", {"tfmt.graph": text.encode(), "w": np.ones((8, 3, 3, 3), "f4")}
    )
    scores = package.graph.Model(tmp_path / "a.tfmt").run(np.ones((2, 3, 8, 8), "f4"))["scores"]
    assert np.array_equal(scores, np.full((2, 8, 6, 6), 6))
