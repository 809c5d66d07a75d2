"""One group's quadratic surface, with its optimum."""

import math

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from gpu_regress.errors import RegressError, unknown
from gpu_regress.formula.surface import Surface, find_surface
from gpu_regress.models.fitted import Fitted
from gpu_regress.report.group import Group
from gpu_regress.report.plots.canvas import SKY, VERMILION, Canvas
from gpu_regress.report.results import Results
from gpu_regress.report.wording import number, printable

_GRID_POINTS = 80
_HEIGHTS = LinearSegmentedColormap.from_list("heights", ["#F7FBFE", SKY])
_INK = "#00263D"


def surface_of(results: Results) -> Surface | None:
    """The model's quadratic surface, if it has two or more variables."""
    surface = find_surface(results.model.coding) if "optimum" in results.estimator.methods else None
    return surface if surface and len(surface.variables) > 1 else None


def _axes(surface: Surface, x: str | None, y: str | None) -> tuple[int, int]:
    """Which variables go across and up. `x` and `y` may name a variable or its column."""
    names = [variable.name for variable in surface.variables]
    place = {v.node.columns[0]: at for at, v in enumerate(surface.variables)}
    place |= {name: at for at, name in enumerate(names)}
    for name in (x, y):
        if name is not None and name not in place:
            raise unknown("variable of the surface called", name, names)
    spare = (at for at in range(len(names)) if at not in (place.get(x or ""), place.get(y or "")))
    across, up = (next(spare) if name is None else place[name] for name in (x, y))
    if across == up:
        raise RegressError("`x` and `y` must be different variables.")
    return across, up


def _heights(single: Fitted, surface: Surface, point: list[np.ndarray]) -> np.ndarray:
    """Categories are at the group's baseline, as in `optimum()`; a dropped term adds nothing."""
    model, estimate = single.model, single.solution.estimate[0]
    base = next((value for value in estimate[: model.constant] if not math.isnan(value)), 0.0)
    for variables, term in surface.terms.items():
        coefficient = np.nan_to_num(estimate[model.terms.index(term)])
        base = base + coefficient * math.prod(point[at] for at in variables)
    return np.asarray(base)


def contour(
    canvas: Canvas,
    results: Results,
    fit: int,
    group: Group | None,
    title: str,
    x: str | None = None,
    y: str | None = None,
) -> None:
    """Draw the surface over the range of the data, and mark the group's rows if it is given."""
    surface = surface_of(results)
    if surface is None:
        raise RegressError(
            "A contour needs an ols fit of a quadratic surface in two or more variables, such as "
            "'y ~ a + b + I(a**2) + I(b**2) + a:b'. For one variable, plot the 'scatter'."
        )
    drawn, single = _axes(surface, x, y), results.alone(fit)
    assert single.solution.bounds is not None
    bounds, names = single.solution.bounds[0], [printable(v.name) for v in surface.variables]
    (best,) = results.records(fit, "optimum")
    if np.isnan(single.solution.estimate).all() or not np.diff(bounds[list(drawn)]).all():
        canvas.nothing("No surface was estimated")
        return canvas.finish(title, *(names[at] for at in drawn))
    optimum = list(best.values())[: len(names)]
    point = list(np.array(optimum) if best["inside"] else bounds.mean(axis=1))
    held = [f"{names[at]} = {number(point[at])}" for at in range(len(names)) if at not in drawn]
    grids = np.meshgrid(*(np.linspace(bounds[at, 0], bounds[at, 1], _GRID_POINTS) for at in drawn))
    point[drawn[0]], point[drawn[1]] = grids
    ax, heights = canvas.ax, _heights(single, surface, point)
    if np.ptp(heights) > 1e-12 * np.abs(heights).max():
        filled = ax.contourf(*grids, heights, 9, cmap=_HEIGHTS)
        lines = ax.contour(filled, colors=_INK, linewidths=0.5, linestyles="solid")
        for text in ax.clabel(lines, fontsize="small", fmt=number):
            place = (np.array(text.get_position()) - bounds[drawn, 0]) / np.diff(bounds)[drawn, 0]
            text.set_visible(bool(np.abs(place - 0.5).max() < 0.475))  # else the frame cuts it
    response = results.response_name(fit % results.model.n_responses)
    canvas.note(
        f"fitted {response}" + " less the absorbed effects" * bool(single.model.spec.absorb)
    )
    if held:
        canvas.note(f"with {', '.join(held)}")
    if group is not None and len(group.rows):
        runs = [group.evaluate(surface.variables[at].node, group.rows) for at in drawn]
        look = {"color": "white", "edgecolors": _INK, "linewidths": 0.6, "clip_on": False}
        canvas.points(runs[0], runs[1], label="data", **look)
    if best["kind"] == "flat":
        canvas.note("no clear optimum: the surface may be flat in some direction")
    elif best["inside"]:
        height = "" if best["fitted"] is None else f" {number(best['fitted'])}"
        style = {"color": VERMILION, "markeredgecolor": "white", "markersize": 15, "zorder": 4}
        ax.plot(*(optimum[at] for at in drawn), "*", label=best["kind"] + height, **style)
    elif best["kind"]:
        canvas.note(f"the {best['kind']} is outside the data, at {', '.join(map(number, optimum))}")
    else:
        canvas.note("no single optimum")
    ax.set(xlim=bounds[drawn[0]], ylim=bounds[drawn[1]])
    canvas.finish(title, *(names[at] for at in drawn))
