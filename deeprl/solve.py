"""Solve an MDP file exactly."""

import argparse
from pathlib import Path

from deeprl.command import as_command
from deeprl.errors import UserError


def main() -> None:
    parser = argparse.ArgumentParser("python -m deeprl.solve", description=__doc__)
    parser.add_argument("file", help="an .npz, or a table: state,action,next_state,probability,reward[,time]")
    criterion = parser.add_mutually_exclusive_group(required=True)
    criterion.add_argument("--discount", type=float, help="for each step, or each unit of time")
    criterion.add_argument("--average", action="store_true", help="maximise reward per unit of time")
    parser.add_argument("--minimize", action="store_true", help="the rewards are costs")
    parser.add_argument("--method", choices=("policy", "value"), default="policy", help="which iteration")
    parser.add_argument("--out", type=Path, help="write every state's action and value to this CSV")
    parser.add_argument(
        "--terminal", nargs="+", action="extend", metavar="NAME", help="states that are meant to have no row"
    )
    parser.add_argument("--p-layout", metavar="AXES", help="of an .npz's P: ASS, SAS or SSA")
    parser.add_argument("--r-layout", metavar="AXES", help="of its R: SA, AS, or one of P's")
    parser.add_argument("--t-layout", metavar="AXES", help="of its T: as for R")
    args = parser.parse_args()

    from deeprl.finite import files, listing, optimal

    if args.out and args.out.exists() and args.out.samefile(args.file):
        raise UserError("--out names the input file")
    layouts = args.p_layout, args.r_layout, args.t_layout
    mdp = files.read_mdp(args.file, args.discount, args.average, args.minimize, args.terminal, *layouts)
    for note in mdp.notes:
        print(note, flush=True)
    best = (optimal.policy_iteration if args.method == "policy" else optimal.value_iteration)(mdp)
    columns = {
        "action": listing.action_names(mdp, best.policy.tolist()),
        "value": (mdp.sign * best.values + 0.0).tolist(),
    }
    print(listing.listing(mdp, columns, args.out, range(min(100, mdp.states))))
    if best.gain is not None:
        print(f"Gain {mdp.sign * best.gain:.7g} per unit of time; values are relative to the first state's")
    print(
        f"Bellman residual {best.residual:.1e}, after {best.iterations} iterations of {args.method} iteration"
    )


if __name__ == "__main__":
    with as_command():
        main()
