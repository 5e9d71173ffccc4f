"""Factorizations of small matrices, and solves with their factors. All take [batches, rows,
columns].

Each step of an algorithm is a dispatch over all batches, so the dispatches grow with the side of a
matrix and not with their number. The conventions are LAPACK's, as eager's are.
"""

import math
import operator

import torch

from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.algorithms.rounds import Line, Workspace, Write, looped, number
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.edge import sizes

_ZERO = ex.number(0, torch.float32)
_MOST_ROTATED = 512


def lu(graph: Graph, x: Tensor) -> tuple[Tensor, Tensor]:
    """Both triangles in one matrix, and the row that changed places with each, from 0 as int32."""
    batches, rows, columns = x.shape
    steps, side = sizes.minimum(rows, columns), sizes.maximum(rows, columns)
    work = Workspace(graph, torch.float32, x, (batches, steps), (batches, 3, side))
    a, pivots, saved = work.tensors
    pivot_row, old_row, column = map(ix.index, range(3))

    def pivot_of(batch: Index, k: Index) -> Expr:
        return pivots.at([batch, k]).to(torch.int32)

    def search(line: Line) -> Write:
        (batch,), k = line.at, line.round

        def better(i: Index, largest: Expr, row: Expr) -> list[Expr]:
            size = fn.absolute(a.at([batch, i, k]))
            wins = (number(i) >= number(k)) & (size > largest)
            return [where(wins, size, largest), where(wins, number(i), row)]

        row = line.fold(rows, better, [_ZERO, number(k)])[1]
        return Write(pivots, [batch, k], row.to(torch.float32))

    def save(line: Line) -> Write:
        (batch, which, n), k = line.at, line.round
        row = ix.lookup(where(ex.inside(which, 1), pivot_of(batch, k), number(k)), rows)
        in_row, in_column = a.at([batch, row, n.clamp(columns)]), a.at([batch, n.clamp(rows), k])
        return Write(saved, line.at, where(ex.inside(which, 2), in_row, in_column))

    def eliminate(line: Line) -> Write:
        (batch, i, j), k = line.at, line.round
        is_moved = number(i).equals(pivot_of(batch, k))
        top, pivot = saved.at([batch, pivot_row, j]), saved.at([batch, pivot_row, k])
        own = where(is_moved, saved.at([batch, old_row, j]), a.at(line.at))
        first = where(is_moved, saved.at([batch, column, k]), saved.at([batch, column, i]))
        factor = where(pivot.equals(0), first, fn.divide(first, pivot))
        below = where(number(j) < number(k), own, own - factor * top)
        below = where(number(j).equals(number(k)), factor, below)
        value = where(number(i).equals(number(k)), top, below)
        return Write(a, line.at, value, number(i) >= number(k))

    work.run(steps, ([batches], search), (saved.shape, save), (x.shape, eliminate))
    return a, graph.cast(pivots, torch.int32)


def row_order(graph: Graph, pivots: Tensor, rows: sizes.Size) -> Tensor:
    """For each row after the exchanges that `lu` gives, the row that it was before them."""
    batches, steps = graph.realize(pivots).shape

    def origin(line: Line) -> Expr:
        def undo(step: Index, row: Expr) -> list[Expr]:
            k = step * -1 + (steps - 1)
            other = pivots.at([line.at[0], k])
            return [where(row.equals(number(k)), other, where(row.equals(other), number(k), row))]

        return line.fold(steps, undo, [number(line.at[1])])[0]

    return looped(graph, (batches, rows), torch.int32, origin)


def solve_lower(graph: Graph, lower: Tensor, right: Tensor, is_unit: bool) -> Tensor:
    """Reads only the lower triangle, and its diagonal unless that `is_unit`."""
    work = Workspace(graph, torch.float32, right)
    (x,), lower = work.tensors, graph.realize(lower)

    def solved(batch: Index, i: Index, j: Index) -> Expr:
        value = x.at([batch, i, j])
        return value if is_unit else fn.divide(value, lower.at([batch, i, i]))

    def substitute(line: Line) -> Write:
        (batch, i, j), k = line.at, line.round
        value = x.at(line.at) - lower.at([batch, i, k]) * solved(batch, k, j)
        return Write(x, line.at, value, number(i) > number(k))

    work.run(right.shape[1], (right.shape, substitute))
    return graph.compute(right.shape, [x, lower], lambda at: solved(*at))


