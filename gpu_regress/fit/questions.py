"""The methods of `Fit` that ask something more of a model than its coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from gpu_regress.data.frames import Flavor
from gpu_regress.errors import RegressError
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.sources import Source
from gpu_regress.fit.lack_of_fit import lack_of_fit_table
from gpu_regress.fit.means import means_table
from gpu_regress.fit.scoring import score_table
from gpu_regress.fit.shrinking import shrink_table
from gpu_regress.fit.tables import Tables
from gpu_regress.inference.adjust import Adjustment
from gpu_regress.inference.distributions import check_level
from gpu_regress.inference.wald import Alternative
from gpu_regress.models.estimator import Method
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import Model
from gpu_regress.models.moderation import moderate
from gpu_regress.models.refusals import not_offered
from gpu_regress.spec import column_names


class Questions:
    _fitted: Fitted
    _flavor: Flavor
    _model: Model
    _tables: Tables
    _frame: Callable[..., Any]
    _input: Callable[..., FittedRows]
    _open: Callable[..., Source]

    if TYPE_CHECKING:

        def _require(self, method: Method) -> None: ...

        def _with(self, fitted: Fitted) -> Self: ...

    def anova(self, type: int = 1, adjust: Adjustment | None = None) -> Any:
        """A test of each formula term, in each group.

        Type 1 gives the sequential sums of squares of least squares, and `Residuals`. Type 2 tests
        each term after all those that do not contain it, with the fit's `cov`.
        """
        if isinstance(type, bool) or type not in (1, 2):
            raise RegressError(f"`type` must be 1 (sequential) or 2, not {type!r}.")
        estimator = self._model.spec.estimator
        if type == 1:
            self._require("anova")
        elif not estimator.tests_terms:
            raise not_offered(estimator, "anova", "anova(type=2)", type)
        return self._frame("anova" if type == 1 else "term_tests", adjust)

    def test(
        self,
        hypothesis: Any,
        adjust: Adjustment | None = None,
        *,
        value: Any = None,
        level: float = 0.95,
        alternative: Alternative = "two-sided",
    ) -> Any:
        """A Wald test in each group, using the fit's `cov`.

        `hypothesis` is text such as "log(x) = -1, a = b" or "a / b = 1", or a matrix C for
        C b = `value`. For one constraint, `alternative` may say that its left side is "less" or
        "greater" than its right.
        """
        self._require("test")
        return self._frame("test", hypothesis, value, level, adjust, alternative)

    def optimum(self) -> Any:
        """Each group's stationary point and its errors, if the terms are a quadratic surface."""
        self._require("optimum")
        return self._frame("optimum")

    def lack_of_fit(self, *, data: Any = None) -> Any:
        """Test each group's model against the scatter of rows that agree in all its variables.

        It reads the input again. A loaded fit has none: `data` is the rows that were fitted.
        """
        self._require("lack_of_fit")
        rows = self._input("lack_of_fit(data=...)", data)
        return self._flavor.frame(lack_of_fit_table(self._fitted, self._tables, rows))

    def means(
        self, column: str, difference: bool = False, level: float = 0.95, *, data: Any = None
    ) -> Any:
        """The mean prediction over each group's own rows, with `column` set to each of its levels.

        With `difference`, each level less the baseline. It reads the input again. A loaded fit
        has none: `data` is the rows that were fitted.
        """
        self._require("means")
        if difference not in (True, False):
            raise RegressError(f"`difference` must be True or False, not {difference!r}.")
        asked = (self._input("means(data=...)", data), column, difference, check_level(level))
        return self._flavor.frame(means_table(self._fitted, self._tables, *asked))

    def score(self, new: Any, y: Any = None, *, groups: Any = None, weights: Any = None) -> Any:
        """How well each group predicts the rows of `new`, which have the response too.

        After `lstsq`, `new` is an array like `X`, with its `y`, and `groups` if it is ragged.
        """
        self._require("score")
        if y is None and hasattr(new, "__dlpack__"):
            raise RegressError("An array of new rows needs its `y`: score(X, y).")
        source = self._open(new, groups, weights, y)
        return self._flavor.frame(score_table(self._fitted, self._tables.keys, source))

    def shrink(self, within: str | Sequence[str] | None = None, level: float = 0.95) -> Any:
        """Pull each estimate towards the mean of the groups that share the keys in `within`.

        This is empirical Bayes: the noisier an estimate is, the further it moves.
        """
        self._require("shrink")
        asked = (column_names("within", within), check_level(level))
        return self._flavor.frame(shrink_table(self._fitted, self._tables, *asked))

    def moderated(self) -> Self:
        """This fit with limma's variances, which borrow strength from all groups and responses."""
        self._require("moderated")
        return self._with(replace(self._fitted, solution=moderate(self._tables.stats)))
