"""Every command but `train` and `compare`. A function's docstring is its help."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ncf_tf
from ncf_tf.backend import untraced
from ncf_tf.cli.options import (
    CONFIG,
    CUTOFFS,
    JSON,
    ListFilters,
    Publishing,
    Reading,
    Selection,
    StoredRules,
    TestNegatives,
    given,
    names,
    note_unknown,
    one_or_all,
)
from ncf_tf.cli.output import (
    check_output,
    log_summary,
    plain,
    print_checks,
    print_json,
    print_results,
    show_lists,
    write_tables,
)
from ncf_tf.errors import DataError, RefusedError, SettingsError
from ncf_tf.progress import logger, track

if TYPE_CHECKING:
    from ncf_tf.runs.run import ChangeResult

RunFolder = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]
K = Annotated[int, typer.Option("-k", min=1, help="The length of each list.")]
Output = Annotated[Path | None, typer.Option(help="Write to this .csv, .parquet or .jsonl file.")]
Titles = Annotated[bool, typer.Option("--titles", help="Add each item's title to a file, or to --all.")]
WithVersion = Annotated[
    bool, typer.Option("--with-version", help="Add the column model_version, as metrics.json has it.")
]
# The options of `Reading` that have an effect on a table of items or users.
FOR_TABLES = {"items", "items_id_col", "items_encoding", "kind", "item_col", "user_features", "user_col"}
FOR_ANY_FILE = {"encoding", "quotes", "decimal", "day_first"}


def inspect(
    files: Annotated[
        list[str], typer.Argument(help="Anything that train's --data takes.", show_default=False)
    ],
    reading: Reading,
    selection: Selection,
    as_json: bool = JSON,
) -> None:
    """Show how a file would be read, what its events mean, and the command that trains on it."""
    from ncf_tf.cli.inspection import describe

    lines, facts = describe(files, reading, selection)
    if as_json:
        print_json(facts)
    else:
        typer.echo(plain("\n".join(lines)))


# Asking a run


def evaluate(
    run: RunFolder,
    reading: Reading,
    sampled: TestNegatives,
    data: Annotated[
        list[str], typer.Option(metavar="FILE", help="Events that the run has not learned from. Repeatable.")
    ],
    k: list[int] | None = CUTOFFS,
    baselines: Annotated[
        str, typer.Option(metavar="NAMES", help="With commas between, or 'all' that suit the log.")
    ] = "popularity",
    per_user: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each user's full metrics as a table.")
    ] = None,
    as_json: bool = JSON,
) -> None:
    """Score a saved run on other interactions, beside baselines."""
    reading.refuse(["items", "titles", "user_features"], "the run is scored with its own tables")
    check_output(per_user)
    model = ncf_tf.Recommender.load(run)
    from ncf_tf.comparison import beside_baselines

    log = reading.load(data, like=model.interactions)
    log_summary(log)
    test = log.given_test or log
    chosen = None if baselines == "all" else names(baselines)
    found, tables = beside_baselines(model, test, k or 10, chosen, sampled.negatives())
    if per_user:
        write_tables([tables["full"].reset_index()], per_user)
    (print_json if as_json else print_results)(found)


def recommend(
    run: RunFolder,
    filters: ListFilters,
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
    with_version: WithVersion = False,
) -> None:
    """Recommend items to users, or to a visitor with a history."""
    from ncf_tf.reading.loading import read_pairs

    if everyone == bool(user or history):
        raise SettingsError("Say whom to recommend to: --user or --history, or else --all.")
    if everyone and explain:
        raise SettingsError("--explain is for named users, not --all.")
    check_output(output)
    model = ncf_tf.Recommender.load(run)
    log = model.interactions
    note_unknown("--history", history or [], log)
    denied = deny_pairs and read_pairs(deny_pairs, log, filters.encoding)
    options: dict[str, Any] = filters.keywords(log) | {"deny_pairs": denied, "titles": titles}
    stamped = _stamp(model, with_version)
    if everyone:
        write_tables(map(stamped, track(model.recommend_all(k, **options), "Recommending")), output)
        return
    with untraced():
        lists = model.recommend(user or None, k, history=history, explain=explain, **options)
    show_lists(stamped(lists), log, output)


def _stamp(model: "ncf_tf.Recommender", with_version: bool) -> Callable[[Any], Any]:
    """What adds the model's version to a table, if that is asked for."""
    return lambda table: table.assign(model_version=model.facts.revision) if with_version else table


