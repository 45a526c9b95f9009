"""Log files as blocks of named columns: CSV, Parquet, `.npz`, HDF5 and Minari. Writing the first three."""

import re
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from gymnasium import spaces

from deeprl.envs.spaces import Codec
from deeprl.errors import UserError, needs_extra
from deeprl.tables import BLOCK, Header, Table, read_arrays, read_table, require_room
from deeprl.text import normal

MAX_BYTES = 20_000_000_000
_MINARI_PROPENSITIES = {"log_prob": "log_prob", "action_log_probs": "log_prob", "prob": "prob"}


def _columns(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Views. An (N, k) array called `obs` becomes the columns obs_0 to obs_k−1."""
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        matrix = array.reshape(len(array), -1)
        kind = {"M": "datetime64[us]", "S": "U"}.get(matrix.dtype.kind, matrix.dtype.newbyteorder("="))
        matrix = matrix.astype(kind, copy=False)
        vector = matrix.shape[1] > 1 or (array.ndim > 1 and re.match("obs|next|action", name))
        columns |= {normal(name) + (f"_{k}" if vector else ""): column for k, column in enumerate(matrix.T)}
    return columns


def _hdf5_arrays(path: Path) -> dict[str, np.ndarray]:
    """As D4RL lays them out. Its `metadata` group holds the logger's weights, and nothing about the steps."""
    with needs_extra("hdf5"):
        import h5py
    if not h5py.is_hdf5(path):
        raise UserError(f"{path} is not an HDF5 file" if path.exists() else f"{path} does not exist")
    with h5py.File(path) as file:
        file.visit((names := list[str]()).append)
        found = {name: file[name] for name in names if not name.startswith("metadata/")}
        found = {name: x for name, x in found.items() if isinstance(x, h5py.Dataset) and x.shape}
        require_room(path, MAX_BYTES, sum(x.nbytes for x in found.values()))
        return {
            name: x.asstr(errors="replace")[()].astype(str) if h5py.check_string_dtype(x.dtype) else x[()]
            for name, x in found.items()
        }


def _array_tables(path: Path, arrays: Mapping[str, np.ndarray], faults: dict[str, str]) -> Iterator[Table]:
    """The usual length is the log's. An array of another length or kind is one of the `faults`."""
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim and array.size}
    if not lengths:
        raise UserError(f"{path} holds no arrays with values in them")
    length, fitting = statistics.mode(lengths.values()), {}
    for name in lengths:
        if lengths[name] != length:
            faults[normal(name)] = f"the arrays of {path} must have one length; they have {lengths}"
        elif arrays[name].dtype.kind not in "biufMSU":
            faults[normal(name)] = f"{name} in {path} must hold numbers or text, not {arrays[name].dtype}"
        else:
            fitting[name] = arrays[name]
    columns = _columns(fitting)
    for begin in range(0, length, BLOCK):
        frame = pl.DataFrame({name: column[begin : begin + BLOCK] for name, column in columns.items()})
        frame = frame.with_columns(**dict.fromkeys(faults))
        yield Table(path, frame, begin + 1 + np.arange(len(frame)), length, faults=faults)


def _as_lists(cells: pl.Series) -> pl.Series | None:
    """The cells as flat lists, if they are lists or arrays, or text such as `[0.5, 2]`."""
    if (
        cells.dtype == pl.String
        and cells.drop_nulls()[:1].str.contains(r"^\s*\[[\s\[]*-?\.?\d.*\]\s*$").any()
    ):
        return cells.str.extract_all(r"[^\s,\[\]]+")
    if not isinstance(cells.dtype, pl.List | pl.Array):
        return None
    cells = cells.cast(pl.List(cells.dtype.inner))
    while isinstance(cells.dtype, pl.List) and isinstance(cells.dtype.inner, pl.List | pl.Array):
        cells = cells.list.eval(pl.element().explode())
    return cells


def _spread(table: Table, widths: dict[str, int]) -> Table:
    """A struct's fields and a list's items become columns. `widths` remembers the lists' first lengths."""
    columns, waiting = dict[str, pl.Series](), table.frame.get_columns()
    while waiting:
        cells = waiting.pop(0)
        if isinstance(cells.dtype, pl.Struct):
            waiting[:0] = [part.alias(normal(f"{cells.name}_{part.name}")) for part in cells.struct.unnest()]
        elif (lists := _as_lists(cells)) is None or not (
            sizes := lists.list.len().fill_null(0).to_numpy()
        ).any():
            columns[cells.name] = cells
        else:
            width = widths.setdefault(cells.name, int(sizes[sizes.nonzero()[0][0]]))
            names = [f"{cells.name}_{k}" for k in range(width)]
            columns |= {name: lists.list.get(k, null_on_oob=True) for k, name in enumerate(names)}
            for k in np.flatnonzero((sizes != width) & (sizes > 0))[:1]:
                where = f"{table.path}, row {table.rows[k]}, column {cells.name}"
                table.faults[names[0]] = f"{where}: a list of {sizes[k]} values, where the first has {width}"
    return replace(table, frame=pl.DataFrame(columns))


