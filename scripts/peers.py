"""Other libraries on our tasks, for `bench.py`. Prints one line of JSON. Needs the `bench` extra."""

import argparse
import importlib
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def mean_return(env: Any, policy: Callable[[np.ndarray], Any], episodes: int) -> float:
    """On the episodes of our final scores."""
    total = 0.0
    for episode in range(episodes):
        obs, over = env.reset(seed=1_000_000 + episode)[0], False
        while not over:
            obs, reward, *ends, _ = env.step(policy(obs))
            total, over = total + float(reward), any(ends)
    return round(total / episodes, 2)


def learn(args: argparse.Namespace) -> dict[str, Any]:
    """TD3 on uniformly random steps. Scoring is kept out of the times."""
    began = time.perf_counter()
    import gymnasium as gym
    import torch

    torch.set_num_threads(1)

    class FromRandomData(importlib.import_module("sbx" if args.peer == "sbx" else "stable_baselines3").TD3):
        def _sample_action(self, *_: Any, **__: Any) -> tuple[np.ndarray, np.ndarray]:
            action = self.action_space.sample()[None]
            return action, self.policy.scale_action(action)

    options = {"gamma": args.discount, "learning_rate": args.lr, "tau": args.tau, "seed": args.seed}
    if args.hidden:
        options["policy_kwargs"] = {"net_arch": {"pi": args.hidden[:2], "qf": args.hidden[-2:]}}
    if args.every:
        options |= {"train_freq": 32 * args.every, "gradient_steps": 32}
    model = FromRandomData("MlpPolicy", gym.make(args.env), device=args.device, **options)
    env = gym.make(args.env)
    curve, seconds = [], 0.0
    for _ in range(args.points):
        model.learn(args.steps // args.points, reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        score = mean_return(env, lambda obs: model.predict(obs, deterministic=True)[0], args.episodes)
        curve.append([round(seconds, 1), score])
        if curve[-1][1] >= args.until:
            break
        began = time.perf_counter()
    return {"seconds": seconds, "return": curve[-1][1], "curve": curve}


def saved(args: argparse.Namespace) -> dict[str, Any]:
    """What Stable-Baselines3 takes to start, to load a policy, to act, and to score 100 episodes."""
    began = time.perf_counter()
    import gymnasium as gym
    from stable_baselines3 import TD3
    from stable_baselines3.common.evaluation import evaluate_policy

    seconds, env = {"import": time.perf_counter() - began}, gym.make(args.env)
    model = TD3("MlpPolicy", env, policy_kwargs={"net_arch": [64, 64]}, device="cpu")
    model.save("peer.zip")
    for name, work in {
        "load": lambda: TD3.load("peer.zip", device="cpu"),
        "1000 actions": lambda: [model.predict(np.zeros(10), deterministic=True) for _ in range(1000)],
        "evaluate": lambda: evaluate_policy(model, env, 100, warn=False),
    }.items():
        began = time.perf_counter()
        work()
        seconds[name] = time.perf_counter() - began
    return seconds


def online(args: argparse.Namespace) -> dict[str, Any]:
    """SBX with its defaults, and `--calls` updates to a call. `steady` leaves out its start and compiling."""
    began = time.perf_counter()
    import gymnasium as gym
    import sbx

    sizes = {"net_arch": args.hidden} if args.hidden else {}
    model = getattr(sbx, args.peer.upper())(
        "MlpPolicy", gym.make(args.env), train_freq=args.calls, gradient_steps=args.calls, policy_kwargs=sizes
    )
    model.learn(640)
    started, done = time.perf_counter(), model.num_timesteps
    model.learn(args.steps - done, reset_num_timesteps=False)
    now = time.perf_counter()
    return {"seconds": now - began, "steady": (now - started) / (model.num_timesteps - done)}


def offline(args: argparse.Namespace) -> dict[str, Any]:
    """d3rlpy's IQL or TD3+BC, set up as in its D4RL scripts. Scoring is kept out of the times."""
    began = time.perf_counter()
    import d3rlpy
    import gymnasium as gym
    import polars as pl
    import torch
    from d3rlpy import algos, preprocessing

    torch.set_num_threads(1)
    d3rlpy.seed(args.seed)
    log = pl.read_parquet(args.log)
    arrays = [log.select(f"^{name}_.*$").to_numpy() for name in ("obs", "action")]
    data = d3rlpy.dataset.MDPDataset(
        *arrays, *(log[x].to_numpy() for x in ("reward", "terminated", "truncated"))
    )
    scaler = preprocessing.StandardObservationScaler()
    if args.peer == "iql":
        rewards = preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
        config = algos.IQLConfig(observation_scaler=scaler, reward_scaler=rewards)
    else:
        config = algos.TD3PlusBCConfig(observation_scaler=scaler)
    model, env, curve, seconds = config.create(), gym.make(args.env), [], 0.0
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in model.fitter(data, args.steps, args.steps // args.points, **quiet):
        seconds += time.perf_counter() - began
        curve.append(
            [round(seconds, 1), mean_return(env, lambda obs: model.predict(obs[None])[0], args.episodes)]
        )
        began = time.perf_counter()
    return {"seconds": seconds, "return": curve[-1][1], "curve": curve}


def mdptoolbox(args: argparse.Namespace) -> dict[str, Any]:
    from mdptoolbox import example, mdp

    if args.peer == "q_learning":
        P = np.array([[[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]]])
        R = np.array([[[16, 5], [75, 120]], [[80, 10], [6, 1]]])
        solvers = [lambda: mdp.QLearning(P, R, 0.8, n_iter=10_000)] * 20
    else:
        P, R = example.forest(args.steps)
        solvers = [lambda: mdp.PolicyIteration(P, R, 0.99)]
    began = time.perf_counter()
    for make in solvers:
        make().run()
    return {"seconds": (time.perf_counter() - began) / len(solvers)}


PEERS = {"sb3": learn, "sbx": learn, "saved": saved, "q_learning": mdptoolbox, "policy_iteration": mdptoolbox}
PEERS |= {"sac": online, "td3": online, "iql": offline, "td3bc": offline}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--env", default="Reacher-v5")
    parser.add_argument("--log", help="a Parquet file, for iql and td3bc")
    parser.add_argument("--steps", type=int, default=50_000, help="or states, for policy_iteration")
    parser.add_argument("--discount", type=float, default=0.94)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--hidden", type=int, nargs="*", help="the actor's two widths, then the critic's")
    parser.add_argument("--every", type=int, help="steps for each update, with 32 updates to a call")
    parser.add_argument("--calls", type=int, default=32, help="updates to a call, for sac and td3")
    parser.add_argument("--tau", type=float, default=0.005, help="the target rate")
    parser.add_argument("--points", type=int, default=1, help="scorings")
    parser.add_argument("--episodes", type=int, default=100, help="for each scoring")
    parser.add_argument("--until", type=float, default=np.inf, help="stop at this return")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(json.dumps(PEERS[arguments.peer](arguments)))
