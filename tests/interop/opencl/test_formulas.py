"""An operation without a device formula must stop the build."""

import subprocess

import pytest
from conftest import CXX, ROOT


@pytest.mark.parametrize("before", ["kCount", "kAdd", None])
def test_a_new_operation_without_a_device_formula_does_not_compile(tmp_path, before):
    operations = (ROOT / "src/cpu/kernels/op.h").read_text()
    edited = tmp_path / "cpu/kernels/op.h"
    edited.parent.mkdir(parents=True)
    edited.write_text(operations.replace(f"  {before},", f"  kNew,\n  {before},"))
    header = ROOT / "src/opencl/formulas.h"
    command = [CXX, "-std=c++20", "-fsyntax-only", f"-I{tmp_path}", "-xc++", header]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode != 0) == (before is not None), result.stderr
    assert ("needs a device formula" in result.stderr) == (before is not None)
