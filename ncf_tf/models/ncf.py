"""Neural collaborative filtering (He et al. 2017, section 3): GMF, the MLP, NeuMF and its pre-training.

Each network looks up a vector p for the user and q for the item, combines them into a vector φ, and predicts
ŷ = sigmoid(h · φ + b). It takes `user` [B] and `item` [B, G], which is G items for each user, and gives the
logits h · φ + b as [B, G]. The bias b, and the tower's widths, are those of the authors' code.

The examples and the loss are in `training/negatives.py`, and the step in `training/loop.py`. `neural.py`
joins them to a network. `networks/layers.py` has our quicker forms of a few stock layers.

The fields' defaults are ours. `paper` holds the paper's settings, for `preset="paper"`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor
from pydantic import BeforeValidator, Field

from ncf_tf.data import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.halves import HalvesScorer
from ncf_tf.models.neural import NeuralModel, NeuralScorer
from ncf_tf.models.scorer import State
from ncf_tf.models.warm_start import warm_started
from ncf_tf.networks.features import FeatureEmbedding
from ncf_tf.networks.layers import ConcatDense, Concatenate, Dense, Embedding, Logit
from ncf_tf.networks.network import Batch, forward
from ncf_tf.progress import logger
from ncf_tf.training.negatives import binary_cross_entropy, bpr
from ncf_tf.training.session import Session, Training

PAPER: Mapping[str, Any] = {
    "factors": 8,
    "l2": 0.0,
    "weight_l2": 0.0,
    "negatives": 4,
    "batch_size": 256,
    "base_rate": 0.001,
    "scale_betas": True,
    "warm_epochs": 0,
    "features": False,
}
MLP_L2 = 0.002
ALPHAS = (0.9, 0.75, 0.5, 0.25)
"""GMF's shares, none of them 0 or 1. A smaller one must gain clearly, as GMF learns new events better."""
CLEAR_GAIN = 1.01
FEW_EVENTS, RARE_SHARE = 20, 0.1
WIDEST_TOWER = 4096
Sides = Literal["users", "items"] | bool
Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=WIDEST_TOWER)], ...],
    BeforeValidator(lambda value: value.strip("[]()").split(",") if isinstance(value, str) else value),
    Field(min_length=1, max_length=8),
]


def id_inputs() -> tuple[KerasTensor, KerasTensor]:
    """The row numbers of users [B], and of their items [B, G]."""
    return keras.Input((), dtype="int32", name="user"), keras.Input((None,), dtype="int32", name="item")


