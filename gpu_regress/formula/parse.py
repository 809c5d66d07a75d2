"""Formula text to terms. formulaic supplies the grammar, but only ever sees placeholders."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from gpu_regress.errors import RegressError
from gpu_regress.formula.expression import Factor, Lag
from gpu_regress.formula.factor_parser import parse_factor
from gpu_regress.formula.named_columns import NamedColumns
from gpu_regress.formula.sums import Token, intercept_of_sum, is_added, plain_tokens, shorten

Term = tuple[Factor, ...]
MOST_TERMS = 2_000
_MOST_PRODUCTS = 50_000  # that expanding the operators may try, repeats included
_MOST_CHARACTERS = 200_000
_MOST_INTERACTING = 10


@dataclass(frozen=True)
class Formula:
    responses: Sequence[Factor]
    terms: tuple[tuple[Factor, ...], ...]  # each the product of its factors
    intercept: bool
    ones_are_intercept: bool = False  # as in `lstsq`, in each fit that has such a term
    n_endogenous: int = 0  # how many of the last `terms` are instrumented
    instruments: tuple[tuple[Factor, ...], ...] = ()  # more terms, which only fitting reads

    @cached_property
    def factors(self) -> list[Factor]:
        """The distinct factors on the right."""
        return list(dict.fromkeys(f for term in (*self.terms, *self.instruments) for f in term))

    @cached_property
    def predictors(self) -> list[Factor]:
        """The factors that a prediction needs."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def columns(self) -> list[str]:
        """The columns of the data that it uses."""
        used = (name for factor in (*self.responses, *self.factors) for name in factor.node.sources)
        return list(dict.fromkeys(used))

    @cached_property
    def lagged(self) -> dict[str, Lag]:
        written = () if isinstance(self.responses, NamedColumns) else self.responses
        return lags_in([*written, *self.factors])


def lags_in(factors: Iterable[Factor]) -> dict[str, Lag]:
    """The lagged columns that some factors read, by name."""
    return {leaf.lag.name: leaf.lag for each in factors for leaf in each.node.leaves if leaf.lag}


def parse_formula(
    text: str, responses: Sequence[str] = (), others: Sequence[str] = (), named: Sequence[str] = ()
) -> Formula:
    """Read `y ~ x`, or `~ x` with `responses`. A dot stands for `others`, less the responses.

    The rest of the data's columns are `named` by options.
    """
    if len(text) > _MOST_CHARACTERS:
        raise RegressError(f"A formula can have at most {_MOST_CHARACTERS:,} characters.")
    has_pi = "pi" in others or "pi" in named
    left, right = _sides(text, has_pi)
    if left and responses:
        raise RegressError(
            f"The formula {text!r} has a response, so leave out `responses`, or write it as '~ x'."
        )
    if not (left or responses):
        raise RegressError(f"The formula {text!r} has no response. Write it as 'y ~ x'.")
    dot: tuple[str, ...] = ()
    if any(isinstance(token, str) and token == "." for token in right):
        taken = {*responses, *(name for response in left for name in response.node.sources)}
        dot = tuple(name for name in others if name not in taken)
        if not dot:
            raise RegressError(f"No column is left for the '.' in the formula {text!r}.")
    terms, intercept = _terms(text, has_pi, dot)
    if not (terms or intercept):
        raise RegressError(f"The formula {text!r} has no terms.")
    alone = {term[0].node for term in terms if len(term) == 1}
    bare = {node.value for node in alone if node.operation == "column"}.intersection(responses)
    for name in (*sorted(bare), *(each.name for each in left if each.node in alone)):
        raise RegressError(f"{name!r} is on both sides of the formula.")
    return Formula(left or NamedColumns(tuple(responses)), terms, intercept)


def _mistake(text: str, problem: object) -> RegressError:
    shown = text if len(text) <= 200 else text[:200] + "…"
    return RegressError(f"Cannot read the formula {shown!r}: {str(problem).splitlines()[0]}")


def _tokens(text: str, has_pi: bool) -> list[Token]:
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    tokens: list[Token] = []
    try:
        for token in tokenize(text):
            kind = token.kind.value if token.kind else ""
            if kind == "name":
                tokens.append(Factor.of_column(token.token))
            elif kind == "python":
                tokens.append(parse_factor(token.token, has_pi))
            elif token.token.startswith("~") and token.token != "~":
                tokens += ["~", token.token[1:]]
            else:
                tokens.append("%in%" if token.token == "in" else token.token)
    except FormulaicError as error:
        raise _mistake(text, error) from None
    except (RecursionError, MemoryError):
        raise _mistake(text, "an expression in it is nested too deeply.") from None
    return tokens


