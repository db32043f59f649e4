"""Ids, numbers and dates."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from ncf_tf import DataError, load
from ncf_tf.data import as_ids
from ncf_tf.reading import read_ids

MORNING = 1706693400  # 2024-01-31 09:30 UTC
MIDNIGHT = MORNING - 34_200


@pytest.fixture
def column(saved):
    """The values that a file's third column is read as, in the order written."""

    def read(name, cells, separator="\t", **options):
        rows = [("user", "item", name), *((f"u{row:02}", "i", cell) for row, cell in enumerate(cells))]
        log = load(saved("\n".join(map(separator.join, rows))), **options)
        return log.to_frame()[name].tolist()

    return read


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        ([17, 17.0, " 17 ", np.int8(17), np.float32(17), b"17", Decimal("17.00")], ["17"] * 7),
        (["17850.0", "", "12.0"], ["17850", "", "12"]),
        (["1.0", "1.5", "1"], ["1.0", "1.5", "1"]),
        (["007", "NA", 9007199254740993, 1.5, None], ["007", "NA", "9007199254740993", "1.5", ""]),
        ("C17", ["C17"]),
        ([], []),
    ],
)
def test_ids_as_text(values, ids):
    assert as_ids(values) == ids


def test_a_column_of_float_ids_loses_its_point_zero(saved, logged):
    assert list(load(saved("user,item\n17850.0,1.0\n,2\n3.0,1.5\n")).user_ids) == ["17850", "3"]
    assert list(logged([(17850.0, 1), (np.nan, 2)], "user item").user_ids) == ["17850"]


def test_float_ids_that_have_lost_digits_are_refused(logged):
    with pytest.raises(DataError, match="as text or as integers"):
        logged([(float(2**53 + 1), 1)], "user item")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_of_ids(encoding, saved):
    path = saved('007\r\n\r\n NA \r\n"Tea, ""green"""\r\nJam, red\r\né', encoding=encoding)
    assert read_ids(path) == ["007", "NA", 'Tea, "green"', "Jam, red", "é"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "2", "+3", ".5"], [1234.5, 2, 3, 0.5]),
        (["1.234,5", "2,25", "1.000"], [1234.5, 2.25, 1000]),
        (["1\xa0234,5", "1'000"], [1234.5, 1000]),
        (["4.5E+00", "\uff14", "1.125"], [4.5, 4, 1.125]),
        (["(2)", "1.5-", "3"], [-2, -1.5, 3]),
        (["5", "", "n/a", "NULL"], [5, 0, 0, 0]),
        (["True", "no", "YES"], [1, 0, 1]),
    ],
)
def test_numbers(cells, numbers, column):
    assert column("rating", cells) == numbers


@pytest.mark.parametrize(("cell", "separator", "mark"), [("1,250", "\t", ","), ("1.250", ";", ".")])
def test_a_mark_that_could_be_either_must_be_named(cell, separator, mark, column):
    with pytest.raises(DataError, match=r"data row 2 .*--decimal"):
        column("rating", ["3", cell], separator)
    assert column("rating", ["3", cell], separator, decimal=mark) == [3, 1.25]
    assert column("rating", ["3", cell], separator, decimal=".,".replace(mark, "")) == [3, 1250]


@pytest.mark.parametrize("cell", ["about 4", "inf", "#DIV/0!", "1e99", "4,5"])
def test_a_bad_number_is_named_with_its_row(cell, column):
    with pytest.raises(DataError, match=f"'{cell}' in 'rating', data row 3 of log.csv"):
        column("rating", ["3.5", "2.5", cell])


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("2024-01-31T09:30:00Z", MORNING),
        ("2024-01-31T10:30:00.5+01:00", MORNING + 0.5),
        ("2024-01-31 09:30:00.000000001", MORNING),
        ("2024-01-31 09:30:00 UTC", MORNING),
        ("2024-01-31 11:30 UTC+2", MORNING),
        ("2024-01-31 04:00 GMT-05:30", MORNING),
        ("Wed Jan 31 2024 10:30:00 GMT+0100 (CET)", MORNING),
        ("2024/1/31 9:30", MORNING),
        ("31/01/2024 09:30", MORNING),
        ("31.1.24 09:30", MORNING),
        ("1/31/2024, 9:30 PM", MORNING + 43_200),
        ("01-31-2024", MIDNIGHT),
        ("31 Jan 2024 09:30", MORNING),
        ("31-JAN-24", MIDNIGHT),
        ("January 31, 2024", MIDNIGHT),
        ("Wed, 31 Jan 2024 09:30:00 GMT", MORNING),
        ("31. Januar 2024 um 9.30 Uhr", MORNING),
        ("mercredi 31 janvier 2024 à 9h30", MORNING),
        ("2024年1月31日 09:30", MORNING),
        ("31/Jan/2024:10:30:00 +0100", MORNING),
        ("2024-01-31 04:30 EST", MORNING),
        ("2024-01-31T10:30+01:00[Europe/Paris]", MORNING),
        ("1706693400", MORNING),
        ("1,706,693,400", MORNING),
        ("45322,5", 45322.5),
    ],
)
def test_times(cell, seconds, column):
    assert column("time", [cell]) == [seconds]
    assert column("time", [cell, "", "n/a", "0000-00-00"]) == [seconds]


