"""Whole jobs: plan one, then fit or predict. The command line and the estimators both come here."""

from bigcluster.engine.fitting import fit, plan_batch, plan_fit
from bigcluster.engine.predicting import distances, label, plan_predict, predict
from bigcluster.engine.streaming import Stream, fit_batch

__all__ = [
    "Stream",
    "distances",
    "fit",
    "fit_batch",
    "label",
    "plan_batch",
    "plan_fit",
    "plan_predict",
    "predict",
]
