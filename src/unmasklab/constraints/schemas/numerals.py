"""JSON's numbers between two bounds, as terms."""

import json
import math
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache

from rapidfuzz.distance import Prefix

from unmasklab.constraints.terms.patterns import read_pattern
from unmasklab.constraints.terms.terms import NOTHING, Moves, Term, both, either, joined, literal, literals

# An upper bound beyond this is written as if it were this, which keeps the terms small.
LARGE = 10**30
# Longer exponents could overflow a float.
LARGEST_EXPONENT = 99
ZERO, POINT = map(ord, "0.")
# The values of `_Digits.left` right after the point, and further on.
AT_POINT, IN_FRACTION = -1, -2


@lru_cache(maxsize=1024, typed=True)
def numerals(low: float, high: float, whole: bool, steps: frozenset[float]) -> Term:
    """The numbers from `low` to `high`, both included, that are multiples of each of `steps`."""
    if low > high:
        return NOTHING
    scientific = not whole and not steps
    signs = [_unsigned(max(low, 0), high, whole, scientific)]
    if low < 0:
        signs.append(literal("-", _unsigned(max(-high, 0), -low, whole, scientific)))
    return both([either(signs), *map(_multiples, steps)])


def spellings(values: Iterable[float], whole: bool) -> Term:
    endings = [""] if whole else ["", ".0"]
    texts = {json.dumps(value) for value in values if value % 1 or not whole}
    texts |= {f"{int(value)}{end}" for value in values if value % 1 == 0 for end in endings}
    return literals(texts)


def _unsigned(low: float, high: float, whole: bool, scientific: bool) -> Term:
    if whole:
        low, high = math.ceil(low), high if math.isinf(high) else math.floor(high)
    if low > high:
        return NOTHING
    fraction = "" if whole else r"(?:\.[0-9]+)?"
    if (low, high) == (0, math.inf):
        exponent = "(?:[eE][+-]?[0-9]{1,2})?" if scientific else ""
        return read_pattern(f"(?:0|[1-9][0-9]*){fraction}{exponent}").whole()
    first, low_digits = _digits(low)
    last, high_digits = (first, None) if high == math.inf else _digits(LARGE if low * 10 < LARGE < high else high)
    terms: list[Term] = [
        _Digits(size, low_digits if size == first else "1", high_digits if size == last else None, whole)
        for size in range(first, last + 1)
    ]
    if high == math.inf:
        terms.append(read_pattern(f"[1-9][0-9]{{{first},}}{fraction}").whole())
    return either([*terms, _scientific(low, high) if scientific else NOTHING])


def _scientific(low: float, high: float) -> Term:
    """One digit before the point, and the exponents whose whole decade lies within the bounds."""
    fitting = [
        power
        for power in range(-LARGEST_EXPONENT, LARGEST_EXPONENT + 1)
        if low <= float(f"1e{power}") and float(f"1e{power + 1}") <= math.nextafter(high, math.inf)
    ]
    exponents = []
    for sign in ("", "+", "-"):
        sizes = [abs(power) for power in fitting if (power < 0) == (sign == "-")]
        for digits in (1, 2):
            if short := [f"{size:0{digits}}".rstrip("0") for size in sizes if size < 10**digits]:
                exponents.append(literal(sign, _Digits(digits, min(short), max(short), True)))
    return read_pattern(r"[1-9](?:\.[0-9]+)?[eE]").whole(either(exponents))


def _digits(number: float) -> tuple[int, str]:
    """How many digits stand before the point, and all the digits without it. A float counts as it is printed."""
    before, _, after = f"{Decimal(str(abs(number))):f}".partition(".")
    return len(before), (before + after).rstrip("0")


class _Digits(Term):
    """`left` more digits and a fraction. They must not sort below `low`, nor above `high`, which go on in zeros."""

    def __init__(self, left: int, low: str, high: str | None, whole: bool) -> None:
        self.left, self.low, self.high, self.whole = left, low, high, whole
        self.accepts = left in (0, IN_FRACTION) and not low
        # The digits that the bounds leave no choice about, and the one that then settles it.
        tied = 0 if high is None else Prefix.similarity(low, high.ljust(len(low), "0"))
        forced = min(len(low), max(tied, len(low) - len(low.lstrip("9"))) + 1)
        self.least = forced + 1 if forced > left >= 0 else max(left, forced, left == AT_POINT)

    def find_moves(self) -> Moves:
        if self.left == 0:
            return () if self.whole else [(POINT, POINT + 1, _Digits(AT_POINT, self.low, self.high, False))]
        left = self.left - 1 if self.left > 0 else IN_FRACTION
        first, last = int(self.low[:1] or 0), 9 if self.high is None else int(self.high[:1] or 0)
        moves = []
        for digit in range(first, last + 1):
            # A bound holds on only while the digits equal its own.
            low = self.low[1:] if digit == first else ""
            high = self.high[1:] if digit == last and self.high is not None else None
            moves.append((ZERO + digit, ZERO + digit + 1, _Digits(left, low, high, self.whole)))
        return moves


def _multiples(step: float) -> Term:
    _, digits, exponent = Decimal(str(step)).normalize().as_tuple()
    unit = int("".join(map(str, digits))) * 10 ** max(int(exponent), 0)
    return joined(either([literal(""), literal("-")]), _Multiple(unit, max(-int(exponent), 0), 0, False))


class _Multiple(Term):
    """Digits that, with `places` more decimals, make a multiple of `unit`. Those so far leave `remainder`."""

    def __init__(self, unit: int, places: int, remainder: int, in_fraction: bool) -> None:
        self.unit, self.places, self.remainder, self.in_fraction = unit, places, remainder, in_fraction
        self.accepts = remainder * 10**places % unit == 0
        self.least = next(more for more in range(unit + 1) if -remainder * 10**more % unit < 10**more)

    def find_moves(self) -> Moves:
        if self.in_fraction and not self.places:
            return [(ZERO, ZERO + 1, self)] if self.accepts else []
        places = self.places - self.in_fraction
        moves = [] if self.in_fraction else [(POINT, POINT + 1, _Multiple(self.unit, places, self.remainder, True))]
        for digit in range(10):
            remainder = (self.remainder * 10 + digit) % self.unit
            moves.append((ZERO + digit, ZERO + digit + 1, _Multiple(self.unit, places, remainder, self.in_fraction)))
        return moves
