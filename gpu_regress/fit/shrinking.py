"""The table of estimates that are pulled towards the mean of their like."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.codes import encode_together
from gpu_regress.errors import RegressError, unknown
from gpu_regress.fit.assembly import labels, table
from gpu_regress.fit.tables import Tables
from gpu_regress.inference.distributions import t_multipliers
from gpu_regress.inference.shrinkage import shrink_estimates
from gpu_regress.kernels.solve import EXACT_FIT
from gpu_regress.models.fitted import Fitted


def _groups(fitted: Fitted, keys: pa.Table) -> pa.Table:
    """What is shrunk together: the groups or, if there are none, the responses.

    A group's several fits, of its responses or quantiles, each have their own priors.
    """
    if fitted.keys.num_columns or not fitted.model.keyed_by_response:
        return fitted.keys
    return pa.table({"response": pc.unique(keys["response"])})


def shrink_table(fitted: Fitted, tables: Tables, within: tuple[str, ...], level: float) -> pa.Table:
    stats, terms, groups = tables.stats, fitted.model.terms, _groups(fitted, tables.keys)
    for name in within:
        if name not in tables.keys.column_names:
            note = "`within` takes some of the columns in `by`."
            raise unknown("key", name, tables.keys.column_names, note)
    if len(groups) <= 1 or {*within} >= {*groups.column_names}:
        raise RegressError(
            "shrink() pulls each group towards others, but here each would be alone. "
            "Fit several groups with `by`, and name only some of their keys in `within`."
        )
    pool, shared = None, [name for name in within if name in groups.column_names]
    if shared:
        pool = encode_together(shared, [groups[name] for name in shared], stats.cpu).from_zero()
    with stats.backend.active(), np.errstate(all="ignore"):
        raw, std_error, flags = (stats.host(stats[n]) for n in ("estimate", "std_error", "flags"))
        std_error = np.where(tables.comparable(), std_error, np.nan)
        informs = (std_error > 0) & (flags & EXACT_FIT == 0)[:, None]
        shape = (len(groups), raw.size // len(groups))
        values, errors, informs = (each.reshape(shape) for each in (raw, std_error, informs))
        shrunk = shrink_estimates(values, errors, informs, pool, stats.cpu)
        reach = shrunk.std_error * t_multipliers(level, np.array([np.inf]))
    columns = {
        "term": labels(terms, np.tile(np.arange(len(terms), dtype=np.int32), len(raw))),
        "estimate": shrunk.estimate,
        "std_error": shrunk.std_error,
        "conf_low": shrunk.estimate - reach,
        "conf_high": np.add(shrunk.estimate, reach, out=reach),
        "raw_estimate": raw,
        "prior_mean": shrunk.prior_mean,
        "prior_sd": shrunk.prior_sd,
    }
    return table(tables.keys, columns, len(terms))
