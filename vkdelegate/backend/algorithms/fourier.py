"""Fourier transforms in n log n steps, of which nearly all are matrix products.

A signal is [rows, length, parts], where `parts` is 1 for real numbers and 2 for complex ones. A
short one is multiplied by the transform's matrix. A longer one is split by Cooley and Tukey's
method. A length with no small factor, or one that only a run knows, becomes a convolution by
Bluestein's.
"""

import math

import torch

from vkdelegate.backend.algorithms import products
from vkdelegate.backend.algorithms.padding import at_or, pad_axis
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Position, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# The most elements in the matrix of a whole transform, and of the last step of a split one.
_WHOLE, _LAST = 1 << 18, 1 << 14
_LARGEST_RADIX = 32


def _turned(steps: Expr, period: Size, is_sine: Expr) -> Expr:
    """The cosine or sine of so many `period`ths of a turn. Exact at each quarter."""
    whole = ex.number(period, steps.dtype)
    steps = (steps - ex.apply(Operation.QUOTIENT, steps, whole) * whole).to(torch.int32) * 4
    # In quarters of a step, as a sine whose angle is within a quarter turn of 0.
    quarter = ex.number(period, torch.int32)
    angle = where(is_sine, steps, steps + quarter)
    angle = where(angle > quarter * 3, angle - quarter * 4, angle)
    angle = where(angle > quarter, quarter * 2 - angle, angle)
    return fn.sin(fn.divide(angle.to(torch.float32), quarter.to(torch.float32)) * (math.pi / 2))


def _times(graph: Graph, x: Tensor, y: Tensor, sign: int = 1) -> Tensor:
    """The complex product, with the conjugate of `y` for a negative sign. `y` has fewer axes."""
    x, y = graph.share(x), graph.share(y)

    def body(at: Coordinates) -> Expr:
        a, b = (at_or(x, [*at[:-1], ix.index(n)], 0) for n in range(2))
        c, d = (y.at([*at[-y.rank : -1], ix.index(n)]) for n in range(2))
        return where(ex.inside(at[-1], 1), a * c - b * d * sign, a * d * sign + b * c)

    return graph.compute([*x.shape[:-1], 2], [x, y], body)


def _by_matrix(graph: Graph, x: Tensor, length: int, count: int, parts: int, sign: int) -> Tensor:
    rows, given, given_parts = x.shape

    def entry(at: Coordinates) -> Expr:
        j, source, k, part = map(Position, at)
        value = _turned(j * k, length, ~source.equals(part))
        return value * where(source.equals(part), 1, (part - source).to(torch.float32) * sign)

    matrix = Tensor.computed([given, given_parts, count, parts], entry)
    left = x.reshape([1, rows, given * given_parts])
    right = matrix.reshape([1, given * given_parts, count * parts])
    return products.matmul(graph, left, right).reshape([rows, count, parts])


def _split(graph: Graph, x: Tensor, length: int, radix: int, parts: int, sign: int) -> Tensor:
    rows, rest = x.shape[0], length // radix
    columns = pad_axis(graph, x, 1, length).reshape([rows, radix, rest, x.shape[2]]).move_axis(1, 2)
    first = _by_matrix(
        graph, columns.reshape([rows * rest, radix, x.shape[2]]), radix, radix, 2, sign
    )

    def twiddle(at: Coordinates) -> Expr:
        return _turned(Position(at[0]) * Position(at[1]), length, ~ex.inside(at[2], 1))

    twiddles = graph.once(
        ("twiddles", radix, rest), lambda: graph.packed(Tensor.computed([radix, rest, 2], twiddle))
    )
    turned = _times(graph, first.reshape([rows, rest, radix, 2]).move_axis(1, 2), twiddles, sign)
    second = _transform(
        graph, turned.reshape([rows * radix, rest, 2]), rest, rest, parts, sign, _LAST
    )
    return second.reshape([rows, radix, rest, parts]).move_axis(1, 2).reshape([rows, length, parts])


def _as_convolution(graph: Graph, x: Tensor, length: Size, count: Size, sign: int) -> Tensor:
    """With a chirp c, the result is c times the convolution of x c with the conjugate of c."""
    longest = sizes.highest(length)
    require(longest <= 1 << 26, "the length of the transform needs a bound of at most 2^26")
    padded = 1 << (2 * int(longest) - 1).bit_length()
    dtype = torch.int32 if longest < 1 << 15 else torch.int64

    def chirp_at(at: Coordinates) -> Expr:
        distance = fn.minimum(Position(at[0]), padded - Position(at[0]))
        square = distance.to(dtype) * distance.to(dtype)
        value = _turned(square, 2 * length, ~ex.inside(at[1], 1))
        return where(distance < length, value * where(ex.inside(at[1], 1), 1, _minus(sign)), 0)

    conjugate = graph.packed(Tensor.computed([padded, 2], chirp_at))
    weighted = _times(graph, x, conjugate.narrow(0, 0, x.shape[1]), -1)
    spectrum, response = (
        _transform(graph, pad_axis(graph, each, 1, padded), padded, padded, 2, -1, _LAST)
        for each in (weighted, conjugate.reshape([1, padded, 2]))
    )
    product = _times(graph, spectrum, response.reshape([padded, 2]))
    sums = _transform(graph, product, padded, padded, 2, 1, _LAST).narrow(1, 0, count)
    result = _times(graph, sums, conjugate.narrow(0, 0, count), -1)
    return graph.map(lambda value: value * (1 / padded), result, shape=result.shape)


def _minus(sign: int) -> Expr:
    return ex.number(-sign, torch.float32)


def _transform(
    graph: Graph, x: Tensor, length: Size, count: Size, parts: int, sign: int, most: int
) -> Tensor:
    if all(isinstance(each, int) for each in (length, count, x.shape[1])):
        radices = [n for n in range(2, _LARGEST_RADIX + 1) if length % n == 0]
        elements = x.shape[1] * x.shape[2] * count * parts
        if length < 1 << 15 and elements <= (most if radices else _WHOLE):
            return _by_matrix(graph, x, length, count, parts, sign)
        if radices:
            return _split(graph, x, length, radices[-1], parts, sign).narrow(1, 0, count)
    return _as_convolution(graph, x, length, count, sign).narrow(2, 0, parts)


def transform(graph: Graph, x: Tensor, length: Size, count: Size, parts: int, sign: int) -> Tensor:
    """The first `count` sums of x[j] exp(sign 2 pi i j k / length), for a signal that zeros extend
    to that length."""
    result = _transform(graph, x, length, count, parts, sign, _WHOLE)
    if x.shape[2] == 2 or parts == 1:
        return result

    def body(at: Coordinates) -> Expr:
        """These two are real, and a rounding error would flip their angle between pi and -pi."""
        is_real = ex.inside(at[1], 1) | Position(at[1] * 2).equals(length)
        return where(is_real & ~ex.inside(at[2], 1), 0, result.at(at))

    return graph.compute(result.shape, [result], body)
