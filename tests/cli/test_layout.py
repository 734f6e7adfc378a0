import json

import pytest
from conftest import ROOT


def commas(numbers):
    return ",".join(map(str, numbers))


def test_every_vector_holds(tfmt):
    for line in (ROOT / "tests/data/layouts.jsonl").read_text().splitlines():
        vector = json.loads(line)
        arguments = ["layout", vector["format"], "--dtype", vector["dtype"]]
        arguments += ["--shape", commas(vector["shape"])]
        if "strides" in vector:
            arguments += ["--strides", commas(vector["strides"])]
        for index in vector.get("at", []):
            arguments += ["--at", commas(index)]
        if "error" in vector["expect"]:
            tfmt.error(1, *arguments)
            continue
        got = tfmt.json(*arguments)
        for key, value in vector["expect"].items():
            part = {k: got[key][k] for k in value} if isinstance(value, dict) else got[key]
            assert part == value, line


@pytest.mark.parametrize("shape", ["2,17", "2x17", "2 17", " (2, 17) ", "[2,17]", "(2,17,)"])
def test_shapes_as_people_type_them(tfmt, shape):
    assert tfmt.json("layout", "aB16b", "--shape", shape)["padded_shape"] == [2, 32]


def test_drawing_marks_padding_gaps_and_shared_slots(tfmt):
    def cells(*arguments):
        lines = tfmt.json("layout", *arguments, "--draw")["drawing"][1:]
        return [line.split("|")[1].split() for line in lines]

    assert cells("Ba4b", "--shape", "2,5") == [
        ["0,0", "0,1", "0,2", "0,3", "1,0", "1,1", "1,2", "1,3"],
        ["0,4", ".", ".", ".", "1,4", ".", ".", "."],
    ]
    assert cells("strided", "--shape", "3", "--strides", "-2") == [["2", "_", "1", "_", "0"]]
    assert cells("strided", "--shape", "3", "--strides", "0") == [["0+"]]
    assert "more slots" in tfmt("layout", "nhwc", "--shape", "9999,9999,9999,99", "--draw")


def test_every_listed_example_works(tfmt):
    kinds = tfmt.json("formats")["kinds"]
    assert {"strided", "blocked", "image2d", "lowbit"} <= {kind["name"] for kind in kinds}
    for example in (example for kind in kinds for example in kind["examples"]):
        runs = [
            tfmt.run("layout", example, "--shape", s, "--dtype", "u4") for s in ("4,4", "4,4,4,4")
        ]
        runs.append(tfmt.run("layout", example))  # An encoding brings its own shape and dtype.
        assert any(run.returncode == 0 for run in runs), example


def test_errors_are_one_line_with_the_right_status(tfmt):
    assert "did you mean 'nChw16c'" in tfmt.error(2, "layout", "nchw16c", "--shape", "1")
    assert "has rank 4" in tfmt.error(1, "layout", "nchw", "--shape", "1,2")
    assert "whole numbers" in tfmt.error(2, "layout", "nchw", "--shape", "1,,2")
    assert "outside" in tfmt.error(1, "layout", "a", "--shape", "2", "--at", "2")
    assert "--shape" in tfmt.error(2, "layout", "nchw")
    assert "did you mean 'convert'" in tfmt.error(2, "covnert")
    assert tfmt.run().returncode == 2


@pytest.mark.parametrize(
    "command", ["formats", "layout", "convert", "pack", "inspect", "verify", "diff"]
)
def test_help_has_examples(tfmt, command):
    assert f"tfmt {command}" in tfmt(command, "--help").split("Examples:")[1]
