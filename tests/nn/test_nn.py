import numpy as np
import pytest
import torch
from helpers import job
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy import stats

from deeprl.nn.distributions import Categorical, Normal
from deeprl.nn.layers import MLP
from deeprl.nn.optim import Optimizer, clip_jointly, step_size
from deeprl.nn.scaler import Scaler
from deeprl.nn.spec import Spec

NETWORK = replace(job().algo.actor, hidden=(8, 8), last_scale=1.0)


@pytest.mark.parametrize(
    ("kind", "stock"),
    [
        ("sgd", lambda p: torch.optim.SGD(p, 0.01, weight_decay=0.1)),
        ("rmsprop", lambda p: torch.optim.RMSprop(p, 0.01)),
        ("adam", lambda p: torch.optim.AdamW(p, 0.01, (0.9, 0.99), weight_decay=0.1)),
    ],
)
def test_optimizers_follow_pytorchs(kind, stock):
    net = MLP(3, 2, NETWORK, [0, 1], "test")
    config = replace(NETWORK, optimizer=kind, weight_decay=0.0 if kind == "rmsprop" else 0.1)
    ours, twin = (
        Optimizer(net, config),
        torch.cat([p.detach().flatten(1) for p in net.parameters()], 1)[:, None],
    )
    theirs, generator = stock([twin]), torch.Generator().manual_seed(0)
    ours.lr.fill_(0.01)
    for _ in range(10):
        twin.grad = torch.randn(twin.shape, generator=generator)
        ours.step(twin.grad.clone())
        theirs.step()
    torch.testing.assert_close(torch.cat([p.flatten(1) for p in net.parameters()], 1)[:, None], twin)


def test_muon_evens_out_singular_values():
    net = MLP(8, 1, NETWORK, [0], "test")
    optimizer, first = (
        Optimizer(net, replace(NETWORK, optimizer="muon", weight_decay=0.0)),
        net.hidden[0].weight,
    )
    optimizer.lr.fill_(1)
    before, grad = first.detach().clone(), torch.zeros_like(optimizer.flat)
    optimizer.views(grad)[first][0] = torch.diag(torch.logspace(-1.3, 0, 8))
    optimizer.step(grad)
    sizes = torch.linalg.svdvals(before - first)
    assert sizes.max() / sizes.min() < 3.1  # from 20, to between 0.5 and 1.5


def test_clipping_is_per_run_and_joint():
    a, b = torch.tensor([[[3.0]], [[0.3]], [[np.nan]]]), torch.tensor([[[4.0]], [[0.1]], [[1.0]]])
    clip_jointly([a, b], 3, 0.5)
    assert [*a[:2].ravel(), *b[:2].ravel()] == pytest.approx([0.3, 0.3, 0.4, 0.1], abs=1e-5)


def test_schedules():
    linear = replace(NETWORK, lr=[1.0, 2.0], schedule="linear", hold=0.5)
    assert [step_size(linear, u, 100).tolist() for u in (0, 50, 75)] == [[1, 2], [1, 2], [0.5, 1]]
    assert step_size(replace(NETWORK, lr=1.0, schedule="polynomial", scale=10, power=0.5), 30, 100) == 0.5


def test_the_provable_config_has_two_timescales():
    algo = job("experiment=provable").algo
    assert algo.critic.hidden == algo.emphasis.hidden == () != algo.actor.hidden
    for critic in (algo.critic, algo.emphasis):
        ratios = [step_size(algo.actor, 10**k, 1) / step_size(critic, 10**k, 1) for k in range(0, 16, 3)]
        assert (np.diff(ratios) < 0).all() and ratios[-1] < 1e-3 * ratios[0]
        assert 0.5 < critic.power < algo.actor.power <= 1 and critic.ridge > 0


def test_the_truncated_normal_is_scipys():
    mean, std, u = np.array([0.9, -0.2]), 0.4, np.random.default_rng(0).random((1, 50, 2))
    ours, theirs = (
        Normal(torch.tensor(mean), torch.tensor(std)),
        stats.truncnorm((-1 - mean) / std, (1 - mean) / std, mean, std),
    )
    action = ours.sample(torch.tensor(u))
    assert action.numpy() == pytest.approx(theirs.ppf(u), abs=1e-5)
    assert ours.log_prob(action)[..., 0].numpy() == pytest.approx(theirs.logpdf(action).sum(-1), abs=1e-5)
    assert ours.log_prob(torch.tensor([1.0, -1.0])).isfinite()


def test_categorical_sampling():
    noise = (torch.arange(1000.0).view(1, -1, 1) + 0.5) / 1000
    actions = Categorical(torch.tensor([0.2, 0.0, 0.8]).log().expand(1, 1000, 3)).sample(noise)
    assert actions.long().ravel().bincount().tolist() == [200, 0, 800]


def test_a_constant_column_divides_by_nothing():
    scaler, obs = (
        Scaler(Spec((3,), 1, False, 0.9, [0]), True),
        torch.tensor([[[0.0, 5000.1, 1.0], [0.0, 5000.1, 3.0]]]),
    )
    scaler.observe(obs, obs[..., :1])
    assert scaler(obs).tolist() == [[[0, 0, -1], [0, 0, 1]]]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.floats(-1e4, 1e4))
def test_running_statistics_equal_those_of_all_the_rows(sizes, level):
    rows = level + torch.randn(2, sum(sizes) + 2, 4, generator=torch.Generator().manual_seed(0))
    scaler = Scaler(Spec((3,), 1, False, 0.9, [0, 1]), True)
    for part in rows.split([2, *sizes], 1):
        scaler.observe(part[..., :3], part[..., 3:])
    std, mean = torch.std_mean(rows.double(), 1, correction=0, keepdim=True)
    found = torch.cat([scaler.mean, scaler.std, scaler.reward_scale], -1).double()
    wanted = torch.cat([mean[..., :3], std[..., :3], (mean**2 + std**2).sqrt()[..., 3:]], -1)
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("mean", "std"), [(0.95, 0.05), (-0.99, 0.3), (0.0, 2.0)])
def test_a_truncated_sample_has_the_true_derivatives(mean, std):
    """On average, they are those of the distribution's mean: 0.63 in the first case, and not 1."""

    def expectation(mean, std):
        return stats.truncnorm((-1 - mean) / std, (1 - mean) / std, mean, std).mean()

    both = torch.tensor([mean, std], requires_grad=True)
    Normal(*both).sample((torch.arange(5000) + 0.5) / 5000).mean().backward()
    steps = 1e-4 * np.eye(2)
    wanted = [(expectation(*[mean, std] + h) - expectation(*[mean, std] - h)) / 2e-4 for h in steps]
    assert both.grad.tolist() == pytest.approx(wanted, abs=0.01)
