"""The commands that use a saved run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ncf_tf.backend import import_tensorflow
from ncf_tf.cli import printing
from ncf_tf.cli.options import Cutoffs, Publishing, Reading, Run, names
from ncf_tf.cli.rules import Filters, StoredRules, note_unknown
from ncf_tf.errors import DataError, SettingsError
from ncf_tf.progress import track

if TYPE_CHECKING:
    from ncf_tf.api.recommender import Recommender

K = Annotated[int, typer.Option("-k", min=1, help="The length of each list.")]
Output = Annotated[Path | None, typer.Option(help="Write to this .csv, .parquet or .jsonl file.")]
Titles = Annotated[bool, typer.Option("--titles", help="Add each item's title to a file, or to --all.")]


def open_run(folder: Path) -> "Recommender":
    import_tensorflow()
    from ncf_tf.api.recommender import Recommender

    return Recommender.load(folder)


def recommend(
    run: Run,
    filters: Filters,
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
    deny_pairs: Annotated[
        Path | None,
        typer.Option(help="A table of users and items that they may not get, such as earlier lists."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the user's own items that count most.")
    ] = False,
    titles: Titles = False,
    output: Output = None,
) -> None:
    """Recommend items to users, or to a visitor with a history."""
    from ncf_tf.cli.output import check_output, write_tables
    from ncf_tf.data.rules import unmatched
    from ncf_tf.reading.loading import read_pairs

    if everyone == bool(user or history):
        raise SettingsError("Say whom to recommend to: --user or --history, or else --all.")
    if everyone and explain:
        raise SettingsError("--explain is for named users, not --all.")
    check_output(output)
    model = open_run(run)
    log = model.interactions
    note_unknown("--history", unmatched(history or [], log))
    denied = deny_pairs and read_pairs(deny_pairs, log, filters.encoding)
    options: dict[str, Any] = filters.keywords(log) | {"deny_pairs": denied, "titles": titles}
    if everyone:
        return write_tables(track(model.recommend_all(k, **options), "Recommending"), output)
    table = model.recommend(user or None, k, history=history, explain=explain, **options)
    return write_tables([table], output) if output else printing.items(table, log)


def similar(
    run: Run,
    filters: Filters,
    item: Annotated[list[str] | None, typer.Option(metavar="ID", help="An item. Repeatable.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every item; as CSV if there is no --output.")] = False,
    together: Annotated[
        bool, typer.Option("--together", help="What is bought in the same basket, and not what is alike.")
    ] = False,
    k: K = 10,
    titles: Titles = False,
    output: Output = None,
) -> None:
    """List the items that are most like an item, or are bought together with it."""
    from ncf_tf.cli.output import check_output, write_tables
    from ncf_tf.data import as_ids

    if every == bool(item):
        raise SettingsError("Say which items: --item, or else --all.")
    check_output(output)
    model = open_run(run)
    log = model.interactions
    options: dict[str, Any] = filters.keywords(log) | {"together": together, "titles": titles}
    if every:
        return write_tables(track(model.similar_all(k, **options), "Listing"), output)
    items = as_ids(item, log.all_item_ids)
    if unknown := [asked for asked in items if asked not in log.all_item_ids]:
        raise DataError(
            f"The model does not know the item {unknown[0]!r}. Its ids look like {log.item_ids[0]!r}."
        )
    table = model.similar(items, k, **options)
    return write_tables([table], output) if output else printing.items(table, log)


def embeddings(
    run: Run,
    output: Annotated[Path, typer.Option(help="A .parquet, .jsonl or .csv file.", show_default=False)],
    users: Annotated[
        bool, typer.Option("--users", help="The users' vectors, in place of the items'.")
    ] = False,
) -> None:
    """Write vectors with their ids, for a vector database."""
    from ncf_tf.cli.output import check_output, write_tables

    check_output(output)
    model = open_run(run)
    from ncf_tf.serving.embeddings import Embeddings

    log = model.interactions
    found = Embeddings(model.fitted.scorer, log.histories)
    write_tables(found.tables(log.user_ids if users else log.item_ids, users), output)
    typer.echo(
        f"{output}: {found.items.shape[1]} numbers for each {'user' if users else 'item'} that has events.\n"
        "For items that are alike, use the cosine of their vectors.\n"
        "For a user's items, use the dot product of the user's vector with theirs. "
        f"It finds {found.agreement():.0%} of the model's own top 10."
    )


def export(run: Run, publishing: Publishing, rules: StoredRules) -> None:
    """Publish a saved run as the next SavedModel version. Rules that are given are stored with it."""
    for version in publishing.run(run).export(**rules.keywords()).versions:
        typer.echo(version)


def evaluate(
    run: Run,
    reading: Reading,
    data: Annotated[
        list[str], typer.Option(metavar="FILE", help="Events that the run has not learned from. Repeatable.")
    ],
    k: Cutoffs = None,
    baselines: Annotated[
        str, typer.Option(metavar="NAMES", help="With commas between, or 'all' that suit the log.")
    ] = "popularity",
) -> None:
    """Score a saved run on other interactions, beside baselines."""
    reading.refuse(["items", "titles"], "the run is scored with its own catalogue")
    model = open_run(run)
    from ncf_tf.api.evaluation import beside_baselines

    log = reading.load(data, like=model.interactions)
    printing.data_summary(log)
    test, chosen = log.given_test or log, None if baselines == "all" else names(baselines)
    printing.results(beside_baselines(model, test, k or 10, chosen, sampled=bool(test.negatives)))
