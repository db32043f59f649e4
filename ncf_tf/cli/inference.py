"""The commands that use a saved run."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ncf_tf.cli import printing
from ncf_tf.cli.options import Cutoffs, Publishing, Reading, Run, names
from ncf_tf.common.backend import import_tensorflow
from ncf_tf.common.errors import DataError, SettingsError
from ncf_tf.common.progress import logger, track

if TYPE_CHECKING:
    from ncf_tf.api.recommender import Recommender

K = Annotated[int, typer.Option("-k", min=1, help="The length of each list.")]
Output = Annotated[Path | None, typer.Option(help="Write to this .csv, .parquet or .jsonl file.")]


def open_run(folder: Path) -> "Recommender":
    import_tensorflow()
    from ncf_tf.api.recommender import Recommender

    return Recommender.load(folder)


def recommend(
    run: Run,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="A user. Repeatable.")] = None,
    history: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID", help="An item, oldest first; with no --user, a new visitor's. Repeatable."
        ),
    ] = None,
    everyone: Annotated[
        bool, typer.Option("--all", help="Every user; as CSV if there is no --output.")
    ] = False,
    k: K = 10,
    allow: Annotated[
        Path | None, typer.Option(help="Only these items: a file with an id on each line.")
    ] = None,
    deny: Annotated[
        Path | None, typer.Option(help="Never these items: a file with an id on each line.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the user's own items that count most. For dmf and history.")
    ] = False,
    encoding: Annotated[str | None, typer.Option(help="Of the id files, if not UTF-8.")] = None,
    output: Output = None,
) -> None:
    """Recommend items to users, or to a visitor with a history."""
    from ncf_tf.cli.output import check_output, stream_csv, write_tables
    from ncf_tf.data import as_ids
    from ncf_tf.reading import read_ids

    if everyone == bool(user or history):
        raise SettingsError("Say whom to recommend to: --user or --history, or else --all.")
    if everyone and explain:
        raise SettingsError("--explain is for named users, not --all.")
    if output:
        check_output(output)
    model = open_run(run)
    log = model.interactions
    allowed = read_ids(allow, encoding, log.item_ids) if allow else None
    denied = read_ids(deny, encoding, log.item_ids) if deny else []
    for what, ids in (("--history", history), ("--allow", allowed), ("--deny", denied)):
        if unknown := [item for item in as_ids(ids or [], log.item_ids) if item not in log.item_ids]:
            logger.info(
                "%s: the model does not know %d of the ids, such as %r.", what, len(unknown), unknown[0]
            )
    if not everyone:
        table = model.recommend(user or None, k, history=history, allow=allowed, deny=denied, explain=explain)
        return write_tables([table], output) if output else printing.items(table, log.titles)
    tables = model.recommend_all(k, allow=allowed, deny=denied)
    if output:
        return write_tables(track(tables, "Recommending"), output)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may not hold every id.
    return stream_csv(tables, sys.stdout)


def similar(
    run: Run,
    item: Annotated[list[str], typer.Option(metavar="ID", help="An item. Repeatable.", show_default=False)],
    k: K = 10,
    output: Output = None,
) -> None:
    """List the items nearest to an item."""
    from ncf_tf.cli.output import check_output, write_tables
    from ncf_tf.data import as_ids

    if output:
        check_output(output)
    model = open_run(run)
    log = model.interactions
    items = as_ids(item, log.item_ids)
    if unknown := [asked for asked in items if asked not in log.item_ids]:
        raise DataError(
            f"The model does not know the item {unknown[0]!r}. Its ids look like {log.item_ids[0]!r}."
        )
    table = model.similar(items, k)
    return write_tables([table], output) if output else printing.items(table, log.titles)


def export(run: Run, publishing: Publishing) -> None:
    """Publish a saved run as the next SavedModel version."""
    model, target = open_run(run), publishing.target()
    typer.echo(target.publish(model, run, target.choose(model, run)))


def evaluate(
    run: Run,
    reading: Reading,
    data: Annotated[str, typer.Option(metavar="FILE", help="Events that the run has not learned from.")],
    k: Cutoffs = None,
    baselines: Annotated[
        str, typer.Option(metavar="NAMES", help="With commas between, or 'all' that suit the log.")
    ] = "popularity",
) -> None:
    """Score a saved run on other interactions, beside baselines."""
    model = open_run(run)
    from ncf_tf.api.evaluation import beside_baselines

    log = reading.load(data, like=model.interactions)
    printing.data_summary(log.summary())
    test, chosen = log.given_test or log, None if baselines == "all" else names(baselines)
    printing.results(beside_baselines(model, test, k or 10, chosen, sampled=bool(test.negatives)))
