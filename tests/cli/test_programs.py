"""The benchmark and the examples run, and check their own results. Nothing here is timed."""

import json
import os
import subprocess
import sys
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


def test_the_benchmark_checks_every_family_of_other_work(tfmt):
    drawn = subprocess.check_output([sys.executable, ROOT / "tools/bench/other_cases.py", "7"])
    lines = drawn.decode().splitlines()
    Path("cases.jsonl").write_text("\n".join(lines[: len(lines) // 2]))  # The small ones.
    options = ["--json", "--quick", "--rounds", "1", "--plugin", BUILD / "lib/libxor_swizzle.so"]
    Path("run.jsonl").write_text(run("tfmt_bench", "--cases", "cases.jsonl", *options))
    report = subprocess.check_output([sys.executable, ROOT / "tools/bench/report.py", "run.jsonl"])
    for family in {json.loads(line)["family"] for line in lines}:
        assert f"of copy, {family}: mean" in report.decode()


def test_layers_run_on_mapped_weights(tfmt, model):
    tfmt("pack", "model.safetensors", "packed.tfmt", "--for", "onednn")
    assert "The results match" in run("start_up", "model.safetensors", "packed.tfmt")


def test_convert_keeps_ties_sets_and_sequences(tfmt):
    run("fuzz_driver", "seeds")
    tfmt("convert", "seeds/archive/2", "copy.tfmt", "--no-map")
    assert Path("copy.tfmt").read_bytes() == Path("seeds/archive/2").read_bytes()
    tensors = tfmt.tensors("copy.tfmt")
    assert (tensors["s"]["kind"], tensors["set"]["kind"]) == ("sequences", "set")
    assert tensors["tied"]["offset"] == tensors["s"]["offset"]
    tfmt("diff", "copy.tfmt", "seeds/archive/2")
    assert "--allow attributes" in tfmt.error(1, "convert", "copy.tfmt", "bare.npz")
    tfmt("convert", "copy.tfmt", "bare.npz", "--drop-attributes", "--allow", "metadata")
    found = json.loads(tfmt.run("diff", "copy.tfmt", "bare.npz", "--json").stdout)["differences"]
    assert {each["name"]: each["reason"] for each in found} == dict.fromkeys(
        ("s", "set"), "structure"
    )


def test_devices_are_listed_or_what_is_missing_is_named(tfmt, model):
    device = tfmt.json("devices")["devices"][0]
    assert device["max_image_width"] >= 2048
    assert device["name"] in tfmt("devices")
    without = {"env": os.environ | {"OCL_ICD_VENDORS": os.getcwd()}}
    assert "no OpenCL platform; install" in tfmt.error(1, "devices", **without)
    assert tfmt.run("convert", "model.safetensors", "a.tfmt", **without).returncode == 0


def test_the_image_convolution_matches_onednn(tmp_path):
    printed = subprocess.check_output(
        [BUILD / "bin/image_convolution", tmp_path / "w.tfmt"], text=True
    )
    assert float(printed.split()[-1]) < 1e-4
