"""xarray in and out, against NumPy's fit of each pixel and against the same rows in long form."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.conformance.cases import SMALL, each_example
from tests.helpers import NAN, Textbook, close, refused, same_fit, same_table
from tests.ols.test_memory import peak_bytes

xr = pytest.importorskip("xarray")
KEYS, TIGHT = ["lat", "lon"], {"memory": "100kB"}


def make_cube(n_lat=4, n_lon=5, n_times=30):
    rng, dims = np.random.default_rng(0), ("time", *KEYS)
    sst, wind = rng.normal(size=(2, n_times, n_lat, n_lon))
    sst[rng.random(sst.shape) < 0.1] = NAN
    sst[:, 1, 2] = NAN
    coords = {
        "time": pd.date_range("2001-01-01", periods=n_times, freq="MS"),
        "lat": ("lat", np.linspace(60, -60, n_lat, dtype=np.float32), {"units": "degrees_north"}),
        "lon": np.roll(np.arange(n_lon) * 10, 2),
        "season": ("time", np.array(["winter", "spring", "summer"])[np.arange(n_times) % 3]),
        "depth": (KEYS, rng.uniform(1, 9, (n_lat, n_lon))),
    }
    variables = {
        "sst": (dims, sst + np.arange(n_times)[:, None, None] / 10),
        "wind": (dims[::-1], wind.T),
        "enso": ("time", rng.normal(size=n_times)),
        "w": ("time", rng.uniform(1, 2, n_times)),
        "rain": (("lon", "time"), rng.normal(size=(n_lon, n_times))),
    }
    return xr.Dataset(variables, coords)


@pytest.fixture(scope="module")
def cube():
    return make_cube()


def long_form(cube):
    return cube.to_dataframe(["time", *KEYS]).reset_index()


def same_rows(dataset, table, rows):
    """A Dataset of per-row results, and the table for the long form's rows."""
    found = dataset.to_dataframe(list(dataset.fitted.dims)).reset_index()
    keys = ["time", *KEYS, *["response"] * ("response" in table)]
    table = table.assign(time=rows.time[table.index])
    same_table(*(t.sort_values(keys)[list(table)] for t in (found, table)))


def test_each_pixel_gets_its_own_fit_in_its_own_place(backend, cube):
    found = gr.ols("sst ~ enso + wind", cube, along="time", backend=backend).to_xarray()
    assert list(found) == ["estimate", "std_error", "p_value", "n_obs", "r_squared", "status"]
    assert found.estimate.dims == ("lat", "lon", "term") and found.status.dims == ("lat", "lon")
    for name in (*KEYS, "depth"):
        xr.testing.assert_identical(found[name], cube[name])
    assert (found.status[1, 2], found.n_obs[1, 2]) == ("too_few_rows", 0)
    assert found.estimate[1, 2].isnull().all() and (found.status == "ok").sum() == 19
    for at in [(0, 0), (1, 3), (3, 4)]:
        book = Textbook("sst ~ enso + wind", cube.isel(lat=at[0], lon=at[1]).to_dataframe())
        assert found.term.values.tolist() == book.terms
        for name in ("estimate", "std_error", "p_value"):
            close(found[name][at], book.coefficients()[name])
        close([found.n_obs[at], found.r_squared[at]], [book.n, book.metrics()["r_squared"]])


def test_dates_count_in_days(cube):
    slopes = gr.ols("sst ~ time", cube.sst, along="time").to_xarray().estimate.sel(term="time")
    days = cube.sst.assign_coords(time=(cube.time - cube.time[0]) / np.timedelta64(1, "D"))
    close(slopes, days.polyfit("time", 1).polyfit_coefficients[0])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("sst ~ time + season", {"weights": "w", "cov": "HAC", "lags": 2}),
        ("I(sst - wind) ~ scale(enso)", {"cov": "HC1"}),
        ("center(sst) ~ enso", {}),
        ("sst ~ poly(enso, 2) + harmonic(time, 365.25) + winsor(w, 0.1)", {}),
        ("sst ~ rain + I(enso * lat) + C(wind > 0)", {"weights": "depth"}),
        ("sst + wind ~ enso", {}),
        ("sst ~ enso", {"absorb": "season"}),
        ("sst ~ enso", {"by": "season"}),
    ],
)
def test_variables_broadcast_by_name(backend, cube, formula, options):
    rows, by = long_form(cube), [*KEYS, *filter(None, [options.get("by")])]
    expected = gr.ols(formula, rows, **options | {"by": by, "backend": backend})
    for more in ({}, TIGHT):
        fit = gr.ols(formula, cube, along="time", backend=backend, **options, **more)
        same_fit(fit, expected)
    same_rows(fit.predict(), expected.predict(), rows)
    same_rows(found := fit.diagnostics(), expected.diagnostics(), rows)
    assert found.residual.dims[:3] == cube.sst.dims
    xr.testing.assert_allclose(fit.residuals, found.residual)
    xr.testing.assert_allclose(fit.fitted, found.fitted)


