"""A Keras model that was made elsewhere, such as one from a `.keras` file, as a model of ours."""

from typing import ClassVar, NoReturn

import keras
import tensorflow as tf
from pydantic import PrivateAttr

from ncf_tf.data import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.evaluation.validation import ValidationSplit, ValidationStats
from ncf_tf.models.neural import NeuralModel, NeuralScorer
from ncf_tf.networks.layers import LogOdds
from ncf_tf.networks.network import Network, check_rows
from ncf_tf.training.session import Session


class GivenNetwork(NeuralModel):
    """It cannot be built again. So it is evaluated and exported, but never resized or saved as a run."""

    name: ClassVar[str] = "network"
    _graph: keras.Model = PrivateAttr(init=False)

    @classmethod
    def of(cls, graph: keras.Model) -> "GivenNetwork":
        self = cls()
        self._graph = graph
        return self

    def build(self, users: int, items: int) -> keras.Model:
        return self._graph

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        last = self._graph.layers[-1]
        return tf.sigmoid(last(scores) if isinstance(last, LogOdds) else scores)

    def fit(self, split: ValidationSplit, session: Session) -> NeuralScorer:
        _refuse("be fitted here")

    def untrained(self, log: Interactions, session: Session, stats: ValidationStats) -> NeuralScorer:
        net = Network(self.build, len(log.user_ids), len(log.item_ids), session.seed)
        check_rows(net.graph, log)
        net.watch()  # Its owner may go on training it.
        return _GivenScorer(self, net, log, session.allow_repeats, stats)


class _GivenScorer(NeuralScorer):
    def resize(self, log: Interactions, session: Session) -> NeuralScorer:
        if not (log.user_ids.equals(self.log.user_ids) and log.item_ids.equals(self.log.item_ids)):
            _refuse("gain or lose users and items")
        return self.model.untrained(log, session, self.validation_stats)

    def fit_more(self, log: Interactions, stage: str, session: Session) -> NoReturn:
        _refuse("be updated")

    def state(self) -> NoReturn:
        _refuse("be saved as a run")

    def bare(self) -> NeuralScorer:
        return _GivenScorer(self.model, self.net, self.log, self.allow_repeats, self.validation_stats)


def _refuse(what: str) -> NoReturn:
    raise SettingsError(
        f"A network from from_network cannot {what}, as its settings are unknown. Build it by them, and copy "
        "its weights: Recommender(model).build(train).network.set_weights(network.get_weights())"
    )
