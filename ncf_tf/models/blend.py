"""The blend: NeuMF's idea of training scorers apart and then fusing them, for any models."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, field_serializer, field_validator

from ncf_tf.arrays import Floats, prefixed, under
from ncf_tf.counting.counts import Counts
from ncf_tf.data import Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.base import Fitted, Model, State
from ncf_tf.models.blend_head import STEPS, CandidateLists, HeadTrainer, build_head
from ncf_tf.models.cold_head import fit_cold_head
from ncf_tf.models.counted import CountedModel
from ncf_tf.models.registry import MODELS, describe, described
from ncf_tf.progress import logger
from ncf_tf.scoring import Scorer
from ncf_tf.scoring.blend import BlendScorer, Proposer
from ncf_tf.scoring.cold_items import FAVOURITES, ColdHead
from ncf_tf.training.loop import Context
from ncf_tf.training.settings import Training

FEWEST_USERS = 30
"""With a held-out item among their candidates. Fewer cannot teach a head."""
MOST_MEMBERS = 16
HEAD = "head/"


class Member(NamedTuple):
    model: Model
    fitted: Fitted


class Blend(Model):
    """Each member proposes its 50 best items for a user, and a small Keras head ranks them all.

        logit = w . f + v . relu(W f + b)

    A candidate's features f are each member's score, its popularity overall and lately, the length of the
    user's history and, with repeats allowed, how often and how lately the user took it. The members learn
    the training rows, and the head learns the validation rows, which the members have not seen. With too
    few of those, the blend is its best member.

    Args:
        members: Models, or their names. By default HistoryMF and the counted models that suit the log.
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

    def members_for(
        self, interactions: Interactions, allow_repeats: bool, is_future: bool = False
    ) -> list[Model]:
        """`is_future` says that the validation rows all come after the others."""
        usual = ["history", "ease", "item-knn"]
        if times_differ(interactions.times):
            usual = ["history", "ease", "ease-recency", "next-item", "last-item"]
        usual += ["recent-popularity"] * is_future + ["buy-again"] * allow_repeats
        usual += ["content"] * (interactions.features is not None)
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

    def check(self, interactions: Interactions, training: Training) -> None:
        for member in self.members_for(interactions, training.allow_repeats):
            member.check(interactions, training)

    def fit(self, split: ValidationSplit, context: Context) -> "FittedBlend":
        repeats = context.training.allow_repeats
        self.check(split.rows, context.training)
        models = self.members_for(split.rows, repeats, split.horizon.is_future)
        if split.holdout is None:
            logger.info("With no validation rows, the blend is its first member, %s.", models[0].name)
            return FittedBlend(_fit_members(models[:1], split, context))
        members = _fit_members(models, split, context)
        proposer = Proposer([member.fitted.scorer for member in members], split.rows.histories, repeats)
        return _with_head(
            members, CandidateLists.of(proposer, split.rows.histories, split.holdout), split, context
        )

    def restore(self, state: State, interactions: Interactions, context: Context) -> "FittedBlend":
        about, members = state.about, []
        arrays = {**state.arrays, **{name: state.arrays[first] for name, first in about["copies"].items()}}
        for saved in about["members"]:
            model = described(saved)
            own = State(saved["learned"], under(f"{model.name}/", arrays))
            members.append(Member(model, model.restore(own, interactions, _for_member(model, context))))
        head = [arrays[f"{HEAD}{number}"] for number in range(len(under(HEAD, arrays)))]
        cold = ColdHead(**about["cold_head"])
        return FittedBlend(members, head, about["contributions"], context.training.allow_repeats, cold)

    def memory_needed(self, interactions: Interactions, training: Training) -> int:
        members = self.members_for(interactions, training.allow_repeats)
        return sum(member.memory_needed(interactions, training) for member in members)


def _for_member(model: Model, context: Context) -> Context:
    """The blend's training settings, laid over the member's own defaults."""
    _, training = model.resolve(None, context.training.model_dump(exclude_defaults=True))
    return context._replace(training=training)


def _fit_members(models: Sequence[Model], split: ValidationSplit, context: Context) -> list[Member]:
    fitted = {}
    networks = [model for model in models if not isinstance(model, CountedModel)]
    for done, model in enumerate(networks):
        fitted[model.name] = model.fit(split, _for_member(model, context).share(1 / (len(networks) - done)))
    with Counts.shared(split.rows.histories):
        for model in models:
            if model.name not in fitted:
                logger.info("Fitting %s", model.name)
                fitted[model.name] = model.fit(split, context)
    return [Member(model, fitted[model.name]) for model in models]


