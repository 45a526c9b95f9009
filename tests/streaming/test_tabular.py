import numpy as np
import pytest
from helpers import Echo, csv_of, last

import deeprl

OPTIMUM = np.array([384.3333, 432.6667])


def values(results):
    return np.array([run["values"] for run in results["runs"]])


@pytest.mark.parametrize(("among", "expected"), [("all", [353.9, 369.7]), ("others", [339.5, 343.6])])
def test_the_papers_recipe_under_both_readings(train, among, expected):
    results = train("bounded_ac", "Gosavi", recipe="paper", runs=300, algo__explore__among=among)
    assert np.mean([run["policy"] == [1, 0] for run in results["runs"]]) >= 0.99
    assert values(results).mean(0) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("algo", ["bounded_ac", "q_learning"])
def test_the_default_closes_the_critics_gap(train, algo):
    results = train(algo, "Gosavi", runs=200)
    assert not last(results, "eval/regret").any()
    assert np.median(abs(values(results) / OPTIMUM - 1).max(1)) < 0.01


def test_the_classical_actor_grows_and_the_bounded_one_does_not(train):
    def size(algo, steps, **more):
        rates = {"algo__actor__power": 0.0, "algo__actor__lr": 0.5, "algo__explore__power": 0.0}
        return last(train(algo, "Gosavi", steps=steps, runs=5, **rates, **more), "actor/max_preference")

    bound = 2 * 120 / (1 - 0.8)
    assert (size("classic_ac", 100_000) > 8 * size("classic_ac", 10_000)).all()
    assert size("classic_ac", 10_000).min() > bound > size("bounded_ac", 100_000).max()
    assert size("classic_ac", 10_000, algo__bound=50).max() == 50


@pytest.mark.parametrize(("discount", "scale"), [(0.9, 1e-3), (0.99, 1e6)])
def test_random_mdps_need_no_tuning(train, discount, scale):
    problem = {"env__states": 50, "env__actions": 5, "env__discount": discount, "env__reward_scale": scale}
    results = train("bounded_ac", "Random", runs=2, **problem)
    assert last(results, "eval/regret").max() < 0.01 * results["references"]["random policy"]["eval/regret"]


def test_semi_markov_problems(train):
    average = train("bounded_ac", "GosaviSMDP", runs=40)
    assert np.mean(np.isclose(last(average, "eval/objective"), 2.1045, atol=1e-4)) >= 0.95
    discounted = train("bounded_ac", "GosaviSMDP", env__average=False, runs=10)
    assert not last(discounted, "eval/regret").any() and last(discounted, "error/value").mean() < 3


def test_boltzmann_selection(train):
    results = train(
        "bounded_ac", "Gosavi", runs=10, algo__explore__rule="boltzmann", algo__explore__temperature=30
    )
    assert not last(results, "eval/regret").any()


def test_a_small_airline_beats_emsr_b(train):
    results = train("bounded_ac", "Airline", env__seats=8, env__periods=24, steps=2_000_000)
    assert last(results, "eval/objective")[0] > results["references"]["EMSR-b, set once"]["eval/objective"]


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4"])
def test_toy_text(train, name):
    results = train("bounded_ac", "Gym", env__id=name)
    assert last(results, "eval/regret")[0] < 0.05 * results["references"]["random policy"]["eval/regret"]


@pytest.mark.parametrize("form", ["discrete", "tuple"])
def test_a_users_simulator_learns_and_resumes(train, form):
    given = {"env__id": "helpers:Echo-v0", "env__kwargs__form": form, "log__every": 500}
    whole, half = (train("q_learning", "Gym", steps=steps, **given) for steps in (3000, 1500))
    assert [whole.policy()(Echo(form).show(n)) for n in (-1, 0, 1)] == [-1, 0, 1]
    deeprl.run(resume=half.directory, steps=3000)
    assert csv_of(half.directory) == csv_of(whole.directory)
