"""JSON Lines, or one JSON array of objects."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ncf_tf.common.errors import DataError
from ncf_tf.data.readers.files import File, open_text
from ncf_tf.data.readers.table import CHUNK_ROWS, SAMPLE_ROWS, Columns, Table, gather

# Numbers stay text, so that long ids keep every digit.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def open_records(file: File, encoding: str | None) -> Table:
    first = list(islice(_records(file, encoding), CHUNK_ROWS))
    header = list(dict.fromkeys(key for record in first for key in record))
    if not header:
        raise DataError(f"{file.name} is empty.")
    sample = [[record.get(key, "") for key in header] for record in first[:SAMPLE_ROWS]]

    def chunks(positions: Sequence[int]) -> Iterator[dict[int, list[str]]]:
        records = _records(file, encoding)
        while chunk := list(islice(records, CHUNK_ROWS)):
            yield {place: [record.get(header[place], "") for record in chunk] for place in positions}

    def read(positions: Sequence[int]) -> Columns:
        try:
            return gather(file.name, chunks(positions), positions)
        except UnicodeEncodeError as error:
            raise DataError(f"{file.name} holds half of a character, in {error.object!r}.") from None

    return Table(file.name, header, sample, read)


def _records(file: File, encoding: str | None) -> Iterator[dict[str, str]]:
    with open_text(file, encoding) as stream:
        for number, line in enumerate(stream, 1):
            if not line.strip():
                continue
            is_array = line.lstrip().startswith("[")
            try:
                value = _DECODER.decode(line + stream.read() if is_array else line.rstrip())
            except json.JSONDecodeError as error:
                raise DataError(
                    f"Line {number + error.lineno - 1} of {file.name} is not valid JSON ({error.msg}). "
                    "Write one whole object a line."
                ) from None
            for record in value if is_array else [value]:
                if not isinstance(record, dict):
                    raise DataError(f"Line {number} of {file.name} holds something other than JSON objects.")
                yield _flatten(record)


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = "" if value is None else str(value)
    return flat
