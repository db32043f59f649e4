"""What a model has learned. Evaluation, serving and saving know every model as this one type."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.arrays import NONE, Floats, Ints, blocks, row_entries
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.networks.ops import most
from ncf_tf.networks.rows import history_inputs, history_rows
from ncf_tf.training.loop import Record
from ncf_tf.training.session import Session


class Users(NamedTuple):
    """A batch of B users. The three sparse [B, items] have the same entries, distinct and in no order."""

    rows: tf.Tensor
    """[B], int32: row numbers in the training log, and -1 for a visitor."""
    history: tf.SparseTensor
    """The strength of each item that a user likes."""
    age: tf.SparseTensor
    """How many of the user's items are newer; 0 for a log with no times."""
    count: tf.SparseTensor
    """On how many occasions the user took the item."""
    requested: tf.Tensor | None = None
    """For each entry, whether it came with a request and is not in the log. None if none can have."""
    details: Mapping[str, tf.Tensor] = MappingProxyType({})
    """For each entry, the `details` of the log's histories."""
    listed: tf.Tensor | None = None
    """[B]: row numbers in `all_user_ids`, where the log has a table of users."""

    @classmethod
    def of(cls, histories: Histories, rows: Ints) -> "Users":
        """Known users, with the histories that they have in the log."""
        strengths, ages, counts = history_rows(histories, rows)
        inputs, details = history_inputs(tf.SparseTensor(*strengths), ages, counts), histories.details
        entries = row_entries(histories.indptr, rows)[1] if details else NONE
        details = {name: tf.constant(values[entries]) for name, values in details.items()}
        return cls(tf.constant(rows, tf.int32), **inputs, details=details)

    def as_visitors(self, entries: Ints) -> "Users":
        """Strangers who bring only these of the users' entries, in a request."""
        few = self.gather(entries, tf.gather(self.history.indices, entries), self.history.dense_shape)
        ages = few.age.with_values(tf.zeros(len(entries)))
        return few._replace(rows=-tf.ones_like(self.rows), age=ages, requested=tf.ones(len(entries), tf.bool))

    @property
    def weights(self) -> tf.Tensor:
        """For each entry, the weight of its type of event."""
        return self.details["weights"] if "weights" in self.details else tf.ones_like(self.history.values)

    @property
    def lengths(self) -> tf.Tensor:
        """[B], float32: how many items each has."""
        ones = tf.ones_like(self.history.values)
        return tf.math.unsorted_segment_sum(ones, self.history.indices[:, 0], tf.size(self.rows))

    def recency(self, half_life: float) -> tf.Tensor:
        """For each entry, 2^(-age / half_life)."""
        rows, ages = self.history.indices[:, 0], self.age.values
        # Items with one time share their mean age, which for a large last basket is far from 0.
        ages -= tf.gather(tf.math.unsorted_segment_min(ages, rows, tf.size(self.rows)), rows)
        return 2.0 ** (-ages / half_life)

    def among(self, n_items: int) -> "Users":
        """The same users, with only their entries for the first `n_items` items."""
        return self.where(self.history.indices[:, 1] < n_items, n_items)

    def where(self, keep: tf.Tensor, n_items: int | None = None) -> "Users":
        """The same users, with only the chosen entries."""
        kept = tf.where(keep)[:, 0]
        shape = tf.stack([self.history.dense_shape[0], n_items or self.history.dense_shape[1]])
        return self.gather(kept, tf.gather(self.history.indices, kept), shape)

    def gather(self, entries: tf.Tensor | Ints, indices: tf.Tensor | Ints, shape: Any) -> "Users":
        """The same users, with these of their entries at `indices`."""
        strengths, ages, counts = (tf.gather(x.values, entries) for x in (self.history, self.age, self.count))
        return self._replace(
            **history_inputs(tf.SparseTensor(indices, strengths, shape), ages, counts),
            requested=None if self.requested is None else tf.gather(self.requested, entries),
            details={name: tf.gather(values, entries) for name, values in self.details.items()},
        )

    def hidden(self, allow_repeats: bool) -> tf.Tensor:
        """[P, 2]: the rows and items that a list leaves out, since the users have them already."""
        pairs = self.history.indices
        if allow_repeats or "taken" not in self.details:
            return pairs[: 0 if allow_repeats else None]
        return tf.gather(pairs, tf.where(self.details["taken"] > 0)[:, 0])


class State(NamedTuple):
    """What a fitted model saves, beside its settings and its log."""

    about: Mapping[str, Any]
    """JSON."""
    arrays: Mapping[str, np.ndarray]


class Budget(NamedTuple):
    """How far an approximate search looks. Numbers, or variables that hold them."""

    pages: Any
    """Of a clustered index, to be read."""
    spare: Any
    """Items to be scored exactly, beyond those asked for."""


class Candidates(NamedTuple):
    """What a search has found for a batch of B users."""

    items: tf.Tensor
    """[B, C], int32: candidates. One may be there twice."""
    scores: tf.Tensor
    """[B, C]: the scorer's own."""
    scores_of: Callable[[tf.Tensor], tf.Tensor]
    """Any other items [B, G] -> their scores."""
    moments: Callable[[], tuple[tf.Tensor, tf.Tensor]]
    """The mean and the variance, [B], of each user's scores over all items."""


