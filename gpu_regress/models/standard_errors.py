"""The options of a model that offers robust standard errors."""

from dataclasses import MISSING, dataclass, fields
from functools import cached_property

from gpu_regress.errors import RegressError
from gpu_regress.inference.cov_types import COVARIANCES, Cov, Covariance
from gpu_regress.models.estimator import Cost
from gpu_regress.spec import Options, Use, one_of, option, whole_number

MOST_LAGS = 10_000
MOST_CLUSTER_COLUMNS = 3


def checked_lags(lags: object) -> int:
    if (number := whole_number("lags", lags, 0)) > MOST_LAGS:
        raise RegressError(f"`lags` can be at most {MOST_LAGS:,}.")
    return number


@dataclass(frozen=True)
class InTime(Options):
    order: str | None = option("COLUMN", "Time, for lag(), HAC, windows and folds.", use=Use.ORDER)


@dataclass(frozen=True)
class StandardErrors(InTime):
    cov: Cov = option("KIND", "classical, HC0 to HC3, cluster or HAC.", "classical")
    cluster: tuple[str, ...] = option("COLUMN", "Clusters; repeat for up to 3.", (), Use.CLUSTER)
    lags: int | None = option("N", "For --cov HAC and --fama-macbeth.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lags is not None:
            self._set("lags", checked_lags(self.lags))
        self._set("cov", one_of("cov", self.cov, COVARIANCES))
        if len(self.cluster) > MOST_CLUSTER_COLUMNS:
            raise RegressError(
                f"`cluster` takes at most {MOST_CLUSTER_COLUMNS} columns, not {len(self.cluster)}. "
                "Leave out any whose clusters lie inside another's: they change nothing."
            )
        if self.cluster and COVARIANCES[self.cov] is Covariance:
            self._set("cov", "cluster")
        defaults = {each.name: each.default for each in fields(COVARIANCES[self.cov])}
        for name in ("cluster", "lags", "order"):
            is_given = getattr(self, name) not in (None, ())
            if not is_given and defaults.get(name) is MISSING:
                raise RegressError(f"cov={self.cov!r} needs `{name}`.")
            if is_given and name not in (*defaults, "order"):  # a formula's lags use `order` too
                cov = next(c for c, kind in COVARIANCES.items() if kind.takes(name))
                raise RegressError(f"`{name}` applies only with cov={cov!r}.")

    @cached_property
    def covariance(self) -> Covariance:
        kind = COVARIANCES[self.cov]
        return kind(*(getattr(self, each.name) for each in fields(kind)))

    def check_shared(self, shared: Options) -> None:
        self.covariance.check(bool(shared.columns(Use.FREQUENCY)), len(self.columns(Use.EFFECT)))

    def with_errors(self, fitting: Cost) -> Cost:
        """The cost of the estimates and their errors together."""
        if not self.covariance.is_robust:
            return fitting
        sorts = max(len(self.cluster), int(not self.covariance.can_stream))
        passes, copies, matrices, streams, factors = fitting
        passes += 2 ** max(sorts, 1)
        return Cost(passes, copies + sorts, max(matrices, 4), streams and not sorts, factors)
