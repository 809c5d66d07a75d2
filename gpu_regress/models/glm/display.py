"""How a family's estimates are named and checked."""

from gpu_regress.kernels import model_codes as codes
from gpu_regress.models.estimator import Display
from gpu_regress.models.glm.families import Family

# By link: the scale of the estimates, and what the exponential of a slope is.
_SCALES = {
    "logit": ("log-odds", "odds ratio"),
    "probit": ("probits", ""),
    "cloglog": ("log hazard", "hazard ratio"),
    "log": ("log mean", "ratio of means"),
    "inverse": ("1 / mean", ""),
}
_COUNTS, _OF_COUNTS = (codes.POISSON, codes.NEGATIVE_BINOMIAL), ("log rate", "rate ratio")


def display_of(family: Family) -> Display:
    if family.is_linear:
        return Display()
    unit, ratio = _OF_COUNTS if family.variance in _COUNTS else _SCALES[family.link.name]
    reading = Display(unit).scale_note
    if ratio:
        reading += f" The {ratio} is exp(estimate), for a rise of 1 in the term; 1 means no change."
    if family.has_outcomes:
        return Display(unit, ratio, reading, ("calibration", "binned"))
    metrics = ("dispersion", *["theta"] * family.has_theta)
    return Display(unit, ratio, reading, ("residuals", "calibration"), metrics=metrics)
