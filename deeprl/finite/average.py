"""The best long-run reward per unit of time, by Howard's multichain policy iteration."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from deeprl.finite import chains
from deeprl.finite.improvement import Solution, backup, improve, solution, tie_margin, towards
from deeprl.finite.mdp import MDP

TIGHT = 1e-3  # narrows the ties while the gain rises, since the bias of a long queue dwarfs its rewards
RESIDUAL = 1e-5  # the most that an average-reward solution may have, relative to the largest reward
LEAP_EVERY = 4  # improvements under the average criterion


def _net_reward(mdp: MDP, gains: ndarray, margin: float) -> tuple[ndarray, bool]:
    """(S, A) r − g t, or −∞ for an action that leads to a lower gain; and whether any leads to a higher."""
    onward, best = backup(mdp, gains, np.zeros(mdp.available.shape))
    keeps = onward >= np.minimum(gains, best)[:, None] - margin
    net = mdp.mean_reward - gains[:, None] * mdp.mean_time
    return np.where(keeps, net, -np.inf), bool((best > gains + margin).any())


def howard(mdp: MDP, policy: ndarray, sweeps: int) -> Solution | None:
    """Howard's multichain policy iteration: raise the gains and, where they tie, the bias.

    His step for the gains carries news of a better class only one state further. Here it is an optimal
    stopping problem, solved in full. News of a rich but remote region is as slow, so now and then the
    policy that heads straight for the extreme of the bias is tried as well. None if rounding defeats it.
    """
    values, gains = chains.bias_and_gain(mdp, policy)
    seen, slack, iterations = set[int](), TIGHT, 0
    enough = RESIDUAL * abs(mdp.mean_reward).max()
    while np.isfinite(values).all() and abs(values).max() * np.finfo(float).eps <= enough:
        seen.add(hash(policy.tobytes()))
        tie = tie_margin(mdp, policy, gains * mdp.mean_time.max()) / mdp.mean_time.max()
        reward, rises = _net_reward(mdp, gains, tie)
        gain_margin, margin = max(slack, 1) * tie, slack * tie_margin(mdp, policy, values)
        better, swept = towards(mdp, policy, gains, gain_margin) if rises else policy, 1
        if np.array_equal(better, policy):
            better, swept = improve(mdp, policy, values, margin, sweeps, reward)
        iterations += swept
        if np.array_equal(better, policy):
            found = solution(mdp, policy, values, iterations, reward)
            return replace(found, gain=mdp.at_start(gains), gains=gains) if found.residual <= enough else None
        earned = chains.bias_and_gain(mdp, better)
        if len(seen) % LEAP_EVERY == 0:
            peak = np.arange(mdp.states) == abs(values - np.median(values)).argmax()
            leap = towards(mdp, better, 1.0 * peak, 0.5)
            leapt = chains.bias_and_gain(mdp, leap)
            if (rise := leapt[1] - earned[1]).min() >= -tie and rise.max() > tie:
                better, earned = leap, leapt
        rise = earned[1] - gains
        if hash(better.tobytes()) in seen or not rise.min() >= -gain_margin:
            slack *= 10  # as in `iterate`
        else:
            policy, (values, gains) = better, earned
            if slack <= 1:
                slack = TIGHT if rise.max() > tie else min(10 * slack, 1)
    return None
