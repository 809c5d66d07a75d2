"""What each model is checked on. A new model adds its entry to `EXAMPLES`, and nothing else."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    """The columns are those of `sample.table`. Terms must include x and z."""

    response: str
    terms: str = "x + z"
    options: dict[str, Any] = {}  # noqa: RUF012 (never changed)


# Options that read rows in time must name `order`, since the rows are shuffled.
EXAMPLES = {
    "ols": {
        "plain": Example("real"),
        "surface": Example("real", "x + z + I(x**2) + I(z**2)", {"weights": "w", "cov": "HC3"}),
        "absorbed": Example("real", options={"absorb": ["c", "firm"], "cluster": "firm"}),
        "interacted": Example("real", options={"absorb": ["c:firm", "f"], "weights": "w"}),
        "curved": Example("real", "x + z + ns(w, df=3) + poly(t, 2)", {"frequency": "f"}),
        "lagged": Example("real", "x + z + lag(c) + diff(w, 2)", {"order": "t"}),
        "HAC": Example("real", "center(x) + z + c", {"cov": "HAC", "lags": 2, "order": "t"}),
    },
    "iv": {
        "plain": Example("real", "x + [z ~ I(z + sin(t)) + I(z + cos(t))]"),
        "surface": Example(
            "real",
            "c + z + I(z**2) + [x + I(x**2) ~ I(x + sin(t) / 9) + I(x**2 + cos(t) / 9) + C(firm)]",
            {"weights": "w", "cov": "HC3"},
        ),
        "absorbed": Example(
            "real", "x + [z ~ I(z + sin(t) / 3)]", {"absorb": "c", "cluster": ["firm", "t"]}
        ),
    },
    "glm": {
        "poisson": Example("count", options={"family": "poisson", "offset": "exposure"}),
        "probit": Example(
            "share", "x + z + c", {"family": "binomial", "link": "probit", "cov": "HC1"}
        ),
        "negative binomial": Example("count", options={"family": "negative_binomial"}),
        "absorbed": Example(
            "count", options={"family": "poisson", "absorb": ["c", "firm"], "cluster": "firm"}
        ),
        "gamma": Example("amount", options={"family": "gamma", "link": "log", "frequency": "f"}),
    },
    "robust": {
        "huber": Example("real", "x + z + c", {"weights": "w"}),
        "bisquare": Example("real", "x + z + I(x**2) + I(z**2)", {"loss": "bisquare"}),
        "repeated": Example("amount", "center(x) + z", {"frequency": "f"}),
    },
    "quantile": {
        "several": Example("real", "x + z + c", {"q": [0.25, 0.5]}),
        "weighted": Example("amount", "x + z + I(x**2) + I(z**2)", {"weights": "w"}),
        "tied": Example("count", "center(x) + z", {"q": 0.6, "frequency": "f"}),
    },
    "penalized": {
        "elastic net": Example("real", "scale(x) + z + c", {"penalty": 0.05, "l1_ratio": 0.5}),
        "cross-validated": Example("real", options={"penalty": "cv", "folds": 4, "order": "t"}),
        "given folds": Example("real", options={"penalty": [1, 0.1, 0.01], "folds": "firm"}),
        "non-negative": Example("real", options={"positive": True, "weights": "w"}),
    },
    "rolling": {
        "window": Example("real", options={"order": "t", "window": 12, "min_obs": 8}),
        "span": Example("real", options={"order": "t", "span": 20.5, "weights": "w"}),
        "ends": Example("real", options={"order": "t", "span": 30, "every": 7, "cov": "HC2"}),
        "decay": Example("real", options={"order": "t", "halflife": 15, "min_obs": 8}),
    },
}
