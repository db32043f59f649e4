"""Ranks a large catalogue in two stages: a scorer's candidates, and then their exact scores."""

import numpy as np
import tensorflow as tf

from ncf_tf.models.index import PAGE
from ncf_tf.models.popularity import FixedOrder
from ncf_tf.models.scorer import Budget, Users
from ncf_tf.networks.ops import Lists, frozen, is_first, keys_of, most, padded, row_lengths
from ncf_tf.progress import logger
from ncf_tf.serving.masks import OUT
from ncf_tf.serving.ranker import DEFAULT_K, Ranker
from ncf_tf.serving.requests import BlockFilters, Filter, Reply

FEWEST_ITEMS = 50_000
"""Below this, scoring every item takes only a few milliseconds."""
LONGEST_LIST, LONGEST_ALLOW_LIST, LONGEST_HISTORY = 100, 2_000, 2_000
"""Beyond these, a row is ranked exactly."""
FIRST_BUDGET = Budget(pages=32, spare=16)
MOST_READ, MOST_SCORED = 0.15, 0.02
"""Shares of the catalogue, beyond which a search no longer pays."""
AIM, FLOOR, PROBED_USERS = 0.99, 0.97, 200


def fastest(exact: Ranker, fewest_items: int | None = None) -> Ranker:
    """A two-stage ranker, if that pays and finds nearly all of the exact top 10. Otherwise `exact`."""
    scorer, log = exact.scorer, exact.log
    if len(log.item_ids) < (fewest_items or FEWEST_ITEMS) or not scorer.has_index:
        return exact
    ranker = TwoStageRanker(exact)
    rng, histories = np.random.default_rng(1), log.histories
    users = log.user_ids[rng.permutation(np.flatnonzero(histories.lengths))[:PROBED_USERS]].tolist()
    visits = log.item_ids[rng.choice(histories.items, len(users))].tolist()
    none, k = tf.fill([len(users)], ""), tf.fill([len(users)], DEFAULT_K)
    # A visitor with one item is as unlike the known users as anyone can be.
    asked = [(tf.constant(users), k, none, none, none), (none, k, tf.constant(visits), none, none)]
    expected = [exact.signatures["recommend"](*inputs) for inputs in asked]

    def agreement_at(budget: Budget) -> float:
        ranker.set_budget(budget)
        return min(map(agreement, (ranker.signatures["recommend"](*inputs) for inputs in asked), expected))

    budget, share = FIRST_BUDGET, agreement_at(FIRST_BUDGET)
    while share < AIM and (
        tried := {wider: agreement_at(wider) for wider in _wider(budget, len(log.item_ids))}
    ):
        budget, share = max(tried.items(), key=lambda pair: pair[1])
    ranker.set_budget(budget)
    ranker.search = budget._asdict() | {"agreement": share}
    found = f"{share:.1%} of the exact top {DEFAULT_K}, for the worse off of known users and visitors"
    if share < FLOOR:
        logger.info("Ranking stays exact: two stages would find only %s.", found)
        return exact
    logger.info("Ranking in two stages, which find %s.", found)
    return ranker


