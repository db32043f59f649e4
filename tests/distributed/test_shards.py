from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from ncf_tf import DMF, GMF
from ncf_tf.data import demo
from ncf_tf.training.distributed import shard
from ncf_tf.training.loop import Session


def pairs(batch):
    rows = np.column_stack([batch["user"], batch["item"]])
    return rows[batch["weight"].numpy().any(1)].tolist()


def lists(batch):
    rows = np.hstack([tf.sparse.to_dense(tf.sparse.reorder(batch[name])) for name in ("history", "target")])
    return rows[batch["weight"].numpy() > 0].tolist()


@pytest.mark.parametrize(("model", "batch_size", "rows_of"), [(GMF(), 55, pairs), (DMF(), 11, lists)])
def test_each_example_of_a_batch_goes_to_exactly_one_shard(model, batch_size, rows_of):
    log = demo(users=40, items=30, events=400)
    examples = model.sampler(log, Session(batch_size=batch_size, negatives=4), model.build(2, 2).input)
    examples.begin(1, 1)
    whole = [rows_of(batch) for batch in examples.batches()]
    shards = [
        [rows_of(batch) for batch in examples.batches(partial(shard, replica=number, replicas=3))]
        for number in range(3)
    ]

    assert all(part[0] for part in shards)
    assert [first + second + third for first, second, third in zip(*shards, strict=True)] == whole
