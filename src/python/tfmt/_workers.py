"""Having the workers of an executor write the parts of a conversion."""

import contextlib
import functools
import itertools
import os
import pathlib
import pickle
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from typing import NamedTuple, Self

from tfmt import _core, _remote
from tfmt._llama_cpp.records import Derivation
from tfmt._rules import Output, Path, Rules

# An executor gets no more calls than this at once, so that a large model takes no more memory.
_MOST_OPEN_CALLS = 2048
_SECONDS_BETWEEN_ROUNDS = 0.04


class Input(NamedTuple):
    """How a worker opens the input."""

    path: str
    map: bool
    is_derived: bool = False  # Whether it is then changed as llama.cpp's converter would.

    @classmethod
    def of(cls, path: Path, map: bool) -> Self:
        """Gives every worker the files that this process has open under `path`."""
        path = os.fsdecode(path)
        if _core.is_url(path):
            return cls(_remote.open_inputs[path].url, map)
        return cls(os.path.join(os.getcwd(), path), map)


_planning = threading.Lock()


def _derivation_in(folder: bytes, fingerprint: str) -> pathlib.Path:
    return pathlib.Path(os.fsdecode(folder), f"tfmt-decisions-{fingerprint}.pickle")


@functools.lru_cache(maxsize=1)
def _worker_for(input: Input, folder: bytes, fingerprint: str) -> _core.Worker:
    reader = _core.Reader.open(input.path, 0, input.map, False, [])
    if input.is_derived:
        derivation = pickle.loads(_derivation_in(folder, fingerprint).read_bytes())
        reader = _core.derive(reader, derivation)
    return _core.Worker.create(reader, folder, fingerprint)


def write_parts(input: Input, folder: bytes, fingerprint: str, parts: list[int]) -> bytes:
    """Runs in a worker, which reads the decisions from `folder` when it gets its first parts."""
    with _planning:
        worker = _worker_for(input, folder, fingerprint)
    return worker.write(folder, parts)


def _rounds(
    executor: Executor, input: Input, folder: bytes, fingerprint: str, batches: list[list[int]]
) -> Iterator[list[bytes]]:
    """Yields the reports of the calls that have ended, many times a second."""
    waiting = iter(batches)
    calls: set[Future[bytes]] = set()
    ended: queue.SimpleQueue[Future[bytes]] = queue.SimpleQueue()
    failed = None
    try:
        while failed is None:
            for parts in itertools.islice(waiting, _MOST_OPEN_CALLS - len(calls)):
                call = executor.submit(write_parts, input, folder, fingerprint, parts)
                calls.add(call)
                call.add_done_callback(ended.put)
                if not ended.empty():
                    break
            if not calls:
                return
            reports: list[bytes] = []
            with contextlib.suppress(queue.Empty):
                while True:
                    call = ended.get(not reports, _SECONDS_BETWEEN_ROUNDS)
                    calls.remove(call)
                    if call.cancelled() or call.exception() is not None:
                        failed = call
                        break
                    reports.append(call.result())
            yield reports
        failed.result()
    finally:
        for call in calls:
            call.cancel()


def convert(
    executor: Executor,
    reader: _core.Reader,
    input: Input,
    derivation: Derivation | None,
    rules: Rules,
    output: Output,
) -> None:
    """`reader` is the open input, after any derivation."""
    if not callable(getattr(executor, "submit", None)) or hasattr(executor, "get_executor"):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}; "
            "for Dask, pass client.get_executor()"
        )

    def run(folder: bytes, fingerprint: str, batches: list[list[int]]) -> Iterator[list[bytes]]:
        if derivation is not None:
            # A folder that gives a config must be found from any working directory.
            place = derivation.folder and os.path.abspath(derivation.folder)
            own = derivation._replace(computed=bytes(derivation.computed), folder=place)
            _derivation_in(folder, fingerprint).write_bytes(pickle.dumps(own))
        theirs = input._replace(is_derived=derivation is not None)
        return _rounds(executor, theirs, folder, fingerprint, batches)

    try:
        _core.convert_with(run, reader, rules, output)
    finally:
        _worker_for.cache_clear()  # Workers that are threads would keep the input open.
