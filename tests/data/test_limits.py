"""Every line is accounted for, and input past a limit is refused before it fills memory."""

import csv
import gzip
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pytest

from ncf_tf import DataError, load


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("closing", [3, 40, None])
def test_a_stray_quote_asks_whatever_the_separator(separator, closing, saved):
    rows = [["user", "item", "note"], *([f"u{n}", f"i{n}", "ok"] for n in range(50))]
    rows[2][2] = '"Weird'
    if closing:
        rows[closing][2] = '24"'
    path = saved("".join(separator.join(row) + "\n" for row in rows))
    with pytest.raises(DataError, match="--no-quotes"):
        load(path)
    assert len(load(path, quotes=False)) == 50
    if closing:
        log = load(path, quotes=True)
        assert len(log) == 52 - closing and f"{closing - 2} lines continue" in log.origin.notes[1]


@pytest.mark.parametrize("separator", ",;\t")
def test_text_in_quotes_survives_any_block_boundary(separator, saved, events, monkeypatch):
    monkeypatch.setattr("ncf_tf.arrays.BLOCK", 150)
    rng, text = np.random.default_rng(0), io.StringIO()
    words = ["good", "cheap, fast, nice", '"so" he said', "\n", "\n\n", "é; 12"]
    rows = [(f"u{n:02}", f'i, "{n}"', " ".join(rng.choice(words, 5))) for n in range(60)]
    csv.writer(text, delimiter=separator).writerows([("user", "item", "review"), *rows])
    assert events(load(saved(text.getvalue()))) == [row[:2] for row in rows]


@pytest.mark.parametrize("array", [False, True])
def test_json_survives_any_block_boundary_but_not_a_cut(array, saved, monkeypatch):
    monkeypatch.setattr("ncf_tf.arrays.BLOCK", 7)
    rows = [{"user": n, "item": "]}"} for n in range(20)]
    text = json.dumps(rows, indent=1) if array else "\n".join(map(json.dumps, rows))
    assert len(load(saved(text, "log.json"))) == 20
    with pytest.raises(DataError, match=r"cut short|Line 20 .* not valid JSON"):
        load(saved(text[:-1], "log.json"))


def test_a_line_of_separators_is_refused(saved):
    with pytest.raises(DataError, match="more than 50,000 columns"):
        load(saved("a," * 60_000))


def test_a_long_text_field_is_read(saved, events):
    path = saved(f'user,item,review\na,x,"{"word, " * 24_000}"\nb,y,short\n')
    assert events(load(path)) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize("opening", ['{"a":', "["])
def test_json_nested_thousands_deep(opening, saved):
    with pytest.raises(DataError, match="nested too deeply"):
        load(saved('{"user":' + opening * 50_000, "log.jsonl"))


def ods(path, *rows):
    """A sheet as LibreOffice writes it: a number stands for so many empty rows or cells."""

    def cell(value):
        if isinstance(value, int):
            return f'<table:table-cell table:number-columns-repeated="{value}"/>'
        return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'

    def row(cells):
        count, cells = (cells, [1024]) if isinstance(cells, int) else (1, cells)
        inside = "".join(map(cell, cells))
        return f'<table:table-row table:number-rows-repeated="{count}">{inside}</table:table-row>'

    sheet = f'<table:table table:name="Log">{"".join(map(row, rows))}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{sheet}</office:spreadsheet>")
    return path


def test_a_far_off_cell_in_other_workbooks(tmp_path, events):
    rows = ["user", "item", 1022], ["a", "x", 1022], 1_000_000
    assert events(load(ods(tmp_path / "padded.ods", *rows))) == [("a", "x")]
    for empty in (26, 1000):
        with pytest.raises(DataError, match="far-off cells"):
            load(ods(tmp_path / "far.ods", *rows, [empty, "x"]))


CAPPED = """
import resource, sys
import psutil
from ncf_tf import DataError, load
room = psutil.Process().memory_info().vms + 2**31
resource.setrlimit(resource.RLIMIT_AS, (room, room))
for path in sys.argv[1:]:
    try:
        load(path)
    except DataError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_small_files_that_unpack_to_gigabytes_are_refused_under_a_cap_on_memory(saved, tmp_path):
    line = gzip.compress(b"a" * 2**22) * 2**10
    starts = {"a.csv.gz": b"", "b.csv.gz": b"user,item\n" + b"a,b\n" * 10**6, "c.json.gz": b'[{"user": "'}
    paths = [saved(gzip.compress(start) + line, name) for name, start in starts.items()]
    book = openpyxl.Workbook()
    for row in (["user", "item"], ["a", "x"]):
        book.active.append(row)
    book.active["XFD1048576"] = "x"
    book.save(tmp_path / "far.xlsx")
    done = subprocess.run([sys.executable, "-c", CAPPED, *paths, "far.xlsx"], capture_output=True, text=True)
    assert done.stdout.count("16,000,000 characters") == 3, done.stderr
    assert "far-off cells" in done.stdout
