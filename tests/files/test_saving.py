import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_regress as gr
from gpu_regress.fit import saving

from .format_1 import make as format_1
from .models import MODELS, fit_model
from .test_reading import TABLE


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_gives_the_same_tables(name, panel, tmp_path):
    fit = fit_model(name, panel)
    fit.save(tmp_path)
    loaded, kind = gr.load(tmp_path), MODELS[name][0]
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".parquet"}
    methods = {"coefficients": (), "metrics": ()}
    methods |= (
        {"diagnostics": ()} if kind == "rolling" else {"diagnostics": (panel,), "predict": (panel,)}
    )
    for method, arguments in methods.items():
        tables = (
            getattr(each, method)(*arguments).reset_index(drop=True) for each in (loaded, fit)
        )
        pd.testing.assert_frame_equal(*tables, check_exact=True)
    np.testing.assert_array_equal(*(each._solution.true_factors() for each in (loaded, fit)))


def test_a_fit_of_arrays(tmp_path, backend):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 2)), rng.normal(size=(20, 3))
    fit = gr.lstsq(x, y, intercept=True, names=["a + b", "log(c)"], backend=backend)
    fit.save(tmp_path)
    pd.testing.assert_frame_equal(gr.load(tmp_path).predict(x), fit.predict(x))


@pytest.mark.parametrize("kind", ["Int8", "object", "category", "datetime64[s]", "timedelta64[ns]"])
def test_pandas_keys_keep_their_type(kind, tmp_path):
    data = TABLE.to_pandas()
    data["g"] = (data.g if kind in ("object", "category") else data.x // 3).astype(kind)
    fit = gr.ols("y ~ x", data, by="g")
    fit.save(tmp_path)
    pd.testing.assert_frame_equal(gr.load(tmp_path).metrics(), fit.metrics())


def test_tables_come_back_as_the_same_kind_of_frame(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pl.from_arrow(TABLE)
    for data in (TABLE, frame, frame.cast({"g": pl.Enum(["c", "b", "a"])})):
        fit = gr.ols("y ~ x", data, by="g")
        fit.save(tmp_path)
        loaded = gr.load(tmp_path).metrics()
        assert loaded.equals(fit.metrics()) and loaded.schema == fit.metrics().schema


def test_version_1_still_loads():
    """It is `y ~ center(x) + kind` by g, with HC1 errors, on two copies of a small data set."""
    fit = gr.load(Path(__file__).parent / "model_version_1")
    assert fit.terms == ["Intercept", "center(x)", "kind[T.v]"]
    np.testing.assert_allclose(fit.estimate, [[2.5, 0.8, 10], [1.25, 0.4, 5]])
    np.testing.assert_allclose(fit.std_error[0, 1], 0.18 / 2**0.5 * (8 / 5) ** 0.5)
    rows = fit.predict(pa.table({"g": ["a", "b"], "x": [5, 5], "kind": ["u", "v"]}))
    np.testing.assert_allclose(rows["fitted"], [4.5, 7.25])


@pytest.mark.parametrize("name", format_1.MODELS)
def test_format_1_gives_the_tables_that_it_gave(name, tmp_path):
    folder, data = format_1.HERE / name, pd.read_csv(format_1.HERE / "data.csv")
    gr.load(folder).save(tmp_path)
    expected = json.loads((folder / "tables.json").read_text())
    for fit in map(gr.load, (folder, tmp_path)):
        for method, table in format_1.tables_of(name, fit, data).items():
            found, old = pd.DataFrame(table.to_dict("list")), pd.DataFrame(expected[method])
            found = found[old.columns]  # tables have gained columns since
            pd.testing.assert_frame_equal(found, old, rtol=1e-9, atol=1e-12, obj=method)


def test_a_glm_of_format_1_knows_what_its_dropped_terms_leave_unknown():
    """In group b, z is twice x: neither has a test, and only such rows have a prediction."""
    fit = gr.load(format_1.HERE / "poisson")
    assert fit.anova(type=2).query("g == 'b'").df.tolist() == [0, 0]
    new = {"g": ["b", "b"], "x": [1.5, 1.5], "z": [3.0, 1.0], "w": [1, 1]}
    assert fit.predict(new).status.tolist() == ["ok", "not_estimable"]


def test_format_1_does_not_pass_off_a_solved_factor_as_true():
    dropped, lasso = (gr.load(format_1.HERE / name)._solution for name in ("dropped", "lasso"))
    assert np.isnan(dropped.true_factors()).any(axis=1).tolist() == [False, True, False, True]
    assert np.isnan(lasso.true_factors()).all()


def test_a_damaged_model_of_format_1_is_refused(tmp_path):
    path = shutil.copytree(format_1.HERE / "lasso", tmp_path / "model") / "model_fits.parquet"
    path.write_bytes(path.read_bytes().replace(np.float64(12).tobytes(), np.float64(13).tobytes()))
    with pytest.raises(gr.RegressError, match="is damaged"):
        gr.load(path.parent)


def test_a_model_of_the_first_release_takes_the_rows_that_it_was_fitted_to(tmp_path):
    """It is `y ~ scale(x) + I(dose > 0.1)` with weights, and HAC errors in the order of `month`."""
    rows = pd.DataFrame({"x": [1, 2, 3, 4, 6, 100], "y": [1, 3, 2, 4, 9, 0], "w": [1] * 5 + [0]})
    rows["dose"] = np.float32([0, 0.1, 0, 0.2, 0.1, 0])
    rows["month"] = pd.Categorical(list("abcdef"))
    design = np.c_[np.ones(5), rows.x[:5], rows.dose[:5] > 0]  # its 0.1 was more than 0.1
    expected = design @ np.linalg.lstsq(design, rows.y[:5])[0]
    gr.load(Path(__file__).parent / "model_first_rules").save(tmp_path)
    for table in (gr.load(tmp_path).diagnostics(rows), gr.load(tmp_path).predict(rows)):
        np.testing.assert_allclose(table.fitted[:5], expected)


@pytest.fixture
def saved(tmp_path):
    gr.ols("y ~ log(x)", TABLE, by="g").save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["model.json", "model_fits.parquet", "model_labels.parquet"])
@pytest.mark.parametrize("damage", ["cut", "changed", "deleted"])
def test_a_damaged_model_is_refused(name, damage, saved):
    content = bytearray((saved / name).read_bytes())
    if name == "model.json":
        content[len(content) // 2] ^= 1
    else:  # the last byte of the first column's values
        first = pq.read_metadata(saved / name).row_group(0).column(0)
        content[len(b"PAR1") + first.total_compressed_size - 1] ^= 1
    (saved / name).write_bytes(content[:50] if damage == "cut" else content)
    if damage == "deleted":
        (saved / name).unlink()
    with pytest.raises(gr.RegressError, match=r"is damaged|no saved model"):
        gr.load(saved)


@pytest.mark.parametrize("name", ["fits", "labels", "originals"])
def test_a_file_of_another_model_of_the_same_shape_is_refused(name, tmp_path):
    for folder, last in (("one", 4.0), ("again", 4.0), ("other", 5.0)):
        rows = {"x": [1, 2, 3, 4], "y": [1, 3, 2, last], "kind": [0, last, 0, last]}
        gr.penalized("y ~ x + C(kind)", rows, penalty=0.1).save(tmp_path / folder)
    name = f"model_{name}.parquet"
    assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "again" / name).read_bytes()
    shutil.copy(tmp_path / "other" / name, tmp_path / "one")
    with pytest.raises(gr.RegressError, match=f"{name} has changed"):
        gr.load(tmp_path / "one")


def test_damage_anywhere_in_a_file_is_refused(saved):
    path = saved / "model_fits.parquet"
    content = path.read_bytes()
    for at in range(0, len(content), 7):
        path.write_bytes(content[:at] + bytes([content[at] ^ 2]) + content[at + 1 :])
        with pytest.raises(gr.RegressError, match="is damaged"):
            gr.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "version 3, newer"),
        ('"operation": "log"', '"operation": "load"', "no operation 'load'"),
        ('"intercept": true', '"intercept": false', "terms do not follow"),
    ],
)
def test_a_description_is_checked_whatever_its_checksum(old, new, message, saved):
    description = json.loads((saved / "model.json").read_text().replace(old, new))
    description["checksum"] = saving._checksum(description)
    (saved / "model.json").write_text(json.dumps(description))
    with pytest.raises(gr.RegressError, match=message):
        gr.load(saved)


def test_saving_replaces_only_a_model(tmp_path):
    (tmp_path / "model.json").write_text("mine")
    with pytest.raises(gr.RegressError, match="not written by gpu-regress"):
        gr.ols("y ~ x", TABLE).save(tmp_path)


@pytest.mark.parametrize(
    "kind", ["bins", "bins of dates", "periods", "category of periods", "zoned"]
)
def test_keys_that_arrow_has_no_type_for(kind, tmp_path):
    data = TABLE.to_pandas()
    days = pd.to_datetime(data.x * 20, unit="D")
    data["k"] = {
        "bins": pd.cut(data.x, [0, 2, 10, 20]),
        "bins of dates": pd.cut(days, 2),
        "zoned": days.dt.floor("90D").dt.tz_localize("Asia/Tokyo").astype("category"),
        "periods": days.dt.to_period("M"),
        "category of periods": days.dt.to_period("M").astype("category"),
    }[kind]
    fit = gr.ols("y ~ x", data, by=["k", "g"])
    fit.save(tmp_path)
    loaded = gr.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients())
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))
