"""The one error that users are meant to see, and how commands show it."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class UserError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


class Failure(NamedTuple):
    """Why one run of a stack stopped, and by which step. It is an outcome, not an exception."""

    step: int
    reason: str


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turn bad input and failed I/O into one line on stderr and a non-zero exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of users' labels
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (UserError, OSError) as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{error.name} is missing: install deeprl with its [{extra}] extra") from None
