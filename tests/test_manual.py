"""The manual's examples, run from their pages."""

import inspect
import json
import re
import shlex

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, output

import deeprl

BLOCK = r"(?:`([\w./]+)`:\n\n)?```(\w+)\n(.*?)```"
SMALL = ("log.points=1", "algo.critic.hidden=[32,32]", "algo.batch_size=128")


def section(page, heading):
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"#+ {heading}\n(.*?)(?=\n##|\Z)", text, re.DOTALL)[1]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Save a section's files and run its commands, with little scoring. Returns what they print."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(heading, *more):
        printed = ""
        for name, language, code in re.findall(BLOCK, section("extending.md", heading), re.DOTALL):
            if name:
                assert code.count("\n") < 80
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(code)
            for _, _, module, *arguments in map(shlex.split, code.splitlines() if language == "sh" else ()):
                if module == "deeprl.train":
                    at = next(k for k, argument in enumerate(arguments) if "=" in argument)
                    arguments[at:at] = ["log.episodes=3", "log.final_episodes=3", *more]
                printed += output(module.removeprefix("deeprl."), *arguments, cwd=tmp_path)
        return printed

    return run


def summary(name):
    with open(f"runs/{name}/summary.json") as file:
        return json.load(file)


def test_an_agent(follow):
    assert "kappa: 0.1" in follow("An agent", *SMALL)
    sharp, flat = (run["metrics"] for run in summary("awac")["runs"])
    assert flat["weight/max"] < 1.1 < sharp["weight/max"] and sharp["final/return"] > 100
    assert deeprl.load("runs/awac").q(np.zeros((3, 4))).shape == (3, 2)


def test_a_policy_of_your_own_is_what_is_scored_and_saved(follow):
    """A part of its training. An untrained policy scores 9."""
    follow("A policy of your own", *SMALL, "steps=8000", "algo.warmup=1000")
    scores = json.loads(output("evaluate", "runs/residual_policy", "--episodes", 3, "--json"))
    assert scores["run 0 (seed 0)"]["return"]["value"] == summary("residual_policy")["best"]["value"] > 100


def test_an_encoder(follow):
    follow("An encoder", "log.points=1")
    assert summary("fourier")["best"]["value"] > -11.8  # which is zero torque's
    agent, obs = deeprl.load("runs/fourier"), torch.randn(4, 10, generator=torch.Generator().manual_seed(0))
    exported = torch.export.load("runs/fourier/policy.pt2").module()
    assert exported(obs).numpy() == pytest.approx(agent.act(obs.numpy()), abs=1e-5)
    assert agent.module.actor.network.encoder.unstacked()(obs).shape == (4, 26)


def test_a_linear_rule(follow):
    follow("A linear rule")
    assert all(run["metrics"]["error/value"] < 2 for run in summary("residual")["runs"])  # from 5.3


def blocks(page):
    return [(language, code) for _, language, code in re.findall(BLOCK, (ROOT / page).read_text(), re.DOTALL)]


def run_page(page, **changes):
    """Its Python and its commands, in order. Returns the Python's variables, and what the commands print."""
    names, printed = {"__name__": "page"}, ""
    for language, code in blocks(page):
        for old, new in changes.items():
            code = re.sub(rf"\b{old}=\S+", new, code)
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            if (words := shlex.split(line, comments=True))[:2] == ["python", "-m"]:
                printed += output(words[2].removeprefix("deeprl."), *words[3:])
    return names, printed


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page("docs/python.md")[0]["stopped"]["steps"] < 20_000
    assert len(list(tmp_path.glob("runs/*/summary.json"))) == 3


def test_the_reference_lists_the_whole_api():
    reference = section("python.md", "Reference")
    assert all(re.search(rf"`(deeprl\.)?{name}\b", reference) for name in deeprl.__all__)
    assert all(f"`{name}`" in reference for name in [*inspect.signature(deeprl.run).parameters][:-1])


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = run_page("docs/tutorial.md")[0]
    assert page["results"]["best"]["value"] > -2 and (tmp_path / "runs/tank/emphasis.png").exists()
    assert page["emphasis"][50] > 3 * page["emphasis"][25]  # at the levels 0.6 and 0.35
    low, high = page["exported"](torch.tensor([[0.3], [0.9]]))
    assert low > 0.9 and high < 0.1 and page["policy"]([0.3]) == pytest.approx(low.numpy(), abs=1e-5)


def test_from_a_sweep_to_a_figure_and_a_search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brief = "steps=300 env.max_episode_steps=20 log.points=2 log.final_episodes=3 workers=1"
    assert "| cofpac over offpac |" in run_page("docs/studies.md", steps=brief)[1]
    found = yaml.safe_load((tmp_path / "runs/search/optimization_results.yaml").read_text())
    assert found["best_value"] == max(summary(f"search/{k}")["best"]["value"] for k in range(4))


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        assert (target := page.parent / name if name else page).exists(), name
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], (
            name,
            anchor,
        )
