"""Ordinary sequences of commands, none of which may lose a good model, a rule or an erasure."""

import json
import shutil
import threading
from pathlib import Path

import pandas as pd
import pytest
from helpers import command
from runs import shop
from runs.shop import catalogue, contents, events, holds, saved, served, size, train

import ncf_tf
from ncf_tf import Recommender, Run, files
from ncf_tf.serving import export

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

SHOP, NEXT_DAY = events(), events(30, 1, each_day=300)
BASE = "saved_models/item-knn"
UPDATE = ["update", "run", "--data", "day1.csv"]
STOCKED = ["--overwrite", "--items", "items.csv", "--where", "stock=yes"]


@pytest.fixture(autouse=True)
def trained(quick_exports, in_a_scratch_folder):
    for table, name in ((SHOP, "shop.csv"), (NEXT_DAY, "day1.csv"), (catalogue(), "items.csv")):
        saved(table, name)
    assert train() == 0


def exclude(*entries):
    return command("export", "run", "--exclude", saved("\n".join(entries), "never.txt"))


def fitted():
    return Recommender(ncf_tf.ItemKNN()).fit(ncf_tf.load("shop.csv"))


def test_a_refused_retrain_is_kept_apart_and_the_run_is_as_it_was(capsys):
    before = contents("run", BASE)
    assert train("--overwrite", data=saved(SHOP[:99], "cut.csv")) == 3
    assert contents("run", BASE) == before and size("run/refused") == 99
    assert "ncf-tf export run/refused --force" in capsys.readouterr().err
    assert command(*UPDATE) == 0 and served()["events"] == 3300

    assert (command("export", "run/refused"), command("export", "run/refused", "--force")) == (3, 0)
    assert served()["events"] == size() == 99 and not Path("run/refused").exists()
    assert command("rollback", "run") == 0 and served()["events"] == 3300


def test_an_update_does_not_bring_a_refused_run_to_life():
    assert train(data=saved(SHOP[:99], "cut.csv"), out="new") == 3
    assert command("update", "new", "--data", "day1.csv") == 3 and served()["events"] == 3000


def test_a_refused_model_does_not_outlast_an_erasure():
    assert train("--overwrite", data=saved(SHOP[:99], "cut.csv")) == 3
    user = SHOP["user_id"][0]
    assert command("forget", "run", "--user", user) == 0 and not holds("run", user)


def save_and_export():
    fitted().save("run", overwrite=True)
    return command("export", "run")


NEXT = {
    "a plain train": lambda: train(out=None),
    "a retrain": lambda: train("--overwrite"),
    "an earlier run": lambda: command("export", "earlier", "--export-dir", BASE),
    "an update of an earlier run": lambda: command("update", "earlier", *UPDATE[2:], "--export-dir", BASE),
    "a fit in Python": lambda: fitted().export(BASE) and 0,
    "a fit that is saved over the run": save_and_export,
}


@pytest.mark.parametrize("job", NEXT)
def test_rules_stock_and_erasures_hold_whichever_model_comes_next(job):
    shutil.copytree("run", "earlier")
    assert command("update", "run", "--items", "items.csv", "--where", "stock=yes") == 0
    assert command("update", "run", "--items", saved("item_id,stock\nSKU9,no\n", "stock.csv")) == 0
    assert (exclude("SKU7", "department=FUEL"), command("forget", "run", "--user", "C26")) == (0, 0)
    assert NEXT[job]() == 0
    assert set(SHOP["item_id"]) - set(served()["items"]) == {"SKU0", "SKU1", "SKU2", "SKU7", "SKU9"}
    assert not any(holds(folder, "C26") for folder in (BASE, "run", "runs"))


def test_a_model_loaded_before_a_recall_and_an_erasure_keeps_to_them():
    stale = Recommender.load("run")
    assert (exclude("SKU7"), command("forget", "run", "--user", "C26")) == (0, 0)
    stale.export("elsewhere")
    assert "SKU7" not in served("elsewhere")["items"] and not holds("elsewhere", "C26")


