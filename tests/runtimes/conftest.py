"""Tests that real runtimes judge. They need the packages of tools/runtime-requirements.txt."""

import importlib.util
import os

import pytest

if importlib.util.find_spec("transformers") is None:
    collect_ignore_glob = ["*"]
else:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # The models are too small for more threads.
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a model in `architectures.ARCHITECTURES`. Tests must not change it."""
    from .architectures import save_model

    root = tmp_path_factory.mktemp("tiny")

    def folder_of(model_type):
        if not (root / model_type).exists():
            save_model(model_type, root / model_type)
        return root / model_type

    return folder_of
