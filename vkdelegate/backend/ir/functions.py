"""Functions on expressions, with eager PyTorch's results. `shaders/include` has their GLSL."""

import math
import struct
from collections.abc import Callable, Sequence

import torch

from vkdelegate.backend.ir.expr import Const, Expr, Op, Operand, apply, number, test, where
from vkdelegate.backend.ir.operations import Operation

__all__ = ["where"]

Combine = Callable[[Expr, Expr], Expr]


def _unary(operation: Operation) -> Callable[[Expr], Expr]:
    return lambda x: apply(operation, x)


exp, expm1, sqrt = map(_unary, (Operation.EXP, Operation.EXPM1, Operation.SQRT))
log, log1p, absolute = map(_unary, (Operation.LOG, Operation.LOG1P, Operation.ABS))
sin, cos, tanh, erf = map(_unary, (Operation.SIN, Operation.COS, Operation.TANH, Operation.ERF))
floor, ceil, trunc = map(_unary, (Operation.FLOOR, Operation.CEIL, Operation.TRUNC))
round_even = _unary(Operation.ROUND)


def power(x: Expr, y: Operand) -> Expr:
    if x.dtype.is_floating_point:
        return apply(Operation.POW, x, y)
    return apply(Operation.POW, x.to(torch.int64), number(y, torch.int64)).to(x.dtype)


def plus(x: Expr, y: Operand) -> Expr:
    """Rounded where it stands. Drivers would else take `(x + 1e8) - 1e8` for `x`."""
    return apply(Operation.PRECISE_ADD, x, y) if x.dtype.is_floating_point else x + y


def minus(x: Expr, y: Operand) -> Expr:
    """The same."""
    return apply(Operation.PRECISE_SUB, x, y) if x.dtype.is_floating_point else x - y


def divide(x: Operand, y: Operand) -> Expr:
    """Exact where the quotient can be, which a GPU's own division is not."""
    return apply(Operation.DIVIDE, x, y)


def atan2(y: Operand, x: Operand) -> Expr:
    return apply(Operation.ATAN2, y, x)


def bits_of(x: Expr) -> Expr:
    return Op(Operation.BITS, (x,), torch.int32)


def from_bits(bits: Expr) -> Expr:
    return Op(Operation.FROM_BITS, (bits,), torch.float32)


def copysign(size: Expr, sign: Expr) -> Expr:
    return from_bits(bits_of(size) & 0x7FFFFFFF | bits_of(sign) & -0x80000000)


def maximum(x: Operand, y: Operand) -> Expr:
    """NaN if either is."""
    return apply(Operation.MAX, x, y)


def minimum(x: Operand, y: Operand) -> Expr:
    """NaN if either is."""
    return apply(Operation.MIN, x, y)


def _known(bound: Operand) -> float:
    """NaN unless it is a constant."""
    if isinstance(bound, Const) and bound.dtype is torch.float32:
        return float(struct.unpack("<f", bound.bits.to_bytes(4, "little"))[0])
    return bound if isinstance(bound, int | float) else math.nan


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    """Either bound may be None."""
    if x.dtype.is_floating_point and _known(low) <= _known(high):
        return apply(Operation.CLAMP, x, low, high)
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def relu(x: Expr) -> Expr:
    return apply(Operation.RELU, x) if x.dtype.is_floating_point else maximum(x, 0)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def is_nan(x: Expr) -> Expr:
    return test(Operation.ISNAN, x)


def is_inf(x: Expr) -> Expr:
    return test(Operation.ISINF, x)


def fold(combine: Combine, terms: Sequence[Expr]) -> Expr:
    """Combines terms as a balanced tree, which keeps the expression shallow."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combine(fold(combine, terms[:half]), fold(combine, terms[half:]))
