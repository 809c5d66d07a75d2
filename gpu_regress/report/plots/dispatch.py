"""From the arguments of `Fit.plot` to a figure."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpu_regress.errors import RegressError
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.inference.distributions import check_level
from gpu_regress.report.group import Group
from gpu_regress.report.key_lookup import find_fits, find_response, find_term
from gpu_regress.report.plots import across, contour, over_time, residuals, scatter, variants
from gpu_regress.report.plots.canvas import Canvas
from gpu_regress.report.results import Results
from gpu_regress.report.rows import read_groups
from gpu_regress.spec import one_of

_MOST_ROWS = 20_000
_LONGEST_FORMULA = 40  # a longer one is not used as a title
_SIZE, _TALL = (6.4, 4.2), (6.4, 6.2)
_NAMED_IF_TALL = range(20, 31)
_ACROSS = ("distribution", "caterpillar", "volcano")
_OVER_TIME = "rolling"
_OVER_VARIANTS = "quantiles"
# What each kind takes, besides `response` and `q`.
_OPTIONS = {
    "distribution": ("term",),
    "caterpillar": ("term", "level"),
    "volcano": ("term",),
    "scatter": ("key", "x", "level", "jitter", "means", "data"),
    **dict.fromkeys(residuals.CHECKS, ("key", "data")),
    "contour": ("key", "x", "y", "data"),
    _OVER_TIME: ("term", "key", "level"),
    _OVER_VARIANTS: ("term", "key", "level"),
}


@dataclass(frozen=True)
class PlotRequest:
    kind: str | None = None
    term: str | None = None
    key: Any = ...
    response: str | int | None = None
    q: float | None = None
    x: str | None = None
    y: str | None = None
    level: float = 0.95
    jitter: bool = False
    means: bool = False
    data: FittedRows | None = None


def _default_kind(results: Results, request: PlotRequest, has_rows: bool) -> str:
    if results.per_window:
        return _OVER_TIME
    if not results.model.terms and (len(results) == 1 or request.key is not ...):
        return "residuals"
    one_fit = len(results) == results.model.n_variants
    one_fit |= request.response is not None and not results.model.spec.by
    if request.key is ... and not (one_fit and request.term is None and results.can_draw_rows):
        return "caterpillar"
    if contour.surface_of(results) and not (request.jitter or request.means):
        return "contour"
    return "scatter" if has_rows or request.key is not ... else "caterpillar"


def _offered(results: Results) -> list[str]:
    suits = dict.fromkeys(_OPTIONS, results.can_draw_rows) | dict.fromkeys(_ACROSS, True)
    suits["volcano"] = results.estimator.has_inference
    suits |= {_OVER_TIME: results.per_window, _OVER_VARIANTS: bool(results.estimator.variants)}
    return [kind for kind in _OPTIONS if suits[kind]]


def _checked_kind(results: Results, request: PlotRequest, has_rows: bool) -> str:
    given = request.kind
    if given in results.model.terms and given not in _OPTIONS:
        raise RegressError(f"The kind of plot comes first. For a term, write term={given!r}.")
    kind = _default_kind(results, request, has_rows) if given is None else given
    kind = one_of("kind", kind, _OPTIONS)
    for field in fields(request):
        value = getattr(request, field.name)
        unset = value is field.default or (field.name == "level" and value == field.default)
        if not unset and field.name not in ("kind", "response", "q", *_OPTIONS[kind]):
            raise RegressError(f"`{field.name}` does not apply to a {kind} plot.")
    if kind not in (offered := _offered(results)):
        raise RegressError(
            f"A {kind} plot is not offered for {results.estimator.name} models. "
            f"They have: {', '.join(offered)}."
        )
    if not results.model.terms and kind not in residuals.CHECKS:
        raise RegressError(
            f"Effects alone have no terms for a {kind} plot. Plot a group's 'residuals' or 'qq'."
        )
    return kind


def _variant(results: Results, q: float | None) -> int:
    """Its place among a response's fits."""
    found = results.estimator.variants
    if found is None and q is not None:
        raise RegressError(f"`q` does not apply to a {results.estimator.name} fit.")
    values = found.values if found else ()
    if q is not None and q not in values:
        raise RegressError(f"`q` must be one that was fitted: {', '.join(map(str, values))}.")
    return results.middle_variant if q is None else values.index(q)


