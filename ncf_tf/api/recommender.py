"""The public object: a model that is fitted, asked, saved and exported."""

from os import PathLike
from pathlib import Path
from typing import Self

from ncf_tf.fitting.estimator import Estimator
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
