"""Functions on expressions, with eager PyTorch's results. `shaders/include` has their GLSL."""

from collections.abc import Callable, Sequence

import torch

from vkdelegate.backend.ir.expr import Expr, Op, Operand, apply, number, test, where

__all__ = ["where"]

Combine = Callable[[Expr, Expr], Expr]


def _unary(name: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(name, x)


exp, expm1, log, log1p, sqrt = map(_unary, ("exp", "expm1", "log", "log1p", "sqrt"))
sin, cos, tanh, erf = map(_unary, ("sin", "cos", "tanh", "erf"))
absolute, floor, ceil, trunc, round_even = map(_unary, ("abs", "floor", "ceil", "trunc", "round"))


def power(x: Expr, y: Operand) -> Expr:
    if x.dtype.is_floating_point:
        return apply("pow", x, y)
    return apply("pow", x.to(torch.int64), number(y, torch.int64)).to(x.dtype)


def plus(x: Expr, y: Operand) -> Expr:
    """Rounded where it stands. Drivers would else take `(x + 1e8) - 1e8` for `x`."""
    return apply("precise_add", x, y) if x.dtype.is_floating_point else x + y


def minus(x: Expr, y: Operand) -> Expr:
    """The same."""
    return apply("precise_sub", x, y) if x.dtype.is_floating_point else x - y


def divide(x: Operand, y: Operand) -> Expr:
    """Exact where the quotient can be, which a GPU's own division is not."""
    return apply("divide", x, y)


def atan2(y: Operand, x: Operand) -> Expr:
    return apply("atan2", y, x)


def bits_of(x: Expr) -> Expr:
    return Op("bits", (x,), torch.int32)


def from_bits(bits: Expr) -> Expr:
    return Op("from_bits", (bits,), torch.float32)


def copysign(size: Expr, sign: Expr) -> Expr:
    return from_bits(bits_of(size) & 0x7FFFFFFF | bits_of(sign) & -0x80000000)


def maximum(x: Operand, y: Operand) -> Expr:
    """NaN if either is."""
    return apply("max", x, y)


def minimum(x: Operand, y: Operand) -> Expr:
    """NaN if either is."""
    return apply("min", x, y)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    """Either bound may be None."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def relu(x: Expr) -> Expr:
    return apply("relu", x) if x.dtype.is_floating_point else maximum(x, 0)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def is_nan(x: Expr) -> Expr:
    return test("isnan", x)


def is_inf(x: Expr) -> Expr:
    return test("isinf", x)


def fold(combine: Combine, terms: Sequence[Expr]) -> Expr:
    """Combines terms as a balanced tree, which keeps the expression shallow."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combine(fold(combine, terms[:half]), fold(combine, terms[half:]))
