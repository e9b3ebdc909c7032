"""Passes over the rows: their memory plan, their threads or workers, and their progress."""

from bigcluster.runtime.blocks import Block, LabelArray, LabelSink
from bigcluster.runtime.checkpoint import Checkpoint, Store
from bigcluster.runtime.dataset import Dataset, reduce_rows
from bigcluster.runtime.plan import Demand
from bigcluster.runtime.progress import phase, show_progress
from bigcluster.runtime.threads import parallel_map

__all__ = [
    "Block",
    "Checkpoint",
    "Dataset",
    "Demand",
    "LabelArray",
    "LabelSink",
    "Store",
    "parallel_map",
    "phase",
    "reduce_rows",
    "show_progress",
]