def is_minari(path: str) -> bool:
    return Path(path).is_dir() or (not Path(path).exists() and bool(re.search(r"-v\d+$", path)))


def open_minari(path: str) -> Any:
    with needs_extra("minari"):
        import minari
    try:
        if not Path(path).is_dir():
            return minari.load_dataset(path)
        return minari.MinariDataset(Path(path, "data") if Path(path, "data").is_dir() else path)
    except ImportError as error:  # Minari imports a format's library only when it meets that format
        missing = getattr(error.__context__, "name", None) or error.name
        raise UserError(f"{path} needs {missing}: install deeprl with its [minari] extra") from None
    except (ValueError, FileNotFoundError) as error:
        raise UserError(f"{path} is not a Minari dataset on this machine: {error}") from None


def own_observations(codec: Codec, observations: Any) -> np.ndarray:
    """(N, ·) observations as a log holds them: a Discrete one as its number, any other flattened."""
    if isinstance(observations, dict):
        space: Any = codec.observation_space
        observations = tuple(observations[key] for key in space)
    if not isinstance(observations, tuple):
        return np.reshape(observations, (len(observations), -1))
    parts: Any = getattr(codec.observation_space, "spaces", ())
    flat = []
    for part, values in zip(parts.values() if isinstance(parts, dict) else parts, observations):
        inner = Codec(part, codec.action_space)
        flat.append(inner.from_log(own_observations(inner, values)))
    return np.hstack(flat)


def _prob_is_the_environments(dataset: Any, episode: Any) -> bool:
    """Gymnasium's finite tasks report each transition's probability as `prob`, and 1 at a reset."""
    prob = np.ravel(episode.infos["prob"])
    return (
        isinstance(dataset.observation_space, spaces.Discrete)
        or "toy_text" in str(dataset.env_spec and dataset.env_spec.entry_point)
        or (len(prob) > len(episode.rewards) and prob[0] == 1)
    )


def _minari_infos(episode: Any, propensities: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Propensities under their role's name, and any other number that each step has as `infos_KEY`."""
    steps, arrays = len(episode.rewards), {}
    for key, info in (episode.infos or {}).items():
        values = np.ravel(info)
        if len(values) in (steps, steps + 1) and values.dtype.kind in "biuf":
            # With one value more, the first is the reset's.
            arrays[propensities.get(key, f"infos_{key}")] = values[-steps:]
        elif key in propensities:
            raise UserError(f"episode {episode.id} has {steps} steps, but {len(values)} values of {key}")
    return arrays


def _minari_episodes(dataset: Any) -> Iterator[Any]:
    try:
        yield from dataset.iterate_episodes()
    except (ValueError, OSError) as error:
        raise UserError(
            f"Minari cannot read its dataset ({error}): write it again, in the hdf5 format"
        ) from None


def _minari_arrays(dataset: Any) -> dict[str, np.ndarray]:
    codec = Codec(dataset.observation_space, dataset.action_space)
    episodes: list[dict[str, np.ndarray]] = []
    propensities = dict(_MINARI_PROPENSITIES)
    for episode in _minari_episodes(dataset):
        if not episodes and "prob" in (episode.infos or {}) and _prob_is_the_environments(dataset, episode):
            del propensities["prob"]
        steps, obs = len(episode.rewards), own_observations(codec, episode.observations)
        arrays = {
            "obs": obs[:-1],
            "action": np.reshape(episode.actions, (steps, -1)),
            "reward": episode.rewards,
            "next_obs": obs[1:],
            "terminated": episode.terminations,
            "truncated": episode.truncations,
            "episode": np.full(steps, episode.id),
        } | _minari_infos(episode, propensities)
        if episodes and (arrays.keys() ^ episodes[0].keys()) & {*propensities.values()}:
            raise UserError(f"episode {episode.id} differs from the first in whether it has propensities")
        episodes.append(arrays)
    if not episodes:
        raise UserError("the Minari dataset has no episodes")
    names = [name for name in episodes[0] if all(name in episode for episode in episodes)]
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in names}


def blocks(path: str, is_header: Header, expected: str) -> Iterator[Table]:
    file, faults, widths = Path(path), dict[str, str](), dict[str, int]()
    if is_minari(path):
        yield from _array_tables(file, _minari_arrays(open_minari(path)), faults)
    elif file.suffix.lower() == ".npz":
        yield from _array_tables(file, read_arrays(file, MAX_BYTES, faults), faults)
    elif file.suffix.lower() in (".hdf5", ".h5"):
        yield from _array_tables(file, _hdf5_arrays(file), faults)
    else:
        yield from (_spread(table, widths) for table in read_table(file, is_header, expected, MAX_BYTES))


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, **arrays)  # type: ignore[arg-type]
        else:
            frame = pl.DataFrame(_columns(arrays))
            (frame.write_csv if path.suffix.lower() == ".csv" else frame.write_parquet)(file)
    partial.replace(path)
