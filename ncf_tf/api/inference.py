"""What can be asked of a fitted model: lists, neighbours, scores and an export."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.common.errors import SettingsError, TrainingError
from ncf_tf.data import Interactions, as_ids
from ncf_tf.models import Fitted, Model
from ncf_tf.models.neural import FittedNetwork
from ncf_tf.serving import tables
from ncf_tf.serving.admission import Candidate
from ncf_tf.serving.publish import publish
from ncf_tf.serving.ranker import Ranker
from ncf_tf.serving.reasons import reasons
from ncf_tf.training.loop import Record
from ncf_tf.training.settings import Training

Ids = Iterable[Any] | str | int


class Inference:
    """The half of `Recommender` that learns nothing."""

    model: Model
    training: Training
    metadata: dict[str, Any]
    """Saved with the run, for later jobs."""
    _fitted: Fitted | None = None
    _ranker: Ranker | None = None

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise TrainingError("This recommender has learned nothing yet. Call fit or build first.")
        return self._fitted

    @fitted.setter
    def fitted(self, fitted: Fitted) -> None:
        self._fitted, self._ranker = fitted, None

    @property
    def interactions(self) -> Interactions:
        """The events that it has learned from."""
        return self.fitted.interactions

    @property
    def records(self) -> tuple[Record, ...]:
        """The loss and the validation scores of each epoch."""
        return self.fitted.records

    def scores(self, users: Ints) -> Floats:
        """User rows [B] -> raw scores [B, items]."""
        return self.fitted.scores(users)

    def pair_scores(self, users: Ints, items: Ints) -> Floats:
        """User rows [B] and item rows [B, G] -> raw scores [B, G]."""
        return self.fitted.pair_scores(users, items)

    @property
    def network(self) -> keras.Model:
        """A neural model's functional graph. If you change its weights, everything here follows them."""
        if not isinstance(self.fitted, FittedNetwork):
            raise SettingsError(f"{self.model.name} is not a single network.")
        return self.fitted.lend()

    @property
    def ranker(self) -> Ranker:
        scorer = self.fitted.scorer
        if self._ranker is None or self._ranker.scorer is not scorer:
            self._ranker = Ranker(scorer, self.interactions, self.training.allow_repeats)
        return self._ranker

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: Ids | None = None,
        allow: Ids | None = None,
        deny: Ids = (),
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return the columns user_id, item_id, rank, score and source.

        Args:
            users: Ids. An unknown user gets popular items.
            k: The length of each list.
            history: Items, oldest first, that add to each user's own. With no `users`, a new visitor's.
            allow: Only these items.
            deny: Never these items.
            explain: Adds the column `because`: the user's own items that raise each score most.

        Example:
            >>> model.recommend(["u1", "u2"], k=5, deny=sold_out)
        """
        if users is None and history is None:
            raise SettingsError("Name users, or give a history. For every user, call recommend_all.")
        asked = [""] if users is None else self._users(users)
        recent = [] if history is None else self._items(history)
        if explain and not self.fitted.scorer.explains:
            raise SettingsError(
                f"{self.model.name} does not read histories, so it cannot explain. Use one such as history."
            )
        table = pd.concat(self._lists(asked, k, recent, allow, deny), ignore_index=True)
        if explain:
            table["because"] = reasons(self.ranker, self.interactions.item_ids, table, recent)
        return table

    def recommend_all(
        self, k: int = 10, *, allow: Ids | None = None, deny: Ids = ()
    ) -> Iterator[pd.DataFrame]:
        """Yield every known user's list, a block of users at a time. The arguments are `recommend`'s.

        Example:
            >>> everyone = pandas.concat(model.recommend_all(k=20))
        """
        return self._lists(self.interactions.user_ids.tolist(), k, [], allow, deny)

    def _lists(
        self, users: list[str], k: int, history: list[str], allow: Ids | None, deny: Ids
    ) -> Iterator[pd.DataFrame]:
        allowed = None if allow is None else self._items(allow)
        return tables.recommendations(self.ranker, users, k, history, allowed, self._items(deny))

    def _users(self, values: Ids) -> list[str]:
        return as_ids(values, self.interactions.user_ids)

    def _items(self, values: Ids) -> list[str]:
        return as_ids(values, self.interactions.item_ids)

    def similar(self, items: Ids, k: int = 10) -> pd.DataFrame:
        """Return the `k` nearest to each of `items`: similar_to, item_id, rank and score.

        Example:
            >>> model.similar(["i3"], k=5)
        """
        return tables.similar_items(self.ranker, self._items(items), k)

    def score(self, users: Ids, items: Ids) -> pd.DataFrame:
        """Pair `users` with `items`, one by one, and return user_id, item_id, score and known.

        Example:
            >>> model.score(["u1", "u1"], ["i3", "i13"])
        """
        return tables.scores(self.ranker, self._users(users), self._items(items))

    def export(self, base: str | PathLike[str], keep: int | None = None, force: bool = False) -> Path:
        """Publish the next SavedModel version under `base`, and return its folder.

        Args:
            base: TensorFlow Serving's base path.
            keep: Remove all but this many of the newest versions of this data.
            force: Publish even if `base` serves other data, or this model is plainly unfit to replace
                the live one. Otherwise that raises `RefusedError`.

        Example:
            >>> model.export("saved_models/shop", keep=5)
        """
        candidate = Candidate.of(self.model.name, self.interactions, self.scores, self.metadata)
        return publish(self.ranker, self.interactions, Path(base), candidate, keep, force)
