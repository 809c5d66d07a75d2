"""Tail probabilities and quantiles."""

from numbers import Real

import numpy as np

from gpu_regress.backends import Array, Backend, items_for
from gpu_regress.errors import RegressError
from gpu_regress.kernels.student import two_sided_p_values

_WORK_PER_P_VALUE = 10
_VALUES_PER_CALL = 2**12


def t_p_values(statistic: Array, df: Array, backend: Backend) -> Array:
    """Two-sided, for a matrix of statistics with degrees of freedom for each row."""
    xp = backend.xp
    p_value = xp.empty(statistic.shape)
    arguments = (xp.ascontiguousarray(statistic), xp.ascontiguousarray(df, np.float64), p_value)
    work = _WORK_PER_P_VALUE * p_value.size
    backend.launch(two_sided_p_values, items_for(len(df), backend), *arguments, work=work)
    return p_value


def f_p_values(
    statistic: np.ndarray, df: np.ndarray, df_resid: np.ndarray, host: Backend
) -> np.ndarray:
    """The upper tail. Infinite `df_resid` gives that of chi-squared over `df`."""
    shape = statistic.shape
    statistic, df, df_resid = (a.ravel() for a in np.broadcast_arrays(statistic, df, df_resid))
    root = np.sqrt(np.where(df == 1, statistic, np.nan))
    p_value = t_p_values(root[:, None], df_resid, host)[:, 0]
    rest = np.flatnonzero((df > 1) & (statistic >= 0))

    def fill(start: int) -> None:
        from scipy import special

        at = rest[start : start + _VALUES_PER_CALL]
        p_value[at] = special.fdtrc(df[at], df_resid[at], statistic[at])
        at = at[np.isinf(df_resid[at])]
        p_value[at] = special.chdtrc(df[at], statistic[at] * df[at])

    host.map(fill, range(0, len(rest), _VALUES_PER_CALL))
    return p_value.reshape(shape)


def check_level(level: object) -> float:
    if not (isinstance(level, Real) and 0.0 < float(level) < 1.0):
        raise RegressError(f"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)


def t_multipliers(level: float, df: np.ndarray) -> np.ndarray:
    """How many standard errors a confidence interval spans on each side."""
    import pyarrow as pa
    from scipy import special

    tail = (1.0 - check_level(level)) / 2.0
    coded = pa.array(df.astype(np.float64, copy=False)).dictionary_encode()
    distinct = coded.dictionary.to_numpy()
    quantile = np.where(np.isinf(distinct), special.ndtri(tail), special.stdtrit(distinct, tail))
    return -quantile[coded.indices.to_numpy()]
