"""The blend's candidates: who proposes them, and what the head reads of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import NONE, Ints, shared
from ncf_tf.data import Interactions
from ncf_tf.data.catalogue import LAUNCH
from ncf_tf.models.cold_items import ColdHead, ColdItems
from ncf_tf.models.popularity import recent_users
from ncf_tf.models.scorer import Scorer, Users
from ncf_tf.networks.ops import frozen, keys_of, look_up, rows_of

PROPOSALS = 50
"""From each member."""
TREND_HALF_LIVES = (0.01, 0.05)
"""As shares of the log."""
COLD_FEATURES = 9
"""Four from an item's content, a flag, one for each status, and the logit that the head starts from."""
STAND_IN_SHARE = 0.05


class Proposals(NamedTuple):
    """C items for each of B users: each member's proposals in turn, then any cold ones. Some repeat."""

    items: tf.Tensor
    """[B, C], int32."""
    features: tf.Tensor
    """[B, C, F]. The members' scores come first, one column each."""
    consensus: tf.Tensor | None = None
    """[B, items with events]: the sum of the members' z-scores."""
    by_content: tf.Tensor | None = None
    """[B, all items], if any are cold: the log of each one's chance by its features alone."""


class Proposer:
    """Asks the members for their best items and content for the best cold ones, and describes each.

    A member's score enters as asinh(z), where z is its distance from the user's mean score in standard
    deviations. That suits any model: it keeps a network's logits apart, and tames the long tail of counts.

    Args:
        members: They have learned one log.
        ranks_cold: Whether the head reads the `COLD_FEATURES`.
        stand_ins: Items that have events, and are to be treated as launches that have none.
    """

    def __init__(self, members: Sequence[Scorer], ranks_cold: bool, stand_ins: Ints = NONE) -> None:
        log, histories = members[0].log, members[0].log.histories
        self.members, self.ranks_cold, self._first = members, ranks_cold, members[0]
        self.n_warm = histories.n_items
        self.n_items = len(log.all_item_ids) if ranks_cold else self.n_warm
        self.each = min(PROPOSALS, self.n_warm)
        columns = [np.log1p(histories.popularity), *([np.log1p(histories.sales)] if log.targets else [])]
        unsold = [0.0] * len(columns)
        if histories.times is not None:
            columns += [np.log(0.1 + recent_users(histories, life)) for life in TREND_HALF_LIVES]
            unsold += [np.log(0.1)] * len(TREND_HALF_LIVES)
        self._popularity = frozen(np.vstack([np.stack(columns, 1), unsold]))

        cold = np.append(stand_ins, np.arange(self.n_warm, self.n_items))
        self.cold = shared(ColdItems, log) if len(cold) else None
        self._barred = (
            np.where(np.isin(np.arange(self.n_warm), stand_ins), -np.inf, 0) if len(stand_ins) else None
        )
        if self.cold:
            status = np.append(np.full(len(stand_ins), LAUNCH), self.cold.status)
            # A status that validation never showed is then ranked as the stand-ins were, at its usual odds.
            flags = np.eye(len(ColdHead().odds))[status] * (cold >= self.n_warm)[:, None]
            self._cold_items, self._flags = (
                frozen(cold, tf.int32),
                frozen(np.pad(flags, [(0, 0), (1, 0)], constant_values=1)),
            )
            self._odds = frozen(np.log(self.n_warm * np.array(ColdHead().odds))[status])

    def __call__(self, users: Users) -> Proposals:
        warm = self.warm(users)
        scores = tf.stack([one.scores(one.query(warm))[:, : self.n_warm] for one in self.members], 1)
        mean, variance = tf.nn.moments(scores, [2], keepdims=True)
        scale = tf.math.rsqrt(variance + 1e-20)
        eligible = scores if self._barred is None else scores + self._barred.astype(np.float32)
        if not self._first.allow_repeats:
            hidden = warm.hidden(False)
            eligible += tf.scatter_nd(
                hidden, tf.fill(tf.shape(hidden)[:1], -np.inf), warm.history.dense_shape
            )[:, None]
        items = tf.reshape(tf.math.top_k(eligible, self.each).indices, [-1, self.each * len(self.members)])

        z = (tf.gather(scores, items, axis=2, batch_dims=1) - mean) * scale
        consensus = tf.matmul(scale, scores, transpose_a=True) - tf.reduce_sum(mean * scale, 1, keepdims=True)
        return self.described(users, items, tf.transpose(z, [0, 2, 1]))._replace(consensus=consensus[:, 0])

    def warm(self, users: Users) -> Users:
        """As the members know them."""
        return users.among(self.n_warm) if self.n_items > self.n_warm else users

    def described(self, users: Users, items: tf.Tensor, z: tf.Tensor) -> Proposals:
        """The members' proposals [B, C] with their z-scores [B, C, members], joined by the cold ones."""
        features = self._features(users, items, items, z)
        if self.ranks_cold:
            features = tf.pad(features, [[0, 0], [0, 0], [0, COLD_FEATURES]])
        if not self.cold:
            return Proposals(items, features)

        content = self.cold.features(users, items[:, : self.each], self.warm(users).lengths > 0)
        by_content = self.cold.log_chances(content, ColdHead().weights)
        usual, odds = tf.gather(by_content, self._cold_items, axis=1) + self._odds, self._odds
        # Those that are likeliest by the usual weights, and those that are nearest to the user's own.
        near = tf.gather(content[0] + content[1], self._cold_items, axis=1) + 0.1 * odds
        places = tf.concat(
            [tf.math.top_k(x, min(PROPOSALS, odds.shape[0])).indices for x in (usual, near)], 1
        )
        cold = rows_of(self._cold_items, places)
        own = [tf.gather(x, cold, batch_dims=1)[..., None] for x in content]
        own += [rows_of(self._flags, places), tf.gather(usual, places, batch_dims=1)[..., None]]
        no_scores = tf.zeros([tf.shape(cold)[0], cold.shape[1], len(self.members)])
        theirs = tf.concat([self._features(users, cold, 0 * cold + self.n_warm, no_scores), *own], 2)
        return Proposals(tf.concat([items, cold], 1), tf.concat([features, theirs], 1), None, by_content)

    def _features(self, users: Users, items: tf.Tensor, sold_as: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        lengths = tf.tile(tf.math.log1p(users.lengths)[:, None, None], [1, tf.shape(items)[1], 1])
        habits = [_habits(users, items, self.n_items)] if self._first.lists_own else []
        return tf.concat([tf.asinh(z), rows_of(self._popularity, sold_as), lengths, *habits], 2)


def stand_ins(log: Interactions, seed: int) -> Ints:
    """Items from which the head learns how a launch does: the newest, and as many at random."""
    n_items = len(log.item_ids)
    count, first = max(1, round(STAND_IN_SHARE * n_items)), np.random.default_rng(seed).permutation(n_items)
    if log.times is None:
        return first[: 2 * count]
    debuts = np.full(n_items, np.inf)
    np.minimum.at(debuts, log.items, log.times)
    return np.union1d(first[:count], np.argsort(debuts, kind="stable")[-count:])


def _habits(users: Users, items: tf.Tensor, n_items: int) -> tf.Tensor:
    """[B, C, F]: whether, how often and how long ago the user had each item; and any targets and looks."""
    values = [users.count.values, users.age.values + 1]
    if "looks" in users.details:
        values += [users.details["taken"], *tf.unstack(users.details["looks"], axis=1)]
    keys = keys_of(users.history.indices, n_items)
    count, age, *looks = tf.unstack(tf.nn.relu(look_up(keys, tf.stack(values, 1), items, n_items)), axis=2)
    most = tf.math.unsorted_segment_max(users.count.values, users.history.indices[:, 0], tf.size(users.rows))
    most = tf.maximum(most, 1)[:, None]
    habits = [tf.sign(count), tf.math.log1p(count), count / most, tf.math.log1p(age)]
    return tf.stack([*habits, *(tf.math.log1p(10 * each) for each in looks)], 2)
