"""The arrays and the config that a folder gets."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from folders import (
    EMBEDDING,
    METHODS,
    SYMMETRIC,
    awq,
    compressed,
    config_of,
    contents,
    make,
)
from safetensors.numpy import load_file

import tfmt as package

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("method", METHODS)
def test_a_folder_is_written_with_its_owners_arrays(tfmt, method):
    make("a", METHODS[method])
    tfmt("convert", "a", "a.tfmt")
    tfmt("convert", "a.tfmt", "b/")
    theirs, ours = load_file("a/part0.safetensors"), load_file("b/model.safetensors")
    assert sorted(ours) == sorted(theirs)
    for name, array in theirs.items():
        np.testing.assert_array_equal(ours[name], array, strict=True)
    tfmt("diff", "a", "b")
    tfmt("convert", "a", "c/")
    assert config_of("c") == config_of("a")


def test_converting_is_exact_and_brings_the_config_up_to_date(tfmt):
    wanted = make("a", SYMMETRIC)
    Path("a/pooling").mkdir()
    Path("a/pooling/config.json").write_text("[]")
    Path("a/pytorch_model.bin").write_text("old")
    result = tfmt.run(
        "convert", "a/", "b/", "--format", "mlx(bits=4,group_size=128)", "--shard-size", "13kB"
    )
    assert "pytorch_model.bin" in result.stderr
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    others = ["model.safetensors.index.json", "pooling/config.json", "tokenizer.json"]
    assert sorted(contents("b")) == ["config.json", *shards, *others]
    archive = package.load("b")
    np.testing.assert_array_equal(archive["layer.weight"], wanted)
    assert archive["model.embed_tokens.weight"].dtype == "f16"
    assert config_of("b")["quantization"] == {"group_size": 128, "bits": 4, "mode": "affine"}
    tfmt("convert", "b/", "plain/", "--dtype", "bf16")
    assert config_of("plain") == {
        "z": 1e-05,
        "limit": [0, np.inf],
        "torch_dtype": "bfloat16",
        "ä": '"}',
    }
    tfmt("convert", "a/", "a.gguf", "--format", "q4_0")
    tfmt("diff", "a/", "a.gguf")


@pytest.mark.parametrize(
    ("method", "symmetric"), [(awq(), False), (compressed(), False), (SYMMETRIC, True)]
)
def test_gptqs_config_says_symmetric_only_if_the_zeros_are(tfmt, method, symmetric):
    make("a", method)
    tfmt("convert", "a", "b/", "--format", "gptq(version=2)")
    assert config_of("b")["quantization_config"]["sym"] is symmetric
    tfmt("diff", "a", "b")


def test_what_runtimes_would_not_load_is_skipped_and_counted(tfmt):
    tensors = {
        "wte.weight": EMBEDDING,
        "a.weight": EMBEDDING[:, :192],
        "b.weight": EMBEDDING + 1,
        "lm_head.weight": -EMBEDDING,
    }
    package.save("a.tfmt", tensors)
    notes = tfmt.run("convert", "a.tfmt", "b/", "--format", "compressed_tensors").stderr
    assert "'a.weight' stays f16, because the blocks" in notes
    assert "only plain embeddings" in notes
    assert config_of("b")["quantization_config"]["ignore"] == ["wte", "a", "lm_head"]
    exact = "convert", "a.tfmt", "c/", "--format", "wte.weight=compressed_tensors"
    assert "--allow unloadable" in tfmt.error(1, *exact)
    with pytest.raises(ValueError, match="multiple of 128"):
        package.save(
            "c/", {"a.weight": package.asarray(tensors["a.weight"]).to("compressed_tensors")}
        )
    tfmt(*exact, "--allow", "unloadable")
    assert package.load("c")["wte.weight"].format.kind == "compressed_tensors"


def test_what_no_config_describes_is_refused(tfmt):
    make("a", awq())
    assert "one config" in tfmt.error(1, "convert", "a", "b/", "--format", "*embed*=mlx")
    assert "'.weight'" in tfmt.error(1, "convert", "a", "b/", "--rename", "layer.weight=w")
    Path("a/config.json").write_text('{"a": [1, ')
    assert "config.json" in tfmt.error(1, "inspect", "a")
    assert os.listdir() == ["a"]


@pytest.mark.parametrize(("tied", "bits"), [(True, 8), (False, 4)])
def test_the_config_says_whether_the_embedding_is_tied(tfmt, tied, bits):
    os.mkdir("a")
    Path("a/config.json").write_text(
        json.dumps({"model_type": "llama", "tie_word_embeddings": tied})
    )
    package.save("a/", {"model.embed_tokens.weight": EMBEDDING, "layer.weight": EMBEDDING + 1})
    tfmt("convert", "a", "b/", "--format", "mlx")
    embedding = package.load("b")["model.embed_tokens.weight"]
    assert embedding.format.name == f"mlx(bits={bits},group_size=64)"
