"""Reading `y ~ x + [p ~ z1 + z2]`. Each of its three lists of terms is an ordinary formula's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpu_regress.errors import RegressError

if TYPE_CHECKING:
    from gpu_regress.formula.expression import Factor
    from gpu_regress.formula.parse import Formula
    from gpu_regress.models.estimator import Parser

    Term = tuple[Factor, ...]

_QUOTED = re.compile(r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_MARK = re.compile(r"[][(){}]")
_BEFORE_ARGUMENTS = re.compile(r"[\w.)\]]")  # as in f(x) and x[0]
_STAND_IN = "[...]"  # the name of a column that holds the place of the brackets
_EXAMPLE = "'y ~ x + [p ~ z1 + z2]'"
_ON_THEIR_OWN = (
    f"join the brackets to the other terms with '+', as in {_EXAMPLE}. "
    "Interactions go inside them, as in [p + p:x ~ z + z:x]."
)


def _without_quotes(text: str) -> str:
    return _QUOTED.sub(lambda found: "_" * len(found[0]), text)


def find_brackets(text: str) -> list[tuple[int, int | None]]:
    """Where each pair of square brackets starts and ends, but for those of calls and subscripts."""
    bare, found = _without_quotes(text), []
    opened: list[tuple[int, bool]] = []  # each open mark's place, and whether it is in a call
    for mark in _MARK.finditer(bare):
        at = mark.start()
        if mark[0] in "([{":
            follows_name = at > 0 and _BEFORE_ARGUMENTS.match(bare, at - 1) is not None
            opened.append((at, follows_name or mark[0] == "{" or bool(opened and opened[-1][1])))
        elif opened:
            start, is_in_call = opened.pop()
            if bare[start] == "[" and not is_in_call:
                found.append((start, mark.end() if mark[0] == "]" else None))
    return found + [(at, None) for at, is_in_call in opened if bare[at] == "[" and not is_in_call]


def _has_bar(text: str) -> bool:
    """Whether a '|' parts the formula, as in fixest. Inside a call it means "or"."""
    depth = 0
    for mark in re.findall(r"[(){}|]", _without_quotes(text)):
        if mark == "|" and depth == 0:
            return True
        depth += (mark in "({") - (mark in ")}")
    return False


def _mistake(text: str, problem: str) -> RegressError:
    shown = text if len(text) <= 200 else text[:200] + "…"
    return RegressError(f"Cannot read the instruments in {shown!r}: {problem}")


def _cut(text: str) -> tuple[str, str, str]:
    """The formula with a stand-in for its brackets, then the two sides of what they hold."""
    brackets = find_brackets(text)
    if _has_bar(text):
        raise _mistake(
            text, f"'|' has no meaning here. Write it as {_EXAMPLE}, and use `absorb` for effects."
        )
    if not brackets:
        raise _mistake(text, f"iv needs them in square brackets, as in {_EXAMPLE}.")
    start, stop = brackets[0]
    if len(brackets) > 1:
        raise _mistake(text, "put them all in one pair of brackets, as in [p + q ~ z1 + z2].")
    if stop is None:
        raise _mistake(text, f"the '[' is not closed. Write it as {_EXAMPLE}.")
    inside = text[start + 1 : stop - 1]
    left, *rest = _without_quotes(inside).split("~")
    if len(rest) != 1 or not left.strip() or not rest[0].strip():
        raise _mistake(
            text,
            "the brackets hold the endogenous terms, one '~' and then the instruments, "
            f"as in {_EXAMPLE}.",
        )
    before, after = _without_quotes(text[:start]), text[stop:].lstrip()
    if "~" not in before or before.rstrip()[-1] not in "~+(" or after[:1] not in "+-)":
        raise _mistake(text, _ON_THEIR_OWN)
    outside = f"{text[:start]}`{_STAND_IN}`{text[stop:]}"
    return outside, inside[: len(left)].strip(), inside[len(left) + 1 :].strip()


def _listed(parse: Parser, text: str, side: str) -> tuple[Term, ...]:
    if re.search(r"(?<![\w.])\.(?![\w.])", _without_quotes(side)):
        raise _mistake(text, "a '.' cannot stand inside the brackets. Name the columns.")
    try:
        formula = parse(f"~ {side}", [_STAND_IN], ())
    except RegressError as error:
        problem = str(error).removeprefix(f"Cannot read the formula {f'~ {side}'!r}: ")
        raise _mistake(text, problem) from None
    if not (formula.terms and formula.intercept):
        raise _mistake(
            text, "each side of the brackets lists terms. The intercept is set outside them."
        )
    return formula.terms


def _identity(term: Term) -> frozenset[object]:
    """The same for `a:b` and `b:a`, and for `x` and `I(x)`."""
    return frozenset((factor.node, factor.category) for factor in term)


def _name(term: Term) -> str:
    return ":".join(factor.name for factor in term)


def parse_instrumented(
    parse: Parser, text: str, responses: Sequence[str], others: Sequence[str]
) -> Formula:
    """As `parse_formula`. The endogenous terms come last, and a dot leaves out the brackets'."""
    outside, left, right = _cut(text)
    endogenous, instruments = _listed(parse, text, left), _listed(parse, text, right)
    taken = {name for term in (*endogenous, *instruments) for f in term for name in f.node.sources}
    formula = parse(outside, responses, [name for name in others if name not in taken])
    exogenous = tuple(term for term in formula.terms if _name(term) != _STAND_IN)
    formula, n_found = replace(formula, terms=exogenous), len(formula.terms) - len(exogenous)
    if n_found != 1 or _STAND_IN in formula.columns:
        raise _mistake(text, _ON_THEIR_OWN)
    known, outcomes = set(map(_identity, exogenous)), {_identity((r,)) for r in formula.responses}
    for term in (*endogenous, *instruments):
        if _identity(term) in outcomes:
            raise RegressError(f"{_name(term)!r} is on both sides of the formula.")
    for term in endogenous:
        if _identity(term) in known:
            raise _mistake(text, f"{_name(term)!r} is endogenous, so list it only in the brackets.")
        if _identity(term) in map(_identity, instruments):
            raise _mistake(text, f"{_name(term)!r} cannot be its own instrument.")
    instruments = tuple(term for term in instruments if _identity(term) not in known)
    if not instruments:
        raise _mistake(text, "at least one must be a term that is not outside the brackets too.")
    terms = (*exogenous, *endogenous)
    return replace(formula, terms=terms, n_endogenous=len(endogenous), instruments=instruments)
