"""Keep Interactions in a folder, as Parquet and JSON."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ncf_tf.data.catalogue import LISTED, Catalogue
from ncf_tf.data.cells import Format
from ncf_tf.data.feedback import Scale
from ncf_tf.data.interactions import EVENT_COLUMNS, Interactions, Origin
from ncf_tf.errors import RunError

_ABOUT = "interactions.json"


def write_interactions(log: Interactions, folder: str | Path) -> None:
    """Write everything but `given_test`.

    Args:
        log: The events, with their ids, titles and catalogue.
        folder: It is made if need be.

    Example:
        >>> write_interactions(log, "events")
        >>> log = read_interactions("events")
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder, "events", {"users": log.users, "items": log.items, **log.values})
    _write(folder, "users", {"id": pa.array(log.user_ids)})
    _write(folder, "items", {"id": pa.array(log.item_ids)})
    about = {
        "origin": asdict(log.origin),
        "split": log.split,
        "quantities": log.quantities,
        "dislikes": log.dislikes,
        "fixed_scale": log.fixed_scale,
        "min_events": log.min_events,
        "titles": dict(log.titles),
        "negatives": log.negatives,
        "catalogue": write_catalogue(log.catalogue, folder),
        "attributes": write_catalogue(log.attributes, folder, "attributes"),
        "targets": log.targets,
    }
    (folder / _ABOUT).write_text(json.dumps(about), encoding="utf-8")


def read_interactions(folder: str | Path) -> Interactions:
    """Read what `write_interactions` wrote in `folder`. A missing or damaged file is a `RunError`."""
    folder = Path(folder)
    try:
        about = json.loads((folder / _ABOUT).read_text(encoding="utf-8"))
        events = {name: column.to_numpy() for name, column in _read(folder, "events").items()}
        negatives = about["negatives"]
        log = Interactions(
            user_ids=pd.Index(_read(folder, "users")["id"], dtype="str").rename(None),
            item_ids=pd.Index(_read(folder, "items")["id"], dtype="str").rename(None),
            users=events["users"],
            items=events["items"],
            **{name: events.get(name) for name in EVENT_COLUMNS},  # type: ignore[arg-type]
            origin=Origin(**about["origin"] | {"notes": tuple(about["origin"]["notes"])}),
            split=about["split"],
            quantities=about["quantities"],
            # Earlier formats lack some of these. Every event of format 1 is a like, and of format 2 a target.
            dislikes=about.get("dislikes", False),
            fixed_scale=Scale(*about["fixed_scale"]) if about.get("fixed_scale") else None,
            min_events=tuple(about.get("min_events", (1, 1))),
            catalogue=read_catalogue(folder, about.get("catalogue")),
            attributes=read_catalogue(folder, about.get("attributes"), "attributes"),
            targets=tuple(about.get("targets", ())),
            titles=about["titles"],
            negatives=None if negatives is None else {user: tuple(ids) for user, ids in negatives.items()},
        )
        if (log.users.max() + 1, log.items.max() + 1) != (len(log.user_ids), len(log.item_ids)):
            raise ValueError("the events do not match the ids")
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise RunError(f"The interactions in {folder} are missing or damaged: {error}") from None
    return log


def write_catalogue(
    catalogue: Catalogue | None, folder: Path, file: str = "catalogue"
) -> dict[str, Any] | None:
    """Write its table, and return the rest as JSON."""
    if catalogue is None:
        return None
    columns = {"id": pa.array(catalogue.ids), "added": catalogue.added.to_numpy()}
    for part in ("cells", "numbers", "dates"):
        columns |= {f"{part}/{name}": pa.array(cells) for name, cells in getattr(catalogue, part).items()}
    _write(folder, file, columns)
    rest = {name: getattr(catalogue, name) for name in ("first_update", "complete", "id_column")}
    return rest | {"kinds": dict(catalogue.kinds), "formats": dict(catalogue.formats)}


def read_catalogue(folder: Path, about: dict[str, Any] | None, file: str = "catalogue") -> Catalogue | None:
    """Read what `write_catalogue` wrote and returned."""
    if about is None:
        return None
    table = _read(folder, file).set_index("id").rename_axis(None)

    def part(prefix: str) -> pd.DataFrame:
        return table.filter(regex=f"^{prefix}").rename(columns=lambda name: name.removeprefix(prefix))

    # Format 2 has no dates, so any other word on a cell is later.
    dates = part("dates/").reindex(columns=[LISTED, *about["kinds"]], fill_value=0.0)
    about = about | {"formats": {name: Format(*each) for name, each in about.get("formats", {}).items()}}
    return Catalogue(part("cells/"), numbers=part("numbers/"), added=table["added"], dates=dates, **about)


def _write(folder: Path, name: str, columns: dict[str, Any]) -> None:
    with (folder / f"{name}.parquet").open("wb") as file:
        pq.write_table(pa.table(columns), file, compression="zstd", write_page_checksum=True)


def _read(folder: Path, name: str) -> pd.DataFrame:
    with (folder / f"{name}.parquet").open("rb") as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read().to_pandas()
