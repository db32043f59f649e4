"""The commands that train."""

import shlex
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from ncf_tf.backend import import_tensorflow
from ncf_tf.cli import printing
from ncf_tf.cli.config import Config
from ncf_tf.cli.options import (
    Learning,
    Publishing,
    Reading,
    Run,
    Saving,
    Source,
    Testing,
    given,
    names,
    one_or_all,
)
from ncf_tf.cli.rules import StoredRules
from ncf_tf.errors import RefusedError, SettingsError
from ncf_tf.progress import logger

if TYPE_CHECKING:
    from ncf_tf.models import Model
    from ncf_tf.recommender import Recommender
    from ncf_tf.runs.run import Outcome

REJECTED = 3


def train(
    source: Source,
    reading: Reading,
    learning: Learning,
    testing: Testing,
    saving: Saving,
    publishing: Publishing,
    rules: StoredRules,
    model: Annotated[
        str,
        typer.Option(help="blend, gmf, mlp, neumf, dmf, history, a baseline such as ease, or module:Class."),
    ] = "neumf",
    config: Config = None,
) -> None:
    """Read data, train a model, test it against baselines, save the run and export it."""
    _run([model], source, reading, learning, testing, saving, publishing, rules)


def compare(
    source: Source,
    reading: Reading,
    learning: Learning,
    testing: Testing,
    saving: Saving,
    publishing: Publishing,
    rules: StoredRules,
    models: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Only these, with commas between.")
    ] = None,
    minutes: Annotated[
        float, typer.Option(min=0, help="The time for training. A stage that runs out ends with its epoch.")
    ] = 20,
    trials: Annotated[
        int, typer.Option(min=0, help="Tune the best model this many times. Needs Optuna.")
    ] = 0,
    config: Config = None,
) -> None:
    """Train every model on one split, then save and export the best on validation."""
    chosen = names(models) if models else None
    _run(
        chosen, source, reading, learning, testing, saving, publishing, rules, minutes=minutes, trials=trials
    )


