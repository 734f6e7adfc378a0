"""The schema still reads what each release wrote."""

import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT


@pytest.mark.parametrize("schema", ["archive.fbs", "layout.fbs"])
@pytest.mark.parametrize("release", ["v1", "v1.1", "v2"])
def test_the_schema_conforms_to_the_released_one(release, schema, tmp_path):
    def conforms(folder):
        released = Path(__file__).with_name(release)
        command = ["flatc", "--conform", released / schema, "--conform-includes", released]
        return subprocess.run([*command, folder / schema], check=False).returncode == 0

    assert conforms(ROOT / "schema")
    shutil.copytree(ROOT / "schema", tmp_path, dirs_exist_ok=True)
    (tmp_path / schema).write_text((tmp_path / schema).read_text().replace(": int64", ": int32"))
    assert not conforms(tmp_path)
