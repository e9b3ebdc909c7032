"""Bytes by key, on a file system or behind a URL. Inputs and results are both reached through these."""

import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from bigcluster.errors import InputError
from bigcluster.sources.urls import is_url

PathLike = str | os.PathLike[str]


class Stamp(NamedTuple):
    size: int
    version: object  # changes when the file is rewritten


class Folder(ABC):
    """Picklable, and printable without secrets. A failure is an OSError, and never looks like absence."""

    is_web = False
    """On a web server, which can be neither listed nor written."""

    @abstractmethod
    def __truediv__(self, key: str) -> Self: ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def stamp(self, key: str) -> Stamp | None:
        """None if there is no such file."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """Of the files and folders directly inside."""

    @abstractmethod
    def files(self) -> Iterator[tuple[str, Stamp]]:
        """At any depth."""

    @abstractmethod
    def make(self) -> None:
        """Make the folder, where the storage has such things. Writing never does."""

    @abstractmethod
    def put(self, key: str, value: bytes) -> None:
        """Whole or not at all."""

    @abstractmethod
    def create(self, key: str, value: bytes) -> bool:
        """False if the file exists. Of several callers, one wins."""

    @abstractmethod
    def adopt(self, other: Self, keys: Iterable[str]) -> None:
        """Take over these files of `other`, which may lose them."""

    @abstractmethod
    def delete(self, *keys: str) -> None:
        """A missing file is no error."""

    @abstractmethod
    def remove(self) -> None:
        """The folder and all in it, if it exists."""

    def holds(self, other: "Folder") -> bool:
        return f"{other}/".startswith(f"{str(self).removesuffix('/')}/")


@dataclass(frozen=True)
class LocalFolder(Folder):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, key: str) -> Self:
        return type(self)(self.path / key)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> Self:
        return type(self)(self.path.parent)

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.path / key).read_bytes()
        return None

    def stamp(self, key: str) -> Stamp | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = (self.path / key).stat()
            return Stamp(status.st_size, status.st_mtime_ns)
        return None

    def exists(self) -> bool:
        return self.stamp("") is not None

    def names(self) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(self.path)  # noqa: PTH208 (pathlib is several times slower)
        return []

    def files(self) -> Iterator[tuple[str, Stamp]]:
        return _walk(str(self.path), "") if self.exists() else iter(())

    def make(self) -> None:
        self.path.mkdir(exist_ok=True)

    def put(self, key: str, value: bytes) -> None:
        file, unfinished = self.path / key, self.path / f".{secrets.token_hex(8)}"
        try:
            unfinished.write_bytes(value)
            if "/" in key:
                file.parent.mkdir(parents=True, exist_ok=True)
            unfinished.replace(file)
        except BaseException:
            unfinished.unlink(missing_ok=True)
            raise

    def create(self, key: str, value: bytes) -> bool:
        with suppress(FileExistsError), (self.path / key).open("xb") as file:
            file.write(value)
            return True
        return False

    def adopt(self, other: Self, keys: Iterable[str]) -> None:
        for key in keys:
            (other.path / key).replace(self.path / key)

    def delete(self, *keys: str) -> None:
        for key in keys:
            (self.path / key).unlink(missing_ok=True)

    def remove(self) -> None:
        if self.exists():
            shutil.rmtree(self.path)


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, Stamp]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                with suppress(FileNotFoundError):  # renamed just now
                    status = entry.stat()
                    yield prefix + entry.name, Stamp(status.st_size, status.st_mtime_ns)


def open_folder(path: PathLike | Folder) -> Folder:
    """The same place for every worker, and after any change of directory."""
    if isinstance(path, Folder):
        return path
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a path must be text, not {type(path).__name__}")
    if not os.fspath(path):
        raise InputError("the path is empty")
    if is_url(path):
        from bigcluster.sources.remote import RemoteFolder

        return RemoteFolder.parse(str(path))
    # pathlib's expanduser raises for "~name".
    return LocalFolder(Path(os.path.realpath(os.path.expanduser(path))))  # noqa: PTH111