@lru_cache(maxsize=256)
def _sides(text: str, has_pi: bool) -> tuple[tuple[Factor, ...], tuple[Token, ...]]:
    """The responses, and the tokens of the right side."""
    tokens = plain_tokens(text) or _tokens(text, has_pi)
    if tokens.count("~") != 1:
        raise _mistake(text, "it needs one '~' between the response and the terms, as in 'y ~ x'.")
    left, right = tokens[: tokens.index("~")], tokens[tokens.index("~") + 1 :]
    responses = tuple(token for token in left[::2] if isinstance(token, Factor))
    if left and (len(left) != 2 * len(responses) - 1 or set(left[1::2]) - {"+"}):
        raise _mistake(text, "join responses with '+', and put arithmetic in I(), as in I(y / n).")
    if any(response.category for response in responses):
        raise _mistake(text, "a response must be a number, not a category.")
    for name in (response.name for response in responses if response.node.is_basis):
        raise _mistake(text, f"{name} has several columns, so it cannot be a response.")
    if not right:
        raise _mistake(text, "nothing follows the '~'. For a mean alone, write 'y ~ 1'.")
    if "|" in right:
        raise _mistake(text, "'|' has no meaning here. Use `by` for groups, `absorb` for effects.")
    return tuple(dict.fromkeys(responses)), tuple(right)


@lru_cache(maxsize=256)
def _terms(text: str, has_pi: bool, dot: tuple[str, ...]) -> tuple[tuple[Term, ...], bool]:
    """The terms of the right side, and whether it has an intercept."""
    written = _sides(text, has_pi)[1]
    added: list[Token] = [token for name in dot for token in ("+", Factor.of_column(name))][1:]
    tokens: list[Token] = []
    for at, token in enumerate(written):
        if token != ".":
            tokens.append(token)
        else:
            tokens += added if is_added(written, at) else ["(", *added, ")"]
        if len(tokens) > _MOST_CHARACTERS:
            raise _mistake(text, f"it expands to too many terms; the limit is {MOST_TERMS:,}.")
    short, runs = shorten(tokens)
    terms: list[Term] = [(first,) for first in runs]
    if (intercept := intercept_of_sum(short)) is None:
        terms, intercept = _expand(text, short)
    terms = [each for term in terms for each in (zip(runs[term[0]]) if term[0] in runs else [term])]
    if len(terms) > MOST_TERMS:
        raise too_many_terms(len(terms))
    return tuple(terms), intercept


def _expand(text: str, tokens: Sequence[Token]) -> tuple[list[Term], bool]:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    distinct = dict.fromkeys(token for token in tokens if isinstance(token, Factor))
    if len(distinct) > MOST_TERMS:
        raise too_many_terms(len(distinct))
    placeholders = {factor: f"f{at}" for at, factor in enumerate(distinct)}
    factors = {name: factor for factor, name in placeholders.items()}
    source = " ".join(placeholders[t] if isinstance(t, Factor) else t for t in tokens)
    parser = DefaultFormulaParser()
    try:
        tree = parser.get_ast(source)
        if _count_products(text, tree, factors) > _MOST_PRODUCTS:
            raise _mistake(text, f"it expands to too many terms; the limit is {MOST_TERMS:,}.")
        expanded = tree.to_terms()
    except FormulaicError as error:
        problem = str(error)
        for name in reversed(factors):
            problem = problem.replace(name, factors[name].name)
        raise _mistake(text, problem) from None
    except RecursionError:
        raise _mistake(text, "it is nested too deeply.") from None
    names = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in expanded]
    if any(len(term) > _MOST_INTERACTING for term in names):
        raise _mistake(text, f"at most {_MOST_INTERACTING} factors can interact.")
    terms = sorted((tuple(factors[name] for name in term) for term in names if term), key=len)
    return terms, [] in names


def too_many_terms(count: int) -> RegressError:
    return RegressError(
        f"The model has {count:,} terms; the limit is {MOST_TERMS:,}. "
        "A category with many levels belongs in `absorb` or `by`."
    )


def _count_products(text: str, tree: Any, factors: dict[str, Factor]) -> int:
    """Bound the work of expanding, and refuse operators that look like arithmetic."""
    count = 0
    while hasattr(tree, "operator") and tree.operator.symbol in "+-":  # long sums lean left
        count += sum(_count_products(text, part, factors) for part in tree.args[1:])
        tree = tree.args[0]
    if not hasattr(tree, "operator"):
        if tree.token not in factors and tree.token != "1":
            raise _mistake(
                text, f"{tree.token} is no term. Arithmetic goes in I(), as in I(2 * x)."
            )
        return count + 1
    first = _count_products(text, tree.args[0], factors)
    if tree.operator.symbol not in ("**", "^"):
        second = _count_products(text, tree.args[1], factors)
        return count + first * second + (0 if tree.operator.symbol == ":" else first + second)
    power = getattr(tree.args[1], "token", "2")
    if first == 1:
        base = factors.get(getattr(tree.args[0], "token", ""))
        name = base.name if base else "x"
        raise _mistake(
            text, f"outside I() a power only crosses terms. Write I({name}**{power}) instead."
        )
    if not power.isdigit():
        raise _mistake(text, "terms can only be crossed to a whole power, as in (a + b + c)**2.")
    return count + first ** min(int(power), 20)
