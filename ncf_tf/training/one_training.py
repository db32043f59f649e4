"""Shows a job's stages to a user's Keras callbacks as one call of `fit`."""

from collections.abc import Sequence
from typing import Any

import keras

from ncf_tf.training.loop import StageCallback

PER_STAGE = (
    StageCallback,
    keras.callbacks.BackupAndRestore,
    keras.callbacks.EarlyStopping,
    keras.callbacks.LearningRateScheduler,
    keras.callbacks.ReduceLROnPlateau,
)
"""These steer one network and its optimiser, and each stage has its own. So they begin anew with each."""


class OneTraining(StageCallback):
    """Begins `callbacks` once, numbers the epochs on through the stages, and adds `stage` to their logs."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        self.per_stage = [*(each for each in callbacks if isinstance(each, PER_STAGE)), self]
        """What to give each stage."""
        self._callbacks = [each for each in callbacks if not isinstance(each, PER_STAGE)]
        self._has_begun, self._epochs, self._logs = False, 0, dict[str, Any]()

    def on_train_begin(self, logs: Any = None) -> None:
        for callback in self._callbacks:
            callback.set_model(self.model)
            callback.set_params(self.params | {"epochs": self._epochs + self.params["epochs"]})
        if not self._has_begun:
            self._has_begun = True
            self._call("on_train_begin", {})

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._call("on_epoch_begin", {}, self._epochs + epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._call("on_train_batch_begin", {}, batch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._call("on_train_batch_end", logs, batch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._call("on_epoch_end", logs, self._epochs + epoch)
        self._logs = logs

    def on_train_end(self, logs: Any = None) -> None:
        self._epochs += len(self.progress.records)

    def end(self) -> None:
        """Call this after the last stage."""
        if self._has_begun:
            self._call("on_train_end", self._logs)

    def _call(self, hook: str, logs: dict[str, Any], *number: int) -> None:
        for callback in self._callbacks:
            # With no score to go by, as in a continuation, ModelCheckpoint would overwrite the best weights.
            is_blind = getattr(callback, "save_best_only", False) and callback.monitor not in logs
            # Keras's TensorBoard takes every entry for a number.
            stage = (
                {} if isinstance(callback, keras.callbacks.TensorBoard) else {"stage": self.progress.stage}
            )
            if not (is_blind and hook == "on_epoch_end"):
                getattr(callback, hook)(*number, logs | stage)