def test_only_an_explicit_option_drops_a_rule():
    shutil.copytree("run", "trial")
    assert exclude("SKU7") == 0
    # The trial's own changes were not made to this folder.
    assert command("export", "trial", "--no-rules", "--exclude", saved("SKU8", "other.txt")) == 0
    assert command("export", "trial", "--export-dir", BASE) == 0
    assert not {"SKU7", "SKU8"} & set(served()["items"])
    assert train("--no-rules", out=None) == 0 and len(served()["items"]) == 100
    assert command("export", "run") == 0 and len(served()["items"]) == 100

    assert exclude("SKU7") == 0
    model = fitted()
    model.set_rules(exclude=["SKU8"])
    model.export(BASE)
    assert not {"SKU7", "SKU8"} & set(served()["items"])
    for entries in ([], ["SKU8"]):
        model.set_rules(exclude=entries)
    model.export(BASE)
    assert "SKU7" in served()["items"] and "SKU8" not in served()["items"]


def test_a_retrain_without_the_catalogue_or_its_column_still_excludes():
    assert train(*STOCKED, "--exclude", saved("department=FUEL", "never.txt")) == 0
    lacking = saved(catalogue()[1:90].drop(columns="department"), "fewer.csv")
    assert train("--overwrite") == 0 and len(served()["items"]) == 97
    assert train("--overwrite", "--items", lacking) == 0 and len(served()["items"]) == 87


def test_a_rule_that_cannot_be_tested_stops_the_publishing_even_by_force(capsys):
    before = contents("run", BASE)
    assert exclude("department=FUEL") == 2 and "no such column" in capsys.readouterr().err
    assert contents("run", BASE) == before
    assert train(*STOCKED) == 0
    other = saved(events(seed=1).assign(item_id=lambda table: "book" + table["item_id"]), "books.csv")
    forced = ["--export-dir", BASE, "--force"]
    assert (
        train(*forced, data=other, out="books"),
        train(*forced, "--no-rules", data=other, out="books"),
    ) == (2, 0)


def test_a_rollback_undoes_the_model_and_keeps_the_stock():
    assert train(*STOCKED) == 0
    assert command(*UPDATE, "--items", saved("item_id,stock\nSKU7,no\n", "recall.csv")) == 0
    assert command("update", "run", "--items", saved("item_id,stock\nSKU8,no\nnovel,yes\n", "stock.csv")) == 0
    assert command("rollback", "run") == 0
    assert served()["events"] == size() == 3000
    assert {"SKU7", "SKU8", "novel"} & set(served()["items"]) == {"novel"}
    assert command("rollback", "run") == 2


def test_a_rollback_keeps_a_first_catalogue_and_its_cap():
    assert command(*UPDATE, "--items", "items.csv", "--max-per", "brand=1") == 0
    assert command("rollback", "run") == 0 and size() == 3000
    assert len(Recommender.load("run").recommend("C1")) == 4


def test_a_rollback_undoes_a_retrain_with_its_figures():
    before = json.loads(Path("run/metrics.json").read_text())
    assert command("train", "--data", "shop.csv", "--model", "ease", "--out", "run", "--overwrite") == 0
    assert Run("run").rollback().versions == [Path(BASE, "3").resolve()]
    assert json.loads(Path("run/metrics.json").read_text()) == before


def test_the_later_word_on_each_cell_stands():
    assert train(*STOCKED) == 0
    stale = Recommender.load("run")
    assert command("update", "run", "--items", saved("item_id,stock\nSKU7,no\n", "recall.csv")) == 0
    stale.update(items=pd.DataFrame({"item_id": ["SKU7"], "brand": ["new"]})).save("run", overwrite=True)
    assert Recommender.load("run").interactions.catalogue.cells.loc["SKU7", ["brand", "stock"]].tolist() == [
        "new",
        "no",
    ]


def test_events_from_before_the_request_never_return():
    last = SHOP["user_id"].iloc[-1]
    assert {last, "C26"} <= set(NEXT_DAY["user_id"])
    for _ in range(2):
        assert command("forget", "run", "--user", last, "--user", "C26") == 0
    assert (train("--overwrite"), command(*UPDATE), command("rollback", "run")) == (0, 0, 0)
    assert not any(holds(folder, user) for folder in ("run", BASE) for user in (last, "C26"))


