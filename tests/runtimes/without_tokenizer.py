"""Stands in a copy of llama.cpp as its converter, and runs the real one with no tokenizer."""

import importlib
import sys
from pathlib import Path
from unittest import mock

sys.path[:0] = [str(Path(__file__).parent), str(Path(__file__).parent / "gguf-py")]
importlib.import_module("gguf")  # It must not see the stubs below.

# The older converter imports Mistral's tokenizers for every model.
stubs = [f"mistral_common.tokens.tokenizers.{name}" for name in ("base", "multimodal", "tekken")]
stubs += ["mistral_common.tokens.tokenizers.sentencepiece"]
if not Path(__file__).with_name("conversion").exists():
    sys.modules.update(dict.fromkeys(stubs, mock.Mock()))
their_converter = importlib.import_module("their_converter")

write = their_converter.ModelBase.write


def write_without_tokenizer(model):
    def set_vocab():
        model.gguf_writer.add_tokenizer_model("none")
        model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])
        if "type_vocab_size" in model.hparams:
            model.gguf_writer.add_token_type_count(model.hparams["type_vocab_size"])

    model.set_vocab = set_vocab
    write(model)


their_converter.ModelBase.write = write_without_tokenizer
if Path(__file__).with_name("change.py").exists():
    importlib.import_module("change")
their_converter.main()
