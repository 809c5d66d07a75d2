"""A small problem for any kernel, the same on every backend. Parameters are filled in by name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_regress.backends.protocol import Array, Backend, items_for
from gpu_regress.kernels.language import STORAGE_TYPES, Kernel, Problem, Type
from gpu_regress.kernels.packed import COUNTS, entry_at, shift_at
from gpu_regress.kernels.rows import CODE_ADDRESS, NO_LEVEL, ONES, STORAGE
from gpu_regress.kernels.solve import NEEDS_REFINEMENT

_GROUPS = 40  # more than a warp, and no multiple of one
_LEVELS = 3


class Example:
    """Ragged, weighted groups with a missing value, a category and a column of short floats."""

    def __init__(self, kernel: Kernel, sizes: dict[str, int], backend: Backend) -> None:
        self._backend, self._held = backend, list[Array]()
        self._random = np.random.default_rng(0)
        self._terms = sizes.get("terms", sizes.get("columns", 4) - 1)
        self._responses = sizes.get("width", 1)
        self._edges = np.cumsum([0, *(self._terms + 3 + np.arange(_GROUPS) * 7 % 23)])
        self._makers = self._numbers() | self._per_fit() | self._per_row()
        if "longest_run" in sizes:
            self._makers |= self._per_window(sizes["longest_run"])
        problem = Problem(self._edges, self._terms, sizes, self._random)
        own = kernel.example(problem) if kernel.example else {}
        self._makers |= {name: _constant(value) for name, value in (own | sizes).items()}
        passed = [(name, kind) for name, kind in kernel.parameters.items() if not kind.shape]
        self.arguments = [self._make(name, kind) for name, kind in passed]
        n_problems = own.get("problems", _GROUPS // (1 + ("targets" in kernel.parameters)))
        in_lanes = any("LANES" in kind.shape for kind in kernel.parameters.values())
        self.n_items = items_for(n_problems, backend) if in_lanes else n_problems

    def _make(self, name: str, kind: Type) -> Any:
        if kind.record:
            return kind.record(*(self._make(*field) for field in kind.fields))
        value = self._makers[name]()
        if kind.lanes:
            value = np.repeat(value[..., None], self._backend.lanes, axis=-1)
        return (
            self._backend.to_device(np.ascontiguousarray(value, kind.dtype)) if kind.ndim else value
        )

    def _normal(self, *shape: int) -> Callable[[], np.ndarray]:
        return lambda: self._random.normal(size=shape)

    def _positive(self, *shape: int) -> Callable[[], np.ndarray]:
        return lambda: self._random.uniform(0.1, 0.9, size=shape)

    def _numbers(self) -> dict[str, Callable[[], Any]]:
        n_rows = int(self._edges[-1])
        numbers = {
            **dict.fromkeys(("constant", "weighted", "has_extra", "distance", "min_obs"), 1),
            **dict.fromkeys(("n_minima", "n_pairs", "observed", "centred"), 1),
            "l1": 0.1,
            "l2": 0.2,
            "positive": 0,
            "starting": 0,
            **dict.fromkeys(("low", "grouped_address"), 0),
            "terms": self._terms,
            "n_responses": self._responses,
            "n_rows": n_rows,
            "chunk": -(-n_rows // _GROUPS),
        }
        return {name: _constant(number) for name, number in numbers.items()}

    def _per_fit(self) -> dict[str, Callable[[], Any]]:
        n_fits, terms, every = _GROUPS * self._responses, self._terms, np.arange(_GROUPS)
        return {
            **dict.fromkeys(("edges", "offsets"), _constant(self._edges)),
            **dict.fromkeys(
                ("estimate", "std_error", "statistic", "p_value"), self._normal(n_fits, terms)
            ),
            **dict.fromkeys(
                ("totals", "sums", "inverse"), self._normal(n_fits, 3 * (terms + 1) ** 2)
            ),
            "owner": _constant(every),
            "order": _constant(every[::-1]),
            "targets": _constant(every[::2]),
            "panels": _constant(np.arange(self._responses)[None]),
            "sources": _constant(every[1::2]),
            **dict.fromkeys(("factors", "others", "middles"), self._factors),
            "course": _constant(np.stack([every % 2, 1 / (1 + every % 3)], axis=1)),
            "meat": self._positive(n_fits, terms * terms),
            **dict.fromkeys(
                ("sigma", "total_weight", "explained", "multiplier"), self._positive(n_fits)
            ),
            "noise": lambda: np.where(self._random.random((n_fits, terms + 1)) < 0.05, np.inf, 0),
            "storage_rounding": _constant(np.full((1, terms + 1), 1e-7)),
            "flags": _constant(np.full(n_fits, NEEDS_REFINEMENT)),
            "rank": _constant(np.full(n_fits, terms)),
            **dict.fromkeys(("n_obs", "df"), _constant(np.diff(self._edges))),
        }

    def _factors(self) -> np.ndarray:
        columns = np.arange(self._terms + 1)
        shape = (_GROUPS * self._responses, shift_at(self._terms + 1))
        factors = self._random.normal(size=shape) / 4
        factors[:, :COUNTS] = 4 * len(columns)
        factors[:, [entry_at(j, j) for j in range(len(columns))]] = 3 + columns
        return factors

    def _per_row(self) -> dict[str, Callable[[], Any]]:
        n_rows = int(self._edges[-1])
        run = np.arange(n_rows) // 2 % _LEVELS
        return {
            "table": self._table,
            "side": lambda: [self._entry(c) for c in (self._positive(n_rows)(), run + 1, run / 99)],
            "codes": lambda: [self._entry(run)],
            "counts": _constant(np.zeros((_GROUPS, _LEVELS))),
            "next_row": _constant(
                np.arange(_GROUPS * _LEVELS).reshape(_GROUPS, -1) * n_rows // _GROUPS
            ),
            "grouped": _constant(np.zeros((_LEVELS * n_rows + _GROUPS, self._terms + 1))),
            **dict.fromkeys(("weight", "weights", "eta", "response"), self._positive(n_rows)),
            **dict.fromkeys(("work", "evaluated", "intervals"), self._positive(5, n_rows)),
            **dict.fromkeys(("projection", "influence"), self._positive(3, n_rows)),
        }

    def _per_window(self, longest_run: int) -> dict[str, Callable[[], Any]]:
        """A run for each group, whose windows take in two rows and let go of one at each step."""
        first = np.cumsum([0, *np.minimum(1 + np.arange(_GROUPS) % 3, longest_run)])
        windows, n_rows, terms = np.arange(first[-1] + 1), 2 * first[-1] + 8, self._terms
        numbers = ("sigma", "residual_norm", "explained", "fitted", "residual", "forecast")
        return {
            "window_edges": _constant(2 * windows + 8),
            "window_start": _constant(windows[:-1]),
            "first_window": _constant(first),
            "series_end": _constant(np.full(_GROUPS, first[-1])),
            "place": _constant(np.arange(n_rows)[::-1]),
            "noise": _constant(np.zeros((0, terms + 1))),
            "tallies": self._normal(n_rows, COUNTS),
            **dict.fromkeys(("estimate", "std_error"), self._normal(n_rows, terms)),
            **dict.fromkeys((*numbers, "rank", "flags", "length"), self._positive(n_rows)),
        }

    def _table(self) -> list[list[int]]:
        n_rows = int(self._edges[-1])
        values = self._random.normal(size=(self._terms + self._responses, n_rows))
        values[self._terms :] = np.abs(values[self._terms :]).clip(0.1, 1.0)  # suits every family
        values[self._terms :, 5] = np.nan
        table = [self._entry(column) for column in values]
        table[0][STORAGE] = ONES
        if self._terms > 2:
            table[1] = self._entry(values[1].astype(np.float32))
            table[2][CODE_ADDRESS:] = *self._entry(np.arange(n_rows, dtype=np.int32) % 2)[:3], 1
        return table

    def _entry(self, column: np.ndarray) -> list[int]:
        self._held.append(self._backend.to_device(np.ascontiguousarray(column)))
        address, storage = (
            self._backend.address(self._held[-1]),
            STORAGE_TYPES.index(column.dtype.name),
        )
        return [address, column.itemsize, storage, 0, 0, ONES, NO_LEVEL]


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value