def cholesky(graph: Graph, x: Tensor) -> tuple[Tensor, Tensor]:
    """The lower factor, from the lower triangle; and the squares of its diagonal, of which one is
    not positive unless the matrix is positive-definite."""
    work = Workspace(graph, torch.float32, x)
    (a,) = work.tensors

    def eliminate(line: Line) -> Write:
        (batch, i, j), k = line.at, line.round
        factor = fn.divide(a.at([batch, j, k]), a.at([batch, k, k]))
        is_left = (number(j) > number(k)) & (number(i) >= number(j))
        return Write(a, line.at, a.at(line.at) - a.at([batch, i, k]) * factor, is_left)

    def factor(at: Coordinates) -> Expr:
        root = fn.sqrt(a.at([at[0], at[2], at[2]]))
        return where(number(at[1]) >= number(at[2]), fn.divide(a.at(at), root), 0)

    work.run(x.shape[1], (x.shape, eliminate))
    squares = a.view(x.shape[:2], lambda at: [at[0], at[1], at[1]])
    return graph.compute(x.shape, [a], factor), squares


def _normalized(graph: Graph, x: Tensor) -> tuple[Tensor, Tensor]:
    """Over a power of two for each matrix, so that sums of squares keep to float32's range."""

    def power_of_two(peak: Expr) -> Expr:
        return fn.from_bits(fn.clamp(fn.bits_of(peak) & 0x7F800000, 1 << 23, 253 << 23))

    peaks = reduce(
        graph, graph.map(fn.absolute, graph.share(x), shape=x.shape), [1, 2], fn.maximum, 0
    )
    scales = graph.map(power_of_two, peaks, shape=peaks.shape)
    return graph.map(fn.divide, x, scales, shape=x.shape), scales


def _reflector(top: Expr, below: Expr) -> tuple[Expr, Expr, Expr]:
    """For a column with these squares below its top: what the top becomes, the reflector's
    coefficient, and the factor that makes its vector of the column."""
    is_done = below.equals(0)
    length = where(is_done, top, -fn.copysign(fn.sqrt(top * top + below), top))
    return length, where(is_done, 0, (length - top) / length), where(is_done, 0, 1 / (top - length))


def householder(graph: Graph, x: Tensor) -> tuple[Tensor, Tensor]:
    """As `geqrf`: R with the reflectors' vectors below it, and their coefficients."""
    (batches, rows, columns), (x, scales) = x.shape, _normalized(graph, x)
    steps = sizes.minimum(rows, columns)
    work = Workspace(graph, torch.float32, x, (batches, 2, columns))
    a, amounts = work.tensors

    def beneath(batch: Index, i: Index, k: Index) -> Expr:
        return where(number(i) > number(k), a.at([batch, i, k]), 0)

    def project(line: Line) -> Write:
        (batch, for_the_rest, j), k = line.at, line.round

        def add(i: Index, squares: Expr, products: Expr) -> list[Expr]:
            own = beneath(batch, i, k)
            return [squares + own * own, products + own * a.at([batch, i, j])]

        squares, products = line.fold(rows, add, [_ZERO, _ZERO])
        _, coefficient, factor = _reflector(a.at([batch, k, k]), squares)
        amount = coefficient * (a.at([batch, k, j]) + factor * products)
        return Write(amounts, line.at, where(ex.inside(for_the_rest, 1), amount, amount * factor))

    def reflect(line: Line) -> Write:
        (batch, i, j), k = line.at, line.round
        top, rest = (amounts.at([batch, ix.index(n), j]) for n in range(2))
        change = where(number(i).equals(number(k)), top, rest * beneath(batch, i, k))
        return Write(a, line.at, a.at(line.at) - change, number(j) > number(k))

    # A column stays as its step finds it, and is scaled here afterwards.
    work.run(steps, (amounts.shape, project), (x.shape, reflect))
    terms = graph.compute(x.shape, [a], lambda at: beneath(*at) * beneath(*at))
    squares = reduce(graph, terms, [1], operator.add, 0)

    def reflector(batch: Index, k: Index) -> tuple[Expr, Expr, Expr]:
        return _reflector(a.at([batch, k.clamp(rows), k]), squares.at([batch, ix.ZERO, k]))

    def packed(at: Coordinates) -> Expr:
        (batch, i, j), (length, _, factor) = at, reflector(at[0], at[2])
        upper = where(number(i).equals(number(j)), length, a.at(at))
        scale = scales.at([batch, ix.ZERO, ix.ZERO])
        return where(number(i) > number(j), a.at(at) * factor, upper * scale)

    coefficients = graph.compute((batches, steps), [a, squares], lambda at: reflector(*at)[1])
    return graph.compute(x.shape, [a, squares, scales], packed), coefficients


