import csv
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest

import surefoot as sf
from surefoot.tools.report.curves import panels
from surefoot.tools.report.grouping import grouped
from surefoot.tools.report.reading import read_runs
from tests.cli.logs import write_run
from tests.runs.toys import QUIET, Drift, Walk

NASTY = "=1+1 <img src=x onerror=alert(1)> $x^$ & Ünï"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def runs(here):
    for seed, level in enumerate([0, 10, 20, 1000]):
        write_run(here / f"runs/a/{seed}", seed=seed, level=level)
    write_run(here / "runs/a/4", seed=4, rows=3, failure="Learning diverged <b>early</b>.")
    write_run(here / "runs/b", max_kl=0.1, scored=False)
    write_run(here / "runs/c", algorithm="cpo", cost_limit=25.0)
    return here / "runs"


def test_runs_are_grouped_and_a_curve_is_the_interquartile_mean_of_the_sound_seeds(runs):
    (task,) = grouped(read_runs([runs, runs / "b"]))
    assert [(method.label, len(method.runs)) for method in task.methods] == [
        ("cpo", 1),
        ("trpo max_kl=0.01", 5),
        ("trpo max_kl=0.1", 1),
    ]
    assert task.differences == ["max_kl"]
    found = {panel.name: panel.curves for panel in panels(task)}
    assert [name.removesuffix("-by-steps") for name in found] == [
        "episode_return",
        "episode_return-by-seconds",
        "episode_cost",
        "kl",
        "entropy",
        "rejected",
    ]
    curve = found["episode_return-by-steps"][1]
    assert curve.x[-1] == 4000
    assert curve.y.middle[-1] == pytest.approx(115, abs=6)
    assert [curve.limit for curve in found["episode_cost-by-steps"]] == [25]


def test_rows_count_by_their_episodes_and_a_line_ends_with_its_shortest_seed(here):
    for seed, rows in enumerate(
        (["1,1,1,1,0", "2,2,2,3,8", "3,3,3,0,", "4,1000,4,1,5", "5,10"], ["1,1,1,1,6", "2,500,2,1,6", ""])
    ):
        write_run(here / str(seed), seed=seed)
        (here / f"{seed}/metrics.csv").write_text(
            "\ufeffupdate,steps,seconds,episodes,episode_return\r\n" + "\r\n".join(rows)
        )
    (curve,) = next(panels(grouped(read_runs([here]))[0])).curves
    assert (curve.x[0], curve.y.middle[0], curve.x[-1]) == (1.75, 6, 500)


def test_the_page_the_table_and_the_figures(surefoot, runs, here):
    data = surefoot("report runs --out out/r.html --csv scores.csv --json").json
    assert (data["runs"], data["failed"]) == (7, ["runs/a/4"])
    page = Page((here / "out/r.html").read_text("utf-8"))
    assert {"115", "4 scored, 1 failed", "Learning diverged <b>early</b>.", "Settings that differ"} <= set(page.texts)
    rows = list(csv.DictReader((here / "scores.csv").open(encoding="utf-8-sig")))
    assert [(row["status"], row["return"], row["cost_0"]) for row in rows[:1] + rows[-3:]] == [
        ("scored", "100.0", "20.0"),
        ("scored", "1100", ""),
        ("failed", "", ""),
        ("not scored", "", ""),
    ]


def test_names_stay_text(surefoot, here):
    write_run(here / "run", env=NASTY, algorithm=NASTY)
    (here / "run/metrics.csv").write_text("update,steps,seconds,episodes,entropy\n1,8,1,1,2\n")
    assert surefoot("report run --csv scores.csv --figures figures").status == 0
    page = Page((here / "report.html").read_text("utf-8"))
    assert NASTY in page.texts
    assert not page.tags & {"img", "script"}
    assert list(csv.reader((here / "scores.csv").open(encoding="utf-8-sig")))[1][:2] == [f"'{NASTY}"] * 2
    figures = {path.suffix: path.read_bytes() for path in (here / "figures").iterdir()}
    assert (figures[".png"][1:4], figures[".pdf"][1:4]) == (b"PNG", b"PDF")
    assert Page(figures[".svg"].decode()).texts.count(NASTY) == 2


def test_a_real_run_is_read(here):
    run = sf.train(Drift(), Walk, steps=96, out="run", **QUIET | {"eval_episodes": 2})
    (read,) = read_runs([here])
    np.testing.assert_equal(read.columns, run.metrics)
    assert read.score == {"mean_return": 7, "mean_costs": [1.75], "success_rate": 1, "episodes": 2, "mean_length": 7}


def test_a_browser_shows_it(surefoot, runs, here):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("There is no chromium on the PATH.")
    from playwright.sync_api import sync_playwright

    write_run(runs / "d", env=NASTY)
    surefoot("report runs")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=browser).new_page(viewport={"width": 420, "height": 800})
        heard = []
        for event in ("console", "dialog", "pageerror", "request"):
            tab.on(event, heard.append)
        tab.goto((here / "report.html").as_uri())
        assert [each.url for each in heard] == [(here / "report.html").as_uri()]
        assert tab.locator("h2").all_inner_texts() == [NASTY, "Hopper-v5"]
        assert min(figure.bounding_box()["height"] for figure in tab.locator("figure").all()) > 200
        assert tab.evaluate("document.documentElement.scrollWidth") <= 420


def test_mistakes(surefoot, runs):
    assert "Name some runs" in surefoot("report").error
    assert "no run in or under nowhere" in surefoot("report runs nowhere").error
    assert "must end in .html" in surefoot("report runs --out runs/b/config.toml").error
    assert "belongs to the run" in surefoot("report runs --csv runs/b/metrics.csv").error
    (runs / "b/metrics.csv").write_text("update;steps\n1;2\n")
    assert "runs/b/metrics.csv is no longer as Surefoot wrote it" in surefoot("report runs").error


def test_runs_of_different_lengths_are_not_pooled(here):
    for steps in (100, 1000):
        write_run(here / str(steps), steps=steps)
    (task,) = grouped(read_runs([here]))
    assert {method.label for method in task.methods} == {"trpo steps=100", "trpo steps=1000"}
