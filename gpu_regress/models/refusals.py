"""What to tell a user who asks a model for something that it does not offer."""

from gpu_regress.errors import RegressError
from gpu_regress.models.estimator import Estimator, Method
from gpu_regress.models.registry import MODELS, named

_FORECASTS = "Its diagnostics have each row's `forecast` from the window before."
_INSTEAD: dict[Method, str] = {
    "fama_macbeth": "Average the rows of its coefficient table instead.",
    "lack_of_fit": "Add curved terms, such as ns(x, df=4), and see whether they help.",
    "moderated": "For another model with standard errors, `shrink` borrows strength across groups.",
    "optimum": "Predict on a grid of settings instead.",
    "r_squared": "Its metrics have its own measure of fit.",
}


def _instead(estimator: Estimator, method: Method) -> str:
    if estimator.per_window:
        return _FORECASTS if method in ("predict", "score") else "Fit the rows of one window."
    if method == "anova" and estimator.tests_terms:
        return "Use anova(type=2), or --type 2, to test each term after the others."
    if method in ("adjust", "anova", "shrink", "test", "vcov") and not estimator.has_inference:
        return "This one has no standard errors; `score` compares models on new rows."
    return _INSTEAD.get(method, "")


def not_offered(
    estimator: Estimator, method: Method, shown: str, anova_type: int | None = None
) -> RegressError:
    """`shown` is the method as the user wrote it: a call, an attribute or a flag."""
    # Each model with a covariance matrix has tests of type 2.
    needed = "vcov" if method == "anova" and anova_type == 2 else method
    others = [name for name, model in MODELS.items() if needed in model.methods]
    return RegressError(
        f"{shown} is not offered for {estimator.name} models, only for {named(others)}. "
        f"{_instead(estimator, method)}".strip()
    )
