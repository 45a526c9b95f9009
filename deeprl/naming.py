"""Classes and functions, and the `module:name` strings that stand for them in a config."""

import pkgutil
import sys
from functools import reduce
from typing import Any

from deeprl.errors import UserError

FUNCTION = "<function>"  # stands for an environment factory, and for other things without a name


def name_of(code: Any) -> str:
    """`module:name` if another process can import it, and otherwise its own name in angle brackets."""
    module, name = getattr(code, "__module__", None), getattr(code, "__qualname__", "")
    found = reduce(lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(str(module)))
    if found is code and module != "__main__":
        return f"{module}:{name}"
    return f"<{code.__name__}>" if isinstance(code, type) else FUNCTION


def is_placeholder(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("<")


def resolve(name: Any, key: str) -> Any:
    """What the setting `key` names. A class or function that Python passed in is returned as it is."""
    if callable(name):
        return name
    if is_placeholder(name):
        raise UserError(f"{key} was a Python object, {name}: pass it to deeprl.run again")
    try:
        return pkgutil.resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import {key}={name}: {error}") from None


def is_ours(code: Any) -> bool:
    """Whether a class or function belongs to this package."""
    return str(getattr(code, "__module__", "")).startswith("deeprl.")
