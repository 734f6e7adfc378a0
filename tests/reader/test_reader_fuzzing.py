"""Fuzzes the C reader, on request.

TFMT_READER_EVERYWHERE=1 TFMT_FUZZ_SECONDS=180 pytest -s tests/reader/test_reader_fuzzing.py
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from reader_support import EVERYWHERE, GOLDEN, READER, SANITIZERS, run, small_files


@pytest.mark.skipif(not EVERYWHERE, reason="tools/check --reader runs it")
def test_the_fuzzer_finds_nothing(tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    sharded = [(GOLDEN / name).read_bytes() for name in ("shards.tfmt", "pieces.tfmt")]
    # A grid of thousands of values would only slow it down.
    seeds = [file for name, file in small_files().items() if name != "iq1_m"]
    for number, file in enumerate([*seeds, *sharded]):
        (corpus / str(number)).write_bytes(file)
    flags = ["-std=c99", "-O1", "-g", "-fsanitize=fuzzer", *SANITIZERS, "-DTFMT_READER_XXHASH"]
    sources = [f"-I{READER.parent}", Path(__file__).with_name("fuzz.c"), READER]
    subprocess.run(["clang-14", *flags, *sources, "-o", tmp_path / "fuzz"], check=True)

    seconds = os.environ.get("TFMT_FUZZ_SECONDS", "60")
    limits = [f"-max_total_time={seconds}", "-rss_limit_mb=2048", "-timeout=10", "-max_len=8192"]
    result = run([tmp_path / "fuzz", *limits, corpus], cwd=tmp_path)
    assert result.returncode == 0, f"the input is in {tmp_path}\n{result.stderr[-5000:]}"
    print(re.search(r"#\d+\s+DONE.*", result.stderr)[0])
