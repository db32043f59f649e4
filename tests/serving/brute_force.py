"""What a reply should hold, worked out for one user at a time with nothing from ncf_tf.serving."""

import numpy as np
import tensorflow as tf
from serving.exports import ITEMS, LOG, USERS

from ncf_tf.networks.network import forward

EVENTS, DISLIKES = LOG.to_frame()[LOG.liked], LOG.to_frame()[~LOG.liked]
POPULARITY = EVENTS.groupby("item_id")["user_id"].nunique().reindex(ITEMS, fill_value=0).to_numpy() / len(
    USERS
)
TIMES = {
    user: {item: set(times) for item, times in events.groupby("item_id")["time"]}
    for user, events in EVENTS.groupby("user_id")
}


def entries(user, history):
    """{item: its strength, age and count}, had the history happened after everything in the log."""
    times = {item: set(stored) for item, stored in TIMES.get(user, {}).items()}
    for place, item in enumerate(history):
        if item in ITEMS:
            times.setdefault(item, set()).add(LOG.times.max() + 1 + place)
    latest = np.array([max(occasions) for occasions in times.values()])
    strengths = LOG.histories.matrix(LOG.histories.strengths).toarray()
    stored = strengths[USERS.index(user)] if user in USERS else np.zeros(len(ITEMS))
    return {
        item: {
            "history": stored[ITEMS.index(item)] or LOG.histories.strengths.mean(),
            "age": (latest > time).sum() + ((latest == time).sum() - 1) / 2,
            "count": len(times[item]),
        }
        for item, time in zip(times, latest, strict=True)
    }


def _from_history(model, owned):
    """The whole Keras graph on one history."""
    items, everything = sorted(owned), np.arange(len(ITEMS), dtype=np.int32)[None]
    indices = [[0, ITEMS.index(item)] for item in items]
    inputs = {
        name: tf.SparseTensor(indices, np.float32([owned[item][name] for item in items]), [1, len(ITEMS)])
        for name in ("history", "age", "count")
    }
    inputs["audience"] = tf.sparse.from_dense(LOG.histories.matrix(LOG.histories.strengths).toarray().T)
    ids = {"item": everything, "item_slot": everything, "user_slot": np.zeros(1, np.int32)}
    return forward(model.scorer.graph, inputs | {n: tf.constant(x) for n, x in ids.items()}, False)


def _from_regression(model, user, owned):
    weights = model.state().arrays

    def estimate(items):
        rows = weights["visitors/table"][[ITEMS.index(item) for item in items]]
        return rows.sum(0) / len(items) ** 0.5 + weights["visitors/bias"]

    towers = model.scorer.towers
    learned = towers.users(tf.constant([max(_row(user), 0)]), {})
    vector = estimate(owned)
    if user in TIMES:
        vector = np.hstack(learned)[0] + (vector - estimate(TIMES[user]))
    parts = tf.split(vector[None], [part.shape[1] for part in learned], axis=1)
    return towers.head(parts, [part[None] for part in towers.items(tf.range(len(ITEMS)), None)])


def _row(user):
    return LOG.user_ids.get_indexer([user])[0]


def scores(model, user, history=()):
    """The score that a reply shows for every item, and its source."""
    owned = entries(user, history)
    if not owned:
        return POPULARITY, "popular"
    raw = _from_history(model, owned) if model.scorer.explains else _from_regression(model, user, owned)
    return model.model.prediction(raw).numpy()[0], "model" if user in USERS else "history"


def eligible(model, user, history=(), allow=(), deny=()):
    items = set(ITEMS) & set(allow) if any(allow) else set(ITEMS)
    items -= set(DISLIKES["item_id"][DISLIKES["user_id"] == user]) - set(TIMES.get(user, ()))
    return items - set(deny) - (set() if model.training.allow_repeats else set(entries(user, history)))


def assert_best(ids, shown, expected, candidates, k):
    """The row is the k best candidates, then padding. Scores within rounding may come in either order."""
    best = sorted((expected[ITEMS.index(item)] for item in candidates), reverse=True)[: max(k, 0)]
    listed = ids[: len(best)].tolist()
    assert len(set(listed)) == len(best)
    assert set(listed) <= candidates
    np.testing.assert_allclose([expected[ITEMS.index(item)] for item in listed], best, atol=1e-5)
    np.testing.assert_allclose(shown[: len(best)], best, atol=1e-5)
    assert set(ids[len(best) :]) <= {""}
    assert not shown[len(best) :].any()
