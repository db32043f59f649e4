"""A Keras graph, with a lasting name for each weight and the knowledge of which are tables."""

import inspect
import random
import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.data import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.networks.features import TABLES, feature_tables, with_feature_inputs

Side = Literal["user", "item"]
Batch = Mapping[str, Any]
INPUTS: Mapping[str, Side] = {
    **dict.fromkeys(("user", "history", "age", "count", "user_slot"), "user"),
    **dict.fromkeys(("item", "audience", "item_slot"), "item"),
}
"""The inputs that a graph may have, and whose each is."""
SAMPLED_ROWS = 16


class Network:
    """What `build(users, items)` returns, started from `seed`.

    It is built once more at a tiny size. Weights whose first axis then differs have a row for each user or
    item, and layer names that then differ were made up by Keras, so nothing may rely on them.
    """

    def __init__(self, build: Callable[[int, int], keras.Model], users: int, items: int, seed: int) -> None:
        self.rebuild = lambda: _seeded(build, users, items, seed)
        self.graph: keras.Model = self.rebuild()
        self.inputs = _checked_inputs(self.graph)
        few_users = 2 if users != 2 else 3
        few_items = next(n for n in (2, 3, 4) if items - n not in (0, users - few_users))
        sides: dict[int, Side] = {users - few_users: "user", items - few_items: "item"}
        self.weights: dict[str, keras.Variable] = {}
        self.tables: dict[str, Side] = {}
        seen: Counter[str] = Counter()
        twin = _seeded(build, few_users, few_items, seed)
        for weight, small in zip(self.graph.weights, twin.weights, strict=True):
            parts = zip(weight.path.split("/")[-2:], small.path.split("/")[-2:], strict=True)
            name = "/".join(part if part == other else "unnamed" for part, other in parts)
            seen[name] += 1
            name += f"#{seen[name]}" if seen[name] > 1 else ""
            self.weights[name] = weight
            if weight.shape != small.shape:
                if weight.shape[1:] != small.shape[1:] or weight.shape[0] - small.shape[0] not in sides:
                    raise SettingsError(
                        f"The weight {weight.path} could not grow with new users and items. Only the first "
                        "axis of a weight may depend on their number, with a row for each."
                    )
                self.tables[name] = sides[weight.shape[0] - small.shape[0]]
        self.given = [name for name in self.tables if name.rpartition("/")[2] in TABLES]
        """The tables of features."""
        self._watch: _Watch | None = None

    def describe(self, log: Interactions) -> None:
        """Fill the tables of features from the log's catalogue and its table of users."""
        for side in {self.tables[name] for name in self.given}:
            features, ids = (
                (log.user_features, log.user_ids) if side == "user" else (log.features, log.item_ids)
            )
            tables = feature_tables(features, len(ids)) if features else {}
            for name in self.given:
                if tables and self.tables[name] == side:
                    self.weights[name].assign(tables[name.rpartition("/")[2]])

    def values(self) -> dict[str, np.ndarray]:
        """A copy of every weight, by name."""
        return {name: weight.numpy() for name, weight in self.weights.items()}

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        """Undo `values`."""
        for name, weight in self.weights.items():
            weight.assign(values[name])

    def watch(self) -> keras.Model:
        """The graph, for code that may change its weights. From now on, `edits` tells when it has."""
        self._watch = self._watch or _Watch([weight.value for weight in self.weights.values()])
        return self.graph

    @property
    def edits(self) -> int:
        """A number that rises when the weights are found changed."""
        return self._watch.changes() if self._watch else 0


