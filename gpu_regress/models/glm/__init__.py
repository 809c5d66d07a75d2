"""Generalised linear models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from gpu_regress.errors import RegressError, listing
from gpu_regress.models.estimator import SOLVER_STATUSES, Cost, Estimator, Goodness
from gpu_regress.models.standard_errors import StandardErrors
from gpu_regress.spec import Use, one_of, option

if TYPE_CHECKING:
    from collections.abc import Mapping

    from gpu_regress.backends import Array
    from gpu_regress.data.design import Batch
    from gpu_regress.data.frames import Frame
    from gpu_regress.data.values import Values
    from gpu_regress.formula.parse import Formula
    from gpu_regress.models.model import Model
    from gpu_regress.models.per_row import BatchRows
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics

Family = Literal["gaussian", "binomial", "poisson", "gamma"]
Link = Literal["identity", "logit", "probit", "log", "inverse"]
# Each family's links, the default first.
LINKS: dict[Family, tuple[Link, ...]] = {
    "gaussian": ("identity",),
    "binomial": ("logit", "probit"),
    "poisson": ("log",),
    "gamma": ("inverse", "log"),
}


@dataclass(frozen=True)
class Glm(StandardErrors, Estimator):
    family: Family = option(
        "NAME", "A GLM: gaussian, binomial, poisson, gamma.", "gaussian", chooses=True
    )
    link: Link | None = option("NAME", "Such as probit or log; R's by default.")
    offset: str | None = option("COLUMN", "Added to a GLM's linear predictor.", use=Use.OFFSET)

    name = "glm"
    methods = frozenset({"adjust", "diagnostics", "predict", "test", "vcov"})
    statuses = (
        *SOLVER_STATUSES,
        *("baseline_absent", "not_converged", "separated", "partly_separated"),
    )
    goodness = Goodness("deviance explained", "deviance")
    is_linear = False

    def __post_init__(self) -> None:
        super().__post_init__()
        family = one_of("family", "gaussian" if self.family is None else self.family, LINKS)
        links = LINKS[family]
        link = links[0] if self.link is None else str(self.link).casefold()
        if link not in links:
            raise RegressError(
                f"The {family} family has no `link` {self.link!r}. It takes: {listing(links)}."
            )
        self._set("family", family)
        self._set("link", link)

    @staticmethod
    def of(model: Model) -> Glm:
        assert isinstance(model.spec.estimator, Glm)
        return model.spec.estimator

    @property
    def title(self) -> str:
        return f"{self.family.capitalize()} GLM, {self.link} link"

    @property
    def cost(self) -> Cost:
        return self.with_errors(Cost(passes=12, copies=1, matrices=4))

    @property
    def fixed_dispersion(self) -> bool:
        return self.family in ("binomial", "poisson")

    @property
    def subtracts_offset(self) -> bool:
        return self.family == "gaussian"

    def check_formula(self, formula: Formula) -> None:
        from gpu_regress.models.binding import refuse_group_functions

        if self.family != "gaussian":
            refuse_group_functions(formula.responses, f"cannot be a {self.family} response")

    def check_frame(self, formula: Formula, frame: Frame) -> None:
        from gpu_regress.data.values import is_categorical

        for name in (each.column for each in formula.responses if self.family == "binomial"):
            if name is not None and is_categorical(frame[name]):
                raise RegressError(
                    f"The response {name!r} holds text or categories. Say which is a success, "
                    f'as in I({name} == "yes") ~ x.'
                )

    def check_responses(
        self, formula: Formula, frame: Frame, variables: Mapping[str, Values]
    ) -> None:
        from gpu_regress.models.glm.fitting import check_responses

        check_responses(self.family, formula.responses, frame, variables)

    def fit(self, model: Model, batch: Batch) -> Solution:
        from gpu_regress.models.glm.fitting import fit_glm

        return fit_glm(model, batch)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        deviances = {name: stats[name] for name in ("deviance", "null_deviance")}
        is_gaussian = self.family == "gaussian"
        likelihood = stats.gaussian_likelihood if is_gaussian else stats["log_likelihood"]
        return deviances | stats.likelihood_metrics(likelihood)

    def share_explained(self, stats: Statistics) -> Array:
        total = stats["null_deviance"]
        return 1 - stats["deviance"] / stats.xp.where(total > 0, total, float("nan"))

    def predict(self, rows: BatchRows, level: float) -> dict[str, Array]:
        from gpu_regress.models.glm.rows import predict

        return predict(rows, level)

    def diagnose(self, rows: BatchRows) -> dict[str, Array]:
        from gpu_regress.models.glm.rows import diagnose

        return diagnose(rows)
