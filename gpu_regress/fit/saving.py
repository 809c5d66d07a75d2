"""A fit's saved form: Parquet and JSON. docs/files.md describes it."""

import json
import math
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_regress import __version__
from gpu_regress.data.files.replacing import check_folder, finish_replacing, replacing_folder
from gpu_regress.data.files.writing import parquet_writer
from gpu_regress.data.frames import Flavor, as_frame
from gpu_regress.data.labels import plain
from gpu_regress.data.periods import PandasType, read_stream
from gpu_regress.errors import RegressError
from gpu_regress.execution.joining import on_host
from gpu_regress.fit.saved_model import check_solution, describe_model, restore_model
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Effects, Solution

FORMAT, VERSION = "gpu-regress model", 1
DESCRIPTION = "model.json"
_FITS, _LABELS, _EFFECTS = "model_fits.parquet", "model_labels.parquet", "model_effects.parquet"


def model_files(absorbs: bool) -> list[str]:
    return [DESCRIPTION, _FITS, _LABELS, *[_EFFECTS] * absorbs]


def save_model(fitted: Fitted, flavor: Flavor, path: Any) -> None:
    folder = _folder(path)
    check_folder(folder, model_files(bool(fitted.model.spec.absorb)))
    with replacing_folder(folder, DESCRIPTION) as staging, model_writer(staging, flavor) as append:
        append(fitted)