class _Watch:
    """A checksum of weights. That costs a pass over them, so it is taken only after a sign of change.

    One sign is a count of calls to the methods that write a variable. It is a variable itself, and so rises
    inside a compiled `fit` too. The other is a sample of rows, for other writers, such as a checkpoint.
    """

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._variables, self._writes = variables, tf.Variable(0, dtype=tf.int64, trainable=False)
        for variable in variables:
            for name, method in inspect.getmembers(type(variable), inspect.isfunction):
                if re.search("assign|scatter|restore", name):
                    setattr(variable, name, partial(self._write, method, variable))
        self._signs = tf.function(self._read_signs, autograph=False)
        self._seen, self._checksum, self._changes = self._signs().numpy(), self._sum(), 0

    def changes(self) -> int:
        if (signs := self._signs().numpy()) != self._seen:
            checksum = self._sum()
            self._changes += checksum != self._checksum
            self._seen, self._checksum = signs, checksum
        return self._changes

    def _write(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._writes.assign_add(1)
        return method(*args, **kwargs)

    def _read_signs(self) -> tf.Tensor:
        def sample(x: tf.Variable) -> tf.Tensor:
            rows = x.shape[0] if x.shape.rank else 0
            return tf.gather(x, np.arange(0, rows, rows // SAMPLED_ROWS)) if rows > SAMPLED_ROWS else x

        parts = [tf.io.serialize_tensor(sample(x)) for x in (self._writes, *self._variables)]
        return tf.strings.join(parts)

    def _sum(self) -> list[int]:
        return [zlib.crc32(variable.numpy().tobytes()) for variable in self._variables]


def _seeded(build: Callable[[int, int], keras.Model], users: int, items: int, seed: int) -> keras.Model:
    # An initialiser or a dropout layer with no seed of its own takes one from `random`.
    state = random.getstate()
    random.seed(seed)
    try:
        graph = build(users, items)
    finally:
        random.setstate(state)
    if isinstance(getattr(graph, "input", None), list | tuple):
        graph = keras.Model({tensor.name: tensor for tensor in graph.input}, graph.output, name=graph.name)
    inputs = getattr(graph, "input", None)
    reads_features = isinstance(inputs, dict) and inputs.keys() & {"user_features", "item_features"}
    return with_feature_inputs(graph, users, items) if reads_features else graph


def _checked_inputs(graph: keras.Model) -> frozenset[str]:
    inputs = getattr(graph, "input", None)
    sides = {INPUTS.get(name) for name in inputs} if isinstance(inputs, dict) else set()
    if sides != {"user", "item"} or len(graph.outputs) != 1:
        raise SettingsError(
            'build must return a functional model such as keras.Model({"user": user, "item": item}, logit). '
            f"Its inputs may be named {', '.join(INPUTS)}, user_features and item_features."
        )
    return frozenset(graph.input)


def check_rows(graph: keras.Model, log: Interactions) -> None:
    """Refuse a graph that was built for another number of users or items. Its rows would mean others."""
    inputs, heights = _checked_inputs(graph), {weight.shape[0] for weight in graph.weights if weight.ndim}
    # Many programs give a stock embedding one row to spare.
    heights |= {layer.input_dim - 1 for layer in graph.layers if type(layer) is keras.layers.Embedding}
    users, items = len(log.user_ids), len(log.item_ids)
    needed = {items, users} if inputs & {"user", "audience"} else {items}
    if not (needed <= heights or users + items in heights):
        raise SettingsError(
            f"The network {graph.name} was not built for {users:,} users and {items:,} items, as these "
            "events have. Give the log that it was built for; negative_samples takes that as like=."
        )


def takes_single_pairs(graph: keras.Model) -> bool:
    """Whether a graph takes one item for each user, as most Keras code does, and not a group [B, G]."""
    return "item" in graph.input and graph.input["item"].shape[1:] != (None,)


def as_input(ids: tf.Tensor, like: keras.KerasTensor) -> tf.Tensor:
    """Ids in the type and shape of an input that takes one at a time."""
    return tf.cast(tf.reshape(ids, [-1, *like.shape[1:]]), like.dtype)


def forward(graph: keras.Model, batch: Batch, training: bool = True) -> Any:
    """Call a graph on those inputs of a batch that it names. Scores are [B, G]."""
    inputs = {name: batch[name] for name in graph.input}
    if not takes_single_pairs(graph):
        return graph(inputs, training=training)
    pairs = {"user": tf.broadcast_to(batch["user"][:, None], tf.shape(batch["item"])), "item": batch["item"]}
    scores = graph({name: as_input(pairs[name], graph.input[name]) for name in inputs}, training=training)
    return tf.reshape(scores, tf.shape(batch["item"]))
