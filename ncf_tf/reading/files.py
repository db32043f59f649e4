"""Find the file that a path stands for, and open it, compressed or not, as bytes or as text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from ncf_tf.arrays import rows_per_block
from ncf_tf.data.ids import abridged
from ncf_tf.errors import DataError

File = Path | zipfile.Path
MAX_LINE = 16_000_000
"""In characters."""
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TYPED_SUFFIXES = (".parquet", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
"""Of the tables that are not delimited text."""

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile)
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0e-\x1a]")
_TABLE_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}


def parts_of(path: Path) -> list[Path]:
    """The files that a glob matches, or a folder's numbered parts. Anything else is its own one part."""
    if not path.exists():
        return sorted(Path(found) for found in glob(str(path), recursive=True)) or [path]  # noqa: PTH207
    members = sorted(each for each in path.glob("[!._]*") if each.stat().st_size)
    names = {re.sub(r"[0-9a-f-]{32,}|[0-9]+", "0", member.name) for member in members}
    return members if len(names) == 1 and members[0].is_file() and members[0].suffix != ".parquet" else [path]


def locate(source: str | Path, preferred: Collection[str] = ()) -> File:
    """The table that a path stands for. In a folder or a zip archive, `preferred` names come first."""
    path = Path(source).expanduser()
    _refuse_managed(path)
    members: Sequence[File]
    if path.is_dir():
        members = [member for member in sorted(path.iterdir()) if not member.name.startswith((".", "_"))]
        are_parts = all(member.suffix == ".parquet" or "=" in member.name for member in members)
        if members and are_parts and not any(path.glob("*=*/**/*.csv*")):
            return path
        remedy = "Name one, or several with a glob or a repeated --data."
    elif path.suffix.lower() == ".zip":
        members, remedy = _archive_members(path), "Unpack it and name one of them."
    else:
        return path
    files = [member for member in members if member.is_file() and not member.name.startswith(".")]
    found = (
        [file for file in files if file.name in preferred]
        or [file for file in files if format_suffix(file) in (".csv", ".tsv", *TYPED_SUFFIXES)]
        or files
    )
    if not found:
        raise DataError(f"{path.name or path} holds no files of its own. A glob reaches further down.")
    if len(found) > 1:
        names = abridged([file.name for file in found], 5)
        raise DataError(f"{path.name or path} holds several files: {names}. {remedy}")
    return found[0]


def _refuse_managed(path: Path) -> None:
    """Such a table keeps the files of rows that have been deleted or changed since."""
    if not path.is_dir() and path.suffix != ".parquet":
        return
    for folder in (path, *path.absolute().parents):
        for kind, log in _TABLE_LOGS.items():
            if any(path.rglob(log) if folder == path else folder.glob(log)):
                raise DataError(
                    f"The files of the {kind} table in {folder.name} also hold deleted rows. Read it with "
                    "its own library, and pass the DataFrame to ncf_tf.load or save it as Parquet; see "
                    "docs/data.md."
                )


def _archive_members(path: Path) -> list[zipfile.Path]:
    with explained(path):
        archive = zipfile.ZipFile(path)
    if any(entry.flag_bits & 1 for entry in archive.infolist()):
        raise DataError(f"{path.name} is protected by a password. Unpack it first.")
    return [zipfile.Path(archive, name) for name in archive.namelist()]


def format_suffix(file: File) -> str:
    """The suffix that tells the format: `.csv` for `Orders.CSV.gz`."""
    return Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", file.name.lower())).suffix


def beside(file: File, name: str) -> File:
    """A file in the same folder, or in the same folder of the same archive."""
    folder: Any = file.parent
    return folder / name


@contextmanager
def explained(file: File, kind: str = "", *errors: type[Exception]) -> Iterator[None]:
    """Turn whatever stops a file from being read into one message. `errors` mean that it is no `kind`."""
    try:
        yield
    except DataError:
        raise
    except errors:
        raise DataError(f"{file.name} is not a whole {kind}. Copy or export it again.") from None
    except _DAMAGE as error:
        raise DataError(f"{file.name} is damaged or cut short ({error}). Copy or export it again.") from None
    except FileNotFoundError:
        raise DataError(f"There is no file {file}.") from None
    except OSError as error:
        raise DataError(f"{file.name} cannot be read: {error.strerror or error}.") from None


@contextmanager
def open_bytes(file: File) -> Iterator[io.BufferedReader]:
    """The first bytes tell how it is compressed, whatever its name."""
    with explained(file), file.open("rb") as raw:
        start = raw.read(8)
        raw.seek(0)
        unpack = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        stream: Any = unpack(raw) if unpack else raw
        with io.BufferedReader(stream) as buffered:
            yield buffered


@contextmanager
def open_text(file: File, encoding: str | None) -> Iterator[IO[str]]:
    """Open as the byte-order mark says, or else as `encoding`, or else as UTF-8."""
    with open_bytes(file) as stream:
        start = stream.peek(4096)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-32" if start.startswith(codecs.BOM_UTF32_LE) else "utf-16"
        elif start.startswith(codecs.BOM_UTF8):
            encoding = "utf-8-sig"
        encoding = encoding or "utf-8"
        try:
            if len(_CONTROL_CHARACTERS.findall(start.decode(encoding, "replace"))) > 1 + len(start) / 50:
                raise DataError(
                    f"{file.name} is a binary file, not CSV, JSON Lines, Parquet or Excel. "
                    "If it is UTF-16 text, say --encoding utf-16-le."
                )
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError:
            raise DataError(
                f"{file.name} is not {encoding.upper().removesuffix('-SIG')} text. Name its encoding, "
                "such as --encoding cp1252 (Excel on Windows) or --encoding latin-1."
            ) from None


def read_block(stream: IO[str]) -> str:
    """As many characters as are parsed at a time."""
    return stream.read(rows_per_block(cost=1))


def line_blocks(file: File, stream: IO[str]) -> Iterator[str]:
    """Blocks of whole lines."""
    while text := read_block(stream):
        rest = stream.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise DataError(
                f"{file.name} has a line of over {MAX_LINE:,} characters. Write one event a line."
            )
        yield text + rest
