"""Scores from any Keras graph. Each tower runs once for a user or an item, and only the head for a pair."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.arrays import BLOCK, Floats, Ints, blocks
from ncf_tf.data import Interactions
from ncf_tf.models.scorer import Scorer, Users
from ncf_tf.models.vectors import VectorScorer, Visitors
from ncf_tf.networks.layers import ConcatDense, Logit, LogOdds
from ncf_tf.networks.network import INPUTS, Network, as_input, takes_single_pairs
from ncf_tf.networks.ops import check_finite, frozen, rows_of
from ncf_tf.networks.rows import Audiences

ITEM_COST = 256
"""About what an item holds on its way through its tower."""
HEAD_BLOCK = BLOCK // 8
"""Values in the head's widest layer at a time. Several layers must stay in the cache together."""


@dataclass(eq=False)
class _Call:
    layer: Callable[..., Any]
    arguments: tuple[Any, Any]
    outputs: list[keras.KerasTensor]


def _tensors(structure: Any) -> list[keras.KerasTensor]:
    return [x for x in keras.tree.flatten(structure) if isinstance(x, keras.KerasTensor)]


class Towers:
    """Cuts a graph into what depends on the user alone, on the item alone, and on both: the head.

    The three parts share the graph's layers, so they always have its weights.
    """

    def __init__(self, graph: keras.Model) -> None:
        self._inputs, self._single_pairs = graph.input, takes_single_pairs(graph)
        self._sides: dict[int, frozenset[str]] = {
            id(x): frozenset([INPUTS[n]]) for n, x in graph.input.items()
        }
        self._calls: list[_Call] = []
        self._makers: dict[int, _Call] = {}
        (self._output,) = keras.models.clone_model(
            graph, graph.input, clone_function=lambda layer: layer, call_function=self._record
        ).outputs
        self.outputs: dict[str, list[keras.KerasTensor]] = {"user": [], "item": []}
        """What each tower hands to the head, in the order in which the score's formula names them."""
        self._find_outputs(self._output, needed := set[int]())
        idle = [call for call in self._of("user", "item") if needed.isdisjoint(map(id, call.outputs))]
        self._calls = [call for call in self._calls if call not in idle]
        shapes = [
            x.shape[1 if self._single_pairs else 2 :] for c in self._of("user", "item") for x in c.outputs
        ]
        self.pair_width = max((math.prod(n or 1 for n in shape) for shape in shapes), default=1)
        """The most values that the head holds for one user-item pair."""

    def _record(self, layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, LogOdds):
            return args[0]  # The chances are in the same order, and stay linear in the item's vector.
        if isinstance(layer, ConcatDense):
            halves = map(self._record, (layer.user_half, layer.item_half), args[0])
            return self._record(layer.join, *halves)
        outputs = layer(*args, **kwargs)
        sides = frozenset().union(*(self._sides[id(x)] for x in _tensors((args, kwargs))))
        self._sides |= {id(x): sides for x in _tensors(outputs)}
        if isinstance(layer, Logit):
            # So that GMF's product is never made for every pair.
            first, *rest = self._merged(args[0], keras.layers.Concatenate) or args
            factors = self._merged(first, keras.layers.Multiply)
            if [len(x.shape) for x in factors] == [2, 3]:
                layer, args = layer.of_product, (*factors, *rest)
        self._calls.append(_Call(layer, (args, kwargs), _tensors(outputs)))
        self._makers |= {id(x): self._calls[-1] for x in _tensors(outputs)}
        return outputs

    def _merged(self, tensor: keras.KerasTensor, kind: type) -> list[keras.KerasTensor]:
        """What a layer of this kind made the tensor from, if one did."""
        call = self._makers.get(id(tensor))
        return _tensors(call.arguments) if call and isinstance(call.layer, kind) else []

    def _find_outputs(self, tensor: keras.KerasTensor, seen: set[int]) -> None:
        if id(tensor) in seen:
            return
        seen.add(id(tensor))
        side, *others = self._sides[id(tensor)]
        if not others:
            self.outputs[side].append(tensor)
            return
        for argument in _tensors(self._makers[id(tensor)].arguments):
            self._find_outputs(argument, seen)

    def _of(self, *sides: str) -> list[_Call]:
        return [call for call in self._calls if self._sides[id(call.outputs[0])] == set(sides)]

    def _run(self, values: dict[int, Any], *sides: str) -> dict[int, Any]:
        for call in self._of(*sides):
            args, kwargs = keras.tree.map_structure(
                lambda x: values[id(x)] if isinstance(x, keras.KerasTensor) else x, call.arguments
            )
            outputs = keras.tree.flatten(call.layer(*args, **kwargs))
            values.update(zip(map(id, call.outputs), outputs, strict=True))
        return values

    def _tower(self, side: str, inputs: Mapping[str, Any]) -> list[Any]:
        values = self._run({id(x): inputs[n] for n, x in self._inputs.items() if INPUTS[n] == side}, side)
        return [values[id(x)] for x in self.outputs[side]]

    def users(self, rows: tf.Tensor, histories: Mapping[str, tf.SparseTensor]) -> list[Any]:
        """User rows [B] and their histories -> a list of [B, ...]."""
        ids = {"user": as_input(rows, self._inputs["user"])} if "user" in self._inputs else {}
        return self._tower("user", {**ids, **histories, "user_slot": tf.range(tf.size(rows))})

    def items(self, rows: tf.Tensor, audiences: tf.SparseTensor | None) -> list[tf.Tensor]:
        """Item rows [N] and, if the graph reads them, their audiences -> a list of [N, ...]."""
        if self._single_pairs:
            return self._tower("item", {"item": as_input(rows, self._inputs["item"])})
        inputs = {"item": rows[None], "audience": audiences, "item_slot": tf.range(tf.size(rows))[None]}
        return [part[0] for part in self._tower("item", inputs)]

    def head(self, users: Sequence[Any], items: Sequence[tf.Tensor]) -> tf.Tensor:
        """The towers' outputs, the items' as [B or 1, G, ...] -> scores [B, G]."""
        shape = tf.stack([tf.shape(users[0])[0], tf.shape(items[0])[1]])
        if self._single_pairs:
            users, items = [_pairs(part[:, None], shape) for part in users], [_pairs(x, shape) for x in items]
        given = zip([*self.outputs["user"], *self.outputs["item"]], [*users, *items], strict=True)
        scores = self._run({id(x): value for x, value in given}, "user", "item")[id(self._output)]
        return tf.reshape(scores, shape)


