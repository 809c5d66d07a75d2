"""Generalised linear models."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpu_regress.errors import RegressError, listing
from gpu_regress.models.estimator import SOLVER_STATUSES, Cost, Display, Estimator, Goodness
from gpu_regress.models.fixed_effects import FixedEffects
from gpu_regress.models.glm.display import display_of
from gpu_regress.models.glm.families import FAMILIES, Family, FamilyName, LinkName
from gpu_regress.models.standard_errors import StandardErrors
from gpu_regress.spec import Use, one_of, option, real_number

if TYPE_CHECKING:
    from collections.abc import Mapping

    from gpu_regress.backends import Array
    from gpu_regress.data.design import Batch
    from gpu_regress.data.frames import Frame
    from gpu_regress.data.values import Values
    from gpu_regress.formula.parse import Formula
    from gpu_regress.models.model import Model
    from gpu_regress.models.per_row import BatchRows
    from gpu_regress.models.remarks import Remark
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics

_LEAST_THETA = 1e-8
_LEAST_DEVIANCE = 1e-20  # of a row


def _deviance_explained(stats: Statistics) -> Array:
    total, estimator = stats["null_deviance"], stats.model.spec.estimator
    assert isinstance(estimator, Glm)
    # A constant response leaves rounding. Only a Gaussian's deviance can be so small by its units.
    least = _LEAST_DEVIANCE * stats.n_obs * (estimator.family != "gaussian")
    return 1 - stats["deviance"] / stats.xp.where(total > least, total, float("nan"))


def _checked_theta(family: Family, given: object) -> float:
    if not family.has_theta:
        raise RegressError("`theta` applies only with family='negative_binomial'.")
    if given == math.inf:
        raise RegressError("An infinite `theta` is family='poisson': use that.")
    return real_number("theta", given, _LEAST_THETA)


@dataclass(frozen=True)
class Glm(FixedEffects, StandardErrors, Estimator):
    family: FamilyName = option("NAME", f"A GLM: {', '.join(FAMILIES)}.", "gaussian", chooses=True)
    link: LinkName | None = option("NAME", "Such as probit or log; R's by default.")
    offset: str | None = option("COLUMN", "Added to a GLM's linear predictor.", use=Use.OFFSET)
    theta: float | None = option("NUMBER", "The negative binomial's; each group's own by default.")

    name = "glm"
    methods = frozenset({"adjust", "diagnostics", "predict", "test", "vcov"})
    statuses = (
        *SOLVER_STATUSES,
        *("baseline_absent", "not_converged", "separated", "partly_separated"),
    )
    extras = ("deviance", "null_deviance", "log_likelihood", "pearson", "theta")
    goodness = Goodness("deviance explained", _deviance_explained, "deviance")
    is_linear = False
    in_title = ("family", "link")

    def __post_init__(self) -> None:
        super().__post_init__()
        family = one_of("family", "gaussian" if self.family is None else self.family, FAMILIES)
        links = list(FAMILIES[family].links)
        link = links[0] if self.link is None else str(self.link).casefold()
        if link not in links:
            raise RegressError(
                f"The {family} family has no `link` {self.link!r}. It takes: {listing(links)}."
            )
        self._set("family", family)
        self._set("link", link)
        if self.theta is not None:
            self._set("theta", _checked_theta(FAMILIES[family], self.theta))

    @property
    def distribution(self) -> Family:
        """The family, with its link."""
        family = FAMILIES[self.family]
        return family._replace(link=family.links[str(self.link)], theta=self.theta)

    @property
    def title(self) -> str:
        return f"{self.family.replace('_', ' ').capitalize()} GLM, {self.link} link"

    @property
    def display(self) -> Display:
        return display_of(self.distribution)

    @property
    def cost(self) -> Cost:
        passes = 36 if self.distribution.estimates_theta else 12
        return self.with_errors(self.with_effects(Cost(passes, copies=1, matrices=4)))

    @property
    def fixed_dispersion(self) -> bool:
        return self.distribution.fixed_dispersion

    @property
    def subtracts_offset(self) -> bool:
        return self.distribution.is_linear

    def check_formula(self, formula: Formula) -> None:
        from gpu_regress.formula.expression import refuse_transforms

        if not self.distribution.is_linear:
            refuse_transforms(formula.responses, f"cannot be a {self.family} response")

    def check_frame(self, formula: Formula, frame: Frame) -> None:
        from gpu_regress.data.values import is_categorical

        for name in (each.column for each in formula.responses if self.distribution.has_outcomes):
            if name is not None and is_categorical(frame[name]):
                raise RegressError(
                    f"The response {name!r} holds text or categories. Say which is a success, "
                    f'as in I({name} == "yes") ~ x.'
                )

    def check_responses(
        self, formula: Formula, frame: Frame, variables: Mapping[str, Values]
    ) -> None:
        from gpu_regress.models.glm.fitting import check_responses

        check_responses(self.distribution, formula.responses, frame, variables)

    def fit(self, model: Model, batch: Batch) -> Solution:
        from gpu_regress.models.glm.fitting import fit_glm

        return fit_glm(self.distribution, model, batch)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        from gpu_regress.models.glm.dispersion import dispersion_of

        family = self.distribution
        deviances = {name: stats[name] for name in ("deviance", "null_deviance")}
        likelihood = stats.gaussian_likelihood if family.is_linear else stats["log_likelihood"]
        measures = stats.likelihood_metrics(likelihood)
        if family.estimates_theta:  # one more parameter
            measures["aic"] += 2
            measures["bic"] += stats.xp.log(stats.n_obs)
        spread = {"dispersion": dispersion_of(family, stats)}
        if family.has_theta:
            is_known = (stats.df_resid > 0) | (not family.estimates_theta)
            spread["theta"] = stats.xp.where(is_known, stats["theta"], float("nan"))
        return deviances | spread | measures

    def remarks(self, stats: Statistics) -> Mapping[Remark, Array]:
        from gpu_regress.models.glm.dispersion import overdispersion

        return overdispersion(self.distribution, stats)

    def mean_and_slope(self, rows: BatchRows, eta: Array) -> tuple[Array, Array | None]:
        from gpu_regress.models.glm.rows import mean_and_slope

        family = self.distribution
        return (eta, None) if family.is_linear else mean_and_slope(family, rows, eta)

    def predict(self, rows: BatchRows, level: float) -> dict[str, Array]:
        from gpu_regress.models.glm.rows import predict

        return predict(self.distribution, rows, level)

    def diagnose(self, rows: BatchRows) -> dict[str, Array]:
        from gpu_regress.models.glm.rows import diagnose

        return diagnose(self.distribution, rows)