def _wider(budget: Budget, n_items: int) -> list[Budget]:
    wider = [budget._replace(pages=budget.pages * 3 // 2), budget._replace(spare=budget.spare * 2)]
    return [
        one for one in wider if one.pages * PAGE <= MOST_READ * n_items and one.spare <= MOST_SCORED * n_items
    ]


def agreement(found: Reply, expected: Reply) -> float:
    """The share of the expected items that were found."""
    wanted = expected["item_ids"].numpy()
    is_found = (wanted[:, :, None] == found["item_ids"].numpy()[:, None]).any(2)
    return float(is_found[wanted != b""].mean()) if (wanted != b"").any() else 1.0


class TwoStageRanker(Ranker):
    """It shares the exact ranker's state and rules, and hands it each row that candidates cannot fill."""

    def __init__(self, exact: Ranker) -> None:
        super().__init__(exact.scorer, exact.store, exact.masks)
        self.exact, self._popular = exact, FixedOrder(self.store.popularity.numpy())
        self._budget = Budget(*(frozen(np.array(n), tf.int32) for n in FIRST_BUDGET))
        self.signatures = exact.signatures | {n: self.signatures[n] for n in ("serving_default", "recommend")}

    def set_budget(self, budget: Budget) -> None:
        """It is held in variables, so that trying another traces nothing again."""
        for variable, value in zip(self._budget, budget, strict=True):
            variable.assign(value)

    def _serving_default(self, user_id: tf.Tensor) -> Reply:
        return self._completed(super()._serving_default(user_id), "serving_default", user_id)

    def _recommend(
        self, user_id: tf.Tensor, k: tf.Tensor, history: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor
    ) -> Reply:
        inputs = (user_id, k, history, allow, deny)
        return self._completed(super()._recommend(*inputs), "recommend", *inputs)

    def _user_cost(
        self, rows: tf.Tensor, recent: Lists | None = None, allow: Filter | None = None
    ) -> tf.Tensor:
        longest = self.store.histories.longest(rows)
        if recent and allow:
            longest += most(row_lengths(recent.rows, tf.size(rows)))
            longest += tf.cast(tf.reduce_any(allow.is_given), tf.int32) * LONGEST_ALLOW_LIST
        cost = self.scorer.candidates_cost(self._budget, tf.minimum(longest, LONGEST_HISTORY) + LONGEST_LIST)
        return cost + (self.masks.caps.n_groups if self.masks.caps else 0)

    def _best_for(
        self, users: Users, k: tf.Tensor, width: tf.Tensor | int, filters: BlockFilters | None = None
    ) -> Reply:
        """The reply, and under `done` the rows for which it is whole."""
        size, n_warm, unwanted = tf.size(k), len(self.log.item_ids), self._unwanted(users)
        if filters:
            unwanted = tf.concat([unwanted, filters.denied], 0)
        # Each row has a count of its own, or its answer would depend on the others in its batch.
        passed_over = tf.minimum(row_lengths(unwanted[:, 0], size), LONGEST_HISTORY)
        spare = 4 if self.masks.caps or self.masks.eligible is not None else 1
        count = passed_over + spare * tf.clip_by_value(k, 1, LONGEST_LIST)
        rows, lengths = users.history.indices[:, 0], users.lengths
        short = users.where(tf.gather(lengths, rows) <= LONGEST_HISTORY)
        found = self.scorer.candidates(short, count, self._budget)
        popular = self._popular.candidates(short, count)

        personal = self._personal(users)[:, None]
        parts = [(found.items, found.scores, personal), (popular.items, popular.scores, ~personal)]
        if filters:
            allowed, is_short = self._short(filters.allowed, size)
            parts = [
                (items, scores, used & ~filters.has_allow_list[:, None]) for items, scores, used in parts
            ]
            items = tf.maximum(tf.where(allowed >= 0, allowed, allowed[:, :1]), 0)
            own = tf.cond(
                tf.size(items) > 0, lambda: found.scores_of(items), lambda: tf.zeros(tf.shape(items))
            )
            parts.append((items, tf.where(personal, own, popular.scores_of(items)), allowed >= 0))
        # An item in a place that is not in use must not pass for the first of its kind.
        items = tf.concat([tf.where(used, items, self.n_items) for items, _, used in parts], 1)
        scores = tf.concat([tf.where(used, scores, OUT) for _, scores, used in parts], 1)
        scores = tf.where(is_first(items, keys_of(unwanted, self.n_items + 1), self.n_items + 1), scores, OUT)
        reply = self._listed(users, personal[:, 0], scores, k, width, tf.minimum(items, self.n_items - 1))

        done = tf.reduce_sum(tf.cast(reply["item_ids"] != "", tf.int32), 1) >= k
        if filters:
            done = tf.where(filters.has_allow_list, is_short, done & (k <= LONGEST_LIST))
        done &= tf.where(lengths > 0, short.among(n_warm).lengths > 0, ~self.store.is_described(users))
        return reply | {"done": done}

    def _short(self, allowed: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The allow lists that can be scored directly, padded with -1, and which rows have such a one."""
        rows, items = tf.unstack(allowed, 2, axis=1)
        weights = tf.where(items < len(self.log.item_ids), 1.0, LONGEST_ALLOW_LIST + 1.0)
        is_short = tf.math.unsorted_segment_sum(weights, rows, size) <= LONGEST_ALLOW_LIST
        kept = tf.where(tf.gather(is_short, rows))[:, 0]
        kept = tf.gather(kept, tf.argsort(tf.gather(rows, kept)))
        return padded(tf.gather(rows, kept), tf.gather(items, kept), size, -1), is_short

    def _completed(self, reply: Reply, signature: str, *inputs: tf.Tensor) -> Reply:
        left = tf.where(~reply.pop("done"))

        def exactly() -> Reply:
            exact = self.exact.signatures[signature](*(tf.gather(x, left[:, 0]) for x in inputs))
            padding = [[0, 0], [0, tf.shape(reply["scores"])[1] - tf.shape(exact["scores"])[1]]]
            exact["item_ids"] = tf.pad(exact["item_ids"], padding, constant_values="")
            exact["scores"] = tf.pad(exact["scores"], padding)
            return {name: tf.tensor_scatter_nd_update(reply[name], left, exact[name]) for name in reply}

        whole = tf.cond(tf.size(left) > 0, exactly, lambda: reply)
        return {name: tf.ensure_shape(whole[name], part.shape) for name, part in reply.items()}
