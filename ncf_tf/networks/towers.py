"""Cuts a graph into what depends on the user alone, on the item alone, and on both.

Ranking then runs each tower once for a user or an item, and only the head for every pair.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ncf_tf.networks.layers import ConcatDense
from ncf_tf.networks.network import INPUTS, as_input, takes_single_pairs


class _Call(NamedTuple):
    layer: Callable[..., Any]
    arguments: tuple[Any, Any]
    outputs: list[keras.KerasTensor]


def _tensors(structure: Any) -> list[keras.KerasTensor]:
    return [x for x in keras.tree.flatten(structure) if isinstance(x, keras.KerasTensor)]


class Towers:
    """The three parts share the graph's layers, so they always have its weights."""

    def __init__(self, graph: keras.Model) -> None:
        self._inputs, self._single_pairs = graph.input, takes_single_pairs(graph)
        self._sides: dict[int, frozenset[str]] = {
            id(x): frozenset([INPUTS[n]]) for n, x in graph.input.items()
        }
        self._calls: list[_Call] = []
        (self._output,) = keras.models.clone_model(
            graph, graph.input, clone_function=lambda layer: layer, call_function=self._record
        ).outputs
        self.outputs: dict[str, list[keras.KerasTensor]] = {"user": [], "item": []}
        """What each tower hands to the head, in the order in which the score's formula names them."""
        self._find_outputs(self._output, {id(x): call for call in self._calls for x in call.outputs}, set())
        shapes = [
            x.shape[1 if self._single_pairs else 2 :] for c in self._of("user", "item") for x in c.outputs
        ]
        self.pair_width = max((math.prod(n or 1 for n in shape) for shape in shapes), default=1)
        """The most values that the head holds for one user-item pair."""

    def _record(self, layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, ConcatDense):
            halves = map(self._record, (layer.user_half, layer.item_half), args[0])
            return self._record(layer.join, *halves)
        outputs = layer(*args, **kwargs)
        sides = frozenset().union(*(self._sides[id(x)] for x in _tensors((args, kwargs))))
        self._sides |= {id(x): sides for x in _tensors(outputs)}
        self._calls.append(_Call(layer, (args, kwargs), _tensors(outputs)))
        return outputs

    def _find_outputs(self, tensor: keras.KerasTensor, makers: Mapping[int, _Call], seen: set[int]) -> None:
        if id(tensor) in seen:
            return
        seen.add(id(tensor))
        side, *others = self._sides[id(tensor)]
        if not others:
            self.outputs[side].append(tensor)
            return
        for argument in _tensors(makers[id(tensor)].arguments):
            self._find_outputs(argument, makers, seen)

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
