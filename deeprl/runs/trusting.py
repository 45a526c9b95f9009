"""Which code a run directory may run.

A config can name any function, with its arguments, and a run can hold pickled classes. As with Jupyter's
notebooks, each user keeps a record of what they have run or approved, and nothing else is imported.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from deeprl.config.conversion import CODE_KEYS, Plain, leaves
from deeprl.errors import UserError
from deeprl.naming import is_placeholder, resolve

PICKLE = "objects.pickle"
WORDS = ("auto", "flatten", "start")  # which stand where code may
OUR_MODULES = {
    "env": r"deeprl\.finite\.(problems|airline|gosavi|files)",
    "algo": r"deeprl\.(agents\.\w+|nn\.encoders|streaming\.(linear|tabular)_rules)",
}
ARGUMENTS = {
    **dict.fromkeys(("env.id", "env.eval_id"), ("kwargs", "eval_kwargs")),
    **dict.fromkeys(("env.target", "env.baselines"), ("options",)),
}
_in_this_process: set[Path] = set()  # serves a user whose home cannot be written


def _is_ours(key: str, name: str) -> bool:
    module, _, attribute = name.partition(":")
    if not (re.fullmatch(OUR_MODULES[key.partition(".")[0]], module) and attribute.isidentifier()):
        return False
    return getattr(resolve(name, key), "__module__", None) == module  # and not something that it imports


def outside_code(directory: Path, config: Plain) -> dict[str, str]:
    """What `config`, or a part of one, would run that is not in this package, by key."""
    found = {}
    for key, name in leaves(config):
        if not re.fullmatch(CODE_KEYS, key) or name is None:
            continue
        is_id = key in ("env.id", "env.eval_id")
        if is_placeholder(name):
            if not is_id and (directory / PICKLE).is_file():
                found[key] = (
                    f"{PICKLE} (SHA-256 {hashlib.sha256((directory / PICKLE).read_bytes()).hexdigest()})"
                )
        elif ":" in str(name) if is_id else name not in WORDS and not _is_ours(key, str(name)):
            arguments = {
                part: config["env"][part] for part in ARGUMENTS.get(key, ()) if config["env"].get(part)
            }
            found[key] = f"{name} with {json.dumps(arguments, sort_keys=True, default=str)}".removesuffix(
                " with {}"
            )
    return found


def _record(key: str, what: str) -> Path:
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(data, "deeprl", "trusted", hashlib.sha256(f"{key}={what}".encode()).hexdigest())


def remember(directory: Path, config: Plain) -> dict[str, str]:
    """Record that this user has chosen to run what `config` names."""
    code = outside_code(directory, config)
    for record in (_record(*item) for item in code.items()):
        _in_this_process.add(record)
        with suppress(OSError):
            record.parent.mkdir(0o700, parents=True, exist_ok=True)
            record.touch()
    return code


def trust(directory: Path) -> dict[str, str]:
    """Approve all that a run directory names, and return it."""
    from deeprl.runs import directory as run_directory
    from deeprl.runs import saved, storage

    code = {}
    if (directory / storage.POLICY).is_file():
        metadata = saved.read(directory, best=False)[1]
        code = remember(directory, {part: metadata.get(part, {}) for part in ("algo", "env")})
    if not (directory / storage.POLICY).is_file() or (directory / run_directory.CONFIG).is_file():
        code |= remember(directory, run_directory.read_config(directory))
    return code


def require(directory: Path, config: Plain, but: Collection[str] = ()) -> None:
    """Refuse a config that names code that this user has not approved, at any key `but` those given."""
    for key, what in outside_code(directory, config).items():
        if key not in but and (record := _record(key, what)) not in _in_this_process and not record.exists():
            raise UserError(
                f"{directory} would run code from outside deeprl, {key}={what}, which you have not run here: "
                f"if you trust it, say so with python -m deeprl.trust {directory}"
            )
