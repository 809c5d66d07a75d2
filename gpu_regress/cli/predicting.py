"""`gpu-regress predict`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.cli.fitting import describe_counts
from gpu_regress.cli.job import FORMATS, Prediction
from gpu_regress.cli.messages import Messages
from gpu_regress.cli.placement import placed, resources_of
from gpu_regress.cli.terminal import print_table
from gpu_regress.data.files.dataset import open_file
from gpu_regress.data.files.listing import COMPRESSED, Entry
from gpu_regress.data.files.options import Files
from gpu_regress.data.files.replacing import own_files, refuse_inputs, replacing_file
from gpu_regress.data.files.writing import csv_writer, long_table_writer
from gpu_regress.data.frames import Flavor, Frame
from gpu_regress.data.values import to_arrow
from gpu_regress.errors import RegressError
from gpu_regress.execution.files import FileSource
from gpu_regress.execution.resources import Resources
from gpu_regress.fit import assembly
from gpu_regress.fit.every_group import in_every_group, lacks_keys, without_keys
from gpu_regress.fit.rows import RowTable
from gpu_regress.fit.saving import load_model
from gpu_regress.formula.expression import Factor
from gpu_regress.inference.distributions import check_level
from gpu_regress.spec import one_of

_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": partial(np.power, 10.0),
    "sqrt": lambda values: np.square(np.maximum(values, 0.0)),
}
_ON_ORIGINAL_SCALE = ("fitted", "pred_low", "pred_high")


@dataclass(frozen=True)
class _WithOwnColumns:
    """A `RowMapper`: each new row as it came, then its predictions."""

    predictions: RowTable
    lacks_keys: bool

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        if self.lacks_keys:
            frame = in_every_group(frame, self.predictions.fitted, Flavor())
        model = self.predictions.fitted.model
        columns = self.predictions.results(frame, resources)
        responses = model.coding.formula.responses
        if any(response.node.operation in _INVERSES for response in responses):
            for name in filter(columns.__contains__, _ON_ORIGINAL_SCALE):
                by_response = zip(responses, columns[name].T, strict=True)
                undone = [_undo(response, values) for response, values in by_response]
                columns[f"{name}_response"] = np.stack(undone, axis=1)
            columns["status"] = columns.pop("status")
        own = pa.table({name: to_arrow(frame[name]) for name in frame.names})
        return assembly.table(own, columns, model.n_responses)


def _undo(response: Factor, values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return _INVERSES.get(response.node.operation, np.asarray)(values)


def _format(path: Path, given: str | None) -> str:
    if path.suffix.lower() in COMPRESSED or not (given or path.suffix.lower()[1:] in FORMATS):
        raise RegressError(f"End the name {str(path)!r} in .parquet, .csv or .xlsx.")
    return one_of("format", given or path.suffix[1:], FORMATS)


def _check_output(path: Path, inputs: list[Path]) -> None:
    refuse_inputs([path], inputs)
    if path.is_dir():
        raise RegressError(f"{str(path)!r} is a folder; -o takes the name of a file.")
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    try:
        names = open_file(Entry(path, str(path), {}), Files(path), ["fitted"]).names
        holds_predictions = "fitted" in names and "status" in names
    except RegressError:
        holds_predictions = False
    if not holds_predictions:
        raise RegressError(
            f"{str(path)!r} does not hold earlier predictions, so it is not replaced. "
            "Move it, or write to another file."
        )


def _count(tables: Iterable[pa.Table], append: Callable[[pa.Table], None]) -> Counter[str]:
    statuses: Counter[str] = Counter()
    for table in tables:
        append(table)
        statuses.update({c["values"]: c["counts"] for c in pc.value_counts(table[-1]).to_pylist()})
    return statuses


def _write(tables: Iterable[pa.Table], path: Path, file_format: str, threads: int) -> Counter[str]:
    with long_table_writer(path, file_format, threads) as append:
        return _count(tables, append)


def predict_command(asked: Prediction, say: Messages) -> None:
    with ThreadPoolExecutor(1) as thread:
        if resources_of(asked).host.threads > 1:  # the intervals need it, and it is slow to load
            thread.submit(import_module, "scipy.special")
        _predict(asked, say)


def _predict(asked: Prediction, say: Messages) -> None:
    fitted, _ = load_model(asked.model)
    estimator = fitted.model.spec.estimator
    if "predict" not in estimator.methods:
        instead = "; --diagnostics gives its forecasts" * estimator.per_window
        raise RegressError(f"A {estimator.name} model has no predictions{instead}.")
    predictions = RowTable(fitted, check_level(asked.level))
    source = FileSource(asked.files(asked.data), resources_of(asked))
    if asked.output:
        path, folder = Path(asked.output).expanduser(), Path(asked.model).expanduser()
        file_format = _format(path, asked.format)
        saved = [folder / name for name in own_files(folder)]
        _check_output(path, [*(entry.path for entry in source.listing.entries), *saved])
    elif one_of("format", asked.format or "csv", FORMATS) != "csv":
        raise RegressError(f"--format {asked.format} writes a file, so name one with -o.")
    with placed(source, asked) as source:
        mapper = _WithOwnColumns(predictions, lacks_keys(fitted, source))
        reads = without_keys(fitted) if mapper.lacks_keys else fitted
        tables = source.row_tables(reads, mapper, False, all_columns=True)
        if asked.output:
            with replacing_file(path) as staged:
                threads = source.resources.host.threads
                statuses = source.near_rows(partial(_write, tables, staged, file_format, threads))
        elif sys.stdout.isatty():
            held: list[pa.Table] = []
            statuses = _count(tables, held.append)
            say.clear()
            print_table(pa.concat_tables(held))
        else:
            statuses = _count(tables, csv_writer(sys.stdout.buffer))
    say(f"Predicted {statuses.total():,} rows: {describe_counts(statuses) or 'none'}.")
