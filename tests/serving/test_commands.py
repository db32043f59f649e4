"""recommend, similar, export and evaluate, run in this process."""

import errno
import io
import shlex
import shutil
import signal
import sys
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from runs.shop import marker
from serving.exports import LOG, USERS

from ncf_tf import Recommender
from ncf_tf.cli.app import main
from ncf_tf.progress import logger

RUN = "runs/demo"


@pytest.fixture(scope="module")
def saved(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands") / "run"
    serve("gmf").model.save(folder)
    return folder


@pytest.fixture(scope="module")
def open_once():
    """Tracing the signatures is most of a command's time."""
    return cache(Recommender.load)


@pytest.fixture
def model(serve):
    return serve("gmf").model


@pytest.fixture
def command(saved, open_once, tmp_path, monkeypatch, capsys):
    shutil.copytree(saved, tmp_path / RUN)
    monkeypatch.setattr(Recommender, "load", lambda run: open_once(saved if run == Path(RUN) else run))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


def cells(printed):
    return [line.split() for line in printed.out.splitlines()[2:]]


def test_recommend_prints_the_librarys_list_with_titles(command, model):
    printed = command(f"recommend {RUN} --user u1 --user nobody -k 3")
    expected = model.recommend(["u1", "nobody"], 3)
    assert [[row[0], row[1], row[4]] for row in cells(printed)] == (
        expected[["user_id", "item_id", "source"]].to_numpy().tolist()
    )
    assert LOG.titles[expected["item_id"].iloc[-1]] in printed.out
    assert not printed.err


def test_a_visitor_and_a_note_on_unknown_ids(command, model):
    printed = command(f"recommend {RUN} --history i3 --history gone --output visitor.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("visitor.parquet"), model.recommend(history=["i3"]))
    assert "--history: the model does not know 1 of the ids, such as 'gone'" in printed.err


def test_allow_and_deny_files(command):
    Path("allow.txt").write_text("a\nb\nc\n")
    Path("deny.txt").write_text("b\n")
    Path("empty.txt").touch()
    ask = f"recommend {RUN} --user has_c --deny deny.txt --allow"
    assert [row[1] for row in cells(command(f"{ask} allow.txt"))] == ["a"]
    assert cells(command(f"{ask} empty.txt")) == []


def test_an_argument_that_is_not_utf8_is_an_unknown_id(command):
    (row,) = cells(command(f"recommend {RUN} --user \udcff --history \udcfe -k 1"))
    assert row[4] == "popular"


def test_all_goes_to_standard_output_as_safe_csv(command):
    table = pd.read_csv(io.StringIO(command(f"recommend {RUN} --all -k 1").out), dtype=str, na_filter=False)
    assert table.columns.tolist() == ["user_id", "item_id", "rank", "score", "source"]
    assert table["user_id"].tolist() == ["'=user" if user == "=user" else user for user in USERS]


def test_all_ends_quietly_when_the_reader_has_gone(command, monkeypatch):
    class Closed(io.StringIO):
        def flush(self):
            raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Closed())
        patch.setattr(sys, "stderr", sys.stderr)  # Typer replaces it when a pipe breaks.
        assert not command(f"recommend {RUN} --all", status=1).err


def test_similar(command, model):
    expected = model.similar("é", 4)["item_id"].tolist()
    assert [row[1] for row in cells(command(f"similar {RUN} --item é -k 4"))] == expected


def write_next_week(model):
    """Every user takes the item that the model puts second."""
    lists = model.recommend(USERS, 2)
    lists.loc[lists["rank"] == 2, ["user_id", "item_id"]].to_csv("next_week.csv", index=False)


def test_evaluate_scores_the_run_beside_popularity(command, model):
    write_next_week(model)
    rows = {row[0]: row[1:] for row in cells(command(f"evaluate {RUN} --data next_week.csv")) if row}
    assert rows["gmf"][:2] == ["1.0000", "0.6309"]  # NDCG is 1 / log2(3).
    assert float(rows["popularity"][0]) < 1


def test_a_run_is_listed_to_a_file_and_exported(command, model):
    Path("sold_out.txt").write_text("i0\n")
    command(f"recommend {RUN} --all --deny sold_out.txt --output lists.parquet")
    lists = pd.read_parquet("lists.parquet")
    pd.testing.assert_frame_equal(lists, model.recommend(USERS, deny=["i0"]))
    version = Path(command(f"export {RUN} --export-dir saved_models/neumf --keep 5").out.strip())
    assert version == Path("saved_models/neumf/1")
    assert marker(version)["model"] == "gmf"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"recommend {RUN}", "--user or --history"),
        (f"recommend {RUN} --all --user u1", "--user or --history"),
        (f"recommend {RUN} --all --output lists.txt", ".parquet"),
        (f"recommend {RUN} --all --output known.csv/lists.csv", "Cannot write"),
        (f"recommend {RUN} --all --allow missing.txt", "missing.txt"),
        (f"recommend {RUN} --all -k 0", "-k"),
        ("recommend nowhere --all", "nowhere"),
        (f"similar {RUN} --item gone", "'gone'"),
        (f"export {RUN} --export-dir known.csv", "not a folder"),
        (f"evaluate {RUN} --data known.csv", "No user can be evaluated"),
    ],
)
def test_a_mistake_exits_2_with_a_message(command, line, message):
    Path("known.csv").write_text("user_id,item_id\nhas_c,c\nu0,a\n")
    printed = command(line, status=2)
    assert message in printed.err
    assert not printed.out
