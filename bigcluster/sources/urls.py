"""URLs, and how to show them without their secrets."""

import re

# A password may hold "/", so a colon that no port follows begins one.
_USER = re.compile(r"(?<=://)(?:[^/?#:\[]*:(?!\d+(?:[/?#]|$)).*@|[^/?#]*@)", re.DOTALL)


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path


def shown(path: object) -> str:
    """A path as it was given, or a URL without its user, password, query and fragment."""
    return re.split("[?#]", _USER.sub("", str(path), count=1))[0] if is_url(path) else str(path)
