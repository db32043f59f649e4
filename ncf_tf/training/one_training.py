"""Shows a job's stages to a user's Keras callbacks as one call of `fit`."""

from collections.abc import Sequence
from typing import Any

import keras
from keras.callbacks import ModelCheckpoint

from ncf_tf.training.loop import StageCallback

PER_STAGE = (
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
        self.for_stages = [*(each for each in callbacks if isinstance(each, StageCallback)), self]
        """What to give each stage. Our own callbacks know about stages."""
        self._callbacks = [each for each in callbacks if not isinstance(each, StageCallback)]
        self._per_stage = [each for each in self._callbacks if isinstance(each, PER_STAGE)]
        self._whole = [each for each in self._callbacks if not isinstance(each, PER_STAGE)]
        self._savers = [each for each in self._callbacks if isinstance(each, ModelCheckpoint)]
        self._network: keras.Model | None = None
        self._earlier_epochs, self._latest_logs = 0, dict[str, Any]()

    def on_train_begin(self, logs: Any = None) -> None:
        beginning = self._per_stage if self._network else self._callbacks
        self._show(self.model)
        for callback in self._callbacks:
            callback.set_params(self.params | {"epochs": self._number(callback, self.params["epochs"])})
        self._call(beginning, "on_train_begin", {})

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._call(self._callbacks, "on_epoch_begin", {}, epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._call(self._callbacks, "on_train_batch_begin", {}, batch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._call(self._callbacks, "on_train_batch_end", logs, batch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # With no score to go by, as in a continuation, ModelCheckpoint would overwrite the best weights.
        judges = [*(each for each in self._savers if each.save_best_only), *self._per_stage]
        blind = [
            each for each in judges if getattr(each, "monitor", "")[:4] == "val_" and "val_loss" not in logs
        ]
        self._call([each for each in self._callbacks if each not in blind], "on_epoch_end", logs, epoch)
        self._latest_logs |= logs

    def on_train_end(self, logs: Any = None) -> None:
        self._call(self._per_stage, "on_train_end", {})
        self._earlier_epochs += len(self.progress.records)

    def end(self, network: keras.Model | None) -> None:
        """Call this after the last stage, with the network that has come of them all."""
        if self._network is None:
            return
        if network is not None and network is not self._network:
            # It was fused, and a checkpoint would otherwise be left with one of its halves.
            self._show(network)
            self._call(self._savers, "on_epoch_end", self._latest_logs, -1)
        self._call(self._whole, "on_train_end", self._latest_logs)

    def _show(self, network: keras.Model) -> None:
        if self._network and self._network.name != network.name:
            for saver in self._savers:
                saver.best = None  # That was another network's.
        self._network = network
        for callback in self._callbacks:
            callback.set_model(network)

    def _number(self, callback: keras.callbacks.Callback, epoch: int) -> int:
        return epoch if callback in self._per_stage else self._earlier_epochs + epoch

    def _call(self, callbacks: Sequence[Any], hook: str, logs: dict[str, Any], *number: int) -> None:
        logs["stage"] = self.progress.stage
        for callback in callbacks:
            own = [self._number(callback, *number)] if "epoch" in hook else number
            # Keras's TensorBoard takes every entry for a number.
            wants_numbers = isinstance(callback, keras.callbacks.TensorBoard)
            getattr(callback, hook)(
                *own, {k: logs[k] for k in logs if k != "stage"} if wants_numbers else logs
            )
