"""The page's pictures: of a term across the groups, and of one fit. The model says which."""

from collections.abc import Callable
from functools import partial

from gpu_regress.report.extremes import Pick
from gpu_regress.report.group import Group
from gpu_regress.report.plots import across, contour, over_time, residuals, scatter, variants
from gpu_regress.report.plots.pictures import Picture, picture
from gpu_regress.report.results import Coefficient, Results

_MOST_TERMS_OF_A_FIT = 3
_ACROSS: dict[str, tuple[str, Callable[..., None]]] = {
    "distribution": ("Histogram", across.distribution),
    "caterpillar": ("Ranked estimates", across.caterpillar),
    "volcano": ("Estimates against p-values", across.volcano),
    "timeline": ("Quantiles over time", over_time.timeline),
}


def of_term(results: Results, coefficient: Coefficient, kinds: tuple[str, ...]) -> list[Picture]:
    return [
        picture(
            f"{what} of {coefficient.name}", partial(draw, results=results, coefficient=coefficient)
        )
        for what, draw in map(_ACROSS.__getitem__, kinds)
    ]


def _along(results: Results, pick: Pick, draw: Callable[..., None], title: str) -> list[Picture]:
    """The first few terms, each along the windows or the quantiles of the fit's group."""
    n_terms = len(results.model.terms)
    terms = dict.fromkeys([*([] if pick.term is None else [pick.term]), *results.slopes])
    terms |= dict.fromkeys([0] * results.per_window)
    draw = partial(draw, results=results, fit=pick.fit, title=title)
    return [
        picture(f"Coefficient of {results.model.terms[term]} in {title}", partial(draw, term=term))
        for term in list(terms)[: min(_MOST_TERMS_OF_A_FIT, n_terms)]
    ]


def _of_rows(results: Results, pick: Pick, group: Group | None) -> list[Picture]:
    draws: dict[str, Callable[..., None]] = {}
    if contour.surface_of(results):
        draws["Surface"] = partial(contour.contour, results=results, fit=pick.fit, group=group)
    elif group and len(group.rows):
        factors = () if pick.term is None else results.factors_of(pick.term)
        x = factors[0].node.columns[0] if factors else None
        others = scatter.other_variants(results, pick.fit, group)
        draws["Data and fit"] = partial(
            scatter.scatter, group=group, x=x, level=results.level, others=others
        )
    if group and group.has_residuals:
        for title, draw in map(residuals.CHECKS.__getitem__, results.estimator.display.checks):
            draws[title] = partial(draw, group=group)
    return [picture(title, partial(draw, title=title)) for title, draw in draws.items()]


def of_fit(results: Results, pick: Pick, group: Group | None) -> list[Picture]:
    if results.per_window:
        return _along(results, pick, over_time.rolling, results.series_name(pick.fit))
    pictures = _of_rows(results, pick, group)
    if results.model.n_variants > 1 and (found := results.estimator.variants):
        pictures += _along(results, pick, variants.against_variants, f"By {found.key}")
    return pictures
