"""JSON Lines, or one JSON array of objects."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ncf_tf.errors import DataError
from ncf_tf.reading.tables.files import BLOCK, MAX_LINE, File, open_text
from ncf_tf.reading.tables.table import SAMPLE_ROWS, Table, check_size, gather

# Numbers stay text, so that long ids keep every digit.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")
_CHUNK_ROWS = 100_000


def open_records(file: File, encoding: str | None) -> Table:
    first = list(islice(_records(file, encoding), _CHUNK_ROWS))
    header = list(dict.fromkeys(key for record in first for key in record))
    check_size(file.name, 0, len(header))
    if not header:
        raise DataError(f"{file.name} is empty, or holds no JSON objects.")
    sample = [[record.get(key, "") for key in header] for record in first[:SAMPLE_ROWS]]

    def chunks(positions: Sequence[int]) -> Iterator[dict[int, list[str]]]:
        records = _records(file, encoding)
        while chunk := list(islice(records, _CHUNK_ROWS)):
            yield {place: [record.get(header[place], "") for record in chunk] for place in positions}

    return Table(file.name, header, sample, lambda at: gather(file.name, chunks(at), at))


def _records(file: File, encoding: str | None) -> Iterator[dict[str, str]]:
    """Objects are decoded one at a time, so an array takes no more memory than lines do."""
    text, at, line, depth, more = "", 0, 1, 0, " "
    with open_text(file, encoding) as stream:
        while more:
            line, text, at = line + text.count("\n", 0, at), text[at:] + (more := stream.read(BLOCK)), 0
            try:
                while gap := _BETWEEN_RECORDS.match(text, at):
                    at, depth = gap.end(), depth + gap[0].count("[") - gap[0].count("]")
                    if at == len(text):
                        break
                    record, end = DECODER.raw_decode(text, at)
                    if not isinstance(record, dict):
                        raise DataError(f"{file.name} holds something other than JSON objects.")
                    if text.find("\\u", at, end) > 0:
                        json.dumps(record, ensure_ascii=False).encode()
                    yield _flatten(record)
                    at = end
            except (json.JSONDecodeError, RecursionError, UnicodeEncodeError) as error:
                if not isinstance(error, json.JSONDecodeError) or not more or len(text) - at > MAX_LINE:
                    cause = getattr(error, "msg", None) or getattr(error, "reason", "nested too deeply")
                    line += text.count("\n", 0, at)
                    raise DataError(
                        f"Line {line:,} of {file.name} is not valid JSON ({cause}). "
                        f"Write one whole object a line, of at most {MAX_LINE:,} characters."
                    ) from None
    if depth:
        raise DataError(f"{file.name} is cut short: its array is never closed. Copy or export it again.")


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = (
                json.dumps(value) if isinstance(value, list) else "" if value is None else str(value)
            )
    return flat
