"""What every `python -m deeprl.…` command runs inside."""

import atexit
import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from deeprl.errors import UserError


@contextmanager
def as_command() -> Iterator[None]:
    """Turn bad input and failed I/O into one line on stderr and a non-zero exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of users' labels
        sys.stdout.reconfigure(errors="backslashreplace")
    # Searching PyTorch's modules for garbage, as they load and again at exit, would cost a second.
    gc.set_threshold(10_000, 20)
    atexit.register(gc.freeze)
    try:
        yield
    except (UserError, OSError) as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