def update(
    run: Run,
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
    config: Config = None,
) -> None:
    """Give a run new events or items, and publish it only if it is no worse. A refusal exits with 3."""
    if not (data or reading.items):
        raise SettingsError("Give new events with --data, or new and changed items with --items.")
    if not data:
        for_items = (
            "items",
            "items_id_col",
            "items_encoding",
            "kind",
            "item_col",
            "encoding",
            "quotes",
            "decimal",
            "day_first",
        )
        reading.refuse([f.name for f in fields(reading) if f.name not in for_items], "there is no --data")
    options, writer = reading.keywords(), publishing.run(run)
    try:
        outcome = writer.update(
            one_or_all(data) if data else None,
            options.pop("items", None),
            rules=rules.keywords(reading.encoding),
            reading=options,
            **given({"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}),
        )
    except RefusedError as refusal:
        printing.checks(refusal.checks)
        typer.echo("The run and the live version are as they were.")
        raise
    except KeyboardInterrupt:
        logger.info("Stopped. The run is whole; repeat the command to update it.")
        raise
    if not outcome.versions:
        typer.echo("There are no new events, items or rules, so nothing changed.")
    _show(outcome)


def rollback(run: Run, publishing: Publishing) -> None:
    """Undo the last change of the model, and publish the earlier one. Rules, stock and erasures stay."""
    outcome = publishing.run(run).rollback()
    typer.echo("The run has its earlier model again, with today's rules, catalogue and erasures.")
    _show(outcome)


def forget(
    run: Run,
    publishing: Publishing,
    user: Annotated[list[str], typer.Option(metavar="ID", help="A user. Repeatable.", show_default=False)],
) -> None:
    """Erase users from a run and from all its exports. If it is interrupted, run it again."""
    outcome = publishing.run(run).forget(user)
    _show(outcome)
    typer.echo(f"Erased from: {', '.join(map(str, [run, *outcome.cleaned]))}")
    typer.echo(
        "What remains: their influence on shared weights, until you retrain, and salted hashes of each id, "
        "which keep their old events out. Your logs, other runs and any other export folder are untouched; "
        "name such a folder with --export-dir."
    )


def _show(outcome: "Outcome") -> None:
    printing.checks(outcome.checks)
    for version in outcome.versions:
        typer.echo(f"Export:  {version}")


def _run(
    models: Sequence[str] | None,
    source: Source,
    reading: Reading,
    learning: Learning,
    testing: Testing,
    saving: Saving,
    publishing: Publishing,
    rules: StoredRules,
    **budget: Any,
) -> None:
    if saving.resume and not saving.out:
        raise SettingsError("--resume needs --out, the folder of the interrupted run.")
    least = {"min_user_events": source.min_user_events, "min_item_events": source.min_item_events}
    log = reading.load(source.data or ["demo"], test=source.test_data, **least)
    log = log.for_papers() if learning.preset else log
    printing.data_summary(log)
    import_tensorflow()
    from ncf_tf.experiment import Plan
    from ncf_tf.models import NETWORKS
    from ncf_tf.models.blend import Blend
    from ncf_tf.runs import training as job

    # The counted models take part anyway, as baselines.
    models = models or [model.name for model in (*NETWORKS, Blend) if model.paper or not learning.preset]
    settings = learning.settings(k=testing.k and testing.k[0], allow_repeats=testing.allow_repeats or None)
    candidates = _recommenders(models, learning.preset, settings)
    split = testing.split or ("leave-one-out" if learning.preset and not log.given_test else None)
    plan = Plan(
        k=list(dict.fromkeys([candidates[0].training.k, *(testing.k or [])])),
        seeds=list(range(testing.seed, testing.seed + testing.seeds)),
        baselines=names(testing.baselines) if testing.baselines else None,
        **budget,
    )
    out = saving.out or _new_folder(candidates[0].model.name if len(candidates) == 1 else "compare")
    writer, asked = publishing.run(out), rules.keywords(reading.encoding)
    try:
        outcome = job.train(writer, log, split, candidates, plan, asked, saving.resume, saving.overwrite)
    except KeyboardInterrupt:
        logger.info("To go on, repeat the command with: --resume --out %s", shlex.quote(str(out)))
        raise
    if outcome:
        printing.results(outcome.metrics)
        if isinstance(outcome.version, Path):
            printing.places(out, outcome.version)
            return
        printing.places(outcome.folder, None)
        words = ["ncf-tf", "export", outcome.folder, "--force"]
        words += ["--export-dir", publishing.export_dir] * bool(publishing.export_dir)
        kept = "" if outcome.folder == out else f"The run in {out} is as it was. "
        raise RefusedError(f"{outcome.version} {kept}The new model is kept: {shlex.join(map(str, words))}")


def _recommenders(models: Sequence[str], preset: str | None, settings: dict[str, Any]) -> list["Recommender"]:
    """Each model takes the settings that it has a use for. One that none takes is an error."""
    from ncf_tf.models import model_class
    from ncf_tf.recommender import Recommender

    kinds, found, unused = [model_class(name) for name in models], [], dict(settings)
    if settings.get("members"):
        members = [model_class(one)() if ":" in one else one.lower() for one in names(settings["members"])]
        settings = settings | {"members": members}
    for kind in kinds:
        own = {key: value for key, value in settings.items() if key in kind.model_fields}
        # Models have different losses, so one that is given to several applies to those that have it.
        if own.get("loss") in set().union(*map(_losses, kinds)) - _losses(kind):
            del own["loss"]
        model = kind(**own)
        training = {key: value for key, value in settings.items() if key in model.training_settings}
        if len(kinds) > 1 and (idle := settings.keys() - own.keys() - training.keys()):
            logger.info("%s is trained without %s, which it does not have.", kind.name, ", ".join(idle))
        unused = {key: value for key, value in unused.items() if key not in own | training}
        found.append(Recommender(model, preset, **training))
    for key in unused:
        known = {
            name for each in found for name in (*type(each.model).model_fields, *each.model.training_settings)
        }
        raise SettingsError(
            f"There is no setting {key!r} for {' or '.join(models)}, only {', '.join(sorted(known))}."
        )
    return found


def _losses(kind: type["Model"]) -> set[str]:
    return set(get_args(kind.model_fields["loss"].annotation)) if "loss" in kind.model_fields else set()


def _new_folder(name: str) -> Path:
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(folder for folder in folders if not folder.exists())
