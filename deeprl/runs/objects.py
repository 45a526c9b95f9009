"""Classes and functions that no other process can import, such as a notebook's, kept with their run.

Environment factories are left out: they may hold connections or data, so the user passes them again.
"""

import io
import pickle
import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import msgspec

from deeprl.config.conversion import CODE_KEYS, Objects, Plain, default_of, leaves, own_fields, value_at
from deeprl.errors import UserError
from deeprl.naming import is_placeholder, name_of
from deeprl.runs import storage, trusting
from deeprl.settings import Job

# Unpickling a class in the process that defined it would overwrite its methods.
_in_this_process: dict[tuple[Path, bytes], Objects] = {}


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle alone loses the fields of a class of settings, and refuses their ranges."""
        if isinstance(value, msgspec.Meta):
            return partial(msgspec.Meta, **dict(value.__rich_repr__())), ()
        if not (
            isinstance(value, type) and issubclass(value, msgspec.Struct) and is_placeholder(name_of(value))
        ):
            return super().reducer_override(value)
        fields = [
            (f.name, f.type) if f.required else (f.name, f.type, default_of(f)) for f in own_fields(value)
        ]
        methods = {k: v for k, v in vars(value).items() if isinstance(v, property | FunctionType)}
        make = partial(
            msgspec.defstruct, bases=value.__bases__, module=value.__module__, namespace=methods, kw_only=True
        )
        return make, (value.__name__, fields)


def _keys(config: Plain) -> list[str]:
    named = (key for key, name in leaves(config) if re.fullmatch(CODE_KEYS, key) and is_placeholder(name))
    return [key for key in named if key not in ("env.id", "env.eval_id")]


def _stored(directory: Path) -> tuple[Path, bytes]:
    path = directory / trusting.PICKLE
    return directory.resolve(), path.read_bytes() if path.is_file() else b""


def save(directory: Path, job: Job, config: Plain) -> None:
    """`config` is `job` as plain values. What cannot be pickled is known to this process alone."""
    if objects := {key: value_at(job, key) for key in _keys(config)}:
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            _Pickler(buffer := io.BytesIO()).dump(objects)
            storage.write_atomically(directory / trusting.PICKLE, buffer.getvalue())
        _in_this_process[_stored(directory)] = objects


def load(directory: Path, config: Plain, but: Collection[str] = ()) -> Objects:
    """Check that `config` is trusted, and return the objects that it needs, at all keys `but` those given."""
    trusting.require(directory, config, but)
    if not (keys := set(_keys(config)) - set(but)):
        return {}
    stored = _stored(directory)
    if stored not in _in_this_process and stored[1]:
        try:
            _in_this_process[stored] = pickle.loads(stored[1])
        except Exception as error:
            raise UserError(
                f"cannot load {directory / trusting.PICKLE} ({error}): use the Python version that wrote it"
            ) from None
    return {key: value for key, value in _in_this_process.get(stored, {}).items() if key in keys}
