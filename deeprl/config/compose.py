"""Composing `conf/`, and saying in one line what is wrong with an override."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from deeprl.errors import UserError

_PACKAGE = Path(__file__).parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("algo", "env", "recipe", "network", "behavior", "experiment")
LAUNCHER_EXTRAS = {"joblib": "joblib", "submitit_slurm": "slurm", "submitit_local": "slurm"}
OPEN_ENDED = ("env.kwargs", "env.columns")  # users choose the keys below these


def _nearest(key: Any, table: Mapping[float, float]) -> float:
    """`${nearest:KEY,TABLE}`: the entry whose key is closest. A bad key is left for the checks to name."""
    return table[min(table, key=lambda k: abs(k - key) if isinstance(key, int | float) else 0)]


OmegaConf.register_new_resolver("nearest", _nearest, replace=True)


def choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for name, value in node.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")


def _unknown_key(key: str, selected: Sequence[str], name: str) -> UserError:
    tree: Any = OmegaConf.to_container(compose(name, selected))
    known = [k for k in _keys(tree) if not k.startswith(("hydra", "tables"))] + list(GROUPS)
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
        raise UserError(f"{group}={choice} is unknown; choose from {options}") from None
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} must be given") from None
    except OverrideParseException as error:
        hint = "write key=value, and quote a value with special characters: key=\"'value'\""
        raise UserError(f"cannot read {error.override!r}; {hint}") from None
    except (HydraException, OmegaConfBaseException) as error:
        if found := re.match(r"Could not override '([^']+)'", str(error)):
            raise _unknown_key(
                found[1], [o for o in overrides if o.split("=")[0] in GROUPS and "," not in o], name
            ) from None
        raise UserError(str(error).splitlines()[0]) from None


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
    data.pop("tables", None)
    return data