def test_forget_reaches_every_folder_that_the_run_has_published_in():
    assert command("export", "run", "--export-dir", "prod") == 0
    Recommender.load("run").export("from-python")
    assert command(*UPDATE) == 0
    assert command("forget", Path("run").rename("renamed"), "--user", "C26") == 0
    assert not any(holds(folder, "C26") for folder in ("prod", "from-python", BASE, "renamed"))
    assert served("prod")["events"] == (SHOP["user_id"] != "C26").sum()  # It keeps the model that it had.


def test_a_run_remembers_where_its_model_was_exported_before_it_was_saved():
    model = fitted()
    model.export("prod")
    model.save("saved")
    Run("saved").forget("C26")
    assert not holds("prod", "C26")


@pytest.mark.parametrize("second", [["forget", "run", "--user", "C26"], ["export", "run", "--no-rules"]])
def test_a_change_during_an_export_is_refused(second, monkeypatch):
    statuses = []
    monkeypatch.setattr(
        export, "save", lambda *to: (statuses.append(command(*second)), shop.record_answers(*to))
    )
    assert command("export", "run") == 0 and statuses == [2]


def test_another_models_export_waits_and_then_keeps_to_the_new_rule(monkeypatch):
    other = threading.Thread(target=fitted().export, args=[BASE])

    def meanwhile(*to):
        monkeypatch.setattr(export, "save", shop.record_answers)
        other.start()
        other.join(1)
        shop.record_answers(*to)

    monkeypatch.setattr(export, "save", meanwhile)
    assert exclude("SKU7") == 0
    other.join()
    assert Path(BASE, "3").exists() and "SKU7" not in served()["items"]


def test_an_interrupted_retrain_blocks_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Recommender, "fit_split", interrupt)
        assert train("--overwrite") == 130 and Path("run/unfinished").exists()
    assert (exclude("SKU7"), command(*UPDATE), command("rollback", "run")) == (0, 0, 0)
    assert command("forget", "run", "--user", "C26") == 0 and not Path("run/unfinished").exists()


@pytest.mark.parametrize("damage", [lambda path: path.write_text("{"), files.remove])
def test_a_run_whose_erasures_cannot_be_read_is_not_overwritten(damage, capsys):
    assert command("forget", "run", "--user", "C26") == 0
    damage(Path("run/run.json"))
    assert train("--overwrite") == 2 and "rules and erasures" in capsys.readouterr().err
    with pytest.raises(ncf_tf.RunError, match="damaged"):
        fitted().save("run", overwrite=True)


def test_a_retrain_mends_damaged_weights_and_keeps_the_erasures():
    assert command("forget", "run", "--user", "C26") == 0
    next(Path("run").rglob("weights.npz")).write_bytes(b"")
    assert train("--overwrite", "--export-dir", "fresh") == 0 and not holds("fresh", "C26")
    assert command("forget", "run", "--user", "C27") == 0 and not holds("run", "C27")


def test_a_stray_rating_is_named_and_the_scale_stays(capsys):
    assert train(data=saved(SHOP.assign(rating=SHOP.index % 5 + 1), "stars.csv"), out="rated") == 0
    before = Recommender.load("rated").interactions.disliked.nnz
    day = NEXT_DAY.assign(rating=[555, *[5] * 299])
    assert command("update", "rated", "--data", saved(day, "day.csv")) == 0
    assert "the rating 555, by '{}' for '{}'".format(*day.iloc[0]) in capsys.readouterr().err
    after = Recommender.load("rated").interactions
    assert after.scale == (False, 2.5) and after.disliked.nnz > 0.9 * before and after.ratings.max() == 5

    for table, message in ((day.assign(rating=8), "earlier scale"), (NEXT_DAY, "--rating-col none")):
        assert command("update", "rated", "--data", saved(table, "day.csv")) == 2
        assert message in capsys.readouterr().err
        with pytest.raises(ncf_tf.DataError, match=message):
            Recommender.load("rated").update(ncf_tf.load("day.csv"))


