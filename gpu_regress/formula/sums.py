"""Plain sums of names, read without formulaic: it is slow to import, and its `+` is quadratic."""

import re
from collections import Counter
from collections.abc import Sequence

from gpu_regress.formula.expression import Factor

Token = Factor | str
_NAME = r"[A-Za-z_][\w.]*|`[^`\\]+`"
_SUM = rf"(?:{_NAME}|[01.])(?:\s*[-+]\s*(?:{_NAME}|[01.]))*"
_PLAIN = re.compile(rf"\s*(?:{_SUM}\s*)?~\s*{_SUM}\s*")
_TOKEN = re.compile(rf"({_NAME})|(\S)")


def plain_tokens(text: str) -> list[Token] | None:
    """The tokens of a formula that only adds and subtracts names, or else `None`."""
    if not _PLAIN.fullmatch(text):
        return None
    return [sign or Factor.of_column(name.strip("`")) for name, sign in _TOKEN.findall(text)]


def is_added(tokens: Sequence[Token], at: int) -> bool:
    """Whether nothing but a `+` applies to a token, if it is outside all parentheses."""
    if at + 1 < len(tokens) and tokens[at + 1] not in ("+", "-"):
        return False
    if at < 2 or tokens[at - 1] != "+":
        return at == 0
    return isinstance(tokens[at - 2], Factor) or tokens[at - 2] in (")", "0", "1", ".")


def shorten(tokens: Sequence[Token]) -> tuple[list[Token], dict[Factor, list[Factor]]]:
    """Let the first of each run of added factors stand for it, if they occur nowhere else."""
    counts = Counter(token.name for token in tokens if isinstance(token, Factor))
    short: list[Token] = []
    runs: dict[Factor, list[Factor]] = {}
    depth, run, end = 0, [], None
    for at, token in enumerate(tokens):
        if isinstance(token, str):
            depth += (token in "([") - (token in ")]")
        elif depth == 0 and counts[token.name] == 1 and is_added(tokens, at):
            follows, end = end == at - 2, at
            if follows:
                run.append(token)
                short.pop()
                continue
            run = runs[token] = [token]
        short.append(token)
    return short, runs


def intercept_of_sum(short: Sequence[Token]) -> bool | None:
    """Whether a single factor has an intercept, if it is written in a usual way, or else `None`."""
    shape = " ".join(token if isinstance(token, str) else "x" for token in short)
    return {"x": True, "1 + x": True, "0 + x": False, "x - 1": False, "x + 0": False}.get(shape)
