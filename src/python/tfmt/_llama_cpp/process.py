"""Starting the process that traces llama.cpp's converter."""

import contextlib
import mmap
import pickle
import subprocess
import sys
import tempfile
from typing import IO, Any

from tfmt._llama_cpp.records import Job, Trace


def run_worker(job: Job, answer: IO[bytes], computed: IO[bytes]) -> str:
    """Returns what the process printed."""
    files = [answer.fileno(), computed.fileno()]
    # With -P, no module comes from the current folder, which may be the model's.
    command = [sys.executable, "-P", "-m", "tfmt._llama_cpp.worker", *map(str, files)]
    done = subprocess.run(command, input=pickle.dumps(job), capture_output=True, pass_fds=files)
    return f"status {done.returncode} {done.stderr[-300:].decode(errors='replace')}"


def trace(job: Job) -> tuple[Trace, Any]:
    """Also gives the bytes of a GGUF file with the metadata and the tensors that were computed."""
    try:
        return _trace_once(job)
    except ValueError as error:
        # For some models the converter asserts that they have layers for multi-token prediction,
        # unless it is told otherwise. transformers saves no such layers.
        has_layers = any("mtp" in name or "eh_proj" in name for name in job.weights or ())
        if not has_layers and "AssertionError" in str(error):
            with contextlib.suppress(ValueError):
                return _trace_once(job._replace(options=("--no-mtp",)))
        raise


def _trace_once(job: Job) -> tuple[Trace, Any]:
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as computed:
        printed = run_worker(job, answer, computed)
        answer.seek(0)
        try:
            result = pickle.load(answer)
        except (EOFError, pickle.UnpicklingError):
            cause = " ".join(printed.split())
            raise ChildProcessError(f"llama.cpp's converter ended early, with {cause}") from None
        if isinstance(result, str):
            raise ValueError(result)
        return result, mapped(computed) if job.input is not None else b""


def mapped(file: IO[bytes]) -> Any:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
