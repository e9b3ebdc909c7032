"""Float64 values whose squares overflow or vanish are clustered in other units, a power of two apart."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bigcluster.engine.outcome import Outcome
from bigcluster.errors import InputError
from bigcluster.runtime import Block, Dataset
from bigcluster.spaces.screening import LARGEST, OutOfRange, are_vanishing, magnitude


def factor_for(largest: float) -> float:
    """What to multiply by when this is the largest magnitude. It leaves most room for smaller values."""
    if largest == 0 or 1 / LARGEST <= largest <= LARGEST:
        return 1.0
    return math.ldexp(1.0, min(300 - math.frexp(largest)[1], 1000))


def scaled(factor: float, rows: np.ndarray) -> np.ndarray:
    return rows if factor == 1 else np.multiply(rows, factor, dtype=np.float64)


def _block_magnitudes(block: Block) -> tuple[float, float]:
    """The largest magnitude, and that of a typical row."""
    sizes = np.abs(block.rows).max(axis=1)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return (
        (float(sizes.max()), float(np.quantile(sizes, 0.5, method="lower"))) if len(sizes) else (0, math.inf)
    )


def _widest(left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
    return max(left[0], right[0]), min(left[1], right[1])


def in_safe_units(
    run: Callable[[Dataset, float], Outcome], data: Dataset, given: np.ndarray | None
) -> tuple[Outcome, float]:
    """Call `run(data, 1)`, and if that goes out of range, again with the data times a better factor.

    `given` holds any centres that `run` must multiply too.
    """
    outcome = None
    try:
        outcome = run(data, 1.0)
        if not are_vanishing(outcome.centers):
            return outcome, 1.0
    except OutOfRange:
        pass
    largest, typical = data.reduce("Measuring", _block_magnitudes, _widest)
    factor = factor_for(largest if given is None else max(largest, magnitude(given)))
    if factor < 1 and typical * factor < 1 / LARGEST:
        raise InputError(
            f"values as large as {largest:.3g} are too far from others of {typical:.3g} to measure both: "
            "if they mark missing data, make them NaN"
        )
    if outcome is None or factor != 1:
        data.transform = partial(scaled, factor)
        outcome = run(data, factor)
    return outcome, factor
