"""Formulas, read as data. Nothing in one is ever run.

Each factor is recognised here and replaced by a placeholder. Formulaic then expands the operators
between the placeholders, and so never sees a name or a call that the user wrote.
"""

import math
import re
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

_COLUMN = r"`[^`]+`|\[\d+\]|[^\W\d][\w.]*"
_POWER = r"\s*(?:\*\*|\^)\s*(-?\d+(?:\.\d+)?)"
_FACTOR = re.compile(
    rf"(?:(C|log|sqrt)\s*\(\s*({_COLUMN})\s*\)|({_COLUMN})(?!\s*\(|[\w.]))(?:{_POWER})?"
)
_WRAPPED = re.compile(rf"I\s*\(\s*{_FACTOR.pattern}\s*\)")
_MAX_TERMS = 5000
_OPERATOR = re.compile(r"\)\s*(?:\*\*|\^)\s*[23](?![\w.])|\*(?!\*)|[-+:/()\s]|[01](?![\w.])")
_ALLOWED = (
    "A formula may hold column names (in `back quotes` if need be), the operators + - : * /, "
    "powers such as x**2, C(x), log(x), sqrt(x), and 0 or 1 for the intercept. For an "
    "offset, hold a term's coefficient at 1 with the option fixed"
)


@dataclass(frozen=True)
class Factor:
    """`function(column) ** power`, where the function is "C", "log", "sqrt" or none."""

    column: str | int
    function: str = ""
    power: float = 1.0

    def __str__(self) -> str:
        name = self.column if isinstance(self.column, str) else f"[{self.column}]"
        name = f"{self.function}({name})" if self.function else name
        return name if self.power == 1 else f"{name}**{self.power:g}"


Term: TypeAlias = list[Factor]  # A product. The intercept is the empty one.


def split_response(formula: Any) -> tuple[str | int | None, str]:
    """Return the column before the tilde, if there is one, and the text of the terms."""
    if not isinstance(formula, str):
        raise ValueError(f"A formula must be text, not {formula!r:.60}.")
    if match := re.match(rf"\s*({_COLUMN})?\s*~", formula):
        return match[1] and _column(match[1]), formula[match.end() :]
    if "~" in re.sub("`[^`]+`", "", formula):
        _refuse(formula, "only the name of one column may stand before the ~")
    return None, formula


def parse_terms(text: str) -> list[Term]:
    """Expand the right-hand side of a formula into terms, those of lower degree first."""
    from formulaic.errors import FormulaicError  # type: ignore[import-untyped]
    from formulaic.parser import DefaultFormulaParser  # type: ignore[import-untyped]

    skeleton, factors = _skeleton(text)
    if len(skeleton) > 50_000 or _most_terms(skeleton) > _MAX_TERMS:
        _refuse(text, f"it may have more than {_MAX_TERMS:,} terms")
    try:
        expanded: Any = DefaultFormulaParser().get_terms(skeleton)
        terms = [
            [factors[int(own.expr[1:])] for own in term.factors if own.expr != "1"]
            for term in expanded.root
        ]
    except (FormulaicError, TypeError):
        _refuse(text, "an operator or a bracket is missing or misplaced")
    if not terms or not text.strip():
        _refuse(text, "it has no terms")
    return sorted(terms, key=len)


def columns_of(terms: list[Term]) -> list[Any]:
    return list(dict.fromkeys(factor.column for term in terms for factor in term))


def name_of(term: Term) -> str:
    return ":".join(map(str, term)) or "Intercept"


def _skeleton(text: str) -> tuple[str, list[Factor]]:
    """Return the text with factor i written as fi, and the factors."""
    skeleton, at = "", 0
    factors: list[Factor] = []
    while at < len(text):
        if match := _WRAPPED.match(text, at) or _FACTOR.match(text, at):
            function, argument, name, power = match.groups()
            if function == "C" and power:
                _refuse(text, "categories have no powers")
            factor = Factor(_column(argument or name), function or "", float(power or 1))
            factors += [factor] * (factor not in factors)
            skeleton += f" f{factors.index(factor)} "
        elif match := _OPERATOR.match(text, at):
            skeleton += match[0]
        else:
            _refuse(text, f"{text[at:]!r:.40} is not allowed. {_ALLOWED}")
        at = match.end()
    if re.search(r"[\d)]\s*[(f]", skeleton):  # Formulaic would take this for a call.
        _refuse(text, "an operator is missing")
    return skeleton, factors


def _most_terms(skeleton: str) -> int:
    """Bound the number of terms without expanding them: "a * b * c * ..." doubles with each."""

    def bound(text: str) -> int:
        def size(product: str) -> int:
            return math.prod(int(count) for count in re.findall(r"\d+", product))

        summands = re.split("[-+]", text)
        total = sum(math.prod(1 + size(part) for part in own.split("*")) - 1 for own in summands)
        return min(total, _MAX_TERMS + 1)

    text, found = re.sub(r"f\d+", "1", skeleton), 1
    while found:
        text, found = re.subn(r"\(([^()]*)\)", lambda inner: f" {bound(inner[1])} ", text)
    return bound(text)


def _column(token: str) -> str | int:
    return int(token[1:-1]) if token.startswith("[") else token.strip("`")


def _refuse(text: str, reason: str) -> NoReturn:
    raise ValueError(f"Cannot read the formula {text.strip()!r:.200}: {reason}.") from None
