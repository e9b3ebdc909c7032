"""Row blocks from any input. One module to a kind of input."""

from bigcluster.sources.base import Layout, Source
from bigcluster.sources.folders import Outage
from bigcluster.sources.memory import ArraySource
from bigcluster.sources.opening import open_source, open_weights
from bigcluster.sources.weights import checked_weights

__all__ = ["ArraySource", "Layout", "Outage", "Source", "checked_weights", "open_source", "open_weights"]
