"""A catalogue in the shapes that shops export, under rules whose right result is worked out by hand."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command

import ncf_tf
from ncf_tf import DataError, SettingsError, load
from ncf_tf.data import read_interactions, with_catalogue, write_interactions
from ncf_tf.data.rules import Rules
from ncf_tf.reading import load_catalogue, read_ids

SKUS = [f"P{n:02}" for n in range(40)]
EVENTS = pd.DataFrame([(f"U{n // 5}", SKUS[n * 7 % 40]) for n in range(100)], columns=["user_id", "sku"])


def with_items(columns, **options):
    table = pd.DataFrame({name: (values * 40)[:40] for name, values in {"sku": SKUS, **columns}.items()})
    table.to_csv("items.csv", index=False)
    return load(EVENTS, items="items.csv", **options)


def left(log, exclude=(), **where):
    rules = Rules.of(log, exclude, where)
    rules.check(log)
    return set(log.all_item_ids[rules.eligible(log)])


def products(seed):
    rng = random.Random(seed)
    paths = [["Drinks", "Wine", "Red"], ["Drinks", "Wine"], ["Drinks", "Tea"], ["Home", "Mugs"]]
    return [
        {
            "sku": SKUS[4 * n + size],
            "product": n,
            "vendor": vendor,
            "tags": tags,
            "category": path,
            "price": round(rng.uniform(1, 1500), 2),
        }
        for n in range(10)
        for vendor, tags, path in [
            (
                ["Acme, Inc.", "Borealis"][n % 2],
                rng.sample(["adult", "gift", "eco", "young adult"], n % 3 + 1),
                paths[n % 4],
            )
        ]
        for size in range(4)
    ]


def flat(items, between=", ", levels=" > ", price="{:.2f}".format):
    table = pd.DataFrame(items).assign(title=lambda t: "Thing " + t["product"].astype(str))
    table["tags"] = table["tags"].map(between.join) if between else table["tags"]
    return table.assign(category=table["category"].map(levels.join), price=table["price"].map(price))


def shopify(items):
    table = flat(items).rename(columns={"sku": "Variant SKU", "product": "Handle"})
    table.loc[table["Handle"].duplicated(), ["title", "vendor", "tags", "category"]] = ""
    images = pd.DataFrame({"Handle": range(10), "Image Src": "https://example.com/a.jpg"})
    return pd.concat([table, images]).sort_values("Handle", kind="stable")


def woocommerce(items):
    table = flat(items)
    parents = table.drop_duplicates("product").assign(sku=lambda t: "M" + t["product"].astype(str), price="")
    names = [f"id:{900 + n}" if n % 2 else f"M{n}" for n in table["product"]]
    variants = table.assign(ID=range(100, 140), Parent=names, vendor="", tags="", category="")
    return pd.concat([parents.assign(ID=range(900, 910)), variants]).drop(columns="product")


def bigcommerce(items):
    table = woocommerce(items).drop(columns=["Parent", "ID"]).assign(Item=["Product"] * 10 + ["Variant"] * 40)
    return table.iloc[np.argsort([*range(10), *np.repeat(range(10), 4)], kind="stable")]


def properties(items):
    now = flat(items).melt("sku", var_name="property").assign(timestamp=1_700_600_000)
    return pd.concat([now, now.assign(value=now["value"].shift(3), timestamp=1_700_000_000)])


def recbole(items):
    table = flat(items, between=None).assign(
        tags=lambda t: t["tags"].map(lambda own: " ".join(v.replace(" ", "_") for v in own))
    )
    return table.rename(columns={"tags": "tags:token_seq", "sku": "sku:token", "price": "price:float"})


SHAPES = {
    "commas": flat,
    "semicolons and euros": lambda items: flat(items, "; ", ">", lambda p: f"{p:.2f} €".replace(".", ",")),
    "bars and dollars": lambda items: flat(items, "|", price="${:,.2f}".format),
    "brackets": lambda items: flat(items, None, price="{:.2f} USD".format),
    "a row for each tag": lambda items: flat(items, None).explode("tags"),
    "shopify": shopify,
    "woocommerce": woocommerce,
    "bigcommerce": bigcommerce,
    "properties": properties,
    "recbole": recbole,
}
RULES = [
    ({"exclude": ["tags=adult"]}, lambda item: "adult" not in item["tags"]),
    ({"tags": ["gift", "eco"]}, lambda item: {"gift", "eco"} & set(item["tags"])),
    ({"exclude": ["vendor=Acme, Inc."]}, lambda item: item["vendor"] == "Borealis"),
    ({"exclude": ["category=Drinks > Wine"]}, lambda item: "Wine" not in item["category"]),
    ({"category": "drinks"}, lambda item: item["category"][0] == "Drinks"),
    ({"price": [">=200", "<1000.5"]}, lambda item: 200 <= item["price"] < 1000.5),
    (
        {"exclude": ["price>700", "vendor!=Borealis"]},
        lambda item: item["price"] <= 700 and item["vendor"] == "Borealis",
    ),
]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", SHAPES)
def test_every_rule_leaves_the_same_items_in_every_shape(shape, seed):
    items = products(seed)
    SHAPES[shape](items).to_csv("items.csv", index=False)
    write_interactions(load(EVENTS, items="items.csv"), "stored")
    log = read_interactions("stored")
    assert log.catalogue.ids.tolist() == SKUS
    for rule, holds in RULES:
        assert left(log, **rule) == {item["sku"] for item in items if holds(item)}, rule


def test_a_log_of_products_gets_one_record_for_all_their_variants():
    shopify(products(0)).to_csv("items.csv", index=False)
    log = load(EVENTS.assign(sku=EVENTS["sku"].str[1:].astype(int) // 4), items="items.csv")
    assert len(log.catalogue.ids) == 10 and left(log, ["vendor=Borealis"]) == set("02468")
    assert log.catalogue.kinds["Image Src"] == "ignore"


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("price", [f"{n}.50 EUR" for n in range(40)], "number"),
        ("duration", [f"{70 + n} min" for n in range(40)], "number"),
        ("weight", [f"{n} {'kg' if n % 2 else 'g'}" for n in range(8)], "category"),
        ("google_product_category", [100 + 7 * n for n in range(20)], "category"),
        ("category_ids", [f"{n},{n + 3}" for n in range(1, 20)], "list"),
        ("description", [f"A soft garment, cut number {n // 3}, sewn by hand." for n in range(40)], "text"),
        ("maker", ["Acme, Inc.", "Bolt, Inc.", "Cog"], "category"),
        ("occasions", ["work, party", "party", "beach, work"], "list"),
        ("e", [f"0.{n} -1.5 2.25 0.5" for n in range(40)], "vector"),
    ],
)
def test_a_columns_kind(name, values, kind):
    assert with_items({name: values}).catalogue.kinds == {name: kind}


@pytest.mark.parametrize("levels", ["/", ".", " :: ", " » "])
def test_a_path_has_its_ancestors_whatever_its_mark(levels):
    log = with_items(
        {"category": [levels.join(path) for path in (["a", "b", "c"], ["a", "d"], ["e", "b"], ["a"])]}
    )
    assert (len(left(log, category="a")), len(left(log, [f"category=a{levels}b"]))) == (30, 30)


def test_an_exclusion_that_would_leak_stops_and_can_be_settled():
    columns = {"tags": ["adult", "adult gift", "eco gift", "eco"]}
    with pytest.raises(SettingsError, match="--kind tags=list"):
        left(with_items(columns), ["tags=adult"])
    with pytest.raises(SettingsError, match="would be shown"):
        ncf_tf.Recommender(ncf_tf.Popularity()).fit(with_items(columns)).recommend("U1", deny=["tags=adult"])
    assert len(left(with_items(columns, kinds={"tags": "list"}), ["tags=adult"])) == 20
    assert len(left(with_items(columns), ['tags="adult"'])) == 30
    assert len(left(with_items(columns), ["tags=adult", "tags=adult gift"])) == 20


def test_a_later_file_is_read_as_the_first_was_until_a_kind_is_given():
    log = with_items({"tags": ["adult", "eco"], "price": ["4 EUR", "5 EUR"]})
    later = pd.DataFrame({"sku": SKUS, "tags": ["adult", "eco, adult", *["adult", "eco"] * 19]})
    with pytest.raises(SettingsError, match="P01"):
        left(with_catalogue(log, load_catalogue(later, log)), ["tags=adult"])
    assert (
        len(left(with_catalogue(log, load_catalogue(later, log, kinds={"tags": "list"})), ["tags=adult"]))
        == 19
    )
    with pytest.raises(DataError, match="another unit"):
        load_catalogue(later.assign(price="4 USD"), log)


def test_ranges_on_few_numbers_and_on_dates():
    log = with_items({"stock": ["0", "2", "10", ""], "updated": ["2024-01-31 18:00", "2024-02-01 09:00"]})
    assert [len(left(log, stock=asked)) for asked in (">0", "<=2", "!=0")] == [20, 20, 30]
    assert [
        len(left(log, updated=asked)) for asked in ("<=2024-01-31", ">31.01.2024", ">2024-01-31 12:00")
    ] == [20, 20, 40]


@pytest.mark.parametrize("rule", [{"exclude": ["price>5"]}, {"price": "<cheap"}, {"brand": "<5"}])
def test_a_range_that_cannot_be_tested_is_an_error(rule):
    with pytest.raises(SettingsError, match="cannot be tested"):
        left(with_items({"price": [*map(str, range(39)), "on request"], "brand": ["a", "b"]}), **rule)


def test_a_call_takes_ranges_and_ancestors():
    log = with_items({"price": list(range(40)), "category": ["a > b", "c"]})
    model = ncf_tf.Recommender(ncf_tf.Popularity()).fit(log)
    listed = model.recommend("stranger", 40, allow=["price<10"], deny=["category=a", "P01"])
    assert set(listed["item_id"]) == {"P03", "P05", "P07", "P09"}


@pytest.mark.parametrize("length", [8, 384])
def test_neighbours_follow_the_cosine_of_vectors(length):
    vectors = np.random.default_rng(0).normal(size=(44, length))
    ids = [*SKUS, "new0", "new1", "new2", "new3"]
    rows = (
        json.dumps({"sku": sku, "embedding": row.tolist()}) for sku, row in zip(ids, vectors, strict=True)
    )
    Path("items.jsonl").write_text("\n".join(rows))
    log = load(EVENTS, items="items.jsonl")
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for model, item in ((ncf_tf.Content(), 3), (ncf_tf.ItemKNN(), 41), (ncf_tf.HistoryMF(factors=2), 42)):
        fitted = ncf_tf.Recommender(model, **{"epochs": 1} if model.name == "history" else {}).fit(log)
        expected = [ids[n] for n in np.argsort(-unit @ unit[item])[1:4]]
        assert fitted.similar(ids[item], 3)["item_id"].tolist() == expected
        assert fitted.recommend("U1", 44)["score"].between(0, 1).all()
    frame = pd.DataFrame({"sku": ids, "embedding": list(vectors)})
    assert load(EVENTS, items=frame).catalogue.same_as(log.catalogue)
    with pytest.raises(DataError, match=f"not a vector of {length} numbers"):
        load_catalogue(pd.DataFrame({"sku": ["x"], "embedding": [[0.5, 1.5]]}), log)


@pytest.mark.parametrize(("ours", "theirs"), [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_each_file_has_its_own_encoding(ours, theirs):
    EVENTS.assign(note="é").to_csv("log.csv", index=False, encoding=ours)
    pd.DataFrame({"sku": SKUS, "brand": "Bäa"}).to_csv("items.csv", index=False, encoding=theirs)
    with pytest.raises(DataError, match="--items-encoding"):
        load("log.csv", items="items.csv", encoding=ours)
    log = load("log.csv", items="items.csv", encoding=ours, items_encoding=theirs)
    assert set(log.catalogue.cells["brand"]) == {"Bäa"}


def test_the_command_line_shows_kinds_and_takes_the_options(capsys, stub_exports):
    EVENTS.to_csv("log.csv", index=False)
    table = flat(products(0)).rename(columns={"sku": "ours"}).assign(theirs=SKUS[::-1])
    table.to_csv("items.csv", index=False)
    assert (
        command("inspect", "log.csv", "--items", "items.csv") == 2
        and "--items-id-col" in capsys.readouterr().err
    )
    options = ["--items", "items.csv", "--items-id-col", "ours", "--kind", "Product=ignore"]
    assert command("inspect", "log.csv", *options) == 0
    shown = {
        line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line[:2] == "  "
    }
    assert shown["product"] == ["ignore"] and shown["tags"][0] == "list" and "'Drinks'" in shown["category"]
    Path("never.txt").write_text("price>1,000.0\n")
    rules = ["--where", "price>=200", "--exclude", "never.txt", "--model", "popularity", "--out", "run"]
    assert command("train", "--data", "log.csv", *options, *rules) == 0
    listed = ncf_tf.Recommender.load("run").recommend("stranger", 40)["item_id"]
    assert set(listed) == set(table["ours"][table["price"].astype(float).between(200, 1000)])
    assert command("inspect", "log.csv", *options, "--kind", "colour=list") == 2


@pytest.mark.parametrize(
    "cell",
    [
        '[["Health", "Adult"], ["Gifts"]]',
        "'Health', 'Gifts'",
        "[{'id': 27, 'name': 'Gifts'}, {'id': 3, 'name': 'Health'}]",
        "{'Gifts': 120, 'Health': 30}",
        "Health\N{FULLWIDTH COMMA}Gifts",
        "Health\nGifts",
    ],
)
def test_nested_and_quoted_lists(cell):
    assert len(left(with_items({"tags": [cell, "Health"]}), ["tags=gifts"])) == 20


@pytest.mark.parametrize(
    "cell", ["milk, nuts (almonds)", "milk and nuts, soy", "milk nuts", "soy, milk > nuts"]
)
def test_a_value_that_hides_inside_one_of_a_list_stops_too(cell):
    log = with_items({"allergens": [cell, "nuts, soy", "milk", "soy"]})
    for rule in ({"exclude": ["allergens=nuts"]}, {"allergens": "!=nuts"}):
        with pytest.raises(SettingsError, match="would be shown"):
            left(log, **rule)


def test_other_spellings_of_a_value_are_excluded():
    log = with_items(
        {"region": ["NA", "EU"], "adult": ["yes", "no"], "category": ["a / b", "a / c", "d / e", "d"]}
    )
    entries = ("region=NA", "adult=true", "category=a/b", "category=A > B")
    assert [len(left(log, [entry])) for entry in entries] == [20, 20, 30, 30]


def test_a_kind_in_a_later_file_never_undoes_the_others_cells():
    log = with_items({"aud": ["adult gift", "gift"], "w": ["a"]}, kinds={"aud": "list"})
    later = pd.DataFrame({"sku": ["P01"], "aud": ["gift"], "w": ["1.5"]})
    assert (
        len(left(with_catalogue(log, load_catalogue(later, log, kinds={"aud": "list"})), ["aud=adult"])) == 20
    )
    with pytest.raises(SettingsError, match="list every item"):
        load_catalogue(later, log, kinds={"w": "number"})


def test_an_update_in_python_is_checked_too():
    model = ncf_tf.Recommender(ncf_tf.Popularity()).fit(with_items({"tags": ["adult", "eco"]}))
    model.set_rules(exclude=["tags=adult"])
    with pytest.raises(SettingsError, match="would be shown"):
        model.update(items=pd.DataFrame({"sku": ["P01"], "tags": ["adult, gift"]}))


def test_a_later_file_keeps_parents_and_variants_together():
    table = woocommerce(products(0))
    log = load(EVENTS, items=table)
    for part in (table[:1], table[10:12]):
        with pytest.raises(DataError, match="too"):
            load_catalogue(part, log)
    assert with_catalogue(log, load_catalogue(table, log)).catalogue.same_as(log.catalogue)
    by_product = load(
        EVENTS.assign(sku="M" + (EVENTS["sku"].str[1:].astype(int) // 4).astype(str)), items=table
    )
    assert len(by_product.catalogue.ids) == 10 and by_product.catalogue.numbers["price"].notna().all()


def test_a_rule_holds_for_full_width_letters():
    wide = "\uff21\uff43\uff4d\uff45"
    log = with_items({"vendor": ["Acme", "Borealis", wide, "Borealis"]})
    assert left(log, ["vendor=Acme"]) == left(log, [f"vendor={wide}"]) == set(SKUS[1::2])


def test_properties_leave_the_other_columns():
    table = pd.DataFrame({"sku": SKUS, "brand": "Acme", "attribute_name": "colour", "attribute_value": "red"})
    assert load(EVENTS, items=table).catalogue.cells.loc["P00"].to_dict() == {
        "brand": "Acme",
        "colour": "red",
    }


def test_the_latest_property_depends_on_the_order_of_day_and_month():
    rows = [(sku, *change) for sku in SKUS for change in [("01/02/2024", "red"), ("02/01/2024", "blue")]]
    table = pd.DataFrame(rows, columns=["sku", "date", "value"]).assign(property="colour")
    with pytest.raises(DataError, match="'01/02/2024' in 'date' may have the day or the month first"):
        load(EVENTS, items=table)
    assert set(load(EVENTS, items=table, day_first=True).catalogue.cells["colour"]) == {"red"}
    assert set(load(EVENTS, items=table, day_first=False).catalogue.cells["colour"]) == {"blue"}


def test_a_column_that_is_named_for_items_wins_over_one_that_matches_by_chance():
    log = load(EVENTS.assign(sku=EVENTS["sku"].str[1:].astype(int)))
    Path("deny.csv").write_text("id,item_id,shelf\n1,31,3\n2,932,4\n")
    assert read_ids("deny.csv", known=log.item_ids) == ["31", "932"]


def test_a_variant_is_hidden_with_its_parent_and_a_product_meets_a_range_by_any_variant():
    table = woocommerce(products(0)).assign(Published=[-1, *[1] * 48, 0])
    assert left(load(EVENTS, items=table), Published="1") == set(SKUS[4:-1])
    sizes = pd.DataFrame({"sku": SKUS * 2, "stock": [0] * 40 + [0, 3] * 20})
    assert left(load(EVENTS, items=sizes), stock=">0") == set(SKUS[1::2])
