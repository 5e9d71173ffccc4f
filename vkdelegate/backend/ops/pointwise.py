"""Arithmetic, activations, comparisons and casts."""

import math
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, Unsupported, require
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.backend.ops.registry import aten, elementwise, lowers, pointwise, prims


def _scaled(x: Expr, factor: Expr) -> Expr:
    return x if factor is ex.number(1, factor.dtype) else x * factor


def _bound(dtype: torch.dtype, side: str, bound: Any) -> Any:
    """One beyond an integer dtype wraps in some releases of PyTorch, and is ignored in others."""
    if not isinstance(bound, int) or dtype.is_floating_point or dtype is torch.bool:
        return bound
    ends = torch.iinfo(dtype)
    if ends.min <= bound <= ends.max:
        return bound
    try:
        return int(torch.tensor(getattr(ends, side), dtype=dtype).clamp(**{side: bound}))
    except RuntimeError as error:
        raise Unsupported(str(error)) from None


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default)
@lowers(aten.clamp_min.default, aten.clamp_min.Tensor)
def clamp(graph: Graph, x: Tensor, low: Any, high: Any = None) -> Tensor:
    dtype = graph.result.dtype
    return elementwise(graph, fn.clamp, x, _bound(dtype, "min", low), _bound(dtype, "max", high))


@lowers(aten.clamp_max.default, aten.clamp_max.Tensor)
def clamp_max(graph: Graph, x: Tensor, high: Any) -> Tensor:
    return clamp(graph, x, None, high)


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


def _unless_nan(combine: fn.Combine, x: Expr, y: Expr) -> Expr:
    if not x.dtype.is_floating_point:
        return combine(x, y)
    return where(fn.is_nan(x), y, where(fn.is_nan(y), x, combine(x, y)))


def _sign_bit(x: Expr) -> Expr:
    return (fn.bits_of(x) if x.dtype.is_floating_point else x) < 0


def _rounding(operator: Any, function: Any) -> None:
    pointwise(operator, lambda x: function(x) if x.dtype.is_floating_point else x, rounds=True)


def _float_test(operator: Any, function: Any) -> None:
    false = ex.number(False, torch.bool)
    pointwise(operator, lambda x: function(x) if x.dtype.is_floating_point else false, rounds=True)


pointwise(aten.add, lambda x, y, alpha: fn.plus(x, _scaled(y, alpha)))
pointwise(aten.sub, lambda x, y, alpha: fn.minus(x, _scaled(y, alpha)))
pointwise(aten.rsub, lambda x, y, alpha: fn.minus(y, _scaled(x, alpha)))
pointwise(aten.mul, lambda x, y: x * y)
pointwise(aten.neg, lambda x: -x)
pointwise(aten.abs, fn.absolute)
pointwise(aten.sign, _sign)
pointwise(aten.copysign, fn.copysign)
pointwise(aten.fmax, lambda x, y: _unless_nan(fn.maximum, x, y))
pointwise(aten.fmin, lambda x, y: _unless_nan(fn.minimum, x, y))
pointwise(aten.maximum, fn.maximum)
pointwise(aten.minimum, fn.minimum)
_rounding(aten.floor, fn.floor)
_rounding(aten.ceil, fn.ceil)
_rounding(aten.trunc, fn.trunc)
_rounding(aten.round, fn.round_even)

pointwise(aten.relu, fn.relu)
pointwise(aten.relu6, lambda x: fn.clamp(x, 0, 6))
pointwise(aten.leaky_relu, lambda x, slope: where(x > 0, x, x * slope))
pointwise(aten.sigmoid, fn.sigmoid)
pointwise(aten.silu, lambda x: x / (1 + fn.exp(-x)))
pointwise(aten.hardsigmoid, lambda x: fn.clamp(x + 3, 0, 6) / 6)
pointwise(aten.hardswish, lambda x: x * fn.clamp(x + 3, 0, 6) / 6)
pointwise(aten.gelu, _gelu)
pointwise(aten.softplus, _softplus)
pointwise(aten.elu, _elu)

pointwise(aten.eq, lambda x, y: x.equals(y), rounds=True)
pointwise(aten.ne, lambda x, y: ~x.equals(y), rounds=True)
pointwise(aten.lt, lambda x, y: x < y, rounds=True)
pointwise(aten.le, lambda x, y: x <= y, rounds=True)
pointwise(aten.gt, lambda x, y: x > y, rounds=True)
pointwise(aten.ge, lambda x, y: x >= y, rounds=True)
pointwise(aten.signbit, _sign_bit, rounds=True)
_float_test(aten.isnan, fn.is_nan)
_float_test(aten.isinf, fn.is_inf)

for _family in ("logical_{}", "bitwise_{}"):
    pointwise(getattr(aten, _family.format("and")), lambda x, y: x & y)
    pointwise(getattr(aten, _family.format("or")), lambda x, y: x | y)
    pointwise(getattr(aten, _family.format("xor")), lambda x, y: x ^ y)
    pointwise(getattr(aten, _family.format("not")), lambda x: ~x)
for _shift in (aten.bitwise_left_shift, aten.__lshift__):
    pointwise(_shift, lambda x, count: x << count)
for _shift in (aten.bitwise_right_shift, aten.__rshift__):
    pointwise(_shift, lambda x, count: x >> count)


@lowers(aten.round.decimals)
def round_to(graph: Graph, x: Tensor, decimals: int) -> Tensor:
    require(x.dtype.is_floating_point, "only floats have decimals")
    unit = 10.0 ** abs(decimals)
    if decimals < 0:
        return graph.map(lambda v: fn.round_even(fn.divide(v, unit)) * unit, x, shape=x.shape)
    return graph.map(lambda v: fn.divide(fn.round_even(v * unit), unit), x, shape=x.shape)


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def convert(graph: Graph, x: Tensor) -> Tensor:
    """A 16-bit float is first given the value that eager holds, which may have overflowed."""
    return graph.convert(graph.convert(x, graph.arguments[0].dtype), graph.result.declared)


@lowers(aten.copy.default)
def copy(graph: Graph, _: Tensor, source: Tensor) -> Tensor:
    source = graph.convert(source, graph.arguments[1].dtype)
    return graph.convert(source, graph.result.declared).expand(graph.result.shape)


@lowers(aten.view.dtype)
def reinterpret(graph: Graph, x: Tensor) -> Tensor:
    pair = {graph.arguments[0].dtype, graph.result.declared}
    if len(pair) == 1 or pair == {torch.int8, torch.uint8}:
        return graph.cast(x, graph.result.dtype)
    require(pair == {torch.float32, torch.int32}, "only float32 and int32 bits are exchanged")
    return graph.map(fn.bits_of if x.dtype.is_floating_point else fn.from_bits, x, shape=x.shape)


@lowers(aten.where.self)
def choose(graph: Graph, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    dtype, shape = graph.result.dtype, graph.result.shape
    return graph.map(
        lambda c, a, b: where(c.to(torch.bool), a.to(dtype), b.to(dtype)),
        condition,
        chosen,
        otherwise,
        shape=shape,
    )


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(graph: Graph, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return choose(graph, mask, graph.convert(value, graph.result.declared), x)
