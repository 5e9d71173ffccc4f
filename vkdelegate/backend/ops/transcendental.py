"""Roots, powers, logarithms, and the circular and hyperbolic functions."""

import math
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.backend.ops.registry import aten, elementwise, lowers, pointwise, prims

_LN2 = math.log(2)
# Beyond this, 1 is lost beside the square.
_HUGE = 1e9
# Numerical Recipes' fit of log(erfc(x) / t) + x^2 in t = 1 / (1 + x / 2), good to 1.2e-7.
_ERFC = [-1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806]
_ERFC += [0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277]


def _logarithm(x: Expr, base: int) -> Expr:
    """Exact at the powers of the base, where users round it down."""
    result = fn.log(x) * (1 / math.log(base))
    whole = fn.round_even(result)
    return where(fn.power(ex.number(base, x.dtype), whole).equals(x), whole, result)


def _exp2(x: Expr) -> Expr:
    whole = fn.clamp(fn.round_even(x), -126, 127)
    return fn.exp((x - whole) * _LN2) * fn.from_bits((whole.to(torch.int32) + 127) << 23)


def _cosine_of_sine(x: Expr) -> Expr:
    return fn.sqrt((1 - x) * (1 + x))


def _half_exp(size: Expr) -> Expr:
    """exp(size) / 2, which is finite a little further than exp(size) is."""
    return fn.exp(size - 1) * (math.e / 2)


def _sinh(x: Expr) -> Expr:
    size = fn.absolute(x)
    grown = fn.expm1(size)
    return fn.copysign(where(size < 20, (grown + grown / (grown + 1)) * 0.5, _half_exp(size)), x)


def _cosh(x: Expr) -> Expr:
    size = fn.absolute(x)
    return where(size < 20, (fn.exp(size) + fn.exp(-size)) * 0.5, _half_exp(size))


def _asinh(x: Expr) -> Expr:
    size = fn.absolute(x)
    near = fn.log1p(size + size * size / (1 + fn.sqrt(1 + size * size)))
    return fn.copysign(where(size > _HUGE, fn.log(size) + _LN2, near), x)


def _acosh(x: Expr) -> Expr:
    above = fn.minus(x, 1)
    near = fn.log1p(above + fn.sqrt(above * (x + 1)))
    return where(x < 1, math.nan, where(x > _HUGE, fn.log(x) + _LN2, near))


def _erfc(x: Expr) -> Expr:
    size = fn.minimum(fn.absolute(x), 11)
    t = 1 / (1 + size * 0.5)
    fit = ex.number(_ERFC[-1], x.dtype)
    for coefficient in reversed(_ERFC[:-1]):
        fit = fit * t + coefficient
    tail = t * fn.exp(fit - size * size)
    return where(x < 0, 2 - tail, tail)


def _hypot(x: Expr, y: Expr) -> Expr:
    sizes = fn.absolute(x), fn.absolute(y)
    large = fn.maximum(*sizes)
    ratio = where(large.equals(0), 0, fn.minimum(*sizes) / large)
    return where(fn.is_inf(x) | fn.is_inf(y), math.inf, large * fn.sqrt(1 + ratio * ratio))


pointwise(aten.sqrt, fn.sqrt)
pointwise(aten.rsqrt, lambda x: 1 / fn.sqrt(x))
pointwise(aten.hypot, _hypot)
pointwise(aten.exp, fn.exp)
pointwise(aten.exp2, _exp2)
pointwise(aten.expm1, fn.expm1)
pointwise(aten.log, fn.log)
pointwise(aten.log1p, fn.log1p)
pointwise(aten.log2, lambda x: _logarithm(x, 2))
pointwise(aten.log10, lambda x: _logarithm(x, 10))
pointwise(aten.sin, fn.sin)
pointwise(aten.cos, fn.cos)
pointwise(aten.tan, lambda x: fn.sin(x) / fn.cos(x))
pointwise(aten.asin, lambda x: fn.atan2(x, _cosine_of_sine(x)))
pointwise(aten.acos, lambda x: fn.atan2(_cosine_of_sine(x), x))
pointwise(aten.atan, lambda x: fn.atan2(x, 1))
pointwise(aten.atan2, fn.atan2)
pointwise(aten.sinh, _sinh)
pointwise(aten.cosh, _cosh)
pointwise(aten.tanh, fn.tanh)
pointwise(aten.asinh, _asinh)
pointwise(aten.acosh, _acosh)
pointwise(aten.atanh, lambda x: (fn.log1p(x) - fn.log1p(-x)) * 0.5)
pointwise(aten.erf, fn.erf)
pointwise(aten.erfc, _erfc)
pointwise(aten.pow.Tensor_Tensor, fn.power)
pointwise(aten.pow.Scalar, fn.power)
pointwise(prims.pow, fn.power)


def raised(base: Expr, exponent: Any) -> Expr:
    """To a power that is the same for every element."""

    def by_squaring(base: Expr, count: int) -> Expr:
        if count < 2:
            return base if count else ex.number(1, base.dtype)
        half = by_squaring(base * base, count // 2)
        return half * base if count % 2 else half

    if exponent in (0.5, -0.5):
        return fn.sqrt(base) if exponent > 0 else 1 / fn.sqrt(base)
    if exponent in range(-64, 65):
        require(exponent >= 0 or base.dtype.is_floating_point, "integers have no negative powers")
        result = by_squaring(base, abs(int(exponent)))
        return result if exponent >= 0 else 1 / result
    return fn.power(base, exponent)


@lowers(aten.pow.Tensor_Scalar)
def power(graph: Graph, x: Tensor, exponent: Any) -> Tensor:
    return elementwise(graph, lambda base: raised(base, exponent), x)
