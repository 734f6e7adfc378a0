"""The process in which llama.cpp's converter runs.

It has a process of its own, because it brings its own version of the gguf package, and because
PyTorch's memory is then freed before the conversion starts.
"""

import gc
import logging
import os
import pickle
import re
import runpy
import shlex
import shutil
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from tfmt._convert import open_input
from tfmt._llama_cpp.records import Job, Output, Trace, Weight, computed_name

_NO_CODE = "the model needs Python code from its own folder, and tfmt never runs that"
# The converter says these of most models, and they call for nothing.
_ROUTINE_WARNINGS = ("Duplicated key name", "Unknown RoPE type: default")


class _Finished(BaseException):
    """Ends the converter early. It is no Exception, so the converter does not catch it."""


class _Log(logging.Handler):
    """Keeps the first line of each of the converter's warnings."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        line = record.getMessage().strip("* \n").partition("\n")[0]
        if line and "gguf" in record.name and not line.startswith(_ROUTINE_WARNINGS):
            self.lines[line] = None


def _forbid_code_of_models() -> None:
    """The converter passes trust_remote_code=True in places. This overrules it."""
    import transformers
    from transformers import dynamic_module_utils

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise PermissionError(_NO_CODE)

    def distrust(kind: Any) -> None:
        load = kind.from_pretrained
        kind.from_pretrained = staticmethod(
            lambda *args, **kwargs: load(*args, **kwargs | {"trust_remote_code": False})
        )

    # All such code comes through these two, whichever class asks for it.
    dynamic_module_utils.get_cached_module_file = refuse
    dynamic_module_utils.get_class_in_module = refuse
    distrust(transformers.AutoConfig)
    distrust(transformers.AutoTokenizer)


class _Run:
    """One run of the converter, whose writer is made to keep only what moves cannot make."""

    def __init__(self, job: Job, scratch: Path) -> None:
        import gguf

        from tfmt._llama_cpp.skeleton import sources_of_config
        from tfmt._llama_cpp.stand_in import StandIn
        from tfmt._llama_cpp.tracing import Tracer

        self.job = job
        self.log = _Log()
        self.outputs: list[Output] | None = None
        self.settings: dict[str, Any] = {}
        # The converter takes the model's name from its folder.
        self.folder = scratch / "model" / (Path(job.folder).name or "model")
        self.folder.parent.mkdir()
        self.file = scratch / "computed.gguf"
        if job.input is None:
            (scratch / "config.json").write_text(job.config, "utf-8")
            sources = sources_of_config(scratch, job.dtype, job.unties)
            weights = {name: Weight(*source, [(name, 0)]) for name, source in sources.items()}
            self.model = StandIn(weights, sources, None)
        else:
            read = open_input(job.input, True).get
            self.model = StandIn(job.weights or {}, job.sources or {}, read)
        self.model.build(Path(job.folder), job.config, self.folder)
        try:
            self.model.serve(gguf)
            self.tracer = Tracer(gguf, self.model)
            self._watch(gguf.GGUFWriter)
        except AttributeError as error:
            raise _cannot_follow(str(error)) from error

    def _watch(self, writer_class: Any) -> None:
        write_header = writer_class.write_header_to_file

        def trace_and_write_header(writer: Any, *args: Any, **kwargs: Any) -> None:
            if self.outputs is None:
                self._trace(writer)
            else:
                self.log.lines["it makes further files, such as adapters, and tfmt does not"] = None
            write_header(writer, *args, **kwargs)

        writer_class.write_header_to_file = trace_and_write_header
        if self.job.input is None:
            # Only the tokenizer comes after this key, and the way back does not need that.
            writer_class.add_quantization_version = lambda writer, _: self._trace(writer)

    def _trace(self, writer: Any) -> None:
        try:
            (infos,), (pairs,) = writer.tensors, writer.kv_data
            self.outputs = [self.tracer.trace(name, info) for name, info in infos.items()]
        except (AttributeError, TypeError) as error:
            raise _cannot_follow(str(error)) from error
        self.settings = {
            key: each.value for key, each in pairs.items() if type(each.value) in (str, int)
        }
        if self.job.input is None:
            raise _Finished
        writer.tensors[0] = {
            computed_name(number): infos[output.name]
            for number, output in enumerate(self.outputs)
            if output.obstacle or output.steps
        }

    def run(self) -> Trace:
        logging.getLogger().handlers = [self.log]
        arguments = [str(self.folder), "--outfile", str(self.file), "--outtype", self.job.dtype]
        sys.argv = [self.job.script, *arguments, *self.job.options]
        try:
            runpy.run_path(self.job.script, run_name="__main__")
        except _Finished:
            pass
        except SystemExit as exit:
            if exit.code:
                cause = next(reversed(self.log.lines), f"it exits with {exit.code!r}")
                raise ValueError(f"llama.cpp's converter fails: {cause}") from exit
        if self.outputs is None:
            raise _cannot_follow("it writes no GGUF file in the known way")
        model = self.model
        return Trace(self.outputs, model.sources, model.loaded, self.settings, [*self.log.lines])


def _cannot_follow(why: str) -> ValueError:
    return ValueError(
        f"tfmt cannot follow this version of llama.cpp's converter ({why}); use another version"
    )


def _explained(error: Exception, job: Job) -> str:
    if isinstance(error, ModuleNotFoundError):
        return (
            f"llama.cpp's converter needs the Python package {error.name!r}; install that, or "
            "all that it usually needs with pip install 'tfmt[llama-cpp]'"
        )
    text = " ".join(str(error).split())
    if text == _NO_CODE or "trust_remote_code" in text:
        return _NO_CODE
    place = traceback.extract_tb(error.__traceback__)[-1]
    if isinstance(error, ValueError) and Path(place.filename).parent == Path(__file__).parent:
        return text
    if (unmapped := re.match(r"Can not map tensor '(.+)'", text)) and job.input:
        glob = re.sub(r"\.\d+\.", ".*.", unmapped[1])  # The other layers have one too.
        text += f"; if the model does not need it, pass --exclude {shlex.quote(glob)}"
    who = "llama.cpp's converter" if job.input else "llama.cpp's converter or transformers"
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return f"{who} fails on this model: {text} ({type(error).__name__} in {where})"


def work(job: Job, answer: BinaryIO, computed: BinaryIO) -> None:
    """Pickles a Trace or an error's text into `answer`. `computed` gets the converter's file."""
    home = Path(job.script).parent
    sys.path[:0] = [str(home), str(home / "gguf-py")]
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"
    result: Trace | str
    with tempfile.TemporaryDirectory(prefix="tfmt-") as scratch:
        try:
            gc.disable()  # The imports make millions of objects, and all of them stay.
            _forbid_code_of_models()
            run = _Run(job, Path(scratch))
            gc.freeze()
            gc.enable()
            result = run.run()
            if job.input is not None:
                with run.file.open("rb") as file:
                    shutil.copyfileobj(file, computed)
        except Exception as error:
            result = _explained(error, job).replace(str(Path(scratch, "model")), "...")
    pickle.dump(result, answer)
    answer.flush()
    computed.flush()


if __name__ == "__main__":
    with open(int(sys.argv[1]), "wb") as first, open(int(sys.argv[2]), "wb") as second:
        work(pickle.load(sys.stdin.buffer), first, second)
    os._exit(0)  # Taking PyTorch apart would take a second.
