"""Rolling fits of groups that are in memory, put back in the order of the input's rows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, host
from gpu_regress.backends.choice import move
from gpu_regress.data.design import Batch
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import INPUT_ROW, Groups, take_rows
from gpu_regress.data.sorting import is_sorted_within_groups, sort_within_groups
from gpu_regress.data.values import to_arrow, to_numbers
from gpu_regress.data.variables import Variables
from gpu_regress.errors import RegressError
from gpu_regress.execution.batches import BatchJob, run_in_batches
from gpu_regress.execution.memory import check_results_fit, exceeds_memory, free_bytes
from gpu_regress.models.factoring import factor_width
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import FREQUENCY, ORDER, Model
from gpu_regress.models.rolling.calendar import Calendar, every_nth_row, period_ends
from gpu_regress.models.rolling.fitting import Wanted, fit_windows, options_of, room_for_windows
from gpu_regress.models.rolling.windows import longest_run
from gpu_regress.models.solution import Solution, fits_of_groups

_WORKING_BYTES = 64  # for each window: its bounds and its place
_LEAST_SHARE = 2**15  # rows that are worth a thread of their own
_FACTORS_IN_A_SHARE = 2**15
_TAKEN_ROWS = 2**16  # at a time, so that their numbers stay in the cache
_DECAY_BYTES = 48  # for each row: its time, its weight and the steps towards them


@dataclass(frozen=True, kw_only=True)
class Series(Groups):
    """Groups whose rows are in order of time."""

    calendar: Calendar
    ends: Array | None  # the rows that have results, if not all

    def input_rows(self, rows: Array) -> Array:
        has_moved = INPUT_ROW in self.variables
        return self.variables[INPUT_ROW][rows].astype(np.int64) if has_moved else rows


def in_order(model: Model, groups: Groups, frame: Frame, home: Backend) -> Series:
    options, variables, offsets = options_of(model), groups.variables, groups.offsets
    if options.order is not None and options.has_calendar:
        calendar, codes = Calendar.read(options, frame[options.order], home)
        variables = _with_times(variables, home.to_device(codes), home)
    else:
        calendar = Calendar.of_rows(options)
    if ORDER in variables and not is_sorted_within_groups(variables[ORDER], offsets, home):
        if INPUT_ROW not in variables:
            variables = variables.including(INPUT_ROW, home.xp.arange(variables.n_rows))
        variables = sort_within_groups(variables, offsets, ORDER, home)
    if ORDER in variables and options.window is not None:
        _refuse_ties(model, variables, offsets, frame)
    ends = None
    if options.every is not None and calendar.period is not None:
        ends = period_ends(home.to_device(calendar.period), variables[ORDER], offsets, home)
    elif options.every is not None:
        ends = every_nth_row(int(options.every), offsets, home)
    return Series(variables, offsets, groups.keys, calendar=calendar, ends=ends)


def _at_rows(values: Array, rows: Array, home: Backend) -> Array:
    """`values[rows]`, for rows that are held as floats."""
    if home.sorts_quickly:
        return values.take(rows.astype(np.int64))
    taken = np.empty(len(rows), values.dtype)

    def take(start: int) -> None:
        some = slice(start, start + _TAKEN_ROWS)
        values.take(rows[some].astype(np.int64), out=taken[some], mode="wrap")  # with no buffer

    home.map(take, range(0, len(rows), _TAKEN_ROWS))
    return taken


def _with_times(variables: Variables, codes: Array, home: Backend) -> Variables:
    """Add the codes of the input's times. A row that has none is left out of every fit."""
    if INPUT_ROW in variables:
        codes = _at_rows(codes, variables[INPUT_ROW], home)
    if codes.dtype.kind == "f":
        repeats = to_numbers(variables[FREQUENCY]) if FREQUENCY in variables else 1.0
        variables = variables.including(FREQUENCY, home.xp.where(codes == codes, repeats, 0.0))
    return variables.including(ORDER, codes)


def _refuse_ties(model: Model, variables: Variables, offsets: Array, frame: Frame) -> None:
    tied = variables[ORDER][1:] == variables[ORDER][:-1]
    tied[offsets[1:-1] - 1] = False
    if not bool(tied.any()):
        return
    at = int(tied.argmax())
    pair = variables[INPUT_ROW][at : at + 2].tolist() if INPUT_ROW in variables else (at, at + 1)
    rows = " and ".join(frame.describe_row(int(row)) for row in pair)
    raise RegressError(
        f"`window` counts rows, so a group's values of {model.spec.order!r} must be "
        f"distinct, but {rows} have the same. Add a column to `by`, or use `span`."
    )


def _factor_bytes(model: Model) -> int:
    """What one window's share of the factors takes while it is worked on."""
    options, n_terms = options_of(model), len(model.columns)
    if options.keeps_factors:  # two leaves, their running totals, the window's own and a sandwich
        return 8 * (6 * factor_width(n_terms) + 4 * options.has_sandwich * n_terms**2)
    # Each run has a factor for its middle, and up to two for the rows that it is made of.
    run = min(options.window or longest_run(n_terms), longest_run(n_terms))
    expands = options.window is None and options.span is None
    return (2 if expands else 3) * 8 * factor_width(n_terms) // run


