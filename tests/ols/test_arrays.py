"""`lstsq`: stacked, ragged and single designs."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import NAN, close, each_covariance, panel, refused, same_fit, same_table


@pytest.fixture
def stack():
    rng = np.random.default_rng(0)
    return rng.normal(size=(11, 9, 2)), rng.normal(size=(11, 9))


def test_a_stack_agrees_with_numpy(backend, stack):
    fit = gr.lstsq(*stack, backend=backend)
    close(fit.estimate, [np.linalg.lstsq(x, y)[0] for x, y in zip(*stack, strict=True)])
    assert isinstance(fit.estimate, np.ndarray)
    assert (fit.terms, fit.keys.name, list(fit.keys)) == (["x0", "x1"], "group", list(range(11)))


@each_covariance
def test_stacked_and_ragged_arrays_equal_the_formula(backend, options):
    data = panel([20, 20, 20]).sort_values(["t", "g"]).rename(columns={"g": "group"})
    data.loc[data.index[::9], "x"] = NAN
    expected = gr.ols("y ~ x + z", data, by="group", weights="w", backend=backend, **options)
    common = {"intercept": True, "names": ["x", "z"], "backend": backend}
    common |= {name: options[name] for name in ("cov", "lags") if name in options}
    arrays = {"X": data[["x", "z"]], "y": data.y, "weights": data.w}
    arrays |= {"cluster": data.firm} if "cluster" in options else {}
    ragged = gr.lstsq(**arrays, groups=data.group, **common)
    same_fit(ragged, expected)
    same_table(ragged.diagnostics(), expected.diagnostics())
    stacks = {
        name: values.to_numpy().reshape(20, 3, *values.shape[1:]).swapaxes(0, 1)
        for name, values in arrays.items()
    }
    stacked = gr.lstsq(**stacks, **common)
    same_fit(stacked, expected)
    same_table(stacked.predict(), expected.predict().sort_values("group", kind="stable"))


@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int16),
        lambda a: np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(a.shape),
        np.ma.array,
        np.ndarray.tolist,
    ],
)
def test_storage_changes_nothing(backend, stack, store):
    x, y = (np.round(array * 10) for array in stack)
    expected = gr.lstsq(x, y, backend=backend).estimate
    close(gr.lstsq(store(x), store(y), backend=backend).estimate, expected)
    rows = store(x.reshape(-1, 2)[::-1].copy()), store(y.ravel()[::-1].copy())
    close(gr.lstsq(*rows, groups=np.arange(99)[::-1] // 9, backend=backend).estimate, expected)


def test_masked_values_are_missing(backend, stack):
    x, y = stack
    masked = gr.lstsq(np.ma.masked_greater(x, 1.5), y, backend=backend)
    same_fit(masked, gr.lstsq(np.where(x > 1.5, NAN, x), y, backend=backend))


def test_ragged_labels_of_any_type(backend):
    labels = ["c", "a", "b", None, None, "a"]
    fit = gr.lstsq(np.ones((6, 1)), [1, 2, 3, 4, 6, 4], groups=labels, backend=backend)
    close(fit.estimate[:, 0], [3, 3, 1, 5])
    assert list(fit.keys[:3]) == ["a", "b", "c"] and pd.isna(fit.keys[3])


def test_one_design_with_many_responses(backend, stack):
    x, y = stack[0][0], stack[1].T
    fit = gr.lstsq(x, y, backend=backend)
    close(fit.estimate, np.linalg.lstsq(x, y)[0].T)
    assert list(fit.metrics().response) == list(range(11))
    close(fit.predict(x[:2]).fitted, (x[:2] @ fit.estimate.T).ravel())
    assert gr.lstsq(x, y[:, :1], backend=backend).keys.name == "response"


def test_groups_and_responses_together(backend, stack):
    x, y = stack
    both = np.stack([y, 2 * y], axis=2)
    alone = gr.lstsq(x, y, backend=backend).estimate
    expected = np.stack([alone, 2 * alone], axis=1).reshape(-1, 2)
    close(gr.lstsq(x, both, backend=backend).estimate, expected)
    rows = x.swapaxes(0, 1).reshape(-1, 2), both.swapaxes(0, 1).reshape(-1, 2)
    close(gr.lstsq(*rows, groups=np.arange(99) % 11, backend=backend).estimate, expected)


def test_predicting_from_arrays(backend, stack):
    x, y = stack
    fit = gr.lstsq(x, y, intercept=True, backend=backend)
    fitted = fit.estimate[:, :1] + np.einsum("gnp,gp->gn", x, fit.estimate[:, 1:])
    close(fit.predict(x[:, :3]).fitted, fitted[:, :3].ravel())
    close(fit.predict(x[4, :2], groups=[4, 99]).fitted, [fitted[4, 0], NAN])
    with refused("3 columns"):
        fit.predict(np.ones((11, 2, 3)))
    with refused("group"):
        fit.predict(x[0])


def test_no_regressors_or_more_than_rows(backend, stack):
    x, y = stack
    close(gr.lstsq(x[..., :0], y, intercept=True, backend=backend).estimate[:, 0], y.mean(axis=1))
    short = gr.lstsq(x[:, :1], y[:, :1], backend=backend)
    close(short.estimate, np.column_stack([y[:, 0] / x[:, 0, 0], [NAN] * 11]))
    assert set(gr.lstsq(x, y, min_obs=10, backend=backend).status) == {"too_few_rows"}


@pytest.mark.parametrize("names", [["y", "group"], ["weights", "a b"], ["1", "x ~ z"]])
def test_names_are_only_labels(stack, names):
    fit = gr.lstsq(*stack, names=names, weights=np.ones((11, 9)))
    assert fit.terms == names
    close(fit.estimate, gr.lstsq(*stack).estimate)
    same_table(
        *(
            t.iloc[:, 1:]
            for t in (fit.predict(stack[0], weights=np.ones((11, 9))), gr.lstsq(*stack).predict())
        )
    )
    assert "group" in fit.coefficients(wide=True) and fit.keys.name.startswith("group")


def test_pandas_inputs_give_their_names():
    data = panel().rename(columns={"z": "y", "y": "x0"})
    x, y = data[["x", "y"]], data[["x0", "y2"]]
    fit = gr.lstsq(x, y, groups=data.g.rename("group"), intercept=True)
    expected = gr.ols("x0 + y2 ~ x + y", data.assign(group=data.g), by="group")
    same_fit(fit, expected)
    same_table(fit.diagnostics(), expected.diagnostics())
    assert "y2" in fit.summary((0, "y2"))
    same_table(fit.predict(x.assign(group=data.g)), expected.predict())
    assert gr.lstsq(x, y[["y2"]]).keys.tolist() == ["y2"]
    assert "y2 ~ 0 + x + y" in gr.lstsq(x, data.y2).summary()
    assert gr.lstsq(x, data.y2, names=["a", "b"]).terms == ["a", "b"]
    unnamed = gr.lstsq(pd.DataFrame(x.to_numpy()), pd.DataFrame(y.to_numpy()))
    assert (unnamed.terms, unnamed.keys.tolist()) == (["x0", "x1"], [0, 1])


@pytest.mark.parametrize("name", ["y", "groups", "weights", "cluster"])
def test_pandas_inputs_must_share_their_index(name):
    data = panel()
    given = {"y": data.y, "groups": data.g, "weights": data.w, "cluster": data.firm}
    with refused(f"`{name}` have different indexes"):
        gr.lstsq(data[["x"]], **given | {name: given[name][::-1]})
    by_position = gr.lstsq(data[["x"]], **given | {name: given[name].to_numpy()})
    same_fit(by_position, gr.lstsq(data[["x"]], **given))


@pytest.mark.parametrize("moved", ["X", "y", "groups", "weights", "cluster", "X y", "y groups"])
def test_some_arrays_may_be_on_a_card(card, moved):
    import cupy

    data = panel()
    columns = {"X": ["x", "z"], "y": "y", "groups": "g", "weights": "w", "cluster": "firm"}
    host = {name: data[column].to_numpy() for name, column in columns.items()}
    mixed = host | {name: cupy.asarray(host[name]) for name in moved.split()}
    fit, expected = gr.lstsq(**mixed), gr.lstsq(**host, backend="cpu")
    same_fit(fit, expected)
    same_table(fit.diagnostics(), expected.diagnostics())
    new = {name: mixed[name] for name in ("groups", "weights")}
    for model in (fit, expected):
        same_table(model.predict(mixed["X"], **new), expected.predict())


@pytest.mark.parametrize("moved", ["g", "t", "firm", "v", "w"])
def test_so_may_some_columns_of_a_dict(card, moved):
    import cupy

    host = {name: values.to_numpy() for name, values in panel().drop(columns=["c", "d"]).items()}
    mixed = host | {moved: cupy.asarray(host[moved])}
    for model, formula, options in [
        (gr.ols, "y ~ x + C(v > w)", {"absorb": "firm", "weights": "w"}),
        (gr.glm, "I(v / w) ~ C(firm)", {"family": "gamma", "cov": "HAC", "lags": 1, "order": "t"}),
        (gr.rolling, "y ~ v", {"order": "t", "span": 9}),
    ]:
        same_fit(*(model(formula, data, by="g", **options) for data in (mixed, host)), rtol=1e-7)


X, Y = np.ones((6, 2)), np.ones(6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": Y}, r"X\[:, None\]"),
        ({"X": np.ones((1, 1, 6, 2))}, "shape"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": np.ones((3, 0, 2)), "y": np.ones((3, 0))}, "no rows"),
        ({"X": [[1, 2], [3]]}, "rectangular"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": X.astype(str)}, "real numbers"),
        ({"X": np.ones((6, 5000))}, "limit"),
        ({"y": Y[:5]}, r"`y` has shape \(5,\).*\(6,\)"),
        ({"y": None}, "`y`"),
        ({"y": 1.0}, "`y`"),
        ({"y": np.ones((6, 0))}, "`y`"),
        ({"X": np.ones((3, 6, 2))}, "`y` has shape"),
        ({"X": X[None], "y": Y[None], "groups": Y}, "leave out `groups`"),
        ({"groups": [1, 2]}, "`groups` has shape"),
        ({"groups": "store"}, "groups"),
        ({"weights": Y[:2]}, "`weights` has shape"),
        ({"weights": -Y}, "negative.*row 0"),
        ({"X": X[None], "y": Y[None], "weights": [[1, 1, -1, 1, 1, 1]]}, "group 0, row 2"),
        ({"names": ["a"]}, "`names` has 1"),
        ({"names": ["a", "a"]}, "twice"),
        ({"names": ["Intercept", "a"], "intercept": True}, "'Intercept'"),
        ({"cov": "cluster"}, "needs `cluster`"),
        ({"cluster": Y, "cov": "HC1"}, "only with cov='cluster'"),
        ({"by": "g"}, "option 'by'"),
    ],
)
def test_mistakes(arguments, message):
    with refused(message):
        gr.lstsq(**{"X": X, "y": Y} | arguments)
