import csv
import json
import shutil
from functools import partial

import numpy as np
import pytest
from helpers import ROOT, command, last, output
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import deeprl
from deeprl.report import aggregates, groups, markup
from deeprl.report.comparison import Comparison
from deeprl.text import with_interval, with_spread

CELLS = np.arange(30.0).reshape(6, 5)  # runs by tasks, as rliable takes them
A = list(np.round(np.sin(CELLS) ** 2 + 0.1 * (CELLS % 5), 1).T)
B = list(np.round(np.cos(1.7 * CELLS) ** 2 + 0.1 * (CELLS % 3), 1).T)
SCORES = st.lists(st.lists(st.integers(-5, 5), min_size=1, max_size=9).map(np.array), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("statistic", "samples", "theirs"),
    [
        (aggregates.interquartile_mean, [A], [0.69375, 0.51875, 0.85625]),
        (aggregates.interquartile_mean, [B], [0.61875, 0.41875, 0.80625]),
        (aggregates.improvement, [A, B], [0.55, 0.4, 0.69444]),
        (
            partial(aggregates.profile, thresholds=np.array([0.25, 0.5, 1.0])),
            [A],
            np.array([[25, 18, 6], [21, 13, 2], [28, 23, 10]]) / 30,
        ),
    ],
)
def test_the_statistics_and_their_intervals_are_rliables(statistic, samples, theirs):
    """As rliable 1.2.0 gave them for these scores. The intervals' ends vary with the resamples."""
    ours = aggregates.with_interval(statistic, *samples)
    assert ours[0] == pytest.approx(theirs[0], abs=1e-9)
    assert ours[1:] == pytest.approx(np.array(theirs[1:]), abs=0.034 if ours.ndim > 1 else 0.015)


@given(SCORES, SCORES)
def test_the_statistics_are_scipys(first, second):
    assert aggregates.interquartile_mean(first[:1]) == pytest.approx(stats.trim_mean(first[0], 0.25))
    chances = [stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in zip(first, second)]
    assert aggregates.improvement(first, second) == pytest.approx(np.mean(chances))


def test_a_task_with_more_runs_counts_no_more():
    assert aggregates.interquartile_mean([np.zeros(2), np.ones(30)]) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([95.996 - 120, 95.996, 95.996 + 120], "96 ± 120"),
        ([-4.25, -4.4, -4.55], "-4.40 ± 0.15"),
        ([1000, 1000], "1000 ± 0"),
        ([123456.7], "123457"),
        ([-1e-9, 0.5, -0.5], "0.00 ± 0.50"),
    ],
)
def test_figures_are_printed_as_people_write_them(values, text):
    assert with_spread(values) == text


def test_labels_stay_text_in_tables():
    table = [["a_b | c", "50% & $x$"], ["[k]", with_interval(-1.234, -2, 0.1)]]
    assert markup.markdown(table).splitlines()[0] == r"| a_b \| c | 50% & \$x\$ |"
    assert markup.latex(table).splitlines()[2:5:2] == [
        r"a\_b $|$ c & 50\% \& \$x\$ \\",
        r"{[}k{]} & $-$1.2 {[}$-$2.0, 0.1{]} \\",
    ]


@pytest.fixture
def study(train, tmp_path):
    """Two learners on a task of rewards and on one of costs, whose steps and seeds differ."""
    rng, costs = np.random.default_rng(0), tmp_path / "costs.npz"
    np.savez(costs, P=rng.dirichlet(np.ones(9), (3, 9)), R=rng.random((9, 3)))
    tasks = {
        "Airline": {"runs": 3, "steps": 900},
        "File": {"env__path": costs, "env__discount": 0.9, "env__minimize": True, "runs": 4, "steps": 80},
    }
    return {
        (algo, env): train(algo, env, **given)
        for env, given in tasks.items()
        for algo in ("bounded_ac", "q_learning")
    }


def test_methods_are_compared_on_a_common_scale(study, tmp_path):
    found = Comparison(groups.grouped(groups.run_directories([tmp_path])), None, {"Airline": (0, 28608)})
    assert found.methods == ["bounded_ac", "q_learning"]
    costs = [last(study[algo, "File"], "eval/objective") for algo in found.methods]
    worst = study["q_learning", "File"]["references"]["random policy"]["eval/objective"]
    best = min(x.mean() for x in costs)
    assert worst > best
    for algo, cost in zip(found.methods, costs):
        assert found.scores[algo][0] == pytest.approx(last(study[algo, "Airline"], "eval/objective") / 28608)
        assert found.scores[algo][1] == pytest.approx((worst - cost) / (worst - best))


def test_a_diverged_run_counts_as_the_worst_and_a_partial_method_is_left_out(study, train, tmp_path):
    path = study["q_learning", "Airline"].directory / "summary.json"
    summary = json.loads(path.read_text())
    summary["runs"][1]["status"] = "diverged"
    path.write_text(json.dumps(summary))
    train("classic_ac", "Airline", steps=100)
    found = Comparison(groups.grouped(groups.run_directories([tmp_path])), None, {})
    assert found.scores["q_learning"][0][1] <= 0
    assert "classic_ac" not in found.methods and len(found.notes) == 2


def test_the_command_draws_a_panel_for_each_task_and_writes_tables(study, tmp_path):
    output("plot", tmp_path, "--x", "seconds", "--out", tmp_path / "curves.svg")
    with (tmp_path / "curves.csv").open() as file:
        rows = [
            row for row in csv.DictReader(file) if (row["task"], row["group"]) == ("Airline", "q_learning")
        ]
    seconds = [float(row["seconds"]) for row in rows]
    assert len(rows) == 2 and seconds == sorted(seconds) and seconds[0] >= 0
    assert (tmp_path / "curves.svg").read_text().count('id="axes_') == 2
    printed = output(
        "plot", tmp_path, "--compare", "--out", tmp_path / "c.png", "--table", tmp_path / "c.tex"
    )
    assert "| bounded_ac over q_learning |" in printed and r"q\_learning" in (tmp_path / "c.tex").read_text()
    (tmp_path / "paper.tex").write_text("my paper")
    refused = command("plot", tmp_path, "--compare", "--table", tmp_path / "paper.tex", cwd=tmp_path)
    assert refused.returncode == 2 and (tmp_path / "paper.tex").read_text() == "my paper"


def test_the_clock_runs_on_after_resuming_and_old_runs_have_none(train, tmp_path):
    directory = train("gem", "Baird", steps=400_000, log__points=4).directory
    deeprl.run(resume=directory, steps=500_000)
    steps, seconds = np.loadtxt(directory / "times.csv", delimiter=",", skiprows=1).T
    assert steps.tolist() == [*range(0, 500_001, 100_000)] and (np.diff(seconds) > 0).all()
    old = shutil.copytree(ROOT / "tests/fixtures/format1/linear", tmp_path / "old")
    assert "kept no times" in command("plot", old, "--x", "seconds", cwd=tmp_path).stderr
