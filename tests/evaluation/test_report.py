import shutil
from dataclasses import replace

import pytest

import ncf_tf
from ncf_tf import data
from ncf_tf.evaluation.report import Example, render_report

MARKUP = "</title></style><script>document.title='ran'</script><img src=x> & {{ 1 + 1 }} $\\frac$"


def run_metrics(train, test, name="neumf"):
    found = ncf_tf.compare({name: ncf_tf.Popularity()}, replace(train, split="leave-one-out"), test, k=5)
    epochs = [
        {"model": name, "stage": stage, "loss": 0.5, "validation": validation, "protocol": "full"}
        for stage, validation in [("gmf", {"ndcg@5": 0.1}), ("gmf", {"ndcg@5": 0.2}), ("continue", {})]
    ]
    return {
        **found.metrics,
        **{"model": name, "split": "time", "k": 5, "data": train.summary(), "epochs": epochs},
    }


@pytest.fixture(scope="module")
def halves(generated):
    return data.split(generated(tastes=3), seed=0, allow_repeats=False)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        yield browser
        browser.close()


def test_in_a_browser_text_stays_text_and_nothing_is_fetched(browser, halves, tmp_path):
    metrics = run_metrics(*halves, name=MARKUP)
    metrics["data"].update(name=MARKUP, notes=[MARKUP], rows_dropped={MARKUP: 3})
    metrics["members"] = {
        MARKUP: {"settings": {"l2": 30}, "alone": 0.25, "adds": 0.0125},
        "ease": {"settings": {}, "alone": 0.125, "adds": -0.001},
    }
    path, titles = tmp_path / "report.html", dict.fromkeys(halves[0].item_ids, MARKUP)
    path.write_text(
        render_report(metrics, [Example(MARKUP, [MARKUP, "Amélie"], [(MARKUP, [MARKUP])])], titles), "utf-8"
    )
    page, requests = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    assert requests == [path.as_uri()]
    assert page.locator("script, img").count() == 0
    assert page.title() == f"{MARKUP} on {MARKUP}"
    assert page.inner_text("#examples").count(MARKUP) == 4
    assert page.inner_text("#most").count(MARKUP) == len(metrics["models"][MARKUP]["most_recommended"]) > 5
    assert f"{MARKUP}\tl2 30\t0.2500\t+0.0125" in page.inner_text("#members")
    assert "Amélie" in page.inner_text("#examples")
    assert metrics["verdict"]["text"] in page.inner_text("#verdict")
    for protocol in ("full", "sampled"):
        assert f"{metrics['test'][protocol]['ndcg@5']:.4f}" in page.inner_text(f"#{protocol} tr.model")
    assert [chart.bounding_box()["height"] > 50 for chart in page.locator("svg").all()] == [True] * 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_synthetic_data_samples_and_limits_are_declared(halves):
    metrics = run_metrics(*halves)
    metrics["epochs"] = []
    plain = render_report(metrics, [])
    metrics["data"]["synthetic"] = metrics["evaluated"]["sample"] = True
    metrics["baselines"]["ease"]["notes"] = ["Limited to some items."]
    declared = render_report(metrics, [])
    for words in ("Synthetic data", "seeded sample", "Limited to some items."):
        assert words in declared
        assert words not in plain
    assert "better" not in plain


def test_a_report_with_nobody_to_evaluate_says_why(written):
    page = render_report(run_metrics(written(ann="ab", bob="bc"), written(eve="a")), [])
    assert "Too few users" in page
    assert "users with no training row: 1" in page
