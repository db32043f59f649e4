"""MovieLens, the NCF authors' files, and real logs."""

import shutil
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from ncf_tf import DataError, load, split
from ncf_tf.data import check_trainable

RATINGS = "1\t10\t4\t900\n1\t11\t2\t950\n2\t10\t5\t800\n"
EVENTS = [("1", "10", 900, 4), ("1", "11", 950, 2), ("2", "10", 800, 5)]
TITLES = {"10": "Café: Noir, The (1990)", "11": "Rain (1991)"}
U_ITEM = "".join(f"{item}|{title}|01-Jan-1990||url{'|0' * 18}|1\n" for item, title in TITLES.items())
UNRATED = f"99|Unseen (1991)|01-Jan-1991||url|1|0|0|0|1{'|0' * 14}\n"


@pytest.fixture
def release(saved, tmp_path):
    """A made-up archive laid out like MovieLens 100K."""
    saved(RATINGS, "source/ml-100k/u.data")
    saved(U_ITEM, "source/ml-100k/u.item", "latin-1")
    saved("1|24|M|writer|11111\n2|53|F|other|22222\n", "source/ml-100k/u.user")
    return shutil.make_archive(tmp_path / "ml-100k", "zip", tmp_path / "source")


@pytest.fixture
def download_from(monkeypatch, tmp_path):
    """Point TensorFlow Datasets at a local port, with an empty cache."""
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    from tensorflow_datasets.core import constants
    from tensorflow_datasets.core.utils import gcs_utils
    from tensorflow_datasets.structured.movielens import Movielens

    monkeypatch.setattr(constants, "DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    configs = [Movielens.builder_configs[f"100k-{part}"] for part in ("ratings", "movies")]
    url = "http://127.0.0.1:{}/ml-100k.zip".format
    return lambda port: [monkeypatch.setattr(config, "_download_url", url(port)) for config in configs]


def test_movielens_files_with_titles_beside(release, saved, tmp_path, events):
    saved("".join(f"{item}::{title}::Drama\n" for item, title in TITLES.items()), "1m/movies.dat", "latin-1")
    saved(
        "movieId,title\n" + "".join(f'{item},"{title}"\n' for item, title in TITLES.items()), "20m/movies.csv"
    )
    for source in (
        release,
        tmp_path / "source/ml-100k",
        tmp_path / "source/ml-100k/u.data",
        saved(RATINGS.replace("\t", "::"), "1m/ratings.dat"),
        saved("userId,movieId,rating,timestamp\n" + RATINGS.replace("\t", ","), "20m/ratings.csv"),
    ):
        log = load(source)
        assert (events(log), log.titles, log.split) == (EVENTS, TITLES, "leave-one-out")


def test_movielens_through_tensorflow_datasets(release, download_from, saved, tmp_path, events, capsys):
    saved(U_ITEM + UNRATED, "source/ml-100k/u.item", "latin-1")
    shutil.make_archive(tmp_path / "ml-100k", "zip", tmp_path / "source")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download_from(server.server_port)
        try:
            log = load("movielens/100k")
        finally:
            server.shutdown()
    assert (events(log), log.split) == (EVENTS, "leave-one-out") and log.titles.items() > TITLES.items()
    assert log.catalogue.same_as(load(release).catalogue)
    assert log.catalogue.cells.loc["99", "genres"] == "unknown|Children's"
    assert capsys.readouterr().out == ""
    assert load("movielens/100k").fingerprint() == log.fingerprint()


def test_movielens_without_a_network_says_what_to_do(download_from):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        download_from(closed.getsockname()[1])
        with pytest.raises(DataError, match=r"Cannot download movielens/100k.*--data ml-100k\.zip"):
            load("movielens/100k")


def test_an_unknown_release():
    with pytest.raises(DataError, match="movielens/latest-small"):
        load("movielens/10m")


def test_the_three_ncf_files(saved, tmp_path, events):
    saved(RATINGS, "toy.train.rating")
    saved("2\t11\t3\t990\n", "toy.test.rating")
    saved("(2,11)\t12\t13\r\n\r\n", "toy.test.negative")
    train, test = split(load(tmp_path / "toy"))
    assert (events(train), train.origin.name, train.split) == (EVENTS, "toy", "leave-one-out")
    assert train.given_test is None
    assert (events(test), test.negatives) == ([("2", "11", 990, 3)], {"2": ("12", "13")})


def test_options_apply_to_the_demo():
    log = load("demo", min_rating=4)
    assert log.origin.synthetic and log.ratings[log.liked].min() == 4 and log.titles["i0"].startswith("Jazz")


def test_reading_does_not_import_tensorflow():
    code = "import sys, ncf_tf; ncf_tf.load(); sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("ncf/AMusic", {}, (44_311, 1733, 12_489, 44_311, "leave-one-out")),
        ("ml-100k/u.data", {}, (100_000, 943, 1682, 100_000, "leave-one-out")),
        ("ml-latest-small/ratings.csv", {}, (100_836, 610, 9724, 100_836, "leave-one-out")),
        ("logs/online_retail.csv.xz", {}, (541_909, 4372, 3684, 266_802 - 1582, "time")),
        ("logs/steam-video-games.zip", {"user": 1, "item": 2}, (200_000, 12_393, 5153, 128_801, "random")),
        (
            "logs/BX-Book-Ratings.fragment.csv",
            {"encoding": "latin-1"},
            (39_268, 4287, 29_248, 36_648, "random"),
        ),
        ("logs/beauty.csv.gz", {}, (198_502, 22_363, 12_101, 198_502, "leave-one-out")),
        ("logs/grocery.csv.gz", {}, (75_000, 2377, 20_902, 69_254, "time")),
        ("logs/gowalla.train.csv.gz", {}, (810_128, 29_858, 40_981, 810_128, "random")),
    ],
)
def test_real_logs(name, options, expected, real_data):
    log = load(real_data / name, **options)
    check_trainable(log)
    summary = log.summary()
    assert (*(summary[key] for key in ("rows_read", "users", "items", "interactions")), log.split) == expected
