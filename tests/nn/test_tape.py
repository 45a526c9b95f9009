import torch
from hypothesis import given
from hypothesis import strategies as st

from deeprl.nn.capture import captured

STEPS = {
    "reflect": lambda x, y: 1 - x,
    "multiply": lambda x, y: x * y,
    "in place": lambda x, y: (x + 0).mul_(y),
    "in a view": lambda x, y: (x + 0)[:, :2].add_(y[:, 2:])._base,
    "transpose": lambda x, y: x.T,
    "constant": lambda x, y: x + torch.ones_like(y) / 4,
    "accumulate": lambda x, y: torch.zeros(4, 4).add_(x),
    "normalise": lambda x, y: torch.nn.functional.layer_norm(x, (4,)),
    "product": lambda x, y: (x @ y).tanh(),
    "join": lambda x, y: torch.cat([x[:1], y[1:]]),
}


@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 9), st.integers(0, 9)), min_size=5))
def test_a_tape_follows_any_program(program):
    def learner():
        weights = torch.linspace(-1, 1, 16).view(4, 4).clone()

        def learn(x):
            values = [x, weights.detach().requires_grad_()]
            for name, *picks in program:
                values.append(STEPS[name](*(values[-1 - pick % len(values)] for pick in picks)))
            (grad,) = torch.autograd.grad((values[-1] * values[1]).sum(), values[1])
            result = values[len(values) // 2].detach() + 0
            weights.sub_(grad.clamp(-1, 1), alpha=0.1)
            return result

        return weights, learn

    (weights, eager), (taped_weights, function) = learner(), learner()
    taped = captured(function, [torch.zeros(4, 4)], [taped_weights])
    for x in torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(0)):
        torch.testing.assert_close((taped(x), taped_weights), (eager(x), weights), atol=1e-4, rtol=1e-4)
