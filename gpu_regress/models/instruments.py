"""The design columns of a formula's instruments."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_regress.data.design import Columns
from gpu_regress.errors import RegressError
from gpu_regress.formula.coding import Category, Coding, DesignColumn, Indicator, code_terms
from gpu_regress.formula.evaluate import Evaluator


def n_exogenous_terms(coding: Coding) -> int:
    return len(coding.formula.terms) - coding.formula.n_endogenous


def code_instruments(coding: Coding) -> list[DesignColumn]:
    """What they add to the exogenous terms in the first stage."""
    formula, n_terms = coding.formula, n_exogenous_terms(coding)
    if not formula.instruments:
        return []
    terms = (*formula.terms[:n_terms], *formula.instruments)
    first_stage = replace(formula, terms=terms, n_endogenous=0, instruments=())
    levels = {f: each.levels for f, each in coding.categories.items() if f in first_stage.factors}
    columns = [each for each in code_terms(first_stage, levels).columns if each.term >= n_terms]
    if not columns or coding.columns[-1].term < n_terms:
        side = "endogenous terms" if columns else "instruments"
        raise RegressError(
            f"The model has no {side}: their categories have one level in this data."
        )
    return [replace(each, indicators=tuple(map(_plain, each.indicators))) for each in columns]


def _plain(indicator: Indicator) -> Indicator:
    """Only the instruments' span matters, so a group may lack their baselines unremarked."""
    factor, levels = indicator.category.factor, indicator.category.levels
    return Indicator(Category(replace(factor, baseline=None), levels), indicator.code, False)


def without_incomplete_rows(
    columns: Columns, instruments: Sequence[DesignColumn], evaluator: Evaluator
) -> Columns:
    """A row that lacks an instrument was not fitted. Missing categories already count as none."""
    xp, frequency = evaluator.xp, columns.frequency
    for product in dict.fromkeys(each.numeric for each in instruments if each.numeric):
        lacks = xp.isnan(evaluator.product(product))
        frequency = xp.where(lacks, 0.0, 1.0 if frequency is None else frequency)
    return columns._replace(frequency=frequency)
