"""A stage's whole state after an epoch, in one file."""

import json
import time
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ncf_tf.errors import RunError
from ncf_tf.files import replacing

# Saving may take a twentieth of the time.
WORK_PER_SAVE = 20


class Checkpoint(NamedTuple):
    progress: dict[str, Any]
    arrays: Mapping[str, np.ndarray]


class Checkpoints:
    def __init__(self, folder: Path, writes: bool = True, reads: bool = True) -> None:
        self.folder, self._writes, self._reads = folder, writes, reads
        self._next_save = 0.0

    def load(self, key: str) -> Checkpoint | None:
        path = self.folder / f"{key}.npz"
        if not (self._reads and path.exists()):
            return None
        try:
            with np.load(path, allow_pickle=False) as archive:
                arrays = dict(archive)
            return Checkpoint(json.loads(str(arrays.pop("progress"))), arrays)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise RunError(f"The checkpoint {path} is damaged. Delete it to repeat that stage.") from error

    def save(self, key: str, make: Callable[[], Checkpoint], always: bool) -> None:
        started = time.monotonic()
        if not self._writes or (started < self._next_save and not always):
            return
        progress, arrays = make()
        with replacing(self.folder / f"{key}.npz") as path, path.open("wb") as file:
            np.savez(file, progress=json.dumps(progress), allow_pickle=False, **arrays)
        self._next_save = started + (time.monotonic() - started) * WORK_PER_SAVE
