"""A scikit-learn regressor that fits a model to each group of a frame."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np

import gpu_regress
from gpu_regress.data.arrays import free_name
from gpu_regress.errors import RegressError, missing_extra
from gpu_regress.models.registry import MODELS
from gpu_regress.spec import column_names, one_of

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted
except ImportError:
    raise missing_extra("gpu_regress.sklearn", "sklearn") from None


def _as_frame(given: Any) -> Any:
    frame = nw.from_native(given, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise RegressError(
            f"X must be a data frame, whose columns the formula names, not a "
            f"{type(given).__name__}. In a Pipeline, call `set_output(transform='pandas')`."
        )
    return frame


def _names_in(frame: Any) -> list[str]:
    """A pandas index level can be named like a column."""
    index = nw.maybe_get_index(frame)
    return [*frame.columns, *(() if index is None else index.names)]


def _with_column(frame: Any, name: str, argument: str, given: Any) -> Any:
    """Rows are matched by position, as everywhere in scikit-learn."""
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise RegressError(f"`{argument}` must hold numbers.") from None
    if values.shape not in ((len(frame),), (len(frame), 1)):
        raise RegressError(
            f"`{argument}` must have one number for each of X's {len(frame):,} rows, "
            f"but its shape is {values.shape}."
        )
    return frame.with_columns(nw.new_series(name, values.ravel(), backend=frame.implementation))


class GroupedRegressor(RegressorMixin, BaseEstimator):
    """A regression for each group, as one estimator.

    Args:
        formula: the right side only, such as "log(price) + promo".
        by: the columns of X that name the groups.
        model: the name of a model that predicts, such as "ols" or "glm".
        options: that model's other options, such as `{"family": "poisson"}`.

    Attributes:
        fit_: the `Fit`, with its tables and a status for each group.

    Example:
        >>> import pandas as pd
        >>> X = pd.DataFrame({"shop": [*"aaabbb"], "x": [1, 2, 3, 1, 2, 3]})
        >>> model = GroupedRegressor("x", by="shop").fit(X, [1, 3, 2, 6, 4, 2])
        >>> model.predict(X).round(6).tolist()
        [1.5, 2.0, 2.5, 6.0, 4.0, 2.0]
    """

    def __init__(
        self,
        formula: str,
        by: str | Sequence[str] | None = None,
        model: str = "ols",
        options: dict[str, Any] | None = None,
    ) -> None:
        self.formula, self.by, self.model, self.options = formula, by, model, options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _right_side(self) -> str:
        if isinstance(self.formula, str):
            terms = self.formula.strip().removeprefix("~")
            if "~" not in terms.split("[")[0]:  # instruments have one of their own
                return terms
        raise RegressError(
            f"The formula has no left side here, since `y` is the response: write 'x + z', "
            f"not {self.formula!r}."
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Fit each group of X. `sample_weight` is the model's `weights`."""
        predicting = [name for name in MODELS if "predict" in MODELS[name].methods]
        model = getattr(gpu_regress, one_of("model", self.model, predicting))
        if not isinstance(self.options, Mapping | None):
            raise RegressError(
                f"`options` must be a dict, such as {{'family': 'poisson'}}, not {self.options!r}."
            )
        frame, options = _as_frame(X), dict(self.options or {})
        for name in {"by", "responses", "formula", "data"} & options.keys():
            raise RegressError(f"`options` cannot hold `{name}`.")
        response = free_name("y", _names_in(frame))
        rows = _with_column(frame, response, "y", y)
        if sample_weight is not None:
            if options.get("weights") is not None:
                raise RegressError("Give either `sample_weight` or the option `weights`.")
            options["weights"] = free_name("sample_weight", _names_in(frame))
            rows = _with_column(rows, options["weights"], "sample_weight", sample_weight)
        fit = model(f"{response} ~ {self._right_side()}", rows.to_native(), by=self.by, **options)
        if np.size(options.get("q", 0)) > 1:
            raise RegressError("A regressor predicts one number for each row: give one quantile.")
        # Only prediction intervals need the weights, unless their column has another use too.
        self.fit_, weights = fit, options.get("weights")
        self._weights = None if weights in fit._model.columns_needed(False) else weights
        self.feature_names_in_ = np.array(frame.columns, object)
        self.n_features_in_ = len(frame.columns)
        return self

    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        """A number for each row; NaN if its group is new or has no fit, or it lacks a value."""
        check_is_fitted(self)
        frame, keys = _as_frame(X), column_names("by", self.by)
        for name in keys:
            if name not in _names_in(frame):
                raise RegressError(f"X has no column {name!r}, which names each row's group.")
        if self._weights is not None:
            frame = _with_column(frame, self._weights, "weights", np.ones(len(frame)))
        predictions = nw.from_native(self.fit_.predict(frame.to_native()), eager_only=True)
        return np.array(predictions[free_name("fitted", keys)].to_numpy(), np.float64)
