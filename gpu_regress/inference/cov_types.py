"""The kinds of covariance that `cov` names. Each is a class whose fields are its options."""

from __future__ import annotations

from dataclasses import dataclass
from math import nan
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from gpu_regress.errors import RegressError
from gpu_regress.kernels import model_codes as codes
from gpu_regress.spec import Use

if TYPE_CHECKING:
    from gpu_regress.backends import Array

Cov = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]


@dataclass(frozen=True)
class Covariance:
    """The classical covariance. The others are sandwiches, and say how they differ from it."""

    name: ClassVar[Cov] = "classical"
    method: ClassVar[int | None] = None  # of the kernel `sum_score_products`
    needs_leverage: ClassVar[bool] = False
    counts_clusters: ClassVar[bool] = False
    # The column, if it is given, that sorts each group's rows. Rows that tie in it are one run.
    sorted_by: ClassVar[Use | None] = None

    @classmethod
    def takes(cls, option: str) -> bool:
        return option in cls.__dataclass_fields__

    @property
    def is_robust(self) -> bool:
        return self.method is not None

    @property
    def is_multiway(self) -> bool:
        return False

    @property
    def can_stream(self) -> bool:
        return self.sorted_by is None

    @property
    def reach(self) -> int:
        """How many earlier runs of rows a run's scores may be correlated with."""
        return 0

    def check(self, has_frequency: bool, n_effects: int) -> None:
        """Refuse a model that this covariance cannot serve."""
        if self.needs_leverage and n_effects > 1:
            raise RegressError(
                f"cov={self.name!r} needs leverages, which are not known with several absorbed "
                "effects. Use 'HC1' or 'cluster', or move an effect into the formula with C()."
            )

    def correction(self, n_obs: Array, df_resid: Array, n_runs: Array, xp: Any) -> Array:
        """What scales each fit's sum of products. A run is a cluster or a period."""
        return xp.ones(len(n_obs))

    def df(self, df_resid: Array, n_clusters: Array | None) -> Array:
        """The degrees of freedom of t statistics."""
        return df_resid


class HC0(Covariance):
    name, method = "HC0", codes.PLAIN


class HC1(Covariance):
    name, method = "HC1", codes.PLAIN

    def correction(self, n_obs: Array, df_resid: Array, n_runs: Array, xp: Any) -> Array:
        return n_obs / df_resid


class HC2(Covariance):
    name, method, needs_leverage = "HC2", codes.HC2, True


class HC3(Covariance):
    name, method, needs_leverage = "HC3", codes.HC3, True


@dataclass(frozen=True)
class Clustered(Covariance):
    cluster: tuple[str, ...]
    name, method, sorted_by, counts_clusters = "cluster", codes.CLUSTER, Use.CLUSTER, True

    @property
    def is_multiway(self) -> bool:
        return len(self.cluster) > 1

    def correction(self, n_obs: Array, df_resid: Array, n_runs: Array, xp: Any) -> Array:
        return xp.where(n_runs > 1, n_runs / (n_runs - 1) * (n_obs - 1) / df_resid, nan)

    def df(self, df_resid: Array, n_clusters: Array | None) -> Array:
        assert n_clusters is not None
        return n_clusters - 1.0


@dataclass(frozen=True)
class NeweyWest(Covariance):
    lags: int
    order: str | None = None
    name, method, sorted_by = "HAC", codes.BARTLETT, Use.ORDER

    @property
    def reach(self) -> int:
        return self.lags

    def check(self, has_frequency: bool, n_effects: int) -> None:
        if has_frequency:
            raise RegressError("cov='HAC' cannot take `frequency`: repeats have no place in time.")

    def correction(self, n_obs: Array, df_resid: Array, n_runs: Array, xp: Any) -> Array:
        return xp.where(n_runs > 1, n_obs / df_resid / (self.lags + 1), nan)


CLASSICAL = Covariance()
_KINDS: list[type[Covariance]] = [Covariance, HC0, HC1, HC2, HC3, Clustered, NeweyWest]
COVARIANCES = {kind.name: kind for kind in _KINDS}
