"""The benchmark and the examples run, and check their own results. Nothing here is timed."""

import json
import subprocess
from pathlib import Path

from conftest import BUILD, ROOT


def run(program, *arguments):
    return subprocess.check_output([BUILD / "bin" / program, *arguments], text=True)


def test_the_benchmark_reports_every_case(tfmt):
    lines = (ROOT / "tools/bench/cases.jsonl").read_text().splitlines()
    lines = [line for line in lines if "nChw16c + nchw" in line or "tiny" in line]
    lines = [line for line in lines if "large" not in line]
    Path("cases.jsonl").write_text("\ufeff" + "\r\n".join(lines) + "\r\n\r\n")
    output = run("tfmt_bench", "--cases", "cases.jsonl", "--json", "--rounds", "1")
    results = [json.loads(line) for line in output.splitlines()]
    assert [result["name"] for result in results] == [json.loads(line)["name"] for line in lines]
    for result in results:
        assert min(result[f"{who}_seconds"] for who in ("tfmt", "copy", "onednn")) > 0
        assert result["onednn_impl"]


def test_layers_run_on_mapped_weights(tfmt, model):
    tfmt("pack", "model.safetensors", "packed.tfmt", "--for", "onednn")
    assert "The results match" in run("start_up", "model.safetensors", "packed.tfmt")
