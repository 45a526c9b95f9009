"""Allow a run directory from someone else to import and call the code that it names."""

import argparse
from pathlib import Path

from deeprl.command import as_command


def main() -> None:
    parser = argparse.ArgumentParser("python -m deeprl.trust", description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR")
    directories = parser.parse_args().directories

    from deeprl.runs import trusting

    for directory in directories:
        named = [f"{key}={what}" for key, what in trusting.trust(directory).items()]
        print(
            f"Trusted in {directory}: {'; '.join(named)}" if named else f"{directory} names no outside code"
        )


if __name__ == "__main__":
    with as_command():
        main()
