"""Working out a formula's lagged columns from a frame's own.

That is done before any row is dropped, so a row that cannot be fitted still supplies its values.
A series is the rows of one group and one `panel` unit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, backend_of, is_on_device, to_host
from gpu_regress.backends.choice import move
from gpu_regress.data.codes import Codes, combine, encode
from gpu_regress.data.frames import Frame
from gpu_regress.data.labels import plain
from gpu_regress.data.values import Values, is_arrow, to_arrow
from gpu_regress.errors import RegressError
from gpu_regress.formula.expression import Lag
from gpu_regress.formula.learning import row_items
from gpu_regress.formula.parse import Formula
from gpu_regress.kernels.lags import NOWHERE, find_other_times
from gpu_regress.models.time_labels import no_order_in_time
from gpu_regress.models.times import Timeline
from gpu_regress.spec import BY_ROW, Spec

_CELLS_PER_ROW = 4  # up to which a table of all the cells sorts them fastest


def check_lags(spec: Spec, formula: Formula) -> None:
    """Refuse lags without the options that they need, and those options without lags."""
    if not formula.lagged:
        for name in (name for name in ("panel", "step") if getattr(spec, name) is not None):
            raise RegressError(
                f"`{name}` applies only with lag(), lead() or diff() in the formula."
            )
        if spec.order is not None and not spec.estimator.uses_order:
            also = "cov='HAC', or with " * ("cov" in spec.estimator.declared())
            raise RegressError(
                f"`order` applies only with {also}lag(), lead() or diff() in the formula."
            )
        return
    if spec.order is None and spec.step != BY_ROW:
        raise RegressError(
            "lag(), lead() and diff() need `order`, the column of times. "
            "To take the rows as they come, give step='row'."
        )
    if spec.order in spec.by:
        raise RegressError(
            f"lag(), lead() and diff() stay within a group, but `order` column {spec.order!r} is "
            "one of the `by` keys, so each group has only one time. Compute the lag as a column "
            f"first, as by joining the data to itself on the unit and {spec.order} - 1."
        )
    if spec.panel is not None and spec.panel == spec.order:
        raise RegressError(f"`panel` names the unit, such as a firm, not the time {spec.order!r}.")
    for name in formula.lagged.keys() & {*formula.columns, *spec.option_columns}:
        raise RegressError(f"The column {name!r} has the name of a lag. Rename the column.")


def with_lags(spec: Spec, lags: Mapping[str, Lag], frame: Frame, backend: Backend) -> Frame:
    """The frame, with these lagged columns too. It must hold whole series, unless it has them."""
    if lags.keys() <= frame.derived.keys() or not spec.finds_lags:
        return frame
    assert not frame.derived, "only some of the lags were worked out ahead"
    if frame.n_rows == 0:
        return replace(frame, derived={name: frame[lag.source] for name, lag in lags.items()})
    rows_at = cache(_Series.of(spec, frame, backend).rows_at)

    def lagged(lag: Lag) -> Values:
        values = frame[lag.source]
        for k in lag.steps:
            values = _take(values, rows_at(k))
        return values

    return replace(frame, derived={name: lagged(lag) for name, lag in lags.items()})


def _take(values: Values, rows: Array) -> Values:
    """In the column's own type, since labels and short floats must stay what they are."""
    if is_on_device(values) or not (is_arrow(values) or values.dtype.kind != "f"):
        home = backend_of(values)
        rows = move(rows, home)
        taken = values[rows] if values.dtype.kind == "f" else values[rows].astype(np.float64)
        home.xp.copyto(taken, np.nan, where=rows == NOWHERE)
        return taken
    column, rows = to_arrow(values), to_host(rows)
    if pa.string_view() in (column.type, getattr(column.type, "value_type", None)):
        column = plain(column)  # Arrow cannot take from views
    taken = column.take(pa.array(rows, mask=rows == NOWHERE))
    return taken if is_arrow(taken) else pa.chunked_array([taken])


