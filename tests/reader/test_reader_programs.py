"""The C reader builds as it promises, and its example and its manual work."""

import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from conftest import ROOT
from manual import snippets
from reader_support import (
    EVERYWHERE,
    GOLDEN,
    READER,
    WARNINGS,
    assert_same_bits,
    build,
    exact_values,
    noise,
    on_each_platform,
    run,
)

import tfmt

DUMP = ROOT / "examples/c_reader/dump.c"
MANUAL = ROOT / "docs/c-reader.md"


def assert_prints(command, path, name, folder=None):
    result = run([*command, path, name], cwd=folder)
    assert result.returncode == 0, result.stderr
    expected = exact_values(tfmt.load(folder / path if folder else path)[name])
    parse = float if expected.dtype.kind == "f" else int
    values = np.array(list(map(parse, result.stdout.splitlines())), expected.dtype)
    assert_same_bits(values, expected, name)


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """The example, built by the command that the manual gives."""
    folder = tmp_path_factory.mktemp("dump")
    shutil.copytree(READER.parent, folder / "reader")
    shutil.copytree(DUMP.parent, folder / "examples/c_reader")
    command = "cc -std=c99 -Ireader examples/c_reader/dump.c reader/tfmt_reader.c -lm"
    assert command in MANUAL.read_text()
    subprocess.run(command.split(), cwd=folder, check=True)
    return [folder / "a.out"]


def test_dump_prints_every_golden_tensor(dump):
    tensors = [(path, name) for path in GOLDEN.glob("*.tfmt") for name in tfmt.load(path)]
    assert len(tensors) == 42
    for path, name in tensors:
        assert_prints(dump, path, name)


@on_each_platform
def test_what_dump_prints_reads_back_exactly(platform, tmp_path):
    random = np.random.default_rng(0)
    tensors = {dtype: noise(random, (3000,), dtype) for dtype in ("u64", "s64", "f64", "f32")}
    tensors["special"] = np.array([np.inf, -np.inf, np.nan, -0.0, 5e-324])
    (tmp_path / "folder").mkdir()
    tfmt.save(tmp_path / "folder/a.tfmt", tensors, shard_size=65536)
    for name in tensors:
        assert_prints(build(platform, DUMP), "folder/a.tfmt", name, tmp_path)


def test_dump_lists_a_file(dump, tmp_path):
    metadata = {"name": "x", "sizes": [np.array([1, 2**63], "u8"), ["a"]]}
    tfmt.save(
        tmp_path / "a.tfmt", {"w": tfmt.zeros((2, 32), "f32", "q4_0")}, typed_metadata=metadata
    )
    expected = f"w [2,32] q4_0\nname = x\nsizes = [[1, {2**63}], [a]]\n"
    assert run([*dump, tmp_path / "a.tfmt"]).stdout == expected


def test_dump_says_why_it_fails(dump, tmp_path):
    shutil.copy(GOLDEN / "shards.tfmt", tmp_path)
    changed = bytearray((GOLDEN / "tensors.tfmt").read_bytes())
    changed[64] ^= 1
    (tmp_path / "changed.tfmt").write_bytes(changed)
    for command, status, words in [
        (dump, 2, "usage"),
        ([*dump, "none.tfmt", "w"], 1, "none.tfmt: No such file"),
        ([*dump, GOLDEN / "layout.fbs", "w"], 1, "not a .tfmt file"),
        ([*dump, GOLDEN / "tensors.tfmt", "w"], 1, "tensor 'w': none of the file's 37 tensors"),
        ([*dump, "shards.tfmt", "long"], 1, "00000.tfmtshard: No such file"),
        ([*dump, "changed.tfmt", "scalar"], 1, "checksum does not match"),
    ]:
        result = run(command, cwd=tmp_path)
        assert (result.returncode, result.stdout) == (status, "")
        assert words in result.stderr


