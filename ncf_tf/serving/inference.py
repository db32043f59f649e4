"""What can be asked of a fitted model: lists, neighbours and scores."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from ncf_tf.arrays import Floats, Ints, blocks
from ncf_tf.data import Interactions, as_ids
from ncf_tf.data.rules import Rules, Where, for_request
from ncf_tf.data.shop import Shop
from ncf_tf.errors import SettingsError, TrainingError
from ncf_tf.models.base import Model
from ncf_tf.models.cold_items import with_cold_items
from ncf_tf.models.scorer import Scorer
from ncf_tf.reading.loading import read_pairs
from ncf_tf.serving import tables
from ncf_tf.serving.masks import RuleMasks
from ncf_tf.serving.ranker import Ranker
from ncf_tf.serving.store import Store
from ncf_tf.serving.tables import Embeddings
from ncf_tf.serving.two_stage import fastest
from ncf_tf.training.loop import Record
from ncf_tf.training.session import Training

Ids = Iterable[Any] | str | int
Pairs = pd.DataFrame | str | Path | dict[str, list[str]]


@dataclass(frozen=True)
class Facts:
    """What is known of a fitted model, beside its weights."""

    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Names one training. It lasts through updates."""
    revision: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Changes whenever the model learns, or its weights are changed from outside."""
    fallback: float | None = None
    """The half-life of the popularity that users with no history get."""
    attributes_l2: float | None = None
    """That of the lists which they get from their attributes. None where those did not beat popularity."""
    lead_over_popularity: Sequence[float] | None = None
    """In NDCG on held-out rows: the mean and its 95% interval."""
    test: Mapping[str, Any] = field(default_factory=dict)
    """The test's part of metrics.json."""
    updates: Sequence[Mapping[str, Any]] = ()


