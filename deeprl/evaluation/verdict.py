"""The checks that estimates must pass, and the verdict that they then support."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from deeprl.evaluation import estimators
from deeprl.evaluation.estimators import (
    DIRECT,
    LOGGER,
    MIN_EFFECTIVE_ROWS,
    ROBUST,
    Estimate,
    Fit,
    Resampled,
    Steps,
)

MIN_EPISODES = 8
MARGIN = 0.02  # of the logger's value, or of its spread over states if that is larger
MOST_BEYOND = 0.02  # of the policy's choices
LEAST_RHO, MOST_RHO = 0.9, 1.5  # its mean is 1 where the log covers the policy
CANNOT_TELL = "the data cannot tell"


@dataclass
class Check:
    """`passed` is None if the check could not be made."""

    name: str
    passed: bool | None
    detail: str


@dataclass
class Verdict:
    estimates: dict[str, Estimate]
    difference: Estimate  # doubly robust, less the logger's
    checks: list[Check]
    verdict: str
    reason: str


def _enough(steps: Steps) -> Check:
    count = len(np.unique(steps.episode))
    fewer = f" are fewer than {MIN_EPISODES}" * (count < MIN_EPISODES)
    return Check("sample", not fewer, f"{count:,} held-out episodes{fewer}")


def _coverage(steps: Steps, beyond: float) -> Check:
    """ρ's mean is the share of the policy's choices that the logger ever makes in the same state."""
    mean, rows = steps.rho.mean(), estimators.effective(steps.interest * steps.rho)
    doubt = 3 * steps.rho.std() / len(steps.rho) ** 0.5
    few = "the log holds too few of the policy's actions"
    if beyond > MOST_BEYOND:
        fault = f"{beyond:.0%} of the policy's choices lie beyond the actions in the log"
    elif mean < 0.5 or mean + doubt < LEAST_RHO:
        fault = f"{few}: in like states, the logger ever makes only about {mean:.0%} of its choices"
    elif rows < MIN_EFFECTIVE_ROWS:
        fault = f"{few}: they amount to {rows:.0f} rows, and {MIN_EFFECTIVE_ROWS} are needed"
    elif mean - doubt > MOST_RHO:
        fault = f"the logger's probabilities seem wrong: the policy's actions are {mean:.1f} times too common"
    else:
        return Check(
            "coverage", True, f"the logged actions that are like the policy's amount to {rows:,.0f} rows"
        )
    return Check("coverage", False, fault)


def _agreement(gains: dict[str, Resampled], margin: float) -> Check:
    """`gains` are the estimates less the logger's value."""
    for (name, high), (other, low) in permutations(gains.items(), 2):
        if high.low > margin and low.high < -margin:
            fault = f"the {name} estimate finds a gain, and the {other} one a loss"
            break
    else:
        direct, robust = gains.get(DIRECT, gains[ROBUST]), gains[ROBUST]
        gap = max(direct.low - robust.high, robust.low - direct.high)
        if gap <= max(margin, min(abs(direct.value), abs(robust.value))):
            return Check("agreement", True, "no estimate contradicts another")
        fault = "the direct and doubly robust ones lie further from each other than from the logger's value"
    return Check("agreement", False, f"the estimates contradict each other: {fault}")


def assess(
    steps: Steps, fit: Fit, checks: Sequence[Check] = (), beyond: float = 0.0, unbiased: bool = False
) -> Verdict:
    """`checks` were made on the whole log, and `beyond` is the share of choices outside its actions.

    If the weights are exact, the doubly robust estimate is `unbiased` whatever the fit, and decides alone.
    """
    found = estimators.estimate(steps, fit)
    logger = found[LOGGER]
    margin = MARGIN * max(abs(logger.value), 0 if unbiased else (steps.interest * steps.returns()).std())
    usable = [
        name
        for name, e in found.items()
        if e.effective_rows >= MIN_EFFECTIVE_ROWS or name in (DIRECT, ROBUST)
    ]
    gains = {
        name: found[name] - logger for name in usable if name != LOGGER and not (unbiased and name == DIRECT)
    }
    sample, coverage = _enough(steps), _coverage(steps, beyond)
    agreement = (
        _agreement(gains, margin) if coverage.passed else Check("agreement", None, "it needs coverage")
    )
    checks = [sample, coverage, *checks, agreement]

    robust, direct = gains[ROBUST], gains.get(DIRECT, gains[ROBUST])
    verdict, reason = CANNOT_TELL, "the estimates do not set the two policies clearly apart"
    if failed := [f"{check.name} check failed: {check.detail}" for check in checks if check.passed is False]:
        reason = "the " + ". The ".join(failed)
    elif robust.high < -margin and direct.high < 0:
        verdict, reason = "worse", "the interval of the difference lies below zero"
    elif robust.low > margin and direct.low > 0:
        verdict, reason = "better", "the interval of the difference lies above zero"

    sound = bool(sample.passed and coverage.passed)
    estimates = {name: e.reported(name == LOGGER or (sound and name in usable)) for name, e in found.items()}
    for name in {DIRECT} if unbiased else {*usable} - {LOGGER}:
        if sound:  # resampling cannot see a model's bias, which the doubly robust estimate corrects
            estimates[name].low = min(found[name].low, found[ROBUST].low)
            estimates[name].high = max(found[name].high, found[ROBUST].high)
    return Verdict(estimates, robust.reported(sound), checks, verdict, reason)
