"""Sizes that may be symbolic, and what can be proved about them.

A `Size` is an int, or an expanded SymPy polynomial whose symbols carry their own ranges.
"""

import functools
import heapq
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import sympy
import torch

from vkdelegate.edge import torch_private
from vkdelegate.edge.torch_private import ValueRanges, bound_sympy, int_oo, sympy_functions

Size: TypeAlias = Any  # int | sympy.Expr
Shape: TypeAlias = tuple[Size, ...]
Ranges: TypeAlias = Mapping[Any, Any]  # as in ExportedProgram.range_constraints
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_cached = functools.lru_cache(maxsize=1 << 14, typed=True)
_MOST_HALVINGS = 40


class Ranged(sympy.Symbol):
    """An integer symbol that lies in [low, high]. Either may be infinite."""

    low: float
    high: float

    def __new__(cls, name: str, low: float, high: float) -> Any:
        sign = {"positive": True} if low > 0 else {"nonnegative": True} if low == 0 else {}
        symbol = sympy.Symbol.__xnew__(cls, name, integer=True, **sign)
        symbol.low, symbol.high = low, high
        return symbol

    def __getnewargs_ex__(self) -> Any:
        return (self.name, self.low, self.high), {}

    def _hashable_content(self) -> Any:
        return (*super()._hashable_content(), self.low, self.high)


def _number(bound: Any) -> float:
    if bound in (int_oo, sympy.oo):
        return math.inf
    if bound in (-int_oo, -sympy.oo):
        return -math.inf
    # Some operators give the greatest int64 as the bound of a size that has none.
    return math.inf if bound >= 1 << 62 else int(bound)


def ends(values: Any) -> tuple[float, float]:
    """A PyTorch value range as two numbers."""
    return _number(values.lower), _number(values.upper)


def value_range(low: float, high: float) -> Any:
    return ValueRanges(-int_oo if low == -math.inf else low, int_oo if high == math.inf else high)


def expression(value: Any) -> Any:
    """A Python number, or the SymPy form of a symbolic one."""
    if type(value) is int:
        return value
    if isinstance(value, SYMBOLIC):
        value = torch_private.sympy_of(value)
    if isinstance(value, sympy.logic.boolalg.BooleanAtom):
        return bool(value)
    if isinstance(value, sympy.Basic) and value.is_Number:
        return int(value) if value.is_Integer else float(value)
    return value


def shape_of(tensor: torch.Tensor) -> Shape:
    return tuple(map(expression, tensor.shape))


def symbols_of(value: Any) -> set[sympy.Symbol]:
    """The symbols in a number, in a tensor's shape, or in a sequence of either."""
    if isinstance(value, torch.Tensor):
        value = value.shape
    if isinstance(value, tuple | list):
        return set().union(*(symbols_of(item) for item in value if type(item) is not int))
    return set(getattr(expression(value), "free_symbols", ()))


def ranged(value: Any, ranges: Ranges) -> Size:
    """`value` with the range of each integer symbol attached."""
    value = expression(value)
    if not isinstance(value, sympy.Basic):
        return value
    replacements = {}
    for symbol in value.free_symbols:
        if symbol.is_integer and not isinstance(symbol, Ranged):
            low, high = ends(ranges[symbol]) if symbol in ranges else (-math.inf, math.inf)
            replacements[symbol] = Ranged(symbol.name, low, high)
    value = value.xreplace(replacements)
    return normal(value) if getattr(value, "is_integer", False) else expression(value)


def normal(size: Size) -> Size:
    return size if isinstance(size, int) else _expanded(size)


@_cached
def _expanded(size: sympy.Expr) -> Size:
    # SymPy would compare all the arguments of each Max again, for minutes in a plan of scratch.
    large = [each for each in size.atoms(sympy_functions.Max) if _has_more_parts(each, 80)]
    hidden = {each: sympy.Dummy(integer=True) for each in large}
    expanded = sympy.expand(size.xreplace(hidden))
    # PyTorch leaves Min(n + 1, n + 2) as it is.
    for least in expanded.atoms(sympy_functions.Min):
        if len(least.args) == 2 and (gap := least.args[1] - least.args[0]).is_Number:
            expanded = sympy.expand(expanded.xreplace({least: least.args[int(gap) < 0]}))
    return expression(expanded.xreplace({name: each for each, name in hidden.items()}))


def _has_more_parts(size: sympy.Expr, count: int) -> bool:
    return next(itertools.islice(sympy.preorder_traversal(size), count, None), None) is not None


def product(factors: Iterable[Size]) -> Size:
    return _product(*factors)


@_cached
def _product(*factors: Size) -> Size:
    return normal(math.prod(factors))


def bounds(size: Size) -> tuple[float, float]:
    """The least and the greatest value, by interval arithmetic."""
    return (size, size) if isinstance(size, int) else _bounds(size)


@_cached
def _bounds(size: sympy.Expr) -> tuple[float, float]:
    return _bounds_in(size, {})


def _bounds_in(size: sympy.Expr, part: Mapping[Ranged, tuple[float, float]]) -> tuple[float, float]:
    ranges = {s: value_range(*part.get(s, (s.low, s.high))) for s in size.free_symbols}
    return ends(bound_sympy(size, ranges))


def lowest(size: Size) -> float:
    return bounds(size)[0]


def highest(size: Size) -> float:
    """Infinite for a size that has no bound, as one that comes from a float has not."""
    if not isinstance(size, int) and not all(isinstance(s, Ranged) for s in size.free_symbols):
        return math.inf
    return size if isinstance(size, int) else _highest(size)


