"""Two-stage least squares, against the dense formulas of the books."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import gpu_regress as gr
from tests.helpers import (
    COVARIANCES,
    NAN,
    Textbook,
    close,
    close_columns,
    groups_of,
    panel,
    same_fit,
    same_table,
    with_holes,
)
from tests.ols.test_multiway import clustered, repaired

FORMULA = "y ~ x + [p ~ z + v]"
ERRORS = COVARIANCES | {"two-way": {"cluster": ["firm", "year"]}}
each_cov = pytest.mark.parametrize("options", ERRORS.values(), ids=ERRORS)


def market(sizes=(80, 131, 64), seed=0):
    """The prices p and q move with a shock that also moves y; z, v and u shift only the prices."""
    data, rng = panel(sizes, seed), np.random.default_rng(seed + 1)
    shock, data["u"], noise, more = rng.normal(size=(4, len(data)))
    data["year"], data["firm"] = rng.integers(0, 9, len(data)), rng.integers(0, 12, len(data))
    data["p"] = data.x / 2 + 2 * data.z - data.v + 3 * (data.d == "q") + shock + noise
    data["q"] = data.z + 3 * data.u + shock * more
    return data.assign(y=data.y - data.p + data.q / 9 + 2 * shock)


class TwoStages(Textbook):
    """Least squares on the projected terms, with the residuals of the observed ones."""

    def __init__(self, lists, rows, weights=None, **options):
        exogenous, endogenous, instruments = lists
        everything = formulaic.model_matrix(f"y ~ {' + '.join(lists)}", rows).rhs
        rows = rows.loc[everything.index].dropna(subset=np.ravel(options.get("cluster", [])))
        self.options, timing = options, {"order": options.get("order")}
        super().__init__(f"y ~ {exogenous} + {endogenous}", rows, weights, **timing)
        self.first = Textbook(f"y ~ {exogenous} + {instruments}", self.rows, weights, **timing)
        known = formulaic.model_matrix(exogenous, self.rows).columns
        self.is_endogenous = ~np.isin(self.terms, known)[self.kept]
        self.is_instrument = ~np.isin(self.first.terms, known)[self.first.kept]
        observed, self.x = self.x, self.project(self.x)
        self.bread = np.linalg.inv(self.x.T @ (self.x * self.w[:, None]))
        self.b = self.bread @ self.x.T @ (self.w * self.y)
        self.observed = observed
        self.conclude(self, self.y - observed @ self.b)
        self.estimate = self._listed(self.b)
        self.std_error = self._listed(np.sqrt(np.diag(self.covariance)))

    def project(self, values):
        z = self.first.x
        return z @ (self.first.bread @ (z.T * self.w) @ values)

    def conclude(self, book, residual):
        book.residual, book.rss = residual, self.w @ residual**2
        book.sigma = np.sqrt(book.rss / book.df_resid)
        book.hat = self.w * ((book.x @ book.bread) * book.x).sum(axis=1)
        cov, cluster, lags = map(self.options.get, ("cov", "cluster", "lags"))
        if isinstance(cluster, list):
            scores = book.x @ book.bread * (self.w * residual)[:, None]
            covariance, book.df = clustered(scores, self.rows[cluster], book.rank)
            book.covariance = repaired(covariance)
        else:
            book.covariance = book._covariance(cov or "classical", cluster, lags)

    def conditional_f(self, j):
        root, first, z = np.sqrt(self.w), self.first, self.is_instrument
        others, projected = (np.delete(each, j, axis=1) for each in (self.observed, self.x))
        slopes = linalg.lstsq(projected * root[:, None], self.observed[:, j] * root)[0]
        left = self.observed[:, j] - others @ slopes
        b = (first.bread @ first.x.T @ (self.w * left))[z]
        self.conclude(first, left - self.project(left))
        variance = first.covariance[np.ix_(z, z)]
        if np.linalg.eigvalsh(variance)[0] <= 0:
            return NAN
        return b @ np.linalg.solve(variance, b) / (z.sum() - self.is_endogenous.sum() + 1)

    def metrics(self):
        df = self.first.rank - self.rank
        sargan = self.n * (self.w @ self.project(self.residual) ** 2) / self.rss if df else NAN
        shared = ("n_obs", "rank", "df_resid", "r_squared", "adj_r_squared", "sigma")
        plain, slopes = super().metrics(), slice(int("Intercept" in self.terms), None)
        b, variance = self.b[slopes], self.sigma**2 * self.bread[slopes, slopes]
        return {name: plain[name] for name in shared} | {
            "f_statistic": b @ np.linalg.solve(variance, b) / len(b),
            "first_stage_f": np.min([*map(self.conditional_f, np.flatnonzero(self.is_endogenous))]),
            "sargan": sargan,
            "sargan_p_value": stats.chi2.sf(sargan, df),
        }


def check(lists, data, backend, **options):
    formula = "y ~ {} + [{} ~ {}]".format(*lists)
    fit = gr.iv(formula, data, by="g", backend=backend, **options)
    coefficients, metrics = fit.coefficients().set_index(["g", "term"]), fit.metrics()
    for at, rows in groups_of(data):
        book = TwoStages(lists, rows, **options)
        close_columns(coefficients.loc[at].loc[book.terms], book.coefficients(), rtol=1e-8)
        close_columns(metrics.iloc[at], book.metrics(), rtol=1e-8)
    return fit


def test_a_binary_instrument_gives_the_ratio_of_differences(backend):
    data = {"z": [0, 0, 1, 1], "p": [1, 2, 5, 6], "y": [2, 1, 4, 3]}
    fit = gr.iv("y ~ [p ~ z]", data, backend=backend)
    close(fit.estimate, [[0.75, 0.5]])
    close_columns(fit.metrics(), {"first_stage_f": 32, "sargan": NAN, "sigma": 1.125**0.5})


@each_cov
@pytest.mark.parametrize(
    ("lists", "weights"),
    [(("x", "p", "z + v"), None), (("c + x", "p + q", "z + v + u + d"), "w")],
    ids=["one", "two"],
)
def test_every_covariance(backend, lists, weights, options):
    data = with_holes(market(), ["x", "y", "p", "z", "d", "w", "firm", "t"], share=0.02)
    check(lists, data, backend, weights=weights, **options)


@pytest.mark.parametrize(
    "lists",
    [
        ("1", "p", "z"),
        ("0", "p", "z + v"),
        ("0 + c", "p", "d"),
        ("0 + x", "p", "d"),
        ("0", "d", "z + p + v"),
        ("c", "p + p:c", "z + z:c + d:v"),
        ("x", "p + I(p**2)", "z + v + I(z**2) + z:v"),
    ],
    ids=" ".join,
)
def test_other_terms(backend, lists):
    check(lists, market(), backend, cov="HC2")


def test_statsmodels_agrees(backend):
    pytest.importorskip("statsmodels")
    from statsmodels.sandbox.regression.gmm import IV2SLS

    data = market([200]).assign(one=1.0)
    theirs = IV2SLS(data.y, data[["one", "x", "p"]], data[["one", "x", "z", "v"]]).fit()
    fit = gr.iv(FORMULA, data, backend=backend)
    close(fit.vcov[0], theirs.cov_params())
    close(fit.p_value[0], theirs.pvalues)
    close(fit.r_squared, theirs.rsquared)


@pytest.mark.parametrize("name", ["classical", "HC3", "two-way"])
def test_predictions_need_no_instruments_and_tests_use_the_covariance(backend, name):
    data = market([150])
    fit = gr.iv("y ~ x + [p ~ scale(z) + d]", data, backend=backend, **ERRORS[name])
    book = TwoStages(("x", "p", "z + d"), data, **ERRORS[name])
    new = pd.DataFrame({"x": [0.0, 2.0], "p": [-9.0, -3.0]})
    close_columns(fit.predict(new), book.predict(new))
    close_columns(fit.test("p = -1, x = 0").iloc[0], book.wald([[0, 0, 1], [0, 1, 0]], [-1, 0]))


def test_residuals_are_of_the_observed_terms_and_the_fitted_rows(backend):
    data = with_holes(market([90]), ["z", "d", "p"])
    found = gr.iv("y ~ x + [p ~ z + d]", data, backend=backend).diagnostics()
    book = TwoStages(("x", "p", "z + d"), data)
    close(found.residual, pd.Series(book.residual, book.rows.index).reindex(data.index))
    close(found[["hat", "rstandard", "cooks_distance"]], NAN)


def test_scores_need_no_instruments_and_means_are_of_the_fitted_rows(backend):
    data = with_holes(market([90]), ["z", "d"])
    fit = gr.iv("y ~ c + [p ~ z + d]", data, backend=backend)
    rows = data.dropna()
    expected = [fit.predict(rows.assign(c=level)).fitted.mean() for level in "abc"]
    close(fit.means("c").estimate, expected)
    new = data[["y", "c", "p"]]
    close(fit.score(new).mae, (new.y - fit.predict(new).fitted).abs().mean())


@pytest.mark.parametrize("name", ["classical", "HC3", "cluster", "two-way"])
def test_frequencies_and_several_responses(backend, name):
    data = with_holes(market(), ["y2"])
    options = {"by": "g", "weights": "w", "backend": backend, **ERRORS[name]}
    both = gr.iv("y + y2 ~ x + [p + q ~ z + v + u]", data, frequency="f", **options)
    for response in ("y", "y2"):
        repeated = data.loc[data.index.repeat(data.f)]
        alone = gr.iv(f"{response} ~ x + [p + q ~ z + v + u]", repeated, **options)
        for table in ("coefficients", "metrics"):
            found, expected = getattr(both, table)(), getattr(alone, table)()
            found = found[found.pop("response") == response]
            same_table(*(t.drop(columns="n_dropped", errors="ignore") for t in (found, expected)))


@pytest.mark.parametrize(
    ("effects", "name"),
    [(["firm"], "classical"), (["firm"], "HC2"), (["firm", "year"], "HC1"), (["year"], "cluster")],
    ids=str,
)
def test_absorbed_effects_equal_dummies(backend, effects, name):
    data = with_holes(market([200, 150]), ["z", "y2"])
    options = {"by": "g", "weights": "w", "backend": backend, **ERRORS[name]}
    dummies = " + ".join(f"C({effect})" for effect in effects)
    fit = gr.iv("y + y2 ~ x + [p + q ~ z + v + u]", data, absorb=effects, **options)
    wide = gr.iv(f"y + y2 ~ {dummies} + x + [p + q ~ z + v + u]", data, **options)
    close(fit.estimate, wide.estimate[:, -3:], rtol=1e-8)
    close(fit.vcov, wide.vcov[:, -3:, -3:], rtol=1e-8)
    same_table(fit.metrics().drop(columns="within_r_squared"), wide.metrics(), rtol=1e-8)
    compared = ["fitted", "se_fit"] if name == "classical" else ["fitted"]
    close(fit.predict()[compared], wide.predict()[compared], rtol=1e-7)


def test_the_first_stage_counts_nested_effects_as_least_squares_does(backend):
    data = market([300]).assign(unit=lambda data: data.t // 4 - (data.t == 0))
    options = {"absorb": ["unit", "year"], "cluster": "unit", "backend": backend}
    first = gr.ols("p ~ x + z + v", data, **options).test("z = 0, v = 0")
    close(gr.iv(FORMULA, data, **options).metrics().first_stage_f, first.f_statistic, rtol=1e-8)


def test_an_instrument_that_the_effects_explain_is_not_usable(backend):
    data = market().assign(z=lambda data: data.z.where(data.g > 0, np.sin(data.firm) + 1e3))
    fit = gr.iv("y ~ x + [p ~ z]", data, by="g", absorb="firm", backend=backend)
    assert list(fit.status) == ["not_identified", "ok", "ok"]


def _unrelated(rows):
    """Instruments with no part at all in p, beyond x."""
    known = np.c_[np.ones(len(rows)), rows.x, rows.p]
    left = rows[["z", "v"]] - known @ linalg.lstsq(known, rows[["z", "v"]])[0]
    return rows.assign(**left)


FAULTS = {
    "constant instruments": (lambda r: r.assign(z=0.1, v=1e9), "not_identified"),
    "instruments that x explains": (lambda r: r.assign(z=r.x / 3, v=1 - r.x), "not_identified"),
    "unrelated instruments": (_unrelated, "not_identified"),
    "two rows": (lambda r: r[:2], "not_identified"),
    "noise for instruments": (lambda r: r.assign(z=r.w, v=r.f), "weak_instruments"),
    "four rows": (lambda r: r[:4], "weak_instruments"),
    "three rows": (lambda r: r[:3], "saturated"),
    "one constant instrument": (lambda r: r.assign(z=2.0), "ok"),
    "a perfect instrument": (lambda r: r.assign(z=r.p / 3), "ok"),
    "constant x": (lambda r: r.assign(x=0.3), "rank_deficient"),
    "p that x explains": (lambda r: r.assign(p=r.x / 7 + 1), "rank_deficient"),
    "exact": (lambda r: r.assign(y=r.x / 3 - r.p / 7), "exact_fit"),
    "y that z explains": (lambda r: r.assign(y=r.z / 3), "ok"),
    "infinite instrument": (lambda r: r.assign(z=r.z.mask(r.t == 3, np.inf)), "non_finite"),
    "no instrument in any row": (lambda r: r.assign(v=NAN), "too_few_rows"),
}


@pytest.mark.parametrize("name", ["classical", "HC1"])
def test_each_fault_has_its_status(backend, name):
    rows = market([80])
    data = pd.concat([spoil(rows).assign(g=label) for label, (spoil, _) in FAULTS.items()])
    fit = gr.iv(FORMULA, data, by="g", backend=backend, **ERRORS[name])
    metrics, estimate = fit.metrics().set_index("g"), pd.DataFrame(fit.estimate, fit.keys)
    assert metrics.status.to_dict() == {label: status for label, (_, status) in FAULTS.items()}
    failed = metrics.status.isin(["not_identified", "non_finite", "too_few_rows"])
    close(estimate[failed], NAN)
    close(metrics.loc[failed, "r_squared":"sargan_p_value"], NAN)
    assert metrics.first_stage_f["a perfect instrument"] == np.inf
    close(estimate.loc["exact"], [0, 1 / 3, -1 / 7])
    for label in ("noise for instruments", "one constant instrument", "constant x"):
        book = TwoStages(("x", "p", "z + v"), data[data.g == label], **ERRORS[name])
        close(estimate.loc[label], book.estimate)
        close_columns(metrics.loc[label], book.metrics())
    without = gr.ols("y ~ x", rows, **ERRORS[name])
    close(fit.std_error[fit.keys == "p that x explains"][:, :2], without.std_error)


def test_fewer_instruments_than_endogenous_terms(backend):
    data = market().assign(u=lambda data: data.u.where(data.g > 0, data.z * 3))
    fit = gr.iv("y ~ [p + q ~ z + u]", data, by="g", backend=backend)
    assert list(fit.status == "not_identified") == [True, False, False]
    assert set(gr.iv("y ~ [p + q ~ z]", data, by="g", backend=backend).status) == {"not_identified"}


def test_only_a_regressor_needs_its_baseline(backend):
    data = market().query("not (g == 0 and c == 'a')")
    for formula, status in [
        ("y ~ x + [p ~ z + v + C(c, contr.treatment('a'))]", "ok"),
        ("y ~ c + [p + p:c ~ z + v + z:c + v:c]", "baseline_absent"),
    ]:
        fit = gr.iv(formula, data, by="g", backend=backend)
        alone = gr.iv(formula.replace("'a'", "'b'"), data[data.g == 0], backend=backend)
        assert fit.status[0] == status
        close(fit.estimate[0][~np.isnan(fit.estimate[0])], alone.estimate[0])
        close(fit.metrics().first_stage_f[0], alone.metrics().first_stage_f[0])


@pytest.mark.parametrize("name", ["classical", "HC3", "cluster"])
def test_offsets_and_units_cost_no_digits(backend, name):
    data = market()
    data[["x", "p", "z", "y"]] = (data[["x", "p", "z", "y"]] * 64).round()
    options = {"by": "g", "backend": backend, **ERRORS[name]}
    near = gr.iv(FORMULA, data, **options)
    far = gr.iv(FORMULA, data.assign(**(data[["x", "p", "z", "y"]] + 1e12)), **options)
    tiny = gr.iv(FORMULA, data.assign(p=data.p * 1e-170, z=data.z * 1e160), **options)
    for fit, units in ((far, 1), (tiny, [1, 1e170])):
        close(fit.estimate[:, 1:], near.estimate[:, 1:] * units)
        close(fit.std_error[:, 1:], near.std_error[:, 1:] * units)
        same_table(fit.metrics(), near.metrics())


def test_a_group_larger_than_memory_is_read_in_pieces(tmp_path):
    data = market([30_000, 50])[["g", "y", "x", "p", "z", "v"]]
    data.to_parquet(tmp_path / "rows.parquet")
    options = {"by": "g", "cov": "HC3", "backend": "cpu"}
    pieces = gr.iv(FORMULA, tmp_path / "rows.parquet", memory="1MB", **options)
    same_fit(pieces, gr.iv(FORMULA, data, **options))
