"""Log files as blocks of named columns: CSV, Parquet, `.npz`, HDF5 and Minari. Writing the first three."""

import re
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from deeprl.cells import Table
from deeprl.datasets.minari_logs import (
    is_minari,
    minari_arrays,
    open_minari,
)
from deeprl.errors import UserError, needs_extra
from deeprl.tables import BLOCK, Header, read_arrays, read_table, require_room
from deeprl.text import normal

MAX_BYTES = 20_000_000_000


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


def blocks(path: str, is_header: Header, expected: str) -> Iterator[Table]:
    file, faults, widths = Path(path), dict[str, str](), dict[str, int]()
    if is_minari(path):
        yield from _array_tables(file, minari_arrays(open_minari(path)), faults)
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
