"""Open a file, compressed or not, as bytes or as text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from ncf_tf.errors import DataError

File = Path | zipfile.Path
BLOCK, MAX_LINE = 4_000_000, 16_000_000
"""In characters: how much is parsed at a time, and the longest line."""

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile)
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0e-\x1a]")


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


def line_blocks(file: File, stream: IO[str]) -> Iterator[str]:
    """Blocks of whole lines."""
    while text := stream.read(BLOCK):
        if len(rest := stream.readline(MAX_LINE)) == MAX_LINE:
            raise DataError(
                f"{file.name} has a line of over {MAX_LINE:,} characters. Write one event a line."
            )
        yield text + rest


def archive_members(path: Path) -> list[zipfile.Path]:
    """The files of a zip archive, without those that archivers add."""
    with explained(path):
        archive = zipfile.ZipFile(path)
    if any(entry.flag_bits & 1 for entry in archive.infolist()):
        raise DataError(f"{path.name} is protected by a password. Unpack it first.")
    members = [zipfile.Path(archive, name) for name in archive.namelist()]
    return [member for member in members if member.is_file() and not member.name.startswith(".")]
