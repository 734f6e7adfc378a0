"""XOR terms from Python, and in files."""

import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT

import tfmt

VALUES = np.arange(9 * 20, dtype="f4").reshape(9, 20)
# Release 1.1 wrote it, when xor_swizzle had an offset function. It holds VALUES as "x".
OLD_FILE = ROOT / "tests/release/v1.1/offset_function.tfmt"
TERM = tfmt.XorTerm(bits=3, source=3, target=0)
DIGITS = ((0, 2, 192), (1, 3, 64), (0, 8, 8), (1, 8, 1))


def elsewhere(code, folder):
    """Runs code in another process, so that this one never has the formats that it defines."""
    start = "import numpy as np, pickle, tfmt\nx = np.arange(180, dtype='f4').reshape(9, 20)\n"
    subprocess.run([sys.executable, "-c", start + code, OLD_FILE], cwd=folder, check=True)


def features(path):
    return struct.unpack_from("<I", path.read_bytes(), 12)[0]


def test_a_swizzle_outlives_its_definition(tmp_path):
    code = """
tiles = tfmt.register_format("tiles", [-2, -1, (-2, 8), (-1, 8), tfmt.XorTerm(3, 3, 0)])
tfmt.check_format(tiles)
tfmt.save("x.tfmt", {"x": x}, format=tiles)
open("view", "wb").write(pickle.dumps(tfmt.asarray(x).to(tiles)[1:, ::3].layout))"""
    elsewhere(code, tmp_path)
    assert features(tmp_path / "x.tfmt") == 8
    x = tfmt.load(tmp_path / "x.tfmt")["x"]
    assert x.format.name == "tiles"
    assert x.layout.digits == (*DIGITS, TERM)
    assert x.layout.digits != (*DIGITS, (3, 3, 0))
    row, column = np.indices(VALUES.shape)
    slots = row // 8 * 192 + column // 8 * 64 + row % 8 * 8 + (column % 8 ^ row % 8)
    assert np.array_equal(np.frombuffer(x.raw(), "f4")[slots], VALUES)
    assert np.array_equal(x[1:, ::3].T + 1, VALUES[1:, ::3].T + 1)
    assert pickle.loads((tmp_path / "view").read_bytes()) == x[1:, ::3].layout
    tfmt.save(tmp_path / "again.tfmt", {"x": x})
    assert (tmp_path / "again.tfmt").read_bytes() == (tmp_path / "x.tfmt").read_bytes()
    tfmt.convert(tmp_path / "x.tfmt", tmp_path / "half.tfmt", dtype="f16")
    assert np.array_equal(tfmt.load(tmp_path / "half.tfmt")["x"], VALUES)


def test_a_file_with_an_offset_function_opens_with_the_rewritten_plug_in(tmp_path):
    with pytest.raises(Exception, match="needs the plug-in"):
        tfmt.load(OLD_FILE)["x"]
    code = f"""import sys
tfmt.load_plugin({str(BUILD / "lib/libxor_swizzle.so")!r})
old = tfmt.load(sys.argv[1])["x"]
assert np.array_equal(old, x) and old.layout == tfmt.Layout(x.shape, "f32", "xor_swizzle")
tfmt.save("new.tfmt", {{"x": old}})"""
    elsewhere(code, tmp_path)
    assert (features(OLD_FILE), features(tmp_path / "new.tfmt")) == (0, 8)
    assert np.array_equal(tfmt.load(tmp_path / "new.tfmt")["x"], VALUES)


@pytest.mark.parametrize(
    ("digits", "words"),
    [
        ([0, tfmt.XorTerm(2, 1, 0)], "must not overlap"),
        ([0, tfmt.XorTerm(1, 2**32 + 1, 0)], "bits 0 to 31"),
        ([0, TERM, 1], "after all digits"),
    ],
)
def test_bad_terms_are_refused(digits, words):
    with pytest.raises(ValueError, match=words):
        tfmt.register_format("wrong", digits)
