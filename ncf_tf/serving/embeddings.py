"""A model's vectors, for a vector database."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats, blocks
from ncf_tf.errors import SettingsError
from ncf_tf.models.scorer import Scorer, Users

PROBED_USERS, K = 100, 10
SMALL = 0.01
"""What only a ranking needs, such as an item's bias, is scaled by this, so that it moves no cosine."""


class Embeddings:
    """Items are alike by the cosine of their vectors, and suit a user by the dot product with the user's."""

    def __init__(self, scorer: Scorer) -> None:
        alike, dot = scorer.item_vectors(), scorer.dot_product()
        if alike is None or dot is None:
            raise SettingsError("This model has no vectors. The networks, the blend, ALS and BPR have them.")
        self._scorer, self._histories, (self._users, items) = scorer, scorer.log.histories, dot
        self._scale = np.where(np.arange(items.shape[1]) < alike.shape[1], 1, SMALL).astype(np.float32)
        self.items: Floats = items * self._scale

    def users(self, rows: np.ndarray) -> Floats:
        """User rows [B] -> [B, D]."""
        return self._users(Users.of(self._histories, rows)).numpy() / self._scale

    def agreement(self) -> float:
        """The share of the model's own top 10 that the dot product puts in its own, for some of the users."""
        shares, active = [], np.flatnonzero(self._histories.lengths)
        for row in active[:: -(-len(active) // PROBED_USERS), None]:
            users = Users.of(self._histories, row)
            both = self._scorer.scores(self._scorer.query(users)).numpy()[0], self.items @ self.users(row)[0]
            unseen = np.setdiff1d(np.arange(len(self.items)), users.history.indices[:, 1])
            exact, near = (unseen[np.argsort(-scores[unseen])[:K]] for scores in both)
            shares += np.isin(exact, near).tolist()
        return float(np.mean(shares))

    def tables(self, of_users: bool) -> Iterator[pd.DataFrame]:
        """The columns `user_id` or `item_id`, and `vector`."""
        rows = np.flatnonzero(self._histories.lengths) if of_users else np.arange(len(self.items))
        ids = self._scorer.log.user_ids if of_users else self._scorer.log.item_ids
        for block in (rows[some] for some in blocks(len(rows), 8 * self.items.shape[1])):
            vectors = self.users(block) if of_users else self.items[block]
            yield pd.DataFrame({"user_id" if of_users else "item_id": ids[block], "vector": list(vectors)})
