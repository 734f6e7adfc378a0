"""A dry run says what a conversion then does."""

import os
from pathlib import Path

import numpy as np
import pytest

import tfmt as package

WEIGHTS = np.random.default_rng(0).standard_normal((40, 256), np.float32)


@pytest.fixture(autouse=True)
def _input(tfmt):
    tensors = {"a.weight": WEIGHTS, "b.weight": WEIGHTS[:, :96].copy(), "norm": WEIGHTS[0].copy()}
    package.save("m.tfmt", tensors | {"tied.weight": WEIGHTS}, {"licence": "MIT" * 500})


@pytest.mark.parametrize(
    "command",
    [
        "o.tfmt",
        "o.tfmt --dtype u4(group_size=32) --rename a.*=c.*",
        "o.tfmt --format q4_0 --variant q4_0_8x8 --variant *=ba --exclude norm",
        "o.safetensors --dtype bf16",
        "o.gguf --format q4_k",
        "o.gguf --format q8_0 --shard-size 12kB",
        "o/ --format compressed_tensors(group_size=32)",
        "o.npz --allow metadata",
        "o.npy --only norm --allow metadata",
    ],
)
def test_it_writes_nothing_and_foretells_the_tensors_and_the_size(tfmt, command):
    plan = tfmt.json("convert", "m.tfmt", *command.split(), "--dry-run")
    assert os.listdir() == ["m.tfmt"]
    written = tfmt.json("convert", "m.tfmt", *command.split())
    facts = ("dtype", "shape", "format")
    planned = {t["name"]: t for t in plan["tensors"]}
    assert len(planned) == len(written["tensors"])
    for tensor in written["tensors"]:
        own = planned.get(tensor["name"], planned.get("norm"))  # An npy file keeps no name.
        assert [own[key] for key in facts] == [tensor[key] for key in facts]
        assert own["size_bytes"] == pytest.approx(tensor["total_bytes"], abs=128)
    size = sum(p.stat().st_size for p in Path().rglob("*") if p.is_file() and p.name != "m.tfmt")
    assert plan["total_bytes"] == pytest.approx(size, rel=0.02)
    assert set(plan["warnings"]) <= set(written["warnings"])


@pytest.mark.parametrize("output", ["o.gguf", "o.tfmt", "o.safetensors"])
def test_the_size_that_is_reported_includes_the_header(tfmt, output):
    command = "convert", "m.tfmt", output, "--only", "norm", "--set", f"note={'x' * 100_000}"
    foretold = tfmt(*command, "--dry-run").split()[-2:]
    assert tfmt(*command).split()[-2:] == foretold
    assert foretold == [f"{Path(output).stat().st_size / 1000:.1f}", "kB"]


def test_it_gives_each_tensors_reason(tfmt):
    rules = {"format": ["q4_k", "tied.*=q8_0"], "exclude": "norm"}
    plan = package.convert("m.tfmt", "o.tfmt", dry_run=True, **rules)
    assert {tensor.name: (tensor.format, tensor.reason) for tensor in plan.tensors} == {
        "a.weight": ("q4_k", "the format rule 'q4_k'"),
        "b.weight": ("strided", "the blocks of q4_k do not fit"),
        "tied.weight": ("q8_0", "the format rule 'tied.*=q8_0'"),
    }
    assert list(plan.left_out) == ["norm"]
    shown = tfmt("convert", "m.tfmt", "o.tfmt", "--format", "q4_k", "--dry-run")
    assert "do not fit" in shown
    assert shown.splitlines()[-1].startswith("would write 'o.tfmt': 4 tensors")


@pytest.mark.parametrize(
    "command",
    [
        "m.tfmt --dtype f16",
        "o.npy --allow metadata",
        "o.npz",
        "none/o.tfmt",
        "o.tfmt --variant q4_0",
    ],
)
def test_it_refuses_what_the_conversion_refuses(tfmt, command):
    arguments = ("convert", "m.tfmt", *command.split())
    assert tfmt.error(1, *arguments, "--dry-run")[-25:] == tfmt.error(1, *arguments)[-25:]
