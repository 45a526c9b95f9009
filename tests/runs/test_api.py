"""`deeprl.run` and `deeprl.load`."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import SMALL, Dial, Echo, csv_of, last, weights

import deeprl
from deeprl.finite import problems

SHORT = {"steps": 400, "env__max_episode_steps": 10}


@pytest.mark.parametrize("name", ["Acrobot-v1", "Acrobot", "helpers:Dial-v0", "probes/Echo-v3"])
def test_any_gymnasium_id_is_an_env(train, name):
    if name not in gym.registry and "/" in name:
        gym.register(name, Echo)
    by_name, by_key = train("offpac", name, **SHORT), train("offpac", "Gym", env__id=name, **SHORT)
    assert csv_of(by_name.directory) == csv_of(by_key.directory)


def test_values_and_densities_are_in_the_environments_own_units(train):
    agent = train("cofpac", "helpers:Dial-v0", behavior="uniform", steps=6000, env__discount=0.0).agent()
    obs, actions = np.array([[3000, 5000], [7000, 5000]]), np.array([[60], [20]])
    assert agent.act(obs) == pytest.approx(np.array([[30], [70]]), abs=4)
    assert agent.q(obs, actions) == pytest.approx([-30, -50], abs=3)
    assert agent.value(obs) == pytest.approx([0, 0], abs=4) and agent.emphasis(obs) == pytest.approx([1, 1])
    grid, many = np.linspace(-10, 110, 1201), np.tile(obs[0], (1201, 1))
    assert agent.probabilities(many, grid).sum() * 0.1 == pytest.approx(1, abs=1e-3)
    assert agent.act(many, rng=np.random.default_rng(0)).std() == pytest.approx(0.05 * 50, rel=0.1)
    assert agent.act(obs[0]) == pytest.approx(agent.act(obs)[0]) and np.ndim(agent.value(obs[0])) == 0
    for bad in (
        lambda: agent.q(obs),
        lambda: agent.q(obs, [1]),
        lambda: agent.act(obs[:, :1]),
        lambda: agent.act([]),
    ):
        with pytest.raises(deeprl.UserError):
            bad()


@pytest.mark.parametrize("form", ["discrete", "dict", "tuple"])
def test_batches_in_every_form(train, form):
    agent = train("offpac", lambda: Echo(form), env__discount=0.0, **SHORT | {"steps": 2500}).agent()
    envs = gym.vector.SyncVectorEnv([lambda: Echo(form)] * 2)
    batch, numbers = envs.reset(seed=3)[0], [env.number for env in envs.envs]
    listed = list(gym.vector.utils.iterate(envs.observation_space, batch))
    assert agent.act(batch).tolist() == agent.act(listed).tolist() == numbers
    assert agent.q(batch) == pytest.approx(np.eye(3)[np.add(numbers, 1)], abs=0.15)
    assert agent.q(batch, numbers) == pytest.approx(agent.q(batch).max(1))
    assert agent.probabilities(batch).sum(1) == pytest.approx([1, 1])
    with pytest.raises(deeprl.UserError, match="learns no emphasis"):
        agent.emphasis(batch)


def test_what_was_scored_on_a_finite_problem_is_what_is_loaded(train):
    results = train("cofpac", "Collision", steps=600, runs=2, env__interest=lambda x: 1 + x[:, 0])
    agent, run = results.agent(1), results["runs"][1]
    assert agent.emphasis(range(8)) == pytest.approx(run["emphasis"], rel=1e-5)
    assert agent.value(range(8)) == pytest.approx(run["values"], abs=1e-5)


def test_streaming_learners_load_too(train):
    baird = problems.baird(features="one_hot")
    gem = train("gem", "Baird", env__features="one_hot", algo__lr=0.1, steps=6_000_000).agent()
    assert gem.emphasis(range(7)) == pytest.approx(baird.emphasis(baird.target), rel=0.1)
    for algo in ("q_learning", "bounded_ac"):
        agent = train(algo, "Gosavi", steps=300_000).agent()
        assert agent.q([0, 1]) == pytest.approx(np.array([[331.8, 384.3], [432.7, 340.4]]), abs=4)
        assert agent.act([0, 1]).tolist() == [1, 0] and agent.value("2") == pytest.approx(432.7, abs=4)


@pytest.mark.parametrize(("algo", "env", "workers"), [("offpac", "Pendulum", 2), ("gem", "Baird", 1)])
def test_a_callback_stops_a_run_that_is_saved_and_resumes(train, algo, env, workers):
    given, seen = {"steps": 800, "log__every": 200, "workers": workers}, []
    whole = train(algo, env, **given)
    stopped = train(algo, env, callback=lambda point: seen.append(point) or point["step"] == 400, **given)
    table = stopped.metrics()
    assert [point.step for point in seen] == table["step"].to_list() == [200, 400] and stopped["steps"] == 400
    assert [point[whole["curve"]] for point in seen] == pytest.approx(table[whole["curve"]].to_list())
    assert stopped.policy() and csv_of(deeprl.run(resume=stopped.directory).directory) == csv_of(
        whole.directory
    )


def test_a_warm_start_takes_other_settings(train):
    first = train("cofpac", "helpers:Dial-v0", steps=4000)
    frozen = {"algo__actor__lr": 0, "init": first.directory, "steps": 200}
    second = train("td3", Dial, runs=2, algo__critic__hidden=[8], env__max_episode_steps=10, **frozen)
    assert (
        np.array_equal(weights(second), weights(first).repeat(2, 0))
        and "critic began anew" in second["notes"][0]
    )
    assert last(second, "final/return") == pytest.approx([first["best"]["value"]] * 2, abs=3)
    with pytest.raises(deeprl.UserError, match="other layers"):
        train("cofpac", "helpers:Dial-v0", algo__actor__hidden=[8], **frozen)
    table = train("q_learning", "Gosavi").directory
    assert last(train("q_learning", "Gosavi", init=table, steps=10), "error/value") < 10
    with pytest.raises(deeprl.UserError, match="same"):
        train("q_learning", "Random", init=table, steps=10)


@pytest.mark.parametrize("algo", ["offpac", "q_learning"])
def test_a_separate_environment_gives_the_scores(train, algo):
    def doubled():
        return gym.wrappers.TransformReward(gym.make("Echo-v0"), lambda reward: 2 * reward)

    results = train(algo, "helpers:Echo-v0", eval_env=doubled, steps=2000)
    assert last(results, "eval/return") == last(results, "final/return") == 20
    with pytest.raises(deeprl.UserError, match="evaluation environment"):
        train(algo, "helpers:Echo-v0", env__eval_kwargs__form="tuple")


def test_the_best_policy_on_the_curve_is_kept_beside_the_last(train):
    results = train(
        "offpac", "Pendulum", steps=1000, runs=2, log__every=50, algo__actor__lr=0.3, workers=2, **SMALL
    )
    deeprl.run(resume=results.directory, steps=1050)
    for run in (0, 1):
        curve = results.metrics().filter(run=run)["eval/return"]
        for best, expected in ((True, curve.max()), (False, curve[-1])):
            policy, returns = deeprl.load_policy(results.directory, run, best=best), 0
            for k in range(2):
                env, over = gym.make("Pendulum-v1"), False
                obs = env.reset(seed=deeprl.seeding.integer(run, "evaluate", k, bits=31))[0]
                while not over:
                    obs, reward, _, over, _ = env.step(policy(obs))
                    returns += reward / 2
            assert returns == pytest.approx(expected, rel=1e-3)
        assert curve.max() > curve[-1] + 10


def test_a_users_config_directory(train, tmp_path):
    (folder := tmp_path / "mine" / "algo").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [td, _self_]\n"
    text += "algo: {name: slow, rule: 'deeprl.streaming.linear_rules:td', lr: 0.0}"
    (folder / "slow.yaml").write_text(text)
    errors = train("slow", "Fork", config_dir=folder.parent, steps=400).metrics()["error/value"]
    assert len(errors) == 2 and errors.n_unique() == 1
