"""Why a fit lacks a term or measures it against another level, in the words of its own data."""

import json
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import to_host
from gpu_regress.formula.coding import Category, Indicator
from gpu_regress.kernels.packed import entry_at
from gpu_regress.kernels.solve import BASELINE_ABSENT, RANK_DEFICIENT
from gpu_regress.models.status import FAILED, PARTLY_SEPARATED, STATUSES
from gpu_regress.report.results import Results
from gpu_regress.report.wording import counted, joined, label, printable

_MOST_NAMED = 12


class Gaps(NamedTuple):
    """What one fit lacks."""

    by_term: dict[int, str]  # a few words, to go beside the term
    sentence: str


def _name(category: Category) -> str:
    node = category.factor.node
    return printable(node.value if node.operation == "column" else category.factor.name)


def _level(category: Category, code: int) -> str:
    return label(category.labels[category.codes.index(code)])


def _cell(indicators: tuple[Indicator, ...]) -> str:
    return " and ".join(f"{_name(i.category)} = {_level(i.category, i.code)}" for i in indicators)


class Levels:
    def __init__(self, results: Results) -> None:
        self._results, self._model, solution = results, results.model, results.fitted.solution
        self._flags = to_host(solution.flags)
        self._first = None if solution.first_level is None else to_host(solution.first_level)

    @cached_property
    def _empty(self) -> dict[int, np.ndarray]:
        """For each column that is only levels, the fits that are known to have no such rows."""
        if not self._results.has_factors:
            return {}
        factors = self._results.fitted.solution.factors
        known = self._flags & (FAILED | PARTLY_SEPARATED) == 0  # separated rows are set aside
        return {
            at: known & (to_host(factors[:, entry_at(at, at)]) == 0)
            for at, column in enumerate(self._model.columns)
            if column.indicators and not column.numeric
        }

    def _stand_ins(self, fit: int) -> dict[str, tuple[Category, int]]:
        """The categories whose baseline the fit lacks, and the level that serves instead."""
        codes = [] if self._first is None else self._first[fit].tolist()
        return {
            category.factor.name: (category, int(code))
            for category, code in zip(self._model.contrasted, codes, strict=False)
            if 0 < code < len(category.levels)
        }

    def of_fit(self, fit: int) -> Gaps:
        flags, columns = self._flags[fit], self._model.columns
        if flags & FAILED or not flags & (BASELINE_ABSENT | RANK_DEFICIENT | PARTLY_SEPARATED):
            return Gaps({}, "")
        missing, stand_ins = np.isnan(self._results.estimate[fit]), self._stand_ins(fit)
        absent = [_cell((Indicator(each, 0, True),)) for each, _ in stand_ins.values()]
        by_term, dropped = {}, []
        against: dict[tuple[str, str], dict[str, None]] = {}
        for at, column in enumerate(columns):
            moved = [
                (each, stand_ins[each.category.factor.name][1])
                for each in column.indicators
                if each.contrast and each.category.factor.name in stand_ins
            ]
            cells = [*(_cell((each,)) for each in column.indicators), _cell(column.indicators)]
            if not missing[at]:
                if any(fits[fit] and terms[at] for fits, terms in self._results.changed_baselines):
                    by_term[at] = "with another baseline here"
                for each, code in moved:
                    new = _level(each.category, code)
                    by_term[at] = f"against {new} here"
                    levels = against.setdefault((_name(each.category), new), {})
                    levels[_level(each.category, each.code)] = None
            elif any(each.code == code for each, code in moved):
                by_term[at] = "the baseline here"
            elif known := [cell for cell in cells if cell in absent]:
                by_term[at] = f"no rows with {known[0]}"
            elif at in self._empty and self._empty[at][fit]:
                absent.append(cells[-1])
                by_term[at] = f"no rows with {cells[-1]}"
            else:
                by_term[at] = "no finite estimate" if flags & PARTLY_SEPARATED else "dropped"
                dropped.append(printable(column.name))
        return Gaps(by_term, self._sentence(fit, absent, against, dropped))

    def _sentence(
        self,
        fit: int,
        absent: list[str],
        against: dict[tuple[str, str], dict[str, None]],
        dropped: list[str],
    ) -> str:
        results, clauses = self._results, []
        if absent:
            rows = "usable rows" if results.n_dropped[fit] else "rows"
            clauses.append(f"has no {rows} with {joined(absent, 'or', _MOST_NAMED)}")
        if dropped and self._flags[fit] & PARTLY_SEPARATED:
            clauses.append(f"has no finite estimate of {joined(dropped, 'or', _MOST_NAMED)}")
        elif dropped:
            why = "which is" if len(dropped) == 1 else "which are"
            terms = joined(dropped, "and", _MOST_NAMED)
            unsure = "without rows, " * (bool(self._model.contrasted) and not results.has_factors)
            clauses.append(f"drops {terms}, {why} {unsure}constant or collinear there")
        if not clauses:
            return ""
        changes = [
            f"{name} {joined(list(levels), 'and', _MOST_NAMED)} "
            f"{'is' if len(levels) == 1 else 'are'} against {new} here"
            for (name, new), levels in against.items()
        ]
        subject = results.name(fit) if results.keys.num_columns else "This fit"
        return f"{subject} {'; '.join([', and '.join(clauses), *changes])}."

    def explain(self, status: str, fits: np.ndarray) -> tuple[str, str]:
        """What a status means for these fits, and what to do."""
        _, meaning, advice = STATUSES[status]
        if status == "baseline_absent":
            return meaning, self._baseline_advice or advice
        if status == "rank_deficient" and self._only_lack_levels(fits):
            return "A level has no rows, so its terms are missing. The others are unaffected.", ""
        if status == "saturated" and self._results.fitted.solution.own_sigma is not None:
            return "No residual degrees of freedom, so the errors rest on the pooled variance.", ""
        return meaning, advice

    def _only_lack_levels(self, fits: np.ndarray) -> bool:
        """Whether every term that these fits dropped has a level with no rows."""
        unexplained = np.isnan(self._results.estimate[fits])
        for at, column in enumerate(self._model.columns):
            for other, empty in self._empty.items() if column.indicators else ():
                levels = self._model.columns[other].indicators
                if all(_is_among(each, column.indicators) for each in levels):
                    unexplained[:, at] &= ~empty[fits]
        return not unexplained.any()

    @cached_property
    def _baseline_advice(self) -> str:
        """For each category whose baseline some fits lack: a level that all have, if any."""
        if self._results.per_window:
            return "Use longer windows, or a commoner level as the baseline: C(x, Treatment(...))."
        if self._first is None:
            return ""
        estimated, unit, found = self._flags & FAILED == 0, self._results.unit, []
        for at, category in enumerate(self._model.contrasted):
            counts = {0: int((estimated & (self._first[:, at] == 0)).sum())}
            for term, empty in self._empty.items():
                (own, *others) = self._model.columns[term].indicators
                if not others and own.category.factor == category.factor and own.code:
                    counts[own.code] = int((estimated & ~empty).sum())
            code, total = max(counts, key=counts.__getitem__), int(estimated.sum())
            if counts[0] == total or len(counts) < len(category.levels):
                continue
            name, level = _name(category), _level(category, code)
            if counts[code] == total:
                found.append(
                    f"Every {unit} has {name} = {level}. To compare all with it, write "
                    f"{_with_baseline(category, code)} in the formula."
                )
            else:
                found.append(
                    f"No level of {name} is in every {unit} (the commonest, {level}, is in "
                    f"{counts[code]:,} of {counted(total, unit)}), so no baseline suits all. "
                    f"Compare a term only among {unit}s that measure it against the same level."
                )
        return " ".join(found)


def _is_among(indicator: Indicator, others: tuple[Indicator, ...]) -> bool:
    own = (indicator.category.factor, indicator.code)
    return any((each.category.factor, each.code) == own for each in others)


def _with_baseline(category: Category, code: int) -> str:
    value, column = category.labels[category.codes.index(code)], category.factor.column
    level = (
        repr(value)
        if isinstance(value, int | float)
        else json.dumps(str(value), ensure_ascii=False)
    )
    name = "..." if column is None else column if column.isidentifier() else f"`{column}`"
    return printable(f"C({name}, Treatment({level}))")
