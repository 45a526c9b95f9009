import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import Dial, Echo, checkpoint, csv_of, job, last, points, weights
from msgspec.structs import replace

import deeprl
from deeprl.agents.building import make_agent
from deeprl.agents.updates import Updater
from deeprl.agents.weightings import Emphasis, FollowOn
from deeprl.finite import problems
from deeprl.nn import state
from deeprl.nn.actor import Actor
from deeprl.nn.layout import Layout
from deeprl.nn.replay import Replay
from deeprl.nn.spec import Spec
from deeprl.streaming.linear import LinearLearner

SHORT = {"steps": 1400, "algo__warmup": 1000, "algo__envs": 10, "algo__batch_size": 64}
AGENTS = [
    ("cofpac", "Reacher", {}),
    ("ace", "Reacher", {"recipe": "paper"}),
    ("cofpac", "Reacher", {"recipe": "paper"}),
    ("ace", "CartPole", {"network": "linear"}),
    ("td3", "Reacher", {"behavior": "online"}),
    ("deep_bounded_ac", "CartPole", {}),
]


@pytest.mark.parametrize(("algo", "env", "options"), AGENTS)
def test_a_run_in_a_stack_matches_the_run_alone(train, algo, env, options):
    stack, alone = train(algo, env, runs=3, **SHORT, **options), train(algo, env, seed=2, **SHORT, **options)
    assert not np.allclose(*weights(stack)[:2])
    for part in ("actor", "critic"):
        assert weights(stack, part)[2] == pytest.approx(weights(alone, part)[0], abs=1e-4)
    assert stack["runs"][2]["metrics"] == pytest.approx(alone["runs"][0]["metrics"], rel=1e-3, abs=1e-5)


def test_the_same_seed_gives_the_same_numbers_on_any_cores(train):
    assert len({csv_of(train("cofpac", "Reacher", workers=n, **SHORT).directory) for n in (1, 1, 3)}) == 1


def test_large_networks_give_the_same_numbers_on_several_threads(train):
    large = {"algo__critic__hidden": [256, 256], "steps": 1100, "algo__warmup": 1000}
    np.testing.assert_equal(*(checkpoint(train("cofpac", "Pendulum", workers=n, **large)) for n in (1, 2)))


def test_a_diverging_run_leaves_the_others_intact(train):
    options = {"algo__critic__optimizer": "sgd", **SHORT}
    grid = train("cofpac", "Pendulum", algo__critic__lr=[1e12, 0.01], **options)
    assert [run["status"] for run in grid["runs"]] == ["diverged", "finished"]
    assert 1000 < grid["runs"][0]["failure"]["step"] <= 1400
    alone = train("cofpac", "Pendulum", algo__critic__lr=0.01, **options)
    assert grid["runs"][1]["metrics"] == pytest.approx(alone["runs"][0]["metrics"], rel=1e-3)
    with pytest.raises(deeprl.UserError, match="diverged"):
        grid.policy(0)


@pytest.mark.parametrize("what", ["observation", "reward"])
def test_a_nan_stops_one_run_and_says_where(train, what):
    class Faulty(Dial):
        age = 0

        def reset(self, *, seed=None, options=None):
            self.doomed = getattr(self, "doomed", seed == deeprl.seeding.integer(1, "train", 3, bits=31))
            return super().reset(seed=seed)

        def step(self, action):
            obs, reward, *rest = super().step(action)
            self.age += 1
            fault = np.nan if self.doomed and self.age == 120 else 0
            return (obs + fault, reward, *rest) if what == "observation" else (obs, reward + fault, *rest)

    results = train("cofpac", Faulty, runs=2, env__max_episode_steps=10, **SHORT)
    assert [run["status"] for run in results["runs"]] == ["finished", "diverged"]
    assert results["runs"][1]["failure"] == {
        "step": 1194,
        "reason": f"environment 3 gave a non-finite {what} at its step 120",
    }
    assert "nan" not in csv_of(results.directory) and "1,1,1400," not in csv_of(results.directory)


