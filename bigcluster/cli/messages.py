"""Errors, warnings and notices: one line each on standard error, in the command line's own words."""

import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bigcluster.errors import DataWarning

_OPTION_IN_PYTHON = re.compile(
    r"""(?<![\w/.'"-]) (?P<name>[a-z_]+)
        (?: =(?P<quote>['"]?) (?P<value>[\w./]*\w|\.\.\.|) (?P=quote) | (?![\w/-]|\.\w) )""",
    re.VERBOSE,
)
_ROWS_IN_PYTHON = re.compile(r"too few rows: n_samples=(\d+)$")  # scikit-learn's checks ask for that name


def printable(text: str) -> str:
    """One line in which no character acts on the terminal."""
    text = re.sub(r"\s*\n\s*", " ", text.strip())
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def without_secrets(message: str) -> str:
    """For messages that repeat an argument, which may be a URL with a password or a signature."""
    if "://" not in message:
        return message
    from bigcluster.sources import shown

    return re.sub(r"\w+://\S+", lambda url: shown(url[0]), message)


def plural(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def respell(message: str, flags: Mapping[str, str], arguments: Iterable[str]) -> str:
    """Write `max_iter` as `--max-iter`, and `nan_policy="omit"` as `--nan-policy omit`.

    A name that is also a plain word, such as radius, counts only before "=" or "must". What the user
    typed stays as it is.
    """
    typed = {word for argument in arguments if not argument.startswith("-") for word in argument.split()}

    def as_flag(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        flag = flags.get(name, "")
        is_named = value is not None or "_" in name or message.startswith(f"{name} must ")
        if not flag.startswith("-") or not is_named or match[0] in typed:
            return match[0]
        return flag if value in (None, "", "True") else f"{flag} {value}"

    message = _OPTION_IN_PYTHON.sub(as_flag, _ROWS_IN_PYTHON.sub(_as_rows, message))
    return (
        message
        if "--memory" in message
        else message.replace(" memory limit ", " memory limit (--memory) ", 1)
    )


def _as_rows(match: re.Match[str]) -> str:
    return f"only {plural(int(match[1]), 'row')}"


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def one_line_warnings(spell: Callable[[str], str]) -> Iterator[None]:
    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        tell(f"warning: {spell(str(message))}")

    logger, notices = logging.getLogger("bigcluster"), _Notices()
    logger.addHandler(notices)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", DataWarning)
            warnings.showwarning = show
            yield
    finally:
        logger.removeHandler(notices)
