"""Our ways to start one network from another: the MLP from a GMF, and one with features from one without.

From random embeddings, a tower spends most of its epochs on finding out which users and items are alike.
A GMF learns that far more cheaply, and new events too.
"""

import numpy as np
from scipy.linalg import polar

from ncf_tf.arrays import Floats
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.neural import NeuralModel, NeuralScorer
from ncf_tf.models.vectors import ridge
from ncf_tf.networks.features import FeatureEmbedding
from ncf_tf.progress import logger
from ncf_tf.training.continuation import copy_weights
from ncf_tf.training.session import Session

RATE = 2
"""As a multiple of the learning rate. It falls to 0."""
STRIDE = 2
"""The MLP's vectors move this many times as far as the GMF's, so the fusion leans further to new events."""
FEATURE_EPOCHS, FEATURE_L2, FEATURE_GAIN = 3, 3.0, 1.01
SIDES = ("user", "item")


def warm_started(
    model: NeuralModel, gmf: NeuralScorer, split: ValidationSplit, session: Session
) -> NeuralScorer:
    """Train an MLP whose embeddings begin with the GMF's. Any further columns start at random."""
    model = model.changed(features=gmf.chosen["features"])
    mlp = model.untrained(split.rows, session, split.validation_stats)
    p, q = (gmf.graph.get_layer(f"gmf_{side}").embeddings.numpy() for side in SIDES)
    # Turning both keeps every p · q, and puts the directions that matter most in the first columns.
    turn = np.linalg.eigh(p.T @ p + q.T @ q).eigenvectors[:, ::-1]
    for name, learned in _tables(gmf).items():
        table = mlp.graph.get_layer(f"mlp_{name}").embeddings
        values = table.numpy()
        values[:, : len(turn)] = learned @ turn[:, : values.shape[1]]
        table.assign(values)
    holdout = model.validation_holdout(split)
    mlp.epochs_needed = mlp.train(model.name, session, holdout, session.warm_epochs, rate_share=RATE)
    return mlp


def following(mlp: NeuralScorer, gmf: NeuralScorer, later: NeuralScorer, session: Session) -> NeuralScorer:
    """An MLP that started from `gmf`, moved as that has moved to become `later`. It trains no further."""
    mlp, gmf = mlp.resize(later.log, session), gmf.resize(later.log, session)
    before, after = _tables(gmf), _tables(later)
    tables = {name: mlp.graph.get_layer(f"mlp_{name}").embeddings for name in before}
    # The nearest rotation from the one's vectors to the other's. A regression's scale would creep up.
    turns = {side: polar(before[side].T @ tables[side].numpy())[0] for side in SIDES}
    for name, table in tables.items():
        table.assign_add(STRIDE * (after[name] - before[name]) @ turns[name.removesuffix("_features")])
    mlp.refresh()
    return mlp


def _tables(gmf: NeuralScorer) -> dict[str, Floats]:
    """Its embeddings of ids and of features, by their layers' names after `gmf_`."""
    layers = [layer for layer in gmf.graph.layers if layer.name.startswith("gmf_")]
    return {layer.name.removeprefix("gmf_"): layer.embeddings.numpy() for layer in layers}


def with_features(plain: NeuralScorer, split: ValidationSplit, session: Session) -> NeuralScorer:
    """A network of ids or, if it gains clearly in a few more epochs, the same with the log's features."""
    log, holdout = split.rows, plain.model.validation_holdout(split)
    sides = [side for side, features in (("users", log.user_features), ("items", log.features)) if features]
    if not sides or holdout is None:
        return plain
    model = plain.model.changed(features=sides[0] if len(sides) == 1 else True)
    featured = model.untrained(log, session, split.validation_stats)
    copy_weights(plain.net, log, featured.net, log)
    # What features predict of the vectors moves to their rows, so every score starts as it was.
    for layer in (layer for layer in featured.graph.layers if isinstance(layer, FeatureEmbedding)):
        own, rows = featured.graph.get_layer(layer.name.removesuffix("_features")).embeddings, layer.matrix()
        layer.embeddings.assign(ridge(rows, own.numpy(), FEATURE_L2))
        own.assign_sub(rows @ layer.embeddings.numpy())
    to_beat = FEATURE_GAIN * plain.validate(holdout, session)[f"ndcg@{session.k}"]
    gains = featured.train(f"{model.name}-features", session, holdout, FEATURE_EPOCHS, to_beat=to_beat)
    logger.info(
        "Features %s on validation, so they are %s.",
        *(("gain", "used") if gains else ("do not gain", "left out")),
    )
    kept = featured if gains else plain
    kept.records, kept.epochs_needed = [*plain.records, *featured.records], plain.epochs_needed
    return kept
