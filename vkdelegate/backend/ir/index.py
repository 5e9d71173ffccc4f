"""Integer index arithmetic that simplifies itself from the ranges of its parts.

Views fold into these. What a reshape splits into digits, the strides of a dense buffer put
together again, so most kernels end up with no division at all.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vkdelegate.backend.ir.term import Interned, remembered
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size, known_le, normal, quotient

if TYPE_CHECKING:
    from vkdelegate.backend.ir.expr import Expr


class Atom(metaclass=Interned):
    """A term of an index. It lies in [0, extent)."""

    extent: Size

    @property
    def rank(self) -> tuple[str, int]:
        """Orders terms: by form first, so that layers of other sizes print alike."""
        raise NotImplementedError

    @property
    def variables(self) -> frozenset[Var]:
        if isinstance(self, Digit | Clamp):
            return self.base.variables
        return self.value.variables if isinstance(self, Lookup) else frozenset([self])  # type: ignore[list-item]


def _checksum(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


@dataclass(frozen=True, eq=False)
class Var(Atom):
    name: str
    extent: Size

    @cached_property
    def rank(self) -> tuple[str, int]:
        return self.name, _checksum(self.extent)


@dataclass(frozen=True, eq=False)
class Digit(Atom):
    """base // divisor, modulo `extent` if it `wraps`. The base is never negative."""

    base: Index
    divisor: Size
    extent: Size
    wraps: bool

    @cached_property
    def rank(self) -> tuple[str, int]:
        form, detail = self.base.rank
        kind = "/" * (self.divisor != 1) + "%" * self.wraps
        return f"{form}{kind}", _checksum(detail, self.divisor, self.extent)


@dataclass(frozen=True, eq=False)
class Clamp(Atom):
    """The value in [0, extent) that is nearest to base; 0 if the extent is.

    One that is `forced` stays even where the base seems to be in range: ranges say nothing true
    about the coordinates of an empty tensor.
    """

    base: Index
    extent: Size
    forced: bool

    @cached_property
    def rank(self) -> tuple[str, int]:
        return f"{self.base.rank[0]}^", _checksum(self.base.rank[1], self.extent)


@dataclass(frozen=True, eq=False)
class Lookup(Atom):
    """An int32 that comes from data, and is known to be in range."""

    value: Expr
    extent: Size

    @cached_property
    def rank(self) -> tuple[str, int]:
        return "@", _checksum(self.extent)