class NCF(NeuralModel):
    """The settings and the loss that the three networks share (section 3.1)."""

    source: ClassVar[str] = "He et al. 2017"
    paper: ClassVar[Mapping[str, Any]] = PAPER
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {"factors": (8, 96), "l2": (1e-4, 0.02)}

    loss: Literal["binary", "bpr"] = "binary"
    l2: float = Field(default=MLP_L2, ge=0)
    weight_l2: float = Field(default=1e-5, ge=0)
    features: Sides | None = None

    def embedding(self, ids: KerasTensor, rows: int, width: int, name: str) -> KerasTensor:
        """p = Pᵀv (equation 3). v is the one-hot id, followed by the id's features if the model reads any."""
        own = Embedding(rows, width, name=name)(ids)
        if self.features not in (True, f"{ids.name}s"):
            return own
        return own + FeatureEmbedding(rows, width, name=f"{name}_features")(ids)

    def fit(self, split: ValidationSplit, session: Session) -> NeuralScorer:
        """With `features` left open, learn with and without them, and keep them only if they gain."""
        is_open = self.features is None and any(self.is_plain(kind) for kind in (GMF, MLP, NeuMF))
        if not (
            is_open and (sides := _rare_sides(split.rows)) and (holdout := self.validation_holdout(split))
        ):
            return super().fit(split, session)
        plain = super().fit(split, session.share(1 / 2))
        featured = self.changed(features=sides).untrained(split.rows, session, split.validation_stats)
        featured.epochs_needed = featured.train(f"{self.name}-features", session, holdout)
        before, after = (each.validate(holdout, session)[f"ndcg@{session.k}"] for each in (plain, featured))
        kept = featured if after > CLEAR_GAIN * before else plain
        logger.info("Features are %s.", "used" if kept is featured else "left out, as they do not gain")
        kept.records = [*plain.records, *featured.records]
        return kept

    def implied_settings(self, training: Training) -> Mapping[str, Any]:
        return {**super().implied_settings(training), "features": self.features or False}

    def restore(self, state: State, log: Interactions, session: Session) -> NeuralScorer:
        model = self.changed(features=state.about.get("chosen", {}).get("features", False))
        return NeuralModel.restore(model, state, log, session)

    def total_loss(self, graph: keras.Model, batch: Batch) -> tf.Tensor:
        """The log loss. Each example adds l2 * (|p|² + |q|²), and weight_l2 * the squared weights."""
        # The same graph, with the embeddings that it looks up as further outputs
        embeddings = [layer.output for layer in graph.layers if isinstance(layer, keras.layers.Embedding)]
        logits, *vectors = forward(keras.Model(graph.input, [graph.outputs[0], *embeddings]), batch)
        weight = batch["weight"]
        total = bpr(logits, weight) if self.loss == "bpr" else binary_cross_entropy(logits, weight)
        if l2 := MLP_L2 if self.l2 is None else self.l2:
            # A user's, as [B, 1], counts once for each of their items.
            squares = [tf.reshape(tf.reduce_sum(v * v, -1), [tf.shape(weight)[0], -1]) for v in vectors]
            total += l2 * tf.reduce_sum(weight * sum(squares))
        if self.weight_l2:
            kernels = [w for w in graph.trainable_weights if w.name == "kernel"]
            kernels += [layer.h[layer.fixed :] for layer in graph.layers if isinstance(layer, Logit)]
            total += self.weight_l2 * tf.reduce_sum(weight) * sum(tf.reduce_sum(w * w) for w in kernels)
        return total

    def is_plain(self, kind: type["NCF"]) -> bool:
        """Whether it has the graph and the loss of this class of ours, as a subclass may not."""
        parts = ("build", "tower", "total_loss", "sampler")
        return all(getattr(type(self), part, None) is getattr(kind, part, None) for part in parts)

    def validation_loss(self, scores: tf.Tensor) -> tf.Tensor:
        loss = bpr if self.loss == "bpr" else binary_cross_entropy
        return loss(scores, tf.ones_like(scores)) / np.prod(scores.shape)


class GMF(NCF):
    """Generalised matrix factorisation (section 3.2).

        φ = p ⊙ q        ŷ = sigmoid(h · φ + b)        (equations 8 and 9)

    Args:
        factors: The width of p and q.
        learn_h: Whether h is learned, as in the paper. Held at 1, it cannot grow to undo `l2`.
        loss: "binary" cross-entropy, as in the paper, or "bpr".
        l2: The weight of |p|² + |q|² in each example's loss.
        weight_l2: The same for h.
        features: Whether p and q also draw on the table of users and the catalogue: True, False, "users" or
            "items". None uses them where they gain on validation rows.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.GMF(factors=32)).fit(train)
    """

    paper: ClassVar[Mapping[str, Any]] = {**PAPER, "learn_h": True}

    factors: int = Field(default=64, ge=1, le=1024)
    learn_h: bool = False
    l2: float = Field(default=0.004, ge=0)

    def build(self, users: int, items: int) -> keras.Model:
        user, item = id_inputs()
        logit = Logit(fixed=0 if self.learn_h else self.factors, name="h")(
            self.product(user, item, users, items)
        )
        return keras.Model({"user": user, "item": item}, logit, name=self.name)

    def product(self, user: KerasTensor, item: KerasTensor, users: int, items: int) -> KerasTensor:
        """φ_GMF, as [B, G, factors]. Keras repeats p for each of the user's items."""
        p = self.embedding(user, users, self.factors, "gmf_user")
        q = self.embedding(item, items, self.factors, "gmf_item")
        return keras.layers.Multiply(name="product")([p, q])

    @property
    def usual_negatives(self) -> int:
        return 8  # They cost little here, where they would double the time of an MLP.


class TowerSettings(NCF):
    """What the MLP and NeuMF both say of the tower."""

    layers: int = Field(default=3, ge=0, le=8)
    widths: Widths | None = None
    dropout: float = Field(default=0.0, ge=0, lt=1)

    @property
    def training_settings(self) -> set[str]:
        return super().training_settings | {"warm_epochs"}

    def idle_settings(self, training: Training) -> dict[str, str]:
        return {"layers": "beside widths"} if self.widths else {}


