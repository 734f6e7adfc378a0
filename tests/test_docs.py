"""The manual's Python and commands run. tests/install builds and runs its C++."""

import importlib.util
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from conftest import PAGES, ROOT, snippets

import tfmt as package


@pytest.mark.usefixtures("manual_files")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, tfmt):
    for line in "".join(snippets(page, "sh")).splitlines():
        if line.startswith("tfmt "):
            tfmt(*shlex.split(line, comments=True)[1:])
    for line, shown in re.findall(
        r"^\$ tfmt (.*)\n((?:[^$].*\n|\n)*)", "".join(snippets(page, "console")), re.M
    ):
        # The page shows a real model's output, so its names and numbers differ from these.
        result = tfmt.run(*shlex.split(line))
        assert (result.returncode != 0) == ("cannot" in shown), result.stderr
        assert shown.splitlines()[-1].split()[0] in (result.stdout + result.stderr).split()
    has_torch = importlib.util.find_spec("torch") is not None
    if code := [text for text in snippets(page, "python") if has_torch or "torch" not in text]:
        subprocess.run([sys.executable, "-c", "".join(code)], check=True)
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        if anchor:
            assert f"#-{anchor}\n" in target.read_text().lower().replace(" ", "-"), anchor


def test_the_specifications_graph_runs(tmp_path):
    (text,) = [
        t for t in snippets(ROOT / "docs/file-format.md", "text") if t.startswith("tfmt graph")
    ]
    package.save(
        tmp_path / "a.tfmt", {"tfmt.graph": text.encode(), "w": np.ones((8, 3, 3, 3), "f4")}
    )
    scores = package.graph.Model(tmp_path / "a.tfmt").run(np.ones((2, 3, 8, 8), "f4"))["scores"]
    assert np.array_equal(scores, np.full((2, 8, 6, 6), 6))
