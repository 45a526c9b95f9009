"""Export a run's greedy policy, with its normaliser and action mapping."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from deeprl.command import as_command
from deeprl.errors import UserError


def main() -> None:
    parser = argparse.ArgumentParser("python -m deeprl.export", description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("--run", type=int, help="index in the stack (default: the best setting's first)")
    parser.add_argument(
        "--best", action="store_true", help="the policy at the best point of the curve, not the last"
    )
    parser.add_argument(
        "--out", type=Path, help=".pt2 or .onnx (default: DIR/policy.pt2, and .onnx with that extra)"
    )
    args = parser.parse_args()
    if args.out and args.out.suffix not in (".pt2", ".onnx"):
        raise UserError("--out must end in .pt2 or .onnx")

    from deeprl.runs.exporting import export
    from deeprl.runs.saved import load

    policy = load(args.directory, args.run, args.best)
    name = "best_" * args.best + "policy" + f"_{policy.run}" * (policy.run != policy.metadata["best_run"])
    suffixes = (".pt2", ".onnx") if find_spec("onnxscript") else (".pt2",)
    for path in [args.out] if args.out else [args.directory / (name + suffix) for suffix in suffixes]:
        path.parent.mkdir(parents=True, exist_ok=True)
        export(policy, path)
        print(f"Wrote {path}")


if __name__ == "__main__":
    with as_command():
        main()
