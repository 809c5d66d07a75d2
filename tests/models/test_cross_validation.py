"""Cross-validated penalties, against scikit-learn fitted on each fold's other rows."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gpu_regress as gr
from gpu_regress.cli.commands import app
from tests.helpers import close, groups_of, same_table
from tests.models.test_penalized import FORMULA, NAMES, correlated

linear_model = pytest.importorskip("sklearn.linear_model")
PENALTIES = [0.03, 3.0, 0.3, 30.0, 0.1, 1.0, 0.003]


def blocks(n_rows, n_folds):
    return np.repeat(np.arange(n_folds), [*map(len, np.array_split(np.arange(n_rows), n_folds))])


def truth(rows, fold, weights=None, **options):
    """The best penalty, its error and its slopes."""
    x, y = rows[NAMES].to_numpy(), rows.y.to_numpy()
    w = rows[weights].to_numpy() if weights else np.ones(len(y))

    def fitted(penalty, some):
        model = linear_model.ElasticNet(penalty, tol=1e-14, max_iter=10**6, **options)
        return model.fit(x[some], y[some], sample_weight=w[some])

    def error(penalty):
        predicted = np.empty(len(y))
        for label in set(fold):
            predicted[fold == label] = fitted(penalty, fold != label).predict(x[fold == label])
        return np.sqrt(np.average((y - predicted) ** 2, weights=w))

    errors = {penalty: error(penalty) for penalty in sorted(PENALTIES, reverse=True)}
    best = min(errors, key=errors.get)
    return best, errors[best], fitted(best, slice(None)).coef_


def check(fit, at, expected):
    metrics = fit.metrics()
    assert metrics.penalty[at] == expected[0]
    close(metrics.cv_rmse[at], expected[1], rtol=1e-7)
    close(fit.coefficients(wide=True)[NAMES].iloc[at], expected[2], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("l1_ratio", "positive", "weights", "intercept"),
    [(1, False, None, True), (0.4, False, "w", True), (1, True, "w", False), (1, True, None, True)],
)
def test_blocks_match_scikit_learn(backend, l1_ratio, positive, weights, intercept):
    data, options = correlated([43, 8, 21, 302]), {"l1_ratio": l1_ratio, "positive": positive}
    data.loc[3::17, "x2"] = np.nan
    formula = FORMULA if intercept else f"{FORMULA} - 1"
    fit = gr.penalized(
        formula, data, by="g", penalty=PENALTIES, weights=weights, backend=backend, **options
    )
    for at, rows in groups_of(data.dropna()):
        check(
            fit, at, truth(rows, blocks(len(rows), 5), weights, fit_intercept=intercept, **options)
        )


def test_a_column_names_the_folds(backend):
    data = correlated([30, 45, 13])
    labels = np.random.default_rng(1).choice([*"abcdefg", None], len(data))
    data["part"] = np.where(data.g == 2, data.index.astype(str), labels)  # one row in each
    fit = gr.penalized(FORMULA, data, by="g", penalty=PENALTIES, folds="part", backend=backend)
    for at, rows in groups_of(data.dropna()):
        check(fit, at, truth(rows, rows.part.to_numpy(), l1_ratio=1))


def test_blocks_follow_order_and_keep_ties_together(backend):
    data = correlated([30, 30]).assign(t=np.tile(np.arange(30) // 4, 2))
    options = {"by": "g", "penalty": PENALTIES, "order": "t", "folds": 3, "backend": backend}
    fit = gr.penalized(FORMULA, data.sample(frac=1, random_state=0), **options)
    for at, rows in groups_of(data):
        check(fit, at, truth(rows, np.repeat([0, 1, 2], [12, 8, 10]), l1_ratio=1))


def test_a_tie_goes_to_the_larger_penalty(backend):
    fit = gr.penalized(FORMULA, correlated([30]), penalty=[1e3, 1e5, 1e4], backend=backend)
    assert fit.metrics().penalty[0] == 1e5


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_each_groups_grid_finds_its_best_penalty(backend, l1_ratio):
    data = correlated([60, 60, 60])
    data["y"] *= 1e3 ** (data.g - 1.0)
    data["x0"] *= 1e3
    options = {"by": "g", "l1_ratio": l1_ratio, "backend": backend}
    own = gr.penalized(FORMULA, data, penalty="cv", **options).metrics()
    fine = gr.penalized(FORMULA, data, penalty=np.logspace(-10, 10, 300), **options).metrics()
    close(own.cv_rmse, fine.cv_rmse, rtol=0.01)


def test_an_offset_in_the_data_costs_no_digits(backend):
    data = correlated([50]).round(3)
    moved = data.assign(**{name: (data[name] * 1024).round() + 2.0**45 for name in ["y", *NAMES]})
    near = moved - 2.0**45
    fits = [gr.penalized(FORMULA, d, penalty="cv", backend=backend) for d in (moved, near)]
    same_table(*(fit.metrics() for fit in fits))


def test_a_group_that_cannot_be_cut_gets_a_status(backend):
    data = correlated([4, 30, 30, 30, 30]).assign(part=lambda d: (d.index % 3) * (d.g != 0))
    data.loc[data.g == 2, "y"] = np.nan
    data.loc[70, "x1"] = np.inf
    data.loc[data.g == 4, "y"] = 7.0
    for folds in (5, "part"):
        fit = gr.penalized(FORMULA, data, by="g", penalty="cv", folds=folds, backend=backend)
        metrics = fit.metrics()
        assert list(metrics.status) == ["too_few_rows", "ok", "too_few_rows", "non_finite", "ok"]
        assert list(metrics.penalty.isna()) == [True, False, True, True, False]
        assert metrics.cv_rmse[4] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": []}, "penalty"),
        ({"penalty": "best"}, "'cv'"),
        ({"penalty": [1, -1]}, "at least 0"),
        ({"penalty": range(2000)}, "1,000"),
        ({"penalty": "cv", "folds": 1}, "at least 2"),
        ({"penalty": "cv", "folds": "nowhere"}, "nowhere"),
        ({"positive": True, "folds": 3}, "needs `penalty`"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(gr.RegressError, match=message):
        gr.penalized(FORMULA, correlated([9]), **options)


def test_flags_and_job_keys_take_numbers_lists_and_cv(tmp_path):
    correlated([30]).to_parquet(data := tmp_path / "data.parquet")
    lines = {
        "one": ("penalty = 0.1", ["--penalty", "0.1"], {"penalty": 0.1}),
        "two": ("penalty = [1, 0.1]", ["--penalty=1", "--penalty=0.1"], {"penalty": [1, 0.1]}),
        "cv": (
            'penalty = "cv"\nfolds = 3',
            ["--penalty=cv", "--folds=3"],
            {"penalty": "cv", "folds": 3},
        ),
    }
    for name, (keys, flags, options) in lines.items():
        (job := tmp_path / "job.toml").write_text(
            f'[[job]]\nname = "{name}"\ndata = "data.parquet"\nformula = "{FORMULA}"\n{keys}'
        )
        flagged = ["fit", str(data), FORMULA, "-o", str(tmp_path / "flags"), *flags]
        for command, folder in ((["run", str(job)], name), (flagged, "flags")):
            assert CliRunner().invoke(app, command).exit_code == 0
            found = pd.read_parquet(tmp_path / folder / "metrics.parquet")
            same_table(found, gr.penalized(FORMULA, data, **options).metrics())


def test_the_grid_counts_the_repeats_of_a_row():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(6, 5)), columns=[*"abcde"])
    rows = rows.assign(y=rows.a - rows.b, fold=[0, 1, 2] * 2, f=2)
    counted, repeated = (
        gr.penalized("y ~ a + b + c + d + e", data, penalty="cv", folds="fold", **options)
        for data, options in [(rows, {"frequency": "f"}), (pd.concat([rows, rows]), {})]
    )
    same_table(counted.metrics(), repeated.metrics())


def test_cv_is_not_one_of_a_list():
    with pytest.raises(gr.RegressError, match="either 'cv'"):
        gr.penalized("y ~ x", {"x": [1, 2], "y": [1, 2]}, penalty=["cv", 1])