def test_the_catalogues_id_column_stays(capsys):
    numbered = saved(SHOP.assign(item_id=SHOP["item_id"].str[3:]), "numbered.csv")
    items = pd.DataFrame({"ref": range(100), "name": [f"thing {n}" for n in range(100)], "stock": 5})
    assert train("--items", saved(items, "items.csv"), data=numbered, out="own") == 0
    assert command("update", "own", "--items", saved("ref,name,stock\n900,a,12\n901,b,30\n", "new.csv")) == 0
    titles = Recommender.load("own").interactions.titles
    assert [titles[item] for item in ("12", "30", "900")] == ["thing 12", "thing 30", "a"]
    assert command("update", "own", "--items", saved("shelf,name,stock\n1,a,12\n", "new.csv")) == 2
    assert "Call it 'ref'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "asked"),
    [
        ("İzmir", "İzmir"),
        ("İzmir", "izmir"),
        ("ΚΑΦΕΣ", "ΚΑΦΕΣ"),
        ("ΚΑΦΕΣ", "καφες"),
        ("Caf\u00e9", "CAFE\u0301"),
        ("Home, Garden", "Home, Garden"),
        ("Home; Garden", " home; garden"),
    ],
)
def test_an_exclusion_matches_its_value_in_any_script(cell, asked):
    items = saved(catalogue().assign(city=[cell] * 10 + ["Oslo"] * 90), "items.csv")
    assert command("update", "run", "--items", items) == 0 and exclude(f"city={asked}") == 0
    assert len(served()["items"]) == 90
    model = Recommender.load("run")
    model.set_rules(exclude=[], where={"city": asked})
    assert len(model.recommend("stranger", k=99)) == 10
    assert model.recommend("stranger", deny=[f"city={cell}"]).empty


def test_a_typed_filter_replaces_the_files_for_its_column():
    saved('[where]\nbrand = "b1"\naisle = ["aisle 1", "aisle 2"]\n', "options.toml")
    assert train(*STOCKED[:3], "--config", "options.toml", "--where", "brand=b2") == 0
    assert Recommender.load("run").rules.where == {"aisle": ("aisle 1", "aisle 2"), "brand": ("b2",)}


def test_a_repeated_data_option_reads_every_file():
    overlap = saved(pd.concat([SHOP[-50:], NEXT_DAY]), "overlap.csv")
    assert train("--data", overlap, "--data", saved(SHOP[:0], "empty.csv"), out="both") == 0
    assert size("both") == 3300
    assert command(*UPDATE, "--data", saved(events(31, 1), "day2.csv")) == 0 and size() == 3400


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --model ease --model gmf", "--model is given more than once"),
        ("train --pretrain --no-pretrain", "more than once"),
        ("export run --exclude a --exclude b", "more than once"),
        ("export run --max-per brand=1 --max-per brand=2", "more than once"),
        ("train --set patience=1 --set patience=2", "more than once"),
        ("train --factors 4 --set factors=8", "both as an option"),
        ("train -k 4 --set k=8", "both as an option"),
        ("train --model ease --factors 8", "no setting 'factors' for ease"),
        ("train --model ease --epochs 8", "no setting 'epochs' for ease"),
        ("train --model gmf --no-pretrain", "no setting 'pretrain' for gmf"),
        ("update run --data day1.csv --epochs 2", "no use for --epochs"),
        ("update run --items items.csv --min-rating 3", "no effect"),
        ("update run --data day1.csv --model ease", "keeps its model"),
        ("export run --export-dir run", "two folders"),
        ("evaluate run --data day1.csv --items items.csv", "no effect"),
    ],
)
def test_no_option_is_accepted_and_ignored(words, message, capsys):
    assert command(*words.split()) == 2 and message in capsys.readouterr().err


def test_forget_finds_a_folder_that_the_log_has_long_left_behind():
    assert command("export", "run", "--export-dir", "prod") == 0
    for first in (25, 50, 75):
        assert train("--overwrite", data=saved(events(first), "window.csv")) == 0
    assert command("forget", "run", "--user", "C26") == 0
    assert not holds("prod", "C26") and not holds(BASE, "C26")


