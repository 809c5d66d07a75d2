"""Reading the rows of a few fits, in one pass over an input of any size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import backend_of, to_host
from gpu_regress.data.frames import Frame
from gpu_regress.data.labels import plain, positions
from gpu_regress.data.values import Values, is_arrow, to_arrow
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.resources import Resources
from gpu_regress.formula.inputs import SeenLevels
from gpu_regress.models.lagging import with_lags
from gpu_regress.models.model import Model
from gpu_regress.report.group import Group
from gpu_regress.report.results import Results

_SLOT = "\0slot"


@dataclass(frozen=True)
class _Picker:
    """A `RowMapper` that keeps the rows of some fits, each marked with its fit's slot."""

    model: Model
    keys: dict[str, pa.Array]  # each has a value for each slot
    columns: Sequence[str]
    responses: Sequence[int]  # for each slot: its column, if the responses are one matrix
    shares: Sequence[float]  # for each slot: the chance that a row is kept

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        frame.require(self.model.columns_needed(True))
        frame = with_lags(self.model.spec, self.model.coding.formula.lagged, frame, resources.host)
        random, chosen = np.random.default_rng(0), []
        for rows, share in zip(self._rows_of_slots(frame, resources), self.shares, strict=True):
            chosen.append(rows if share >= 1 else rows[random.random(len(rows)) < share])
        columns = {name: self._take(frame[name], chosen) for name in self.columns}
        slots = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        return pa.table({_SLOT: slots, **columns})

    def _rows_of_slots(self, frame: Frame, resources: Resources) -> list[np.ndarray]:
        if not self.keys or frame.n_rows == 0:
            return [np.arange(frame.n_rows)] * len(self.shares)
        candidates, matches = np.ones(frame.n_rows, bool), []
        for name, wanted in self.keys.items():
            # Rows and slots are both coded by the first slot that has their value.
            seen = SeenLevels.of(name, frame[name], resources.host)
            missing = positions(name, pa.nulls(1), wanted)[0]
            codes = to_host(seen.look_up(positions(name, seen.labels, wanted)))
            np.copyto(codes, missing, where=np.isnan(codes))
            candidates &= codes >= 0
            matches.append((codes, positions(name, wanted, wanted)))
        rows = np.flatnonzero(candidates)
        return [
            rows[np.all([codes[rows] == of_slot[slot] for codes, of_slot in matches], axis=0)]
            for slot in range(len(self.shares))
        ]

    def _take(self, values: Values, chosen: list[np.ndarray]) -> pa.Array:
        rows = np.concatenate(chosen)
        if is_arrow(values):
            return plain((plain(values) if values.type == pa.string_view() else values).take(rows))
        owner = backend_of(values)
        places = [rows, np.repeat(self.responses, list(map(len, chosen)))][: values.ndim]
        with owner.active():
            return to_arrow(values[tuple(map(owner.to_device, places))])


def read_groups(
    results: Results, source: FittedRows, fits: list[int], most_rows: int
) -> list[Group]:
    """Read each fit's rows. A group with more than `most_rows` is sampled to about that many."""
    singles = [results.alone(fit) for fit in fits]
    sizes = [max(int(single.solution.n_rows[0]), 1) for single in singles]
    needed = [list(dict.fromkeys(single.model.columns_needed(True))) for single in singles]
    picker = _Picker(
        results.model,
        {
            name: results.key_column(at).take(fits).combine_chunks()
            for at, name in enumerate(results.model.spec.by)
        },
        list(dict.fromkeys(name for names in needed for name in names)),
        [fit % results.model.n_responses for fit in fits],
        [most_rows / size for size in sizes],
    )
    parts = list(source.row_tables(results.fitted, picker, True))
    table = pa.concat_tables(parts, promote_options="permissive")
    groups = []
    for slot, fit in enumerate(fits):
        rows = table.filter(pc.equal(table[_SLOT], slot)).select(needed[slot])
        response = results.response_name(fit % results.model.n_responses)
        groups.append(Group(singles[slot], rows, response, sampled=sizes[slot] > most_rows))
    return groups
