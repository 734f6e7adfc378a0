"""A project outside the tree builds the README's example against the installed package."""

import re
import shutil
import subprocess
from pathlib import Path

from conftest import BUILD, ROOT


def test_the_readme_example_builds_against_the_installed_package(tmp_path):
    readme = (ROOT / "README.md").read_text()
    code, printed = re.search(r"```cpp\n(.*?)```.*?```text\n(.*?)```", readme, re.DOTALL).groups()
    (tmp_path / "readme.cc").write_text(code)
    shutil.copy(Path(__file__).with_name("CMakeLists.txt"), tmp_path)
    for command in (
        ["cmake", "--install", BUILD, "--prefix", "first"],
        ["mv", "first", "moved"],
        ["moved/bin/tfmt", "formats"],
        ["cmake", "-GNinja", "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={tmp_path}/moved"],
        ["cmake", "--build", "build"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output(["build/readme"], cwd=tmp_path, text=True) == printed
