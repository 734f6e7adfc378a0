"""Projects outside the tree build against the installed package."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


def build(source, prefix):
    configure = ["cmake", "-GNinja", "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}"]
    subprocess.run(configure, cwd=source, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=source, check=True)


def test_the_readme_example_prints_what_it_says(prefix, tmp_path):
    readme = (ROOT / "README.md").read_text()
    code, printed = re.search(r"```cpp\n(.*?)```.*?```text\n(.*?)```", readme, re.DOTALL).groups()
    (tmp_path / "readme.cc").write_text(code)
    shutil.copy(Path(__file__).with_name("CMakeLists.txt"), tmp_path)
    build(tmp_path, prefix)
    assert subprocess.check_output(["build/readme"], cwd=tmp_path, text=True) == printed


def test_the_example_plugins(prefix, tfmt):
    shutil.copytree(ROOT / "examples/plugins", "plugins")
    assert all(len(path.read_text().splitlines()) < 60 for path in Path("plugins").glob("*.cc"))
    build("plugins", prefix)
    tfmt.path = prefix / "bin/tfmt"
    morton = ("--plugin", "plugins/build/libmorton.so")
    swizzle = ("--plugin", "plugins/build/libxor_swizzle.so")
    values = np.arange(5 * 11, dtype=np.float32).reshape(5, 11)
    np.savez("in.npz", z=values, x=values)
    assert "unknown format" in tfmt.error(2, "layout", "morton(tile=4)", "--shape", "4,4")
    at = ("--shape", "4,4", "--at", "1,2", "--at", "3,3")
    assert tfmt.json(*morton, "layout", "morton(tile=4)", *at)["offsets"] == [6, 15]
    assert tfmt.json("layout", "xor_swizzle", *at, *swizzle)["offsets"] == [11, 24]

    # A format made of digits outlives its plug-in, and is saved again as it was.
    tfmt(*morton, "convert", "in.npz", "z.tfmt", "--format", "morton(tile=4)")
    assert tfmt.tensors("z.tfmt")["z"]["format"] == "morton(tile=4)"
    tfmt("diff", "in.npz", "z.tfmt")
    tfmt("convert", "z.tfmt", "again.tfmt")
    assert Path("again.tfmt").read_bytes() == Path("z.tfmt").read_bytes()
    tfmt("convert", "z.tfmt", "half.tfmt", "--dtype", "f16")
    tfmt("convert", "half.tfmt", "half.npz")
    assert (np.load("half.npz")["z"] == values).all()

    # One with an offset function needs it, for its own tensors only.
    tfmt(*swizzle, "convert", "in.npz", "x.tfmt", "--format", "x=xor_swizzle")
    tfmt(*swizzle, "diff", "in.npz", "x.tfmt")
    tfmt("verify", "x.tfmt")
    assert "needs the plug-in" in tfmt.error(1, "convert", "x.tfmt", "out.npz")
    tfmt("convert", "x.tfmt", "out.npy", "--only", "z")
    assert (np.load("out.npy") == values).all()
    assert "cannot load the plug-in" in tfmt.error(1, "--plugin", "in.npz", "formats")
