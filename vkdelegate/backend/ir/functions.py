"""Functions on expressions, with eager PyTorch's results. `shaders/include` has their GLSL."""

from collections.abc import Callable, Sequence

from vkdelegate.backend.ir.expr import Expr, Operand, apply, test, where

__all__ = ["where"]

Combine = Callable[[Expr, Expr], Expr]


def _unary(name: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(name, x)


exp, expm1, log, log1p, sqrt = map(_unary, ("exp", "expm1", "log", "log1p", "sqrt"))
sin, cos, tanh, erf = map(_unary, ("sin", "cos", "tanh", "erf"))
absolute, floor, ceil, trunc, round_even = map(_unary, ("abs", "floor", "ceil", "trunc", "round"))


def power(x: Operand, y: Operand) -> Expr:
    return apply("pow", x, y)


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