def test_a_change_that_the_run_knows_still_reaches_a_folder_that_does_not():
    assert (train(*STOCKED), command("export", "run", "--export-dir", "prod")) == (0, 0)
    recall = ["update", "run", "--items", saved("item_id,stock\nSKU7,no\n", "recall.csv")]
    assert [command(*recall, *more) for more in ([], ["--export-dir", "prod"], ["--export-dir", "prod"])] == [
        0
    ] * 3
    assert "SKU7" not in served("prod")["items"] and not Path("prod/3").exists()


def test_a_run_that_is_moved_alone_keeps_its_folders_or_names_them(monkeypatch, capsys):
    assert command("export", "run", "--export-dir", "prod") == 0
    Path("deep").mkdir()
    assert command("forget", Path("run").rename("deep/run"), "--user", "C26") == 0 and not holds(
        "prod", "C26"
    )
    Path("deep/er").mkdir()
    monkeypatch.chdir("deep/er")
    assert command("forget", Path("../run").rename("run"), "--user", "C27") == 0
    assert "prod is out of reach" in capsys.readouterr().err


def test_forget_cleans_a_folder_that_serves_a_model_from_before_the_catalogue():
    assert command("export", "run", "--export-dir", "prod") == 0
    assert command(*UPDATE, *STOCKED[1:], "--exclude", saved("department=FUEL", "never.txt")) == 0
    assert command("forget", "run", "--user", "C26") == 0
    assert not holds("prod", "C26") and len(served("prod")["items"]) == 97


def test_a_run_that_is_loaded_and_saved_elsewhere_is_a_copy():
    Recommender.load("run").save("copy")
    assert command("update", "copy", *UPDATE[2:]) == 0 and served()["events"] == 3000


def test_a_first_save_erases_from_the_folders_that_the_model_was_exported_to():
    model = fitted()
    model.export("prod")
    model.forget("C26").save("saved")
    assert not holds("prod", "C26")


def test_weights_that_were_changed_by_hand_are_another_model():
    model = Recommender(ncf_tf.GMF(factors=4), epochs=1).fit(ncf_tf.load("shop.csv"))
    model.save("saved")
    model.export("prod")
    model.network.set_weights([0 * weight for weight in model.network.get_weights()])
    with pytest.raises(ncf_tf.RefusedError, match="same score"):
        model.export("prod")
    model.save("saved", overwrite=True)
    assert Run("saved", "prod").rollback().versions


def test_a_retrain_on_another_shops_log_is_rolled_back():
    books = events(seed=1).assign(item_id=lambda table: "book" + table["item_id"])
    assert (train("--overwrite", data=saved(books, "books.csv")), command("rollback", "run")) == (0, 0)
    assert command(*UPDATE) == 0 and served()["events"] == 3300


def test_a_plain_train_of_another_model_brings_nobody_back(capsys):
    assert (exclude("SKU7"), command("forget", "run", "--user", "C26")) == (0, 0)
    assert command("train", "--data", "shop.csv", "--model", "ease", "--baselines", "popularity") == 0
    assert "SKU7" not in served("saved_models/ease")["items"] and not holds("saved_models/ease", "C26")
    assert exclude("SKU8") == 0
    assert "They leave 99 of 100 items.\nRules dropped: exclude SKU7." in capsys.readouterr().err


def test_a_run_has_no_claim_on_a_folder_that_another_shop_took_while_it_trained(monkeypatch):
    books = events(seed=1).assign(user_id=lambda e: "R" + e.user_id, item_id=lambda e: "B" + e.item_id)
    choose = ncf_tf.Run.export_folder

    def taken_meanwhile(run, model):
        folder = choose(run, model)
        ncf_tf.Recommender(ncf_tf.ItemKNN()).fit(ncf_tf.load(books)).export(folder.base)
        return folder

    with monkeypatch.context() as patch:
        patch.setattr(ncf_tf.Run, "export_folder", taken_meanwhile)
        assert command("train", "--data", "shop.csv", "--model", "ease", "--out", "late") == 3
    assert not Run("late").forget(["C1"]).cleaned
