"""Row blocks from any input. One module to a kind of input."""

from bigcluster.sources.base import Layout, Source
from bigcluster.sources.memory import ArraySource
from bigcluster.sources.opening import open_source, open_weights
from bigcluster.sources.urls import is_url, shown
from bigcluster.sources.weights import checked_weights

__all__ = [
    "ArraySource",
    "Layout",
    "Source",
    "checked_weights",
    "is_url",
    "open_source",
    "open_weights",
    "shown",
]
