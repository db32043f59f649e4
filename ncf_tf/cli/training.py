"""The commands that train."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from ncf_tf.cli import printing
from ncf_tf.cli.config import Config
from ncf_tf.cli.options import Learning, Publishing, Reading, Run, Saving, Source, Testing, given, names
from ncf_tf.cli.rules import StoredRules
from ncf_tf.common.backend import import_tensorflow
from ncf_tf.common.errors import RefusedError, SettingsError
from ncf_tf.common.progress import logger

if TYPE_CHECKING:
    from ncf_tf.api.recommender import Recommender
    from ncf_tf.data import Interactions
    from ncf_tf.models import Model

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
        str | None, typer.Option(metavar="FILE", help="New events. Those already known are skipped.")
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
    import_tensorflow()
    from ncf_tf.jobs import update as job

    def read(known: "Interactions") -> "Interactions":
        log = replace(reading, items=None).load(str(data), like=known)
        printing.data_summary(log.summary())
        return log

    asked = {
        "continuation": epochs,
        "epochs": epochs,
        "learning_rate": learning_rate,
        "batch_size": batch_size,
    }
    try:
        outcome = job.update(
            run,
            read if data else None,
            publishing.target(),
            given(asked),
            reading.load_catalogue if reading.items else None,
            rules.changes(reading.encoding),
        )
    except KeyboardInterrupt:
        logger.info("Stopped. The run is whole; repeat the command to update it.")
        raise
    typer.echo(printing.plain(outcome.text))
    if not outcome.passed:
        typer.echo("Not published. The run and the live version are as they were.")
        typer.echo("If these events are right, include them in the next extract, or repeat with --force.")
        raise typer.Exit(REJECTED)
    if outcome.version:
        typer.echo(f"Export:  {outcome.version}")


def rollback(run: Run, publishing: Publishing) -> None:
    """Undo the last update, and publish the earlier model as the next version."""
    import_tensorflow()
    from ncf_tf.jobs import rollback as job

    extract, version = job.rollback(run, publishing.target())
    typer.echo(f"The run is as it was before its update with {printing.plain(extract)}.")
    typer.echo(f"Export:  {version}")


def forget(
    run: Run,
    publishing: Publishing,
    user: Annotated[list[str], typer.Option(metavar="ID", help="A user. Repeatable.", show_default=False)],
) -> None:
    """Erase users from a run and from its exports. If it is interrupted, run it again."""
    import_tensorflow()
    from ncf_tf.jobs import forget as job

    outcome = job.forget(run, user, publishing.target())
    typer.echo(f"Users erased from {run}, with their events and vectors: {outcome.users}.")
    for version in outcome.published:
        typer.echo(f"Export:  {version}")
    for version in outcome.removed:
        typer.echo(f"Removed: {version}")
    typer.echo(
        "What remains: their influence on shared weights, until you retrain, and a salted hash of each id, "
        "which keeps their old events out. Your logs, other runs and copies of exports are untouched."
    )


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
    log = reading.load(source.data, test=source.test_data, **least)
    log = log.for_papers() if learning.preset else log
    printing.data_summary(log.summary())
    import_tensorflow()
    from ncf_tf.jobs import train as job
    from ncf_tf.jobs.experiment import Plan
    from ncf_tf.jobs.workspace import Destination
    from ncf_tf.models import NETWORKS, Blend

    # The counted models take part anyway, as baselines.
    models = models or [model.name for model in (*NETWORKS, Blend) if model.paper or not learning.preset]
    settings = {"k": (testing.k or [10])[0], "allow_repeats": testing.allow_repeats} | learning.settings()
    candidates = [_recommender(name, learning.preset, settings, len(models) > 1) for name in models]
    split = testing.split or ("leave-one-out" if learning.preset and not log.given_test else None)
    plan = Plan(
        k=list(dict.fromkeys([candidates[0].training.k, *(testing.k or [])])),
        seeds=list(range(testing.seed, testing.seed + testing.seeds)),
        baselines=names(testing.baselines) if testing.baselines else None,
        **budget,
    )
    out = saving.out or _new_folder(candidates[0].model.name if len(candidates) == 1 else "compare")
    destination = Destination(out, saving.resume, saving.overwrite)
    try:
        outcome = job.train(
            log, split, candidates, plan, destination, publishing.target(), rules.changes(reading.encoding)
        )
    except KeyboardInterrupt:
        logger.info("To go on, repeat the command with: --resume --out %s", shlex.quote(str(out)))
        raise
    if outcome:
        printing.results(outcome.metrics)
        if isinstance(outcome.version, Path):
            printing.places(out, outcome.version)
            return
        printing.places(out, None)
        command = f"ncf-tf export {shlex.quote(str(out))} --force"
        raise RefusedError(f"{outcome.version} The run is kept, so this is enough: {command}")


def _recommender(
    name: str, preset: str | None, settings: dict[str, Any], among_others: bool
) -> "Recommender":
    from ncf_tf.api.recommender import Recommender
    from ncf_tf.models import MODELS, model_class
    from ncf_tf.training.settings import Training

    kind = model_class(name)
    fields = dict(kind.model_fields)
    # Models have different losses, so one that is given to several applies to those that have it.
    losses = {loss for other in MODELS.values() for loss in _losses(other)} - _losses(kind)
    if among_others and settings.get("loss") in losses:
        fields.pop("loss", None)
    of_others = {key for model in MODELS.values() for key in model.model_fields}
    of_others -= {*fields, *Training.model_fields}
    for key in of_others & set(settings):
        logger.info("%s has no %s=%s, so that setting does not apply to it.", name, key, settings[key])
    for key in set(settings) - of_others - set(fields) - set(Training.model_fields):
        raise SettingsError(
            f"There is no setting {key!r}; {name} has {', '.join([*fields, *Training.model_fields])}."
        )
    if settings.get("members"):
        members = [model_class(one)() if ":" in one else one.lower() for one in names(settings["members"])]
        settings = settings | {"members": members}
    model = kind(**{key: value for key, value in settings.items() if key in fields})
    return Recommender(model, preset, **{k: v for k, v in settings.items() if k in Training.model_fields})


def _losses(kind: type["Model"]) -> set[str]:
    return set(get_args(kind.model_fields["loss"].annotation)) if "loss" in kind.model_fields else set()


def _new_folder(name: str) -> Path:
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(folder for folder in folders if not folder.exists())
