"""Matches a later file's ids to those that a log already has."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pandas as pd

from ncf_tf.arrays import Bools
from ncf_tf.data.ids import as_known
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.vocabulary import sort_ids
from ncf_tf.errors import DataError

_DAMAGE: Mapping[str, Callable[[pd.Index], pd.Index]] = {
    "in upper case": lambda ids: ids.str.upper(),
    "in lower case": lambda ids: ids.str.lower(),
    "without their leading zeros": lambda ids: ids.str.lstrip("0"),
}
_NO_COINCIDENCE = 3
_FEWEST_SWAPPED = 10


def spelled_like(old: Interactions, new: Interactions) -> Interactions:
    """Return `new` with the old spelling of 17 or 17.0. Refuse ids that are the old ones in disguise."""
    user_ids, users = sort_ids(respelled(new.user_ids, old.user_ids), new.users)
    item_ids, items = sort_ids(respelled(new.item_ids, old.all_item_ids), new.items)
    _refuse_disguises(old, new.origin.name, user_ids, item_ids)
    titled = respelled(pd.Index(list(new.titles), dtype="str"), old.all_item_ids)
    titles = dict(zip(titled, new.titles.values(), strict=True))
    return replace(new, user_ids=user_ids, users=users, item_ids=item_ids, items=items, titles=titles)


def _refuse_disguises(old: Interactions, name: str, user_ids: pd.Index, item_ids: pd.Index) -> None:
    sides = {
        "user": (user_ids, old.user_ids, old.item_ids),
        "item": (item_ids, old.all_item_ids, old.user_ids),
    }
    if all(_on_the_wrong_side(*side) for side in sides.values()):
        raise DataError(
            f"The users of {name} are the earlier items, and its items the earlier users. "
            "Name the columns with --user-col and --item-col."
        )
    for role, (ids, known, _) in sides.items():
        refuse_respellings(name, role, ids, known)


def refuse_respellings(name: str, role: str, ids: pd.Index, known: pd.Index) -> None:
    """Refuse ids of the file `name` that are `known` ones as a spreadsheet or a database damages them."""
    unknown = ids[~_among(ids, known)]
    for how, damage in _DAMAGE.items():
        if len(unknown) >= _NO_COINCIDENCE and damage(ids).equals(ids):
            disguised = unknown[_among(unknown, damage(known).unique())]
            if len(disguised) >= _NO_COINCIDENCE:
                raise DataError(
                    f"{len(disguised):,} {role}s of {name}, such as {disguised[0]!r}, are earlier ones "
                    f"{how}. Save the ids as text, exactly as they were."
                )


def _on_the_wrong_side(ids: pd.Index, own: pd.Index, other: pd.Index) -> bool:
    return len(ids) >= _FEWEST_SWAPPED and _among(ids, other).mean() > 0.5 and _among(ids, own).mean() < 0.1


def respelled(ids: pd.Index, known: pd.Index) -> pd.Index:
    """Where earlier ids end in ".0", it may be part of a new one too."""
    matched = as_known(ids, known)
    return matched.where(_among(matched, known), ids) if known.str.endswith(".0").any() else matched


def _among(ids: pd.Index, known: pd.Index) -> Bools:
    return known.get_indexer(ids) >= 0
