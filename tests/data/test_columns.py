import pytest

from ncf_tf import DataError, SettingsError, load


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,timestamp",
        "Customer No.,SKU,InvoiceDate",
        "reviewerID,asin,unixReviewTime",
        "user_id:token,item_id:token,timestamp:float",
        "visitorid,product,created_at",
    ],
)
def test_usual_names(header, saved, events):
    assert events(load(saved(f"note,{header}\nx,u,i,5\n"))) == [("u", "i", 5)]


def test_an_id_wins_over_a_name_which_becomes_the_title(saved, events):
    log = load(saved("session_id,user_id,product_name,product_id\ns,u,Tea,p\ns,v,tea?,p\ns,w,Tea,p\n"))
    assert events(log) == [("u", "p"), ("v", "p"), ("w", "p")]
    assert log.titles == {"p": "Tea"}


@pytest.mark.parametrize("options", [{"user": "WHO", "item": "What"}, {"user": 2, "item": "1"}])
def test_columns_by_name_or_number(options, saved, events):
    assert events(load(saved("what,who\n10,ann\n11,bob\n"), **options)) == [("ann", "10"), ("bob", "11")]


def test_none_ignores_a_recognised_column(saved, events):
    log = load(saved("user,item,rating,date\nu,i,bad,worse\n"), rating="none", time="None")
    assert events(log) == [("u", "i")]


@pytest.mark.parametrize("text", ["1,Game\n2,Tea\n3,Book\n", "ann,Tea\nbob,Game\ncy,Book\n"])
def test_a_value_that_could_name_a_column_is_no_header(text, saved):
    assert list(load(saved(text)).item_ids) == ["Book", "Game", "Tea"]


def test_a_file_of_unusual_shape_without_a_header_needs_numbers(saved, events):
    path = saved('15,"Fallout 4",purchase,1.0,0\n15,"Fallout 4",play,87.0,0\n')
    with pytest.raises(DataError, match=r"2: 'Fallout 4'.*--user-col 1 --item-col 2"):
        load(path)
    assert events(load(path, user=1, item=2, rating=4)) == [("15", "Fallout 4", 1), ("15", "Fallout 4", 87)]


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("user_id,customer_id,item", {}, "'user_id' or 'customer_id'.*--user-col"),
        ("user,item,x", {"time": "when"}, "No column 'when'.*'user', 'item', 'x'.*--time-col"),
        ("user,item,x", {"user": 0}, "a number from 1"),
        ("user,item,x", {"item": 4}, "No column 4"),
        ("user,item,x", {"user": 1, "item": "user"}, "both name 'user'"),
        ("a,a,item", {"user": "a"}, "--user-col 1 or --user-col 2"),
        ("user,item,x", {"min_rating": 3}, "--rating-col"),
        ("user,item,x", {"event_weights": {"buy": 2}}, "--event-col"),
    ],
)
def test_doubt_names_the_option(header, options, message, saved):
    with pytest.raises(DataError, match=message):
        load(saved(f"{header}\n1,2,3\n"), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"event_weights": {"a": float("inf")}},
        {"min_user_events": 0},
        {"decimal": ";"},
    ],
)
def test_impossible_options(options):
    with pytest.raises(SettingsError):
        load("demo", **options)


@pytest.mark.parametrize(
    ("header", "cells", "column"),
    [
        ("t_dat,price", "2024-01-31,0.02", "t_dat"),
        ("position,click_dt", "9,2024-01-31", "click_dt"),
        ("time,Datum", "35,31.01.2024", "Datum"),
        ("birth_date,quando", "1980-01-01,31 Jan 2024", "quando"),
        ("order_id,t", "1700000001,1706659200", "t"),
        ("app_version,wann", "1.2.11,31. Januar 2024", "wann"),
        ("phone,jour", "1555000001,31 janv. 2024", "jour"),
        ("shelf,t", "Market 12,2024年1月31日", "t"),
        ("date,shipped", "2024-01-31,2024-02-09", "date"),
    ],
)
def test_the_only_date_of_an_event_is_its_time(header, cells, column, saved):
    log = load(saved(f"user,item,{header}\nu,i,{cells}\n"))
    assert (log.times.tolist(), log.origin.reading["names"]["time"]) == ([1_706_659_200], column)


def test_a_later_file_gains_no_time_by_its_values(saved):
    assert (
        load(saved("user,item,t_dat\nu,i,2024-01-31\n"), like=load(saved("user,item\nu,j\n"))).times is None
    )


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("user,item,placed,shipped\nu,i,2024-01-31,2024-02-09\n", "--time-col"),
        ("session_id,kunde_nr,item\ns1,k1,x\ns2,k1,y\ns3,k2,y\n", "--user-col"),
        ("user_id,user_pseudo_id,item\n,p1,x\n,p2,y\nm1,p3,y\n", "--user-col"),
        ("1 10,5\n2 11,4\n", "--user-col"),
        ("u1 i10 3\t5\nu2 i11 4\t4\n", "--user-col"),
        ("1 2 3\n2 3\n3 1 4\n", "--layout lists"),
        ("user,item,event,status\nu,i,purchase,paid\nu,j,purchase,refunded\n", "--event-col"),
        ("user,item\na,x\n" + "a,y\n" * 20 + "".join(f"u{n};x\n" for n in range(5)), "another separator"),
    ],
)
def test_two_plausible_readings_ask(text, option, saved):
    with pytest.raises(DataError, match=option):
        load(saved(text))


def test_a_person_wins_over_a_session_which_serves_where_there_is_none(saved):
    assert list(load(saved("sessionId,personId,item\ns1,p,x\ns2,p,y\n")).user_ids) == ["p"]
    assert list(load(saved("session,category_id,item\ns,1,x\ns,2,y\nt,1,x\n")).user_ids) == ["s", "t"]


def test_a_label_that_holds_words_is_no_rating(saved):
    assert load(saved("user,item,label,plays\nu,i,Motown,7\n")).ratings.tolist() == [7]


def test_spaces_and_tabs_between_numbers_both_separate(saved, events):
    assert events(load(saved("7 16 3\t92\n8 29 1\t27\n"), user=1, item=2)) == [("7", "16"), ("8", "29")]


def test_the_summary_shows_ids_so_that_a_swap_is_plain(saved):
    assert "Users are like 'B00X'. Items are like 'A1'." in load(saved("B00X,A1,5\n")).summary()["notes"]


def test_a_sessions_country_is_no_person(saved):
    rows = "".join(f"s{n // 3},i{n},{'ABCDE'[n // 3 % 5]}\n" for n in range(60))
    assert len(load(saved("session_id,item,country\n" + rows)).user_ids) == 20


def test_the_types_in_a_mongodb_export_are_no_part_of_a_name(saved, events):
    text = '{"user": {"$oid": "a"}, "item": 1, "date": {"$date": "2024-01-31T00:00:00Z"}}'
    assert events(load(saved(text, "log.json"))) == [("a", "1", 1_706_659_200)]
