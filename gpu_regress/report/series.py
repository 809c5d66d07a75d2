"""Windows as series: those of one group and response, in time."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import host
from gpu_regress.data.codes import encode_together
from gpu_regress.data.labels import plain
from gpu_regress.data.values import is_text, to_numbers
from gpu_regress.models.fitted import Fitted


def _places_in_time(fitted: Fitted) -> np.ndarray:
    """Numbers that rise with `order`, or with the rows. A missing time is NaN."""
    if (order := fitted.model.spec.order) is None:
        return np.arange(len(fitted.solution) // fitted.model.n_responses, dtype=np.float64)
    times = fitted.keys.column(order).combine_chunks()
    times = times.indices if getattr(times.type, "ordered", False) else plain(times)
    if is_text(times.type):
        times = pc.index_in(times, times.drop_null().unique().sort())
    return to_numbers(pa.chunked_array([times])).astype(np.float64)


class Series:
    def __init__(self, fitted: Fitted) -> None:
        by, k = fitted.model.spec.by, fitted.model.n_responses
        self.time = np.repeat(_places_in_time(fitted), k)
        group, n_groups = np.zeros(len(self.time) // k, np.int64), 1
        if by:
            codes = encode_together(by, [fitted.keys.column(name) for name in by], host())
            group, n_groups = codes.from_zero(), codes.size
        self.code, self._size = (group[:, None] * k + np.arange(k)).ravel(), n_groups * k

    def greatest(self, values: np.ndarray) -> np.ndarray:
        """For each window, the greatest value in its series. NaN is passed over."""
        found = np.full(self._size, -np.inf)
        np.maximum.at(found, self.code, np.where(np.isnan(values), -np.inf, values))
        return found[self.code]

    def before_first(self, marked: np.ndarray) -> np.ndarray:
        """Which windows come before the first marked one of their series, if it has one."""
        first = -self.greatest(np.where(marked, -self.time, np.nan))
        return (self.time < first) & np.isfinite(first)

    @cached_property
    def last(self) -> np.ndarray:
        """The last window of each series."""
        latest = self.greatest(self.time)
        windows = np.flatnonzero((self.time == latest) | np.isinf(latest))
        found = np.full(self._size, -1)
        np.maximum.at(found, self.code[windows], windows)
        return found[found >= 0]

    def in_time_order(self, windows: np.ndarray) -> np.ndarray:
        """Those whose time is missing are left out, unless there are no others."""
        times = self.time[windows]
        return windows[np.argsort(times, kind="stable")[: max((~np.isnan(times)).sum(), 1)]]

    def beside(self, window: int) -> np.ndarray:
        """All the windows of one window's series, in time order."""
        return self.in_time_order(np.flatnonzero(self.code == self.code[window]))
