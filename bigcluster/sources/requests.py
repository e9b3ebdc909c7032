"""Requests to object stores and web servers, through fsspec: retried, and with errors that hold no secret."""

import errno
import os
import random
import time
from collections.abc import Callable, Iterator
from functools import cache
from http.client import responses
from typing import Any, TypeVar

import fsspec

from bigcluster.errors import InputError

T = TypeVar("T")

EXTRAS = {"s3": "s3", "gs": "gs", "https": "http", "http": "http"}
CONNECTIONS = 32
PATIENCE_SECONDS, FIRST_PATIENCE_SECONDS = 30.0, 2.0  # a server that never answered is likely a typing error

_answered: set[str] = set()


class Refusal(OSError):
    """An answer that no retry will change, in our own words."""


@cache
def file_system(scheme: str, pid: int) -> Any:
    """One for each process, with the credentials that the library finds there."""
    try:
        kind = fsspec.get_filesystem_class(scheme)
    except ImportError:
        raise InputError(
            f"{scheme}:// needs an optional package: pip install 'bigcluster[{EXTRAS[scheme]}]'"
        ) from None
    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if scheme == "s3":
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        # With more concurrency, s3fs would ask for the size before each read.
        options |= {"max_concurrency": 1, "config_kwargs": {"max_pool_connections": CONNECTIONS, **own}}
    elif scheme != "gs":
        from aiohttp import ClientTimeout

        client = {"trust_env": True, "timeout": ClientTimeout(sock_connect=15, sock_read=60)}
        options |= {"encoded": True, "client_kwargs": client, "raise_for_status": _check_answer}
    return kind(**options)


async def _check_answer(response: Any) -> None:
    """Before the body is read, which could be a terabyte in place of a range."""
    response.raise_for_status()
    if "Range" in response.request_info.headers and response.status != 206:
        raise Refusal(errno.EIO, "the server does not serve ranges of bytes")
    if response.status not in (200, 206):
        raise Refusal(errno.EIO, f"the server answered {response.status}, without the data")


def request(scheme: str, server: str, call: Callable[[Any], T]) -> T:
    """Raises FileNotFoundError only if the server said that the key is absent."""
    first_failure, pause = None, 0.05
    while True:
        try:
            answer = call(file_system(scheme, os.getpid()))
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own
            failure, may_pass = _judge(error)
        else:
            _answered.add(server)
            return answer
        first_failure = first_failure or time.monotonic()
        patience = PATIENCE_SECONDS if server in _answered else FIRST_PATIENCE_SECONDS
        if not may_pass or time.monotonic() - first_failure > patience:
            if not isinstance(failure, FileNotFoundError | FileExistsError):
                file_system.cache_clear()  # so that mended credentials are found
            raise failure  # Out here it has no context, which would carry the library's own message.
        time.sleep(pause * random.uniform(0.5, 1.5))
        pause = min(2 * pause, 4)


def _judge(error: BaseException) -> tuple[OSError, bool]:
    """The failure, and whether it may pass. Libraries quote URLs and headers, so only codes are passed on."""
    *_, cause = _causes(error)  # fsspec reports any failure to reach a web server as a missing file.
    status, code = next(filter(any, map(_codes, _causes(error))), (None, None))
    if isinstance(cause, Refusal):
        return Refusal(cause.errno, cause.strerror), False
    if code == "NoSuchBucket":
        return Refusal(errno.EIO, "there is no such bucket"), False
    if status == 404 or (status is None and error is cause and isinstance(error, FileNotFoundError)):
        return FileNotFoundError(errno.ENOENT, "No such file or directory"), False
    if status == 412 or isinstance(error, FileExistsError):
        return FileExistsError(errno.EEXIST, "File exists"), False
    if status is not None:
        words = code if code and code.isalpha() else responses.get(status, "")
        may_pass = status >= 500 or status in (408, 409, 429) or code == "RequestTimeout"
        return OSError(errno.EIO, f"the server answered {status} {words}".strip()), may_pass
    if str(error).startswith("Forbidden"):  # all that gcsfs tells of a 403
        return OSError(errno.EIO, "the server answered 403 Forbidden"), False
    name = type(cause if isinstance(error, FileNotFoundError) else error).__name__
    kinds = " ".join(type(each).__name__ for each in _causes(error))
    if "Credential" in kinds or "Profile" in kinds:
        return OSError(errno.EIO, f"no usable credentials were found ({name})"), False
    if "Cert" in kinds:
        return OSError(errno.EIO, "the server's TLS certificate is not trusted"), False
    return OSError(errno.EIO, f"the request failed ({name})"), not isinstance(cause, ValueError | TypeError)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _codes(error: Any) -> tuple[int | None, str | None]:
    """The HTTP status and S3's name for the error, as botocore, aiohttp or gcsfs hold them."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get(
            "Code"
        )
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) and status >= 400 else None, None
