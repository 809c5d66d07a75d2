"""The models that take arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gpu_regress.api.options import Memory, naming_wrong_options
from gpu_regress.data import arrays
from gpu_regress.errors import RegressError
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import MemorySource
from gpu_regress.fit.fit import Fit
from gpu_regress.formula.expression import Factor, Node
from gpu_regress.formula.parse import MOST_TERMS, Formula, too_many_terms
from gpu_regress.inference.cov_types import Cov
from gpu_regress.models.registry import spec_of
from gpu_regress.spec import column_names


def _cluster_arrays(cluster: Any, n_row_axes: int) -> dict[str, Any]:
    """By name. A further, last axis has a place for each way of clustering."""
    shape = list(getattr(cluster, "shape", ()))
    if len(shape) != n_row_axes + 1 or 0 in shape:
        return {} if cluster is None else {arrays.CLUSTER: cluster}
    table, rows = getattr(cluster, "iloc", cluster), [slice(None)] * n_row_axes
    return {f"{arrays.CLUSTER} {at + 1}": table[*rows, at] for at in range(shape[-1])}


@naming_wrong_options
def lstsq(
    X: Any,  # noqa: N803
    y: Any,
    *,
    groups: Any = None,
    intercept: bool = False,
    names: Sequence[str] | None = None,
    weights: Any = None,
    min_obs: int | None = None,
    cov: Cov = "classical",
    cluster: Any = None,
    lags: int | None = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
) -> Fit:
    """Least squares on arrays, which come back on the device that they came from.

    The shapes are `X (groups, n, p)` with `y (groups, n)`; `X (rows, p)` with `y (rows,)` and
    `groups (rows,)`, labels in any order; or `X (n, p)` with many responses `y (n, k)`.
    `weights` and `cluster` have a value for each row; `weights` may also have the shape of `y`,
    and `cluster` a last axis of up to three columns. The other options are those of `ols`.

    A column of ones in `X` is the intercept, as in statsmodels. pandas inputs give their names to
    the terms and the responses, and must share one index.

    Example:
        >>> fit = lstsq([[1], [2], [3], [4]], [1, 3, 2, 4], intercept=True)
        >>> fit.terms, fit.estimate.round(6).tolist()
        (['Intercept', 'x0'], [[0.5, 0.8]])
    """
    x = arrays.design_array(X)
    if x.shape[-1] > MOST_TERMS:
        raise too_many_terms(x.shape[-1])
    arrays.check_indexes(X=X, y=y, groups=groups, weights=weights, cluster=cluster)
    terms = column_names("names", names) or arrays.pandas_names(X)
    terms = terms or tuple(f"x{at}" for at in range(x.shape[-1]))
    if len(terms) != x.shape[-1]:
        raise RegressError(f"`X` has {x.shape[-1]} columns, but `names` has {len(terms)}.")
    if not (terms or intercept):
        raise RegressError("`X` has no columns.")
    if y is None:
        raise RegressError("`y` must be an array of responses.")
    clusters = _cluster_arrays(cluster, x.ndim - 1)
    given = {arrays.RESPONSE: y, arrays.GROUP: groups, arrays.WEIGHTS: weights, **clusters}
    called = {name: arrays.free_name(name, terms) for name in given}
    # A stack's `y` has a column for each row, not for each response.
    labels = arrays.pandas_names(y) if x.ndim == 2 else ()
    several = labels if labels and y.ndim == 2 else ()
    whole_y = Node("column", value=called[arrays.RESPONSE])
    responses = tuple(Factor(label, whole_y) for label in labels or [whole_y.value])
    left = "" if several else f"{labels[0] if labels else 'y'} "
    spec = spec_of(
        f"{left}~ {' + '.join(terms if intercept else ('0', *terms)) or '1'}",
        "ols",
        responses=several,
        by=(called[arrays.GROUP],) if x.ndim == 3 or groups is not None else (),
        weights=None if weights is None else called[arrays.WEIGHTS],
        min_obs=min_obs,
        cov=cov,
        cluster=[called[name] for name in clusters],
        lags=lags,
    )
    products = tuple((Factor.of_column(name),) for name in terms)
    formula = Formula(responses, products, bool(intercept), ones_are_intercept=not intercept)
    frame = partial(arrays.frame_of_arrays, x, terms, **given)
    source = MemorySource(frame, Resources.checked(backend, threads, memory), formula)
    return Fit(*source.fit(spec), source)


@naming_wrong_options
def scan(
    y: Any,
    X: Any,  # noqa: N803
    covariates: Any = None,
    intercept: bool = True,
    names: Any = None,
    missing: float | None = None,
    max_p: float | None = None,
    *,
    backend: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
) -> Any:
    """Regress each response on the covariates and on each column of `X` in turn.

    It returns a table with a row for each response and candidate, of the candidate's coefficient.

    Args:
        y: the responses, (n,) or (n, k).
        X: the candidates, (n, m), of any numeric type. A memory map is read in place.
        covariates: (n,) or (n, p), in every regression.
        intercept: whether every regression has one.
        names: of the candidates; by default a frame's own, or else their numbers.
        missing: a code in `X` that, like NaN anywhere, drops that row from that regression.
        max_p: keep only the pairs with a p-value of at most this.

    Example:
        >>> table = scan([1, 3, 2, 4], [[1, 0], [2, 0], [3, 1], [4, 1]], names=["a", "b"])
        >>> table.candidate.tolist(), table.estimate.round(6).tolist()
        (['a', 'b'], [0.8, 1.0])
    """
    from gpu_regress.scanning.job import run_scan

    resources = Resources.checked(backend, threads, memory)
    return run_scan(y, X, covariates, intercept, names, missing, max_p, resources)