def reflected(
    graph: Graph, vectors: Tensor, coefficients: Tensor, x: Tensor, transposed: bool
) -> Tensor:
    """Q or its transpose times `x`, for the Q that `householder` describes."""
    (batches, rows, columns), steps = x.shape, coefficients.shape[1]
    work = Workspace(graph, torch.float32, x, (batches, columns))
    y, amounts = work.tensors
    graph.realize(vectors), graph.realize(coefficients)

    def which(line: Line) -> Index:
        return line.round if transposed else line.round * -1 + (steps - 1)

    def vector(batch: Index, i: Index, k: Index) -> Expr:
        on_top = number(i).equals(number(k)).to(torch.float32)
        return where(number(i) > number(k), vectors.at([batch, i, k]), on_top)

    def project(line: Line) -> Write:
        (batch, j), k = line.at, which(line)
        total = line.total(rows, lambda i: vector(batch, i, k) * y.at([batch, i, j]))
        return Write(amounts, line.at, total * coefficients.at([batch, k]))

    def reflect(line: Line) -> Write:
        batch, i, j = line.at
        change = vector(batch, i, which(line)) * amounts.at([batch, j])
        return Write(y, line.at, y.at(line.at) - change)

    work.run(steps, (amounts.shape, project), (x.shape, reflect))
    return y


def orthogonalized(graph: Graph, x: Tensor, rows: sizes.Size) -> Tensor:
    """`x` with its columns rotated until their first `rows` are orthogonal, by Jacobi's method.

    Their lengths there are then the singular values. Those rows must not be far from 1 in size.
    """
    batches, height, columns = x.shape
    most = sizes.highest(columns)
    require(most <= _MOST_ROTATED, f"both sides of a matrix may be more than {_MOST_ROTATED}")
    # In a round, the columns whose numbers add up to it are partners. So in `period` rounds each
    # meets every other.
    period, sweeps = int(most) | 1, 2 * (4 + math.ceil(math.log2(most + 1) / 2))
    twice = x.reshape([1, *x.shape]).expand([2, *x.shape])
    work = Workspace(graph, torch.float32, twice, (batches, 2, columns))
    both, rotations = work.tensors

    def element(line: Line, batch: Index, i: Index, j: Index) -> Expr:
        return both.at([line.round % 2, batch, i, j.clamp(columns)])

    def partner(line: Line, j: Index) -> Index:
        return (line.round - j + period) % period

    def measure(line: Line) -> Write:
        batch, wants_sine, j = line.at
        other = partner(line, j)

        def add(i: Index, own: Expr, theirs: Expr, across: Expr) -> list[Expr]:
            u, v = element(line, batch, i, j), element(line, batch, i, other)
            return [own + u * u, theirs + v * v, across + u * v]

        own, theirs, across = line.fold(rows, add, [_ZERO] * 3)
        # Both partners must find the same angle, also where their lengths are equal.
        side = where(number(j) < number(other), 1, _ZERO - 1)
        ratio = (theirs - own) * side / (across * 2)
        steep = fn.absolute(ratio)
        tangent = where(ratio < 0, -side, side) / (steep + fn.sqrt(1 + steep * steep))
        turns = (steep < 1e18) & (across * across > own * theirs * 1e-15)
        is_pair = ex.inside(other, columns) & ~number(other).equals(number(j))
        tangent = where(turns & is_pair, tangent, 0)
        cosine = 1 / fn.sqrt(1 + tangent * tangent)
        return Write(rotations, line.at, where(ex.inside(wants_sine, 1), cosine, cosine * tangent))

    def rotate(line: Line) -> Write:
        batch, i, j = line.at
        cosine, sine = (rotations.at([batch, ix.index(n), j]) for n in range(2))
        own, theirs = element(line, batch, i, j), element(line, batch, i, partner(line, j))
        return Write(both, [(line.round + 1) % 2, *line.at], cosine * own - sine * theirs)

    work.run(sweeps * period, (rotations.shape, measure), (x.shape, rotate))
    return both.narrow(0, 0, 1).reshape((batches, height, columns))
