"""One table of conversions gives the same files, warnings and errors from all three front ends."""

import json
import shlex
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD
from safetensors.numpy import save_file

import tfmt as package

# A command, and a part of what it must say. An error starts with "!".
TABLE = [
    ("convert m.safetensors o.tfmt", None),
    ("convert m.safetensors o.tfmt --dtype bf16 --format OIhw8i8o --variant hwio", None),
    ("convert m.safetensors o.tfmt --dtype s4(group_size=32) --dtype conv?.weight=keep", None),
    ("convert m.safetensors o.tfmt --dtype u8(axis=0,scale=asymmetric)", None),
    ("convert m.safetensors o.tfmt --format nhwc --format conv1.*=keep", None),
    (
        "convert m.safetensors o.safetensors --only conv* --exclude *.bias --rename conv*.*=c*_*",
        None,
    ),
    ("convert m.safetensors o.npy --only fc.weight", None),
    ("convert m.safetensors o.npz --dtype f2", None),
    ("convert m.safetensors o.tfmt --dtype s8", "!to whole numbers"),
    ("convert m.safetensors o.tfmt --dtype s8 --allow values", None),
    ("convert m.safetensors o.gguf --set a=b=c --set n:u32=7 --unset format", None),
    ("convert m.safetensors o.tfmt --unset fromat", "!did you mean 'format'"),
    ("convert m.safetensors o.tfmt --format q8_0", "!it skips tensor"),
    ("convert m.safetensors o.tfmt --format OIhw64i64o", "more than doubles"),
    ("convert m.safetensors m.safetensors --dtype bf16", "!--allow overwrite"),
    ("convert wide.safetensors o.safetensors --dtype f16", "!'big': it has 2 values outside"),
    ("convert wide.safetensors o.safetensors --dtype small=f8e4m3", "!become 0"),
    ("convert wide.safetensors o.tfmt --dtype ids=bf16", "!it has 22 integers that bf16 cannot"),
    ("convert m.safetensors o.tfmt --dtype fc.*=keep --dtype *.weight=f16", "'fc.*=keep' has no"),
    ("convert m.safetensors o.tfmt --dtype s4(axis=0) --dtype bf16", "'s4(axis=0)' has no effect"),
    ("convert m.safetensors o.tfmt --rename conv?.bias=b?", "!write * in place"),
    ("convert q.tfmt o.safetensors --dtype f32", None),
    ("convert q.tfmt o.tfmt --dtype s8", "!would lose its scales"),
    ("convert q.tfmt o.safetensors", "!can hold the scales"),
    ("convert m.safetensors o.npz --dtype bf16", "!NumPy has no dtype bf16"),
    ("convert m.safetensors o.safetensors --format nhwc", "!are row-major"),
    ("convert m.safetensors o.onnx", "!must end in"),
    ("convert m.safetensors o.npz --shard-size 100000", "!has shards"),
    ("convert m.safetensors o.tfmt --dtype fc.wieght=f16", "!did you mean 'fc.weight'"),
    ("convert m.safetensors o.tfmt --dtype f5", "!unknown dtype"),
    ("convert m.safetensors o.tfmt --format ncdhw", "!matches no tensor"),
    ("convert m.safetensors o.tfmt --exclude head*", "!matches no tensor"),
    ("convert m.safetensors o.tfmt --rename conv*=w", "!give both"),
    ("convert m.safetensors o.tfmt --rename steps=a*", "!more stars"),
    ("convert none.tfmt o.tfmt", "!No such file"),
    ("convert m.safetensors none/o.tfmt", "!No such file"),
    ("pack m.safetensors o.tfmt", "rank 4, assumed"),
    ("pack m.safetensors o.tfmt --op fc.*=matmul(rows=8) --op conv1.*=none", "stated matmul"),
    ("pack m.safetensors o.tfmt --op head=none", "!matches no tensor"),
    ("pack m.safetensors o.tfmt --op pool", "!unknown operation"),
    ("pack m.safetensors o.npz", "!packed weights"),
    ("diff m.safetensors q.tfmt", "dtype f32 against s4"),
    ("diff m.safetensors q.tfmt --tolerance 0.2", None),
    ("diff m.safetensors q.tfmt --exclude *.weight", None),
    ("diff m.safetensors m.safetensors --rename steps=n", "n: only in the first file\nsteps: only"),
    ("diff m.safetensors wide.safetensors", "only in the second"),
    ("diff m.safetensors q.tfmt --tolerance -1", "!0 or more"),
]


def from_cpp(words):
    result = subprocess.run(
        [BUILD / "bin/convert_driver", *words], capture_output=True, text=True, check=False
    )
    return ["!" + result.stderr] if result.returncode else result.stdout.splitlines()


def from_command_line(words):
    target = ["--for", "onednn"] if words[0] == "pack" else []
    result = subprocess.run(
        [BUILD / "bin/tfmt", *words, *target, "--json"], capture_output=True, text=True, check=False
    )
    notes = [line.removeprefix("tfmt: ") for line in result.stderr.splitlines()]
    if not result.stdout:
        return ["!" + note for note in notes]
    report = json.loads(result.stdout)
    if words[0] == "diff":
        return [f"{each['name']}: {each['text']}" for each in report["differences"]]
    assert notes == report.get("warnings", [])
    return report["targets"][0]["notes"] if words[0] == "pack" else notes


def from_python(words):
    options = {}
    for flag, value in zip(words[3::2], words[4::2], strict=True):
        name = flag[2:].replace("-", "_")
        number = {"shard_size": int, "tolerance": float}.get(name)
        options[name] = number(value) if number else [*options.get(name, []), value]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            report = getattr(package, words[0])(*words[1:3], **options)
        except (OSError, ValueError) as error:
            return ["!" + error.args[-1]]
    if words[0] == "diff":
        return [f"{each.name}: {each.text}" for each in report.differences]
    assert all(
        each.category is package.ConversionWarning and each.filename == __file__ for each in caught
    )
    return report.notes if report else [str(each.message) for each in caught]


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(("command", "expected"), TABLE)
def test_all_front_ends_agree(command, expected, tmp_path, monkeypatch):
    inputs = tmp_path / "inputs"
    inputs.mkdir()
    shutil.move("model.safetensors", inputs / "m.safetensors")
    package.convert(inputs / "m.safetensors", inputs / "q.tfmt", dtype="s4(group_size=8)")
    wide = {"big": np.array([1, 7e4, -1e9, np.inf], "f4"), "small": np.full(9, 1e-5, "f4")}
    save_file(wide | {"ids": np.arange(300)}, inputs / "wide.safetensors")
    outcomes = []
    for front_end in (from_cpp, from_command_line, from_python):
        monkeypatch.chdir(shutil.copytree(inputs, tmp_path / front_end.__name__))
        said = front_end(shlex.split(command))
        outcomes.append((said, {path.name: path.read_bytes() for path in Path().iterdir()}))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    said, files = outcomes[0]
    if expected is None:
        assert not said
    else:
        assert expected.removeprefix("!") in "\n".join(said)
        assert said[0].startswith("!") == expected.startswith("!")
    writes = not command.startswith("diff") and not (expected or "").startswith("!")
    assert len(files) == 3 + writes