@each_example
def test_every_model_takes_a_cube(case):
    rows = SMALL[SMALL.g == "sound 2"].sort_values("t")[:148].drop(columns="g")
    rows = rows.assign(g=np.arange(148) % 2, t=np.arange(148) // 2)
    cube = rows.set_index(["t", "g"]).to_xarray()
    fit, expected = case.fit(cube, by=None, along="t"), case.fit(rows.sort_values(["g", "t"]))
    same_fit(fit, expected)
    dataset = fit.to_xarray()
    close(dataset.estimate.values.reshape(fit.estimate.shape), fit.estimate)
    xr.testing.assert_identical(dataset, expected.to_xarray())
    if "diagnostics" in case.methods:
        found = fit.diagnostics().residual
        close(found.transpose("g", ...).values.ravel(), expected.diagnostics().residual)
        close(fit.residuals, found)


@pytest.mark.parametrize("formula", ["sst ~ enso", "sst ~ wind + C(depth * enso > 5)"])
def test_layout_chunks_and_blocks_change_nothing(formula):
    pytest.importorskip("dask")
    cube = make_cube(9, 40)
    expected = gr.ols(formula, cube, along="time", backend="cpu")
    for other in (cube.transpose("lat", "time", "lon"), cube.chunk(time=7, lat=2, lon=17)):
        fit = gr.ols(formula, other, along="time", **TIGHT)
        xr.testing.assert_allclose(fit.to_xarray(), expected.to_xarray(), rtol=1e-11, atol=1e-13)
        xr.testing.assert_allclose(fit.residuals, expected.residuals.transpose(*other.sst.dims))


def test_a_lazy_cube_is_read_chunk_by_chunk():
    dask, read = pytest.importorskip("dask"), []
    values = np.random.default_rng(0).normal(size=(500, 40, 50))

    def reading(block):
        read.append(block.shape)
        return block.copy()

    lazy = xr.DataArray(values, dims=("t", "y", "x"), name="v").chunk(y=5, x=10)
    lazy = lazy.copy(data=lazy.data.map_blocks(reading, meta=values[:0]))
    with dask.config.set(scheduler="synchronous"):
        peak = peak_bytes(lambda: gr.ols("v ~ t", lazy, along="t", memory="2MB", backend="cpu"))
    assert read == [(500, 5, 10)] * 80 and peak < values.nbytes / 2


@pytest.mark.parametrize("formula", ["v ~ t + sin(t)", "v ~ u"])
def test_no_long_form_is_made(formula):
    values = np.random.default_rng(0).normal(size=(2, 1000, 30, 40))
    cube = xr.Dataset({"v": (("t", "y", "x"), values[0]), "u": (("t", "y", "x"), values[1])})
    peak = peak_bytes(lambda: gr.ols(formula, cube, along="t", memory="4MB", backend="cpu"))
    assert peak < cube.v.nbytes / 3


def test_predicting_new_times_everywhere_or_at_some_points(cube):
    fit = gr.ols("sst ~ enso", cube, along="time")
    estimate = fit.to_xarray().estimate
    new = xr.Dataset({"enso": ("lead", [0.0, 2.0])})
    found = fit.predict(new, keep="enso")
    expected = estimate[..., 0] + new.enso * estimate[..., 1]
    xr.testing.assert_allclose(found.fitted, expected.transpose("lead", ...))
    assert found.status[0, 1, 2] == "not_estimable" and found.enso.dims == ("lead",)
    stations = new.assign(lat=("lead", [60, 0]), lon=("lead", [0, 0]))
    assert fit.predict(stations).status.values.tolist() == ["ok", "unseen_group"]
    assert gr.ols("sst ~ 1", cube, along="time").predict(cube).fitted.dims == cube.sst.dims
    one = cube.isel(lat=2)
    xr.testing.assert_allclose(fit.diagnostics(one), fit.diagnostics().isel(lat=2))
    assert isinstance(fit.predict({"enso": [1.0], "lat": [60], "lon": [0]}), pd.DataFrame)


def test_windows_run_along_the_dimension(cube):
    backwards = cube.isel(time=slice(None, None, -1))
    fit = gr.rolling("wind ~ enso", backwards, along="time", window=6, **TIGHT)
    found = fit.to_xarray()
    assert found.estimate.dims == ("lon", "lat", "time", "term")
    xr.testing.assert_equal(found.time, backwards.time.drop_vars("depth", errors="ignore"))
    last = cube.isel(lat=3, lon=1, time=slice(-6, None))
    close(found.estimate[1, 3, 0], np.polyfit(last.enso, last.wind, 1)[::-1])
    assert fit.diagnostics().forecast.dims == cube.wind.dims


def test_so_do_lags(cube):
    rows, formula = long_form(cube), "sst ~ lag(sst) + C(lag(season)) + diff(enso)"
    fit = gr.ols(formula, cube, along="time", step="1mo", **TIGHT)
    expected = gr.ols(formula, rows, by=KEYS, order="time", step="1mo")
    same_fit(fit, expected)
    same_rows(fit.predict(), expected.predict(), rows)


def test_the_types_of_pandas_keep_their_meaning(cube):
    seasons = pd.Categorical(cube.season.values, ["winter", "spring", "summer"])
    typed = cube.assign_coords(
        time=cube.indexes["time"].to_period("M"),
        season=("time", seasons),
        lat=pd.interval_range(8, 12),
    )
    fit = gr.ols("sst ~ lag(sst) + season", typed, along="time")
    formula = 'sst ~ lag(sst) + C(season, contr.treatment("winter"))'
    expected = gr.ols(formula, cube, along="time", step="1mo").to_xarray()
    close(fit.to_xarray().estimate, expected.estimate)
    assert fit.to_xarray().lat.equals(typed.lat) and fit.residuals.time.equals(typed.time)


def test_several_dimensions_may_be_pooled_and_any_may_lack_labels(cube):
    rows = long_form(cube)
    same_fit(
        gr.ols("sst ~ wind", cube, along=["time", "lon"]), gr.ols("sst ~ wind", rows, by="lat")
    )
    same_fit(gr.ols("sst ~ wind", cube, by=KEYS), gr.ols("sst ~ wind", rows, by=KEYS))
    single = gr.ols("enso ~ w", cube, along="time")
    assert single.to_xarray().estimate.dims == ("term",) and single.residuals.dims == ("time",)
    expected = gr.ols("sst ~ enso", cube, along="time").to_xarray().estimate
    for other in (cube.drop_vars(KEYS), cube.stack(cell=KEYS), cube.assign_coords(lat=[*"dbca"])):
        fit = gr.ols("sst ~ enso", other, along="time")
        close(fit.to_xarray().estimate.values.reshape(expected.shape), expected)
        assert fit.predict().fitted.dims == other.sst.dims


def test_a_saved_fit_keeps_the_order(cube, tmp_path):
    fit = gr.ols("sst ~ enso", cube, along="time")
    fit.save(tmp_path / "model")
    loaded = gr.load(tmp_path / "model")
    xr.testing.assert_equal(loaded.to_xarray(), fit.to_xarray().drop_vars("depth"))
    xr.testing.assert_identical(loaded.diagnostics(cube), fit.diagnostics())
    xr.testing.assert_identical(pickle.loads(pickle.dumps(fit)).to_xarray(), fit.to_xarray())
    with refused("not the rows"):
        loaded.diagnostics(cube.assign(sst=cube.wind))


def test_a_cube_that_has_changed_is_noticed():
    for name, values in {
        "sst": lambda cube: cube.sst + cube.enso,
        "lon": lambda _: range(5),
    }.items():
        cube = make_cube()
        fit = gr.ols("sst ~ enso", cube, along="time")
        cube[name] = values(cube)
        with refused("has changed"):
            _ = fit.residuals


def test_questions_and_pictures_read_the_cube(cube, tmp_path):
    formula, rows = "sst ~ season + enso", long_form(cube)
    fit, expected = gr.ols(formula, cube, along="time"), gr.ols(formula, rows, by=KEYS)
    same_table(fit.means("season"), expected.means("season"))
    same_table(fit.score(cube), expected.score(rows))
    same_table(fit.lack_of_fit(), expected.lack_of_fit())
    assert fit.summary((60, 0)) == expected.summary((60, 0))
    pytest.importorskip("matplotlib")
    assert fit.plot("scatter", key=(60, 0), x="enso").axes


@pytest.mark.parametrize("formula", ["sst ~ enso", "sst ~ wind"])
@pytest.mark.parametrize(
    ("key", "dtype", "code"), [("_FillValue", "i2", -32768), ("missing_value", "f4", 1e20)]
)
def test_a_code_that_the_attributes_call_missing_is_missing(cube, formula, key, dtype, code):
    plain = cube.assign(sst=(100 * cube.sst).round())
    packed = plain.assign(sst=plain.sst.fillna(code).astype(dtype).assign_attrs({key: code}))
    found, expected = (gr.ols(formula, each, along="time", **TIGHT) for each in (packed, plain))
    same_table(found.coefficients(), expected.coefficients())
    close(found.residuals, expected.residuals)


@pytest.mark.parametrize(("calendar", "year"), [("noleap", 365), ("360_day", 360)])
def test_a_models_calendar_counts_its_own_days(cube, calendar, year, tmp_path):
    pytest.importorskip("cftime")
    time = xr.date_range("1970-02-20", periods=30, freq="17D", calendar=calendar, use_cftime=True)
    dated, counted = (
        cube.assign_coords(time=t) for t in (time, 50 - (year == 360) + 17 * np.arange(30))
    )
    formula = f"sst ~ time + harmonic(time, {year})"
    fit, expected = (gr.ols(formula, each, along="time") for each in (dated, counted))
    same_table(fit.coefficients(), expected.coefficients())
    fit.save(tmp_path / "fit")
    for each in (fit, gr.load(tmp_path / "fit")):
        found = each.predict(dated.time[-2:]).fitted
        close(found, expected.predict(counted.time[-2:]).fitted)
        assert found.indexes["time"].equals(time[-2:])
        with refused(f"convert_calendar.'{calendar}'"):
            each.predict(cube)
    windows = [gr.rolling("sst ~ enso", each, along="time", window=9) for each in (dated, counted)]
    close(*(each.to_xarray().estimate for each in windows))
    assert windows[0].residuals.indexes["time"].equals(time)
    some = gr.rolling("sst ~ enso", dated, along="time", span=200, every=100).to_xarray()
    assert 1 < some.sizes["time"] < 30 and some.indexes["time"].isin(time).all()
    with refused("give `step`"):
        gr.ols("sst ~ lag(enso)", dated, along="time")
    with refused("convert_calendar.'standard'"):
        gr.ols(formula, cube, along="time").predict(dated)
    maps = gr.ols("sst ~ wind", dated, along=KEYS)
    close(maps.predict(dated.isel(time=[7, 3])).fitted, maps.predict().fitted.isel(time=[7, 3]))
    assert maps.to_xarray().indexes["time"].equals(time)


@pytest.mark.parametrize(
    ("change", "dim"),
    [(lambda cube: cube.stack(cell=KEYS), "cell"), (lambda cube: cube.drop_vars(KEYS), "lon")],
)
def test_points_with_no_labels_are_not_mistaken_for_others(cube, change, dim):
    data = change(cube)
    fit = gr.ols("sst ~ enso", data, along="time")
    close(fit.predict(data.isel(time=[3])).fitted, fit.predict().fitted.isel(time=[3]))
    for others in (slice(2, None), slice(None, None, -1)):
        with refused("matched by position"):
            fit.predict(data.isel({dim: others}))


def test_newey_west_follows_the_times_in_any_order(cube):
    shuffled = cube.isel(time=np.random.default_rng(0).permutation(30))
    fits = (gr.ols("sst ~ enso", c, along="time", cov="HAC", lags=2) for c in (cube, shuffled))
    same_table(*(fit.coefficients() for fit in fits))


def test_any_fit_has_a_dataset():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(30, 3)), columns=["x", "z", "y"])
    rows = rows.assign(term=[*"ba", None] * 10, year=[2, 1, 1] * 10)
    fit = gr.ols("z + y ~ x", rows, by=["term", "year"])
    found = fit.to_xarray()
    assert dict(found.estimate.sizes) == {"term": 3, "year": 2, "response": 2, "term_": 2}
    close(found.estimate.sel(term="b", year=2, response="y"), fit.estimate[3])
    assert found.status.sel(term="b", year=1).values.tolist() == ["too_few_rows"] * 2
    with refused("no ties"):
        gr.rolling("y ~ x", rows, window=5).to_xarray()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"along": "tiem"}, "no dimension 'tiem'. Did you mean 'time'"),
        (None, {"along": "season"}, "no dimension 'season'"),
        (None, {"along": None}, "'time', 'lat', 'lon'.*`along`"),
        (None, {"along": 0}, "`along`"),
        (None, {"by": "time"}, "both"),
        (None, {"formula": "sst ~ winnd"}, "no variable 'winnd'"),
        (None, {"formula": "depth ~ lat"}, "None of the model's variables"),
        (None, {"weights": "wind"}, r"negative.*the cell isel\(lat=0, lon=0, time=\d"),
        (lambda cube: cube.sst.rename(None), {}, "no name"),
        (lambda cube: cube.assign_coords(lat=[1, 1, 2, 3]), {}, "repeated.*drop_vars"),
        (lambda cube: cube.isel(lat=[]), {}, "no rows"),
        (lambda cube: cube.isel(time=[]), {}, "no rows"),
        (long_form, {}, "xarray.*`by`"),
    ],
)
def test_mistakes(cube, change, options, message):
    data = change(cube) if change else cube
    with refused(message):
        gr.ols(data=data, **{"formula": "sst ~ time", "along": "time"} | options)
