"""`deeprl.solve`, the call. It is a package so that `python -m deeprl.solve` can have the same name."""

import os
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deeprl.errors import UserError

if TYPE_CHECKING:
    from deeprl.finite.answer import Answer


def solve(
    P: Any,
    R: Any = None,
    discount: float | None = None,
    *,
    T: Any = None,
    average: bool = False,
    horizon: int | None = None,
    goal: Any = None,
    minimize: bool = False,
    method: str = "policy",
    start: Any = None,
    policy: Any = None,
    final_values: Any = None,
    terminal: Any = None,
    p_layout: str | None = None,
    r_layout: str | None = None,
    t_layout: str | None = None,
) -> "Answer":
    """Solve an MDP exactly, as `python -m deeprl.solve` does.

    Args:
        P: an MDP file's path, or the transition probabilities: an array, or a sparse matrix for each action.
        R: the rewards, by state, by state and action, or like `P`. −∞ marks an unavailable action.
        discount: for each step or, with sojourn times, each unit of time.
        T: the sojourn times, in any of `R`'s forms.
        average: maximise reward per unit of time, in place of a discount.
        horizon: the number of decisions. The discount is then 1 by default.
        goal: names or patterns of states, one of which must be reached. The discount is then 1.
        minimize: the rewards are costs.
        method: `policy` or `value` iteration.
        start: a state, or probabilities by state as an array, a mapping or a table's path.
        policy: one to evaluate beside the optimum: actions or probabilities, in the same three forms.
        final_values: what each state is worth at the horizon, in the same three forms.
        terminal: names or patterns of the states that are meant to have no row of their own.
        p_layout, r_layout, t_layout: the order of an array's axes, such as SAS. By default it is inferred.
    """
    from deeprl.finite import answer, files, terminals

    if average and not (discount is None and horizon is None and goal is None):
        raise UserError("average reward takes no discount, horizon or goal")
    if not average and discount is None and horizon is None and goal is None:
        raise UserError("give a criterion: a discount, average reward, a horizon or a goal")
    if goal is not None and (horizon is not None or discount not in (None, 1)):
        raise UserError("a goal takes no horizon, and no discount but 1")
    if horizon is not None and not (isinstance(horizon, Integral) and horizon >= 1):
        raise UserError(f"the horizon must be a whole number of at least 1, not {horizon}")
    if final_values is not None and horizon is None:
        raise UserError("final values need a horizon")
    if method not in answer.METHODS:
        raise UserError(f"the method must be policy or value, not {method!r}")
    is_file = isinstance(P, str | os.PathLike)
    if is_file != (R is None) or (is_file and T is not None):
        raise UserError("give either the arrays P and R, or a file's path with keywords such as discount=0.9")
    mdp, given = files.load(
        Path(P) if is_file else {name: x for name, x in zip("PRT", (P, R, T)) if x is not None},
        1.0 if discount is None and not average else discount,
        average,
        minimize,
        terminal,
        {"P": p_layout, "R": r_layout, "T": t_layout},
        start=start,
        policy=policy,
        final_values=final_values,
    )
    return answer.answer(mdp, method, horizon, terminals.as_names(goal), **given)