def _pairs(part: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """[B or 1, G or 1, ...] -> [B * G, ...]."""
    rest = part.shape[2:].as_list()
    return tf.reshape(tf.broadcast_to(part, [shape[0], shape[1], *rest]), [-1, *rest])


class TowerScorer(VectorScorer):
    """The query is the user tower's outputs. The item tower is run beforehand, and again by `refresh`."""

    def __init__(self, net: Network, log: Interactions, allow_repeats: bool) -> None:
        super().__init__(log, allow_repeats)
        self.net = net
        self.reads, self.explains = Scorer.reads & net.inputs, "user" not in net.inputs

    @cached_property
    def towers(self) -> Towers:
        with tf.init_scope():
            return Towers(self.net.graph)

    @cached_property
    def serves_visitors(self) -> bool:  # type: ignore[override]
        """A visitor's vectors can be estimated, but not a user's id that the head itself reads."""
        return self.explains or all(
            x.dtype == "float32" and not x.sparse for x in self.towers.outputs["user"]
        )

    @cached_property
    def _compiled(self) -> tuple[Callable[..., tf.Tensor], Callable[..., tf.Tensor]]:
        """The head for all items, and for some."""
        outputs = self.towers.outputs["user"]
        query = [(tf.SparseTensorSpec if x.sparse else tf.TensorSpec)(x.shape, x.dtype) for x in outputs]
        items = tf.TensorSpec([None, None], tf.int32)
        return (
            tf.function(self._head_in_blocks, input_signature=[query], autograph=False),
            tf.function(self._head_on, input_signature=[query, items], autograph=False),
        )

    def refresh(self) -> None:
        """Follow the weights while they are being trained. Unlike a new scorer, this traces nothing again."""
        if "_items" in vars(self):
            for variable, part in zip(self._items, self._item_tower(), strict=True):
                variable.assign(part)

    @cached_property
    def _items(self) -> list[tf.Variable]:
        with tf.init_scope():
            for weight in self.net.weights.values():
                check_finite(weight.numpy())
            return [frozen(part, tf.as_dtype(part.dtype)) for part in self._item_tower()]

    @cached_property
    def _audiences(self) -> Audiences | None:
        return Audiences(self.log.histories) if "audience" in self.net.inputs else None

    def _item_tower(self) -> list[np.ndarray]:
        parts = []
        for block in blocks(self.n_items, ITEM_COST):
            rows = np.arange(block.start, block.stop, dtype=np.int32)
            audiences = tf.SparseTensor(*self._audiences.of(rows)) if self._audiences else None
            parts.append(self.towers.items(tf.constant(rows), audiences))
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def _user_tower(self, users: Users) -> list[Any]:
        return self.towers.users(
            tf.maximum(users.rows, 0), {name: getattr(users, name) for name in self.reads}
        )

    @cached_property
    def visitors(self) -> Visitors | None:
        """How a history moves the query, where the user tower reads an id."""
        if self.explains or not self.serves_visitors:
            return None

        def vectors(rows: Ints) -> Floats:
            return _side_by_side(self._user_tower(Users.of(self.log.histories, rows))).numpy()

        with tf.init_scope():
            return Visitors.fit(self.log.histories, vectors)

    def query(self, users: Users) -> list[Any]:
        parts = self._user_tower(users)
        if users.requested is None or self.visitors is None:
            return parts
        shapes = [part.shape[1:].as_list() for part in parts]
        moved = tf.split(self.visitors.moved(_side_by_side(parts), users), list(map(math.prod, shapes)), 1)
        return [tf.reshape(part, [-1, *shape]) for part, shape in zip(moved, shapes, strict=True)]

    def scores(self, query: list[Any]) -> tf.Tensor:
        return self._compiled[0](query)

    def scores_of(self, query: list[Any], items: tf.Tensor) -> tf.Tensor:
        return self._compiled[1](query, items)

    @property
    def pair_cost(self) -> int:
        return self.towers.pair_width + sum(math.prod(part.shape[1:]) for part in self._items)

    def _head_on(self, query: list[Any], items: tf.Tensor) -> tf.Tensor:
        return self.towers.head(query, [rows_of(part, items) for part in self._items])

    def _head_in_blocks(self, query: list[Any]) -> tf.Tensor:
        items = [part.read_value() for part in self._items]
        if self.towers.pair_width == 1:
            return self.towers.head(query, [tf.expand_dims(part, 0) for part in items])
        size = tf.maximum(HEAD_BLOCK // self.towers.pair_width // tf.maximum(tf.shape(query[0])[0], 1), 1)
        count = -(-self.n_items // size)

        def block(i: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            some = [tf.expand_dims(part[i * size : (i + 1) * size], 0) for part in items]
            return i + 1, done.write(i, tf.transpose(self.towers.head(query, some)))

        blocks = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, None])
        _, blocks = tf.while_loop(lambda i, _: i < count, block, (0, blocks), parallel_iterations=2)
        return tf.ensure_shape(tf.transpose(blocks.concat()), [None, self.n_items])

    def vectors(self) -> tf.Variable:
        """The first vectors that the item tower gives, or else the first item table."""
        tables = [self.net.weights[name].value for name, side in self.net.tables.items() if side == "item"]
        found = [part for part in (*self._items, *tables) if part.dtype.is_floating]
        vectors = found[0] if found else frozen(np.zeros((self.n_items, 1)))
        if vectors.shape.rank == 2 and vectors.shape[0] == self.n_items:
            return vectors
        return frozen(vectors.numpy()[: self.n_items].reshape(self.n_items, -1))

    def dot_product(self) -> tuple[Callable[[Users], tf.Tensor], Floats] | None:
        """A user's vector is the slope of their score at the mean item, which for a linear head is exact."""
        real = [part for part in self._items if part.dtype.is_floating]
        if not real:
            return None
        means = [tf.reduce_mean(part, 0) if part.dtype.is_floating else part[0] for part in self._items]

        def slopes(users: Users) -> tf.Tensor:
            query, size = self.query(users), tf.size(users.rows)
            items = [tf.broadcast_to(mean, [size, 1, *mean.shape]) for mean in means]
            varied = [part for part in items if part.dtype.is_floating]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(varied)
                scores = self.towers.head(query, items)
            return _side_by_side(tape.gradient(scores, varied, unconnected_gradients="zero"))

        return slopes, _side_by_side(real).numpy()


def _side_by_side(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(part, [-1, math.prod(part.shape[1:])]) for part in parts], 1)
