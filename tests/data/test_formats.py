"""One small log, saved in every ordinary way, gives the same events."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ncf_tf import DataError, load

CLEAN = """user_id,item_id,rating,date
007,A1,4.5,2024-01-15 10:30:00
7,B 2,3,2024-02-03 08:00:00
NA,A1,1,2024-03-25 17:45:00
é,9007199254740993,2,2024-04-05 09:00:00
"""
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = [
    ("007", "A1", 1705314600, 4.5),
    ("7", "B 2", 1706947200, 3),
    ("NA", "A1", 1711388700, 1),
    ("é", "9007199254740993", 1712307600, 2),
]
SPELLINGS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "double colons": CLEAN.replace(",", "::"),
    "decimal commas": CLEAN.replace(",", ";").replace("4.5", "4,5"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "capitals and words": "USER ID,Item Id ,Rating,Order Date\n" + BODY,
    "title": "Orders, by day,,\n,,,\n" + CLEAN,
    "comments": "# Exported: 2024-05-01\n# User: ann\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n7", "\n\n,,,\n   \n7") + ",,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "total": CLEAN + "Total,,10.5,\n",
    "joined exports": CLEAN.replace("NA,", HEADER + "\nNA,"),
    "no header": BODY,
    "no header, decimal commas": BODY.replace(",", ";").replace("4.5", "4,5"),
    "reversed columns": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
}


def frame():
    return pd.read_csv(
        io.StringIO(CLEAN), dtype={"user_id": str}, keep_default_na=False, parse_dates=["date"]
    )


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKERS = {
    "log.csv.gz": gzip.compress,
    "log.csv.bz2": bz2.compress,
    "LOG.CSV.XZ": lzma.compress,
    "log.csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "log.zip": lambda data: zipped(**{"a/log.csv": data, "README.txt": "Hi", "__MACOSX/._log.csv": "x"}),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_a_csv_file(name, saved, events):
    assert events(load(saved(SPELLINGS[name]))) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_decides_the_encoding(encoding, saved, events):
    assert events(load(saved("\ufeff" + CLEAN, encoding=encoding), encoding="latin-1")) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_other_encodings_must_be_named(encoding, saved, events):
    path = saved(CLEAN, encoding=encoding)
    with pytest.raises(DataError, match=f"--encoding {encoding}"):
        load(path)
    assert events(load(path, encoding=encoding)) == EXPECTED


def test_a_wrong_byte_far_down_is_refused(saved):
    with pytest.raises(DataError, match="--encoding"):
        load(saved("user,item\n" + "a,b\n" * 100_000 + "é,b\n", encoding="cp1252"))


@pytest.mark.parametrize("name", PACKERS)
def test_compressed_files_whole_and_cut_short(name, saved, events):
    packed = PACKERS[name](CLEAN.encode())
    assert events(load(saved(packed, name))) == EXPECTED
    with pytest.raises(DataError, match=r"cut short|[Tt]runcated"):
        load(saved(packed[:-30], name))


def test_aligned_columns(saved, events):
    assert events(load(saved("user  item\n  1    10\n 22     3 \n"))) == [("1", "10"), ("22", "3")]


def test_data_frames(events):
    assert events(load(frame())) == EXPECTED
    assert events(load(frame().astype("category"))) == EXPECTED
    assert events(load(frame().astype(object))) == EXPECTED
    assert events(load(frame().convert_dtypes(dtype_backend="pyarrow"))) == EXPECTED
    assert events(load(frame().set_index(["user_id", "item_id"]))) == EXPECTED
    assert events(load(frame().set_axis(range(4), axis=1).set_axis([5, 5, 1, 0]))) == EXPECTED


def test_parquet_as_a_file_and_as_parts(tmp_path, saved, events):
    assert events(load(saved(frame().to_parquet(), "log.parquet"))) == EXPECTED
    assert events(load(saved(frame().to_parquet(), "log.pq"))) == EXPECTED
    for name, part in {"0.parquet": frame()[:2], "1.parquet": frame()[2:]}.items():
        saved(part.to_parquet(), f"parts/{name}")
    saved("", "parts/_SUCCESS")
    assert events(load(tmp_path / "parts")) == EXPECTED


def test_long_integers_with_gaps_keep_their_digits(saved, events):
    rows = [{"user": {"id": 9007199254740993}, "item": 1}, {"item": 2}]
    typed = pd.DataFrame({"user": pd.array([9007199254740993, None]), "item": [1, 2]})
    lines = saved("\n".join(map(json.dumps, rows)), "log.jsonl")
    for source in (typed, saved(typed.to_parquet(), "log.parquet"), lines):
        assert events(load(source)) == [("9007199254740993", "1")]


@pytest.mark.parametrize("lines", [True, False])
def test_json(lines, saved, events):
    text = frame().to_json(orient="records", lines=lines, date_format="iso", indent=0 if lines else 2)
    assert events(load(saved("\ufeff" + text, "log.json"))) == EXPECTED


def test_a_workbook_with_a_cover_a_title_and_two_sheets_of_rows(tmp_path, events):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"About": ["Orders"]}).to_excel(book, sheet_name="Cover")
        frame()[:2].to_excel(book, sheet_name="Winter", index=False, startrow=2)
        book.sheets["Winter"]["A1"] = "Orders of 2024"
        frame()[2:].to_excel(book, sheet_name="Spring", index=False)
    assert events(load(tmp_path / "log.xlsx")) == EXPECTED


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "log.csv", "is empty"),
        ("\ufeff\n \n", "log.csv", "is empty"),
        ("\n", "log.jsonl", "is empty"),
        (HEADER, "log.csv", "a header but no rows"),
        ("user\nann\n", "log.csv", "only one column"),
        ("user,colour\nann,red\n", "log.csv", "it has 'user', 'colour'.*--item-col"),
        ("user,item\n,a\n", "log.csv", "Every row.*no user: 1"),
        (np.random.default_rng(0).bytes(3000), "log.csv", "binary"),
        ("user,item\nann,tea, green\n", "log.csv", "more than 2 fields"),
        ("user,item\nann,tea,,green\n", "log.csv", "more than 2 fields"),
        ("Title\nuser,item\nbob,jam\nann,tea, green, hot\n", "log.csv", "Line 4 .* more than 2 fields"),
        ('user,item\nann,"tea\nbob,jam\n', "log.csv", "never closed"),
        ('user,item\nann,"tea\nbob,jam"\n', "log.csv", "several lines"),
        ('{"user": 1, "item": 2}\n{"user": 1,', "log.jsonl", "Line 2 .* not valid JSON"),
        ("[1, 2]", "log.json", "other than JSON objects"),
        (b"PAR1\x15\x00", "log.parquet", "not a whole Parquet"),
        (b"PK\x03\x04", "log.xlsx", "not a whole workbook"),
        (zipped(**{"a.csv": CLEAN, "b.csv": CLEAN}), "log.zip", "several files: a.csv, b.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_bad_files_get_one_message(content, name, message, saved):
    with pytest.raises(DataError, match=message):
        load(saved(content, name))


def test_a_missing_file(tmp_path):
    with pytest.raises(DataError, match="no file"):
        load(tmp_path / "absent.csv")


def test_too_many_rows_are_refused(saved, monkeypatch):
    monkeypatch.setattr("ncf_tf.reading.tables.MAX_ROWS", 3)
    for source in (saved(CLEAN), frame(), saved(frame().to_parquet(), "log.parquet")):
        with pytest.raises(DataError, match="more than 3 rows"):
            load(source)


def test_a_stray_quote_cannot_swallow_rows(saved):
    with pytest.raises(DataError, match="stray quote"):
        load(saved('user\titem\tnote\na\tx\t"Heroes\nb\ty\tlive\nc\tz\tvinyl 12"\nd\tx\tnew\n'))
    assert len(load(saved('user\titem\tnote\na\tx\t"two\nlines"\nb\ty\tlive\n'))) == 2
