"""What a model declares about itself. Everything else asks it, and nothing tests its name.

This module, the registry and each model's class import no numerical library, because `--help` is
made from them. So a model imports its numerical code inside its methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from gpu_regress.inference.cov_types import CLASSICAL, Covariance
from gpu_regress.spec import Options

if TYPE_CHECKING:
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

Parser = Callable[[str, Sequence[str], Sequence[str]], "Formula"]  # as `parse_formula`
# What only some fits have, by the names that `Fit` gives them.
Method = Literal[
    "adjust",
    "anova",
    "diagnostics",
    "fama_macbeth",
    "lack_of_fit",
    "means",
    "moderated",
    "optimum",
    "predict",
    "r_squared",
    "score",
    "shrink",
    "test",
    "vcov",
]
Check = Literal["residuals", "qq", "calibration", "binned"]
Across = Literal["distribution", "caterpillar", "volcano", "timeline"]
# A model with a fit for each group that lists one of these has the others too.
_IMPLIED: dict[Method, set[Method]] = {"predict": {"means", "score"}, "vcov": {"shrink"}}
# The statuses that solving a factor can give.
SOLVER_STATUSES = ("ok", "non_finite", "too_few_rows", "saturated", "rank_deficient", "exact_fit")


class Cost(NamedTuple):
    """What fitting takes, for choosing a backend and the size of a batch."""

    passes: int  # roughly how often the rows are factored
    copies: int = 0  # of the design, held at once
    matrices: int = 0  # of terms × terms, for each fit
    streams: bool = False  # whether a group can be read a piece at a time
    factors: int = 1  # that every fit keeps: 2 if its solved form is never the true one


class Goodness(NamedTuple):
    """The measure of fit that summaries show."""

    label: str
    share: Callable[[Statistics], Array]  # of the response's variation that each fit explains
    column: str  # the statistic or extra that closes the wide table


class Display(NamedTuple):
    """What the report shows of a model, and how summaries name its estimates."""

    unit: str = ""  # of the estimates, unless it is the response's own: "log-odds"
    ratio: str = ""  # what the exponential of a slope is, if it is worth a column: "odds ratio"
    reading: str = ""  # what a reader must know to read the estimates
    checks: tuple[Check, ...] = ("residuals", "qq")  # the plots of one group's rows
    across: tuple[Across, ...] = ("distribution", "caterpillar", "volcano")  # of a term
    metrics: tuple[str, ...] = ()  # those that are listed for every group, beside `goodness`

    @property
    def scale_note(self) -> str:
        return f"Estimates are on the scale of {self.unit}." * bool(self.unit)


class Variants(NamedTuple):
    """The values of an option, each of which gives every response a fit of its own.

    The formula repeats each response that often, so a variant is treated as one more response.
    """

    key: str  # the column that labels them in tables
    option: str
    values: tuple[float, ...]


R_SQUARED = Goodness("R-squared", lambda stats: stats["r_squared"], "r_squared")


class Estimator(Options, ABC):
    """A frozen dataclass whose fields are the model's own options, each made by `option`."""

    name: ClassVar[str]
    methods: ClassVar[frozenset[Method]] = frozenset()  # any other is refused
    statuses: ClassVar[tuple[str, ...]]  # the keys of `STATUSES` that a fit can have
    extras: ClassVar[tuple[str, ...]] = ()  # the arrays that it may add to a `Solution`
    more_diagnostics: ClassVar[tuple[str, ...]] = ()  # the columns that `diagnose` adds
    goodness: ClassVar[Goodness]
    per_window: ClassVar[bool] = False  # a fit for the window that ends at each row
    is_linear: ClassVar[bool]  # the response is the linear predictor plus noise
    # Whether only an intercept may take up a shift of the columns, not dummies that add up to 1.
    shifts_only_intercept: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if not cls.per_window:
            cls.methods = cls.methods.union(*(_IMPLIED.get(name, ()) for name in cls.methods))
        if not getattr(cls, "is_linear", True) and cls.mean_and_slope is Estimator.mean_and_slope:
            cls.methods -= {"means"}

    @property
    @abstractmethod
    def title(self) -> str:
        """Such as "Poisson GLM, log link"."""

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def fit(self, model: Model, batch: Batch) -> Solution:
        """The fits of a batch's groups, in order."""

    @abstractmethod
    def metrics(self, stats: Statistics) -> dict[str, Array]:
        """The columns of `Fit.metrics` between the counts and the status."""

    def remarks(self, stats: Statistics) -> Mapping[Remark, Array]:
        """What summaries, reports and the command line should warn of, with a mask of the fits."""
        return {}

    def predict(self, rows: BatchRows, level: float) -> dict[str, Array]:
        """The columns `PREDICTIONS`, if "predict" is among `methods`."""
        return rows.linear_predictions(level)

    def diagnose(self, rows: BatchRows) -> dict[str, Array]:
        """The columns `DIAGNOSTICS`, if "diagnostics" is among `methods`."""
        return rows.residuals()

    def mean_and_slope(self, rows: BatchRows, eta: Array) -> tuple[Array, Array | None]:
        """The prediction for each linear predictor, and its derivative: `None` if that is 1."""
        return eta, None

    @property
    def tests_terms(self) -> bool:
        """Whether it has `anova(type=2)`. The method "anova" is the sequential one."""
        return "vcov" in self.methods and not self.per_window

    @property
    def has_inference(self) -> bool:
        """Whether it has standard errors and p-values."""
        return "adjust" in self.methods

    @property
    def covariance(self) -> Covariance:
        return CLASSICAL

    @property
    def uses_order(self) -> bool:
        """Whether `order` has a use even if the formula has no lags."""
        return self.per_window or self.covariance.takes("order")

    @property
    def variants(self) -> Variants | None:
        return None

    @property
    def display(self) -> Display:
        return Display() if self.has_inference else Display(across=("distribution", "caterpillar"))

    @property
    def in_title(self) -> tuple[str, ...]:
        """The options that a summary leaves out, because the title says all that matters."""
        return ()

    @property
    def fixed_dispersion(self) -> bool:
        """Whether the variance is known from the mean, so that statistics are z rather than t."""
        return False

    @property
    def is_plain_least_squares(self) -> bool:
        """Whether it solves one factor of the rows as they are, which many responses can share."""
        return False

    @property
    def subtracts_offset(self) -> bool:
        """Whether the design's response has the offset taken from it."""
        return self.is_linear

    @property
    def has_prediction_intervals(self) -> bool:
        """Whether a new row's response varies about its prediction by `sigma`."""
        return self.has_inference and self.subtracts_offset

    def default_min_obs(self, n_terms: int) -> int:
        return 1

    @classmethod
    def claim_on(cls, formula: str) -> str | None:
        """What in a formula's text only this model can read, if anything. It chooses the model."""
        return None

    def read_formula(
        self, parse: Parser, text: str, responses: Sequence[str], others: Sequence[str]
    ) -> Formula:
        """A model with a syntax of its own reads the parts of the text with `parse`."""
        return parse(text, responses, others)

    def check_formula(self, formula: Formula) -> None:
        """Refuse a formula that has no meaning for this model."""

    def check_frame(self, formula: Formula, frame: Frame) -> None:
        """Refuse columns of the wrong kind, before they are read."""

    def check_responses(
        self, formula: Formula, frame: Frame, variables: Mapping[str, Values]
    ) -> None:
        """Refuse responses that are out of range."""


class WindowEstimator(Estimator):
    """A model with a fit for each row, or for those that `every` chooses.

    Results are many, so `execution/rolling.py` has them written in place. Its diagnostics are its
    extras "fitted", "residual" and "forecast". With `every`, "input_row" says whose they are.
    """

    per_window = True
    every: float | str | None

    @property
    @abstractmethod
    def has_calendar(self) -> bool:
        """Whether it measures time, and so reads `order` itself."""

    @property
    @abstractmethod
    def keeps_factors(self) -> bool:
        """Whether a solution has whole factors, or only their counts."""

    @abstractmethod
    def values_per_window(self, n_terms: int) -> int: ...

    @abstractmethod
    def inverse(self, stats: Statistics) -> Array:
        """What `inverse_factors` would give, where the factors are not kept."""

    def fit(self, model: Model, batch: Batch) -> Solution:
        raise NotImplementedError
