"""Writes that either happen whole or leave what was there."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ncf_tf.errors import RunError

PARTIAL, LOCK = ".partial-", ".lock"


def flush(path: Path) -> None:
    """Put a file, or a folder and all in it, on the disk, so that a rename never outlives its contents."""
    for each in [*path.rglob("*"), path]:
        _sync(each)


def _sync(path: Path) -> None:
    if os.name != "posix" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def rename(source: Path, target: Path) -> None:
    source.replace(target)
    _sync(target.parent)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into one clear error."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write in {folder}: {error.strerror or error}.") from error


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """Yield an unused path in `folder`, and remove whatever is there at the end."""
    path = folder / f"{PARTIAL}{uuid.uuid4().hex}"
    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            remove(path)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder to. It becomes `target` only if the block ends well."""
    with scratch(target.parent) as path:
        yield path
        flush(path)
        rename(path, target)


def write_text(target: Path, text: str) -> None:
    with replacing(target) as path:
        path.write_text(text, encoding="utf-8")


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def remove_partial(folder: Path) -> None:
    """Remove what killed writers left. The caller holds the folder's lock."""
    for path in folder.glob(f"{PARTIAL}*"):
        remove(path)


@contextmanager
def locked(folder: Path, seconds: float = 0) -> Iterator[None]:
    """Hold a folder for one writer, after waiting at most this long. A killed process frees it."""
    is_new, lock = not folder.exists(), FileLock(folder / LOCK, timeout=seconds)
    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise RunError(f"Another job is writing to {folder}. Try again when it has ended.") from None
    try:
        remove_partial(folder)
        yield
    finally:
        with suppress(OSError):
            if is_new and [path.name for path in folder.iterdir()] == [LOCK]:
                remove(folder)
        lock.release()


def discard(path: Path) -> None:
    """Remove a folder in one move, so that it is never seen half gone."""
    if path.exists():
        with scratch(path.parent) as doomed:
            rename(path, doomed)