@dataclass(frozen=True)
class _Series:
    """The rows that have a unit and a time, sorted by series and then by time."""

    backend: Backend
    n_rows: int  # of the frame
    rows: Array | None  # their places in it; `None` if they are all its rows, in order
    cells: Array  # as `find_other_times` describes
    ranks: Array  # of their times
    positions: np.ndarray | None  # of the times, by rank; `None` if steps count rows
    stride: int  # positions in a step

    @classmethod
    def of(cls, spec: Spec, frame: Frame, backend: Backend) -> "_Series":
        xp, positions, stride = backend.xp, None, 1
        if spec.order is None:
            ranks, n_times = xp.arange(frame.n_rows), frame.n_rows
        else:
            if frame.is_unordered(spec.order):
                raise no_order_in_time(spec.order)
            timeline = Timeline.of(spec.order, frame[spec.order], backend)
            rank, n_times = None, len(timeline)
            if spec.step != BY_ROW and n_times:
                positions, stride = timeline.steps(spec.step)
                if not (positions[1:] > positions[:-1]).all():  # several times in one step
                    positions, rank = np.unique(positions, return_inverse=True)
                n_times = len(positions)
            seen = timeline.levels
            ranks = xp.ascontiguousarray(move(seen.codes.from_zero(), backend))
            if rank is not None or n_times < seen.codes.size:  # or else the codes are the ranks
                by_code = np.full(seen.codes.size, NOWHERE)
                by_code[seen.present] = np.arange(n_times) if rank is None else rank
                ranks = backend.to_device(by_code)[ranks]
        series, n_series = _series_of(spec, frame, backend)
        cells = series * n_times
        cells += ranks
        is_known = ranks != NOWHERE
        if spec.panel is not None:
            is_known &= _has_value(frame[spec.panel], backend)
        rows = None if bool(is_known.all()) else xp.flatnonzero(is_known)
        cells = cells if rows is None else cells[rows]
        if not bool((cells[1:] > cells[:-1]).all()):
            order = _sorting(cells, n_series * n_times, backend)
            rows, cells = order if rows is None else rows[order], cells[order]
            if bool((is_repeated := cells[1:] == cells[:-1]).any()):
                at = int(is_repeated.argmax())
                raise _repeated_time(spec, frame, rows[at : at + 2].tolist())
        ranks = ranks if rows is None else ranks[rows]
        return cls(backend, frame.n_rows, rows, cells, ranks, positions, stride)

    def rows_at(self, k: int) -> Array:
        """For each of the frame's rows, the one that is k steps before it, or NOWHERE."""
        backend, xp, n = self.backend, self.backend.xp, len(self.cells)
        if self.positions is None:
            found, series = xp.arange(n) - k, self.cells - self.ranks
            is_own = (found >= 0) & (found < n) & (series[xp.clip(found, 0, n - 1)] == series)
            found = xp.where(is_own, found, NOWHERE)
        else:
            found = xp.empty(n, np.int64)
            arrays = (self.cells, self.ranks, self._ranks_at(self.positions, k), found)
            backend.launch(find_other_times, *row_items(n, backend), *arrays)
        if self.rows is None:
            return found
        in_frame = xp.full(self.n_rows, NOWHERE)
        in_frame[self.rows] = xp.concatenate([self.rows, xp.full(1, NOWHERE)])[found]
        return in_frame

    def _ranks_at(self, positions: np.ndarray, k: int) -> Array:
        """For each time, the rank of the one that is k steps before it, or NOWHERE."""
        xp, n_times = self.backend.xp, len(positions)
        if int(positions[-1]) - int(positions[0]) == n_times - 1:  # no time is skipped
            ranks = xp.arange(n_times) - min(max(k * int(self.stride), -n_times), n_times)
            return xp.where((ranks >= 0) & (ranks < n_times), ranks, NOWHERE)
        # Unsigned and from the first, so that no difference overflows.
        since = positions.astype(np.uint64) - positions[:1].astype(np.uint64)
        ranks, distance = np.full(len(since), NOWHERE), abs(k) * int(self.stride)
        if distance <= int(since[-1]):
            later = np.flatnonzero(since >= np.uint64(distance))
            wanted = since[later] - np.uint64(distance)
            earlier = np.searchsorted(since, wanted)
            later, earlier = (each[since[earlier] == wanted] for each in (later, earlier))
            ranks[later if k > 0 else earlier] = earlier if k > 0 else later
        return self.backend.to_device(ranks)


def _series_of(spec: Spec, frame: Frame, backend: Backend) -> tuple[Array, int]:
    """Each row's series, as a number, and a bound on those."""
    xp, keys = backend.xp, spec.series_keys
    codes = None
    if frame.group_size is not None:
        keys, groups = keys[len(spec.by) :], xp.arange(frame.n_rows) // frame.group_size
        codes = Codes(groups, 0, frame.n_rows // frame.group_size, lambda _: [])
    for name in keys:
        own = encode(name, frame[name], backend)
        codes = own if codes is None else combine(codes, own, backend)
    if codes is None:
        return xp.zeros(frame.n_rows, np.int64), 1
    return move(codes.from_zero(), backend), codes.size


def _has_value(values: Values, backend: Backend) -> Array:
    if is_arrow(values):
        return backend.to_device(~values.is_null(nan_is_null=True).to_numpy())
    return move(values == values, backend)


def _sorting(cells: Array, n_cells: int, backend: Backend) -> Array:
    xp = backend.xp
    if n_cells <= _CELLS_PER_ROW * len(cells) and not backend.sorts_quickly:
        table = xp.full(n_cells, NOWHERE)
        table[cells] = xp.arange(len(cells))
        order = table[table != NOWHERE]
        if len(order) == len(cells):  # or else some cell is repeated
            return order
    return xp.argsort(cells)


def _repeated_time(spec: Spec, frame: Frame, pair: list[int]) -> RegressError:
    assert spec.order is not None
    times, rows = frame[spec.order], " and ".join(map(frame.describe_row, sorted(pair)))
    within = f" within each {' and '.join(map(repr, spec.series_keys))}" * bool(spec.series_keys)
    if bool(times[pair[0]] == times[pair[1]]):
        remedy = "Remove the repeats" if spec.panel else "Name the unit, such as a firm, as `panel`"
        problem = f"have the same time. {remedy}, or add a column to `by`"
    else:
        problem = "fall in the same step. Give a shorter `step`, or step='row'"
    return RegressError(
        f"lag(), lead() and diff() need times in {spec.order!r} that are not repeated{within}, "
        f"but {rows} {problem}."
    )