def similar(
    run: RunFolder,
    filters: ListFilters,
    item: Annotated[list[str] | None, typer.Option(metavar="ID", help="An item. Repeatable.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every item; as CSV if there is no --output.")] = False,
    together: Annotated[
        bool, typer.Option("--together", help="What is bought in the same basket, and not what is alike.")
    ] = False,
    k: K = 10,
    titles: Titles = False,
    output: Output = None,
    with_version: WithVersion = False,
) -> None:
    """List the items that are most like an item, or are bought together with it."""
    from ncf_tf.data import as_ids

    if every == bool(item):
        raise SettingsError("Say which items: --item, or else --all.")
    check_output(output)
    model = ncf_tf.Recommender.load(run)
    log = model.interactions
    options: dict[str, Any] = filters.keywords(log) | {"together": together, "titles": titles}
    stamped = _stamp(model, with_version)
    if every:
        write_tables(map(stamped, track(model.similar_all(k, **options), "Listing")), output)
        return
    items = as_ids(item, log.all_item_ids)
    if unknown := [asked for asked in items if asked not in log.all_item_ids]:
        raise DataError(
            f"The model does not know the item {unknown[0]!r}. Its ids look like {log.item_ids[0]!r}."
        )
    with untraced():
        show_lists(stamped(model.similar(items, k, **options)), log, output)


def embeddings(
    run: RunFolder,
    output: Annotated[Path, typer.Option(help="A .parquet, .jsonl or .csv file.", show_default=False)],
    users: Annotated[
        bool, typer.Option("--users", help="The users' vectors, in place of the items'.")
    ] = False,
    with_version: WithVersion = False,
) -> None:
    """Write vectors with their ids, for a vector database."""
    check_output(output)
    model = ncf_tf.Recommender.load(run)
    from ncf_tf.serving.tables import Embeddings

    found = Embeddings(model.scorer)
    write_tables(map(_stamp(model, with_version), found.tables(users)), output)
    typer.echo(
        f"{output}: {found.items.shape[1]} numbers for each {'user who has events' if users else 'item'}.\n"
        "For items that are alike, use the cosine of their vectors.\n"
        "For a user's items, use the dot product of the user's vector with theirs. "
        f"It finds {found.agreement():.0%} of the model's own top 10."
    )


# Changing a run


def export(run: RunFolder, publishing: Publishing, rules: StoredRules) -> None:
    """Publish a saved run as the next SavedModel version. Rules that are given are stored with it."""
    for version in publishing.run(run).export(**rules.keywords()).versions:
        typer.echo(version)


def update(
    run: RunFolder,
    reading: Reading,
    publishing: Publishing,
    rules: StoredRules,
    data: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="New events; known ones are skipped. Repeatable.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="By default a share of what training took.")
    ] = None,
    learning_rate: Annotated[float | None, typer.Option(help="By default the run's.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="By default the run's.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Make every check, and change nothing.")] = False,
    as_json: bool = JSON,
    config: Path | None = CONFIG,
) -> None:
    """Give a run new events or items, and publish it only if it is no worse. A refusal exits with 3."""
    if not (data or reading.items or reading.user_features):
        raise SettingsError("Give new events with --data, items with --items, or users with --user-features.")
    if not data:
        for_events = [field.name for field in fields(reading) if field.name not in FOR_TABLES | FOR_ANY_FILE]
        reading.refuse(for_events, "there is no --data")
    options = reading.keywords()
    try:
        result = publishing.run(run).update(
            one_or_all(data) if data else None,
            options.pop("items", None),
            options.pop("user_features", None),
            rules=rules.keywords(reading.encoding),
            reading=options,
            dry_run=dry_run,
            **given({"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}),
        )
    except RefusedError as refusal:
        if as_json:
            print_json(_update_result(refusal.checks, dry_run, refused=str(refusal)))
        else:
            print_checks(refusal.checks)
            typer.echo("The run and the live version are as they were.")
        raise
    except KeyboardInterrupt:
        logger.info("Stopped. The run is whole; repeat the command to update it.")
        raise
    if as_json:
        print_json(_update_result(result.checks, dry_run, published=result.versions, changed=result.changed))
        return
    _print_change(result)
    if not result.changed:
        typer.echo("There are no new events, items or rules, so nothing changed.")
    elif dry_run:
        typer.echo("This update would be published. It was a dry run, so nothing changed.")


def _update_result(checks: Any, dry_run: bool, **known: Any) -> dict[str, Any]:
    from ncf_tf.runs.gate import figures

    usual = {"published": [], "changed": False, "refused": None}
    return usual | known | {"dry_run": dry_run, "checks": figures(checks)["checks"]}


def rollback(run: RunFolder, publishing: Publishing) -> None:
    """Undo the last change of the model, and publish the earlier one. Rules, stock and erasures stay."""
    result = publishing.run(run).rollback()
    typer.echo("The run has its earlier model again, with today's rules, catalogue and erasures.")
    _print_change(result)


def forget(
    run: RunFolder,
    publishing: Publishing,
    user: Annotated[list[str], typer.Option(metavar="ID", help="A user. Repeatable.", show_default=False)],
) -> None:
    """Erase users from a run and from all its exports. If it is interrupted, run it again."""
    result = publishing.run(run).forget(user)
    _print_change(result)
    typer.echo(f"Erased from: {', '.join(map(str, [run, *result.cleaned]))}")
    typer.echo(
        "What remains: their influence on shared weights, until you retrain, and salted hashes of each id, "
        "which keep their old events out. Your logs, other runs and any other export folder are untouched; "
        "name such a folder with --export-dir."
    )


def _print_change(result: "ChangeResult") -> None:
    print_checks(result.checks)
    for version in result.versions:
        typer.echo(f"Export:  {version}")
