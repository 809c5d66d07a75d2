"""What a fit must remember about the values in its usable rows: first levels and ranges."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Columns, Design, Piece
from gpu_regress.data.table import Column
from gpu_regress.formula.surface import find_surface
from gpu_regress.kernels.packed import entry_at
from gpu_regress.kernels.solve import BASELINE_ABSENT
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution


class Ranges(NamedTuple):
    first_level: Array | None = None  # of each of `Model.contrasted`
    bounds: Array | None = None  # of each variable of a quadratic surface

    def forced_drops(self, model: Model, backend: Backend) -> Array | None:
        """`noise` for `solve`: infinite for the terms of a level that stands in as the baseline."""
        if self.first_level is None or not bool((self.first_level > 0).any()):
            return None
        xp = backend.xp
        noise = xp.zeros((len(self.first_level), len(model.columns) + 1))
        for at, category in enumerate(model.contrasted):
            codes = [
                next((i.code for i in c.indicators if i.contrast and i.category is category), -1)
                for c in model.columns
            ]
            stands_in = self.first_level[:, at, None] == backend.to_device(np.array([*codes, -1]))
            noise = xp.where(stands_in, np.inf, noise)
        return noise


def changed_baselines(model: Model, solution: Solution) -> Iterator[tuple[Array, np.ndarray]]:
    """Pairs of masks: the fits where another level stands in as baseline, and the terms hit."""
    if solution.first_level is not None:
        for at, affected in enumerate(model.baseline_dependence()):
            yield solution.first_level[:, at] > 0, affected
    # Only the factors that can give a covariance show which terms were dropped.
    if "vcov" not in model.spec.estimator.methods:
        return
    # A collinear term that has every level drops its named baseline or, if that level has no rows,
    # another one.
    for at, others in named_baselines(model):
        diagonal = solution.factors[:, [entry_at(j, j) for j in (at, *others)]]
        changed = (diagonal[:, 0] == 0) & (diagonal[:, 1:] < 0).any(axis=1)
        yield changed, np.isin(np.arange(len(model.columns)), others)


def named_baselines(model: Model) -> Iterator[tuple[int, list[int]]]:
    """Each column of a named baseline, and the columns that differ from it only in that level."""
    alike, baselines = defaultdict(list), []
    for at, column in enumerate(model.columns):
        levels = {each.category.factor: each.code for each in column.indicators}
        for indicator in column.indicators:
            key = (
                column.term,
                column.numeric,
                *(levels | {indicator.category.factor: None}).items(),
            )
            if indicator.is_named_baseline:
                baselines.append((at, key))
            else:
                alike[key].append(at)
    return ((at, alike[key]) for at, key in baselines if alike[key])


def flag_changed_baselines(model: Model, solution: Solution) -> None:
    for changed, _ in changed_baselines(model, solution):
        solution.flags[:] |= (changed & ~solution.failed) * BASELINE_ABSENT


def find_ranges(model: Model, design: Design, moments: Array | None) -> Ranges:
    surface = find_surface(model.coding)
    variables = surface.variables if surface else []
    if not (model.contrasted or variables):
        return Ranges()
    categories = [*model.contrasted]
    categories += [
        c for c in model.coding.categories.values() if not any(c is d for d in categories)
    ]
    # The distinct sources, rather than all the dummies, suffice to tell which rows are usable.
    products = list(dict.fromkeys(column.numeric for column in model.columns if column.numeric))

    def sources(piece: Piece, columns: Columns) -> Columns:
        evaluator = model.evaluator(piece, moments)
        by_product = {
            c.numeric: each.values for c, each in zip(model.columns, columns.terms, strict=True)
        }
        arrays = [
            *(piece.variables[category.variable] for category in categories),
            *(evaluator.values(variable.node) for variable in variables),
            *(by_product[product] for product in products),
        ]
        return columns._replace(terms=[Column(array) for array in arrays])

    n_terms = len(categories) + len(variables) + len(products)
    summary = design.derive(sources, n_terms=n_terms).summarize()
    xp, spanned = design.backend.xp, slice(len(categories), len(categories) + len(variables))
    return Ranges(
        summary.minimum[:, : len(model.contrasted)].copy() if model.contrasted else None,
        xp.stack([summary.minimum[:, spanned], summary.maximum[:, spanned]], 2)
        if variables
        else None,
    )
