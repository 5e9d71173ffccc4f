"""Typed scalar expressions: what a kernel computes for one element."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import torch

from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.term import Interned
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

Operand: TypeAlias = Any  # an Expr, or a number that takes the type of the other operand


class Expr(metaclass=Interned):
    dtype: torch.dtype

    @property
    def parts(self) -> tuple[Expr, ...]:
        return ()

    @cached_property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self.parts), default=0)

    @cached_property
    def nesting(self) -> int:
        """Of the deepest index."""
        own = self.index.nesting if isinstance(self, Indexed) else 0
        return max([own, *(part.nesting for part in self.parts)])

    @cached_property
    def variables(self) -> frozenset[ix.Var]:
        if isinstance(self, Indexed):
            return self.index.variables
        return frozenset().union(*(part.variables for part in self.parts))

    def __add__(self, other: Operand) -> Expr:
        return apply(Operation.OR if self.dtype is torch.bool else Operation.ADD, self, other)

    def __mul__(self, other: Operand) -> Expr:
        if not isinstance(other, Expr) and other == 1:
            return self
        return apply(Operation.AND if self.dtype is torch.bool else Operation.MUL, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Expr:
        return apply(Operation.SUB, self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply(Operation.SUB, other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply(Operation.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply(Operation.DIV, other, self)

    def __rshift__(self, count: Operand) -> Expr:
        return apply(Operation.SHR, self, count)

    def __lshift__(self, count: Operand) -> Expr:
        return apply(Operation.SHL, self, count)

    def __neg__(self) -> Expr:
        return apply(Operation.NEG, self)

    def __and__(self, other: Operand) -> Expr:
        return (
            self if other is TRUE else other if self is TRUE else apply(Operation.AND, self, other)
        )

    def __or__(self, other: Operand) -> Expr:
        return apply(Operation.OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return apply(Operation.XOR, self, other)

    def __invert__(self) -> Expr:
        return apply(Operation.NOT, self)

    def __lt__(self, other: Operand) -> Expr:
        return test(Operation.LT, self, other)

    def __le__(self, other: Operand) -> Expr:
        return test(Operation.LE, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return test(Operation.LT, other, self)

    def __ge__(self, other: Operand) -> Expr:
        return test(Operation.LE, other, self)

    def equals(self, other: Operand) -> Expr:
        return test(Operation.EQ, self, other)

    def to(self, dtype: torch.dtype) -> Expr:
        return self if self.dtype is dtype else Op(Operation.CAST, (self,), dtype)


@dataclass(frozen=True, eq=False)
class Const(Expr):
    bits: int  # a float32's bit pattern, or else the value
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Symbolic(Expr):
    """A number that the runtime works out from sizes, and pushes."""

    value: Any
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Local(Expr):
    """A value that the kernel's template provides, such as a finished sum."""

    name: str
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Indexed(Expr):
    index: Index

    @cached_property
    def parts(self) -> tuple[Expr, ...]:
        return tuple(atom.value for atom, _ in self.index.all_terms if isinstance(atom, ix.Lookup))


@dataclass(frozen=True, eq=False)
class Position(Indexed):
    """An index as a value."""

    dtype = torch.int32


@dataclass(frozen=True, eq=False)
class Load(Indexed):
    """An element of a buffer. Its index is always in range, so it may be evaluated anywhere."""

    buffer: Buffer

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return dtypes.computed_in(self.buffer.dtype)


@dataclass(frozen=True, eq=False)
class Op(Expr):
    operation: Operation
    operands: tuple[Expr, ...]
    dtype: torch.dtype

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.operands


def number(value: Any, dtype: torch.dtype) -> Expr:
    """A Python number or a symbolic one, converted as PyTorch converts it."""
    if isinstance(value, Expr):
        return value.to(dtype)
    value = sizes.expression(value)
    if not isinstance(value, int | float):
        return Symbolic(value, torch.int32 if dtype in dtypes.SMALL_INTEGERS else dtype).to(dtype)
    if dtype is torch.float32:
        try:
            packed = struct.pack("<f", value)
        except OverflowError:
            packed = struct.pack("<f", math.copysign(math.inf, value))
        return Const(int.from_bytes(packed, "little"), dtype)
    if dtype is torch.bool:
        return Const(int(bool(value)), dtype)
    least = torch.iinfo(dtype).min
    whole = int(value) if math.isfinite(value) else least
    return Const((whole - least) % (1 << 8 * dtype.itemsize) + least, dtype)


TRUE = number(True, torch.bool)