class Scorer(ABC):
    """Users -> a query; a query and items -> scores. Going on gives a new scorer, and leaves this one.

    Methods that take tensors use only stock TensorFlow operations, with no XLA, and must work both eagerly
    and when traced for a batch of unknown size, which may be empty. An export saves whichever variables they
    read. Seen items, filters and users with no history are the ranker's business.

    Args:
        log: The events that it has learned from.
        allow_repeats: Whether a user's own items may be recommended.
    """

    reads: frozenset[str] = frozenset({"history", "age", "count"})
    """The values of `Users` that matter to it. An export stores no others, and passes 1 for them.

    `looks` is stored only if it is named here.
    """
    explains = True
    """Whether scores follow from the history alone, so that taking an item out shows what it adds."""
    serves_visitors = True
    has_index = False
    """Whether `candidates` is quicker than scoring every item."""

    graph: keras.Model | None = None
    """Its Keras model, if it is one."""
    records: Sequence[Record] = ()
    """One for each epoch, if it has epochs."""
    chosen: Mapping[str, Any] = MappingProxyType({})
    """The settings that were left open, and have been chosen."""
    notes: Sequence[str] = ()
    """Limits that were applied to keep it quick."""
    findings: Mapping[str, Any] = MappingProxyType({})
    """Further keys for metrics.json."""
    cold_head: Mapping[str, Any] | None = MappingProxyType({})
    """The fields of the `ColdHead` that ranks items with no event. None if it ranks them itself."""

    def __init__(self, log: Interactions, allow_repeats: bool) -> None:
        self.log, self.allow_repeats = log, allow_repeats
        self.lists_own = log.lists_own(allow_repeats)
        self.n_items = len(log.item_ids)
        """Those that it scores. A scorer may add the catalogue's cold items after the log's."""

    @property
    def uses_order(self) -> bool:
        """Whether its scores depend on when, or in what order, events came."""
        return "age" in self.reads and times_differ(self.log.times)

    # Going on, and saving

    @abstractmethod
    def fit_more(self, log: Interactions, stage: str, session: Session) -> "Scorer":
        """Also learn the rest of `log`, which holds the old events and more. `stage` names those epochs."""

    def resize(self, log: Interactions, session: Session) -> "Scorer":
        """The same for a log with no new events, but with fewer users or another catalogue."""
        return self.fit_more(log, "resized", session)

    @abstractmethod
    def state(self) -> State:
        """What `Model.restore` needs."""

    def network(self) -> keras.Model | None:
        """Its Keras model, if it is one. Outside code may then change the weights."""
        return None

    def current(self) -> "Scorer":
        """Itself or, if the weights of `network` have been changed, a new scorer that follows them."""
        return self

    # Scoring

    @abstractmethod
    def query(self, users: Users) -> Any:
        """Whatever depends on the users alone, as any structure of tensors."""

    @abstractmethod
    def scores(self, query: Any) -> tf.Tensor:
        """Finite float32 scores [B, items], the best highest."""

    def scores_of(self, query: Any, items: tf.Tensor) -> tf.Tensor:
        """The scores of each user's own `items` [B, G]."""
        return tf.gather(self.scores(query), items, batch_dims=1)

    @abstractmethod
    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        """Map each score into [0, 1], keeping their order."""

    @property
    def row_cost(self) -> int:
        """About how many values `scores` holds for a user, which decides how many are taken at once."""
        return self.n_items

    @property
    def pair_cost(self) -> int:
        """The same for `scores_of`."""
        return self.row_cost

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        """Look for each user's best `count` [B] items that have events. By default all are scored.

        A search may give a row more, but only if it is exact: no row's result may depend on another's count.
        """
        scores = self.scores(self.query(users))[:, : len(self.log.item_ids)]
        best = tf.math.top_k(scores, tf.minimum(most(count), tf.shape(scores)[1]))
        return Candidates(
            best.indices,
            best.values,
            lambda items: tf.gather(scores, items, batch_dims=1),
            lambda: tf.nn.moments(scores, 1),
        )

    def candidates_cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        """`row_cost` for `candidates`, where a history has at most `longest` items."""
        return tf.constant(self.row_cost)

    @abstractmethod
    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        """Item rows [B] -> how alike each is to every item, [B, items] in [-1, 1]."""

    def item_vectors(self) -> Floats | None:
        """[items, D], if similarity is the cosine of vectors."""
        return None

    def dot_product(self) -> tuple[Callable[[Users], tf.Tensor], Floats] | None:
        """Vectors whose dot product orders a user's items as the scores do, or nearly, if there are such.

        Returns:
            What gives the users' [B, D]; and the items' [items, D], which begin with `item_vectors`.
        """
        return None

    # The same in NumPy, for evaluation. As in serving, a user who likes nothing yet gets what is popular.

    def user_scores(self, users: Ints) -> Floats:
        """User rows [B] -> raw scores [B, items]."""
        histories = self.log.histories
        scores = self.scores(self.query(Users.of(histories, users))).numpy()
        if (empty := histories.indptr[users] == histories.indptr[users + 1]).any():
            scores[empty] = np.pad(histories.sales, (0, self.n_items - histories.n_items))
        return scores

    def pair_scores(self, users: Ints, items: Ints, histories: Histories | None = None) -> Floats:
        """User rows [B] and item rows [B, G] -> raw scores [B, G]. `histories` replace those of the log."""
        histories, scores = histories or self.log.histories, np.empty(items.shape, np.float32)
        for rows in blocks(len(users), min(self.pair_cost * items.shape[1], max(self.n_items, 2**15)) // 2):
            query = self.query(Users.of(histories, users[rows]))
            scores[rows] = self.scores_of(query, tf.constant(items[rows], tf.int32))
        if (empty := histories.indptr[users] == histories.indptr[users + 1]).any():
            scores[empty] = np.pad(histories.sales, (0, self.n_items - histories.n_items))[items[empty]]
        return scores
