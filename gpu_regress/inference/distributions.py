"""Tail probabilities and quantiles."""

from numbers import Real

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.errors import RegressError
from gpu_regress.kernels.student import two_sided_p_values

_WORK_PER_P_VALUE = 40


def t_p_values(statistic: Array, df: Array, backend: Backend) -> Array:
    """Two-sided, for a matrix of statistics with degrees of freedom for each row."""
    xp = backend.xp
    p_value = xp.empty(statistic.shape)
    arguments = (xp.ascontiguousarray(statistic), xp.ascontiguousarray(df, np.float64), p_value)
    backend.launch(two_sided_p_values, len(df), *arguments, work=_WORK_PER_P_VALUE * p_value.size)
    return p_value


def f_p_values(statistic: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
    """The upper tail. Infinite `df_resid` gives that of chi-squared over `df`."""
    from scipy import special

    df, df_resid = np.asarray(df, np.float64), np.asarray(df_resid, np.float64)
    p_value = special.fdtrc(df, df_resid, statistic)
    if np.isinf(df_resid).any():
        p_value = np.where(np.isinf(df_resid), special.chdtrc(df, statistic * df), p_value)
    return p_value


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
