"""Follows the manual with real models, and compares the output that it shows.

tools/check --current installs what this needs, and runs it.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT
from manual import REAL_PAGES, commands, is_for_building, python_outputs, snippets
from runtimes.llama_cpp import fetch_converter

if "TFMT_LLAMA" not in os.environ:
    pytest.skip("the runtimes are not installed", allow_module_level=True)

TUTORIAL = ROOT / "docs/tutorial.md"


def pattern_of(command):
    """What the page shows, in which … is any text."""
    pattern = ".*".join(map(re.escape, command.shown.split("…")))
    if command.line.startswith("tfmt pack"):  # The CPU and oneDNN's version choose the padding.
        pattern = re.sub(r"for\\ oneDNN.*?\\\(|\\\(\w+:.*?\\\)|\d+\\\.\d+\\ MB", ".*", pattern)
    return pattern


def follow(page, folder):
    """Runs the page's commands in a shell, and then its Python."""
    paths = folder / "bin", Path(sys.executable).parent, Path(os.environ["TFMT_LLAMA"], "bin")
    environment = os.environ | {"PATH": ":".join([*map(str, paths), os.environ["PATH"]])}

    def run(*words):
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        return subprocess.run(words, cwd=folder, env=environment, text=True, check=False, **pipes)

    for command in commands(page):
        if is_for_building(command) or command.line.startswith("git clone"):
            continue
        result = run("bash", "-c", command.line.replace("~/", f"{folder}/"))
        assert (result.returncode != 0) == ("cannot" in (command.shown or "")), result.stdout[
            -2000:
        ]
        if command.shown is not None:
            assert re.fullmatch(pattern_of(command), result.stdout, re.DOTALL), result.stdout
    result = run(sys.executable, "-c", "".join(snippets(page, "python")))
    assert result.returncode == 0, result.stdout
    assert all(shown in result.stdout for shown in python_outputs(page)), result.stdout


def prepare(folder):
    """Provides the command that pip installs, and llama.cpp's source in place of a clone."""
    (folder / "bin").mkdir()
    command = folder / "bin/tfmt"
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m tfmt "$@"\n')
    command.chmod(0o755)
    (folder / "llama.cpp").symlink_to(fetch_converter(BUILD.parent))
    return folder


@pytest.fixture(scope="module")
def after_the_tutorial(tmp_path_factory):
    """The other pages take the tutorial's files for granted."""
    folder = prepare(tmp_path_factory.mktemp("tutorial"))
    follow(TUTORIAL, folder)
    return folder


def test_the_readme_works_in_an_empty_folder(tmp_path):
    follow(ROOT / "README.md", prepare(tmp_path))


@pytest.mark.parametrize("page", REAL_PAGES[2:], ids=lambda page: page.name)
def test_a_page_works_after_the_tutorial(page, after_the_tutorial, tmp_path):
    for name in (
        "smol",
        "calibration.txt",
        *(f"model-{t}.gguf" for t in ("BF16", "Q4_0", "Q4_K_M")),
    ):
        (tmp_path / name).symlink_to(after_the_tutorial / name)
    (tmp_path / "imatrix.gguf").write_bytes((after_the_tutorial / "imatrix.gguf").read_bytes())
    follow(page, prepare(tmp_path))
