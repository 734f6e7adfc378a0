"""The commands in the docs, run in order on a new clone. tools/check --wheel runs these."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, WITHOUT_BUILD
from manual import snippets

pytestmark = pytest.mark.skipif("TFMT_WHEELS" not in os.environ, reason="takes three more builds")

README = (ROOT / "README.md").read_text()
PROGRAM, PRINTED = re.search(r"```cpp\n(.*?)```.*?```text\n(.*?)```", README, re.DOTALL).groups()


def block(start):
    """The commands in BUILD.md that begin so."""
    (found,) = [text for text in snippets(ROOT / "BUILD.md", "sh") if text.startswith(start)]
    return found


@pytest.fixture
def shell(tmp_path):
    """Runs commands for a user whose home has a clone of tfmt, and an active Python environment."""
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "tfmt"], check=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.cc").write_text(PROGRAM)
    environment = WITHOUT_BUILD | {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}"}

    def run(folder, commands, **settings):
        # The real home stays, since it has pip's and git's settings.
        command = ["bash", "-ec", re.sub(r"~(?=/)|\$HOME", str(tmp_path), commands)]
        return subprocess.check_output(
            command, cwd=tmp_path / folder, env=environment | settings, text=True
        )

    return run


def test_each_block_of_commands_is_one_that_runs_here():
    starts = (
        "tools/quickstart",
        "cmake -B build/mine",
        "cmake -B build -D",
        "export PKG_CONFIG_PATH",
    )
    assert list(map(block, starts)) == snippets(ROOT / "BUILD.md", "sh")


@pytest.mark.parametrize("start", ["tools/quickstart", "cmake -B build/mine"])
def test_a_program_builds_against_what_was_installed(start, shell, tmp_path):
    shell("tfmt", block(start))
    shell(".", "rm -rf tfmt")
    (lines,) = snippets(ROOT / "BUILD.md", "cmake")
    Path(tmp_path, "app/CMakeLists.txt").write_text(lines)
    assert shell("app", block("cmake -B build -D")).endswith(PRINTED)
    assert shell("app", block("export PKG_CONFIG_PATH")) == PRINTED
    assert "q4_k" in shell("app", "~/.local/bin/tfmt formats")


def test_pip_installs_from_git(shell, tmp_path):
    shell("app", "pip install git+file://$HOME/tfmt")
    shell(".", "rm -rf tfmt")
    for example in snippets(ROOT / "README.md", "python"):
        (tmp_path / "app/example.py").write_text(example)
        shell("app", "python example.py")
    shell("app", "tfmt pack y.tfmt packed.tfmt --for onednn")
    assert "nChw16c" in shell("app", "tfmt inspect y.tfmt")


@pytest.mark.parametrize(
    ("settings", "missing"),
    [
        ({"CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON"}, "Highway"),
        ({"CXX": "false"}, "a C++ compiler"),
    ],
)
def test_pip_stops_at_once_without_the_libraries(shell, settings, missing):
    printed = shell("app", "! pip install git+file://$HOME/tfmt 2>&1", **settings)
    assert f"tfmt cannot be built without {missing}" in printed
    assert re.search(r"^ *((sudo )?apt-get|conda) install .*hwy.*$", printed, re.M)
    assert "Building CXX" not in printed
