"""The option of a model that can absorb fixed effects."""

from dataclasses import dataclass

from gpu_regress.models.estimator import Cost
from gpu_regress.spec import Options, Use, option


@dataclass(frozen=True)
class FixedEffects(Options):
    absorb: tuple[str, ...] = option(
        "COLUMN", "Fixed effects, or A:B for combinations; repeat for more.", (), Use.EFFECT
    )

    def with_effects(self, fitting: Cost) -> Cost:
        """The cost of a fit together with the removal of its effects."""
        if not self.absorb:
            return fitting
        passes = fitting.passes * (1 + 10 * len(self.absorb))
        return fitting._replace(passes=passes, copies=fitting.copies + 3, streams=False)
