"""How these models, and the tables that they gave, were made: with gpu-regress 0.1.0 installed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import gpu_regress as gr

HERE = Path(__file__).parent
MODELS = {
    "dropped": ("ols", "y ~ x + z + kind", {}),
    "responses": ("ols", "y + won ~ center(x)", {"cov": "HC3", "weights": "w"}),
    "absorb": ("ols", "y ~ x + z", {"absorb": "kind", "cov": "cluster", "cluster": "firm"}),
    "two_effects": ("ols", "y ~ x", {"absorb": ["kind", "firm"]}),
    "hac": ("ols", "y ~ x + I(x**2)", {"cov": "HAC", "lags": 2, "order": "t"}),
    "poisson": ("glm", "won ~ x + z", {"family": "poisson", "offset": "w"}),
    "gaussian": ("glm", "y ~ x", {}),
    "lasso": ("penalized", "y ~ x + z + kind", {"penalty": 0.1}),
    "rolling": ("rolling", "y + won ~ x", {"order": "t", "window": 5}),
}


def tables_of(name, fit, data):
    kind, new = MODELS[name][0], data[::7]
    tables = {"coefficients": fit.coefficients(), "metrics": fit.metrics()}
    if kind == "rolling":
        return {name: table[::7] for name, table in (tables | {"rows": fit.diagnostics()}).items()}
    tables |= {"predict": fit.predict(new), "rows": fit.diagnostics(data)[::7]}
    tables |= {"anova": fit.anova()} if kind == "ols" else {}
    return tables | ({} if kind == "penalized" else {"test": fit.test(f"{fit.terms[-1]} = 0")})


if __name__ == "__main__":
    rng, t = np.random.default_rng(0), np.arange(37)
    data = pd.DataFrame({"g": np.array(list("abcd"))[t // 12], "t": t, "firm": t // 3 % 4})
    data[["x", "z", "y"]] = rng.normal(size=(37, 3)).round(2)
    data["kind"] = np.array(list("uvw"))[t % 3]
    data["w"], data["won"] = rng.integers(1, 3, 37), rng.poisson(3, 37)
    data.loc[data.g == "b", "z"] = 2 * data.x  # a dropped term; the group "d" has one row
    data.to_csv(HERE / "data.csv", index=False)
    data = pd.read_csv(HERE / "data.csv")
    for name, (kind, formula, options) in MODELS.items():
        getattr(gr, kind)(formula, data, by="g", **options).save(HERE / name)
        tables = tables_of(name, gr.load(HERE / name), data)
        columns = {each: table.to_dict("list") for each, table in tables.items()}
        (HERE / name / "tables.json").write_text(json.dumps(columns) + "\n")