@_cached
def _highest(size: sympy.Expr) -> float:
    """Intervals take n * (m // n) for the greatest n times the greatest quotient. So the ranges of
    the symbols in divisors are halved, the part with the greatest bound first."""
    divisors = [each.args[1] for each in size.atoms(sympy_functions.FloorDiv)]
    symbols = sorted((s for s in symbols_of(divisors) if 0 <= s.low < s.high < math.inf), key=str)
    whole = _bounds(size)[1]
    if not symbols or math.isinf(whole):
        return whole

    def bound_in(part: list[tuple[float, float]]) -> float:
        return _bounds_in(size, dict(zip(symbols, part, strict=True)))[1]

    reached = bound_in([(symbol.high, symbol.high) for symbol in symbols])
    parts = [(-whole, [(symbol.low, symbol.high) for symbol in symbols])]
    for _ in range(_MOST_HALVINGS):
        bound, part = -parts[0][0], parts[0][1]
        widest = max(range(len(part)), key=lambda i: (part[i][1] + 1) / (part[i][0] + 1))
        low, high = part[widest]
        if bound <= 1.25 * reached or low == high:
            break
        heapq.heappop(parts)
        middle = math.isqrt(int(low * high))
        for half in ((low, middle), (middle + 1, high)):
            smaller = [*part[:widest], half, *part[widest + 1 :]]
            heapq.heappush(parts, (-min(bound_in(smaller), bound), smaller))
    return -parts[0][0]


def typical(size: Size) -> int:
    """A middling value, for choices that affect speed alone."""
    return size if isinstance(size, int) else _typical(size)


@_cached
def _typical(size: sympy.Expr) -> int:
    guesses = {
        symbol: int(min(max(symbol.low, 128), symbol.high)) if isinstance(symbol, Ranged) else 128
        for symbol in size.free_symbols
    }
    return int(size.xreplace({symbol: sympy.Integer(n) for symbol, n in guesses.items()}))


@_cached
def known_le(a: Size, b: Size) -> bool:
    """Whether a <= b for every value of the symbols."""
    if isinstance(a, int) and isinstance(b, int):
        return a <= b
    return _never_negative(normal(b - a))


@_cached
def _never_negative(size: Size) -> bool:
    if lowest(size) >= 0:
        return True
    if isinstance(size, int):
        return False
    if (divided := _by_quotient(size)) is not None and _never_negative(divided):
        return True
    # Intervals miss that n * m - n >= 0. Counted from their least values, the factors show it.
    factors = {f for term in sympy.Add.make_args(size) for f in sympy.Mul.make_args(term)}
    bases = {f.base if f.is_Pow else f for f in factors if not f.is_Number}
    if any(math.isinf(lowest(base)) for base in bases):
        return False
    shifted = sympy.expand(size.xreplace({b: sympy.Dummy() + int(lowest(b)) for b in bases}))
    return all(value >= 0 for value in shifted.as_coefficients_dict().values())


def _by_quotient(size: sympy.Expr) -> Size | None:
    """With some n written as d * (n // d) + r, which shows that n - n // 2 is never negative."""
    for quotient in sorted(size.atoms(sympy_functions.FloorDiv), key=str):
        dividend, divisor = quotient.args
        offset, symbol = dividend.as_coeff_Add()
        if (
            isinstance(symbol, Ranged)
            and symbol in size.xreplace({quotient: sympy.Dummy()}).free_symbols
            and divisor.is_Integer
            and divisor > 1
        ):
            whole = Ranged(f"({quotient})", *bounds(quotient))
            rest = Ranged(f"({quotient})'", 0, int(divisor) - 1)
            return normal(size.xreplace({quotient: whole, symbol: whole * divisor + rest - offset}))
    return None


def at_most(a: Size, b: Size) -> Any:
    """The condition a <= b; True if it always holds."""
    return known_le(a, b) or sympy.Le(a, b, evaluate=False)


def quotient(a: Size, b: Size) -> Size | None:
    """a / b, if b always divides a."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and a % b == 0 else None
    return _quotient(a, b)


@_cached
def _quotient(a: Size, b: Size) -> Size | None:
    if b == 0:
        return None
    a, b = (sympy.sympify(normal(each)) for each in (a, b))
    if not b.is_Add:
        # Cancelling takes milliseconds, and a term divides a sum only if it divides each term.
        terms = [term / b for term in sympy.Add.make_args(a)]
        return normal(sympy.Add(*terms)) if all(sympy.denom(t) == 1 for t in terms) else None
    numerator, denominator = sympy.cancel(a / b).as_numer_denom()
    return normal(numerator) if denominator == 1 else None


@_cached
def floor_divide(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    exact = quotient(a, b)
    return normal(sympy_functions.FloorDiv(a, b)) if exact is None else exact


@_cached
def ceil_divide(a: Size, b: Size) -> Size:
    exact = quotient(a, b)
    return floor_divide(normal(a + b - 1), b) if exact is None else exact


@_cached
def round_up(size: Size, unit: int) -> Size:
    return normal(ceil_divide(size, unit) * unit)


@_cached
def minimum(a: Size, b: Size) -> Size:
    return a if known_le(a, b) else b if known_le(b, a) else sympy_functions.Min(a, b)


@_cached
def maximum(a: Size, b: Size) -> Size:
    return b if known_le(a, b) else a if known_le(b, a) else sympy_functions.Max(a, b)


def at(value: Any, point: Mapping[str, Any]) -> Any:
    """The number or truth that `value` has where the symbols of these names have these values."""
    value = expression(value)
    if not isinstance(value, sympy.Basic):
        return value
    return expression(value.xreplace({s: sympy.sympify(point[s.name]) for s in value.free_symbols}))