def _with_head(
    members: Sequence[Member], lists: CandidateLists, split: ValidationSplit, context: Context
) -> "FittedBlend":
    k, agreed = context.training.k, context.session.broadcast_from_chief
    alone = [agreed(lists.ndcg(lists.features[..., m], k)) for m in range(len(members))]
    if len(members) == 1 or agreed(lists.hits.any(1).sum()) < FEWEST_USERS:
        best = members[alone.index(max(alone))]
        logger.info(
            "There is too little to learn a head from, so the blend is its best member, %s.", best.model.name
        )
        return FittedBlend([best])
    features = lists.features[lists.proposers > 0]
    mean, variance = features.mean(0, np.float64), features.var(0, np.float64)
    # Scaling up a feature that hardly varies here would make any other value of it enormous in service.
    variance[variance < 0.01] = 1
    head = build_head(mean, variance, context.seed)
    trainer = HeadTrainer(head, k, context.seed)
    trainer.train(lists)
    trainer.calibrate(lists)
    weights, logits, contributions = head.get_weights(), lists.logits(head), {}
    whole = lists.ndcg(logits, k)
    for m, (model, _) in enumerate(members):
        rest = lists.without(m, mean)
        trainer.train(rest, STEPS // 5)
        contributions[model.name] = {"alone": alone[m], "adds": whole - rest.ndcg(rest.logits(head), k)}
        head.set_weights(weights)
    # The head's chances are those of a held-out item that is among the candidates, as only this share is.
    assert split.holdout is not None
    holdout, proposed = split.with_cold or split.holdout, lists.hits.sum() / split.holdout.targets.nnz
    cold = fit_cold_head(
        split.rows, holdout, lists.places, lists.best(logits, FAVOURITES), -math.log(proposed)
    )
    return FittedBlend(
        members, [mean, variance, *weights], contributions, context.training.allow_repeats, cold
    )


@dataclass(eq=False)
class FittedBlend(Fitted):
    members: Sequence[Member]
    head: Sequence[Floats] = ()
    """The features' mean and variance, and then the weights. A blend of one member has none."""
    contributions: Mapping[str, Mapping[str, float]] | None = None
    """By member, in validation NDCG: what it scores `alone`, and what it `adds` to the others."""
    allow_repeats: bool = False
    cold_head: ColdHead = Fitted.cold_head

    def __post_init__(self) -> None:
        members = [member.fitted for member in self.members]
        self.interactions = members[0].interactions
        self.records = tuple(record for member in members for record in member.records)
        self.notes = tuple(dict.fromkeys(note for member in members for note in member.notes))
        self.chosen = {"members": [member.model.name for member in self.members]}
        self.findings = {
            "members": {
                model.name: {
                    "settings": dict(member.chosen),
                    **(self.contributions or {}).get(model.name, {}),
                }
                for model, member in self.members
            }
        }

    @cached_property
    def scorer(self) -> Scorer:
        scorers = [member.fitted.scorer for member in self.members]
        if not self.head:
            return scorers[0]
        mean, variance, *weights = self.head
        head = build_head(mean, variance)
        head.set_weights(weights)
        return BlendScorer(Proposer(scorers, self.interactions.histories, self.allow_repeats), head)

    def continued(self, interactions: Interactions, stage: str, context: Context) -> "FittedBlend":
        """The members go on. The head stays: it could learn only from rows that they have not seen."""
        with Counts.shared(interactions.histories):
            members = [
                Member(model, member.continued(interactions, stage, _for_member(model, context)))
                for model, member in self.members
            ]
        return replace(self, members=members)

    def carried_over(self, interactions: Interactions, context: Context) -> "FittedBlend":
        with Counts.shared(interactions.histories):
            members = [
                Member(model, member.carried_over(interactions, _for_member(model, context)))
                for model, member in self.members
            ]
        return replace(self, members=members)

    def state(self) -> State:
        members, arrays = [], {f"{HEAD}{number}": array for number, array in enumerate(self.head)}
        for model, member in self.members:
            learned, own = member.state()
            members.append(describe(model) | {"learned": dict(learned)})
            arrays |= prefixed(f"{model.name}/", own)
        # Members may share a large matrix, which is then saved once.
        first = {id(array): name for name, array in reversed(arrays.items())}
        copies = {name: first[id(array)] for name, array in arrays.items() if first[id(array)] != name}
        about: dict[str, Any] = {"members": members, "copies": copies, "contributions": self.contributions}
        about["cold_head"] = self.cold_head._asdict()
        return State(about, {name: array for name, array in arrays.items() if name not in copies})
