"""Reading a hypothesis, such as `log(x) = -1, a / b = 1`, as differences that should be 0."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend, host
from gpu_regress.errors import RegressError, listing, unknown
from gpu_regress.inference.covariance import multiply
from gpu_regress.inference.derivatives import FUNCTIONS, PLACEHOLDER, differentiate

_SIZES = 2.0 ** np.array([0, -10, -20, -40])  # of the coefficients at which constraints are tried


@dataclass(frozen=True)
class Linear:
    """C b = v."""

    matrix: np.ndarray
    right: np.ndarray

    def at(self, estimate: Array, backend: Backend) -> tuple[Array, Array]:
        """The gradients, and each fit's differences: missing if they need a dropped term."""
        xp, matrix, dropped = backend.xp, backend.to_device(self.matrix), backend.xp.isnan(estimate)
        left = multiply(xp.where(dropped, 0.0, estimate)[None], matrix.T[None], backend)[0]
        untestable = (dropped & (matrix != 0).any(axis=0)).any(axis=1)
        difference = left - backend.to_device(self.right.copy())
        return matrix[None], xp.where(untestable[:, None], np.nan, difference)


@dataclass(frozen=True)
class Nonlinear:
    differences: Sequence[ast.expr]

    def at(self, estimate: Array, backend: Backend) -> tuple[Array, Array]:
        """Each fit's gradients and differences: missing where any of them is not defined."""
        xp, n_fits = backend.xp, len(estimate)
        gradients = xp.zeros((n_fits, len(self.differences), estimate.shape[1]))
        values = xp.empty(gradients.shape[:2])
        for row, tree in enumerate(self.differences):
            values[:, row], slopes, _ = differentiate(tree, estimate, xp)
            for place, slope in slopes.items():
                gradients[:, row, place] = slope
        defined = xp.isfinite(values).all(axis=1) & xp.isfinite(gradients).all(axis=(1, 2))
        return gradients, xp.where(defined[:, None], values, np.nan)


def read_constraints(given: Any, terms: Sequence[str], value: Any) -> Linear | Nonlinear:
    if isinstance(given, list | tuple) and given and all(isinstance(part, str) for part in given):
        given = ", ".join(given)
    if isinstance(given, str) and value is not None:
        raise RegressError("`value` goes with a contrast matrix; in text, write it after '='.")
    with np.errstate(all="ignore"):
        is_text = isinstance(given, str)
        found = _parse(given, terms) if is_text else Linear(*_from_matrix(given, terms, value))
        if isinstance(found, Linear):
            if not (np.isfinite(found.matrix).all() and np.isfinite(found.right).all()):
                raise RegressError("A hypothesis can only hold finite numbers.")
            _check_distinct(found.matrix)
            return found
        # Constraints that depend on each other at an arbitrary point do so everywhere. But at
        # any one size of coefficient, a gradient such as that of exp(-1000 * x) may underflow.
        arbitrary = np.random.default_rng(0).uniform(0.5, 1.5, len(terms)) * _SIZES[:, None]
        gradients, differences = found.at(arbitrary, host(1))
    gradients = gradients[np.isfinite(differences).all(1) & np.isfinite(gradients).all((1, 2))]
    if len(gradients):
        _check_distinct(gradients[np.argmax(gradients.any(axis=2).sum(axis=1))])
    return found


def _check_distinct(matrix: np.ndarray) -> None:
    sizes = np.abs(matrix).max(axis=1, keepdims=True)
    if not sizes.all():
        raise RegressError("Each constraint of a hypothesis must involve a term.")
    if np.linalg.matrix_rank(matrix / sizes) < len(matrix):
        raise RegressError("The constraints repeat or contradict each other; leave one out.")


def _from_matrix(given: Any, terms: Sequence[str], value: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        matrix = np.atleast_2d(np.asarray(given, np.float64))
        right = np.broadcast_to(
            np.asarray(0.0 if value is None else value, np.float64), len(matrix)
        )
    except (TypeError, ValueError):
        raise RegressError(
            "A hypothesis is text such as 'x = 1', or a matrix with a `value` for each row."
        ) from None
    if matrix.ndim != 2 or matrix.shape[1] != len(terms) or len(matrix) == 0:
        raise RegressError(
            f"The contrast matrix has shape {matrix.shape}, but needs a row for each constraint "
            f"and a column for each of {listing(terms)}."
        )
    return matrix, right


def _pattern(term: str) -> str:
    """Matches a term's name, however it is spaced and whichever power or quote sign it uses."""
    spellings = {"**": r"(?:\*\*|\^)", "'": "['\"]"}
    words = re.findall(r"\*\*|\w+|\S", term)
    loose = r"\s*".join(spellings.get(word, re.escape(word)) for word in words)
    return rf"`{re.escape(term)}`|(?<![\w.]){loose}(?![\w.(\[:])"


def _hide_terms(text: str, terms: Sequence[str]) -> str:
    """With a placeholder for each term. Any other name must be a function's."""
    longest_first = sorted(range(len(terms)), key=lambda at: -len(terms[at]))
    each = (f"(?P<{PLACEHOLDER}{at}>{_pattern(terms[at])})" for at in longest_first)

    def placeholder(found: re.Match[str]) -> str:
        exact = found[0].strip("`")
        name = f"{PLACEHOLDER}{terms.index(exact)}" if exact in terms else found.lastgroup
        return f"({name})" if found[0].startswith("`") else str(name)

    hidden = re.sub("|".join(each), placeholder, text)
    # Beside a term log(v), log(x) is more likely a slip than the logarithm of a coefficient.
    taken = "|".join(name for name in FUNCTIONS if any(t.startswith(f"{name}(") for t in terms))
    slip = rf"(?!(?:{taken})\s*\(\s*{PLACEHOLDER}\d+\s*\))" if taken else ""
    allowed = rf"{PLACEHOLDER}\d|{slip}(?:{'|'.join(FUNCTIONS)})\s*\("
    stray = re.search(
        rf"`[^`]*`|(?<![\w.])(?!{allowed})[^\W\d][\w.]*(\(.*?\)|\[.*?\])*(:[^\s=,]+)?", hidden
    )
    if stray:
        written = re.sub(rf"{PLACEHOLDER}(\d+)", lambda found: terms[int(found[1])], stray[0])
        is_call = written.partition("(")[0] in FUNCTIONS
        note = "For a function of a coefficient, put its term in backticks." * is_call
        raise unknown("term", written.strip("`"), terms, note)
    return hidden.replace("^", "**")


def _parse(text: str, terms: Sequence[str]) -> Linear | Nonlinear:
    hidden, trees = _hide_terms(text, terms), list[ast.expr]()
    try:
        for constraint in hidden.split(","):
            sides = [ast.parse(s.strip(), mode="eval").body for s in re.split("==?", constraint)]
            trees += [ast.BinOp(left, ast.Sub(), right) for left, right in pairwise(sides)] or sides
        at_zero = [differentiate(tree, np.zeros((1, len(terms))), np) for tree in trees]
    except (SyntaxError, ValueError, OverflowError, RecursionError, IndexError):
        raise RegressError(
            f"Cannot read the hypothesis {text!r}. Write linear or nonlinear equations, separated "
            f"by commas, in the terms {listing(terms)}. For a one-sided test, set `alternative`."
        ) from None
    if not all(each.is_linear for each in at_zero):
        return Nonlinear(trees)
    matrix = [[each.slopes.get(at, 0.0) for at in range(len(terms))] for each in at_zero]
    return Linear(np.array(matrix, float), -np.hstack([each.value for each in at_zero]))