@pytest.mark.parametrize(
    ("ending", "recipe", "value"),
    [("truncated", "default", 10), ("both", "default", 1 / 0.28), ("truncated", "paper", 1 / 0.28)],
)
def test_time_limits_bootstrap_and_termination_wins(train, ending, recipe, value):
    """A fifth of the steps end an episode; if they are terminal, v = 1 + 0.9 · 0.8 · v."""
    task = {"env__id": "helpers:OneState-v0", "env__kwargs__ending": ending, "env__discount": 0.9}
    pace = {"algo__critic__target_every": 1, "algo__critic__schedule": "linear", "algo__critic__twin": False}
    pace |= {"algo__critic__lr": 0.04, "algo__critic__weight_decay": 0} if recipe == "default" else {}
    results = train("offpac", "Gym", recipe=recipe, behavior="uniform", steps=8000, **task, **pace)
    tolerance = 0.15 if recipe == "paper" else 0.04  # its clipping and RMSprop shrink the rare large errors
    assert results.agent().value([1.0]) == pytest.approx(value, rel=tolerance)


@pytest.mark.parametrize(
    ("bias", "interest"), [([0.0, 0.0], None), ([0.0, 3.0], None), ([0.0, 0.0], "numpy:ravel")]
)
def test_the_emphasis_network_on_continuous_states(train, bias, interest):
    fixed = {"algo__actor__lr": 0, "algo__actor__last_scale": 0, "algo__actor__bias": bias}
    task = {"env__id": "helpers:Drift-v0", "env__discount": 0.9, "env__interest": interest}
    task |= {"behavior": "uniform", "algo__critic__hidden": [4], "algo__actor__hidden": []}
    task |= {"algo__emphasis__lr": 0.01, "algo__replayed_batches": 1, "algo__critic__optimizer": "sgd"}
    agent = train(
        "cofpac", "Gym", steps=30_000, env__max_episode_steps=2000, log__points=1, **task, **fixed
    ).agent()
    x, p = np.linspace(0.02, 0.98, 25), 1 / (1 + np.exp(-bias[1]))
    i = x if interest else np.ones(25)
    truth = i + i.mean() * 9 * 2 * (p * x + (1 - p) * (1 - x))
    learned = agent.emphasis(x[:, None])
    assert learned == pytest.approx(truth, rel=0.1, abs=0.3)  # with π = μ and i = 1, that is 1 / (1 − γ)
    if bias[1]:
        assert abs(learned - truth).mean() < abs(np.median(truth) - truth).mean() / 3


@pytest.mark.parametrize(
    ("experiment", "problem"), [("emphasis_fork", problems.fork()), ("emphasis_baird", problems.baird())]
)
def test_the_emphasis_network_is_within_a_tenth_in_every_state(train, experiment, problem):
    run = train(None, None, experiment=experiment)["runs"][0]
    assert run["emphasis"] == pytest.approx(problem.emphasis(problem.target), rel=0.1)


def test_emphasis_decides_the_fork(train):
    """The benchmarks have more seeds, and the continuous fork."""
    runs = (train(algo, "Fork", runs=2, log__points=1) for algo in ("cofpac", "offpac"))
    cofpac, offpac = (last(results, "eval/objective") for results in runs)
    assert cofpac.min() >= 1.2 and 0.8 < offpac.min() <= offpac.max() < 0.9


def test_linear_critics_with_an_mlp_actor_solve_the_fork(train):
    assert last(train("cofpac", "Fork", experiment="provable"), "eval/objective")[0] > 1.15


