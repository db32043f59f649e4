"""The commands that make a run: `train` and `compare`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

import ncf_tf
from ncf_tf.backend import import_tensorflow
from ncf_tf.cli.options import (
    CONFIG,
    JSON,
    Learning,
    Publishing,
    Reading,
    Saving,
    StoredRules,
    Testing,
    TrainingData,
    names,
)
from ncf_tf.cli.output import log_summary, print_json, print_paths, print_results
from ncf_tf.errors import RefusedError, SettingsError
from ncf_tf.progress import logger

if TYPE_CHECKING:
    from ncf_tf.runs.training import Trained


@dataclass
class TrainOptions:
    """The groups of options that both commands take."""

    source: TrainingData
    reading: Reading
    learning: Learning
    testing: Testing
    saving: Saving
    publishing: Publishing
    rules: StoredRules
    as_json: bool = JSON


def train(
    *,
    model: Annotated[
        str,
        typer.Option(help="blend, gmf, mlp, neumf, dmf, history, a baseline such as ease, or module:Class."),
    ] = "neumf",
    options: TrainOptions,
    config: Path | None = CONFIG,
) -> None:
    """Read data, train a model, test it against baselines, save the run and export it."""
    _train([model], options)


def compare(
    options: TrainOptions,
    models: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Only these, with commas between.")
    ] = None,
    minutes: Annotated[
        float, typer.Option(min=0, help="The time for training. A stage that runs out ends with its epoch.")
    ] = 20,
    trials: Annotated[
        int, typer.Option(min=0, help="Tune the best model this many times. Needs Optuna.")
    ] = 0,
    config: Path | None = CONFIG,
) -> None:
    """Train every model on one split, then save and export the best on validation."""
    _train(names(models) if models else None, options, minutes=minutes, trials=trials)


def _train(models: Sequence[str] | None, options: TrainOptions, **budget: Any) -> None:
    """With no `models`, train all that there are. `budget` is for the `Experiment`."""
    source, learning, testing, saving = options.source, options.learning, options.testing, options.saving
    if saving.resume and not saving.out:
        raise SettingsError("--resume needs --out, the folder of the interrupted run.")
    log = options.reading.load(source.data or ["demo"], **source.keywords())
    log = source.core_of(log.for_papers() if learning.preset else log)
    log_summary(log)
    import_tensorflow()
    from ncf_tf.experiment import Experiment
    from ncf_tf.models import NETWORKS, Blend
    from ncf_tf.runs import training as job

    # The baselines take part anyway.
    models = models or [model.name for model in (*NETWORKS, Blend) if model.paper or not learning.preset]
    settings = learning.settings(k=testing.k and testing.k[0], allow_repeats=testing.allow_repeats or None)
    candidates = _recommenders(models, learning.preset, settings)
    split = testing.split or ("leave-one-out" if learning.preset and not log.given_test else None)
    divide = partial(ncf_tf.split, how=split, test_share=testing.test_share)
    experiment = Experiment(
        k=list(dict.fromkeys([candidates[0].training.k, *(testing.k or [])])),
        seeds=list(range(testing.seed, testing.seed + testing.seeds)),
        baselines=names(testing.baselines) if testing.baselines else None,
        negatives=testing.negatives(),
        **budget,
    )
    out = saving.out or _new_folder(candidates[0].model.name if len(candidates) == 1 else "compare")
    run = options.publishing.run(out)
    rules = options.rules.keywords(options.reading.encoding)
    try:
        trained = job.train(run, log, divide, candidates, experiment, rules, saving.resume, saving.overwrite)
    except KeyboardInterrupt:
        logger.info("To go on, repeat the command with: --resume --out %s", shlex.quote(str(out)))
        raise
    if trained:
        _report(trained, run, options.as_json)


def _report(trained: "Trained", run: "ncf_tf.Run", as_json: bool) -> None:
    """Print the results. If the model was refused, raise that, with the command that publishes it anyway."""
    version = trained.version if isinstance(trained.version, Path) else None
    if as_json:
        refused = None if version else str(trained.version)
        print_json(trained.metrics | {"run": trained.folder, "export": version, "refused": refused})
    else:
        print_results(trained.metrics)
        print_paths(trained.folder, version)
    if version:
        return
    words = ["ncf-tf", "export", str(trained.folder), "--force"]
    if run.export_dir:
        words += ["--export-dir", str(run.export_dir)]
    untouched = "" if trained.folder == run.folder else f"The run in {run.folder} is as it was. "
    raise RefusedError(f"{trained.version} {untouched}The new model is kept: {shlex.join(words)}")


def _recommenders(
    models: Sequence[str], preset: str | None, settings: dict[str, Any]
) -> list["ncf_tf.Recommender"]:
    """Each model takes the settings that it has a use for. One that none takes is an error."""
    from ncf_tf.models import model_class

    kinds = [model_class(name) for name in models]
    if settings.get("members"):
        members = [model_class(name)() if ":" in name else name for name in names(settings["members"])]
        settings = settings | {"members": members}
    all_losses = {loss for kind in kinds for loss in _losses(kind)}
    recommenders, known = [], set[str]()
    for kind in kinds:
        own = {key: value for key, value in settings.items() if key in kind.model_fields}
        # Models have different losses, so one that is given to several applies to those that have it.
        if own.get("loss") in all_losses - _losses(kind):
            del own["loss"]
        model = kind(**own)
        training = {key: value for key, value in settings.items() if key in model.training_settings}
        left_out = settings.keys() - own.keys() - training.keys()
        if left_out and len(kinds) > 1:
            logger.info("%s is trained without %s, which it does not have.", kind.name, ", ".join(left_out))
        idle = model.idle_settings(model.resolve(preset, training)[1]) if len(kinds) == 1 else {}
        if name := min(settings.keys() & idle.keys(), default=None):
            raise SettingsError(f"{name} would have no effect {idle[name]}.")
        recommenders.append(ncf_tf.Recommender(model, preset, **training))
        known.update(kind.model_fields, model.training_settings)
    if unknown := [key for key in settings if key not in known]:
        raise SettingsError(
            f"There is no setting {unknown[0]!r} for {' or '.join(models)}, only {', '.join(sorted(known))}."
        )
    return recommenders


def _losses(kind: type["ncf_tf.Model"]) -> set[str]:
    """The names that the model's `loss` may have."""
    return set(get_args(kind.model_fields["loss"].annotation)) if "loss" in kind.model_fields else set()


def _new_folder(name: str) -> Path:
    """An unused folder under runs/, named by the time."""
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(folder for folder in folders if not folder.exists())
