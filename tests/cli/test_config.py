import re
from pathlib import Path

import pytest
from helpers import command

from ncf_tf.cli import training

FILE = """
data = "orders.csv"
models = ["gmf", "mlp"]
k = [5, 20]
learning-rate = 1e-3
batch_size = 64
allow-repeats = true
pretrain = false
overwrite = false
[set]
patience = 3
recency = false
"""


@pytest.fixture
def run(monkeypatch):
    """Return the options that `compare` is given."""
    calls = []
    monkeypatch.setattr(training, "_train", lambda models, options, **_: calls.append((models, options)))
    Path("run.toml").write_text(FILE)

    def run(*typed):
        assert command("compare", *typed) == 0
        return calls.pop()

    return run


def test_a_file_gives_what_typing_gives(run):
    typed = "--data orders.csv --models gmf,mlp -k 5 -k 20 --learning-rate 0.001 --batch-size 64"
    typed += " --allow-repeats --no-pretrain --set patience=3 --set recency=False"
    assert run("--config", "run.toml") == run(*typed.split()) != run()


def test_typed_options_win_and_leave_a_tables_other_entries(run):
    _, options = run("-k", 7, "--pretrain", "--set", "patience=9", "--config=run.toml")
    settings = options.learning.settings()
    assert options.testing.k == [7] and settings["pretrain"]
    assert (settings["patience"], settings["recency"]) == ("9", "False")


def test_the_manuals_file_gives_the_manuals_command(run):
    page = (Path(__file__).parents[2] / "docs/evaluation.md").read_text(encoding="utf-8")
    content, line = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)[0] for kind in ("toml", "sh"))
    Path("run.toml").write_text(content)
    assert run("--config", "run.toml") == run(*line.split()[2:], "--allow-repeats", "--set", "patience=5")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read run.toml"),
        (b"epochs 3", "not TOML"),
        (b"\xff\xfe", "not TOML"),
        (b"epoch = 3", "Did you mean 'epochs'"),
        (b"config = 'run.toml'", "no option of train"),
        (b"epochs = 2.5", "--epochs"),
        (b"factors = [8, 16]", "takes one value"),
        (b"overwrite = 'no'", "true or false"),
    ],
)
def test_a_mistake_in_the_file_is_named(content, message, capsys):
    if content:
        Path("run.toml").write_bytes(content)
    assert command("train", "--config", "run.toml") == 2
    assert message in capsys.readouterr().err
