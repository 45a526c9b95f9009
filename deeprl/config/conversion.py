"""Between plain values, as Hydra and `config.yaml` hold them, and typed settings."""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import msgspec
from msgspec import inspect as types

from deeprl import settings
from deeprl.errors import UserError
from deeprl.naming import FUNCTION, is_ours, name_of, resolve
from deeprl.settings import Job

Plain = dict[str, Any]
Objects = Mapping[str, Any]  # classes and functions from Python, by dotted key
CODE_KEYS = (
    r"algo\.(agent|rule|weighting\.target|(\w+\.)?encoder)|env\.(id|eval_id|interest|target|baselines)"
)


def leaves(node: Plain, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not a mapping, with its dotted key."""
    for name, value in node.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def updated(node: Plain, changes: Mapping[str, Any]) -> Plain:
    """A copy of `node`, with new values at some dotted keys."""
    for key, value in changes.items():
        name, _, rest = key.partition(".")
        node = node | {name: updated(node[name], {rest: value}) if rest else value}
    return node


def value_at(root: Any, key: str) -> Any:
    return reduce(getattr, key.split("."), root)


def _options(kind: Any) -> list[Any]:
    """The members of a union, or the one type."""
    kind = kind.type if isinstance(kind, types.Metadata) else kind
    return (
        [t for member in kind.types for t in _options(member)]
        if isinstance(kind, types.UnionType)
        else [kind]
    )


def _field_types(kind: Any, key: str) -> list[Any]:
    found = _options(types.type_info(kind))
    for name in key.split("."):
        fields = [field for t in found for field in getattr(t, "fields", ()) if field.name == name]
        found = [option for field in fields for option in _options(field.type)]
    return found


def convert(data: Any, kind: Any, prefix: str = "") -> Any:
    """`msgspec.convert`, with the offending key and value in the message."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        keys = re.findall(r"\.(\w+)", path)
        name = ".".join(filter(None, [prefix, *keys]))
        value = reduce(lambda node, key: node[key], keys, data)
        found = _field_types(kind, ".".join(keys)) if keys else _options(types.type_info(kind))
        if "enum value" in problem and (allowed := [x for t in found for x in getattr(t, "values", ())]):
            problem = f"choose from {', '.join(map(str, allowed))}"
        subject = name if isinstance(value, dict) else f"{name}={value}"
        raise UserError(
            f"{subject or 'the config'} is not valid: {problem[0].lower()}{problem[1:]}"
        ) from None


def agent_class(name: Any) -> Any:
    agent = resolve(name, "algo.agent")
    if not (isinstance(agent, type) and issubclass(getattr(agent, "Settings", object), settings.Neural)):
        raise UserError(
            f"{name_of(agent)} must be a subclass of deeprl.agents.base.Agent, and its Settings a subclass "
            "of its parent's"
        )
    return agent


def own_fields(kind: type) -> list[Any]:
    """The settings that a user's class declares."""
    names = {
        name for base in kind.__mro__ if not is_ours(base) for name in vars(base).get("__annotations__", ())
    }
    return [field for field in msgspec.structs.fields(kind) if field.name in names]


def default_of(field: Any) -> Any:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def to_algo(data: Plain) -> tuple[Any, dict[str, bool]]:
    """The settings; and the keys of their grid, each with whether its values can share a stack.

    A user's own setting takes a list even if it is declared as one number. Each value then gets a stack.
    """
    family = convert({key: data.get(key) for key in ("name", "family")}, settings.Algo, "algo").family
    if family == "neural":
        data = data | {"agent": agent_class(data.get("agent"))}
    kind = {"linear": settings.Linear, "tabular": settings.Tabular}.get(family) or data["agent"].Settings
    own, grid, apart = {field.name: field.type for field in own_fields(kind)}, {}, {}
    for key, value in leaves(data):
        options = _field_types(kind, key) if isinstance(value, list) and value else []
        if any(isinstance(option, types.FloatType | types.IntType) for option in options):
            grid[key] = any(isinstance(option, types.ListType) for option in options)
            if not grid[key] and key in own:
                apart[key] = [convert(item, own[key], f"algo.{key}") for item in value]
    algo = convert(data | {key: values[0] for key, values in apart.items()}, kind, "algo")
    for key, values in apart.items():
        setattr(algo, key, values)
    in_order = (key for key, _ in leaves(to_plain(algo)) if key in grid)
    return algo, {f"algo.{key}": grid[key] for key in in_order}


def with_options(env: Plain) -> Plain:
    """Keys that are particular to one environment become its `options`."""
    own = {name: value for name, value in env.items() if name in settings.Env.__struct_fields__}
    return {"options": {name: value for name, value in env.items() if name not in own}} | own


def to_job(data: Plain, objects: Objects) -> Job:
    data = {key: value for key, value in updated(data, objects).items() if (key, value) != ("steps", None)}
    data["algo"] = {key: x for key, x in data["algo"].items() if (key, x) != ("steps_per_update", None)}
    job = convert(data | {"env": with_options(data["env"]), "grid": (), "unstacked": ()}, Job)
    job.algo, grid = to_algo(data["algo"])
    job.grid, job.unstacked = tuple(grid), tuple(key for key, stacks in grid.items() if not stacks)
    return job


def to_plain(value: Any) -> Any:
    """Settings as `config.yaml` holds them. Classes and functions become their names."""
    if isinstance(value, Job):
        factories = {key: FUNCTION for key in ("id", "eval_id") if callable(getattr(value.env, key))}
        value = msgspec.structs.replace(value, env=msgspec.structs.replace(value.env, **factories))
    return msgspec.yaml.decode(msgspec.yaml.encode(value, enc_hook=name_of))