def _unify(operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    (dtype,) = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    return tuple(number(operand, dtype) for operand in operands)


def apply(operation: Operation, *operands: Operand) -> Expr:
    """An operation whose operands and result have one type."""
    unified = _unify(operands)
    return Op(operation, unified, unified[0].dtype)


def test(operation: Operation, *operands: Operand) -> Expr:
    return Op(operation, _unify(operands), torch.bool)


def where(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    chosen, otherwise = _unify((chosen, otherwise))
    if isinstance(condition, Const):
        return chosen if condition.bits else otherwise
    return Op(Operation.WHERE, (condition, chosen, otherwise), chosen.dtype)


def rounded(value: Any, dtype: torch.dtype) -> Expr:
    """`number`, and for a 16-bit float the nearest value that it has."""
    value = number(value, dtypes.computed_in(dtype))
    if dtype not in dtypes.HALVES or (isinstance(value, Load) and value.buffer.dtype is dtype):
        return value
    rounding = Operation.AS_FLOAT16 if dtype is torch.float16 else Operation.AS_BFLOAT16
    return (
        value if isinstance(value, Op) and value.operation is rounding else apply(rounding, value)
    )


def checked(value: Expr, failed: Expr, fault: int) -> Expr:
    """`value`; and if `failed`, the call ends in the error that the schema's `Fault` bit names."""
    return Op(Operation.CHECK, (value, failed, number(fault, torch.int32)), value.dtype)


def inside(index: Index, extent: Size) -> Expr:
    """Whether 0 <= index < extent."""
    if index.within(extent):
        return TRUE
    if sizes.known_le(index.high + 1, 0) or sizes.known_le(extent, index.low):
        return number(False, torch.bool)
    return Op(Operation.INSIDE, (Position(index), Position(ix.index(extent))), torch.bool)


def walk(*roots: Expr) -> list[Expr]:
    """Each distinct expression in the roots, once."""
    seen = dict.fromkeys(roots)
    pending = list(seen)
    while pending:
        for part in pending.pop().parts:
            if part not in seen:
                seen[part] = None
                pending.append(part)
    return list(seen)


def loads(*roots: Expr) -> list[Load]:
    return [expr for expr in walk(*roots) if isinstance(expr, Load)]


def has_checks(*roots: Expr) -> bool:
    return any(isinstance(expr, Op) and expr.operation is Operation.CHECK for expr in walk(*roots))


def stands_alone(*roots: Expr) -> bool:
    """Whether these need a kernel of their own: no later view may hide a check, and no loop may
    hold another, so that a template's own loops tell how long an invocation runs."""
    operations = ((e.operation, e.dtype) for e in walk(*roots) if isinstance(e, Op))
    return any(each is Operation.CHECK or each.loops(dtype) for each, dtype in operations)


def is_bulky(*roots: Expr) -> bool:
    """Whether these call a function whose code is long."""
    return any(isinstance(e, Op) and e.operation.is_bulky for e in walk(*roots))


class Rewriter:
    """Rebuilds expressions with variables and `known` parts replaced, and simplifies their indices.

    `on_load` may replace each load, once its index is rewritten.
    """

    def __init__(
        self,
        variables: Mapping[Index, Index] | None = None,
        on_load: Callable[[Load], Expr] | None = None,
        known: Mapping[Any, Expr] | None = None,
    ) -> None:
        changed = {old.atom: new for old, new in (variables or {}).items() if old is not new}
        self._memo: dict[Any, Any] = {**changed, **(known or {})}
        self._on_load = on_load
        # Where only variables change, all that has none of them stays.
        self._changed = None if on_load or known else frozenset(changed)

    def _stays(self, part: Expr | Index | ix.Atom) -> bool:
        return self._changed is not None and self._changed.isdisjoint(part.variables)

    def __call__(self, expr: Expr) -> Expr:
        if expr not in self._memo:
            self._memo[expr] = expr if self._stays(expr) else self._expr(expr)
        return self._memo[expr]

    def _expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Load):
            load = Load(self.index(expr.index), expr.buffer)
            return self._on_load(load) if self._on_load else load
        if isinstance(expr, Position):
            return Position(self.index(expr.index))
        if not isinstance(expr, Op):
            return expr
        if expr.operation is Operation.WHERE and isinstance(
            condition := self(expr.operands[0]), Const
        ):
            return self(expr.operands[1 if condition.bits else 2])
        operands = tuple(map(self, expr.operands))
        if expr.operation is Operation.INSIDE:
            position, extent = operands
            assert isinstance(position, Position)
            assert isinstance(extent, Position)
            return inside(position.index, extent.index.offset)
        return Op(expr.operation, operands, expr.dtype)

    def index(self, index: Index) -> Index:
        if self._stays(index):
            return index
        if index not in self._memo:
            parts = [(self._atom(atom), coefficient) for atom, coefficient in index.terms]
            self._memo[index] = ix.combine(parts, index.offset)
        return self._memo[index]

    def _atom(self, atom: ix.Atom) -> Index:
        if atom not in self._memo:
            if self._stays(atom):
                self._memo[atom] = ix.index(atom)
            elif isinstance(atom, ix.Digit):
                digit = self.index(atom.base) // atom.divisor
                self._memo[atom] = digit % atom.extent if atom.wraps else digit
            elif isinstance(atom, ix.Clamp):
                base = self.index(atom.base)
                forced = ix.index(ix.Clamp(base, atom.extent, True))
                self._memo[atom] = forced if atom.forced else base.clamp(atom.extent)
            elif isinstance(atom, ix.Lookup):
                self._memo[atom] = ix.index(ix.Lookup(self(atom.value), atom.extent))
            else:
                self._memo[atom] = ix.index(atom)
        return self._memo[atom]
