import numpy as np
import pytest
import torch
from helpers import job
from msgspec.structs import replace
from scipy import stats

from deeprl.nn.actor import Scaler
from deeprl.nn.distributions import Categorical, Normal
from deeprl.nn.layers import MLP
from deeprl.nn.optim import Optimizer, clip_jointly, step_size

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
    ours, twin = Optimizer(net, kind, 0.0 if kind == "rmsprop" else 0.1, NETWORK), net.flat.clone()
    theirs, generator = stock([twin]), torch.Generator().manual_seed(0)
    ours.lr.fill_(0.01)
    for _ in range(10):
        twin.grad = torch.randn(twin.shape, generator=generator)
        ours.step(twin.grad.clone())
        theirs.step()
    torch.testing.assert_close(net.flat, twin)


def test_muon_evens_out_singular_values():
    net = MLP(8, 1, NETWORK, [0], "test")
    optimizer, before = Optimizer(net, "muon", 0.0, NETWORK), net.flat.clone()
    optimizer.lr.fill_(1)
    grad = torch.zeros_like(before)
    net.split(grad)[0][0][0, :8] = torch.diag(torch.logspace(-1.3, 0, 8))
    optimizer.step(grad)
    sizes = torch.linalg.svdvals(net.split(before - net.flat)[0][0][0])
    assert sizes.max() / sizes.min() < 2.5  # from 20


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
    scaler, obs = Scaler(1, 3), torch.tensor([[[0.0, 5000.1, 1.0], [0.0, 5000.1, 3.0]]])
    scaler.fit(obs)
    assert scaler(obs).tolist() == [[[0, 0, -1], [0, 0, 1]]]
