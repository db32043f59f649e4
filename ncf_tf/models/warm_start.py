"""Our way to train the MLP: for a few epochs, from the embeddings of a trained GMF.

From random embeddings, a tower spends most of its epochs on finding out which users and items are alike.
A GMF learns that far more cheaply, and new events too.
"""

import numpy as np
from scipy.linalg import polar

from ncf_tf.arrays import Floats
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.neural import NeuralModel, NeuralScorer
from ncf_tf.training.session import Session

RATE = 2
"""As a multiple of the learning rate. It falls to 0."""
STRIDE = 2
"""The MLP's vectors move this many times as far as the GMF's, so the fusion leans further to new events."""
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