class MLP(TowerSettings):
    """The multi-layer perceptron (section 3.3).

        z₁ = [p ; q]        zₗ₊₁ = relu(Wₗ zₗ + bₗ)        ŷ = sigmoid(h · z_last + b)        (equation 10)

    Args:
        factors: The width of the last hidden layer.
        layers: How many hidden layers there are. Each is half as wide as the one before.
        widths: The hidden layers' widths, in place of those two. p and q are as wide as the first.
        dropout: The share of each hidden layer's outputs that is dropped in training.
        loss: "binary" cross-entropy, as in the paper, or "bpr".
        l2: The weight of |p|² + |q|² in each example's loss.
        weight_l2: The same for the layers' weights, which could otherwise grow to undo `l2`.
        features: As for `GMF`.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.MLP(widths=[64, 16], dropout=0.1)).fit(train)
    """

    factors: int = Field(default=32, ge=1, le=1024)

    def build(self, users: int, items: int) -> keras.Model:
        user, item = id_inputs()
        logit = Logit(name="h")(self.tower(user, item, users, items))
        return keras.Model({"user": user, "item": item}, logit, name=self.name)

    def tower(self, user: KerasTensor, item: KerasTensor, users: int, items: int) -> KerasTensor:
        """φ_MLP, as [B, G, factors]."""
        widths, width = self.hidden_widths, self.embedding_width
        if width > WIDEST_TOWER:
            raise SettingsError(
                f"{self.factors} factors and {self.layers} layers make a tower {width:,} wide, and the "
                f"limit is {WIDEST_TOWER:,}. Lower --factors or --layers."
            )
        p = self.embedding(user, users, width, "mlp_user")
        q = self.embedding(item, items, width, "mlp_item")
        if not widths:  # The paper's MLP-0
            return Concatenate(name="mlp_input")([p, q])
        z = [p, q]
        for depth, units in enumerate(widths):
            layer = ConcatDense if depth == 0 else Dense
            z = layer(units, activation="relu", name=f"mlp_{depth}")(z)
            if self.dropout:
                z = keras.layers.Dropout(self.dropout)(z)
        return z

    @property
    def hidden_widths(self) -> Sequence[int]:
        return self.widths or [self.factors * 2**depth for depth in reversed(range(self.layers))]

    @property
    def embedding_width(self) -> int:
        return self.hidden_widths[0] if self.hidden_widths else max(1, self.factors // 2)

    def fit(self, split: ValidationSplit, session: Session, gmf: NeuralScorer | None = None) -> NeuralScorer:
        """The paper starts from random embeddings, and we from a GMF's: this one, if it is wide enough."""
        if not self.implied_settings(session)["warm_epochs"]:
            return super().fit(split, session)
        if gmf and self.starts_from(gmf.model, session):
            return warm_started(self, gmf, split, session)
        gmf = self._source.fit(split, session.share(1 / 2))
        mlp = warm_started(self, gmf, split, session)
        mlp.records = [*gmf.records, *mlp.records]
        return mlp

    @property
    def _source(self) -> GMF:
        return GMF(factors=min(self.embedding_width, GMF().factors), loss=self.loss, features=self.features)

    def starts_from(self, gmf: NeuralModel, training: Training) -> bool:
        """Whether it would take this GMF's embeddings, and need no GMF of its own."""
        is_wide = isinstance(gmf, GMF) and gmf.factors >= self._source.factors
        return is_wide and bool(self.implied_settings(training)["warm_epochs"])

    def implied_settings(self, training: Training) -> Mapping[str, Any]:
        warm_epochs = training.warm_epochs if self.is_plain(MLP) else 0
        return {**super().implied_settings(training), "warm_epochs": warm_epochs}

    def continuation_pace(self, training: Training) -> float:
        # After a warm start it has a single epoch for them, where a GMF has several.
        return 4 if self.implied_settings(training)["warm_epochs"] else 1


class NeuMF(TowerSettings):
    """Neural matrix factorisation: GMF and the MLP side by side, each with its own embeddings (section 3.4).

        ŷ = sigmoid(h · [φ_GMF ; φ_MLP] + b)        (equation 12)

    Args:
        factors: The width of φ_GMF and of φ_MLP. None makes them 64 and 16: a wider MLP takes far
            longer, and adds little to the fusion.
        gmf_factors: Another width for φ_GMF.
        learn_h: Whether GMF's part of h is learned, as in the paper.
        alpha: GMF's share when pre-trained halves are fused. None chooses it on validation.
        shared_embeddings: The paper's simpler fusion, φ = relu(p ⊙ q + W [p ; q] + b) (equation 11). It has
            no halves.
        l2: As for `MLP`. None leaves each half its own in pre-training, and is the MLP's otherwise.
        layers, widths, dropout, loss, weight_l2, features: As for `MLP`.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.NeuMF(factors=8), preset="paper").fit(train)
    """

    paper: ClassVar[Mapping[str, Any]] = {
        **PAPER,
        "learn_h": True,
        "alpha": 0.5,
        "finetune_optimizer": "sgd",
        "finetune_rate": 1.0,
        "finetune_epochs": 2,
    }
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {
        **NCF.search_space,
        "gmf_factors": (8, 96),
    }

    factors: int | None = Field(default=None, ge=1, le=1024)
    gmf_factors: int | None = Field(default=None, ge=1, le=1024)
    learn_h: bool = False
    l2: float | None = Field(default=None, ge=0)  # type: ignore[assignment]
    alpha: float | None = Field(default=None, ge=0, le=1)
    shared_embeddings: bool = False

    @property
    def halves(self) -> tuple[GMF, MLP]:
        """The two models that it is made of."""
        settings = self.model_dump(exclude={"factors"}, exclude_none=True)
        gmf = {name: value for name, value in settings.items() if name in GMF.model_fields}
        mlp = {name: value for name, value in settings.items() if name in MLP.model_fields}
        gmf_factors = self.gmf_factors or self.factors or GMF().factors
        return GMF(factors=gmf_factors, **gmf), MLP(factors=self.factors or 16, **mlp)

    def build(self, users: int, items: int) -> keras.Model:
        gmf, mlp = self.halves
        user, item = id_inputs()
        if self.shared_embeddings:
            p = self.embedding(user, users, mlp.factors, "mlp_user")
            q = self.embedding(item, items, mlp.factors, "mlp_item")
            product = keras.layers.Multiply()([p, q])
            dense = ConcatDense(mlp.factors, name="mlp_0")([p, q])
            logit = Logit(name="h")(keras.ops.relu(product + dense))
        else:
            product = gmf.product(user, item, users, items)
            tower = mlp.tower(user, item, users, items)
            both = keras.layers.Concatenate(name="concatenation")([product, tower])
            logit = Logit(fixed=0 if self.learn_h else gmf.factors, name="h")(both)
        return keras.Model({"user": user, "item": item}, logit, name=self.name)

    def fit(self, split: ValidationSplit, session: Session) -> NeuralScorer:
        """Pre-train the halves, fuse them, and fine-tune the whole (section 3.4.1)."""
        if not self._is_pretrained(session):
            if self._is_pretrainable(session):
                logger.warning("%s has a graph or a loss of its own, so it is not pre-trained.", self.name)
            return super().fit(split, session)
        holdout = self.validation_holdout(split)
        split = replace(split, holdout=holdout)  # So that all three are judged alike.

        # 1. Train each half alone, with Adam. Under a deadline, each stage gets a third of the time.
        gmf = self.halves[0].fit(split, session.share(1 / 3))
        model = self.changed(features=gmf.chosen["features"])
        mlp = model.halves[1].fit(split, session.share(1 / 2), gmf)

        # 2. Copy their weights into one network, with the alpha that is given or that validation likes best.
        neumf = model.fused(gmf, mlp, ALPHAS[0] if self.alpha is None else self.alpha, session)
        if self.alpha is None and holdout:
            _choose_alpha(gmf, mlp, neumf, holdout, session)
        alpha = neumf.chosen["alpha"]
        logger.info("Fused as %g gmf + %g mlp", alpha, 1 - alpha)

        # 3. Fine-tune the whole. Unless Adam gains by that, keep the halves, to go on apart with new events.
        tuned_epochs = self.fine_tune(neumf, self.name, session, holdout) if session.fine_tunes else 0
        if tuned_epochs and session.finetune_optimizer != "sgd":
            return neumf
        return HalvesScorer(neumf, (gmf, mlp), alpha, tuned_epochs)

    def _is_pretrainable(self, training: Training) -> bool:
        return training.pretrain and not self.shared_embeddings

    def _is_pretrained(self, training: Training) -> bool:
        return self._is_pretrainable(training) and self.is_plain(NeuMF)

    def fused(self, gmf: NeuralScorer, mlp: NeuralScorer, alpha: float, session: Session) -> NeuralScorer:
        """A new NeuMF that starts from two trained halves."""
        neumf = self.untrained(mlp.log, session, mlp.validation_stats)
        fuse_networks(gmf.graph, mlp.graph, neumf.graph, alpha)
        neumf.records = [*gmf.records, *mlp.records]
        neumf.chosen = {**neumf.chosen, "alpha": alpha, "gmf_l2": gmf.model.model_dump()["l2"]}
        neumf.epochs_needed = max(gmf.epochs_needed, mlp.epochs_needed)
        return neumf

    def fine_tune(
        self, neumf: NeuralScorer, stage: str, session: Session, holdout: Holdout | None = None
    ) -> int:
        """Train a fused network in place, and return the epoch that it keeps: 0 if none gains on validation.

        The paper uses plain SGD here, since Adam's moments are not carried over from the halves.
        """
        optimizer = session.finetune_optimizer or "adam"
        neumf.chosen = {**neumf.chosen, "finetune_optimizer": optimizer}
        return neumf.train(
            stage,
            session,
            holdout,
            session.finetune_epochs or 8,
            optimizer=optimizer,
            rate_share=session.finetune_rate or 2,
            to_beat=neumf.validate(holdout, session)[f"ndcg@{session.k}"] if holdout else -1,
        )

    def restore(self, state: State, log: Interactions, session: Session) -> NeuralScorer:
        whole = super().restore(state, log, session)
        return HalvesScorer.restore(whole, state, session) if "fusion" in state.about else whole

    def implied_settings(self, training: Training) -> Mapping[str, Any]:
        gmf, mlp = self.halves
        found = {"factors": mlp.factors, "gmf_factors": gmf.factors, "l2": mlp.l2}
        found |= {**super().implied_settings(training), "pretrain": self._is_pretrained(training)}
        if found["pretrain"]:
            found |= {"gmf_l2": gmf.l2, "gmf_negatives": training.negatives or gmf.usual_negatives}
        return found

    def idle_settings(self, training: Training) -> dict[str, str]:
        fusion = ("alpha", "warm_epochs", "finetune_optimizer", "finetune_rate", "finetune_epochs")
        idle = {} if self._is_pretrained(training) else dict.fromkeys(fusion, "without pre-training")
        return super().idle_settings(training) | idle

    @property
    def training_settings(self) -> set[str]:
        return set(Training.model_fields)


def _rare_sides(log: Interactions) -> Sides:
    """Those that have features, and many ids with too few events to be learned alone."""
    histories = log.histories
    users, items = (
        features is not None and counts[counts < FEW_EVENTS].sum() > RARE_SHARE * counts.sum()
        for features, counts in ((log.user_features, histories.lengths), (log.features, histories.popularity))
    )
    return bool(users) if users == items else "users" if users else "items"


def fuse_networks(gmf: keras.Model, mlp: keras.Model, neumf: keras.Model, alpha: float) -> None:
    """Give NeuMF its halves' layers, and h = [alpha h_GMF ; (1 - alpha) h_MLP] (equation 13).

    Its logit is then alpha * GMF's + (1 - alpha) * the MLP's.
    """
    for layer in (*gmf.layers, *mlp.layers):
        if layer.weights and layer.name != "h":
            neumf.get_layer(layer.name).set_weights(layer.get_weights())
    first, second, fused = (network.get_layer("h") for network in (gmf, mlp, neumf))
    fused.h.assign(keras.ops.concatenate([alpha * first.h, (1 - alpha) * second.h]))
    fused.bias.assign(alpha * first.bias + (1 - alpha) * second.bias)


def _choose_alpha(
    gmf: NeuralScorer, mlp: NeuralScorer, neumf: NeuralScorer, holdout: Holdout, session: Session
) -> None:
    """Leave `neumf` fused with the best of `ALPHAS`."""
    alpha, best = ALPHAS[0], -1.0
    for share in ALPHAS:
        fuse_networks(gmf.graph, mlp.graph, neumf.graph, share)
        if (ndcg := neumf.validate(holdout, session)[f"ndcg@{session.k}"]) > CLEAR_GAIN * best:
            alpha, best = share, ndcg
    fuse_networks(gmf.graph, mlp.graph, neumf.graph, alpha)
    neumf.refresh()
    neumf.chosen = {**neumf.chosen, "alpha": alpha}
