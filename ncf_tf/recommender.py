"""The public object, which is fitted, asked, saved and exported; and `fuse`."""

from os import PathLike
from pathlib import Path
from typing import Any, Self

import keras

from ncf_tf.data import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.estimator import Estimator
from ncf_tf.models.given import GivenNetwork
from ncf_tf.models.ncf import GMF, MLP, NeuMF
from ncf_tf.models.neural import NeuralScorer
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs.run import Run, export


class Recommender(Estimator):
    """Fits a model, and then recommends, saves and exports.

    Args:
        model: A model's settings, such as `ncf_tf.NeuMF()` or `ncf_tf.EASE()`.
        preset: "paper" for the settings of the model's paper, where every rating counts as a like.
        **training: Such as `epochs`, `batch_size`, `learning_rate`, `k` and `allow_repeats`.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.GMF(factors=32), epochs=10).fit(train)
        >>> model.recommend(["u1"], k=5)
    """

    @classmethod
    def from_network(cls, network: keras.Model, train: Interactions, **training: Any) -> Self:
        """A recommender that scores with a trained Keras model, to be evaluated, asked and exported.

        Args:
            network: A functional model with the inputs of ours, such as `user` and `item`.
            train: The events that it was built for and trained on. They give its rows their ids.
            **training: Such as `allow_repeats`.

        Example:
            >>> model = ncf_tf.Recommender.from_network(keras.models.load_model("neumf.keras"), train)
        """
        if not isinstance(network, keras.Model):
            raise SettingsError(f"Pass a Keras model, as keras.models.load_model gives, not {network!r}.")
        return cls(GivenNetwork.of(network), **training).build(train)

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a run into `folder`.

        Args:
            folder: It must be new or empty, unless `overwrite` is given.
            overwrite: Replace the model of the run there. Its rules, catalogue and erasures stay.

        Example:
            >>> model.save("runs/shop")
        """
        Run(folder).save(self, overwrite)
        self.run_folder = Path(folder).resolve()

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Open a run. Only JSON, arrays and Parquet are read, so nothing in it is executed.

        The class of a model of your own must have been defined or imported already.

        Example:
            >>> ncf_tf.Recommender.load("runs/shop").recommend("C17")
        """
        return run_folder.read(Path(folder), cls)

    def export(self, base: str | PathLike[str], keep: int | None = None, force: bool = False) -> Path:
        """Publish the next SavedModel version under `base`, and return its folder.

        The version also keeps to the rules, catalogue and erasures of that folder, and of this model's run.

        Args:
            base: TensorFlow Serving's base path.
            keep: Remove all but this many of the newest versions of this data.
            force: Publish even if `base` serves other data, or this model is plainly unfit to replace
                the live one. Otherwise that raises `RefusedError`.

        Example:
            >>> model.export("saved_models/shop", keep=5)
        """
        version = export(self, Path(base), keep, force)
        self.export_folders = (*self.export_folders, Path(base).resolve())
        return version


def fuse(gmf: Recommender, mlp: Recommender, alpha: float = 0.5) -> Recommender:
    """Return a fitted NeuMF whose logit is alpha * GMF's + (1 - alpha) * the MLP's.

    Its `fit` fine-tunes, where another recommender's would start again.

    Args:
        gmf: A fitted GMF.
        mlp: An MLP that was fitted on the same users and items. The result takes its preset and
            settings.
        alpha: GMF's share, from 0 to 1.

    Example:
        >>> gmf = ncf_tf.Recommender(ncf_tf.GMF()).fit(train)
        >>> mlp = ncf_tf.Recommender(ncf_tf.MLP()).fit(train)
        >>> neumf = ncf_tf.fuse(gmf, mlp).fit(train, finetune_optimizer="sgd")
    """
    linear, deep = getattr(gmf, "model", None), getattr(mlp, "model", None)
    if type(linear) is not GMF or type(deep) is not MLP:
        raise SettingsError("fuse takes a fitted Recommender of a GMF, and then one of an MLP.")
    first, second = gmf.scorer, mlp.scorer
    assert isinstance(first, NeuralScorer) and isinstance(second, NeuralScorer)
    log = second.log
    if not (log.user_ids.equals(first.log.user_ids) and log.item_ids.equals(first.log.item_ids)):
        raise SettingsError("The GMF and the MLP have different users or items. Fit both on the same events.")
    if (features := first.chosen.get("features", False)) != second.chosen.get("features", False):
        raise SettingsError("Only one of the two reads features. Give both the same features=.")
    model = NeuMF(
        **deep.model_dump() | {"features": features},
        gmf_factors=linear.factors,
        learn_h=linear.learn_h,
        alpha=alpha,
    )
    neumf = Recommender(model, mlp.preset, **mlp.options)
    neumf.seed, neumf.shop = mlp.seed, mlp.shop
    neumf.scorer = neumf.start = model.fused(first, second, alpha, neumf.session())
    return neumf.under(gmf.shop)
