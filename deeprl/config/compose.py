"""Composing `conf/`, and saying in one line what is wrong with an override."""

import difflib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import msgspec
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import MISSING, DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from deeprl.config.conversion import agent_class, default_of, own_fields
from deeprl.errors import UserError
from deeprl.naming import name_of

_PACKAGE = Path(__file__).parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("algo", "env", "recipe", "behavior", "experiment")
SEARCH_PATH = "hydra.searchpath"
LAUNCHER_EXTRAS = {"joblib": "joblib", "submitit_slurm": "slurm", "submitit_local": "slurm"}
OPEN_ENDED = ("env.kwargs", "env.eval_kwargs", "env.columns")  # users choose the keys below these


def _case(key: Any, cases: Mapping[Any, Any]) -> Any:
    """`${case:KEY,{...}}`: the entry for the key, or for the nearest number, or else the first."""
    if isinstance(key, int | float):
        return cases[
            min(cases, key=lambda case: abs(case - key) if isinstance(case, int | float) else math.inf)
        ]
    return cases.get(str(key), next(iter(cases.values())))


def _if_finite(finite: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`${if_finite:A,B}`: A on a finite off-policy problem, and B on any other task."""
    chosen = finite if _root_.env.kind.endswith("problem") else otherwise
    return OmegaConf.create(chosen) if isinstance(chosen, list) else chosen


OmegaConf.register_new_resolver("case", _case, replace=True)
OmegaConf.register_new_resolver("if_finite", _if_finite, replace=True)


def choices(group: str, folders: Sequence[Path] = ()) -> list[str]:
    """`folders` are users' config directories."""
    if group == "recipe":
        return ["default", *sorted({path.stem for path in CONF.glob("recipe/*/*.yaml")})]
    return sorted({path.stem for folder in (CONF, *folders) for path in (folder / group).glob("*.yaml")})


def _store(group: str, choice: str, node: dict[str, Any], package: str) -> None:
    folder, _, name = f"{group}/{choice}".rpartition("/")
    ConfigStore.instance().store(name, node, group=folder, package=package)


def offer_agent(choice: str, agent: Any) -> None:
    """Make `algo=choice` mean a user's class, with the defaults of its own settings."""
    algo = {"name": agent.__name__, "agent": choice}
    for field in own_fields(agent.Settings):
        algo[field.name] = (
            MISSING if field.required else msgspec.to_builtins(default_of(field), enc_hook=name_of)
        )
    _store("algo", choice, {"defaults": [agent.defaults, "_self_"], "algo": algo}, "_global_")


def _is_gym_id(choice: str) -> bool:
    if re.search(r"-v\d+$|:", choice):
        return True
    import gymnasium

    return any(choice in (spec.id, spec.id.rpartition("-v")[0]) for spec in gymnasium.registry.values())


def offer_choices(overrides: Sequence[str], folders: Sequence[Path]) -> None:
    """Where no file has the name, `env=ID` is a Gymnasium id, and `algo=module:Class` an agent."""
    for group, _, given in (override.partition("=") for override in overrides):
        named = {choice.strip("'\" ") for choice in given.split(",")} if group in ("algo", "env") else set()
        for choice in named - {*choices(group, folders)} if named else ():
            if group == "algo" and ":" in choice:
                offer_agent(choice, agent_class(choice))
            elif group == "env" and _is_gym_id(choice):
                _store("env", choice, {"defaults": ["/env/Gym@_here_", "_self_"], "id": choice}, "env")


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for name, value in node.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")


def _unknown_key(key: str, selected: Sequence[str], name: str) -> UserError:
    tree: Any = OmegaConf.to_container(compose(name, selected))
    known = [k for k in _keys(tree) if not k.startswith("hydra")] + list(GROUPS)
    alike = [k for k in known if k.split(".")[-1] == key.split(".")[-1].replace("gamma", "discount")]
    close = (
        difflib.get_close_matches(key, known, 1, 0.8) or alike[:3] or difflib.get_close_matches(key, known, 1)
    )
    hint = f"did you mean {' or '.join(close)}?" if close else "--cfg job lists them."
    return UserError(f"{key} is not a setting of this algo and env; {hint}")


@contextmanager
def plain_errors(overrides: Sequence[str], name: str = "train") -> Iterator[None]:
    """Restate Hydra's and OmegaConf's errors as `UserError`."""
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and choice in LAUNCHER_EXTRAS:
            raise UserError(
                f"this launcher is missing: install deeprl with its [{LAUNCHER_EXTRAS[choice]}] extra"
            ) from None
        options = ", ".join(choices(group) or error.options or ())
        more = {"env": ", or a Gymnasium id", "algo": ", or module:Class"}.get(group, "")
        raise UserError(f"{group}={choice} is unknown; choose from {options}{more}") from None
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} must be given") from None
    except OverrideParseException as error:
        hint = "write key=value, and quote a value with special characters: key=\"'value'\""
        raise UserError(f"cannot read {error.override!r}; {hint}") from None
    except (HydraException, OmegaConfBaseException) as error:
        if found := re.match(r"Could not override '([^']+)'", str(error)):
            selected = [o for o in overrides if o.split("=")[0] in (*GROUPS, SEARCH_PATH) and "," not in o]
            raise _unknown_key(found[1], selected, name) from None
        raise UserError(str(error).splitlines()[0]) from None


def search_path(folders: Sequence[Path]) -> list[str]:
    """The override that adds users' config directories, if there are any."""
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"the config directory {folder} does not exist")
    listed = ",".join(f"'file://{folder.resolve().as_posix()}'" for folder in folders)
    return [f"{SEARCH_PATH}=[{listed}]"] * bool(folders)


def without_default_behavior(overrides: Sequence[str]) -> list[str]:
    """`behavior=default` would override the task's own choice, which is what it means."""
    return [override for override in overrides if override != "behavior=default"]


def appendable(override: str) -> str:
    return f"++{override}" if override.startswith(OPEN_ENDED) else override


def compose(name: str, overrides: Sequence[str], values: Mapping[str, Any] | None = None) -> DictConfig:
    """`overrides` are in Hydra's grammar. `values` are Python objects, by dotted key."""
    callers = GlobalHydra.instance().hydra  # the user's own program may be a Hydra application
    GlobalHydra.instance().clear()
    try:
        with plain_errors(overrides, name), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            config = hydra.compose(name, [appendable(o) for o in overrides], return_hydra_config=True)
    finally:
        GlobalHydra.instance().hydra = callers
    known = set(_keys(OmegaConf.to_container(config)))
    for key, value in (values or {}).items():
        if key not in known and not (key.startswith(OPEN_ENDED) and ".".join(key.split(".")[:2]) in known):
            raise _unknown_key(key, overrides, name)
        with plain_errors(overrides, name), open_dict(config):
            OmegaConf.update(config, key, value)
    return config


def resolved(config: DictConfig) -> dict[str, Any]:
    """The user's part of the config, as plain values."""
    with plain_errors([]):
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        data: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    return data
