import pickle

import dask.array as da
import numpy as np
import pytest
import zarr

from bigcluster.errors import InputError
from bigcluster.sources import open_source

VALUES = np.random.default_rng(0).normal(size=(100, 6))


@pytest.mark.parametrize("chunks", [(10, 6), (100, 6), (7, 4), ((0, 30, 0, 1, 69, 0), (2, 0, 4))])
def test_any_chunks(chunks):
    source = pickle.loads(pickle.dumps(open_source(da.from_array(VALUES, chunks))))
    assert not source.in_memory
    for start, stop in [(0, 100), (30, 31), (29, 77)]:
        np.testing.assert_array_equal(source.read(start, stop), VALUES[start:stop])


def test_unknown_chunks_are_measured_on_a_copy():
    array = da.from_array(VALUES, (5, 3))
    chosen = array[array[:, 0] > 1]
    source = open_source(chosen)
    np.testing.assert_array_equal(source.read(0, source.n_rows), VALUES[VALUES[:, 0] > 1])
    assert np.isnan(chosen.shape[0])


def test_random_rows_are_the_same_in_every_pass():
    array = da.random.default_rng(0).normal(size=(100, 3), chunks=(10, 3))
    source = open_source(array)
    for _ in range(2):
        np.testing.assert_array_equal(source.read(0, 100), array.compute())


def test_what_all_chunks_share_is_computed_once():
    calls = []
    array = da.from_array(VALUES, (5, 6)).map_blocks(lambda rows: calls.append(1) or rows, meta=VALUES[:0])
    source = open_source((array - array.mean(axis=0)) / array.std(axis=0))
    np.testing.assert_allclose(source.read(0, 100), (VALUES - VALUES.mean(axis=0)) / VALUES.std(axis=0))
    assert len(calls) <= 2 * array.npartitions


def test_chunks_that_are_not_as_declared():
    array = da.from_array(VALUES, (10, 6))
    with pytest.raises(InputError, match="declares a chunk of shape"):
        open_source(array.map_blocks(lambda rows: rows[:1])).read(0, 100)
    with pytest.raises(InputError, match="masked"):
        open_source(da.ma.masked_greater(array, 1)).read(0, 100)


def test_a_change_to_the_store_under_a_graph_is_noticed(tmp_path):
    stored = zarr.create_array(tmp_path, data=VALUES, chunks=(10, 6))
    source = open_source(da.from_zarr(tmp_path) * 2)
    source.check_unchanged()
    stored[:10] = 1
    with pytest.raises(InputError, match="has changed"):
        source.check_unchanged()
