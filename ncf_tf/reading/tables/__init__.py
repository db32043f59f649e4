"""Open a file of any supported format as a Table. Readers know nothing of what the values mean."""

import re
from collections.abc import Collection
from glob import glob
from pathlib import Path

from ncf_tf.errors import DataError
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import workbooks
from ncf_tf.reading.tables.delimited import open_delimited
from ncf_tf.reading.tables.files import File, archive_members, format_suffix, open_bytes
from ncf_tf.reading.tables.frames import open_frame, open_parquet, open_sparse
from ncf_tf.reading.tables.records import open_records
from ncf_tf.reading.tables.table import Table

__all__ = ["TYPED_SUFFIXES", "File", "Table", "locate", "open_frame", "open_sparse", "open_table", "parts_of"]

TYPED_SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", *workbooks.SUFFIXES)


def parts_of(path: Path) -> list[Path]:
    """The files that a glob matches, or a folder's numbered parts. Anything else is its own one part."""
    if not path.exists():
        return sorted(Path(found) for found in glob(str(path), recursive=True)) or [path]  # noqa: PTH207
    members = sorted(each for each in path.glob("[!._]*") if each.stat().st_size)
    names = {re.sub(r"[0-9a-f-]{32,}|[0-9]+", "0", member.name) for member in members}
    return members if len(names) == 1 and members[0].is_file() and members[0].suffix != ".parquet" else [path]


def _refuse_managed(path: Path) -> None:
    """Such a table keeps the files of rows that have been deleted or changed since."""
    marks = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}
    for folder in (path, *path.absolute().parents) if path.is_dir() or path.suffix == ".parquet" else ():
        for kind in (
            kind for kind, mark in marks.items() if any(folder.glob("**/" * (folder == path) + mark))
        ):
            raise DataError(
                f"The files of the {kind} table in {folder.name} also hold deleted rows. Read it with its "
                "own library, and pass the DataFrame to ncf_tf.load or save it as Parquet; see docs/data.md."
            )


def locate(path: Path, preferred: Collection[str] = ()) -> File:
    """The table that a path stands for. In a folder or a zip archive, `preferred` names come first."""
    members: list[File]
    _refuse_managed(path)
    if path.is_dir():
        members = [member for member in sorted(path.iterdir()) if not member.name.startswith((".", "_"))]
        are_parts = all(member.suffix == ".parquet" or "=" in member.name for member in members)
        if members and are_parts and not any(path.glob("*=*/**/*.csv*")):
            return path
        members = [member for member in members if member.is_file()]
    elif path.suffix.lower() == ".zip":
        members = list(archive_members(path))
    else:
        return path
    found = (
        [member for member in members if member.name in preferred]
        or [member for member in members if format_suffix(member) in (".csv", ".tsv", *TYPED_SUFFIXES)]
        or members
    )
    if not found:
        raise DataError(f"{path.name or path} holds no files of its own. A glob reaches further down.")
    if len(found) > 1:
        names = ", ".join(member.name for member in found[:5]) + ", ..." * (len(found) > 5)
        remedy = (
            "Name one, or several with a glob or a repeated --data."
            if path.is_dir()
            else "Unpack it and name one of them."
        )
        raise DataError(f"{path.name or path} holds several files: {names}. {remedy}")
    return found[0]


def open_table(file: File, options: ReadOptions, wanted: Collection[str] = ()) -> Table:
    """`wanted` holds column names that help to find the header."""
    if file.is_dir():
        return open_parquet(file)
    with open_bytes(file) as stream:
        start = stream.read(8)
    suffix = format_suffix(file)
    if not start:
        raise DataError(f"{file.name} is empty.")
    if start.startswith(b"PAR1\x15") or suffix == ".parquet":
        return open_parquet(file)
    if suffix == ".npz":
        return open_sparse(file)
    # Many systems export plain text under the name .xls.
    if suffix in workbooks.SUFFIXES and start.startswith((b"PK", b"\xd0\xcf")):
        return workbooks.open_workbook(file, wanted, matrix=options.layout == "matrix")
    if start.startswith(b'{"') or suffix in (".jsonl", ".ndjson", ".json"):
        return open_records(file, options.encoding)
    return open_delimited(file, options, wanted)
