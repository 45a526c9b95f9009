"""Other libraries on our tasks, for `bench.py`. Prints one line of JSON. Needs the `bench` extra."""

import argparse
import json
import time
from typing import Any

import numpy as np


def td3(args: argparse.Namespace) -> dict[str, Any]:
    """TD3 on uniformly random Reacher steps. Scoring is kept out of the times."""
    began = time.perf_counter()
    import gymnasium as gym
    import torch

    if args.peer == "sbx":
        from sbx import TD3
    else:
        from stable_baselines3 import TD3
    torch.set_num_threads(1)

    class FromRandomData(TD3):
        def _sample_action(self, *_: Any, **__: Any) -> tuple[np.ndarray, np.ndarray]:
            action = self.action_space.sample()[None]
            return action, action

    options: dict[str, Any] = {
        "gamma": args.discount,
        "learning_rate": args.lr,
        "seed": args.seed,
        "device": args.device,
    }
    if args.hidden:
        options["policy_kwargs"] = {"net_arch": {"pi": args.hidden[:2], "qf": args.hidden[-2:]}}
    if args.every > 1:
        options |= {"train_freq": 32 * args.every, "gradient_steps": 32, "tau": args.tau}
    model, env = FromRandomData("MlpPolicy", gym.make("Reacher-v5"), **options), gym.make("Reacher-v5")
    curve, seconds = [], 0.0
    for _ in range(args.points):
        model.learn(args.steps // args.points, reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        total = 0.0
        for episode in range(100):
            obs = env.reset(seed=1_000_000 + episode)[0]
            for _ in range(50):
                obs, reward, *_ = env.step(model.predict(obs, deterministic=True)[0])
                total += reward
        curve.append([round(seconds, 1), round(total / 100, 2)])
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("sb3", "sbx", "q_learning", "policy_iteration"))
    parser.add_argument("--steps", type=int, default=50_000, help="or states, for policy_iteration")
    parser.add_argument("--discount", type=float, default=0.94)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--hidden", type=int, nargs="*", help="the actor's two widths, then the critic's")
    parser.add_argument("--every", type=int, default=1, help="steps for each update")
    parser.add_argument("--tau", type=float, default=0.005, help="the target rate, with --every")
    parser.add_argument("--points", type=int, default=1, help="scorings")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(json.dumps((td3 if arguments.peer.startswith("sb") else mdptoolbox)(arguments)))
