"""The blend: NeuMF's idea of training scorers apart and then fusing them, for any models."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from pydantic import Field, field_serializer, field_validator

from ncf_tf.arrays import Floats, prefixed, shared, under
from ncf_tf.data import Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.base import MODELS, Model, describe, described
from ncf_tf.models.baseline import Counts
from ncf_tf.models.blend_head import STEPS, CandidateLists, HeadTrainer, below, build_head
from ncf_tf.models.proposals import PROPOSALS, Proposals, Proposer, stand_ins
from ncf_tf.models.scorer import Budget, Candidates, Scorer, State, Users
from ncf_tf.networks.ops import is_first, keys_of, look_up, pair_keys, row_lengths
from ncf_tf.progress import logger
from ncf_tf.training.session import Session, Training

FEWEST_USERS = 30
"""With a held-out item among their candidates. Fewer cannot teach a head."""
STAND_IN_USERS = 1_000
MOST_MEMBERS = 16
HEAD = "head/"

Members = Sequence[tuple[Model, Scorer]]


class Blend(Model):
    """Each member proposes its 50 best items for a user, and a small Keras head ranks them all.

        logit = w . f + v . relu(W f + b)

    A candidate's features f are each member's score, its popularity overall and lately, the length of the
    user's history and, where own items can be listed, how often and how lately the user had it. Items that
    have no event are proposed and described by their content. The members learn the training rows, and the
    head learns the validation rows, which the members have not seen. With too few of those, the blend is its
    best member.

    Args:
        members: Models, or their names. By default HistoryMF and the baselines that suit the log.
        factors: For each member that is given by name, or by default, and has that setting.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.Blend()).fit(train)
        >>> ncf_tf.Recommender(ncf_tf.Blend(members=[ncf_tf.NeuMF(factors=16), "ease"])).fit(train)
    """

    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {"factors": (32, 256)}

    members: tuple[str | Model, ...] | None = Field(default=None, min_length=1, max_length=MOST_MEMBERS)
    factors: int | None = Field(default=None, ge=1, le=1024)

    @field_validator("members", mode="before")
    @classmethod
    def _read_members(cls, members: Any) -> Any:
        if not isinstance(members, list | tuple):
            return members
        return [described(member) if isinstance(member, Mapping) else member for member in members]

    @field_validator("members")
    @classmethod
    def _check_members(cls, members: tuple[str | Model, ...] | None) -> Any:
        names = [member if isinstance(member, str) else member.name for member in members or ()]
        # Settings are also read from saved runs, so a name here must never import anything.
        for name in (member for member in members or () if isinstance(member, str)):
            if name not in MODELS:
                raise ValueError(f"{name!r} is none of {', '.join(MODELS)}")
        if len(set(names)) < len(names) or cls.name in names:
            raise ValueError("each member must be a different model, and none a blend")
        return members

    @field_serializer("members")
    def _write_members(self, members: tuple[str | Model, ...] | None) -> Any:
        return members and [member if isinstance(member, str) else describe(member) for member in members]

    def members_for(self, log: Interactions, allow_repeats: bool, is_future: bool = False) -> list[Model]:
        """`is_future` says that the validation rows all come after the others."""
        usual = ["history", "ease", "item-knn"]
        if times_differ(log.times):
            usual = ["history", "ease", "ease-recency", "next-item", "last-item"]
        usual += ["recent-popularity"] * is_future + ["buy-again"] * allow_repeats
        usual += ["looked-at"] * bool(log.targets) + ["content"] * (log.features is not None)
        return [
            self._named(member) if isinstance(member, str) else member for member in self.members or usual
        ]

    @property
    def training_settings(self) -> set[str]:
        members = [self._named(one) if isinstance(one, str) else one for one in self.members or ["history"]]
        return {name for member in members for name in member.training_settings}

    def _named(self, name: str) -> Model:
        kind = MODELS[name]
        return kind(**{"factors": self.factors} if self.factors and "factors" in kind.model_fields else {})

    def check(self, log: Interactions, training: Training) -> None:
        for member in self.members_for(log, training.allow_repeats):
            member.check(log, training)

    def fit(self, split: ValidationSplit, session: Session) -> Scorer:
        models = self.members_for(split.rows, session.allow_repeats, split.validation_stats.is_future)
        if split.holdout is None:
            logger.info("With no validation rows, the blend is its first member, %s.", models[0].name)
            return MemberScorer(_fit_members(models[:1], split, session))
        return _fit_head(_fit_members(models, split, session), split.holdout, session)

    def restore(self, state: State, log: Interactions, session: Session) -> Scorer:
        about, members = state.about, []
        arrays = {**state.arrays, **{name: state.arrays[first] for name, first in about["copies"].items()}}
        for saved in about["members"]:
            model = described(saved)
            own = State(saved["learned"], under(f"{model.name}/", arrays))
            members.append((model, model.restore(own, log, _for_member(model, session))))
        head = [arrays[f"{HEAD}{number}"] for number in range(len(under(HEAD, arrays)))]
        return (BlendScorer if head else MemberScorer)(
            members, head, about["contributions"], about["cold_head"]
        )

    def memory_needed(self, log: Interactions, training: Training) -> int:
        members = self.members_for(log, training.allow_repeats)
        return sum(member.memory_needed(log, training) for member in members)


def _for_member(model: Model, session: Session) -> Session:
    """The blend's training settings, laid over the member's own defaults."""
    _, training = model.resolve(None, session.model_dump(exclude_defaults=True))
    return session.but(**training.model_dump())


def _fit_members(models: Sequence[Model], split: ValidationSplit, session: Session) -> Members:
    scorers = {}
    networks = [model for model in models if "epochs" in model.training_settings]
    for done, model in enumerate(networks):
        scorers[model.name] = model.fit(split, _for_member(model, session).share(1 / (len(networks) - done)))
    with shared(Counts, split.rows.histories):
        for model in models:
            if model.name not in scorers:
                logger.info("Fitting %s", model.name)
                scorers[model.name] = model.fit(split, session)
    return [(model, scorers[model.name]) for model in models]


def _fit_head(members: Members, holdout: Holdout, session: Session) -> Scorer:
    """Learn to rank the members' proposals, from rows that they have not seen."""
    log, k, scorers = members[0][1].log, session.k, [scorer for _, scorer in members]
    ranks_cold = log.features is not None
    holdout, proposer = holdout if ranks_cold else holdout.warm, Proposer(scorers, ranks_cold)
    examples = lists = CandidateLists.of(proposer, holdout)
    alone = [session.from_chief(lists.ndcg(lists.features[..., m], k)) for m in range(len(members))]
    users = session.from_chief(lists.hits.any(1).sum())
    if len(members) == 1 or users < FEWEST_USERS:
        model, scorer = members[alone.index(max(alone))]
        logger.info(
            "There is too little to learn a head from, so the blend is its best member, %s.", model.name
        )
        return MemberScorer([(model, scorer)])

    if ranks_cold:
        # A launch is added after training, so validation seldom has any. Items with events stand in.
        pretending = Proposer(scorers, ranks_cold, stand_ins(log, session.seed))
        examples = CandidateLists.joined(
            [lists, CandidateLists.of(pretending, holdout.sample(STAND_IN_USERS))]
        )
    features = examples.features[examples.proposers > 0]
    mean, variance = features.mean(0, np.float64), features.var(0, np.float64)
    # Scaling up a feature that hardly varies here would make any other value of it enormous in service.
    variance[variance < 0.01] = 1
    head = build_head(mean, variance, ranks_cold, session.seed)
    trainer = HeadTrainer(head, k, session.seed, users)
    trainer.train(examples)
    trainer.calibrate(lists)
    weights, logits, contributions = head.get_weights(), lists.logits(head), {}
    whole = lists.ndcg(logits, k)
    for m, (model, _) in enumerate(members):
        rest = lists.without(m, mean)
        trainer.train(rest, STEPS // 5)
        contributions[model.name] = {"alone": alone[m], "adds": whole - rest.ndcg(rest.logits(head), k)}
        head.set_weights(weights)
    # The head's chances are those of a held-out item that is among the candidates, as only this share is.
    # A catalogue that comes later is ranked on that scale.
    cold_head = None if ranks_cold else {"offset": -math.log(lists.hits.sum() / holdout.targets.nnz)}
    return BlendScorer(members, [mean, variance, *weights], contributions, cold_head)


class MemberScorer(Scorer):
    """Keeps a blend's members. With no head to combine them there is only one, and it scores as that does.

    Args:
        members: Each one's settings and scorer.
        weights: The head's: the features' mean and variance, and then its layers'.
        contributions: By member, the validation NDCG that it has `alone`, and `adds` to the others.
        cold_head: Where cold items belong among the candidates. None if the head ranks them.
    """

    def __init__(
        self,
        members: Members,
        weights: Sequence[Floats] = (),
        contributions: Mapping[str, Mapping[str, float]] | None = None,
        cold_head: Mapping[str, Any] | None = Scorer.cold_head,
    ) -> None:
        scorers, self._first = [scorer for _, scorer in members], members[0][1]
        super().__init__(self._first.log, self._first.allow_repeats)
        self.members = members
        self.weights = weights
        self.contributions = contributions
        self.cold_head = cold_head
        self.n_items, self.has_index = self._first.n_items, self._first.has_index
        self.reads = frozenset().union(*(scorer.reads for scorer in scorers))
        self.explains = any(scorer.explains for scorer in scorers)
        self.serves_visitors = all(scorer.serves_visitors for scorer in scorers)
        self.records = [record for scorer in scorers for record in scorer.records]
        self.notes = list(dict.fromkeys(note for scorer in scorers for note in scorer.notes))
        self.chosen = {"members": [model.name for model, _ in members]}
        about = {
            m.name: {"settings": dict(s.chosen), **(contributions or {}).get(m.name, {})} for m, s in members
        }
        self.findings = {"members": about}

    def fit_more(self, log: Interactions, stage: str, session: Session) -> Scorer:
        """The members go on. The head stays: it could learn only from rows that they have not seen."""
        with shared(Counts, log.histories):
            members = [
                (m, scorer.fit_more(log, stage, _for_member(m, session))) for m, scorer in self.members
            ]
        return type(self)(members, self.weights, self.contributions, self.cold_head)

    def resize(self, log: Interactions, session: Session) -> Scorer:
        with shared(Counts, log.histories):
            members = [(m, scorer.resize(log, _for_member(m, session))) for m, scorer in self.members]
        return type(self)(members, self.weights, self.contributions, self.cold_head)

    def state(self) -> State:
        members, arrays = [], {f"{HEAD}{number}": array for number, array in enumerate(self.weights)}
        for model, member in self.members:
            learned, own = member.state()
            members.append(describe(model) | {"learned": dict(learned)})
            arrays |= prefixed(f"{model.name}/", own)
        # Members may share a large matrix, which is then saved once.
        first = {id(array): name for name, array in reversed(arrays.items())}
        copies = {name: first[id(array)] for name, array in arrays.items() if first[id(array)] != name}
        about: dict[str, Any] = {"members": members, "copies": copies, "contributions": self.contributions}
        about["cold_head"] = self.cold_head if self.cold_head is None else dict(self.cold_head)
        return State(about, {name: array for name, array in arrays.items() if name not in copies})

    @property
    def row_cost(self) -> int:
        return self._first.row_cost

    @property
    def pair_cost(self) -> int:
        return self._first.pair_cost

    def scores_of(self, query: Any, items: tf.Tensor) -> tf.Tensor:
        return self._first.scores_of(query, items)

    def query(self, users: Users) -> Any:
        return self._first.query(users)

    def scores(self, query: Any) -> tf.Tensor:
        return self._first.scores(query)

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return self._first.prediction(scores)

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        return self._first.candidates(users, count, budget)

    def candidates_cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        return self._first.candidates_cost(budget, longest)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        return self._first.similarities(items)[:, : self.n_items]

    def item_vectors(self) -> Floats | None:
        return self._first.item_vectors()

    def dot_product(self) -> tuple[Callable[[Users], tf.Tensor], Floats] | None:
        return self._first.dot_product()


class BlendScorer(MemberScorer):
    """A candidate's score is the head's logit. All other items follow, in the order of the consensus, and
    the cold ones last.
    """

    # A pair's score depends on all the user's candidates, so it is picked from their whole row.
    scores_of, pair_cost = Scorer.scores_of, Scorer.pair_cost

    def __init__(self, *learned: Any) -> None:
        super().__init__(*learned)
        self.proposer = Proposer([scorer for _, scorer in self.members], self.cold_head is None)
        self.n_items, self.has_index = self.proposer.n_items, True
        self.reads |= (
            {"age", "count", "looks"} if self.lists_own else {"age"} if self.proposer.cold else set()
        )
        mean, variance, *weights = self.weights
        self.head = build_head(mean, variance, self.proposer.ranks_cold)
        self.head.set_weights(weights)

    @property
    def row_cost(self) -> int:
        cold = self.proposer.cold.row_cost if self.proposer.cold else 0
        return len(self.proposer.members) * (self.proposer.n_warm + 8 * PROPOSALS) + cold

    def query(self, users: Users) -> tuple[Proposals, tf.Tensor]:
        return self.proposer(users), self.proposer.warm(users).lengths > 0

    def scores(self, query: tuple[Proposals, tf.Tensor]) -> tf.Tensor:
        (items, features, consensus, by_content), has_warm_items = query
        logits = self.head(features)
        others = below(consensus, logits)
        if by_content is not None:
            cold = tf.nn.softsign(by_content[:, self.proposer.n_warm :] / 8) - 1
            others = tf.concat([others, cold + tf.reduce_min(others, 1, keepdims=True)], 1)
        rows = tf.broadcast_to(tf.range(tf.shape(items)[0])[:, None], tf.shape(items))
        scores = tf.tensor_scatter_nd_max(others, tf.stack([rows, items], 2), logits)
        # The members know nothing of a visitor who has only seen cold items.
        return scores if by_content is None else tf.where(has_warm_items[:, None], scores, by_content)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        cold = self.proposer.cold
        return cold.similarities(self._first, items) if cold else super().similarities(items)

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(scores)

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        """The candidates are the proposals, whatever the `count`: no other item can pass one of them."""
        proposer, n_items, each = self.proposer, self.n_items, self.proposer.each
        warm = proposer.warm(users)
        hidden = warm.hidden(self.allow_repeats)
        seen, wanted = keys_of(hidden, n_items), each + row_lengths(hidden[:, 0], tf.size(warm.rows))
        searches = [member.candidates(warm, wanted, budget) for member in proposer.members]

        def proposals(found: Candidates) -> tf.Tensor:
            scores = tf.where(is_first(found.items, seen, n_items), found.scores, -np.inf)
            best = tf.math.top_k(scores, tf.minimum(each, tf.shape(scores)[1])).indices
            return tf.gather(found.items, best, batch_dims=1)

        mean, variance = (
            tf.stack(part, 1)[:, None] for part in zip(*(s.moments() for s in searches), strict=True)
        )

        def z(items: tf.Tensor) -> tf.Tensor:
            return (tf.stack([s.scores_of(items) for s in searches], 2) - mean) * tf.math.rsqrt(
                variance + 1e-20
            )

        items = tf.concat(list(map(proposals, searches)), 1)
        own = z(items)
        items, features, *_ = proposer.described(users, items, own)
        logits = self.head(features)

        def scores_of(others: tf.Tensor) -> tf.Tensor:
            consensus = tf.reduce_sum(tf.concat([z(others), own], 1), 2)
            lower = below(consensus, logits)[:, : tf.shape(others)[1]]
            return tf.maximum(
                lower, look_up(pair_keys(items, n_items), tf.reshape(logits, [-1]), others, n_items)
            )

        return Candidates(items, logits, scores_of, lambda: tf.nn.moments(logits, 1))

    def candidates_cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        cold = self.proposer.cold.row_cost if self.proposer.cold else 0
        head = 64 * PROPOSALS * len(self.proposer.members) + cold
        return head + tf.add_n([member.candidates_cost(budget, longest) for member in self.proposer.members])
