"""Trying a request again, and saying why it failed without any secret."""

import os
import re
import time
import urllib.parse
from collections.abc import Callable, Iterator
from typing import TypeVar

from tfmt._core import DamagedFileError

T = TypeVar("T")

_MOST_ATTEMPTS = 8
_FIRST_PAUSE_SECONDS = 0.05
_MOST_STALLS = 4
_PASSING_STATUSES = (408, 425, 429)


def stall_seconds() -> float:
    """How long a web server may send nothing."""
    return float(os.environ.get("TFMT_STALL_SECONDS", "20"))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _http_status(error: Exception) -> int | None:
    for cause in _causes(error):
        # These are the errors of aiohttp, and those of the hub's client.
        if hasattr(cause, "request_info"):
            status = getattr(cause, "status", None)
        else:
            status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(status, int) and status >= 400:
            return status
    return None


def _public_text(error: Exception, url: str) -> str:
    """The error's words, without URLs, credentials or any secret part of `url`."""
    cause = (error.__cause__ if isinstance(error, FileNotFoundError) else None) or error
    text = str(cause).partition("\n")[0].partition(": <")[0]
    for secret in re.findall(r"(?<=://)[^/]*(?=@)|(?<=[?#]).*", url):
        for word in re.split(r"[:&=]", secret):
            for spelling in {word, urllib.parse.unquote(word)} if len(word) > 3 else ():
                text = text.replace(spelling, "...")
    text = re.sub(r"\S*(://|\?\S*=)\S*|\bhf_\w{8,}|(Bearer|Basic)\s+\S+", "...", text)
    return text or type(cause).__name__


class Attempts:
    """The attempts at one request. An error that ends them has no other exception behind it."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._count = 0
        self._start = time.monotonic()

    def run(self, request: Callable[[], T]) -> T:
        while True:
            try:
                return request()
            except Exception as error:
                self.failed(error)

    def failed(self, error: Exception) -> None:
        """Waits for the next attempt, or raises if there should be none."""
        if (lasting := self._lasting(error)) is not None:
            raise lasting from None
        self._count += 1
        waited = time.monotonic() - self._start
        if self._count == _MOST_ATTEMPTS or waited > max(_MOST_STALLS * stall_seconds(), 10):
            status = _http_status(error)
            why = f"the server answers {status}" if status else _public_text(error, self._url)
            raise OSError(f"{why} (tried {self._count} times)") from None
        time.sleep(_FIRST_PAUSE_SECONDS * 2 ** (self._count - 1))

    def _lasting(self, error: Exception) -> Exception | None:
        """What to raise for an error that another attempt would meet too."""
        status = _http_status(error)
        # fsspec says that a file is not found whatever kept it from asking.
        *_, cause = _causes(error)
        if status == 412:
            return DamagedFileError("it changed while it was read; try again")
        if status in (401, 403) or isinstance(cause, PermissionError):
            how = "run 'hf auth login'" if self._url.startswith("hf:") else "check the credentials"
            return PermissionError(f"access is denied, or it does not exist; {how}")
        if status in (404, 410) or isinstance(cause, FileNotFoundError):
            return FileNotFoundError("it does not exist")
        if status is not None:
            passes = status >= 500 or status in _PASSING_STATUSES
            return None if passes else OSError(f"the server answers {status}")
        if isinstance(cause, ImportError):
            name = (cause.name or "fsspec").partition(".")[0]
            usual = name in ("fsspec", "aiohttp", "huggingface_hub")
            package = "'tfmt[remote]'" if usual else name
            return ValueError(f"this needs the package {name}; run: pip install {package}")
        if isinstance(error, ValueError | NotImplementedError):
            return ValueError(_public_text(error, self._url))
        return None
