"""Operators that work element by element."""

import math
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.backend.ops.registry import aten, elementwise, lowers, pointwise
from vkdelegate.program.tables import schema


def _scaled(x: Expr, factor: Expr) -> Expr:
    return x if factor is ex.number(1, factor.dtype) else x * factor


def _gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":
        return x * fn.sigmoid((x + x * x * x * 0.044715) * (2 * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + fn.erf(x * math.sqrt(0.5)))


def _softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    return where(x * beta > threshold, x, fn.log1p(fn.exp(x * beta)) / beta)


def _elu(x: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Expr:
    return where(x > 0, x, fn.expm1(x * input_scale) * alpha) * scale


def _sign(x: Expr) -> Expr:
    return x if x.dtype is torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _rounding(operator: Any, function: Any) -> None:
    pointwise(operator, lambda x: function(x) if x.dtype.is_floating_point else x)


def _float_test(operator: Any, function: Any) -> None:
    false = ex.number(False, torch.bool)
    pointwise(
        operator, lambda x: function(x) if x.dtype.is_floating_point else false, compares=True
    )


pointwise(aten.add, lambda x, y, alpha: x + _scaled(y, alpha))
pointwise(aten.sub, lambda x, y, alpha: x - _scaled(y, alpha))
pointwise(aten.rsub, lambda x, y, alpha: y - _scaled(x, alpha))
pointwise(aten.mul, lambda x, y: x * y)
pointwise(aten.div, lambda x, y: x / y)
pointwise(aten.neg, lambda x: -x)
pointwise(aten.abs, fn.absolute)
pointwise(aten.sign, _sign)
pointwise(aten.reciprocal, lambda x: 1 / x)
pointwise(aten.maximum, fn.maximum)
pointwise(aten.minimum, fn.minimum)
pointwise(aten.clamp, fn.clamp)
pointwise(aten.clamp_min, fn.maximum)
pointwise(aten.clamp_max, fn.minimum)
_rounding(aten.floor, fn.floor)
_rounding(aten.ceil, fn.ceil)
_rounding(aten.trunc, fn.trunc)
_rounding(aten.round, fn.round_even)

pointwise(aten.sqrt, fn.sqrt)
pointwise(aten.rsqrt, lambda x: 1 / fn.sqrt(x))
pointwise(aten.exp, fn.exp)
pointwise(aten.expm1, fn.expm1)
pointwise(aten.log, fn.log)
pointwise(aten.log1p, fn.log1p)
pointwise(aten.log2, lambda x: fn.log(x) * math.log2(math.e))
pointwise(aten.log10, lambda x: fn.log(x) * math.log10(math.e))
pointwise(aten.sin, fn.sin)
pointwise(aten.cos, fn.cos)
pointwise(aten.tan, lambda x: fn.sin(x) / fn.cos(x))
pointwise(aten.tanh, fn.tanh)
pointwise(aten.erf, fn.erf)
pointwise(aten.pow.Tensor_Tensor, fn.power)
pointwise(aten.pow.Scalar, fn.power)

pointwise(aten.relu, fn.relu)
pointwise(aten.relu6, lambda x: fn.clamp(x, 0, 6))
pointwise(aten.hardtanh, fn.clamp)
pointwise(aten.leaky_relu, lambda x, slope: where(x > 0, x, x * slope))
pointwise(aten.sigmoid, fn.sigmoid)
pointwise(aten.silu, lambda x: x / (1 + fn.exp(-x)))
pointwise(aten.hardsigmoid, lambda x: fn.clamp(x + 3, 0, 6) / 6)
pointwise(aten.hardswish, lambda x: x * fn.clamp(x + 3, 0, 6) / 6)
pointwise(aten.gelu, _gelu)
pointwise(aten.softplus, _softplus)
pointwise(aten.elu, _elu)

pointwise(aten.eq, lambda x, y: x.equals(y), compares=True)
pointwise(aten.ne, lambda x, y: ~x.equals(y), compares=True)
pointwise(aten.lt, lambda x, y: x < y, compares=True)
pointwise(aten.le, lambda x, y: x <= y, compares=True)
pointwise(aten.gt, lambda x, y: x > y, compares=True)
pointwise(aten.ge, lambda x, y: x >= y, compares=True)
_float_test(aten.isnan, fn.is_nan)
_float_test(aten.isinf, fn.is_inf)

for _family in ("logical_{}", "bitwise_{}"):
    pointwise(getattr(aten, _family.format("and")), lambda x, y: x & y)
    pointwise(getattr(aten, _family.format("or")), lambda x, y: x | y)
    pointwise(getattr(aten, _family.format("xor")), lambda x, y: x ^ y)
    pointwise(getattr(aten, _family.format("not")), lambda x: ~x)


@lowers(aten._to_copy.default, torch.ops.prims.convert_element_type.default)
def convert(graph: Graph, x: Tensor) -> Tensor:
    return graph.cast(x, graph.result.dtype)


@lowers(aten.copy.default)
def copy(graph: Graph, _: Tensor, source: Tensor) -> Tensor:
    return graph.cast(source, graph.result.dtype).expand(graph.result.shape)


@lowers(aten.where.self)
def choose(graph: Graph, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    dtype, shape = graph.result.dtype, graph.result.shape
    return graph.map(
        lambda c, a, b: where(c, a.to(dtype), b.to(dtype)),
        condition,
        chosen,
        otherwise,
        shape=shape,
    )


@lowers(aten.masked_fill.Scalar)
def masked_fill(graph: Graph, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return graph.map(lambda a, m: where(m, value, a), x, mask, shape=graph.result.shape)


@lowers(aten.pow.Tensor_Scalar)
def power(graph: Graph, x: Tensor, exponent: Any) -> Tensor:
    def by_squaring(base: Expr, count: int) -> Expr:
        if count < 2:
            return base if count else ex.number(1, base.dtype)
        half = by_squaring(base * base, count // 2)
        return half * base if count % 2 else half

    def body(base: Expr) -> Expr:
        if exponent in (0.5, -0.5):
            return fn.sqrt(base) if exponent > 0 else 1 / fn.sqrt(base)
        if exponent in range(-64, 65):
            result = by_squaring(base, abs(int(exponent)))
            return result if exponent >= 0 else 1 / result
        return fn.power(base, exponent)

    return elementwise(graph, body, x)


def _divide_integers(graph: Graph, x: Any, y: Any, floored: bool, remainder: bool) -> Tensor:
    def body(a: Expr, b: Expr) -> Expr:
        quotient = ex.apply("quotient", a, b)
        rest = a - quotient * b
        result = rest if remainder else quotient
        if floored:
            crosses = ~rest.equals(0) & ((rest < 0) ^ (b < 0))
            result = where(crosses, result + (b if remainder else -1), result)
        if isinstance(b, ex.Const) and b.bits:
            return result
        return ex.checked(result, b.equals(0), schema.Fault.DivisionByZero)

    require(not graph.result.dtype.is_floating_point, "only integers are divided with rounding")
    # At once: no later view may hide an error, and no loop may hold the long division's own.
    return graph.realize(elementwise(graph, body, x, y))


@lowers(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide_rounding(graph: Graph, x: Tensor, y: Any, mode: str | None) -> Tensor:
    if mode is None:
        return elementwise(graph, lambda a, b: a / b, x, y)
    return _divide_integers(graph, x, y, floored=mode == "floor", remainder=False)


@lowers(aten.floor_divide.default, aten.floor_divide.Scalar)
def floor_divide(graph: Graph, x: Tensor, y: Any) -> Tensor:
    return _divide_integers(graph, x, y, floored=True, remainder=False)


@lowers(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(graph: Graph, x: Any, y: Any) -> Tensor:
    return _divide_integers(graph, x, y, floored=True, remainder=True)


@lowers(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(graph: Graph, x: Tensor, y: Any) -> Tensor:
    return _divide_integers(graph, x, y, floored=False, remainder=True)