@pytest.mark.parametrize(
    "months",
    [
        "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
        "jan feb mrt apr mei jun jul aug sep okt nov dec",
        "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
        "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
        "jan fev mar abr mai jun jul ago set out nov dez",
        "gen feb mar apr mag giu lug ago set ott nov dic",
    ],
)
def test_months_in_other_languages(months, column):
    expected = [pd.Timestamp(2024, month, 5).timestamp() for month in range(1, 13)]
    assert column("time", [f"5 {month} 2024" for month in months.split()]) == expected


def test_spellings_may_be_mixed(column):
    cells = ["2024-01-31 10:30+01:00", "2024-01-31 09:30", "31/01/2024", "Jan 31 2024"]
    assert column("time", cells) == [MORNING, MORNING, MIDNIGHT, MIDNIGHT]


@pytest.mark.parametrize("form", ["%m/%d/%Y %I:%M:%S %p", "%d %b %Y %H:%M:%S", "%d.%m.%y %H:%M:%S"])
def test_a_year_of_dates_in_one_spelling(form, saved):
    seconds = MORNING + 100_003 * np.arange(320)
    table = pd.DataFrame({"user": 1, "item": 1, "date": pd.to_datetime(seconds, unit="s").strftime(form)})
    assert load(saved(table.to_csv())).times.tolist() == seconds.tolist()


def test_one_clear_date_settles_the_order_for_all(column):
    assert column("time", ["01/02/2024", "31/01/2024"]) == [MIDNIGHT + 86_400, MIDNIGHT]
    assert column("time", ["2/1/2024 1:00 AM", "1/31/2024"]) == [MIDNIGHT + 90_000, MIDNIGHT]


def test_unclear_dates_need_the_option(column):
    with pytest.raises(DataError, match=r"'01/02/2024'.*--day-first or --month-first"):
        column("time", ["01/02/2024"])
    assert column("time", ["01/02/2024"], day_first=True) == [MIDNIGHT + 86_400]
    assert column("time", ["02/01/2024"], day_first=False) == [MIDNIGHT + 86_400]


@pytest.mark.parametrize(
    "cell", ["09:30", "now", "2024-02-30", "2024-13-01", "1/31/2024", "30/02/2024", "17", "Jan 31", "inf"]
)
def test_a_bad_date_is_named_with_its_row(cell, column):
    with pytest.raises(DataError, match=f"'{cell}' in 'time', data row 3"):
        column("time", ["31/01/2024", "30/01/2024", cell])


def test_a_two_digit_year_that_may_come_first_is_not_guessed(column):
    with pytest.raises(DataError, match="may begin with the year"):
        column("time", ["24-01-31"])


def test_typed_times():
    moment = pd.Timestamp("2024-01-31 10:30:00.000000001", tz="Europe/Paris")
    for time, seconds in ((moment, MORNING), (moment.date(), MIDNIGHT)):
        log = load(pd.DataFrame({"user": [1, 2], "item": 1, "time": [time, None]}))
        assert log.times.tolist() == [seconds]
        assert log.origin.rows_dropped == {"no time": 1}


@pytest.mark.parametrize("mark", "/.")
def test_a_short_year_that_comes_first_is_not_taken_for_a_day(saved, mark):
    def read(*dates):
        return load(saved("user,item,date\n" + "".join(f"a,x,{d.replace('/', mark)}\n" for d in dates)))

    with pytest.raises(DataError, match="may begin with the year"):
        read("24/01/25", "24/02/03", "23/12/30")
    assert read("25/01/24", "03/02/24", "30/12/23").times.max() == 1_706_918_400


def test_dates_as_digits(column):
    assert column("time", ["31012024", "1022024"]) == [MIDNIGHT, MIDNIGHT + 86_400]
    assert column("time", ["20240131", "20121220"]) == [20240131, 20121220]
    assert column("time", ["310124"], time_format="%d%m%y") == [MIDNIGHT]
    with pytest.raises(DataError, match="--day-first"):
        column("time", ["01022024"])
    with pytest.raises(DataError, match=r"data row 2 .* does not fit"):
        column("time", ["310124", "320124"], time_format="%d%m%y")


def test_numbers_in_a_column_of_dates(saved):
    assert load(saved("user,item,date\na,x,310124\na,y,010224\n")).times[0] == MIDNIGHT
    assert load(saved("user,item,date\na,x,202401\n")).times[0] == 202401
    assert load(saved("user,item,order_date\na,x,45322.39583333333\n")).times.tolist() == [MORNING]


def test_mixed_units_ask(column):
    cells = [f"{MORNING}000", f"{MIDNIGHT}", f"{MORNING}000000"]
    with pytest.raises(DataError, match="--time-format unix"):
        column("time", cells)
    assert column("time", cells, time_format="unix") == [MORNING, MIDNIGHT, MORNING]
    assert column("time", cells, time_format="number") == list(map(int, cells))


def test_text_in_a_workbook_is_doubted_but_a_number_is_not(tmp_path):
    def read(cell, **options):
        pd.DataFrame({"user": "a", "item": ["x", "y"], "quantity": [3, cell]}).to_excel(tmp_path / "a.xlsx")
        return load(tmp_path / "a.xlsx", **options).ratings.tolist()

    with pytest.raises(DataError, match="--decimal"):
        read("1.250")
    assert (read("1.250", decimal=","), read(1.125)) == ([3, 1250], [3, 1.125])
