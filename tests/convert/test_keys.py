"""Editing and comparing the keys of metadata and of configs."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfmt as package

TENSORS = {"blk.0.ffn_up.weight": np.ones((4, 32), "f4")}
METADATA = {
    "general.architecture": "llama",
    "general.file_type": np.uint32(0),
    "llama.context_length": np.uint32(2048),
    "llama.rope.freq_base": np.float32(10000),
    "llama.layers": np.array([1, 2], "i4"),
    "tokenizer.ggml.add_bos_token": True,
    "tokenizer.ggml.tokens": ["a", "b"],
    "tokenizer.chat_template": "old",
}
TEMPLATE = "{% for m in messages %}\n«{{ m['content'] }}»={% endfor %}\n"


@pytest.fixture(autouse=True)
def _input(tfmt):
    package.save("a.gguf", TENSORS, typed_metadata=METADATA)


def typed(file):
    return {key: repr(value) for key, value in package.load(file).typed_metadata.items()}


@pytest.mark.parametrize(
    ("edit", "value"),
    [
        ("llama.context_length=4096", np.uint32(4096)),
        ("llama.rope.freq_base=1000000", np.float32(1e6)),
        ("llama.layers=[3, 4, -5]", np.array([3, 4, -5], "i4")),
        ("tokenizer.ggml.add_bos_token=False", False),
        ('tokenizer.ggml.tokens=["\\u00e4", "="]', ["ä", "="]),
        ("tokenizer.chat_template=@@a=b", "@a=b"),
        ("tokenizer.ggml.eos_token_id=2", np.uint32(2)),
        ("llama.rope.scaling.factor:f32=2", np.float32(2)),
        ("general.version=1.0", "1.0"),
        ("dc:title:text=Mine", "Mine"),
    ],
    ids=str,
)
def test_a_key_keeps_its_type_and_its_place(tfmt, edit, value):
    tfmt("convert", "a.gguf", "b.gguf", "--set", edit)
    key = edit.partition("=")[0].removesuffix(":f32").removesuffix(":text")
    assert list(typed("b.gguf").items()) == list((typed("a.gguf") | {key: repr(value)}).items())


@pytest.mark.parametrize(
    ("edit", "status", "message"),
    [
        ("llama.context_length=-1", 1, "its type is u32"),
        ("llama.context_length=5000000000", 1, "its type is u32"),
        ("llama.context_length=4k", 1, "its type is u32"),
        ("context_length=1", 1, "did you mean 'llama.context_length'"),
        ("llama.context_lenght=1", 1, "did you mean 'llama.context_length'"),
        ("tokenizer.chat_template=a.gguf", 1, "'@a.gguf'"),
        ("llama.layers=3", 1, "not a JSON list"),
        ("llama.rope.scaling.factor=2", 1, ":f32="),
        ("tokenizer.chat_template=@none.jinja", 1, "No such file"),
        ("llama.context_length:uint32=4", 1, "there is no type 'uint32'"),
        ("my.key:str=4", 1, "'my.key:str:text=...'"),
        ("tokenizer.chat_template", 2, "KEY=VALUE"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(tfmt, edit, status, message):
    assert message in tfmt.error(status, "convert", "a.gguf", "b.gguf", "--set", edit)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_chat_template_comes_from_a_file(tfmt, encoding, newline):
    Path("t.jinja").write_text(TEMPLATE, encoding, newline=newline)
    edit = ("--set", "tokenizer.chat_template=@t.jinja")
    tfmt("convert", "a.gguf", "a.gguf", *edit, "--unset", "llama.layers")
    metadata = package.load("a.gguf").metadata
    assert metadata["tokenizer.chat_template"] == TEMPLATE
    assert "llama.layers" not in metadata
    Path("t.jinja").write_text(TEMPLATE, "utf-16")
    assert "not UTF-8" in tfmt.error(1, "convert", "a.gguf", "b.gguf", *edit)


def test_a_file_of_one_line_gives_that_line_and_an_empty_one_is_refused(tfmt):
    command = "convert", "a.gguf", "b.gguf", "--set", "general.name=@name.txt"
    Path("name.txt").write_bytes(b"Mine\r\n")
    tfmt(*command)
    assert package.load("b.gguf").metadata["general.name"] == "Mine"
    for empty in ("", "\n", "\ufeff"):
        Path("name.txt").write_text(empty)
        assert "is empty" in tfmt.error(1, *command)


def test_pythons_numbers_keep_the_types_of_their_keys():
    plain = {"llama.context_length": 4096, "llama.rope.freq_base": 500000, "llama.layers": [7]}
    archive = package.load("a.gguf")
    package.convert("a.gguf", "b.gguf", typed_metadata=archive.typed_metadata | plain)
    package.convert("a.gguf", "c.gguf", set=plain)
    package.convert(
        "a.gguf", "d.gguf", metadata=archive.metadata | {k: str(v) for k, v in plain.items()}
    )
    package.save("e.gguf", archive, typed_metadata=archive.typed_metadata | plain)
    wanted = {"llama.context_length": np.uint32(4096), "llama.rope.freq_base": np.float32(5e5)}
    wanted["llama.layers"] = np.array([7], "i4")
    for name in "bcde":
        assert typed(f"{name}.gguf") == typed("a.gguf") | {k: repr(v) for k, v in wanted.items()}
    package.save("f.gguf", TENSORS, typed_metadata=METADATA | {"llama.context_length": 1, "n": 1})
    assert typed("f.gguf")["llama.context_length"] == repr(np.uint32(1))
    assert typed("f.gguf")["n"] == repr(np.int64(1))
    with pytest.raises(ValueError, match="cannot hold -1"):
        package.convert("a.gguf", "g.gguf", typed_metadata={"llama.context_length": -1})


def test_keys_that_both_sides_have_count_in_a_comparison(tfmt):
    tfmt("convert", "a.gguf", "b.gguf", "--set", "llama.rope.freq_base=1e6")
    assert "1 key" in tfmt.error(1, "diff", "a.gguf", "b.gguf", "--tolerance", "1")
    (found,) = package.diff("a.gguf", "b.gguf").differences
    assert (found.name, found.reason) == ("llama.rope.freq_base", "metadata")
    tfmt("diff", "a.gguf", "b.gguf", "--tensors-only")
    assert package.diff("a.gguf", "b.gguf", tensors_only=True).equal
    tfmt("convert", "a.gguf", "c.gguf", "--format", "q4_0", "--unset", "llama.layers")
    tfmt("convert", "a.gguf", "d.safetensors")
    for other in ("c.gguf", "d.safetensors"):
        tfmt("diff", "a.gguf", other)


def test_a_folders_keys_are_in_its_config_and_its_template(tfmt):
    package.save("a/", {"up.weight": np.ones((8, 128), "f4")})
    config = {"dtype": "float32", "text_config": {"rope_theta": 10000.0, "ids": [1, 2]}}
    Path("a/config.json").write_text(json.dumps(config))
    Path("a/tokenizer_config.json").write_text('{"chat_template": "old\\n"}')
    Path("t.jinja").write_text(TEMPLATE)
    edits = {"text_config.rope_theta": 500000, "chat_template": Path("t.jinja")}
    package.convert("a", "b/", set=edits)
    assert '"rope_theta": 500000.0' in Path("b/config.json").read_text()
    assert Path("b/chat_template.jinja").read_text() == TEMPLATE
    assert {each.name for each in package.diff("a", "b").differences} == set(edits)
    package.convert("a", "b/", set={"chat_template": "old\n"})
    assert package.diff("a", "b").equal
    assert "did you mean" in tfmt.error(1, "convert", "a", "e/", "--set", "rope_theta=1")
    package.convert("a", "c/", dtype="bf16")
    package.convert("a", "d/", format="compressed_tensors")
    Path("d/config.json").write_text(
        json.dumps(json.loads(Path("d/config.json").read_text()), indent=8)
    )
    for other in "cd":
        assert package.diff("a", other, tolerance=0.2).equal
    assert "JSON of that kind" in tfmt.error(1, "convert", "a", "e/", "--set", "text_config.ids=3")
