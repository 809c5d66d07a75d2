"""The table that every model is fitted to."""

import numpy as np
import pandas as pd

RESPONSES = ["real", "count", "share", "amount"]  # each has a twin, such as `real2`
_ALL_RESPONSES = [name + twin for name in RESPONSES for twin in ("", "2")]
FAULTS = {
    "empty": lambda rows: rows.assign(**dict.fromkeys(_ALL_RESPONSES, np.nan)),
    "constant": lambda rows: rows.assign(x=0.1),
    "collinear": lambda rows: rows.assign(z=3 * rows.x - 1),
    "infinite": lambda rows: rows.assign(z=rows.z.mask(rows.t == 20, np.inf)),
    "gaps": lambda rows: rows.assign(x=rows.x.mask(rows.t % 11 == 3), w=rows.w * (rows.t != 5)),
    "short": lambda rows: rows[:3],
}


def _rows(sizes, rng):
    t = np.concatenate([np.arange(size) for size in sizes])
    n = len(t)
    rows = pd.DataFrame({"t": t, "x": rng.normal(1, 1, n), "z": rng.normal(size=n)})
    rows["g"] = np.repeat([f"sound {at}" for at in range(len(sizes))], sizes)
    rows["c"], rows["firm"] = np.array(["a", "b", "c"])[t % 3], t // 2 % 5
    rows["w"], rows["f"] = rng.uniform(0.5, 2, n), rng.integers(1, 4, n)
    rows["exposure"] = rng.uniform(-0.3, 0.3, n)
    signal = 0.4 * rows.x - 0.3 * rows.z
    for twin in ("", "2"):
        rows[f"real{twin}"] = signal + t % 3 + rng.normal(size=n)
        rows[f"count{twin}"] = rng.poisson(np.exp(1 + signal)).astype(float)
        rows[f"share{twin}"] = (signal + rng.logistic(size=n) > 0.4).astype(float)
        rows[f"amount{twin}"] = rng.gamma(4, np.exp(signal))
    return rows


def table(sizes):
    """Sound groups of these sizes, and a group for each fault, under the key `g` and shuffled.

    Beside the responses it has the numbers x and z, the labels c and firm, the time t, the weights
    w, the counts f and the offset `exposure`.
    """
    rng = np.random.default_rng(0)
    faulty = [spoil(_rows([40], rng)).assign(g=name) for name, spoil in FAULTS.items()]
    rows = pd.concat([_rows(sizes, rng), *faulty])
    return rows.iloc[rng.permutation(len(rows))].reset_index(drop=True)
