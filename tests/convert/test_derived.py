"""The parts of --llama-cpp that need neither PyTorch nor llama.cpp."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfmt as package
from tfmt import _core
from tfmt._llama_cpp.addresses import Addresses, Untraceable
from tfmt._llama_cpp.inverse import fills, inverse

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


@given(st.data())
def test_moves_do_what_numpy_does_and_can_be_undone(data):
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
    moves = addresses.moves(NAMES)
    tensors = {name: package.asarray(each) for name, each in sources.items()}
    result = _core.gather(moves, tensors, "s32", values.shape)
    np.testing.assert_array_equal(result, values)

    for name, source in sources.items():
        if back := [inverse(move, "result") for move in moves if move.source == name]:
            assert fills(back, source.size) == np.isin(source, values).all()
            if fills(back, source.size):
                again = _core.gather(back, {"result": result}, "s32", shape)
                np.testing.assert_array_equal(again, source)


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
        ("a.gguf b.gguf --llama-cpp llama.cpp", 2, "other conversions do not need it"),
        ("a.gguf b/ --llama-cpp llama.cpp", 2, "(--config FOLDER)"),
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
def test_the_program_without_python_says_so_only_where_it_needs_the_converter(tfmt, monkeypatch):
    assert "--llama-cpp needs Python" in tfmt.error(
        2, "convert", "hf", "b.gguf", "--llama-cpp", "."
    )
    monkeypatch.setenv("TFMT_LLAMA_CPP", "llama.cpp")
    assert "that pip installs" in tfmt.error(2, "convert", "hf", "b.gguf")
    tfmt("convert", "a.gguf", "b.gguf")
    package.convert("hf", "b.tfmt")
