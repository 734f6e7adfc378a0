"""What it means for an input to be decoded, and to stay raw."""

import json
import shutil
from pathlib import Path

import numpy as np
from folders import contents

import tfmt as package


def assert_decodes(tfmt, path, wanted, rtol=0):
    """Returns the names in the decoded file."""
    Path("decoded.safetensors").unlink(missing_ok=True)
    assert tfmt.json("inspect", path)["notes"] == []
    tfmt("convert", path, "decoded.safetensors", "--dtype", "f32")
    decoded = package.load("decoded.safetensors")
    for name, values in wanted.items():
        assert decoded[name].shape == values.shape
        np.testing.assert_allclose(np.asarray(decoded[name]), values, rtol=rtol, atol=0)
    return set(decoded)


def assert_raw(tfmt, path, why):
    (note,) = tfmt.json("inspect", path)["notes"]
    assert "raw arrays" in note
    assert why in note
    for rule in (["--dtype", "bf16"], ["--format", "q8_0"]):
        result = tfmt.run("convert", path, "changed.tfmt", *rule)
        assert result.returncode != 0
        assert why in result.stderr.splitlines()[-1]
        assert not Path("changed.tfmt").exists()
    if not Path(path).is_dir():
        return
    shutil.rmtree("raw_copy", ignore_errors=True)
    tfmt("convert", path, "raw_copy/")
    tfmt("diff", path, "raw_copy")
    for name, text in contents(path).items():
        if name.endswith("config.json"):
            assert json.loads(Path("raw_copy", name).read_bytes()) == json.loads(text)
