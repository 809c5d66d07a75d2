"""Predictions and diagnostics for the rows of a batch, from fits that are already solved."""

from dataclasses import dataclass

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Design
from gpu_regress.inference.distributions import t_multipliers
from gpu_regress.kernels.influence import DIAGNOSTICS, measure_influence
from gpu_regress.kernels.intervals import find_intervals
from gpu_regress.kernels.language import Kernel
from gpu_regress.kernels.whiten import project_rows
from gpu_regress.models.absorbing import remove_known_effects
from gpu_regress.models.instruments import without_incomplete_rows
from gpu_regress.models.long_form import long_forms
from gpu_regress.models.model import OFFSET, WEIGHTS, Model, effect_variable
from gpu_regress.models.solution import Solution

PREDICTIONS = ("fitted", "se_fit", "conf_low", "conf_high", "pred_low", "pred_high", "status")
ROW_STATUSES = ["ok", "not_estimable", "missing_input", "unseen_level", "unseen_group"]
_OK, _NOT_ESTIMABLE, _MISSING_INPUT, _UNSEEN_LEVEL, UNSEEN_GROUP = range(5)


@dataclass(frozen=True)
class BatchRows:
    """A batch, with the fits of its groups in the batch's order."""

    model: Model
    batch: Batch
    solution: Solution

    def design(self, with_response: bool) -> Design:
        moments = self.solution.moments
        moments = None if moments is None else moments[:: self.model.n_responses]
        design = self.model.design(self.batch, moments, with_response)
        if not (with_response and (instruments := self.model.instruments)):
            return design
        evaluator = self.model.evaluator(self.batch.whole, moments)
        return design.with_columns(without_incomplete_rows(design.columns, instruments, evaluator))

    def spread(self, per_fit: Array) -> Array:
        """A value for each fit, repeated for each of its rows: shape (rows, responses)."""
        return per_fit.reshape(-1, self.model.n_responses)[self.batch.whole.group]

    def project(self, design: Design, meat: Array | None = None) -> Array:
        """The fitted value, residual and variance, as `project_rows` defines them."""
        if not self.model.spec.absorb:
            return _project(design, self.solution, meat)
        xp, batch = design.backend.xp, design.batch
        projection = xp.empty((3, batch.n_rows * design.n_responses))
        for long in long_forms(self.model, design):
            solution = self.solution.take(long.places(xp.arange(batch.n_groups)))
            assert solution.effects is not None
            left, offset, known = remove_known_effects(long.design, solution.effects, self.model)
            fitted, residual, variance = _project(left, solution, None)[..., 0]
            at = slice(None) if design.n_responses == 1 else long.places(xp.arange(batch.n_rows))
            projection[0, at] = xp.where(known, fitted + offset, np.nan)
            projection[1, at] = xp.where(known, residual, np.nan)
            projection[2, at] = xp.where(known | xp.isnan(variance), variance, np.inf)
        return projection.reshape(3, batch.n_rows, -1)

    def row_statuses(self, variance: Array) -> Array:
        """Each prediction's place in `ROW_STATUSES`, given the projection's variance."""
        xp, model, variables = self.batch.backend.xp, self.model, self.batch.whole.variables
        impossible, failed = xp.isinf(variance), self.solution.failed
        if bool(failed.any()):
            impossible |= self.spread(failed)
        for at, category in enumerate(model.contrasted):
            assert self.solution.first_level is not None
            first = self.spread(self.solution.first_level[:, at])
            impossible |= variables[category.variable][:, None] < first
        missing, unseen = xp.isnan(variance), xp.zeros(variance.shape, bool)
        if OFFSET in variables:
            missing |= xp.isnan(variables[OFFSET])[:, None]
            impossible |= xp.isinf(variables[OFFSET])[:, None]
        categories = model.coding.categories
        labelled = [
            categories[f].variable for f in model.coding.formula.predictors if f in categories
        ]
        for name in (*labelled, *map(effect_variable, range(len(model.spec.absorb)))):
            missing |= xp.isnan(variables[name])[:, None]
            unseen |= (variables[name] < 0)[:, None]
        status = impossible * np.uint8(_NOT_ESTIMABLE)
        xp.copyto(status, np.uint8(_MISSING_INPUT), where=missing)
        xp.copyto(status, np.uint8(_UNSEEN_LEVEL), where=unseen)
        return status

    def _add_offset(self, fitted: Array) -> None:
        if OFFSET in self.batch.whole.variables:
            fitted += self.batch.whole.variables[OFFSET][:, None]

    @property
    def _has_errors(self) -> bool:
        """The uncertainty of absorbed effects is known only for one, with classical errors."""
        spec, most_effects = self.model.spec, 0 if self.model.covariance.is_robust else 1
        return spec.estimator.has_inference and len(spec.absorb) <= most_effects

    def linear_predictions(self, level: float) -> dict[str, Array]:
        """The linear predictor, and its intervals."""
        solution, backend = self.solution, self.batch.backend
        design = self.design(with_response=False)
        projection = self.project(design, solution.meat)
        fitted, status = projection[0], self.row_statuses(projection[2])
        backend.xp.copyto(fitted, np.nan, where=status != _OK)
        self._add_offset(fitted)
        sigma = solution.sigma if self._has_errors else solution.sigma * np.nan
        df = backend.to_host(inference_df(self.model, solution))
        per_fit = (sigma, backend.to_device(t_multipliers(level, df)))
        weights = self.batch.whole.variables.get(WEIGHTS)
        se_fit, *intervals = _for_each_row(find_intervals, design, weights, per_fit, projection, 5)
        spec = self.model.spec
        if not spec.estimator.has_prediction_intervals or (spec.weights and weights is None):
            intervals[2][:] = intervals[3][:] = np.nan  # a new row's variance is not known
        return dict(zip(PREDICTIONS, (fitted, se_fit, *intervals, status), strict=True))

    def project_fitted_rows(self, design: Design) -> Array:
        """With the offset, and with nothing for the rows of a fit that failed."""
        projection = self.project(design)
        failed = self.spread(self.solution.failed)
        design.backend.xp.copyto(projection, np.nan, where=failed)
        self._add_offset(projection[0])
        return projection

    def residuals(self) -> dict[str, Array]:
        """The diagnostics of a fit whose leverages are not known."""
        projection = self.project_fitted_rows(self.design(with_response=True))
        missing = self.batch.backend.xp.full((4, *projection.shape[1:]), np.nan)
        return dict(zip(DIAGNOSTICS, [*projection[:2], *missing], strict=True))

    def linear_influence(self) -> dict[str, Array]:
        """The diagnostics of least squares. Its kernel itself blanks the fits that failed."""
        if len(self.model.spec.absorb) > 1:  # then leverages are not known
            return self.residuals()
        fits, design = self.solution.unmoderated(), self.design(with_response=True)
        projection = self.project(design)
        self._add_offset(projection[0])
        counts, weights = (fits.sigma, fits.rank, fits.n_obs), design.columns.weights
        influence = _for_each_row(measure_influence, design, weights, counts, projection, 3)
        columns = dict(zip(DIAGNOSTICS, [*projection, *influence], strict=True))
        rest = design.backend.xp.where(columns["hat"] < 1, 1 - columns["hat"], np.nan)
        return columns | {"loo_residual": columns["residual"] / rest}


