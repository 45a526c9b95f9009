"""The one error that users are meant to see."""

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
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{error.name} is missing: install deeprl with its [{extra}] extra") from None
