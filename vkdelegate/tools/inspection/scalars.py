"""Evaluates a file's scalars, as `runtime/src/format/scalars.cpp` does."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vkdelegate.program.tables import schema

_Op = schema.ScalarOp
_FUNCTIONS: dict[int, Callable[..., Any]] = {
    _Op.Not: operator.not_,
    _Op.Floor: math.floor,
    _Op.Ceil: math.ceil,
    _Op.Trunc: math.trunc,
    _Op.Round: round,
    _Op.ToReal: float,
    _Op.Sqrt: math.sqrt,
    _Op.Add: operator.add,
    _Op.Multiply: operator.mul,
    _Op.Divide: operator.truediv,
    _Op.FloorDivide: operator.floordiv,
    _Op.Modulo: operator.mod,
    _Op.Power: operator.pow,
    _Op.Min: min,
    _Op.Max: max,
    _Op.Equal: operator.eq,
    _Op.Less: operator.lt,
    _Op.LessEqual: operator.le,
    _Op.And: lambda a, b: bool(a and b),
    _Op.Or: lambda a, b: bool(a or b),
    _Op.Select: lambda condition, a, b: a if condition else b,
}
# What a size or a number is taken to be where nothing bounds it.
USUAL = 128


class Scalars:
    def __init__(self, tables: Sequence[Any], variables: Mapping[int, Any] | None = None) -> None:
        self._tables, self._variables = tables, dict(variables or {})
        self._values: dict[int, Any] = {}

    def __call__(self, index: int) -> Any:
        if index not in self._values:
            self._values[index] = self._compute(self._tables[index])
        return self._values[index]

    def _compute(self, table: Any) -> Any:
        if table.op in (_Op.Integer, _Op.Real):
            return table.integer if table.op == _Op.Integer else table.real
        if table.op == _Op.Variable:
            return self._variables.get(table.integer, USUAL)
        try:
            return _FUNCTIONS[table.op](*(self(int(operand)) for operand in table.operands))
        except (ArithmeticError, ValueError):  # a run at such sizes is refused, or skips this
            return 0

    def assign(self, variable: int, value: Any) -> None:
        self._variables[variable], self._values = value, {}

    def bind(self, index: int, value: Any) -> None:
        if (table := self._tables[index]).op == _Op.Variable:
            self.assign(table.integer, value)

    def satisfy(self, condition: int) -> None:
        """Moves a variable to its bound, if that is what a failing check is about."""
        if not self(condition) and (table := self._tables[condition]).op == _Op.LessEqual:
            low, high = map(int, table.operands)
            for variable, bound in ((low, high), (high, low)):
                if self._tables[bound].op == _Op.Integer:
                    self.bind(variable, self(bound))