def _one_fit(results: Results, request: PlotRequest, response: int | None, kind: str) -> int:
    """The fit to draw. The first response, and the first group of windows, are the defaults."""
    k, by = results.model.n_responses, results.model.spec.by
    if request.key is not ...:
        fits = find_fits(results, request.key)
    elif len(results) == k or results.per_window:
        fits = np.arange(k)
    else:
        example = results.name(0, len(by))
        raise RegressError(
            f"A {kind} plot shows one group, so it needs a `key`, such as {example}."
        )
    times, variant = results.model.n_variants, _variant(results, request.q)
    fits = fits if response is None else fits[fits % k // times == response // times]
    if len(fits) == 0:
        raise RegressError("`key` and `response` name different responses.")
    wanted = fits[fits % times == variant]
    if len(wanted) == 0 and request.q is not None:
        raise RegressError("`key` and `q` name different quantiles.")
    return int((wanted if len(wanted) else fits)[0])


def _prepare(
    results: Results, request: PlotRequest, kind: str, source: FittedRows | None
) -> Callable[[Canvas], None]:
    response = None if request.response is None else find_response(results, request.response)
    term = find_term(results, request.term)
    if kind in _ACROSS:
        chosen = results.responses_apart[0] if response is None else response
        if (variant := _variant(results, request.q)) or results.model.n_variants > 1:
            chosen = (chosen or 0) + variant
        coefficient = results.coefficient(term, chosen)
        return partial(getattr(across, kind), results=results, coefficient=coefficient)
    fit = _one_fit(results, request, response, kind)
    if kind == _OVER_TIME:
        title = results.series_name(fit)
        return lambda canvas: over_time.rolling(canvas, results, fit, term, title)
    if kind == _OVER_VARIANTS:
        title = results.name(fit, results.keys.num_columns - 1)
        return lambda canvas: variants.against_variants(canvas, results, fit, term, title)
    title = results.name(fit) if results.keys.num_columns else results.formula
    if not results.keys.num_columns and len(title) > _LONGEST_FORMULA:
        title = results.response_name(0)
    if results.estimator.variants:
        group_name = results.name(fit, len(results.model.spec.by))
        title = results.qualified(group_name, fit % results.model.n_responses)
    group = read_groups(results, source, [fit], _MOST_ROWS)[0] if source else None
    draw = _of_group(results, request, kind, fit, group)

    def with_status(canvas: Canvas) -> None:
        if results.status(fit) != "ok":
            canvas.note(f"status: {results.status(fit)}")
        draw(canvas, title=title)

    return with_status


def _of_group(
    results: Results, request: PlotRequest, kind: str, fit: int, group: Group | None
) -> Callable[..., None]:
    if kind == "contour":
        x, y = request.x, request.y
        return partial(contour.contour, results=results, fit=fit, group=group, x=x, y=y)
    if group is None:
        raise RegressError(
            f"A {kind} plot draws rows, and a loaded fit does not have its input. Pass `data`."
        )
    if kind == "scatter":
        marks = {name: getattr(request, name) for name in ("x", "level", "jitter", "means")}
        others = scatter.other_variants(results, fit, group)
        return partial(scatter.scatter, group=group, others=others, **marks)
    return partial(residuals.CHECKS[kind][1], group=group)


def plot(results: Results, request: PlotRequest, source: FittedRows | None, ax: Any) -> Figure:
    source = request.data or source
    kind = _checked_kind(results, request, source is not None)
    if not isinstance(ax, Axes | None):
        raise RegressError(f"`ax` must be one Matplotlib Axes, not {type(ax).__name__}.")
    draw = _prepare(replace(results, level=check_level(request.level)), request, kind, source)
    if ax is not None:
        draw(Canvas(ax))
        return ax.figure.figure  # the whole figure, even from a subfigure
    from matplotlib import pyplot

    tall = kind == "caterpillar" and len(results) // len(results.responses_apart) in _NAMED_IF_TALL
    figure, ax = pyplot.subplots(figsize=_TALL if tall else _SIZE, layout="constrained")
    try:
        draw(Canvas(ax))
    except RegressError:
        pyplot.close(figure)
        raise
    return figure
