"""A prefix in an object store, or a path on a web server, as a folder."""

import errno
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

from bigcluster.errors import InputError
from bigcluster.sources.folders import Folder, Stamp
from bigcluster.sources.requests import CONNECTIONS, EXTRAS, Refusal, request
from bigcluster.sources.urls import shown

T = TypeVar("T")

_VERSION_FIELDS = ("ETag", "LastModified", "etag", "generation", "Last-Modified")  # of S3, Google, the web
_URL_MARKS = "%/:@!$&'()*+,;=?"


@dataclass(frozen=True)
class RemoteFolder(Folder):
    """The key "" is the object at the URL itself. Secrets in the URL travel to workers, and nowhere else."""

    scheme: str
    server: str
    """The bucket, or the host and port."""
    prefix: str
    user: str = field(default="", repr=False, compare=False)
    query: str = field(default="", repr=False, compare=False)
    has_every_key: bool = field(default=False, compare=False)
    """Then to read one that is absent is a failure."""

    @classmethod
    def parse(cls, url: str) -> Self:
        scheme, safe = url.partition("://")[0].lower(), shown(url)
        if scheme not in EXTRAS:
            raise InputError(f"{safe} is a kind of URL that is not known: use s3://, gs:// or https://")
        server, _, prefix = safe.partition("://")[2].partition("/")
        prefix = "/".join(filter(None, prefix.split("/")))
        if not server:
            raise InputError(f"the URL {safe} names no bucket or host")
        if not scheme.startswith("http"):
            if safe != url:
                raise InputError(f"{safe} takes no password or query: set credentials in the environment")
            return cls(scheme, server, prefix)
        try:
            parts = urlsplit(url)
            user, _, host = parts.netloc.rpartition("@")
            if host != server or parts.port == 0:
                raise ValueError
        except ValueError:
            raise InputError(f"{safe} is not a valid URL: percent-encode any password in it") from None
        return cls(scheme, server, prefix, user and f"{user}@", parts.query and f"?{parts.query}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.server}/{self.prefix}".rstrip("/")

    def __truediv__(self, key: str) -> Self:
        return replace(self, prefix=f"{self.prefix}/{key}".strip("/"))

    @property
    def name(self) -> str:
        return self.prefix.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, prefix=self.prefix.rpartition("/")[0])

    @property
    def is_web(self) -> bool:  # type: ignore[override]
        return self.scheme.startswith("http")

    def _address(self, key: str) -> str:
        path = (self / key).prefix
        if self.is_web:
            return f"{self.scheme}://{self.user}{self.server}/{quote(path + self.query, _URL_MARKS)}"
        return f"{self.server}/{path}".rstrip("/")

    def _request(self, call: Callable[[Any], T]) -> T:
        return request(self.scheme, self.server, call)

    def get(self, key: str, start: int | None = None, stop: int | None = None) -> bytes | None:
        """All of a file, a range of it, or its end if `start` is negative."""
        with suppress(FileNotFoundError):
            return self._request(lambda fs: fs.cat_file(self._address(key), start=start, end=stop))
        if self.has_every_key:
            raise Refusal(errno.EIO, "it was there when the run began, but is not found now")
        return None

    def stamp(self, key: str) -> Stamp | None:
        with suppress(FileNotFoundError):
            info = self._request(lambda fs: fs.info(self._address(key)))
            return _stamp(info) if info["type"] == "file" else None
        return None

    def exists(self) -> bool:
        if self.is_web:
            return False
        # Some servers show a prefix, as a folder or an empty object, for a while after its files have gone.
        return self._has_files() or bool((stamp := self.stamp("")) and stamp.size)

    def _has_files(self) -> bool:
        entries = self._entries(lambda fs: fs.ls(self._address(""), detail=True))
        if any(info["type"] == "file" for info in entries.values()):
            return True
        return any((self / name)._has_files() for name in entries)

    def names(self) -> list[str]:
        return list(self._entries(lambda fs: fs.ls(self._address(""), detail=True)))

    def files(self) -> Iterator[tuple[str, Stamp]]:
        entries = self._entries(lambda fs: fs.find(self._address(""), detail=True).values())
        return ((key, _stamp(info)) for key, info in entries.items() if info["type"] == "file")

    def _entries(self, listing: Callable[[Any], Iterable[dict[str, Any]]]) -> dict[str, dict[str, Any]]:
        """By key, without the empty objects that consoles make to stand for folders."""
        if self.is_web:
            return {}
        start = f"{self._address('')}/"
        with suppress(FileNotFoundError):
            return {
                info["name"].removeprefix(start): info
                for info in self._request(listing)
                if info["name"].startswith(start) and not info["name"].endswith("/")
            }
        return {}

    def make(self) -> None:
        pass

    def put(self, key: str, value: bytes) -> None:
        self._request(lambda fs: fs.pipe_file(self._address(key), value))

    def create(self, key: str, value: bytes) -> bool:
        with suppress(FileExistsError):
            self._request(lambda fs: fs.pipe_file(self._address(key), value, mode="create"))
            return True
        return self.get(key) == value  # The answer to an earlier try may have been lost.

    def adopt(self, other: Self, keys: Iterable[str]) -> None:
        def copy(key: str) -> None:
            self._request(lambda fs: fs.cp_file(other._address(key), self._address(key)))

        list(concurrently(copy, keys))

    def delete(self, *keys: str) -> None:
        def delete(key: str) -> None:
            with suppress(FileNotFoundError):
                self._request(lambda fs: fs.rm_file(self._address(key)))

        list(concurrently(delete, keys))

    def remove(self) -> None:
        self.delete(*(key for key, _ in self.files()))


def _stamp(info: dict[str, Any]) -> Stamp:
    return Stamp(info["size"], " ".join(str(info[name]) for name in _VERSION_FIELDS if name in info))


def concurrently(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """`map` for requests. After a failure or an interrupt, those under way end and no more begin."""
    items = iter(items)
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        while batch := list(islice(items, 32 * CONNECTIONS)):
            yield from pool.map(function, batch)
