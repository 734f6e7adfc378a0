"""Running llama.cpp's converter, by itself or traced, without importing PyTorch each time."""

import gc
import json
import multiprocessing
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from conftest import BUILD

from tfmt._llama_cpp import process, worker

from . import llama_cpp
from .architectures import save_model


def copy_of_llama_cpp(folder, version=llama_cpp.SOURCE_VERSION, change=None):
    """Makes a copy whose converter needs no tokenizer. `change` is code that edits it."""
    source = llama_cpp.fetch_converter(BUILD.parent, version)
    folder.mkdir(exist_ok=True)
    for path in source.iterdir():
        name = "their_converter.py" if path.name == llama_cpp.SCRIPT else path.name
        (folder / name).symlink_to(path)
    shutil.copy(Path(__file__).with_name("without_tokenizer.py"), folder / llama_cpp.SCRIPT)
    if change:
        (folder / "change.py").write_text(change)
    return folder


def save_with_words(model_type, folder, architecture=None):
    """Some architectures count the tokenizer's words, to cut the embedding to that size."""
    save_model(model_type, folder, architecture)
    words = {"model": {"vocab": [""] * 384}, "added_tokens": []}
    Path(folder, "tokenizer.json").write_text(json.dumps(words))
    return folder


def in_a_fork(work):
    def start():
        gc.freeze()  # A collection would copy most of the pages.
        # The converter brings its own version of this package.
        for name in [name for name in sys.modules if name.partition(".")[0] == "gguf"]:
            del sys.modules[name]
        work()

    child = multiprocessing.get_context("fork").Process(target=start)
    child.start()
    child.join()
    return child.exitcode


def run_converter(copy, folder, output, outtype="bf16", options=()):
    def work():
        sys.argv = ["convert", str(folder), "--outfile", str(output), "--outtype", outtype]
        sys.argv += options
        runpy.run_path(copy / llama_cpp.SCRIPT, run_name="__main__")

    assert in_a_fork(work) == 0


@pytest.fixture
def forked(monkeypatch, tmp_path):
    """Traces in a fork of this process, and runs the test in its own folder."""
    import transformers

    import tfmt._llama_cpp.skeleton
    import tfmt._llama_cpp.tracing  # noqa: F401

    assert transformers.AutoTokenizer
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFMT_PART_BYTES", "200000")  # It cuts the tiny tensors into parts.
    monkeypatch.delenv("TFMT_LLAMA_CPP", raising=False)
    monkeypatch.setattr(
        process, "run_worker", lambda *job: f"status {in_a_fork(lambda: worker.work(*job))}"
    )
