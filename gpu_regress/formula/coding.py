"""Terms to named design columns, once the levels of the categories are known."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import pyarrow as pa

from gpu_regress.errors import RegressError, listing
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.parse import MOST_TERMS, Formula, too_many_terms

# A product of factors, each with whether it leaves out its baseline level.
Product = tuple[tuple[int, bool], ...]


@dataclass(frozen=True)
class Category:
    """A categorical factor's levels. The baseline has code 0; the rest follow in order."""

    factor: Factor
    levels: pa.Array

    @cached_property
    def labels(self) -> list[object]:
        return self.levels.to_pylist()

    @cached_property
    def codes(self) -> list[int]:
        """Each level's code."""
        wanted, baseline = self.factor.baseline, 0
        if wanted is not None:
            stored = wanted
            if isinstance(wanted, float) and pa.types.is_floating(self.levels.type):
                stored = pa.array([wanted]).cast(self.levels.type)[0].as_py()  # as float32 has 0.1
            found = [at for at, level in enumerate(self.labels) if stored in (level, str(level))]
            if not found:
                raise RegressError(
                    f"{self.factor.name} has no level {wanted!r}. It has: {listing(self.labels)}."
                )
            baseline = found[0]
        return [0 if at == baseline else at + (at < baseline) for at in range(len(self.levels))]

    @property
    def variable(self) -> str:
        """The name of its codes among a model's variables."""
        return f"\0codes of {self.factor.name}"


@dataclass(frozen=True)
class Indicator:
    category: Category
    code: int
    contrast: bool  # measured against the baseline

    @property
    def is_named_baseline(self) -> bool:
        return self.code == 0 and self.category.factor.baseline is not None


@dataclass(frozen=True)
class DesignColumn:
    """The product of some numeric factors and some indicators."""

    name: str
    term: int  # its place in `Formula.terms`; -1 for the intercept
    numeric: tuple[Factor, ...] = ()
    indicators: tuple[Indicator, ...] = ()

    @property
    def n_named_baselines(self) -> int:
        return sum(indicator.is_named_baseline for indicator in self.indicators)


@dataclass(frozen=True)
class Coding:
    formula: Formula
    categories: Mapping[Factor, Category]
    columns: Sequence[DesignColumn]
    constant: int  # how many leading columns add up to 1

    @property
    def n_computed(self) -> int:
        """How many arrays of numbers it takes to evaluate the design."""
        factors = (*self.formula.factors, *self.formula.responses)
        computed = sum(len(factor.parts) for factor in factors if factor.column is None)
        crossed = (term for term in self.formula.terms if len(term) > 1)
        return computed + sum(math.prod(len(each.parts) for each in term) for term in crossed)


def code_terms(formula: Formula, levels: Mapping[Factor, pa.Array]) -> Coding:
    """List the design's columns, coding as a category each factor that has `levels`."""
    factors = formula.factors
    categories = {factor: Category(factor, levels[factor]) for factor in levels}
    if not levels and all(len(term) == 1 and term[0].column for term in formula.terms):
        return _code_columns(formula)
    place = {factor: at for at, factor in enumerate(factors)}
    terms = tuple(tuple(place[factor] for factor in term) for term in formula.terms)
    products = _full_rank_products(terms, formula.intercept, frozenset(map(place.get, levels)))

    def choices(at: int, contrast: bool) -> list[tuple[str, Factor | Indicator]]:
        factor = factors[at]
        if factor not in categories:
            return [(part.name, part) for part in factor.parts]
        category = categories[factor]
        return [
            (f"{factor.name}[{'T.' * contrast}{label}]", Indicator(category, code, contrast))
            for label, code in zip(category.labels, category.codes, strict=True)
            if code or not contrast
        ]

    options = [(term, [choices(*part) for part in parts]) for term, parts in products]
    count = formula.intercept + sum(math.prod(map(len, each)) for _, each in options)
    if count > MOST_TERMS:
        raise too_many_terms(count)
    columns = [DesignColumn("Intercept", -1)] if formula.intercept else []
    for term, each in options:
        for chosen in product(*reversed(each)):  # the first factor varies fastest
            names, parts = zip(*reversed(chosen), strict=True)
            numeric = tuple(part for part in parts if isinstance(part, Factor))
            indicators = tuple(part for part in parts if isinstance(part, Indicator))
            columns.append(DesignColumn(":".join(names), term, numeric, indicators))
    _check_names(columns)
    constant = int(formula.intercept)
    if not constant and all(factors[at] in categories and not c for at, c in products[0][1]):
        constant = math.prod(map(len, options[0][1]))
    # Of collinear columns the last is dropped, and that must be a baseline that the user named.
    columns[constant:] = sorted(columns[constant:], key=lambda c: (c.term, c.n_named_baselines))
    return Coding(formula, categories, columns, constant)


def _code_columns(formula: Formula) -> Coding:
    """The quick way, for terms that are each a column of numbers."""
    columns = [DesignColumn("Intercept", -1)] if formula.intercept else []
    columns += [DesignColumn(term[0].name, at, term) for at, term in enumerate(formula.terms)]
    if len(columns) > MOST_TERMS:
        raise too_many_terms(len(columns))
    _check_names(columns)
    return Coding(formula, {}, columns, int(formula.intercept))


def _check_names(columns: Sequence[DesignColumn]) -> None:
    names = [column.name for column in columns]
    if not names:
        raise RegressError("The model has no terms: its categories have no levels in this data.")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise RegressError(f"Two terms would both be called {repeated!r}. Rename the column.")


@lru_cache(maxsize=256)
def _full_rank_products(
    terms: tuple[tuple[int, ...], ...], intercept: bool, categorical: frozenset[int]
) -> list[tuple[int, Product]]:
    """Ask formulaic which factors of each term must leave out a level."""
    # A term that has a factor that meets no category changes nothing, and asking is slow.
    involved = {at for parts in terms if not categorical.isdisjoint(parts) for at in parts}
    asked = [term for term, parts in enumerate(terms) if involved.issuperset(parts)]
    plain = [
        (term, tuple((at, False) for at in parts))
        for term, parts in enumerate(terms)
        if not involved.issuperset(parts)
    ]
    if not asked:
        return plain
    import formulaic
    import pandas as pd

    empty = {
        f"f{at}": pd.Categorical([], ["a", "b"]) if at in categorical else pd.array([], "float64")
        for at in involved
    }
    source = [":".join(f"f{at}" for at in terms[term]) for term in asked]
    formula = formulaic.Formula(["1"] * intercept + source, _ordering="none")
    structure = formula.get_model_matrix(pd.DataFrame(empty), context={}).model_spec.structure
    answered = [
        (term, tuple((int(part.factor.expr[1:]), part.reduced) for part in scoped.factors))
        for term, coded in zip(asked, structure[intercept:], strict=True)
        for scoped in coded.scoped_terms
    ]
    return sorted([*plain, *answered], key=lambda each: each[0])