def _project(design: Design, solution: Solution, meat: Array | None) -> Array:
    xp = design.backend.xp
    projection = xp.empty((3, design.batch.n_rows * design.n_responses))
    meat = xp.empty((0, 1)) if meat is None else meat.reshape(len(meat), -1)
    has_extra = solution.effects is not None
    arguments = (design.n_terms, design.block_rows, solution.factors, meat, has_extra, projection)
    design.launch(project_rows, *arguments, extra="leverage")
    return projection.reshape(3, -1, design.n_responses)


def inference_df(model: Model, solution: Solution) -> Array:
    """The degrees of freedom of t statistics and intervals."""
    if solution.moderated_df is not None:
        return solution.moderated_df
    df = (solution.extras.get("effective_obs", solution.n_obs) - solution.rank).astype(np.float64)
    if model.spec.estimator.fixed_dispersion:
        return df * 0.0 + np.inf
    return model.covariance.df(df, solution.n_clusters)


def _for_each_row(
    kernel: Kernel,
    design: Design,
    weights: Array | None,
    per_fit: tuple[Array, ...],
    projection: Array,
    n_results: int,
) -> Array:
    """Run a kernel that turns each tile's projection into some more columns."""
    backend, k, tiles = design.backend, design.n_responses, design.tiles
    xp = backend.xp
    results = xp.empty((n_results, *projection.shape[1:]))
    weights = xp.empty(0) if weights is None else xp.ascontiguousarray(weights, np.float64)
    arrays = (*per_fit, projection.reshape(3, -1), results.reshape(n_results, -1))
    backend.launch(kernel, len(tiles) * k, tiles.edges, tiles.owner, k, weights, *arrays)
    return results
