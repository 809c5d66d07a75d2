"""Results in the shape of `y`, weights for each response, and responses in blocks."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.conformance.cases import SMALL, each_example
from tests.helpers import NAN, close, panel, refused, same_fit, same_table, with_holes
from tests.ols.test_memory import peak_bytes

SHAPES = {"matrix": (40,), "stack": (3, 14), "ragged": (40,)}


def problem(kind, k=5):
    rng, rows = np.random.default_rng(0), SHAPES[kind]
    given = {"X": rng.normal(size=(*rows, 2)), "y": rng.normal(size=(*rows, k))}
    given["y"][rng.random((*rows, k)) < 0.05] = NAN
    if kind == "ragged":
        given["groups"] = np.array([*"cab"])[np.arange(40) % 3]
    return given, rng.uniform(0.5, 2, (*rows, k)) * (rng.random((*rows, k)) > 0.05)


@pytest.mark.parametrize("intercept", [True, False])
def test_residuals_have_the_shape_of_y(backend, intercept):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4, 5000, 2)), rng.normal(size=(4, 5000, 3))
    design = np.dstack([np.ones((4, 5000, int(intercept))), x])
    fitted = design @ (np.linalg.pinv(design) @ y)
    for at in (..., (..., 0), 0, (0, ..., 0), (0, ..., slice(1))):
        fit = gr.lstsq(
            x if y[at].shape[0] == 4 else x[0], y[at], intercept=intercept, backend=backend
        )
        close(fit.fitted, fitted[at])
        close(fit.residuals, (y - fitted)[at])
    assert not fit.residuals.flags.writeable


@pytest.mark.parametrize("formula", ["y ~ x + c + I(2 * x)", "y + y2 ~ 0 + c + big", "y ~ 0 + z"])
def test_they_are_the_columns_of_diagnostics(backend, formula, tmp_path):
    data = with_holes(panel([31, 24, 1, 40]), ["y", "x", "w"])
    data = data.assign(big=1e12 + data.z, c=data.c.mask((data.g == 1) & (data.c == "a"), "b"))
    data.loc[data.index[data.g == 3][:3], "y"] = np.inf
    data.to_parquet(tmp_path / "data.parquet")
    for source in (data, tmp_path / "data.parquet"):
        fit = gr.ols(formula, source, by="g", weights="w", backend=backend)
        table, shape = fit.diagnostics(), (96, 2) if "y2" in formula else (96,)
        close(fit.fitted, table.fitted.to_numpy().reshape(shape))
        close(fit.residuals, table.residual.to_numpy().reshape(shape))


@each_example
def test_every_model_has_them_with_its_diagnostics(case):
    fit = case.fit(SMALL)
    if "diagnostics" not in case.methods:
        with refused("not offered"):
            _ = fit.residuals
        return
    close(fit.residuals.ravel(), fit.diagnostics().residual)
    close(fit.fitted.ravel(), fit.diagnostics().fitted)


@pytest.mark.parametrize(("name", "value"), [("X", 0.5), ("y", 0.5), ("y", NAN), ("groups", "d")])
def test_input_that_has_changed_is_noticed(name, value):
    given, _ = problem("ragged")
    fit = gr.lstsq(**given)
    given[name][7] = value
    with refused("has changed"):
        _ = fit.residuals


def test_a_loaded_fit_says_what_to_do(tmp_path):
    gr.ols("y ~ x", panel()).save(tmp_path / "model")
    with refused(r"diagnostics\(\)"):
        _ = gr.load(tmp_path / "model").fitted


@pytest.mark.parametrize("options", [{}, {"memory": "100kB", "cov": "HC3"}])
@pytest.mark.parametrize("kind", SHAPES)
def test_each_response_may_have_its_own_weights(backend, kind, options):
    given, weights = problem(kind, k=13)
    options = options | {"intercept": True, "backend": backend}
    fit = gr.lstsq(**given, weights=weights, **options)
    new = {"new": given["X"], "groups": given.get("groups")}
    tables = fit.coefficients(), fit.diagnostics(), fit.predict(**new, weights=weights)
    for at in (0, 7, 12):
        own = weights[..., at]
        alone = gr.lstsq(**given | {"y": given["y"][..., at]}, weights=own, **options)
        expected = alone.coefficients(), alone.diagnostics(), alone.predict(**new, weights=own)
        for table, wanted in zip(tables, expected, strict=True):
            same_table(table[table.response == at][list(wanted)], wanted)
        close(fit.residuals[..., at], alone.residuals)


def test_such_weights_serve_the_other_questions():
    given, weights = problem("matrix")
    given["X"] = given["X"].round()
    fit = gr.lstsq(**given, weights=weights)
    alone = gr.lstsq(given["X"], given["y"][:, 3], weights=weights[:, 3])
    tables = [
        (fit.lack_of_fit(), alone.lack_of_fit()),
        (
            fit.score(given["X"], y=given["y"], weights=weights),
            alone.score(given["X"], y=given["y"][:, 3], weights=weights[:, 3]),
        ),
    ]
    for table, wanted in tables:
        same_table(table[table.response == 3][list(wanted)], wanted)
    pytest.importorskip("matplotlib")
    assert fit.plot("residuals", response=3).axes


def test_such_weights_are_checked():
    given, weights = problem("stack")
    with refused(r"shape \(3, 14, 4\).*`y`, \(3, 14, 5\)"):
        gr.lstsq(**given, weights=weights[..., :4])
    with refused("for 4 responses, but there are 5"):
        gr.lstsq(**given, weights=weights).predict(given["X"], weights=weights[..., :4])
    weights[2, 3, 4] = -1
    with refused(r"weights\[2, 3, 4\]"):
        gr.lstsq(**given, weights=weights)


def test_arrays_stay_on_their_card(card):
    import cupy

    given, weights = problem("stack")
    for own in (None, weights):
        on_card = {name: cupy.asarray(each) for name, each in given.items()}
        residuals = gr.lstsq(**on_card, weights=own).residuals
        assert isinstance(residuals, cupy.ndarray)
        close(residuals.get(), gr.lstsq(**given, weights=own, backend="cpu").residuals)


@pytest.mark.parametrize("kind", SHAPES)
def test_blocks_of_responses_change_nothing(backend, kind):
    given, _ = problem(kind, k=90)
    if kind == "matrix":
        given["y"] = pd.DataFrame(given["y"]).add_prefix("gene")
    fit, whole = (gr.lstsq(**given, memory=cap, backend=backend) for cap in ("100kB", None))
    same_fit(fit, whole)
    same_table(fit.diagnostics(), whole.diagnostics())
    same_table(fit.predict(), whole.predict())
    close(fit.residuals, whole.residuals)


@pytest.mark.parametrize("options", [{}, {"groups": np.arange(2000) % 2}, {"weights": "y"}])
def test_memory_bounds_a_matrix_of_responses(options):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 1)), rng.integers(0, 9, (2000, 3000), np.int8)
    options = {"weights": y} if "weights" in options else options
    assert peak_bytes(lambda: gr.lstsq(x, y, memory="4MB", backend="cpu", **options)) < 4e6


@pytest.mark.parametrize("library", ["pandas", "apart", "polars", "pyarrow", "dict"])
@pytest.mark.parametrize("types", [["f8"], ["f4"], ["i1", "f8"], ["f4", "f8"]])
def test_a_wide_frame_equals_its_columns_alone(library, types, tmp_path):
    data, rng = panel(), np.random.default_rng(1)
    genes = {f"gene {at}": 9 * rng.normal(size=len(data)) for at in range(70)}
    genes["gene 2"], genes["gene 3"][::7] = data.x / 3, NAN if "i1" not in types else 0
    genes = {n: each.astype(types[at % len(types)]) for at, (n, each) in enumerate(genes.items())}
    data, names = pd.concat([data, pd.DataFrame(genes)], axis=1), list(genes)[::-1]
    if library in ("polars", "pyarrow"):
        module = pytest.importorskip(library)
        given = module.from_pandas(data) if library == "polars" else module.table(data)
    else:
        arrays = {name: data[name].to_numpy().copy() for name in data}
        given = {"pandas": data, "dict": arrays, "apart": pd.DataFrame(arrays, copy=False)}[library]
    fit = gr.ols("~ x + c", given, responses=names, by="g", weights="w")
    few = gr.ols("~ x + c", data, responses=names[-5:], by="g", weights="w")
    close(fit.estimate.reshape(4, 70, -1)[:, -5:], few.estimate.reshape(4, 5, -1))
    assert fit.status.reshape(4, 70)[:, -5:].ravel().tolist() == few.status.tolist()
    assert fit.keys[69][1] == "gene 0"
    close(fit.residuals[:, -5:], few.residuals)
    fit.save(tmp_path / "model")
    close(gr.load(tmp_path / "model").diagnostics(data)["hat"][65:70], few.diagnostics().hat[:5])


def test_mistakes_in_a_wide_frame_name_the_column():
    data = pd.DataFrame(np.ones((5, 80))).add_prefix("c").assign(text="a")
    with refused("'c99'"):
        gr.ols("~ c0", data, responses=[*data.columns[1:80], "c99"])
    with refused("'text' holds text"):
        gr.ols("~ c0", data, responses=data.columns[1:])


def test_weights_whose_columns_are_in_another_order_are_refused():
    y = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (9, 2)), columns=["a", "b"])
    with refused("another order"):
        gr.lstsq(np.ones((9, 1)), y, weights=y[["b", "a"]])


@pytest.mark.parametrize("kind", ["float", "text", "category", "polars"])
def test_scattered_groups_are_fitted_a_few_at_a_time(backend, kind):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(1500, 2)), *rng.uniform(1, 2, (2, 1500, 2))
    groups = rng.choice([NAN, 0.0, -0.0, *range(1, 20)], 1500)
    if kind != "float":
        groups = pd.Series(groups).map("g{}".format, na_action="ignore")
        groups = groups.astype("category") if kind == "category" else groups
    if kind == "polars":
        polars = pytest.importorskip("polars")
        groups = polars.from_pandas(groups).cast(polars.Categorical)
    options = {"groups": groups, "weights": weights, "cluster": rng.integers(0, 9, 1500)}
    whole, parts = (gr.lstsq(x, y, **options, memory=m, backend=backend) for m in (None, "100kB"))
    same_fit(parts, whole)
    close(parts.residuals, whole.residuals)
    with refused("row 1234"):
        gr.lstsq(x, y, groups=groups, weights=1 - 2 * (np.arange(1500) == 1234), memory="100kB")


def test_memory_bounds_scattered_groups():
    rows = np.random.default_rng(0).integers(0, 100, (1_000_000, 5), np.int8)

    def fit():
        return gr.lstsq(rows[:, :3], rows[:, 3], groups=rows[:, 4], memory="8MB", backend="cpu")

    assert peak_bytes(fit) < 8e6


@pytest.mark.parametrize("order", ["C", "F"])
def test_threads_find_the_same_gaps_in_many_responses(order):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(203, 2)), np.asarray(rng.normal(size=(203, 8000)), order=order)
    y[np.arange(7500, 8000) % 203, np.arange(7500, 8000)] = y[:, :40] = y[5:9, 40:90] = NAN
    fit = gr.lstsq(x, y, threads=3, backend="cpu")
    usable = ~np.isnan(y[:, 40:])
    grams, products = np.einsum("ik,ip,iq->kpq", usable, x, x), np.nan_to_num(y[:, 40:]).T @ x
    close(fit.estimate[40:], np.linalg.solve(grams, products[..., None])[..., 0])
    assert set(fit.status[:40]) == {"too_few_rows"}
