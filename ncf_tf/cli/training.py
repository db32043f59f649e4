"""The commands that train."""

import math
import shlex
from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ncf_tf.cli import printing
from ncf_tf.cli.options import Learning, Publishing, Reading, Saving, Source, Testing
from ncf_tf.errors import SettingsError
from ncf_tf.progress import log as notes
from ncf_tf.quiet import import_tensorflow

if TYPE_CHECKING:
    from ncf_tf.recommender import Recommender


def train(
    source: Source,
    reading: Reading,
    learning: Learning,
    testing: Testing,
    saving: Saving,
    publishing: Publishing,
    model: Annotated[str, typer.Option(help="gmf, mlp, neumf or dmf.")] = "neumf",
) -> None:
    """Read data, train a model, test it against baselines, save the run and export it."""
    _run([model], math.inf, source, reading, learning, testing, saving, publishing)


def _run(
    models: Sequence[str],
    minutes: float,
    source: Source,
    reading: Reading,
    learning: Learning,
    testing: Testing,
    saving: Saving,
    publishing: Publishing,
) -> None:
    if saving.resume and not saving.out:
        raise SettingsError("--resume needs --out, the folder of the interrupted run.")
    least = {"min_user_events": source.min_user_events, "min_item_events": source.min_item_events}
    log = reading.load(source.data, test=source.test_data, **least)
    printing.data_summary(log.summary())
    import_tensorflow()
    from ncf_tf.jobs import train as job
    from ncf_tf.jobs.workspace import Destination

    settings = {"k": testing.k, "allow_repeats": testing.allow_repeats} | learning.settings()
    candidates = [_recommender(name, learning.preset, settings) for name in models]
    plan = job.Plan(
        split=testing.split or ("leave-one-out" if learning.preset and not log.given_test else None),
        seed=testing.seed,
        baselines=names(testing.baselines) if testing.baselines else None,
        minutes=minutes,
        reading=reading.options(),
    )
    out = saving.out or _new_folder(candidates[0].model.name if len(candidates) == 1 else "compare")
    destination = Destination(out, publishing.base, saving.resume, saving.overwrite, publishing.keep)
    try:
        outcome = job.train(log, candidates, plan, destination)
    except KeyboardInterrupt:
        notes.info("To go on, repeat the command with: --resume --out %s", shlex.quote(str(out)))
        raise
    if outcome:
        printing.results(outcome.metrics)
        printing.places(out, outcome.version)


def names(text: str) -> list[str]:
    return list(dict.fromkeys(text.lower().replace(",", " ").split()))


def _recommender(name: str, preset: str | None, settings: dict[str, Any]) -> "Recommender":
    from ncf_tf.models import MODELS, model_named
    from ncf_tf.recommender import Recommender
    from ncf_tf.training.settings import Training

    fields = type(model_named(name)).model_fields
    of_others = {key for model in MODELS.values() for key in model.model_fields} - set(fields)
    for key in of_others & set(settings):
        notes.info("%s has no %s, so that setting does not apply to it.", name, key)
    for key in set(settings) - of_others - set(fields) - set(Training.model_fields):
        raise SettingsError(
            f"There is no setting {key!r}; {name} has {', '.join([*fields, *Training.model_fields])}."
        )
    model = model_named(name, **{key: value for key, value in settings.items() if key in fields})
    return Recommender(model, preset, **{k: v for k, v in settings.items() if k in Training.model_fields})


def _new_folder(name: str) -> Path:
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(folder for folder in folders if not folder.exists())