def test_the_papers_rule_in_pytorch_follows_the_streaming_learner():
    """Linear, SGD and a batch of one. The streaming learner gets a constant feature for the bias."""
    base, lr, ridge = problems.random_problem(0.8, 4, 2, termination=0.2, seed=1, features=3), 0.05, 0.1
    X = base.features(0)
    p = problems.Problem(base.mdp, base.behavior, base.target, base.interest, lambda _: np.c_[X, np.ones(4)])
    stream = LinearLearner(replace(job("algo=gem", "env=Fork").algo, lr=lr, ridge=ridge, init_std=0), p, [0])
    algo = job(
        "env=Fork", "experiment=provable", f"algo.emphasis.ridge={ridge}", "algo.emphasis.last_scale=0"
    ).algo
    spec = Spec((3,), 2, True, 0.8, [0])
    emphasis, layout = Emphasis(algo, spec, None), Layout(3, 1)
    emphasis.estimator.optimizer.lr.fill_(lr)
    stream.advance(1)
    start = np.c_[stream.weights.m[0], stream.weights.m_aux[0]]
    emphasis.estimator.optimizer.flat.copy_(torch.tensor(start.ravel()))
    endings = 0
    for t in range(2, 300):
        s, a = stream.progress.position[0]
        stream.advance(t)
        s2 = stream.progress.position[0, 0]
        ended = stream.weights.trace[0, 0] == p.interest[s2]
        rows, endings = torch.zeros(1, 2, layout.width), endings + ended
        for name, value in {"obs": X[[s, s2]], "interest": p.interest[[s, s2], None], "last": ended}.items():
            layout.fields(rows)[name][:] = torch.tensor(value)
        batch = Replay(layout, rows, 1).gather(torch.zeros(1, 1, dtype=torch.long))
        loss, _ = emphasis.loss(batch, points(p.target[s, a] / p.behavior[s, a]))
        emphasis.estimator.minimize(loss)
    assert endings > 10 and abs(stream.weights.m).max() > 0.1
    assert emphasis.estimator.optimizer.flat.view(4, 2)[:, 0].numpy() == pytest.approx(
        stream.weights.m[0], abs=1e-4
    )


def random_replay(spec, runs, count, device="cpu"):
    layout = Layout(spec.observations, spec.action_columns)
    rows = torch.rand(runs, count, layout.width, generator=torch.Generator().manual_seed(0))
    fields = layout.fields(rows)
    fields["last"].copy_(fields["last"] < 0.2)
    fields["first"].copy_(fields["last"].roll(1, 1)).narrow(1, 0, 1).fill_(1)
    fields["terminated"].zero_()
    return Replay(layout, rows.to(device), 1)


def test_the_carried_and_the_rebuilt_trace_agree_and_restart():
    algo = job(
        "algo=ace", "recipe=paper", "algo.envs=1", "algo.steps_per_update=1", "algo.weighting.window=40"
    ).algo
    spec = Spec((2,), 1, False, 0.9, [0])
    actor, replay = Actor(algo.actor, spec), random_replay(spec, 1, 40)
    carried, rebuilt = (FollowOn(replace(algo, fresh_batch=fresh), spec, actor) for fresh in (True, False))
    whole = replay.gather(torch.arange(40)[None])
    with torch.no_grad():
        rho = (actor(whole.obs).log_prob(whole.action) - whole.log_mu).exp()
        traces = torch.cat(
            [carried.weight(replay.gather(torch.tensor([[t]])), rho[:, t : t + 1]) for t in range(40)], 1
        )
        torch.testing.assert_close(rebuilt.weight(whole, rho), traces)
    assert torch.equal(traces == whole.interest, whole.first > 0)


@pytest.mark.parametrize("form", ["discrete", "dict", "tuple"])
def test_the_saved_policy_takes_the_environments_own_forms(train, form):
    results = train("cofpac", lambda: gym.wrappers.TimeLimit(Echo(form), 10), steps=3000, algo__warmup=500)
    policy = deeprl.load_policy(results.directory)
    assert [policy(Echo(form).show(number)) for number in (-1, 0, 1)] == [-1, 0, 1]


@pytest.mark.parametrize(
    ("algo", "behavior"), [("cofpac", "uniform"), ("td3", "gaussian"), ("ace", "online")]
)
def test_large_units_need_no_tuning(train, algo, behavior):
    results = train(algo, "Gym", env__id="helpers:Dial-v0", behavior=behavior, steps=8000)
    assert [results.policy()([level, 5000])[0] for level in (3000, 7000)] == pytest.approx([30, 70], abs=4)


