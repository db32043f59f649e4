"""A run says how it was fused, and where it departs from its paper."""

import logging
from pathlib import Path

import pytest
from helpers import clubs, command

import ncf_tf
from ncf_tf import DMF, GMF, MLP, NeuMF, Recommender

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")


def departures(model, preset=None, **training):
    train, _ = ncf_tf.split(ncf_tf.load(clubs()), "leave-one-out")
    found = Recommender(model, preset, **training).build(train).summary()["paper"]["departures"]
    return {each["setting"]: (each["ours"], each["paper"]) for each in found}


@pytest.mark.parametrize("model", [GMF(), MLP(), NeuMF(), DMF()], ids=lambda model: model.name)
def test_the_preset_has_none_and_each_change_is_named(model):
    assert departures(model, "paper") == {}
    assert departures(type(model)(l2=0.5), "paper", batch_size=512).items() >= {
        ("l2", ("0.5", "0")),
        ("batch_size", ("512", "256")),
    }


def test_those_of_the_defaults():
    assert departures(GMF()).keys() == {
        *("factors", "learn_h", "l2", "weight_l2"),
        *("negatives", "batch_size", "updates", "average", "recency"),
    }
    assert departures(DMF())["loss"] == ("softmax", "normalized")
    assert (
        not {"loss", "inputs", "negatives", "factors", "layers"} & departures(DMF(loss="normalized")).keys()
    )
    assert Recommender(ncf_tf.HistoryMF()).build(ncf_tf.load(clubs())).summary()["paper"] is None


def test_the_summary_and_the_report_name_alpha_and_the_departures(stub_exports, capsys):
    clubs().to_csv("log.csv", index=False)
    options = ["--epochs", 1, "--set", "alpha=0.75", "--baselines", "popularity", "--force"]
    assert command("train", "--data", "log.csv", "--out", "run", *options) == 0
    printed, page = capsys.readouterr().out, Path("run/report.html").read_text(encoding="utf-8")
    assert "alpha = 0.75" in printed and "alpha = 0.75" in page
    assert "fine-tuning: no (sgd)" in printed and "split: time (leave-one-out)" in printed
    assert "<td>time</td><td>leave-one-out</td>" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--no-pretrain --set warm_epochs=2", "warm_epochs would have no effect without pre-training"),
        ("--set widths=64,16 --layers 2", "layers would have no effect beside widths"),
        ("--model dmf --loss normalized --set temperature=0.5", "temperature would have no effect"),
    ],
)
def test_a_setting_that_others_leave_idle_is_refused(capsys, options, message):
    assert command("train", *options.split()) == 2
    assert message in capsys.readouterr().err


def test_a_fusion_by_hand_reports_its_fine_tuning():
    log = ncf_tf.load(clubs())
    halves = [Recommender(model).build(log) for model in (GMF(factors=2, l2=0.1), MLP(factors=2))]
    found = ncf_tf.fuse(*halves).fit(log, epochs=1).summary()["paper"]["departures"]
    assert {each["setting"]: each["ours"] for each in found}.items() >= {
        ("finetune_optimizer", "adam"),
        ("gmf_l2", "0.1"),
    }


class Wider(NeuMF):
    factors: int = 4


class Rebuilt(Wider):
    def build(self, users, items):
        return super().build(users, items)


@pytest.mark.parametrize(("model", "first"), [(Wider(), "gmf"), (Rebuilt(), "rebuilt")])
def test_a_subclass_is_pretrained_or_says_that_it_is_not(model, first, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ncf_tf"), "propagate", True)
    fitted = Recommender(model, epochs=1).fit(ncf_tf.load(clubs()))
    assert fitted.records[0]["stage"] == first
    assert (
        ("is not pre-trained" in caplog.text) == (first != "gmf") != fitted.summary()["settings"]["pretrain"]
    )
