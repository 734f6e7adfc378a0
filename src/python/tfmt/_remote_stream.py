"""Ranges of a file from a server that sends only whole files."""

import collections
import weakref
from collections.abc import Callable
from typing import Any

_BLOCK_BYTES = 1 << 20
# Threads ask for neighbouring ranges in any order, but never further apart than this.
_KEPT_BYTES = 64 << 20


class Stream:
    """Reads on until it has a range, and starts again for one that has gone by."""

    def __init__(self, open_file: Callable[[], Any]) -> None:
        self._open_file = open_file
        self._file: Any = None
        self._close_file: Callable[[], Any] = lambda: None
        self._blocks: collections.deque[tuple[int, bytes]] = collections.deque()
        self._start = 0  # The blocks have the bytes from here to `_end`.
        self._end = 0
        self._position = 0  # Of the open file. It is behind `_end` after a connection was lost.

    def read(self, start: int, stop: int) -> bytes:
        if start < self._start:
            self._close()
            self._blocks.clear()
            self._start = self._end = 0
        while self._end < stop:
            self._read_block(stop)
            while self._end - self._start > max(_KEPT_BYTES, stop - start + _BLOCK_BYTES):
                self._start += len(self._blocks.popleft()[1])
        return b"".join(
            block[max(start - offset, 0) : stop - offset]
            for offset, block in self._blocks
            if start < offset + len(block) and offset < stop
        )

    def _read_block(self, stop: int) -> None:
        try:
            if self._file is None:
                self._file, self._position = self._open_file(), 0
                # A connection that is collected while open prints itself, with a proxy's password.
                self._close_file = weakref.finalize(self, self._file.close)
            block = self._file.read(min(stop - self._position, _BLOCK_BYTES))
            if not block:
                raise OSError(f"the answer ends after {self._position} bytes")
        except BaseException:
            self._close()
            raise
        self._position += len(block)
        if self._position > self._end:
            self._blocks.append((self._end, block[self._end - self._position :]))
            self._end = self._position

    def _close(self) -> None:
        self._file = None
        self._close_file()
