"""A fit's saved form: Parquet and JSON. docs/saved-models.md describes it."""

import json
import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_regress import __version__
from gpu_regress.data.cubes import CubeFlavor
from gpu_regress.data.files.replacing import check_folder, finish_replacing, replacing_folder
from gpu_regress.data.files.writing import parquet_writer
from gpu_regress.data.frames import Flavor, as_frame
from gpu_regress.data.periods import PandasType, read_stream
from gpu_regress.errors import RegressError
from gpu_regress.execution.joining import on_host
from gpu_regress.fit import format_1
from gpu_regress.fit.assembly import repeat_rows, without_views
from gpu_regress.fit.saved_model import check_solution, describe_model, restore_model
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.solution import LISTINGS, Solution

FORMAT, VERSION = "gpu-regress model", 2
DESCRIPTION = "model.json"
_FITS, _LABELS = "model_fits.parquet", "model_labels.parquet"


def _file_of(listing: str) -> str:
    return f"model_{listing}.parquet"


def model_files(absorbs: bool) -> list[str]:
    """The names of the files that saving may write."""
    listings = (name for name in LISTINGS if absorbs or name != "effects")
    return [DESCRIPTION, _FITS, _LABELS, *map(_file_of, listings)]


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
    writers: dict[str, Callable[[pa.Table], None]] = {}
    listings, n_fits = {}, 0

    def write(name: str, table: pa.Table) -> None:
        if name not in writers:
            writers[name] = stack.enter_context(parquet_writer(folder / name))
        writers[name](table)

    def append(part: Fitted) -> None:
        nonlocal n_fits
        model, solution = part.model, on_host(part).solution
        if n_fits == 0:
            write(_LABELS, _label_table(part, flavor))
            description.update(describe_model(model), backend=part.backend, frame=flavor.library)
            description["keys"] = part.keys.column_names
            description["unordered"] = list(flavor.unordered)
            if isinstance(flavor, CubeFlavor):
                description["cube"] = {
                    n: getattr(flavor, n) for n in ("dims", "ranks", "calendars")
                }
            description["arrays"] = _shapes(solution.arrays())
        k, columns = model.n_responses, {name: _column(a) for name, a in solution.arrays().items()}
        columns |= {
            f"key_{at}": key
            for at, key in enumerate(repeat_rows(without_views(part.keys), k).columns)
        }
        write(_FITS, pa.table(columns))
        for name, listing in solution.listings().items():
            arrays = vars(replace(listing, fit=listing.fit + n_fits))
            listings[name] = _shapes(arrays)
            write(_file_of(name), pa.table({n: _column(array) for n, array in arrays.items()}))
        n_fits += len(solution)

    with ExitStack() as stack:
        yield append
    description["listings"] = listings
    description["files"] = {name: _file_checksum(folder / name) for name in writers}
    description["checksum"] = _checksum(description)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")


def _shapes(arrays: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape[1:] for name, array in arrays.items()}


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
    """Parquet's own cover neither a page's header nor the footer, nor tell one fit from another."""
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
            "Give the folder that `Fit.save` or `gpu-regress fit -o` wrote, without --no-model."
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
    is_old = description["version"] == 1
    if is_old:
        description = format_1.upgrade_description(description)

    def read(name: str) -> pa.Table:
        if _file_checksum(folder / name) != description["files"][name]:
            raise ValueError(f"{name} has changed since it was saved")
        with pq.ParquetFile(folder / name) as file:
            return file.read()

    labels, fits = read(_LABELS), read(_FITS)
    model = restore_model(description, [column[0].values for column in labels.columns[1:]])
    listings = {
        name: LISTINGS[name](**_arrays(read(_file_of(name)), shapes))
        for name, shapes in description["listings"].items()
    }
    solution = Solution.of(_arrays(fits, description["arrays"]), listings)
    if is_old:
        solution = format_1.upgrade_solution(model, solution)
    check_solution(model, solution)
    keys = pa.table({name: fits[f"key_{at}"] for at, name in enumerate(description["keys"])})
    if keys.num_columns and model.n_responses > 1:
        keys = keys.take(np.arange(0, len(solution), model.n_responses))
    flavor = _flavor(description["frame"], read_stream(labels[0][0].as_py()))
    flavor = replace(flavor, unordered=tuple(description.get("unordered", flavor.unordered)))
    flavor = CubeFlavor(**description["cube"]) if "cube" in description else flavor
    return Fitted(model, keys, solution, description["backend"]), flavor


def _arrays(table: pa.Table, shapes: Mapping[str, list[int]]) -> dict[str, np.ndarray]:
    def array(name: str) -> np.ndarray:
        values, shape = table[name].combine_chunks(), shapes[name]
        return np.array(values.flatten() if shape else values).reshape(len(table), *shape)

    return {name: array(name) for name in shapes}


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
    if pa.types.is_dictionary(column.type):  # converted whole, it would lose a time zone
        labels = periods.as_index(column.dictionary) if periods else column.dictionary.to_pandas()
        return pd.CategoricalDtype(labels, column.type.ordered)
    if periods is None:
        return key.select([name]).to_pandas().dtypes.iloc[0]
    return periods.as_index(column[:0]).dtype
