"""Our way to train the MLP: for a few epochs, from the embeddings of a trained GMF.

From random embeddings, a tower spends most of its epochs on finding out which users and items are alike.
A GMF learns that far more cheaply.
"""

import numpy as np

from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.neural import NeuralModel, NeuralScorer
from ncf_tf.training.session import Session

RATE = 2
"""As a multiple of the learning rate. It falls to 0."""


def warm_started(
    model: NeuralModel, gmf: NeuralScorer, split: ValidationSplit, session: Session
) -> NeuralScorer:
    """Train an MLP whose embeddings begin with the GMF's. Any further columns start at random."""
    mlp = model.untrained(split.rows, session, split.validation_stats)
    p, q = (gmf.graph.get_layer(f"gmf_{side}").embeddings.numpy() for side in ("user", "item"))
    # Turning both keeps every p · q, and puts the directions that matter most in the first columns.
    turn = np.linalg.eigh(p.T @ p + q.T @ q).eigenvectors[:, ::-1]
    for side, learned in (("user", p), ("item", q)):
        table = mlp.graph.get_layer(f"mlp_{side}").embeddings
        values = table.numpy()
        values[:, : len(turn)] = learned @ turn[:, : values.shape[1]]
        table.assign(values)
    holdout = model.validation_holdout(split)
    mlp.epochs_needed = mlp.train(model.name, session, holdout, session.warm_epochs, rate_share=RATE)
    return mlp
