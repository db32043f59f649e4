"""From a table's columns to events, counting every row that is dropped and why."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ncf_tf.data.interactions import Interactions, Origin
from ncf_tf.data.titles import EventTitles
from ncf_tf.data.vocabulary import compact, sort_ids
from ncf_tf.errors import DataError, NoEventsError
from ncf_tf.reading.feedback import read_feedback
from ncf_tf.reading.identifiers import read_users_and_items
from ncf_tf.reading.names import AMOUNTS
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.rows import Rows
from ncf_tf.reading.tables import Table
from ncf_tf.reading.times import read_times, usual_split


def read_events(table: Table, roles: Mapping[str, int], options: ReadOptions, dislikes: bool) -> Interactions:
    """Apply the reading rules to the columns that `roles` names."""
    rows = Rows(table, roles, options)
    (user_ids, users), (item_ids, items) = read_users_and_items(rows)
    values: dict[str, Any] = {**read_feedback(rows, dislikes), "times": read_times(rows)}
    texts = sort_ids(*rows.text("title")) if "title" in rows.columns else None
    # Arrow holds on to freed memory, and the text was most of it.
    pa.default_memory_pool().release_unused()
    if not rows.keep.any():
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in rows.dropped.items())
        malformed = sum(rows.dropped.get(f"no {role}", 0) for role in ("user", "item", "time"))
        kind = DataError if malformed > len(rows.keep) / 2 else NoEventsError
        raise kind(f"Every row of {table.name} was dropped ({reasons}). {rows.notes[0]}")

    values = {name: None if column is None else column[rows.keep] for name, column in values.items()}
    user_ids, users = compact(user_ids, users[rows.keep])
    item_ids, items = compact(item_ids, items[rows.keep])
    titles = texts and EventTitles(texts[0], texts[1][rows.keep])
    split = usual_split(rows, users, values["times"])
    reading = {
        **rows.settled,
        "names": {role: rows.name(role) for role in roles if table.header},
        "positions": dict(roles),
        "width": table.width,
        "options": options.model_dump(exclude={"before", "kinds", "items_id"}),
    }
    return Interactions(
        *(user_ids, item_ids, users, items),
        **values,
        quantities=values["ratings"] is not None and rows.is_named("rating", AMOUNTS),
        dislikes=dislikes,
        origin=Origin(
            table.name, False, len(rows.keep), rows.dropped, tuple(rows.notes), reading, rows.event_types
        ),
        split=split,
        titles=titles.commonest(item_ids, items) if titles else {},
        event_titles=titles.where_they_differ(items) if titles else None,
    )