def _check_room(model: Model, longest: int, bytes_per_row: int, n_windows: int) -> None:
    n_bytes = longest * bytes_per_row + n_windows * model.bytes_per_group
    if exceeds_memory(n_bytes):
        raise RegressError(
            f"The windows of a group of {longest:,} rows and {len(model.columns):,} terms need "
            f"{n_bytes / 1e9:,.1f} GB with the results, but {free_bytes() / 1e9:,.1f} GB is free. "
            "Use fewer terms, fit fewer windows with `every`, or split the group."
        )


def fit(model: Model, groups: Groups, frame: Frame, home: Backend, backend: Backend) -> Fitted:
    """`groups` are what `in_order` returned."""
    assert isinstance(groups, Series)
    k, names = model.n_responses, model.spec.key_columns
    n_keys = frame.n_rows if groups.ends is None else len(groups.ends)
    if home.name == "cpu":
        check_results_fit(n_keys * model.bytes_per_group, n_keys * k, len(model.terms))
    if groups.ends is None:
        solution, keys = _roll(model, groups, None, home, backend), [frame[n] for n in names]
    else:
        with home.active():
            rows = groups.input_rows(groups.ends)
            order, place = home.xp.argsort(rows, kind="stable"), home.xp.empty(n_keys, np.int64)
            place[order], rows = home.xp.arange(n_keys), rows[order]
            keys, rows = [take_rows(frame[name], rows, home) for name in names], rows.repeat(k)
        solution = _roll(model, groups, place, home, backend).adding(input_row=rows)
    # Copies, so that later changes to the input cannot reach them.
    table = pa.table([pa.concat_arrays(to_arrow(key).chunks) for key in keys], names=names)
    return Fitted(model, table, solution, backend.name)


def _shares(batch: Batch, span: slice, n_factors: int) -> list[tuple[Batch, slice]]:
    """Even shares of the groups, so that the steps between kernels also run on every thread.

    Each has few enough of the windows' `n_factors` for those steps to stay in the cache.
    """
    threads, offsets = batch.backend.threads, batch.offsets
    count = threads * max(round(n_factors / (threads * _FACTORS_IN_A_SHARE)), 1)
    cuts = np.unique(np.searchsorted(offsets, np.linspace(0, batch.n_rows, count + 1)))
    is_even = np.diff(offsets[cuts]).max() * threads <= 1.15 * batch.n_rows
    if count == 1 or not is_even or batch.n_rows < threads * _LEAST_SHARE:
        return [(batch, span)]
    alone, shares = host(1), []
    for first, last in pairwise(cuts.tolist()):
        rows = batch.whole.variables.rows(offsets[first], offsets[last], alone)
        share = Batch.of(rows, offsets[first : last + 1] - offsets[first], alone)
        shares.append((share, slice(span.start + first, span.start + last)))
    return shares


def _roll(
    model: Model, series: Series, places: Array | None, home: Backend, backend: Backend
) -> Solution:
    """`places` are those of the results of `series.ends`."""
    offsets, elsewhere = home.to_host(series.offsets), backend.name != home.name
    n_rows, ends, calendar = series.variables.n_rows, series.ends, series.calendar.on(backend)
    n_keys = n_rows if ends is None else len(ends)
    per_window = _WORKING_BYTES + _factor_bytes(model) + elsewhere * model.bytes_per_group
    per_row = model.bytes_per_row + -(-per_window * n_keys // n_rows)
    per_row += _DECAY_BYTES if calendar.rate else 0
    if not elsewhere and home.name == "cpu":
        _check_room(model, int(np.diff(offsets).max()), per_row, n_keys)
    with home.active():
        results = room_for_windows(model, n_keys, home)
        first_end = (
            offsets if ends is None else home.to_host(home.xp.searchsorted(ends, series.offsets))
        )

    def wanted_in(span: slice) -> Wanted:
        first, last = int(first_end[span.start]), int(first_end[span.stop])
        if ends is None or places is None:
            return Wanted(None, series.input_rows(home.xp.arange(first, last)))
        return Wanted(ends[first:last] - int(offsets[span.start]), places[first:last])

    def fit_batch(batch: Batch, span: slice) -> None:
        if elsewhere:
            fit_and_fetch(batch, span)
            return

        def fit_share(share: tuple[Batch, slice]) -> None:
            fit_windows(model, calendar, share[0], wanted_in(share[1]), results)

        # Many responses fill the memory as it is. Robust errors are one long, stoppable kernel.
        is_light = model.n_responses == 1 and not model.covariance.is_robust
        is_shared = is_light and backend.name == "cpu"
        n_factors = (
            int(first_end[span.stop] - first_end[span.start]) * options_of(model).keeps_factors
        )
        backend.map(fit_share, _shares(batch, span, n_factors) if is_shared else [(batch, span)])

    def fit_and_fetch(batch: Batch, span: slice) -> None:
        with home.active():
            wanted = wanted_in(span)
        own = room_for_windows(model, len(wanted.place), backend)
        own_ends = None if wanted.ends is None else move(wanted.ends, backend)
        in_turn = backend.xp.arange(len(wanted.place))
        fit_windows(model, calendar, batch, Wanted(own_ends, in_turn), own)
        with home.active():
            fits = fits_of_groups(wanted.place, model.n_responses)
            for name, values in results.arrays().items():
                values[fits] = move(own.arrays()[name], home)

    for _ in run_in_batches(BatchJob(fit_batch, per_row, 0), series, home, backend):
        pass
    return results
