import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist

from bigcluster.kernels.lloyd import Rule
from bigcluster.lloyd.loop import settle
from bigcluster.solvers.breathing import breathe
from bigcluster.solvers.numbering import renumber
from bigcluster.solvers.ward import WINDOW, merge_cells
from bigcluster.summary.cells import Summary


@pytest.mark.parametrize("seed", range(10))
def test_merging_costs_what_scipys_ward_does(seed):
    rng = np.random.default_rng(seed)
    rows, k = rng.normal(size=(300, rng.choice([1, 2, 10]))), rng.choice([1, 5, 100])
    merged = merge_cells(Summary(rows, np.ones(300)), k)
    assert (merged.size, merged.weights.sum()) == (k, 300)
    assert merged.scatter == pytest.approx(np.square(linkage(rows, "ward")[: 300 - k, 2]).sum() / 2, rel=0.03)


def test_merging_more_cells_than_one_window_with_duplicates():
    rows = np.repeat(np.arange(50.0) * 100, WINDOW // 20)[:, None]
    merged = merge_cells(Summary(rows, np.ones(len(rows))), 50)
    assert sorted(merged.centers[:, 0]) == list(np.arange(50.0) * 100)


def test_breathing_frees_centres_that_lloyd_leaves_stuck():
    rng = np.random.default_rng(0)
    means = np.arange(12.0)[:, None] * 30
    cells = Summary(np.repeat(means, 50, axis=0) + rng.normal(size=(600, 1)), np.ones(600))
    stuck = settle(cells.centers, cells.weights, cells.centers[:12], Rule(100))
    freed = breathe(cells, stuck, Rule(100), 5, 10_000, rng)
    assert stuck.error > 10 * freed.error
    assert cdist(means, freed.centers).min(axis=1).max() < 1


def test_renumbering_restores_the_order():
    rng = np.random.default_rng(0)
    earlier = rng.normal(size=(40, 5))
    moved = earlier + 0.01
    moved[7] = earlier[3] + 0.02
    np.testing.assert_array_equal(renumber(rng.permutation(moved), earlier), moved)
