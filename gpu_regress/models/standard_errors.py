"""The options of a model that offers robust standard errors."""

from dataclasses import dataclass
from typing import Literal, get_args

from gpu_regress.errors import RegressError
from gpu_regress.models.estimator import Cost
from gpu_regress.spec import Options, Use, one_of, option, whole_number

Cov = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]
MOST_LAGS = 10_000


def checked_lags(lags: object) -> int:
    if (number := whole_number("lags", lags, 0)) > MOST_LAGS:
        raise RegressError(f"`lags` can be at most {MOST_LAGS:,}.")
    return number


@dataclass(frozen=True)
class InTime(Options):
    order: str | None = option("COLUMN", "Time, for HAC and rolling windows.", use=Use.ORDER)


@dataclass(frozen=True)
class StandardErrors(InTime):
    cov: Cov = option("KIND", "classical, HC0 to HC3, cluster or HAC.", "classical")
    cluster: str | None = option("COLUMN", "Cluster the errors by it.", use=Use.CLUSTER)
    lags: int | None = option("N", "For --cov HAC and --fama-macbeth.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lags is not None:
            self._set("lags", checked_lags(self.lags))
        self._set("cov", one_of("cov", self.cov, get_args(Cov)))
        if self.cluster is not None and self.cov == "classical":
            self._set("cov", "cluster")
        for name, cov in (("cluster", "cluster"), ("lags", "HAC")):
            given = getattr(self, name) is not None
            if given and self.cov != cov:
                raise RegressError(f"`{name}` applies only with cov={cov!r}.")
            if not given and self.cov == cov:
                raise RegressError(f"cov={cov!r} needs `{name}`.")
        if self.order is not None and self.cov != "HAC":
            raise RegressError("`order` applies only with cov='HAC'.")

    def check_shared(self, shared: Options) -> None:
        if self.cov == "HAC" and shared.columns(Use.FREQUENCY):
            raise RegressError("cov='HAC' cannot take `frequency`: repeats have no place in time.")

    def with_errors(self, fitting: Cost) -> Cost:
        """The cost of the estimates and their errors together."""
        if self.cov == "classical":
            return fitting
        sorts = self.cov in ("cluster", "HAC")
        return Cost(fitting.passes + 2, fitting.copies + sorts, 4, fitting.streams and not sorts)
