"""Where a run publishes. The record holds no absolute path, and is of no use to a copy of the run."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncf_tf.common import files
from ncf_tf.common.errors import RunError
from ncf_tf.runs import folder as run_folder

ADOPTED = "export.json"
"""Holds the record of a run that was not given its export folder by training."""

Record = Mapping[str, Any]


def record(folder: Path, base: Path) -> Record:
    """The way from the run to `base`, a digest of the way back, and the inode, which a rename keeps."""
    folder, base = folder.resolve(), base.resolve()
    if base.drive != folder.drive:
        return {}
    back = hashlib.sha256(os.fsencode(os.path.relpath(folder, base))).hexdigest()
    return {
        "way": Path(os.path.relpath(base, folder)).as_posix(),
        "back": back,
        "inode": folder.stat().st_ino,
    }


def records(folder: Path) -> list[Record]:
    """Those of the run in `folder`, if there is one. They can be read even if its weights are damaged."""
    found = []
    with suppress(OSError, ValueError):
        found.append(json.loads((folder / ADOPTED).read_bytes()))
    found.append(run_folder.metadata(folder).get("export"))
    return [each for each in found if isinstance(each, dict) and each]


def find(folder: Path, known: Sequence[Record] | None = None) -> Path | None:
    """The first export folder that the run still has a claim on. A copy has none on the original's."""
    for each in (each for each in known or records(folder) if "way" in each):
        base = (folder.resolve() / each["way"]).resolve()
        now = record(folder, base)
        same_way, same_folder = (
            bool(now.get(key)) and now[key] == each.get(key) for key in ("back", "inode")
        )
        # Any two will do: the export folder may be gone, the run renamed, or the two copied together.
        if same_way + same_folder + base.is_dir() >= 2:
            return base
    return None


def is_displaced(folder: Path) -> bool:
    """Whether the run was copied, or moved away from its export folder."""
    known = records(folder)
    strayed = any("way" in each or each.get("inode") != folder.stat().st_ino for each in known)
    return strayed and not find(folder, known)


def mark_original(folder: Path) -> None:
    """Let a run that has no export folder yet be told from its copies."""
    if not records(folder):
        files.write_text(folder / ADOPTED, json.dumps({"inode": folder.stat().st_ino}))


def adopt(folder: Path, base: Path) -> None:
    with suppress(RunError):  # A run that cannot be written to can still be exported.
        files.write_text(folder / ADOPTED, json.dumps(record(folder, base)))