@dataclass(frozen=True, eq=False)
class Index(metaclass=Interned):
    """offset + the sum of atom * coefficient."""

    terms: tuple[tuple[Atom, Size], ...]
    offset: Size

    @cached_property
    def rank(self) -> tuple[str, int]:
        form = str(_checksum(*(atom.rank[0] for atom, _ in self.terms)))
        return form, _checksum(self.offset, *((atom.rank[1], c) for atom, c in self.terms))

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*(atom.variables for atom, _ in self.terms))

    @cached_property
    def bases(self) -> tuple[Index, ...]:
        """The indices that the terms divide or clamp."""
        return tuple(atom.base for atom, _ in self.terms if isinstance(atom, Digit | Clamp))

    @cached_property
    def nesting(self) -> int:
        return max((base.nesting + 1 for base in self.bases), default=0)

    @cached_property
    def all_terms(self) -> tuple[tuple[Atom, Size], ...]:
        """With those of the bases, each once. The digits of a number share it, so a walk that
        does not remember takes exponential time."""
        nested = (term for base in self.bases for term in base.all_terms)
        return tuple(dict.fromkeys((*self.terms, *nested)))

    @cached_property
    def has_lookups(self) -> bool:
        return any(isinstance(atom, Lookup) for atom, _ in self.all_terms)

    @cached_property
    def is_fixed(self) -> bool:
        """Whether no dynamic size occurs in it."""
        numbers = [self.offset, *(n for atom, c in self.terms for n in (c, atom.extent))]
        numbers += [atom.divisor for atom, _ in self.terms if isinstance(atom, Digit)]
        return all(isinstance(n, int) for n in numbers) and all(b.is_fixed for b in self.bases)

    @cached_property
    def strides(self) -> dict[Atom, int]:
        """Roughly how far the index moves with each variable."""
        found: dict[Atom, int] = {}
        for atom, coefficient in self.terms:
            inner = atom.base.strides if isinstance(atom, Digit | Clamp) else {atom: 1}
            for var, step in inner.items():
                stride = step * abs(sizes.typical(coefficient))
                found[var] = min(stride, found.get(var, stride))
        return found

    @cached_property
    def _reach(self) -> tuple[Size, Size]:
        low = high = self.offset
        for atom, coefficient in self.terms:
            span = normal(coefficient * (atom.extent - 1))
            if known_le(0, coefficient):
                high += span
            elif known_le(coefficient, 0):
                low += span
            else:
                low, high = low + sizes.minimum(span, 0), high + sizes.maximum(span, 0)
        return normal(low), normal(high)

    @property
    def low(self) -> Size:
        return self._reach[0]

    @property
    def high(self) -> Size:
        return self._reach[1]

    @remembered
    def within(self, extent: Size) -> bool:
        """Whether this is always in [0, extent)."""
        return known_le(0, self.low) and known_le(self.high + 1, extent)

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is nothing else."""
        alone = len(self.terms) == 1 and self.terms[0][1] == 1 and self.offset == 0
        return self.terms[0][0] if alone else None

    @remembered
    def __add__(self, other: Index | Size) -> Index:
        other = index(other)
        return _sum((*self.terms, *other.terms), self.offset + other.offset)

    __radd__ = __add__

    def __sub__(self, other: Index | Size) -> Index:
        return self + index(other) * -1

    @remembered
    def __mul__(self, factor: Size) -> Index:
        if factor == 1:
            return self
        return _sum([(atom, c * factor) for atom, c in self.terms], self.offset * factor)

    @remembered
    def __floordiv__(self, divisor: Size) -> Index:
        """For an index that is never negative."""
        if divisor == 1:
            return self
        whole, rest = self._split(divisor)
        if rest.within(divisor):
            return whole
        if factored := rest._factor(divisor):
            return whole + factored[0] // factored[1]
        if isinstance(inner := rest.atom, Digit):
            left = quotient(inner.extent, divisor)
            if not inner.wraps or left is not None:
                digit = inner.base // normal(inner.divisor * divisor)
                return whole + (digit % left if inner.wraps else digit)
        extent = sizes.ceil_divide(normal(rest.high + 1), _positive(divisor))
        return whole + index(Digit(rest, divisor, extent, False))

    @remembered
    def __mod__(self, modulus: Size) -> Index:
        """For an index that is never negative."""
        if modulus == 1:
            return ZERO
        rest = self._split(modulus)[1]
        if rest.within(modulus):
            return rest
        if factored := rest._factor(modulus):
            coarse, left, unit, fine = factored
            return (coarse % left) * unit + fine
        inner = rest.atom
        if isinstance(inner, Digit) and (not inner.wraps or quotient(inner.extent, modulus)):
            return index(Digit(inner.base, inner.divisor, modulus, True))
        return index(Digit(rest, 1, modulus, True))

    @remembered
    def clamp(self, extent: Size) -> Index:
        if self.within(extent):
            return self
        if not self.terms and isinstance(self.offset, int) and isinstance(extent, int):
            return index(max(min(self.offset, extent - 1), 0))
        return ZERO if extent == 1 else index(Clamp(self, extent, False))

    def _split(self, unit: Size) -> tuple[Index, Index]:
        """(whole, rest) with self = whole * unit + rest, and a rest that is never negative."""
        parts = [(atom, c, quotient(c, unit)) for atom, c in self.terms]
        carried = quotient(self.offset, unit)
        if carried is None:
            plain = isinstance(self.offset, int) and isinstance(unit, int) and unit > 0
            carried = self.offset // unit if plain else 0
        rest = _sum([(a, c) for a, c, q in parts if q is None], self.offset - carried * unit)
        if not known_le(0, rest.low):
            return ZERO, self
        return _sum([(a, q) for a, _, q in parts if q is not None], carried), rest

    def _factor(self, divisor: Size) -> tuple[Index, Size, Size, Index] | None:
        """(coarse, divisor / unit, unit, fine) with self = coarse * unit + fine and fine < unit."""
        for _, unit in self.terms:
            if unit != 1 and known_le(0, unit) and (left := quotient(divisor, unit)) is not None:
                coarse, fine = self._split(unit)
                if coarse is not ZERO and left != 1 and fine.within(unit):
                    return coarse, left, unit, fine
        return None


ZERO = Index((), 0)


def _positive(size: Size) -> Size:
    return sizes.maximum(size, 1)


def index(value: Index | Atom | Size) -> Index:
    if isinstance(value, Index):
        return value
    return Index(((value, 1),), 0) if isinstance(value, Atom) else Index((), normal(value))


@remembered
def variable(name: str, extent: Size) -> Index:
    return ZERO if extent == 1 else index(Var(name, extent))


def lookup(value: Expr, extent: Size) -> Index:
    return ZERO if extent == 1 else index(Lookup(value, extent))


def _sum(terms: Iterable[tuple[Atom, Size]], offset: Size) -> Index:
    merged: dict[Any, Size] = {}
    for atom, coefficient in terms:
        merged[atom] = normal(merged[atom] + coefficient if atom in merged else coefficient)
    merged = {atom: c for atom, c in merged.items() if c != 0}
    digits = [atom for atom in merged if isinstance(atom, Digit)]
    for low, high in itertools.permutations(digits, 2):
        adjacent = low.wraps and merged[high] == normal(merged[low] * low.extent)
        if adjacent and (joined := _joined(high, low)) is not None:
            others = [(atom, c) for atom, c in merged.items() if atom not in (low, high)]
            return _sum(others, offset) + joined * merged[low]
    return Index(tuple(sorted(merged.items(), key=lambda term: term[0].rank)), normal(offset))


def _joined(high: Digit, low: Digit) -> Index | None:
    """high * low.extent + low as one digit, if the two are neighbours in one number."""
    if (divisor := quotient(high.divisor, low.extent)) is None:
        return None
    both = high.base // divisor
    if both % low.extent is not index(low):
        return None
    return both % normal(low.extent * high.extent) if high.wraps else both


def combine(parts: Iterable[tuple[Index, Size]], offset: Size = 0) -> Index:
    """offset + the sum of index * coefficient."""
    return _combined(tuple(parts), offset)


@remembered
def _combined(parts: tuple[tuple[Index, Size], ...], offset: Size) -> Index:
    terms = []
    for part, factor in parts:
        scaled = part * factor
        terms += scaled.terms
        offset += scaled.offset
    return _sum(terms, offset)


def flatten(coordinates: Sequence[Index], shape: Shape) -> Index:
    """The row-major position of an element."""
    return combine(zip(coordinates, _strides(tuple(shape)), strict=True))


@remembered
def _strides(shape: Shape) -> Shape:
    return tuple(sizes.product(shape[axis + 1 :]) for axis in range(len(shape)))


def unflatten(position: Index, shape: Shape) -> tuple[Index, ...]:
    """The coordinates of the element at a row-major position, which is in range."""
    if 0 in shape:
        return (ZERO,) * len(shape)
    strides = _strides(tuple(shape))
    return tuple(position // stride % size for stride, size in zip(strides, shape, strict=True))
