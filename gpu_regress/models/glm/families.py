"""The families and links. Their formulas for one row are in kernels/families.py, under codes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gpu_regress.kernels import model_codes as codes

if TYPE_CHECKING:
    from gpu_regress.backends import Array, Backend

FamilyName = Literal["gaussian", "binomial", "poisson", "gamma"]
LinkName = Literal["identity", "logit", "probit", "log", "inverse"]


class Link(NamedTuple):
    name: LinkName
    code: int | None  # `None` if least squares fits the model in one step
    near: Callable[[Array, Any], Array]  # a predictor for a mean; exact if the link is canonical
    has_pole: bool = False  # the mean falls as the predictor rises, and is unbounded at 0


IDENTITY = Link("identity", None, lambda mean, xp: mean)
LOGIT = Link("logit", codes.LOGIT, lambda mean, xp: xp.log(mean / (1 - mean)))
PROBIT = Link("probit", codes.PROBIT, LOGIT.near)
LOG = Link("log", codes.LOG, lambda mean, xp: xp.log(mean))
INVERSE = Link("inverse", codes.INVERSE, lambda mean, xp: 1 / mean, has_pole=True)


def _with_gamma_dispersion(deviance: Array, weight: Array, backend: Backend) -> Array:
    """As in R, the dispersion is taken to be the mean deviance."""
    import numpy as np
    from scipy.special import gammaln

    shape = backend.to_host(weight / deviance)
    stirling = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape)
    peak = np.where(shape > 1e4, stirling, shape * (np.log(shape) - 1) - gammaln(shape))
    return weight * backend.to_device(peak - 0.5)


class Family(NamedTuple):
    name: FamilyName
    variance: int | None  # the code of the variance function
    link: Link  # the one in use; in `FAMILIES`, the canonical one
    other_links: tuple[Link, ...] = ()
    allowed: str = ""  # the responses, in words
    is_outside: Callable[[Array], Array] | None = None  # of those
    has_outcomes: bool = False  # its response is often given as text, such as "yes" and "no"
    has_boundary: bool = False  # some responses are fitted only by an infinite predictor
    fixed_dispersion: bool = False
    # What a fit's deviance and total weight add to the kernels' `saturated_likelihood`.
    log_likelihood: Callable[[Array, Array, Backend], Array] = lambda deviance, *_: -deviance / 2

    @property
    def is_linear(self) -> bool:
        return self.link.code is None

    @property
    def links(self) -> dict[str, Link]:
        return {link.name: link for link in (self.canonical.link, *self.other_links)}

    @property
    def canonical(self) -> Family:
        """With the link under which the observed and expected information are equal."""
        return FAMILIES[self.name]


FAMILIES: dict[FamilyName, Family] = {
    "gaussian": Family("gaussian", None, IDENTITY),
    "binomial": Family(
        "binomial",
        codes.BINOMIAL,
        LOGIT,
        (PROBIT,),
        allowed="from 0 to 1 (a share, with the trials as `weights`)",
        is_outside=lambda y: (y < 0) | (y > 1),
        has_outcomes=True,
        has_boundary=True,
        fixed_dispersion=True,
    ),
    "poisson": Family(
        "poisson",
        codes.POISSON,
        LOG,
        allowed="0 or more",
        is_outside=lambda y: y < 0,
        has_boundary=True,
        fixed_dispersion=True,
    ),
    "gamma": Family(
        "gamma",
        codes.GAMMA,
        INVERSE,
        (LOG,),
        allowed="more than 0",
        is_outside=lambda y: y <= 0,
        log_likelihood=_with_gamma_dispersion,
    ),
}