def test_saved_behaviour_follows_the_earlier_policy(train):
    first = train("offpac", "Gym", env__id="helpers:Echo-v0", steps=3000, algo__warmup=500)
    options = {"behavior": "saved", "behavior__path": first.directory, "log__final_episodes": 30, **SHORT}
    second = train("offpac", "Gym", env__id="helpers:Echo-v0", **options)
    assert second["references"]["behaviour policy"]["final/return"] == pytest.approx(
        10 * (1 - 0.1 * 2 / 3), abs=0.5
    )
    with pytest.raises(deeprl.UserError, match="observation values"):
        train("offpac", "CartPole", **options)


def test_the_deep_bounded_actor_learns_the_advantages(train):
    results = train("deep_bounded_ac", "Gosavi", steps=20_000)
    assert results["runs"][0]["policy"] == [1, 0]
    assert results["runs"][0]["values"] == pytest.approx([384.3, 432.7], rel=0.04)
    preferences = results.agent().q([0, 1]) - results.agent().value([0, 1])[:, None]
    assert preferences == pytest.approx(np.array([[-52.6, 0], [0, -92.3]]), abs=6)


def updated(device, capture, *overrides):
    algo, spec = job(*overrides, "algo.envs=1").algo, Spec((3,), 2, False, 0.9, [0, 1])
    agent = make_agent(algo, spec, device)
    updater = Updater(agent, random_replay(spec, 2, 200, device), 10, lambda _: 199)
    updater.captures = capture
    for update in range(10):
        updater(update)
    return state.tensors(agent)


@pytest.mark.parametrize("algo", ["cofpac", "ace"])
def test_an_update_never_reads_a_tensor_back(algo):
    """Meta tensors have no values, so this fails on a host read, or on a tensor left on the CPU."""
    assert all(tensor.is_meta for tensor in updated("meta", False, f"algo={algo}").values())


@pytest.mark.parametrize(
    ("algo", "env", "options"), [*AGENTS, ("cofpac", "Fork", {"experiment": "provable"})]
)
def test_a_taped_run_follows_the_eager_one(train, algo, env, options):
    """They round differently, which Adam and Muon magnify in the weights whose gradient is near 0."""
    taped, eager = (
        checkpoint(train(algo, env, runs=2, device="cpu", algo__capture=capture, **SHORT, **options))
        for capture in (True, False)
    )
    for name in (name for name in eager if name.startswith(("agent/", "stats/"))):
        ours, theirs = (np.nan_to_num(saved[name], posinf=0) for saved in (taped, eager))
        assert np.linalg.norm(ours - theirs) <= 1e-2 * np.linalg.norm(theirs) + 1e-6, name


def test_a_users_own_weighting_may_keep_state_in_python(train):
    own = {"algo__weighting__target": "helpers:Counting", "algo__steps_per_update": 20, **SHORT}
    assert last(train("offpac", "Pendulum", **own), "emphasis/mean") == (1400 - 1000) / 20
    with pytest.raises(deeprl.UserError, match="algo.capture=false"):
        train("offpac", "Pendulum", device="cpu", algo__capture=True, **own)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("algo", ["cofpac", "ace"])
def test_a_cuda_graph_matches_the_eager_update(algo):
    torch.testing.assert_close(
        *(updated("cuda", graph, f"algo={algo}") for graph in (True, False)), atol=1e-4, rtol=1e-3
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("algo", "env", "options"), AGENTS)
def test_checkpoints_move_between_devices(train, algo, env, options):
    directory = train(algo, env, device="cuda", **SHORT, **options).directory
    for device, steps in (("cpu", 1800), ("cuda", 2200)):
        results = deeprl.run(resume=directory, device=device, steps=steps)
        assert (results["steps"], results["runs"][0]["status"]) == (steps, "finished")


@pytest.mark.parametrize("overrides", [["env=Reacher"], ["env=Pendulum"], ["algo.encoder=helpers:Squares"]])
def test_the_first_twin_alone_is_the_first_of_both(overrides):
    spec = Spec(
        (3,),
        2,
        False,
        0.9,
        [0, 1, 2],
        encoder=(algo := job("algo=td3", *overrides).algo).encoder.replace("auto", "flatten"),
    )
    critic, (obs, action) = make_agent(algo, spec).critic, torch.rand(3, 5, 5).split([3, 2], -1)
    torch.testing.assert_close(critic.first(obs, action), critic.each(obs, action)[:, 0] + critic.offset)
