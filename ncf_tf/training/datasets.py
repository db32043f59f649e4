"""The sampled negatives as a dataset for Keras's own `fit`."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.backend import xla_is_allowed
from ncf_tf.data import Interactions, scorable
from ncf_tf.errors import DataError, SettingsError
from ncf_tf.networks.network import check_rows
from ncf_tf.networks.rows import MatrixInputs
from ncf_tf.training.negatives import SampledNegatives, UnseenItems
from ncf_tf.training.sampler import prefetched
from ncf_tf.training.session import Session


def negative_samples(
    train: Interactions,
    negatives: int = 4,
    batch_size: int = 256,
    seed: int = 0,
    network: keras.Model | None = None,
    *,
    ratings: bool = False,
    like: Interactions | None = None,
) -> tf.data.Dataset:
    """Batches of `({"user": [B], "item": [B, 1]}, labels [B, 1])` for Keras's own `fit`.

    Every pass holds each observed pair once, with label 1, in a new order and with new negatives. Events that
    `split` has held out come in the row numbers of its other half, and are the same in every pass. Where
    the log has event weights, they follow the labels.

    Args:
        train: The events. Ids come as row numbers of `train.user_ids` and `train.item_ids`.
        negatives: Items that the user lacks, with label 0, for each observed pair.
        batch_size: Positives and negatives together, rounded to a multiple of 1 + `negatives`.
        seed: Decides the order and the negatives of every pass.
        network: Give it if it reads more than ids, as DMF's does. Batches then hold its inputs.
        ratings: Label a pair with its rating over the highest rating, for DMF's normalised cross-entropy.
        like: The log that the network was built for, if that is another. Ids that it lacks are left out.

    Example:
        >>> train, validation = ncf_tf.split(ncf_tf.load("demo"))
        >>> network = ncf_tf.NeuMF().build(len(train.user_ids), len(train.item_ids))
        >>> network.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
        >>> network.fit(ncf_tf.negative_samples(train), validation_data=ncf_tf.negative_samples(validation))
    """
    if negatives < 1 or batch_size < 1:
        raise SettingsError(f"negatives and batch_size must be at least 1, not {negatives} and {batch_size}.")
    log = (like or train.follows or train).for_training()
    if network is not None:
        check_rows(network, log)
    names = ("user", "item") if network is None else tuple(network.input)
    session = Session().but(negatives=negatives, batch_size=batch_size, jit_compile=xla_is_allowed())
    if like or train.follows:
        sampler = _among(log, train, session, names)
    else:
        sampler = SampledNegatives(log, session, names)

    def labelled(batch: dict[str, tf.Tensor]) -> tuple[Any, ...]:
        real = tf.where(batch["weight"] > 0)
        pairs = {
            "user": tf.gather(batch["user"], real[:, 0]),
            "item": tf.gather_nd(batch["item"], real)[:, None],
        }
        inputs, labels = sampler.with_matrix(pairs), tf.cast(real[:, 1:] == 0, tf.float32)
        if ratings:
            labels *= tf.gather(batch["strength"], real[:, :1])
        weights = [] if log.histories.weights is None else [tf.gather_nd(batch["weight"], real)]
        return {name: inputs[name] for name in names}, labels, *weights

    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=not train.follows).batch(2).take(1)
    batches = seeds.flat_map(sampler.epoch).unbatch().take(sampler.steps)
    return prefetched(batches.map(labelled).apply(tf.data.experimental.assert_cardinality(sampler.steps)))


def _among(
    log: Interactions, events: Interactions, session: Session, names: tuple[str, ...]
) -> SampledNegatives:
    """A sampler of `events` in the row numbers of `log`."""
    events = scorable(log, events, allow_repeats=False)
    known_user, known_item = events.user_ids.isin(log.user_ids), events.item_ids.isin(log.item_ids)
    events = events.take(known_user[events.users] & known_item[events.items]).numbered_like(log)
    if not events.liked.any():
        raise DataError(f"No like of {events.origin.name} has a user and an item that the network knows.")
    sampler = SampledNegatives(events, session, names)
    # A negative is in neither log, and the towers must not see the pairs that they are to predict.
    both = log.histories.matrix() + events.histories.matrix()
    owned = replace(log.histories, indptr=both.indptr.astype(np.int64), items=both.indices)
    sampler.unseen = UnseenItems(owned, session.jit_compile)
    if not sampler.is_stacked:
        sampler.with_matrix = MatrixInputs(log.histories, "user_slot" in names)
    return sampler
