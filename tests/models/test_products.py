"""The quicker ways to multiply many sparse rows, against NumPy's dense product."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse

from ncf_tf.models import item_to_item
from ncf_tf.networks.sparse import MANY_ENTRIES, product_with

RNG = np.random.default_rng(0)
ROWS = (RNG.random((301, 100)) * (RNG.random((301, 100)) < 0.5)).astype(np.float32)
ROWS[[0, 150, 300]] = 0
MATRIX = RNG.normal(size=(100, 100)).astype(np.float32)


def test_a_layer_multiplies_many_entries_in_any_order():
    entries = RNG.permutation(np.argwhere(ROWS))
    assert len(entries) > MANY_ENTRIES
    rows = tf.SparseTensor(entries, ROWS[tuple(entries.T)], ROWS.shape)
    np.testing.assert_allclose(product_with(rows, tf.constant(MATRIX), False), ROWS @ MATRIX, atol=1e-4)


@pytest.mark.parametrize("pruned", [False, True])
def test_votes_are_the_same_in_several_threads(pruned, monkeypatch):
    monkeypatch.setattr(item_to_item, "THREADS", 3)
    monkeypatch.setattr(item_to_item, "VOTES_PER_THREAD", 10)
    columns = np.tile(np.arange(100, dtype=np.int32), (100, 1)) if pruned else None
    votes = item_to_item.ItemWeights(MATRIX, columns).votes(sparse.csr_array(ROWS))
    np.testing.assert_allclose(votes, ROWS @ MATRIX, atol=1e-4)
