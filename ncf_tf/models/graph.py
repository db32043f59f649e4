"""A functional network, and views of it that let the user's and the item's side be computed once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import keras
import numpy as np

from ncf_tf.data import Histories
from ncf_tf.models.layers import AddOwn

Side = Literal["user", "item"]
Tensors = Sequence[keras.KerasTensor]


@dataclass(frozen=True)
class Sizes:
    users: int
    items: int
    top_rating: float = 1.0
    repeats: bool = False
    """Whether a user's own items may be recommended."""

    @classmethod
    def of(cls, histories: Histories, repeats: bool = False) -> "Sizes":
        return cls(histories.n_users, histories.n_items, histories.top_rating, repeats)


@dataclass(frozen=True, eq=False)
class Graph:
    """Every model here shares its layers with `network`, so there is one forward pass."""

    sizes: Sizes
    network: keras.Model
    """A batch's inputs -> scores [B, G]."""
    user_tower: keras.Model
    """`user` ids, or sparse `history` rows -> a list of [B, D]."""
    item_tower: keras.Model
    """`item` ids, or sparse `audience` columns -> a list of [..., D]. The first measures similarity."""
    head: keras.Model
    """The user's vectors, then the items' as [B or 1, G, D] -> scores [B, G]."""
    probe: keras.Model
    """`network`, giving the scores and then the embeddings that L2 applies to."""
    bonus: keras.Model | None
    """Sparse inputs -> what `network` adds to the head's scores for the user's own items, if anything."""
    tables: Mapping[str, Side]
    """Layers whose first weight has a row for each user or item."""

    @classmethod
    def of(
        cls,
        inputs: Sequence[keras.KerasTensor],
        scores: keras.KerasTensor,
        *,
        name: str,
        sizes: Sizes,
        user: tuple[Tensors, Tensors],
        item: tuple[Tensors, Tensors],
        tables: Mapping[str, Side],
        head: Tensors | None = None,
        embeddings: Tensors = (),
        bonus: tuple[Tensors, keras.KerasTensor] | None = None,
    ) -> "Graph":
        """Cut a graph at its towers, each given as (inputs, outputs)."""

        def named(tensors: Tensors) -> dict[str, keras.KerasTensor]:
            return {tensor.name: tensor for tensor in tensors}

        whole = AddOwn(name="own_items")(scores, bonus[1], item[0][0]) if bonus else scores
        every_input = named([*inputs, *(bonus[0] if bonus else ())])
        return cls(
            sizes=sizes,
            network=keras.Model(every_input, whole, name=name),
            user_tower=keras.Model(named(user[0]), list(user[1]), name="user_tower"),
            item_tower=keras.Model(named(item[0]), list(item[1]), name="item_tower"),
            head=keras.Model(list(head or [*user[1], *item[1]]), scores, name="head"),
            probe=keras.Model(every_input, [whole, *embeddings], name="probe"),
            bonus=keras.Model(named(bonus[0]), bonus[1], name="bonus") if bonus else None,
            tables=tables,
        )

    @property
    def reads_history(self) -> bool:
        return "history" in self.user_tower.input

    @property
    def reads_audience(self) -> bool:
        return "audience" in self.item_tower.input

    @property
    def weights(self) -> dict[str, keras.Variable]:
        """Every weight, as `layer/weight`."""
        return {f"{layer.name}/{w.name}": w for layer in self.network.layers for w in layer.weights}

    def values(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in self.weights.items()}

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        for name, weight in self.weights.items():
            weight.assign(values[name])

    @property
    def table_sides(self) -> dict[str, Side]:
        """The side that each table in `weights` has rows for."""
        return {f"{n}/{self.network.get_layer(n).weights[0].name}": side for n, side in self.tables.items()}


def run(model: keras.Model, inputs: Mapping[str, object], training: bool = False) -> list:
    """Call a model on the inputs that it names, and return its outputs as a list."""
    return keras.tree.flatten(model({name: inputs[name] for name in model.input}, training=training))
