"""Quotients and remainders."""

from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.backend.ops.registry import aten, elementwise, lowers, pointwise, prims
from vkdelegate.program.tables import schema


def _checked(result: Expr, divisor: Expr) -> Expr:
    if divisor.dtype.is_floating_point or (isinstance(divisor, ex.Const) and divisor.bits):
        return result
    return ex.checked(result, divisor.equals(0), schema.Fault.DivisionByZero)


def _rest(a: Expr, b: Expr) -> Expr:
    """Has the sign of `a`."""
    if a.dtype.is_floating_point:
        return ex.apply(Operation.FMOD, a, b)
    return a - ex.apply(Operation.QUOTIENT, a, b) * b


def _crosses_zero(rest: Expr, b: Expr) -> Expr:
    return ~rest.equals(0) & ((rest < 0) ^ (b < 0))


def truncated(a: Expr, b: Expr) -> Expr:
    if a.dtype.is_floating_point:
        return fn.trunc(fn.divide(a, b))
    return _checked(ex.apply(Operation.QUOTIENT, a, b), b)


def floored_by_nonzero(a: Expr, b: Expr) -> Expr:
    """For integers. It has no check, which would take a binding."""
    return ex.apply(Operation.QUOTIENT, a, b) - _crosses_zero(_rest(a, b), b).to(a.dtype)


def floored(a: Expr, b: Expr) -> Expr:
    if not a.dtype.is_floating_point:
        return _checked(floored_by_nonzero(a, b), b)
    rest = _rest(a, b)
    lower = _crosses_zero(rest, b).to(a.dtype)
    result = fn.round_even(fn.divide(a - rest, b) - lower)
    plain = fn.divide(a, b)
    return where(b.equals(0), plain, where(result.equals(0), fn.copysign(result, plain), result))


def _remainder(a: Expr, b: Expr) -> Expr:
    rest = _rest(a, b)
    return _checked(where(_crosses_zero(rest, b), rest + b, rest), b)


pointwise(aten.div, fn.divide)
pointwise(aten.reciprocal, lambda x: fn.divide(1, x))
pointwise(aten.floor_divide, floored, rounds=True)
pointwise(aten.remainder, _remainder, rounds=True)
pointwise(aten.fmod, lambda a, b: _checked(_rest(a, b), b), rounds=True)
pointwise(prims.fmod, lambda a, b: _checked(_rest(a, b), b), rounds=True)
pointwise(prims.div, lambda a, b: (fn.divide if a.dtype.is_floating_point else truncated)(a, b))


@lowers(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide_rounding(graph: Graph, x: Tensor, y: Any, mode: str | None) -> Tensor:
    def rounded_first(a: Expr, b: Expr) -> Expr:
        return fn.trunc(ex.rounded(fn.divide(a, b), graph.result.declared))

    towards_zero = rounded_first if graph.result.dtype.is_floating_point else truncated
    function = {None: fn.divide, "floor": floored, "trunc": towards_zero}[mode]
    return elementwise(graph, function, x, y)
