"""Data, comparisons and an oracle that many tests share."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_regress as gr

NAN = np.nan
# Four points whose answers can be worked out by hand.
D0 = {"x": [1.0, 2.0, 3.0, 4.0], "y": [1.0, 3.0, 2.0, 4.0]}
D0_ESTIMATE = [0.5, 0.8]
D0_STD_ERROR = [1.35**0.5, 0.18**0.5]
COVARIANCES = {
    "classical": {},
    **{name: {"cov": name} for name in ("HC0", "HC1", "HC2", "HC3")},
    "cluster": {"cov": "cluster", "cluster": "firm"},
    "HAC": {"cov": "HAC", "lags": 3, "order": "t"},
}
each_covariance = pytest.mark.parametrize("options", COVARIANCES.values(), ids=COVARIANCES)


def panel(sizes=(31, 24, 57, 40), seed=0):
    """Shuffled groups `g` with numbers x, z, v, categories c, d, weights w, f and responses."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(len(sizes)), sizes)
    t = np.concatenate([np.arange(size) for size in sizes])
    n = len(g)
    data = pd.DataFrame({"g": g, "t": t, "firm": rng.integers(0, 6, n)})
    data["x"], data["z"], data["v"] = rng.normal(3, 2, n), rng.normal(size=n), rng.uniform(1, 9, n)
    data["c"], data["d"] = np.array(["a", "b", "c"])[t % 3], np.array(["p", "q"])[t // 3 % 2]
    data["w"], data["f"] = rng.uniform(0.2, 5, n), rng.integers(1, 4, n)
    data["y"] = g + 0.5 * data.x - data.z + t % 3 + data.firm / 3 + rng.normal(size=n) * data.v / 3
    data["y2"] = data.x * data.z + rng.normal(size=n)
    return data.iloc[rng.permutation(n)].reset_index(drop=True)


def with_holes(data, columns, share=0.08, seed=1):
    rng = np.random.default_rng(seed)
    return data.assign(**{c: data[c].mask(rng.random(len(data)) < share) for c in columns})


def groups_of(data, by="g"):
    """Each group's place among the keys, and its rows."""
    return enumerate(rows for _, rows in data.groupby(by))


def close(actual, expected, rtol=1e-9, atol=1e-11, name=""):
    """Equal shapes and values, missing in the same places. A scalar stands for any shape."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.size and expected.shape in ((), actual.shape), (actual.shape, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=name)


def close_columns(table, expected, **tolerances):
    for name, values in expected.items():
        close(table[name], values, name=name, **tolerances)


def same_table(actual, expected, rtol=1e-9):
    actual, expected = actual.reset_index(drop=True), expected.reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, expected, rtol=rtol, atol=1e-11, check_dtype=False)


def same_fit(actual, expected, rtol=1e-9):
    same_table(actual.coefficients(), expected.coefficients(), rtol)
    same_table(actual.metrics(), expected.metrics(), rtol)


def refused(pattern):
    return pytest.raises(gr.RegressError, match=pattern)


class Textbook:
    """One regression by the dense formulas of the books, sharing no code with the product.

    It takes its design from formulaic, drops incomplete rows and, of collinear columns, the later.
    """

    def __init__(self, formula, rows, weights=None, cov="classical", **options):
        if options.get("order"):
            rows = rows.sort_values(options["order"])
        used = [name for name in (weights, options.get("cluster"), options.get("order")) if name]
        rows = rows.dropna(subset=used)
        y, x = formulaic.model_matrix(formula, rows[rows[weights] > 0] if weights else rows)
        self.spec, self.terms, self.rows = x.model_spec, list(x.columns), rows.loc[x.index]
        self.all_x, self.y = x.to_numpy(float), y.to_numpy(float)[:, 0]
        self.w = self.rows[weights].to_numpy(float) if weights else np.ones(len(x))
        self.kept = []
        for j in range(len(self.terms)):
            if np.linalg.matrix_rank(self.all_x[:, [*self.kept, j]]) > len(self.kept):
                self.kept.append(j)
        self.x = self.all_x[:, self.kept]
        self.n, self.rank = self.x.shape
        self.df = self.df_resid = self.n - self.rank
        pseudo = np.linalg.pinv(self.x * np.sqrt(self.w)[:, None])
        self.b, self.bread = pseudo @ (self.y * np.sqrt(self.w)), pseudo @ pseudo.T
        self.residual = self.y - self.x @ self.b
        self.rss = self.w @ self.residual**2
        self.sigma = np.sqrt(self.rss / self.df_resid)
        self.hat = self.w * ((self.x @ self.bread) * self.x).sum(axis=1)
        self.covariance = self._covariance(cov, options.get("cluster"), options.get("lags"))
        self.estimate = self._listed(self.b)
        self.std_error = self._listed(np.sqrt(np.abs(np.diag(self.covariance))))

    def _listed(self, values):
        listed = np.full(len(self.terms), NAN)
        listed[self.kept] = values
        return listed

    def _covariance(self, cov, cluster, lags):
        """Every sandwich is S'KS for the scores S and some n × n matrix K."""
        if cov == "classical":
            return self.sigma**2 * self.bread
        if cov == "cluster":
            labels = self.rows[cluster].to_numpy()
            self.df = len(set(labels)) - 1
            scale = (self.df + 1) / self.df * (self.n - 1) / self.df_resid
            kernel = (labels[:, None] == labels) * scale
        elif cov == "HAC":
            apart = np.abs(np.subtract.outer(np.arange(self.n), np.arange(self.n)))
            kernel = np.maximum(1 - apart / (lags + 1), 0) * self.n / self.df_resid
        elif cov == "HC1":
            kernel = np.eye(self.n) * self.n / self.df_resid
        else:
            kernel = np.diag((1 - self.hat) ** -{"HC0": 0, "HC2": 1, "HC3": 2}[cov])
        scores = self.x * (self.w * self.residual)[:, None]
        return self.bread @ scores.T @ kernel @ scores @ self.bread

    def coefficients(self, level=0.95):
        statistic = self.estimate / self.std_error
        reach = stats.t.ppf((1 + level) / 2, self.df) * self.std_error
        return {
            "estimate": self.estimate,
            "std_error": self.std_error,
            "statistic": statistic,
            "p_value": 2 * stats.t.sf(np.abs(statistic), self.df),
            "conf_low": self.estimate - reach,
            "conf_high": self.estimate + reach,
        }

    def metrics(self):
        centred = "Intercept" in self.terms
        total = self.w @ (self.y - centred * np.average(self.y, weights=self.w)) ** 2
        df_model = self.rank - centred
        f_statistic = (total - self.rss) / df_model / self.sigma**2 if df_model else NAN
        deviation = np.sqrt(self.rss / self.n / self.w)
        likelihood = stats.norm.logpdf(self.residual, scale=deviation).sum()
        return {
            "n_obs": self.n,
            "rank": self.rank,
            "df_resid": self.df_resid,
            "r_squared": 1 - self.rss / total,
            "adj_r_squared": 1 - self.sigma**2 / (total / (self.n - centred)),
            "sigma": self.sigma,
            "f_statistic": f_statistic,
            "f_p_value": stats.f.sf(f_statistic, df_model, self.df_resid),
            "log_likelihood": likelihood,
            "aic": 2 * (self.rank + 1) - 2 * likelihood,
            "bic": np.log(self.n) * (self.rank + 1) - 2 * likelihood,
        }

    def predict(self, new, weights=1.0, level=0.95):
        x = self.spec.get_model_matrix(new).to_numpy(float)[:, self.kept]
        fitted, variance = x @ self.b, ((x @ self.covariance) * x).sum(axis=1)
        quantile = stats.t.ppf((1 + level) / 2, self.df)
        near = quantile * np.sqrt(variance)
        far = quantile * np.sqrt(variance + self.sigma**2 / weights)
        bounds = {"conf_low": -near, "conf_high": near, "pred_low": -far, "pred_high": far}
        intervals = {name: fitted + reach for name, reach in bounds.items()}
        return {"fitted": fitted, "se_fit": np.sqrt(variance), **intervals}

    def diagnostics(self):
        scaled = self.residual * np.sqrt(self.w / (1 - self.hat))
        return {
            "fitted": self.y - self.residual,
            "residual": self.residual,
            "hat": self.hat,
            "rstandard": scaled / self.sigma,
            "rstudent": scaled / np.sqrt((self.rss - scaled**2) / (self.df_resid - 1)),
            "cooks_distance": (scaled / self.sigma) ** 2 * self.hat / (1 - self.hat) / self.rank,
        }

    def wald(self, matrix, value=0.0):
        matrix = np.atleast_2d(matrix)[:, self.kept]
        gap = matrix @ self.b - value
        f_statistic = gap @ np.linalg.solve(matrix @ self.covariance @ matrix.T, gap) / len(gap)
        p_value = stats.f.sf(f_statistic, len(gap), self.df)
        return {"f_statistic": f_statistic, "df": len(gap), "df_resid": self.df, "p_value": p_value}


def check_against_textbook(formula, data, backend, **options):
    """Fit by `g`, and compare both of each group's tables with the oracle's."""
    fit = gr.ols(formula, data, by="g", backend=backend, **options)
    coefficients, metrics = fit.coefficients(), fit.metrics()
    for at, rows in groups_of(data):
        book = Textbook(formula, rows, **options)
        assert fit.terms == book.terms
        close_columns(coefficients[coefficients.g == rows.g.iloc[0]], book.coefficients())
        close_columns(metrics.iloc[at], book.metrics() | {"n_dropped": len(rows) - book.n})
    return fit
