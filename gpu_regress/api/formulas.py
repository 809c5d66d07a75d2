"""The models that take a formula and some data."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from gpu_regress.api.options import Length, Memory, Names, naming_wrong_options
from gpu_regress.execution.resources import Resources
from gpu_regress.fit.cube_source import open_data, ordered_along
from gpu_regress.fit.fit import Fit
from gpu_regress.inference.cov_types import Cov
from gpu_regress.models.glm.families import FamilyName, LinkName
from gpu_regress.models.registry import MODELS, spec_of
from gpu_regress.models.robust import Loss


@naming_wrong_options
def ols(
    formula: str,
    data: Any,
    *,
    by: Names = None,
    along: Names = None,
    weights: str | None = None,
    frequency: str | None = None,
    min_obs: int | None = None,
    responses: Names = None,
    panel: str | None = None,
    step: Length = None,
    absorb: Names = None,
    cov: Cov = "classical",
    cluster: Names = None,
    lags: int | None = None,
    order: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    temp_dir: Any = None,
) -> Fit:
    """Fit a least-squares regression to each group.

    Args:
        formula: such as "log(units) ~ log(price) + promo".
        data: a pandas, Polars, PyArrow or Dask frame, a dict of columns, a path or glob, or an
            xarray Dataset or DataArray.
        by: the column or columns whose values make a group; `None` for a single regression.
        along: for xarray, the dimension to fit over. Each point of the others is a group.
        weights: a column of precision weights.
        frequency: a column of repeat counts.
        min_obs: groups with fewer observations are not estimated.
        responses: columns to regress in turn, with a formula such as "~ x".
        panel: the column of units, such as firms, that `lag`, `lead` and `diff` stay within.
        step: the length of their step: a number, a duration such as "1mo", or "row" for the
            neighbouring row. It is 1 for integers and Periods; dates need it.
        absorb: columns whose fixed effects are removed within each group. "a:b" is an effect for
            each combination of two.
        cov: "classical", "HC0" to "HC3", "cluster" (with `cluster`) or "HAC" (with `lags`).
        cluster: one to three columns that label clusters; it implies cov="cluster".
        lags: how many earlier periods Newey-West errors look at.
        order: the column that orders rows in time, for `lag` and the like, and for "HAC". That
            takes rows that share a time as one period, and without `order` takes them as given.
        backend: "auto", "cpu", "gpu" or "gpu:1".
        threads: CPU threads to use; by default, all that the process may.
        memory: a cap such as "2GB" on working memory. Larger files are spilled to `temp_dir`.
        temp_dir: where to spill; by default, the system's folder for temporary files.

    Example:
        >>> fit = ols("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
        >>> fit.estimate.round(6).tolist()
        [[0.5, 0.8]]
    """
    return _fit("ols", **locals())


@naming_wrong_options
def iv(
    formula: str,
    data: Any,
    *,
    by: Names = None,
    along: Names = None,
    weights: str | None = None,
    frequency: str | None = None,
    min_obs: int | None = None,
    responses: Names = None,
    panel: str | None = None,
    step: Length = None,
    absorb: Names = None,
    cov: Cov = "classical",
    cluster: Names = None,
    lags: int | None = None,
    order: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    temp_dir: Any = None,
) -> Fit:
    """Fit each group by two-stage least squares. The options are those of `ols`.

    Args:
        formula: such as "y ~ x + [p ~ z1 + z2]". The square brackets hold the endogenous terms,
            and then their instruments. The other terms instrument themselves.

    Example:
        >>> fit = iv("y ~ [p ~ z]", {"z": [0, 0, 1, 1], "p": [1, 2, 5, 6], "y": [2, 1, 4, 3]})
        >>> fit.terms, fit.estimate.round(6).tolist()
        (['Intercept', 'p'], [[0.75, 0.5]])
    """
    return _fit("iv", **locals())


@naming_wrong_options
def glm(
    formula: str,
    data: Any,
    *,
    family: FamilyName = "gaussian",
    link: LinkName | None = None,
    offset: str | None = None,
    theta: float | None = None,
    absorb: Names = None,
    by: Names = None,
    along: Names = None,
    weights: str | None = None,
    frequency: str | None = None,
    min_obs: int | None = None,
    responses: Names = None,
    panel: str | None = None,
    step: Length = None,
    cov: Cov = "classical",
    cluster: Names = None,
    lags: int | None = None,
    order: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    temp_dir: Any = None,
) -> Fit:
    """Fit a generalised linear model to each group. The other options are those of `ols`.

    Args:
        family: "gaussian", "binomial", "poisson" or "gamma"; for data that vary more than those
            allow, "quasibinomial", "quasipoisson" or "negative_binomial". A binomial response is
            the share of successes, and `weights` are its numbers of trials.
        link: by default R's. Also "probit" and "cloglog" for the binomials, and "log" for the
            Gaussian and gamma.
        theta: the negative binomial's, whose variance is μ + μ² / theta. By default each group's
            own is estimated, as by `MASS::glm.nb`.
        offset: a column that is added to the linear predictor, such as the log of an exposure.

    Example:
        >>> fit = glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 3, 5]}, family="poisson")
        >>> fit.estimate.round(4).tolist()
        [[0.6931, 0.6931]]
    """
    return _fit("glm", **locals())


@naming_wrong_options
def robust(
    formula: str,
    data: Any,
    *,
    loss: Loss = "huber",
    order: str | None = None,
    by: Names = None,
    along: Names = None,
    weights: str | None = None,
    frequency: str | None = None,
    min_obs: int | None = None,
    responses: Names = None,
    panel: str | None = None,
    step: Length = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    temp_dir: Any = None,
) -> Fit:
    """Fit a regression that resists outliers to each group, as R's `MASS::rlm` does.

    `diagnostics()` gives each row's `weight`. The other options are those of `ols`.

    Args:
        loss: "huber" limits the pull of a far row, and "bisquare" ignores it altogether.

    Example:
        >>> fit = robust("y ~ 1", {"y": [1, 2, 3, 4, 5, 1000]}, loss="bisquare")
        >>> fit.estimate.round(4).tolist()
        [[3.0]]
    """
    return _fit("robust", **locals())


@naming_wrong_options
def quantile(
    formula: str,
    data: Any,
    *,
    q: float | Sequence[float] = 0.5,
    order: str | None = None,
    by: Names = None,
    along: Names = None,
    weights: str | None = None,
    frequency: str | None = None,
    min_obs: int | None = None,
    responses: Names = None,
    panel: str | None = None,
    step: Length = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    temp_dir: Any = None,
) -> Fit:
    """Fit regression quantiles to each group, as R's `quantreg::rq` does, with se="ker".

    Args:
        q: a quantile between 0 and 1, or a list of them. Tables have the key `quantile`.
        weights: a column that multiplies each row's loss. The other options are those of `ols`.

    Example:
        >>> fit = quantile("y ~ 1", {"y": [1, 2, 3, 4, 1000]}, q=[0.3, 0.5])
        >>> fit.estimate.round(6).tolist()
        [[2.0], [3.0]]
    """
    return _fit("quantile", **locals())


@naming_wrong_options
def penalized(
    formula: str,
    data: Any,
    *,
    penalty: float | Iterable[float] | Literal["cv"] | None = None,
    folds: int | str | None = None,
    order: str | None = None,
    l1_ratio: float = 1.0,
    positive: bool = False,
    by: Names = None,
    along: Names = None,
    weights: str | None = None,
    frequency: str | None = None,
    min_obs: int | None = None,
    responses: Names = None,
    panel: str | None = None,
    step: Length = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    temp_dir: Any = None,
) -> Fit:
    """Fit a lasso, ridge, elastic net or non-negative regression to each group.

    It minimises RSS / 2n + penalty * (l1_ratio * |b|₁ + (1 - l1_ratio) / 2 * |b|²), with the
    intercept free. The other options are those of `ols`.

    Args:
        penalty: the penalty's strength. Write `scale(x)` in the formula to standardise a term.
            From a list, each group takes the one with the least cross-validated error; "cv"
            makes a list for each group.
        folds: a column of labels, or a count of consecutive blocks, which is 5 by default.
        order: the column by which rows are cut into blocks.
        l1_ratio: 1 for the lasso, 0 for ridge.
        positive: keep every coefficient but the intercept at 0 or above.

    Example:
        >>> fit = penalized("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]}, penalty=0.5)
        >>> fit.estimate.round(6).tolist()
        [[1.5, 0.4]]
    """
    return _fit("penalized", **locals())


@naming_wrong_options
def rolling(
    formula: str,
    data: Any,
    *,
    order: str | None = None,
    window: int | None = None,
    span: Length = None,
    every: Length = None,
    halflife: Length = None,
    cov: Cov = "classical",
    lags: int | None = None,
    by: Names = None,
    along: Names = None,
    weights: str | None = None,
    frequency: str | None = None,
    min_obs: int | None = None,
    responses: Names = None,
    panel: str | None = None,
    step: Length = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    temp_dir: Any = None,
) -> Fit:
    """Fit least squares to the window that ends at each row, within its group.

    With neither `window` nor `span`, the window expands. The other options are those of `ols`.

    Args:
        order: the column that orders rows in time; else they are taken as given.
        window: how many rows a window has, usable or not.
        span: how far back a window reaches: a duration such as "30d" or "3mo", or a number in
            the units of `order` (days for dates).
        every: fit only at each group's last row of each such period, as in "1mo".
        halflife: the age at which a row's weight has halved; in rows if there is no `order`.
        cov: "classical", "HC0" to "HC3", or "HAC" with `lags`, on each window.
        min_obs: by default `window`, or else one more than the number of terms.

    Example:
        >>> fit = rolling("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]}, window=3)
        >>> fit.estimate[:, 1].round(6).tolist()
        [nan, nan, 0.5, 0.5]
    """
    return _fit("rolling", **locals())


def _fit(
    kind: str, data: Any, backend: Any, threads: Any, memory: Any, temp_dir: Any, **options: Any
) -> Fit:
    along = options.pop("along", None)
    spec = spec_of(kind=kind, **ordered_along(options, along, MODELS[kind].per_window))
    source = open_data(data, Resources.checked(backend, threads, memory, temp_dir), along)
    return Fit(*source.fit(spec.for_columns(source.has)), source)