class Inference:
    """The part of `Recommender` that learns nothing."""

    model: Model
    training: Training
    facts: Facts
    shop: Shop
    _scorer: Scorer | None = None
    _rankers: Mapping[tuple[str, ...], Ranker] = {}
    _two_stage: tuple[Ranker, Ranker] | None = None

    @property
    def _learned(self) -> Scorer:
        if self._scorer is None:
            raise TrainingError("This recommender has learned nothing yet. Call fit or build first.")
        return self._scorer

    @property
    def scorer(self) -> Scorer:
        """What the model has learned, with any changes that have been made to `network`."""
        if (current := self._learned.current()) is not self._scorer:
            self.scorer, self.facts = current, replace(self.facts, revision=uuid.uuid4().hex)
        return current

    @scorer.setter
    def scorer(self, scorer: Scorer) -> None:
        self._scorer, self._rankers, self._two_stage = scorer, {}, None
        # Made when it is first asked for, and then shared by all copies of this recommender.
        self._with_cold_items = cache(partial(with_cold_items, scorer))

    @property
    def full_scorer(self) -> Scorer:
        """`scorer`, for the catalogue's items that have no event too."""
        _ = self.scorer  # It may have to follow the network first.
        return self._with_cold_items()

    @property
    def interactions(self) -> Interactions:
        """The events that it has learned from."""
        return self._learned.log

    @property
    def rules(self) -> Rules:
        """Saved with the run, and obeyed by every list. `set_rules` changes them."""
        return self.shop.rules

    @property
    def records(self) -> tuple[Record, ...]:
        """The loss and the validation scores of each epoch."""
        return tuple(self.scorer.records)

    def scores(self, users: Ints) -> Floats:
        """User rows [B] -> raw scores [B, items], in the order of `interactions.all_item_ids`."""
        return self.full_scorer.user_scores(users)

    def pair_scores(self, users: Ints, items: Ints) -> Floats:
        """User rows [B] and item rows [B, G] -> raw scores [B, G]."""
        return self.full_scorer.pair_scores(users, items)

    @property
    def network(self) -> keras.Model:
        """A neural model's functional graph. If you change its weights, everything here follows them."""
        if (network := self.scorer.network()) is None:
            raise SettingsError(f"{self.model.name} is not a single network.")
        return network

    @property
    def ranker(self) -> Ranker:
        """The exact one, under the stored rules."""
        return self._ranker(None, None)

    def _ranker(self, where: Where | None, max_per: Mapping[str, int] | None) -> Ranker:
        """The graph holds the rules, so a call that brings its own has its own ranker. The last few stay."""
        scorer, log, known = self.full_scorer, self.interactions, self._rankers
        rules = list(filter(None, (self.rules, Rules.of(log, (), where, max_per))))
        key = tuple(each.model_dump_json() for each in rules)
        if key not in known:
            store = (
                next(iter(known.values())).store
                if known
                else Store(scorer, self.facts.fallback, self.facts.attributes_l2)
            )
            self._rankers = dict(
                [*list(known.items())[-3:], (key, Ranker(scorer, store, RuleMasks(log, rules)))]
            )
        return self._rankers[key]

    def ranker_for_many(self, where: Where | None = None, max_per: Mapping[str, int] | None = None) -> Ranker:
        """For an export or for all users, where it may pay to build an index."""
        ranker = self._ranker(where, max_per)
        if self.training.exact:
            return ranker
        if self._two_stage is None or self._two_stage[0] is not ranker:
            self._two_stage = ranker, fastest(ranker)
        return self._two_stage[1]

    def set_rules(
        self,
        *,
        exclude: Ids | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> None:
        """Set rules for every list, here and in the export. Each argument replaces the rules of its kind.

        A run or an export folder that the model is then written to keeps the rules that this model never had.
        To drop those too, first set none of that kind, as with `exclude=[]`.

        Args:
            exclude: Items that are never shown: ids, or conditions such as "brand=Acme". [] for none.
            where: Only items with one of these values, by column of the catalogue. {} for all.
                On numbers and dates a value may be a comparison, such as "<20".
            max_per: The most items of a list that may share a value, by column. {} for no limit.

        Example:
            >>> model.set_rules(exclude=["POST"], where={"in_stock": "yes"}, max_per={"brand": 2})
        """
        self.shop = self.shop.asked(self.interactions, exclude, where, max_per)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: Ids | None = None,
        allow: Ids | None = None,
        deny: Ids = (),
        deny_pairs: Pairs | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
        titles: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return the columns user_id, item_id, rank, score and source.

        Args:
            users: Ids. One with no events gets what is popular, if need be among users like them.
            k: The length of each list.
            history: Items, oldest first, that add to each user's own. With no `users`, a new visitor's.
            allow: Only these items. COLUMN=VALUE stands for all such items of the catalogue.
            deny: Never these items, likewise.
            deny_pairs: A table or file of users and items that they may not get, such as earlier lists.
            where, max_per: As for `set_rules`, for this call alone. The stored rules hold too.
            titles: Adds the column `title`.
            explain: Adds the column `because`: the user's own items that raise each score most.

        Example:
            >>> model.recommend(["u1", "u2"], k=5, deny=sold_out)
        """
        if users is None and history is None:
            raise SettingsError("Name users, or give a history. For every user, call recommend_all.")
        asked = [""] if users is None else self._users(users)
        recent = [] if history is None else self._items(history)
        if explain and not self.scorer.explains:
            raise SettingsError(
                f"{self.model.name} does not read histories, so it cannot explain. Use one such as history."
            )
        ranker = self._ranker(where, max_per)
        table = pd.concat(
            self._lists(ranker, asked, k, recent, allow, deny, deny_pairs, titles), ignore_index=True
        )
        if explain:
            table["because"] = tables.reasons(ranker, self.interactions.all_item_ids, table, recent)
        return table

    def recommend_all(
        self,
        k: int = 10,
        *,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
        **options: Any,
    ) -> Iterator[pd.DataFrame]:
        """Yield every known user's list, a block of users at a time. The arguments are `recommend`'s.

        Example:
            >>> everyone = pandas.concat(model.recommend_all(k=20, deny_pairs="last_week.csv"))
        """
        ranker, users = self.ranker_for_many(where, max_per), self.interactions.all_user_ids.tolist()
        return self._lists(ranker, users, k, [], **options)

    def _lists(
        self,
        ranker: Ranker,
        users: list[str],
        k: int,
        history: list[str],
        allow: Ids | None = None,
        deny: Ids = (),
        deny_pairs: Pairs | None = None,
        titles: bool = False,
    ) -> Iterator[pd.DataFrame]:
        own = {} if deny_pairs is None else deny_pairs
        own = own if isinstance(own, dict) else read_pairs(own, self.interactions)
        found = tables.recommendations(ranker, users, k, history, *self._filters(allow, deny), own)
        return map(self._titled, found) if titles else found

    def _filters(self, allow: Ids | None, deny: Ids) -> tuple[list[str] | None, list[str]]:
        log = self.interactions
        allowed = None if allow is None else for_request(self._items(allow), log, deny=False)
        return allowed, for_request(self._items(deny), log, deny=True)

    def _titled(self, table: pd.DataFrame) -> pd.DataFrame:
        known = self.interactions.titles
        return table.assign(title=pd.Series([known.get(item, "") for item in table["item_id"]], dtype="str"))

    def _users(self, values: Ids) -> list[str]:
        return as_ids(values, self.interactions.all_user_ids)

    def _items(self, values: Ids) -> list[str]:
        return as_ids(values, self.interactions.all_item_ids)

    def similar(
        self,
        items: Ids,
        k: int = 10,
        *,
        together: bool = False,
        allow: Ids | None = None,
        deny: Ids = (),
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
        titles: bool = False,
    ) -> pd.DataFrame:
        """Return the `k` nearest to each of `items`: similar_to, item_id, rank and score.

        Args:
            together: Items that are bought in the same basket, in place of those that are alike.
            allow, deny, where, max_per, titles: As for `recommend`.

        Example:
            >>> model.similar(["i3"], k=5)
        """
        filters = self._filters(allow, deny)
        found = tables.related_items(self._ranker(where, max_per), together, self._items(items), k, *filters)
        return pd.concat(map(self._titled, found) if titles else found, ignore_index=True)

    def similar_all(self, k: int = 10, **options: Any) -> Iterator[pd.DataFrame]:
        """Yield every item's list, a block of items at a time. The arguments are `similar`'s.

        Example:
            >>> pages = pandas.concat(model.similar_all(k=6, together=True))
        """
        ids = self.interactions.all_item_ids
        return (self.similar(ids[some], k, **options) for some in blocks(len(ids), tables.ID_COST * k))

    def embeddings(self, users: bool = False) -> pd.DataFrame:
        """Return `item_id` and `vector` for each item or, with `users`, for each user who has events.

        Items are alike by the cosine of their vectors, and suit a user by the dot product with the user's.
        An item that has no event gets the vector that its features predict.

        Example:
            >>> vectors = numpy.stack(model.embeddings()["vector"])
        """
        return pd.concat(Embeddings(self.scorer).tables(users), ignore_index=True)

    def score(self, users: Ids, items: Ids) -> pd.DataFrame:
        """Pair `users` with `items`, one by one, and return user_id, item_id, score and known.

        Example:
            >>> model.score(["u1", "u1"], ["i3", "i13"])
        """
        return tables.scores(self.ranker, self._users(users), self._items(items))
