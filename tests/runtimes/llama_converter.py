"""Runs llama.cpp's converter on models that have no tokenizer.

Each line of standard input is [FOLDER, OUTPUT, FILE_TYPE] in JSON. The answer is null or an error.
"""

import contextlib
import json
import logging
import sys
import tempfile
from pathlib import Path

import conversion
import gguf
import torch


def write_no_vocabulary(model):
    model.gguf_writer.add_tokenizer_model("none")
    model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])
    if "type_vocab_size" in model.hparams:
        model.gguf_writer.add_token_type_count(model.hparams["type_vocab_size"])


@torch.inference_mode()
def convert(folder, output, file_type):
    config = conversion.ModelBase.load_hparams(folder, False)
    theirs = conversion.get_model_class(
        conversion.get_model_architecture(config, conversion.ModelType.TEXT)
    )
    members = {"model_arch": theirs.model_arch, "set_vocab": write_no_vocabulary, "no_mtp": True}
    ours = type(theirs.__name__, (theirs,), members)
    with tempfile.TemporaryDirectory() as scratch:
        for path in folder.iterdir():
            Path(scratch, path.name).symlink_to(path)
        model = ours(Path(scratch), gguf.LlamaFileType[file_type], output, eager=True)
        # Some architectures count the tokenizer's words, to cut the embedding to that size.
        words = {"model": {"vocab": [""] * model.hparams["vocab_size"]}, "added_tokens": []}
        Path(scratch, "tokenizer.json").write_text(json.dumps(words))
        model.write()


if __name__ == "__main__":
    logging.disable()
    for line in sys.stdin:
        folder, output, file_type = json.loads(line)
        error = None
        try:
            with contextlib.redirect_stdout(sys.stderr):
                convert(Path(folder), Path(output), file_type)
        except Exception as refusal:
            error = repr(refusal)
        print(json.dumps(error), flush=True)