def test_the_manuals_example(tmp_path):
    for source in READER.parent.iterdir():
        shutil.copy(source, tmp_path)
    (tmp_path / "main.c").write_text(snippets(MANUAL, "c")[0])
    weights = np.zeros((8, 32), "f4")
    weights[0, :2] = -8, 3
    tfmt.save(tmp_path / "model.tfmt", {"w": weights}, format="q4_0")
    compile, start = map(shlex.split, snippets(MANUAL, "sh")[0].splitlines())
    subprocess.run([*compile, *WARNINGS], cwd=tmp_path, check=True)
    assert run(start, cwd=tmp_path).stdout == snippets(MANUAL, "text")[0]
    changed = bytearray((tmp_path / "model.tfmt").read_bytes())
    changed[70] ^= 1
    (tmp_path / "model.tfmt").write_bytes(changed)
    assert "checksum does not match" in run(start, cwd=tmp_path).stderr

    # The page's other C goes before the example's last statement, with a tensor that it fits.
    before, last, after = snippets(MANUAL, "c")[0].rpartition("  return 0;")
    (tmp_path / "main.c").write_text(before + "".join(snippets(MANUAL, "c")[1:]) + last + after)
    tfmt.save(tmp_path / "model.tfmt", {"w": weights}, format="Ab8a")
    subprocess.run([*compile, *WARNINGS], cwd=tmp_path, check=True)
    assert run(start, cwd=tmp_path).stdout.endswith("panels of 8 rows\n")


def test_skipping_checksums_takes_a_macro_and_fast_math_is_refused(tmp_path):
    check = ["cc", "-std=c99", f"-I{READER.parent}", "-fsyntax-only"]
    assert "-fno-fast-math" in run([*check, "-ffast-math", READER]).stderr
    # This header stands for a machine that has no xxHash.
    hidden = READER.with_suffix(".h").read_text().replace('"xxhash.h")', '"absent.h")')
    (tmp_path / "tfmt_reader.h").write_text(hidden)
    check.insert(1, f"-I{tmp_path}")
    assert "TFMT_READER_NO_CHECKSUMS" in run([*check, DUMP]).stderr
    assert run([*check, *WARNINGS, "-DTFMT_READER_NO_CHECKSUMS", DUMP]).returncode == 0


def test_the_manual_names_every_call_and_only_those():
    declared = set(re.findall(r"\b(tfmt_\w+)\(", READER.with_suffix(".h").read_text()))
    types = set(re.findall(r"} (tfmt_\w+);", READER.with_suffix(".h").read_text()))
    assert set(re.findall(r"\btfmt_\w+", MANUAL.read_text())) - types - {"tfmt_reader"} == declared


@pytest.mark.parametrize("compiler", ["cc", "clang-14"] if EVERYWHERE else ["cc"])
def test_it_is_small_and_needs_no_library(compiler, tmp_path):
    """It is compiled with only the compiler's own headers."""
    headers = subprocess.check_output([compiler, "-print-file-name=include"], text=True).strip()
    flags = ["-std=c99", "-O2", "-ffreestanding", "-nostdinc", "-isystem", headers, *WARNINGS]
    flags += ["-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-fstack-usage"]
    flags += ["-DTFMT_READER_NO_CHECKSUMS"]  # conda's compiler always searches conda's headers.
    subprocess.run([compiler, *flags, "-c", READER, "-o", "reader.o"], cwd=tmp_path, check=True)

    def output(*command):
        return subprocess.check_output([*command, tmp_path / "reader.o"], text=True).split()

    assert set(output("nm", "-j", "--undefined-only")) <= {"memcmp", "memcpy", "memset"}
    exported = output("nm", "-j", "--defined-only", "--extern-only")
    assert all(name.startswith("tfmt_") and "verify" not in name for name in exported)
    code, data, zeros = map(int, output("size")[6:9])
    assert code < 54_000  # The manual gives the size.
    assert data == zeros == 0
    frames = [line.split("\t") for line in (tmp_path / "reader.su").read_text().splitlines()]
    assert all(int(size) < 24_000 and kind != "dynamic" for _, size, kind in frames)


def test_it_serves_cpp(tmp_path):
    subprocess.run(["c++", "-xc++", "-std=c++11", *WARNINGS, "-fsyntax-only", READER], check=True)
    subprocess.run(["cc", "-c", READER, "-o", tmp_path / "reader.o"], check=True)
    sources = [f"-I{READER.parent}", tmp_path / "reader.o", "-xc++", DUMP]
    subprocess.run(["c++", *WARNINGS, *sources, "-o", tmp_path / "dump"], check=True)
    assert_prints([tmp_path / "dump"], GOLDEN / "tensors.tfmt", "groups")
