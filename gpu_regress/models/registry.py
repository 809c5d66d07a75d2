"""The models, by name."""

from typing import Any

from gpu_regress.errors import RegressError
from gpu_regress.models.estimator import Estimator
from gpu_regress.models.glm import Glm
from gpu_regress.models.iv import Iv
from gpu_regress.models.ols import Ols
from gpu_regress.models.penalized import Penalized
from gpu_regress.models.quantile import Quantile
from gpu_regress.models.robust import Robust
from gpu_regress.models.rolling import Rolling
from gpu_regress.spec import Spec, one_of

# The first is the command line's default.
MODELS: dict[str, type[Estimator]] = {
    model.name: model for model in (Ols, Iv, Glm, Robust, Quantile, Penalized, Rolling)
}


def named(models: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(models[:-1]), *models[-1:])))


def not_an_option(name: str, kind: str) -> RegressError:
    others = [each for each, model in MODELS.items() if name in model.declared()]
    only = f", only for {named(others)}" if others else ""
    instead = " Write C(column) in the formula instead." if name == "absorb" else ""
    return RegressError(f"`{name}` is not offered for {kind} models{only}.{instead}")


def spec_of(formula: str, kind: str, **options: Any) -> Spec:
    """From the shared options and the model's own together, as `Spec.options` gives them."""
    model = MODELS[one_of("model", kind, MODELS)]
    own = {name: options.pop(name) for name in model.declared() if name in options}
    for name in options:
        if name not in Spec.declared():
            raise not_an_option(name, model.name)
    spec = Spec(formula, model(**own), **options)
    for name, other in MODELS.items():
        if other is not model and (claim := other.claim_on(formula)):
            raise RegressError(
                f"The formula has {claim}, which {model.name} cannot fit. Use the model {name}."
            )
    return spec
