"""Solve an MDP file exactly."""

import argparse
from pathlib import Path

from deeprl.command import as_command
from deeprl.errors import UserError
from deeprl.solve import solve


def main() -> None:
    parser = argparse.ArgumentParser("python -m deeprl.solve", description=__doc__)
    parser.add_argument("file", help="an .npz, or a table: state,action,next_state,probability,reward[,time]")
    criterion = parser.add_argument_group("the criterion", "give one; a horizon may also have a discount")
    criterion.add_argument("--discount", type=float, help="for each step, or each unit of time")
    criterion.add_argument("--average", action="store_true", help="maximise reward per unit of time")
    criterion.add_argument("--horizon", type=int, metavar="N", help="the total over N decisions")
    criterion.add_argument(
        "--goal", nargs="+", action="extend", metavar="NAME", help="the total until one of these states"
    )
    by_state = parser.add_argument_group("inputs by state", "each is a table, or the name of an .npz's array")
    by_state.add_argument("--start", metavar="FROM", help="state,probability; or one state's name")
    by_state.add_argument("--policy", metavar="FROM", help="state,action[,probability][,period], to evaluate")
    by_state.add_argument("--final-values", metavar="FROM", help="state,value, collected at the horizon")
    parser.add_argument("--minimize", action="store_true", help="the rewards are costs")
    parser.add_argument("--method", choices=("policy", "value"), default="policy", help="which iteration")
    parser.add_argument("--out", type=Path, help="write every state's action and value to this CSV")
    parser.add_argument(
        "--terminal", nargs="+", action="extend", metavar="NAME", help="states that are meant to have no row"
    )
    parser.add_argument("--p-layout", metavar="AXES", help="of an .npz's P: ASS, SAS or SSA")
    parser.add_argument("--r-layout", metavar="AXES", help="of its R: SA, AS, S, or one of P's")
    parser.add_argument("--t-layout", metavar="AXES", help="of its T: as for R")
    options = vars(parser.parse_args())
    file, out = options.pop("file"), options.pop("out")
    for name in (file, options["start"], options["policy"], options["final_values"]):
        if out and name and out.exists() and Path(name).exists() and out.samefile(name):
            raise UserError(f"--out names the input file {name}")
    answer = solve(file, **options)
    if out:
        answer.save(out)
    print(answer.text(out))


if __name__ == "__main__":
    with as_command():
        main()
