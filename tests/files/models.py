"""A model for each option whose answer depends on more than one partition's rows."""

import gpu_regress as gr

MODELS = {
    "late level": ("ols", "y ~ x + kind", {"by": "store"}),
    "two keys": (
        "ols",
        "y + won ~ center(x) + scale(z)",
        {"by": ["region", "store"], "cov": "HC3"},
    ),
    "computed levels": ("ols", "y ~ x + C(week // 4) + I(kind == 'a')", {"by": "store"}),
    "cluster": (
        "ols",
        "y ~ x",
        {"by": "store", "cov": "cluster", "cluster": "week", "weights": "w"},
    ),
    "rows as given": ("ols", "y ~ x", {"by": "store", "cov": "HAC", "lags": 2}),
    "absorb": ("ols", "y ~ x", {"by": "store", "absorb": ["kind", "week"]}),
    "one large group": ("ols", "y ~ center(x) + kind", {"weights": "w", "cov": "HC3"}),
    "a few large groups": ("ols", "y ~ x * z", {"by": "region", "cov": "HC1"}),
    "glm": ("glm", "won ~ x", {"by": "store", "family": "binomial"}),
    "large lasso": ("penalized", "y ~ x + scale(z) + kind", {"penalty": 0.05}),
    "rolling": ("rolling", "y + won ~ x", {"by": "store", "order": "day", "window": 20}),
    "expanding": ("rolling", "y ~ x", {"by": "store"}),
}


def fit_model(name, data, **more):
    kind, formula, options = MODELS[name]
    return getattr(gr, kind)(formula, data, **options, **more)


def tables_of(name, fit):
    kind = MODELS[name][0]
    tables = [fit.coefficients(), fit.metrics(), fit.diagnostics()]
    if kind != "rolling":
        tables.append(fit.predict())
    if kind != "penalized":
        tables.append(fit.coefficients(adjust="bh"))
    return tables
