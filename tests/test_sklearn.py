"""The scikit-learn regressor, in scikit-learn's own tools."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import close, refused

pytest.importorskip("sklearn")
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpu_regress.sklearn import GroupedRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame({"shop": rng.choice([*"abc"], 300), "x": rng.normal(size=300)})
X = X.assign(y=rng.normal(size=300)).set_axis(rng.permutation(300))
Y = (X.shop.map({"a": 1, "b": -2, "c": 4}) * X.x + X.y + rng.normal(size=300) / 9).to_numpy()
WEIGHTS = rng.uniform(0.2, 3, 300)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_predictions_are_each_groups_own(weights, library):
    frame = X if library == "pandas" else pytest.importorskip("polars").from_pandas(X)
    model = GroupedRegressor("x + y", by="shop").fit(frame, pd.Series(Y), sample_weight=weights)
    predicted = pickle.loads(pickle.dumps(model)).predict(frame)
    for shop in "abc":
        own = (X.shop == shop).to_numpy()
        x, w = X[own][["x", "y"]], None if weights is None else weights[own]
        close(predicted[own], LinearRegression().fit(x, Y[own], w).predict(x))
    assert list(frame.columns) == ["shop", "x", "y"]


def test_a_grid_search_over_a_pipeline_finds_the_true_model():
    scaling = make_column_transformer(
        (StandardScaler(), ["x"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scaling, GroupedRegressor("~ x", model="penalized"))
    grid = {
        "groupedregressor__by": [None, "shop"],
        "groupedregressor__formula": ["x", "x + y"],
        "groupedregressor__options": [{"penalty": 1}, {"penalty": 1e-3}],
    }
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=KFold(3)).fit(X, Y)
    assert list(search.best_params_.values()) == ["shop", "x + y", {"penalty": 1e-3}]
    assert search.score(X, Y) > 0.99


def test_a_clone_is_unfitted_and_a_new_group_is_missing():
    model = GroupedRegressor("x", by=["shop"], options={"cov": "HC1"}).fit(X, Y)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    assert list(np.isnan(model.predict(X[:2].assign(shop=["a", "new"])))) == [False, True]
    with refused("no column 'shop'"):
        model.predict(X[["x"]])


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (GroupedRegressor("y ~ x"), X, Y, "no left side"),
        (GroupedRegressor("x"), X.to_numpy(), Y, "data frame"),
        (GroupedRegressor("x"), X, Y[1:], "300 rows"),
        (GroupedRegressor("x"), X, X.shop, "numbers"),
        (GroupedRegressor("x", model="rolling"), X, Y, "rolling"),
        (GroupedRegressor("x", options={"by": "shop"}), X, Y, "`by`"),
        (GroupedRegressor("x", options="poisson"), X, Y, "dict"),
    ],
)
def test_mistakes_are_named(model, x, y, message):
    with pytest.raises(gr.RegressError, match=message):
        model.fit(x, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("formula", "by"), [("x + size", "shop"), ("x", "size"), ("x", "shop")])
def test_the_column_of_weights_may_be_a_term_or_a_key(formula, by):
    rows = X.assign(size=np.ceil(WEIGHTS))
    model = GroupedRegressor(formula, by=by, options={"weights": "size"}).fit(rows, Y)
    close(model.predict(rows), model.fit_.predict().fitted)


def test_a_key_may_be_an_index_level_or_be_called_fitted():
    expected = GroupedRegressor("x", by="shop").fit(X, Y).predict(X)
    for rows, by in [(X.set_index("shop"), "shop"), (X.assign(fitted=X.shop), "fitted")]:
        close(GroupedRegressor("x", by=by).fit(rows, Y).predict(rows), expected)
