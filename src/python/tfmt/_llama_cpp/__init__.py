"""Following the user's copy of llama.cpp's converter, from a model's folder to GGUF and back.

The converter knows the architectures, and this package knows none. It runs the converter once in
another process (`worker`), on a folder with no values (`stand_in`), and records how each tensor
comes about (`tracing`). Nearly all are only moved, and the library does that moving.
"""

import os
from pathlib import Path

from tfmt import _core
from tfmt._llama_cpp.backward import derive_folder
from tfmt._llama_cpp.forward import derive_gguf
from tfmt._llama_cpp.records import Derivation

_SCRIPT = "convert_hf_to_gguf.py"
_HOW_TO_GET = "get llama.cpp with 'git clone https://github.com/ggml-org/llama.cpp'"


class UsageError(ValueError):
    exit_status = 2  # The command line reads this.


def derivation(
    reader: _core.Reader,
    input: str,
    output: str,
    llama_cpp: str | None,
    config: str | None,
    allow: list[str],
    exclude: list[str],
    has_rules_for_codes: bool,
) -> Derivation:
    """How the tensors of `output` come from those of `reader`, which is the open `input`."""
    way = _core.way_of_conversion(reader, output)
    if config is not None and way != "to a folder":
        raise UsageError("--config is only for a folder that is made from a model's GGUF file")
    if not way:
        raise UsageError(
            "--llama-cpp converts a folder with a config.json to a .gguf file, or a model's GGUF "
            f"file to a folder/; {input!r} and {output!r} are neither"
        )
    script = _find_script(llama_cpp)
    if way == "to GGUF":
        return derive_gguf(reader, input, script, exclude, has_rules_for_codes)
    if config is None:
        raise UsageError(
            "a GGUF file lacks what a folder's config and tokenizer say; name a folder that has "
            "the original's (--config FOLDER), which needs no weights"
        )
    if _core.is_url(config):
        raise UsageError(
            "--config needs a folder on this machine; download the model's small files"
        )
    is_in_place = os.path.realpath(config) == os.path.realpath(output)
    if is_in_place and any(Path(config).glob("*.safetensors")) and "overwrite" not in allow:
        raise ValueError(
            f"{output!r} has the original's weights, which the output would replace; write to "
            "another folder; to accept this, pass --allow overwrite"
        )
    return derive_folder(reader, config, script, allow)


def _find_script(llama_cpp: str | None) -> str:
    given = os.environ.get("TFMT_LLAMA_CPP") if llama_cpp is None else llama_cpp
    if not given:
        raise UsageError(
            f"this needs llama.cpp's converter; {_HOW_TO_GET}, and name that folder "
            "(--llama-cpp DIR, or the variable TFMT_LLAMA_CPP)"
        )
    place = Path(given).expanduser().absolute()
    script = place if place.name == _SCRIPT else place / _SCRIPT
    if not script.is_file():
        raise ValueError(
            f"{given!r} has no {_SCRIPT}, which is part of llama.cpp's source; {_HOW_TO_GET}"
        )
    return str(script.resolve())
