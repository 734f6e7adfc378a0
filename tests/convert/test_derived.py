"""The parts of --llama-cpp that need neither PyTorch nor llama.cpp."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfmt as package
from tfmt import _core
from tfmt._llama_cpp.addresses import Addresses, Untraceable
from tfmt._llama_cpp.headers import safetensors_header
from tfmt._llama_cpp.inverse import fills, inverse
from tfmt._llama_cpp.records import Derivation, DerivedTensor, Source
from tfmt._rules import Output, make_rules

NAMES = ["", "a", "b"]


def rearranged(data, addresses, values, other):
    """Applies one random operation to both. `other` is a second pair of the same shape."""
    axis = data.draw(st.integers(0, values.ndim - 1))
    size = values.shape[axis]
    match data.draw(st.sampled_from(["permute", "slice", "pick", "split", "merge", "join"])):
        case "permute":
            order = data.draw(st.permutations(range(values.ndim)))
            return addresses.permute(order), values.transpose(order)
        case "slice":
            key = slice(
                data.draw(st.integers(0, size - 1)), None, data.draw(st.integers(-2, 3)) or 1
            )
            return addresses.take(axis, key), values.take(np.arange(size)[key], axis)
        case "pick":
            key = data.draw(st.permutations(range(size)))
            return addresses.take(axis, key), values.take(key, axis)
        case "split":
            inner = data.draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0]))
            shape = (*values.shape[:axis], size // inner, inner, *values.shape[axis + 1 :])
        case "merge":
            shape = (*values.shape[:axis], math.prod(values.shape[axis:]))
        case _ if other[1].shape == values.shape:
            joined = Addresses.join([addresses, other[0]], axis)
            return joined, np.concatenate([values, other[1]], axis)
        case _:
            shape = values.shape
    return addresses.reshape(shape), values.reshape(shape)


def random_moves(data):
    """Gives two sources, some moves, and what NumPy makes in their place."""
    shape = tuple(data.draw(st.lists(st.sampled_from([1, 2, 4, 6, 12]), min_size=1, max_size=3)))
    a = np.arange(math.prod(shape), dtype="i4").reshape(shape)
    sources = {"a": a, "b": a + a.size}
    addresses, values = Addresses.of(1, shape), a
    for _ in range(data.draw(st.integers(1, 6))):
        try:
            addresses, values = rearranged(
                data, addresses, values, (Addresses.of(2, shape), sources["b"])
            )
        except Untraceable:
            break
    return sources, addresses.moves(NAMES), values


@given(st.data())
def test_moves_do_what_numpy_does_and_can_be_undone(data):
    sources, moves, values = random_moves(data)
    tensors = {name: package.asarray(each) for name, each in sources.items()}
    result = _core.gather(moves, tensors, "s32", values.shape)
    np.testing.assert_array_equal(result, values)

    for name, source in sources.items():
        if back := [inverse(move, "result") for move in moves if move.source == name]:
            assert fills(back, source.size) == np.isin(source, values).all()
            if fills(back, source.size):
                again = _core.gather(back, {"result": result}, "s32", source.shape)
                np.testing.assert_array_equal(again, source)


def convert_derived(input, output, tensors, format=None):
    package.save("computed.gguf", {}, typed_metadata={"general.name": "derived"})
    derivation = Derivation(tensors, Path("computed.gguf").read_bytes(), "", True, [])
    reader = _core.derive(_core.Reader.open(input, 0, True, False, []), derivation)
    rules = make_rules(format, None, None, None, None)
    _core.convert_file(reader, rules, Output(output, None, None, None))


@settings(max_examples=60)
@given(st.data())
def test_moves_that_are_written_in_parts_give_the_same(tfmt, monkeypatch, data):
    sources, moves, values = random_moves(data)
    monkeypatch.setenv("TFMT_PART_BYTES", str(data.draw(st.integers(1, 100))))
    package.save("in.safetensors", sources)
    convert_derived("in.safetensors", "a.gguf", [DerivedTensor("x", None, values.shape, moves)])
    np.testing.assert_array_equal(package.load("a.gguf")["x"], values)


def test_a_stack_of_experts_is_never_whole_in_memory(tfmt):
    names, shape = [str(number) for number in range(48)], (1024, 4096)
    header = safetensors_header(dict.fromkeys(names, Source("bf16", shape)))
    with open("in.safetensors", "wb") as file:
        file.write(header)
        file.truncate(len(header) + len(names) * math.prod(shape) * 2)
    parts = [Addresses.of(number + 1, (1, *shape)) for number in range(len(names))]
    moves = Addresses.join(parts, 0).moves(["", *names])
    stack = DerivedTensor("stack", None, (len(names), *shape), moves)
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before = peak_bytes()
    convert_derived("in.safetensors", "a.gguf", [stack], "q4_0")
    assert peak_bytes() - before < 200 * 2**20
    assert package.load("a.gguf")["stack"].shape == stack.shape


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def test_interleaved_halves_are_one_move_and_a_stack_is_one_for_each_matrix():
    rows = Addresses.of(1, (4096, 1024)).reshape((32, 2, 64, 1024)).swap(1, 2)
    assert len(rows.reshape((4096, 1024)).moves(NAMES)) == 1
    stack = Addresses.join([Addresses.of(n, (1, 64, 32)) for n in (1, 2)], 0)
    assert [(move.source, move.write) for move in stack.moves(NAMES)] == [("a", 0), ("b", 2048)]


@pytest.fixture
def files(tfmt, monkeypatch):
    monkeypatch.delenv("TFMT_LLAMA_CPP", raising=False)
    os.mkdir("hf")
    package.save("hf/model.safetensors", {"model.norm.weight": np.ones(4, "f4")})
    Path("hf/config.json").write_text(json.dumps({"model_type": "llama"}))
    package.save("a.gguf", {"blk.0.ffn_up.weight": np.ones((4, 32), "f4")})
    os.mkdir("llama.cpp")
    Path("llama.cpp/convert_hf_to_gguf.py").touch()


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("words", "status", "error"),
    [
        ("hf b.gguf", 1, "git clone https://github.com/ggml-org/llama.cpp"),
        ("hf b.gguf --llama-cpp hf", 1, "'hf' has no convert_hf_to_gguf.py"),
        ("hf b.gguf --llama-cpp llama.cpp --config hf", 2, "--config is only for"),
        ("a.gguf b.gguf --llama-cpp llama.cpp", 2, "'a.gguf' and 'b.gguf' are neither"),
        ("hf/model.safetensors b.gguf", 1, "convert the folder, with --llama-cpp"),
        ("hf/model.safetensors b.gguf --llama-cpp llama.cpp", 2, "a folder with a config.json"),
        ("a.gguf b/ --llama-cpp llama.cpp", 2, "(--config FOLDER)"),
        ("a.gguf b/ --llama-cpp llama.cpp --config hf://a/b", 2, "a folder on this machine"),
        ("a.gguf b/ --config hf", 2, "git clone"),
        ("a.gguf b/ --llama-cpp llama.cpp --config llama.cpp", 1, "no folder with a config.json"),
    ],
)
def test_a_wrong_call_says_what_is_needed(words, status, error):
    command = [sys.executable, "-m", "tfmt", "convert", *words.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1), result.stderr
    assert error in result.stderr


@pytest.mark.usefixtures("files")
def test_other_tensors_go_into_a_gguf_file_without_a_folder(tfmt):
    tfmt("convert", "hf/model.safetensors", "allowed.gguf", "--allow", "unloadable")
    tfmt("convert", shutil.copy("hf/model.safetensors", "hf/adapter.safetensors"), "other.gguf")
    tfmt("convert", shutil.copy("hf/model.safetensors", "."), "loose.gguf")
    for name in ("allowed", "other", "loose"):
        assert list(package.load(f"{name}.gguf")) == ["model.norm.weight"]


@pytest.mark.usefixtures("files")
def test_the_program_without_python_says_so_only_where_it_needs_the_converter(tfmt, monkeypatch):
    assert "--llama-cpp needs Python" in tfmt.error(
        2, "convert", "hf", "b.gguf", "--llama-cpp", "."
    )
    monkeypatch.setenv("TFMT_LLAMA_CPP", "llama.cpp")
    assert "that pip installs" in tfmt.error(2, "convert", "hf", "b.gguf")
    tfmt("convert", "a.gguf", "b.gguf")
    package.convert("hf", "b.tfmt")
