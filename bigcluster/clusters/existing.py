"""A scheduler that somebody else started."""

import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config

from bigcluster.errors import InputError


@contextmanager
def use_scheduler(
    scheduler: str, tls_ca_file: str | None = None, tls_cert: str | None = None, tls_key: str | None = None
) -> Iterator[None]:
    """Run passes on the cluster at an address such as tls://host:8786, or named in a scheduler file.

    Credentials that are not given come from dask's configuration.
    """
    from distributed import Client

    address = scheduler_address(scheduler)
    security = client_security(address, tls_ca_file, tls_cert, tls_key)
    try:
        client = Client(address, security=security, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"cannot reach a dask scheduler at {address}: {cause}") from error
    # A default client that loses its scheduler would leave the work to this machine.
    with client, dask.config.set(scheduler=client):
        yield


def scheduler_address(scheduler: str) -> str:
    file = Path(scheduler).expanduser()
    try:
        if "://" in scheduler or (scheduler.rpartition(":")[2].isdecimal() and not file.exists()):
            address = scheduler
        else:
            address = json.loads(file.read_bytes())["address"]
        if "@" not in address and "?" not in address:
            return address
    except OSError as error:
        raise InputError(
            f"{scheduler} is no address like tcp://host:8786, and no scheduler file: {error.strerror}"
        ) from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{scheduler} is not a scheduler file: it holds no address") from None
    raise InputError("a scheduler's address is a host and a port: it takes no password and no query")


def client_security(address: str, ca_file: str | None, cert: str | None, key: str | None) -> Any:
    """None leaves it all to dask's configuration."""
    from distributed import Security

    files = {"tls_ca_file": ca_file, "tls_client_cert": cert, "tls_client_key": key}
    given: dict[str, Any] = {name: str(Path(file).expanduser()) for name, file in files.items() if file}
    if given and "://" in address and not address.startswith(("tls://", "wss://")):
        raise InputError(f"{address} is not encrypted, though TLS files are given: use a tls:// address")
    if not given and (
        not address.startswith("tls://") or dask.config.get("distributed.client.security-loader")
    ):
        return None
    security = Security(require_encryption=True, **given)
    found = security.get_tls_config_for_role("client")
    if not (found["ca_file"] and found["cert"]):
        raise InputError(f"{address} needs credentials: give tls_ca_file, tls_cert and tls_key")
    for file in given.values():
        if not Path(file).is_file():
            raise InputError(f"there is no TLS file {file}")
    try:
        security.get_connection_args("client")
    except ssl.SSLError as error:
        raise InputError(
            f"the TLS files are not a CA, a certificate and its key in PEM form: {error}"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read the TLS files: {error.strerror}") from None
    return security
