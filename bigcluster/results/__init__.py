"""The stored result: a zarr group that appears whole or not at all. docs/results.md gives the format."""

from bigcluster.results.reading import load_labels, load_model
from bigcluster.results.record import summarize
from bigcluster.results.staging import queueing
from bigcluster.results.status import Status, read_status
from bigcluster.results.writing import Draft, new_result, save_model

__all__ = [
    "Draft",
    "Status",
    "load_labels",
    "load_model",
    "new_result",
    "queueing",
    "read_status",
    "save_model",
    "summarize",
]
