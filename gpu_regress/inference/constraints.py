"""Reading a linear hypothesis, such as `log(x) = -1, a = b`, as a matrix and a right side."""

import ast
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpu_regress.errors import RegressError, listing, unknown


def read_constraints(given: Any, terms: Sequence[str], value: Any) -> tuple[np.ndarray, np.ndarray]:
    """C and v of the hypothesis C b = v."""
    if isinstance(given, list | tuple) and given and all(isinstance(part, str) for part in given):
        given = ", ".join(given)
    if isinstance(given, str):
        if value is not None:
            raise RegressError("`value` goes with a contrast matrix; in text, write it after '='.")
        rows = _parse(given, terms)
        matrix, right = rows[:, :-1], -rows[:, -1]
    else:
        matrix, right = _from_matrix(given, terms, value)
    if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
        raise RegressError("A hypothesis can only hold finite numbers.")
    sizes = np.abs(matrix).max(axis=1, keepdims=True)
    if not sizes.all():
        raise RegressError("Each constraint of a hypothesis must involve a term.")
    if np.linalg.matrix_rank(matrix / sizes) < len(matrix):
        raise RegressError("The constraints repeat or contradict each other; leave one out.")
    return matrix, right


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


def _parse(text: str, terms: Sequence[str]) -> np.ndarray:
    """A row for each constraint: its multiple of each term, then its constant."""
    longest_first = sorted(range(len(terms)), key=lambda at: -len(terms[at]))
    names = re.compile("|".join(f"(?P<_term{at}>{_pattern(terms[at])})" for at in longest_first))

    def placeholder(found: re.Match[str]) -> str:
        exact = found[0].strip("`")
        return f"_term{terms.index(exact)}" if exact in terms else str(found.lastgroup)

    hidden = names.sub(placeholder, text)
    stray = re.search(
        r"`[^`]*`|(?<![\w.])(?!_term\d)[^\W\d][\w.]*(\(.*?\)|\[.*?\])*(:[^\s=,]+)?", hidden
    )
    if stray:
        written = re.sub(r"_term(\d+)", lambda found: terms[int(found[1])], stray[0])
        raise unknown("term", written.strip("`"), terms)
    rows: list[np.ndarray] = []
    try:
        for constraint in hidden.split(","):
            sides = [
                _linear(ast.parse(s.strip(), mode="eval").body, len(terms))
                for s in re.split("==?", constraint)
            ]
            rows += [left - right for left, right in pairwise(sides)] or sides
    except (SyntaxError, ValueError, OverflowError, RecursionError, IndexError):
        raise RegressError(
            f"Cannot read the hypothesis {text!r}. Write linear equations, separated by commas, "
            f"in the terms {listing(terms)}."
        ) from None
    return np.array(rows)


def _linear(tree: ast.expr, n_terms: int) -> np.ndarray:
    row = np.zeros(n_terms + 1)
    match tree:
        case ast.Name(id=name):
            row[int(name.removeprefix("_term"))] = 1.0
            return row
        case ast.Constant(value=int() | float() as number):
            row[-1] = number
            return row
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _linear(operand, n_terms) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=op):
            left, right = _linear(tree.left, n_terms), _linear(tree.right, n_terms)
            if isinstance(op, ast.Add | ast.Sub):
                return left + right if isinstance(op, ast.Add) else left - right
            if isinstance(op, ast.Mult) and not (left[:-1].any() and right[:-1].any()):
                return left * right[-1] if left[:-1].any() else right * left[-1]
            if isinstance(op, ast.Div) and right[-1] and not right[:-1].any():
                return left / right[-1]
    raise ValueError("not linear")
