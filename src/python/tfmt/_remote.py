"""Reading ranges of the files that a URL names, through fsspec and huggingface_hub.

The library calls these from many threads. It names a file relative to the URL: "" for the URL
itself, "config.json" for a file in it, and "../a.gguf" for one beside it.
"""

import contextlib
import hashlib
import posixpath
import tempfile
import threading
import urllib.parse
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfmt._remote_errors import Attempts, stall_seconds
from tfmt._remote_stream import Stream

# File systems give some of these for a file, and they change when the file does.
_TAGS = ("ETag", "etag", "generation", "VersionId", "md5Hash", "Content-MD5", "Digest", "CRC")
_TAGS_OF_THE_HUB = ("blob_id", "xet_hash")
_TIMES = ("Last-Modified", "LastModified", "last_modified", "updated", "mtime", "modify", "created")
_TEXT_ENDINGS = (".json", ".jinja", ".md", ".model", ".py", ".tiktoken", ".txt")
_FEWEST_BYTES = 64 << 10
_HEAD_BYTES = 4 << 10


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int = 0
    version: str = ""


class RangesAreIgnoredError(Exception):
    """The server answers a request for a range with the whole file."""


class RemoteInput:
    """A file or a folder of any file system that fsspec has."""

    def __init__(self, url: str, file_system: Any, path: str) -> None:
        self.url = url  # It names the same revision for as long as that exists.
        self._fs = file_system
        self._path = path.rstrip("/")
        self.name = posixpath.basename(self._path).partition("@")[0].lstrip(".") or "model"
        self._lock = threading.Lock()
        self._first_infos: dict[str, Mapping[str, Any]] = {}
        self._heads: dict[str, bytes] = {}
        self._ignores_ranges = False
        self._stream: tuple[str, Stream] | None = None

    def stat(self, name: str) -> Entry:
        info = Attempts(self.url).run(lambda: self._info(name))
        if info["type"] == "directory":
            return Entry(name, True)
        if info.get("size") is None:
            raise ValueError("the server does not say how large it is; download it first")
        self._first_infos.setdefault(name, info)
        marks = [info.get(key) for key in (*_TAGS, *_TAGS_OF_THE_HUB, *_TIMES)]
        text = repr((self._identity(info), name, marks))
        version = hashlib.sha256(text.encode()).hexdigest() if any(marks) else ""
        return Entry(name, False, info["size"], version)

    def entries(self, name: str) -> list[Entry]:
        own = self._path_of(name)
        return [
            Entry(
                posixpath.basename(each["name"].rstrip("/")),
                each["type"] == "directory",
                each["size"] or 0,
            )
            for each in Attempts(self.url).run(lambda: self._fs.ls(own, detail=True))
            if each["name"].rstrip("/") != own
        ]

    def read(self, name: str, offset: int, size: int) -> bytes:
        # Readers look at the start of a file more than once.
        if offset + size <= len(head := self._heads.get(name, b"")):
            return head[offset : offset + size]
        pieces: list[bytes] = []
        end, most = offset + size, size
        attempts = Attempts(self.url)
        while offset < end:
            stop = min(offset + most, end)
            try:
                pieces.append(self._read_once(name, offset, stop))
            except Exception as error:
                attempts.failed(error)
                # A link that drops every long answer may still carry short ones.
                most = max(most // 2, _FEWEST_BYTES)
            else:
                offset, attempts = stop, Attempts(self.url)
        data = b"".join(pieces)
        if end == size <= _HEAD_BYTES:
            self._heads[name] = data
        return data

    def _read_once(self, name: str, start: int, stop: int) -> bytes:
        if not self._ignores_ranges:
            try:
                data = self._read_range(name, start, stop)
            except RangesAreIgnoredError:
                self._ignores_ranges = True
            else:
                if len(data) == stop - start:
                    return data
                if len(data) != self._first_infos[name]["size"]:
                    raise OSError(f"{len(data)} bytes came in place of {stop - start}")
                self._ignores_ranges = True
        with self._lock:
            if self._stream is None or self._stream[0] != name:
                self._stream = name, Stream(lambda: self._open_stream(name))
            return self._stream[1].read(start, stop)

    def _path_of(self, name: str) -> str:
        if name.startswith("../"):
            return posixpath.join(posixpath.dirname(self._path), name[3:])
        return posixpath.join(self._path, name) if name else self._path

    def _identity(self, info: Mapping[str, Any]) -> str:
        """What tells this input from another with the same tags and times."""
        return self.url

    def _info(self, name: str) -> Mapping[str, Any]:
        with self._lock:
            self._fs.invalidate_cache()
            info: Mapping[str, Any] = self._fs.info(self._path_of(name))
        return info

    def _read_range(self, name: str, start: int, stop: int) -> bytes:
        if self._fs.async_impl:
            return bytes(self._fs.cat_file(self._path_of(name), start, stop))
        with self._lock:  # The others may have one connection for all threads.
            return bytes(self._fs.cat_file(self._path_of(name), start, stop))

    def _open_stream(self, name: str) -> Any:
        return self._fs.open(self._path_of(name), "rb", block_size=0)


class HubInput(RemoteInput):
    """A repository on Hugging Face's hub, or a file in one, at the commit that it has now."""

    def __init__(self, url: str) -> None:
        import huggingface_hub

        file_system = huggingface_hub.HfFileSystem()
        place = file_system.resolve_path(url.rstrip("/"))
        path = place.unresolve()
        if hasattr(place, "revision"):  # A bucket has none.
            api = huggingface_hub.HfApi()
            repo = api.repo_info(place.repo_id, revision=place.revision, repo_type=place.repo_type)
            kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
            path = f"{kind}{place.repo_id}@{repo.sha}/{place.path_in_repo}".rstrip("/")
        super().__init__(f"hf://{path}", file_system, path)
        self._is_pinned = hasattr(place, "revision")

    def _info(self, name: str) -> Mapping[str, Any]:
        if not self._is_pinned:
            return super()._info(name)
        info: Mapping[str, Any] = self._fs.info(self._path_of(name))
        return info

    def _read_range(self, name: str, start: int, stop: int) -> bytes:
        with self._fs.open(self._path_of(name), "rb", cache_type="none") as file:
            file.seek(start)
            return bytes(file.read(stop - start))


class WebInput(RemoteInput):
    """A file on a web server, or a folder for which the server gives a page of links."""

    def __init__(self, url: str) -> None:
        import aiohttp
        import fsspec

        # A signature holds only if its URL is sent letter for letter.
        quoted = urllib.parse.quote(url, "%/:=&?#+!$,;'@()*[]", errors="surrogateescape")
        self._parts = urllib.parse.urlsplit(quoted)._replace(fragment="")
        seconds = stall_seconds()
        timeout = aiohttp.ClientTimeout(None, sock_connect=seconds, sock_read=seconds)
        configured = fsspec.config.conf.get(self._parts.scheme, {}).get("client_kwargs", {})
        client = {"timeout": timeout, "trust_env": True, **configured}
        file_system = fsspec.filesystem(self._parts.scheme, encoded=True, client_kwargs=client)
        super().__init__(url, file_system, self._parts.path)

    def entries(self, name: str) -> list[Entry]:
        folder = self._url_of(name, "/").partition("?")[0]
        links = Attempts(self.url).run(lambda: self._fs.ls(self._url_of(name, "/"), detail=False))
        bases = {link.removeprefix(folder).removeprefix("./") for link in links}
        found = []
        for base in bases:
            if base.startswith(".") or set(base.removesuffix("/")) & set("/?#:") or not base:
                continue
            own = urllib.parse.unquote(base.removesuffix("/"))
            if base.endswith("/"):
                found.append(Entry(own, True))
            else:
                found.append(self.stat(posixpath.join(name, own))._replace(name=own))
        return found

    def _url_of(self, name: str, end: str = "") -> str:
        path = self._path_of(urllib.parse.quote(name, errors="surrogateescape")) + end
        return self._parts._replace(path=path).geturl()

    def _identity(self, info: Mapping[str, Any]) -> str:
        # A URL that was signed again names the same file, but only a tag can show that.
        query = "" if any(key in info for key in _TAGS) else self._parts.query
        return f"{self._parts.hostname}:{self._parts.port}{self._path}?{query}"

    def _info(self, name: str) -> Mapping[str, Any]:
        if not name and self._parts.path.endswith("/"):
            return {"type": "directory"}
        info: Mapping[str, Any] = self._fs.info(self._url_of(name))
        # Servers send a request for a folder on to its name with a slash.
        is_folder = urllib.parse.urlsplit(info.get("url", "")).path.endswith(
            f"{self._path_of(name)}/"
        )
        return {"type": "directory"} if is_folder else info

    def _open(self, name: str, **options: Any) -> Any:
        info = self._first_infos[name]
        headers = {**self._fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        if info.get("ETag", "").startswith('"'):
            headers["If-Match"] = info["ETag"]
        return self._fs.open(self._url_of(name), size=info["size"], headers=headers, **options)

    def _read_range(self, name: str, start: int, stop: int) -> bytes:
        with self._open(name, cache_type="none") as file:
            file.seek(start)
            try:
                return bytes(file.read(stop - start))
            except ValueError as error:
                if "range requests" in str(error):
                    raise RangesAreIgnoredError from None
                raise

    def _open_stream(self, name: str) -> Any:
        return self._open(name, block_size=0)


def _open_url(url: str) -> RemoteInput:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme == "hf":
        return HubInput(f"hf://{rest}")
    if scheme in ("http", "https"):
        return WebInput(url)
    import fsspec

    return RemoteInput(url, *fsspec.url_to_fs(url))


# The input that was last opened by each URL, for as long as the library holds it.
open_inputs: weakref.WeakValueDictionary[str, RemoteInput] = weakref.WeakValueDictionary()


def open_url(url: str) -> RemoteInput:
    open_inputs[url] = input = Attempts(url).run(lambda: _open_url(url))
    return input


@contextlib.contextmanager
def small_files_of(input: RemoteInput) -> Iterator[str]:
    """A temporary folder with the input's name, and its config, tokenizer and other texts."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, input.name)
        folder.mkdir()
        for entry in input.entries(""):
            is_text = entry.name.endswith(_TEXT_ENDINGS) or entry.name.startswith("tokenizer")
            if is_text and not entry.is_folder and "/" not in entry.name:
                size = input.stat(entry.name).size
                (folder / entry.name).write_bytes(input.read(entry.name, 0, size))
        yield str(folder)
