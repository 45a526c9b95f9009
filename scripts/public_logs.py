"""The results on two public data sets in docs/benchmarks.md. Needs the `bench` extra."""

import argparse
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
from common import finished, table

import deeprl


def installed(package: str, *parts: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise SystemExit(f"{package} is not installed")
    return Path(spec.origin).parent.joinpath(*parts)


def patients(model: dict[str, np.ndarray], seed: int, count: int = 10_000) -> pl.DataFrame:
    """Stays under the clinicians' policy, by state id. States 713 and 714 are death and survival."""
    rng, rows = np.random.default_rng(seed), []

    def drawn(chances: np.ndarray) -> np.ndarray:
        return (chances.cumsum(1)[:, :-1] < rng.random((len(chances), 1))).sum(1)

    patient, state = np.arange(count), rng.choice(len(model["d_0"]), count, p=model["d_0"])
    while len(patient):
        action = drawn(model["expert_policy"][state])
        following = drawn(model["tx_mat"][state, action])
        row = {"episode": patient, "obs": state, "action": action, "next_obs": following}
        rows.append(
            pl.DataFrame(
                row | {"reward": model["r_mat"][state, action, following], "terminated": following > 712}
            )
        )
        patient, state = patient[following < 713], following[following < 713]
    return pl.concat(rows).sort("episode", maintain_order=True)


def sepsis(out: Path, seeds: range) -> str:
    """Each seed has its own log. A state that the log lacks gets the action 0."""
    model, rows = dict(np.load(installed("icu_sepsis", "envs", "assets", "dynamics.npz"))), []
    arrays = {"P": model["tx_mat"], "R": model["r_mat"], "p_layout": "SAS", "r_layout": "SAS"}
    for seed in seeds:
        if not (log := out / f"sepsis_{seed}.parquet").exists():
            patients(model, seed).write_parquet(log)
        agent = finished(out / f"sepsis_{seed}", env="Log", env__path=log, env__actions=25, seed=seed).agent()
        policy, known = np.zeros(716, int), agent.encoding.categories["obs"]
        policy[known] = agent.act(known)
        answer = deeprl.solve(**arrays, discount=1, start=model["d_0"], policy=policy)
        rows.append([seed, f"{answer.given.objective:.4f}"])
    return table(["seed", "exact survival"], rows)


def open_bandit(out: Path, seeds: range) -> str:
    """The uniformly random policy, from the log of Thompson sampling, beside the estimates of `obp`."""
    from obp.ope import InverseProbabilityWeighting, SelfNormalizedInverseProbabilityWeighting

    rows = []
    for campaign in ("all", "men", "women"):
        log = pl.read_csv(path := installed("obp", "dataset", "obd", "bts", campaign, f"{campaign}.csv"))
        items = log["item_id"].unique().to_list()
        columns = {"obs": ["position", *(f"user_feature_{k}" for k in range(4))], "action": "item_id"}
        found = deeprl.assess(
            lambda obs, items=items: dict.fromkeys(items, 1 / len(items)),
            path,
            env__columns=columns | {"reward": "click", "prob": "propensity_score"},
            env__terminates="every_row",
        )
        given = {"reward": "click", "action": "item_id", "pscore": "propensity_score"}
        given = {role: log[name].to_numpy() for role, name in given.items()}
        given["action_dist"] = np.full((len(log), max(items) + 1, 1), 1 / len(items))
        for name, theirs in (
            ("importance sampling", InverseProbabilityWeighting()),
            ("self-normalised importance sampling", SelfNormalizedInverseProbabilityWeighting()),
        ):
            ours = found["estimates"][name]["value"]
            rows.append([campaign, name, f"{ours:.8f}", f"{theirs.estimate_policy_value(**given):.8f}"])
    return table(["campaign", "estimate", "ours", "obp"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("sepsis", "open_bandit"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results", "logs"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    print(globals()[args.study](args.out, range(args.first_seed, args.first_seed + args.seeds)))
