"""Turns SymPy expressions into the scalars that the runtime evaluates."""

from collections.abc import Sequence
from typing import Any

import sympy

from vkdelegate.edge import sizes
from vkdelegate.errors import ExportError
from vkdelegate.program.tables import schema, table

# By the name of the SymPy or PyTorch class. Those with more than two operands are associative.
_OPERATIONS = {
    **{name: name for name in ("Add", "Min", "Max", "And", "Or", "Not")},
    "Mul": "Multiply",
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "FloorDivide"),
    **dict.fromkeys(("Mod", "PythonMod"), "Modulo"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "Divide"),
    **dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), "Power"),
    **dict.fromkeys(("floor", "FloorToInt"), "Floor"),
    **dict.fromkeys(("ceiling", "CeilToInt"), "Ceil"),
    "TruncToInt": "Trunc",
    "RoundToInt": "Round",
    "ToFloat": "ToReal",
    "OpaqueUnaryFn_sqrt": "Sqrt",
    "Equality": "Equal",
    "StrictLessThan": "Less",
    "LessThan": "LessEqual",
    "Where": "Select",
    "ITE": "Select",
}


class ScalarPool:
    """Equal expressions are stored once. A symbol is a variable, by its name."""

    def __init__(self) -> None:
        self.tables: list[Any] = []
        self.variables: dict[str, int] = {}
        self.symbols: list[Any] = []
        self._by_content: dict[object, int] = {}
        self._by_expression: dict[Any, int] = {}

    def variable(self, symbol: Any) -> int:
        if symbol.name not in self.variables:
            self.variables[symbol.name] = len(self.symbols)
            self.symbols.append(symbol)
        return self.variables[symbol.name]

    def fresh(self) -> Any:
        """A symbol that nothing else uses."""
        symbol = sympy.Symbol(f"${len(self.variables)}", integer=True)
        self.variable(symbol)
        return symbol

    def __call__(self, value: Any) -> int:
        if not isinstance(value, int | sympy.Basic):
            value = sizes.expression(value)
        # 1.0 equals 1, and -0.0 equals 0.0.
        if isinstance(value, float | sympy.Float):
            return self._node("Real", real=float(value))
        if (known := self._by_expression.get(value)) is None:
            known = self._by_expression[value] = self._translate(sizes.expression(value))
        return known

    def _node(self, op: str, operands: Sequence[int] = (), **value: Any) -> int:
        key = (op, *operands, repr(value))
        if key not in self._by_content:
            self._by_content[key] = len(self.tables)
            code = getattr(schema.ScalarOp, op)
            self.tables.append(table("Scalar", op=code, operands=list(operands), **value))
        return self._by_content[key]

    def _balanced(self, op: str, operands: Sequence[int]) -> int:
        if len(operands) == 1:
            return operands[0]
        half = len(operands) // 2
        halves = [self._balanced(op, operands[:half]), self._balanced(op, operands[half:])]
        return self._node(op, halves)

    def _translate(self, value: Any) -> int:
        if isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
            return self._node("Integer", integer=int(value))
        if isinstance(value, int | float):
            return self._node("Real", real=float(value))
        kind = type(value).__name__
        if value.is_Symbol:
            return self._node("Variable", integer=self.variable(value))
        if kind == "Piecewise":
            result = self(value.args[-1].expr)
            for case in reversed(value.args[:-1]):
                result = self._node("Select", [self(case.cond), self(case.expr), result])
            return result
        operands = [self(argument) for argument in value.args]
        if op := _OPERATIONS.get(kind):
            several = len(operands) > 2 and op != "Select"
            return self._balanced(op, operands) if several else self._node(op, operands)
        match kind:
            case "Identity":
                return operands[0]
            case "Unequality":
                return self._node("Not", [self._node("Equal", operands)])
            case "StrictGreaterThan":
                return self._node("Less", operands[::-1])
            case "GreaterThan":
                return self._node("LessEqual", operands[::-1])
            case "Abs":
                return self._node("Max", [operands[0], self(-value.args[0])])
            case "TruncToFloat":
                return self._node("ToReal", [self._node("Trunc", operands)])
            case "ModularIndexing":
                return self._node("Modulo", [self._node("FloorDivide", operands[:2]), operands[2]])
        raise ExportError(f"the runtime cannot evaluate {kind} in the size or number {value}")
