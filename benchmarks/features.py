"""Features, and the kinds of input to try each on, for the sweeps."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

import gpu_regress as gr
from benchmarks.samples import Columns, Sample, shuffled, with_text_keys

N_ROWS, N_REGRESSORS, N_RESPONSES = 100, 5, 10
TERMS = "x0 + x1 + x2 + x3 + x4"
LINEAR = f"y ~ {TERMS}"


class Feature(NamedTuple):
    """`then` is given the fit, and the data too if it `needs_data`."""

    then: Callable[..., Any] = methodcaller("coefficients")
    options: dict[str, Any] = {}  # noqa: RUF012 (a tuple's default, never changed)
    formula: str = LINEAR
    model: str = "ols"
    flags: tuple[str, ...] = ()  # that do what `then` does
    needs_data: bool = False

    def use(self, data: Any, **more: Any) -> Any:
        options = self.options | {"by": "g", "backend": "cpu"} | more
        fit = getattr(gr, self.model)(self.formula, data, **options)
        return self.then(fit, data) if self.needs_data else self.then(fit)

    def with_many_responses(self) -> "Feature":
        response, terms = self.formula.split(" ~ ", 1)
        responses = " + ".join(f"{response}_{at}" for at in range(N_RESPONSES))
        return self._replace(formula=f"{responses} ~ {terms}")

    def command_line(self) -> list[str]:
        flags = [self.formula, "--by", "g", "--model", self.model, *self.flags]
        for option, given in self.options.items():
            for value in given if isinstance(given, list) else [given]:
                flags += [f"--{option}", str(value)]
        return flags


def _glm(family: str, response: str = "count", **options: Any) -> Feature:
    return Feature(
        options={"family": family, **options}, formula=f"{response} ~ {TERMS}", model="glm"
    )


def _rolling(**options: Any) -> Feature:
    return Feature(attrgetter("std_error"), {"order": "day", **options}, model="rolling")


BASIC_FEATURES = {
    **{
        method: Feature(methodcaller(method))
        for method in ("coefficients", "metrics", "predict", "diagnostics", "anova", "fama_macbeth")
    },
    "wide table": Feature(methodcaller("coefficients", wide=True)),
    "adjusted p-values": Feature(methodcaller("coefficients", adjust="bh")),
    "vcov": Feature(attrgetter("vcov")),
    "test": Feature(methodcaller("test", "x0 = 1, x1 = x2")),
    "optimum": Feature(methodcaller("optimum"), formula="y ~ x0 * x1 + I(x0**2) + I(x1**2)"),
    "weights": Feature(options={"weights": "w"}),
    "frequency": Feature(options={"frequency": "f"}),
    "HC3": Feature(options={"cov": "HC3"}),
    "cluster": Feature(options={"cov": "cluster", "cluster": "firm"}),
    "HAC": Feature(options={"cov": "HAC", "lags": 4}),
    "functions": Feature(formula="log(w) ~ exp(x0) + x1 * x2 + I(x3 > 0)"),
    "scale": Feature(formula="y ~ scale(x0) + scale(x1) + center(x2) + x3 + x4"),
    "three responses": Feature(formula=f"w + yes + {LINEAR}"),
    "one absorbed effect": Feature(options={"absorb": "firm"}),
    "two absorbed effects": Feature(options={"absorb": ["firm", "f"]}),
    "logistic": _glm("binomial", "yes"),
    "Poisson": _glm("poisson"),
    "lasso": Feature(options={"penalty": 0.1}, model="penalized"),
    "rolling": Feature(attrgetter("std_error"), {"window": 30}, model="rolling"),
}
# These are tried on every kind of input.
FURTHER_FEATURES = {
    "iv": Feature(formula="y ~ x0 + x1 + [p ~ x2 + x3 + x4]", model="iv"),
    "two-way clusters": Feature(options={"cluster": ["firm", "f"]}),
    "Poisson with an effect": _glm("poisson", absorb="f"),
    "negative binomial": _glm("negative_binomial"),
    "robust": Feature(model="robust"),
    "quantile": Feature(model="quantile"),
    "cross-validated lasso": Feature(options={"penalty": "cv"}, model="penalized"),
    "splines": Feature(formula="y ~ ns(x0, df=3) + poly(x1, 2)"),
    "winsor": Feature(formula="y ~ winsor(x0, 0.05) + x1 + x2 + x3 + x4"),
    "lags": Feature(options={"order": "t"}, formula="y ~ x0 + lag(x0) + diff(x1) + x2 + x3"),
    "calendar windows": _rolling(span="3mo", every="1mo"),
    "decay": _rolling(halflife="30d"),
    "moderated": Feature(lambda fit: fit.moderated().coefficients(), flags=("--moderated",)),
    "shrink": Feature(methodcaller("shrink"), flags=("--shrink",)),
    "means": Feature(methodcaller("means", "f"), {}, "y ~ x0 + x1 + C(f)", flags=("--means", "f")),
    "score": Feature(gr.Fit.score, needs_data=True),
    "type II anova": Feature(methodcaller("anova", type=2), flags=("--anova", "--type", "2")),
    "lack of fit": Feature(
        methodcaller("lack_of_fit"), {}, "y ~ f + firm", flags=("--lack-of-fit",)
    ),
}


def columns_of(sample: Sample) -> Columns:
    """The sample's columns, and those that the features name."""
    random, columns = np.random.default_rng(1), sample.columns
    y, t = columns["y"], sample.position
    n = len(y)
    hours = min(24, 10**6 // int(sample.sizes.max()) + 1)  # a long group stays within centuries
    return columns | {
        "w": random.uniform(0.5, 2, n),
        "f": random.integers(1, 5, n),
        "firm": random.integers(0, 10, n),
        "t": t,
        "day": np.datetime64("1950-01-01", "us") + t * np.timedelta64(hours, "h"),
        "p": columns["x2"] + columns["x3"] - columns["x4"] + random.standard_normal(n),
        "yes": (y + random.logistic(size=n) > 0).astype(float),
        "count": random.poisson(np.exp(1 + y / 4) * random.gamma(3, 1 / 3, n)).astype(float),
    }


def tidy(n_rows: int, rows_in_each: int = N_ROWS) -> Columns:
    return columns_of(Sample.equal(max(n_rows // rows_in_each, 1), rows_in_each, N_REGRESSORS))


def _ragged(n_rows: int) -> Columns:
    sizes = np.random.default_rng(2).integers(1, 2 * N_ROWS, n_rows // N_ROWS)
    return columns_of(Sample(sizes, N_REGRESSORS))


def _with_gaps(n_rows: int) -> Columns:
    random, columns = np.random.default_rng(2), tidy(n_rows)
    for name in ("x0", "x3", "y", "count"):
        columns[name] = np.where(random.random(n_rows) < 0.03, np.nan, columns[name])
    return columns


def _many_responses(n_rows: int) -> Columns:
    """As many values of the responses, in fewer rows."""
    columns = tidy(n_rows // N_RESPONSES)
    return columns | {
        f"{name}_{at}": np.roll(columns[name], at * N_ROWS)
        for name in ("y", "count")
        for at in range(N_RESPONSES)
    }


MANY_RESPONSES, ONE_GROUP, SHUFFLED = f"{N_RESPONSES} responses", "one group", "shuffled text keys"
LAYOUTS: dict[str, Callable[[int], Columns]] = {
    "ragged sizes": _ragged,
    "power-law sizes": lambda n: columns_of(Sample.skewed(n // N_ROWS, N_ROWS, N_REGRESSORS)),
    SHUFFLED: lambda n: with_text_keys(shuffled(tidy(n))),
    "missing values": _with_gaps,
    MANY_RESPONSES: _many_responses,
    ONE_GROUP: lambda n: tidy(n, n),
    "groups of 8": lambda n: tidy(n, 8),
}


def _scan(n_responses: int, gaps: str, n_candidates: int) -> Callable[[], Any]:
    random, n = np.random.default_rng(0), 1000
    x = random.integers(0, 3, (n, n_candidates), np.int8)
    y, covariates = random.standard_normal((n, n_responses)), random.standard_normal((n, 5))
    if "candidates" in gaps:
        x[random.integers(0, 30, x.shape, np.int8) == 0] = -1
    if "responses" in gaps:
        y[random.random(y.shape) < 0.03] = np.nan
    return partial(gr.scan, y, x, covariates, missing=-1, backend="cpu")


def _cube(model: str, time_first: bool, n_points: int) -> Callable[[], Any]:
    """A third of the points have no values, and the others have gaps."""
    import xarray as xr

    random = np.random.default_rng(0)
    values = random.standard_normal((240, 3, n_points // 3), np.float32)
    values[random.random(values.shape) < 0.03] = values[:, 0] = np.nan
    months = np.arange(len(values)).astype("M8[M]").astype("M8[s]")
    cube = xr.DataArray(values, {"time": months}, ("time", "lat", "lon"), "sst")
    if not time_first:
        cube = cube.transpose("lat", "lon", "time")
        cube = cube.copy(data=np.ascontiguousarray(cube))
    formula = "sst ~ time + harmonic(time, 365.25)"
    return lambda: getattr(gr, model)(formula, cube, along="time", backend="cpu").to_xarray()


# From a number of candidates or points, to the work.
ARRAY_FEATURES: dict[str, Callable[[int], Callable[[], Any]]] = {
    "scan": partial(_scan, 1, ""),
    "scan with gaps": partial(_scan, 1, "candidates"),
    "scan of 10 responses": partial(_scan, 10, ""),
    "scan of 10 responses with gaps": partial(_scan, 10, "candidates and responses"),
    "cube, time first": partial(_cube, "ols", True),
    "cube, time last": partial(_cube, "ols", False),
    "robust on a cube": partial(_cube, "robust", True),
}