def _folder(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise RegressError(f"A model is saved in a folder, so give its path, not {path!r}.")
    return Path(path).expanduser()


@contextmanager
def model_writer(folder: Path, flavor: Flavor) -> Iterator[Callable[[Fitted], None]]:
    """A context that gives a function to call with each part of a fit."""
    description: dict[str, Any] = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    n_fits = 0

    def append(part: Fitted) -> None:
        nonlocal n_fits
        model, solution = part.model, on_host(part).solution
        arrays, effects = solution.arrays(), solution.effects
        if n_fits == 0:
            pq.write_table(_label_table(part, flavor), folder / _LABELS)
            description.update(describe_model(model), backend=part.backend, frame=flavor.library)
            description["keys"] = part.keys.column_names
            description["unordered"] = list(flavor.unordered)
            description["arrays"] = {name: array.shape[1:] for name, array in arrays.items()}
        k, columns = model.n_responses, {name: _column(array) for name, array in arrays.items()}
        for at, key in enumerate(part.keys.columns):
            key = plain(key) if key.type == pa.string_view() else key
            columns[f"key_{at}"] = key if k == 1 else key.take(np.arange(len(solution)) // k)
        add_fits(pa.table(columns))
        if effects is not None:
            effects = replace(effects, fit=effects.fit + n_fits)
            add_effects(pa.table({name: _column(array) for name, array in vars(effects).items()}))
        n_fits += len(solution)

    with ExitStack() as stack:
        add_fits = stack.enter_context(parquet_writer(folder / _FITS))
        add_effects = stack.enter_context(parquet_writer(folder / _EFFECTS))
        yield append
    names = model_files(bool(description["options"].get("absorb")))[1:]
    description["files"] = {name: _file_checksum(folder / name) for name in names}
    description["checksum"] = _checksum(description)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")


def _column(array: np.ndarray) -> pa.Array:
    values = pa.array(array.ravel())
    if array.ndim == 1:
        return values
    item = pa.field("element", values.type, nullable=False)
    offsets = np.arange(len(array) + 1) * math.prod(array.shape[1:])
    return pa.LargeListArray.from_arrays(offsets, values, pa.large_list(item))


def _label_table(fitted: Fitted, flavor: Flavor) -> pa.Table:
    """One row: a key in the types that the caller's frame gave it, then each list of levels."""
    model, key, stream = fitted.model, pa.table({}), pa.BufferOutputStream()
    if flavor.key_types:
        key = pa.table(flavor.frame(fitted.keys.select(list(flavor.key_types))[:1]))
    with pa.ipc.new_stream(stream, key.schema) as writer:  # Parquet would change some types
        writer.write_table(key)
    levels = [*(each.levels for each in model.coding.categories.values()), *model.effect_levels]
    lists = {
        f"levels_{at}": pa.LargeListArray.from_arrays([0, len(labels)], labels)
        for at, labels in enumerate(levels)
    }
    return pa.table({"key_types": [stream.getvalue().to_pybytes()], **lists})


def _file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _checksum(description: dict[str, Any]) -> int:
    rest = {name: value for name, value in description.items() if name != "checksum"}
    return zlib.crc32(json.dumps(rest, sort_keys=True).encode())


def load_model(path: Any) -> tuple[Fitted, Flavor]:
    folder = _folder(path)
    folder = folder.parent if folder.name == DESCRIPTION and not folder.is_dir() else folder
    finish_replacing(folder)
    if not (folder / DESCRIPTION).is_file():
        raise RegressError(
            f"There is no saved model in {str(folder)!r}: it has no {DESCRIPTION}. "
            "Give the folder that `Fit.save` or `gpu-regress fit -o` wrote."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format"] != FORMAT:
            raise ValueError(f"{DESCRIPTION} is another program's")
        if description["version"] <= VERSION:
            return _restore(folder, description)
    except (ValueError, LookupError, TypeError, OSError, RecursionError, pa.ArrowException) as why:
        raise RegressError(
            f"The model in {str(folder)!r} is damaged ({str(why).splitlines()[0]}). Fit it again."
        ) from None
    raise RegressError(
        f"The model in {str(folder)!r} has format version {description['version']}, newer than the "
        f"version {VERSION} that gpu-regress {__version__} reads. Upgrade gpu-regress."
    )


def _restore(folder: Path, description: dict[str, Any]) -> tuple[Fitted, Flavor]:
    if description["checksum"] != _checksum(description):
        raise ValueError(f"{DESCRIPTION} has changed since it was saved")

    def read(name: str) -> pa.Table:
        if _file_checksum(folder / name) != description["files"][name]:
            raise ValueError(f"{name} has changed since it was saved")
        with pq.ParquetFile(folder / name) as file:
            return file.read()

    labels, fits = read(_LABELS), read(_FITS)
    lists = [column[0].values for column in labels.columns[1:]]
    model = restore_model(description, lists)
    arrays = {name: _array(fits[name], shape) for name, shape in description["arrays"].items()}
    solution = Solution(
        **arrays, effects=_effects(read(_EFFECTS), model) if model.spec.absorb else None
    )
    check_solution(model, solution)
    keys = pa.table({name: fits[f"key_{at}"] for at, name in enumerate(description["keys"])})
    if keys.num_columns and model.n_responses > 1:
        keys = keys.take(np.arange(0, len(solution), model.n_responses))
    flavor = _flavor(description["frame"], read_stream(labels[0][0].as_py()))
    flavor = replace(flavor, unordered=tuple(description.get("unordered", flavor.unordered)))
    return Fitted(model, keys, solution, description["backend"]), flavor


def _array(column: pa.ChunkedArray, shape: list[int]) -> np.ndarray:
    values = column.combine_chunks()
    return np.array(values.flatten() if shape else values).reshape(len(column), *shape)


def _effects(table: pa.Table, model: Model) -> Effects:
    shapes = {"values": [len(model.terms) + 2]}
    return Effects(
        **{name: _array(table[name], shapes.get(name, [])) for name in table.column_names}
    )


def _flavor(library: str, key: pa.Table) -> Flavor:
    if library not in ("pandas", "polars", "pyarrow") or not find_spec(library):
        return Flavor()
    if key.num_columns == 0:
        return Flavor(library)
    if library != "pandas":
        return as_frame(Flavor(library).frame(key)).flavor(key.column_names)
    import pandas as pd

    empty = {name: pd.Series(dtype=_pandas_type(key, name)) for name in key.column_names}
    return as_frame(pd.DataFrame(empty)).flavor(key.column_names)


def _pandas_type(key: pa.Table, name: str) -> Any:
    import pandas as pd

    periods, column = PandasType.of(key.field(name)), key[name].chunk(0)
    if (
        key.schema.pandas_metadata["columns"][key.column_names.index(name)]["numpy_type"]
        == "object"
    ):
        return object
    if periods is None:
        return key.select([name]).to_pandas().dtypes.iloc[0]
    if pa.types.is_dictionary(column.type):
        return pd.CategoricalDtype(periods.as_index(column.dictionary), column.type.ordered)
    return periods.as_index(column[:0]).dtype
