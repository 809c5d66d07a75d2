"""The families and links. Their formulas for one row are in kernels/families.py, under codes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gpu_regress.kernels import model_codes as codes

if TYPE_CHECKING:
    from gpu_regress.backends import Array, Backend

FamilyName = Literal[
    "gaussian", "binomial", "poisson", "gamma", "quasibinomial", "quasipoisson", "negative_binomial"
]
LinkName = Literal["identity", "logit", "probit", "cloglog", "log", "inverse"]


class Link(NamedTuple):
    name: LinkName
    code: int
    near: Callable[[Array, Any], Array]  # a predictor for a mean; exact if the link is a default
    has_pole: bool = False  # the mean falls as the predictor rises, and is unbounded at 0


IDENTITY = Link("identity", codes.IDENTITY, lambda mean, xp: mean)
LOGIT = Link("logit", codes.LOGIT, lambda mean, xp: xp.log(mean / (1 - mean)))
PROBIT = Link("probit", codes.PROBIT, LOGIT.near)
CLOGLOG = Link("cloglog", codes.CLOGLOG, lambda mean, xp: xp.log(-xp.log1p(-mean)))
LOG = Link("log", codes.LOG, lambda mean, xp: xp.log(mean))
INVERSE = Link("inverse", codes.INVERSE, lambda mean, xp: 1 / mean, has_pole=True)


class Totals(NamedTuple):
    """Of each fit."""

    deviance: Array
    weight: Array
    n_obs: Array


def _with_unit_dispersion(totals: Totals, backend: Backend) -> Array:
    return -totals.deviance / 2


def _with_no_distribution(totals: Totals, backend: Backend) -> Array:
    return totals.deviance * math.nan


def _with_gaussian_dispersion(totals: Totals, backend: Backend) -> Array:
    return -totals.n_obs / 2 * (backend.xp.log(2 * math.pi * totals.deviance / totals.n_obs) + 1)


def _with_gamma_dispersion(totals: Totals, backend: Backend) -> Array:
    """As in R, the dispersion is taken to be the mean deviance."""
    import numpy as np
    from scipy.special import gammaln

    shape = backend.to_host(totals.weight / totals.deviance)
    stirling = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape)
    peak = np.where(shape > 1e4, stirling, shape * (np.log(shape) - 1) - gammaln(shape))
    return totals.weight * backend.to_device(peak - 0.5)


class Family(NamedTuple):
    name: FamilyName
    variance: int  # the code of the variance function
    link: Link  # the one in use; in `FAMILIES`, the default
    other_links: tuple[Link, ...] = ()
    allowed: str = ""  # the responses, in words
    is_outside: Callable[[Array], Array] | None = None  # of those
    has_outcomes: bool = False  # its response is often given as text, such as "yes" and "no"
    has_boundary: bool = False  # some responses are fitted only by an infinite predictor
    fixed_dispersion: bool = False
    # What a fit's totals add to the kernels' `saturated_likelihood`.
    log_likelihood: Callable[[Totals, Backend], Array] = _with_unit_dispersion
    wider: tuple[FamilyName, ...] = ()  # the families for data that vary more than this allows
    theta: float | None = None  # the negative binomial's, if it is given

    @property
    def is_linear(self) -> bool:
        """Whether least squares fits the model in one step."""
        return self.link.code == codes.IDENTITY

    @property
    def links(self) -> dict[str, Link]:
        return {link.name: link for link in (self.usual.link, *self.other_links)}

    @property
    def usual(self) -> Family:
        """With the default link."""
        return self._replace(link=FAMILIES[self.name].link)

    @property
    def has_theta(self) -> bool:
        return self.variance == codes.NEGATIVE_BINOMIAL

    @property
    def estimates_theta(self) -> bool:
        return self.has_theta and self.theta is None

    @property
    def is_canonical(self) -> bool:
        """Whether the observed and the expected information are equal."""
        return self.link.code == self.usual.link.code and not self.has_theta

    @property
    def is_concave(self) -> bool:
        """Whether every row's observed information is positive, and so can be a weight."""
        return self.variance != codes.GAUSSIAN or self.is_linear


_BINOMIAL = Family(
    "binomial",
    codes.BINOMIAL,
    LOGIT,
    (PROBIT, CLOGLOG),
    allowed="from 0 to 1 (a share, with the trials as `weights`)",
    is_outside=lambda y: (y < 0) | (y > 1),
    has_outcomes=True,
    has_boundary=True,
    fixed_dispersion=True,
)
_POISSON = Family(
    "poisson",
    codes.POISSON,
    LOG,
    allowed="0 or more",
    is_outside=lambda y: y < 0,
    has_boundary=True,
    fixed_dispersion=True,
)
_QUASI: dict[str, Any] = {"fixed_dispersion": False, "log_likelihood": _with_no_distribution}

FAMILIES: dict[FamilyName, Family] = {
    "gaussian": Family(
        "gaussian",
        codes.GAUSSIAN,
        IDENTITY,
        (LOG,),
        has_boundary=True,
        log_likelihood=_with_gaussian_dispersion,
    ),
    "binomial": _BINOMIAL._replace(wider=("quasibinomial",)),
    "poisson": _POISSON._replace(wider=("negative_binomial", "quasipoisson")),
    "gamma": Family(
        "gamma",
        codes.GAMMA,
        INVERSE,
        (LOG,),
        allowed="more than 0",
        is_outside=lambda y: y <= 0,
        log_likelihood=_with_gamma_dispersion,
    ),
    "quasibinomial": _BINOMIAL._replace(name="quasibinomial", **_QUASI),
    "quasipoisson": _POISSON._replace(name="quasipoisson", **_QUASI),
    "negative_binomial": _POISSON._replace(
        name="negative_binomial", variance=codes.NEGATIVE_BINOMIAL
    ),
}
