"""3 x 3 convolutions with fewer multiplications, after Lavin and Gray's F(2, 3) and F(4, 3).

The input is cut into overlapping squares. Each square and each filter is transformed, the channels
are summed by one matrix product per entry of the transform, and the sums are transformed back.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkdelegate.backend.algorithms import products
from vkdelegate.backend.algorithms.padding import at_or
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.matmul_kernels import Convolution3x3, Weights
from vkdelegate.backend.ir.tensor import Coordinates, Tensor

Matrix = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Transform:
    inputs: Matrix
    filters: Matrix
    outputs: Matrix

    @property
    def side(self) -> int:
        """Of a square of outputs."""
        return len(self.outputs)

    @property
    def entries(self) -> int:
        return len(self.inputs) ** 2


F2, F4 = (
    Transform(
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    Transform(
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
)


def _row_of(matrix: Matrix, row: Index, values: Sequence[Expr]) -> Expr:
    """That row times the values. Where one invocation takes every row, the choice folds away."""
    result = None
    for number, factors in enumerate(matrix):
        terms = [value * factor for value, factor in zip(values, factors, strict=True) if factor]
        total = fn.fold(operator.add, terms)
        result = total if result is None else ex.where(ex.inside(row - number, 1), total, result)
    assert result is not None
    return result


def _both_ways(matrix: Matrix, at: Coordinates, element: Callable[[int, int], Expr]) -> Expr:
    """An entry of matrix * square * matrix transposed."""
    places = range(len(matrix[0]))
    columns = [_row_of(matrix, at[0], [element(i, j) for i in places]) for j in places]
    return _row_of(matrix, at[1], columns)


def convolve(
    graph: Graph, kernel: Convolution3x3, transform: Transform, by_squares: bool = False
) -> Tensor:
    """The result, as [batch, height, width, channels]. `by_squares` keeps the entries of each
    transformed square together, where they would compete for the sets of a CPU's cache."""
    assert isinstance(kernel.right, Weights)
    x, weights, padding = kernel.image.tensor(), kernel.right.tensor(), kernel.padding
    (batch, outputs, height, width), inputs = kernel.shape, x.shape[1]
    side, reach = transform.side, len(transform.inputs)
    down, across = math.ceil(height / side), math.ceil(width / side)

    def of_input(at: Coordinates) -> Expr:
        image, top, left, channel = (
            at[2],
            at[3] * side - padding[0],
            at[4] * side - padding[1],
            at[5],
        )
        return _both_ways(
            transform.inputs, at, lambda i, j: at_or(x, [image, channel, top + i, left + j], 0)
        )

    def of_filter(at: Coordinates) -> Expr:
        return _both_ways(
            transform.filters, at, lambda i, j: weights.at([ix.ZERO, ix.index(3 * i + j), *at[2:]])
        )

    squares = Tensor.computed([reach, reach, batch, down, across, inputs], of_input)
    graph.realize(squares, [2, 3, 4, 0, 1, 5] if by_squares else range(6))
    filters = Tensor.computed([reach, reach, inputs, outputs], of_filter)
    sums = products.multiply(
        graph,
        squares.reshape([transform.entries, batch * down * across, 1, inputs]),
        filters.reshape([transform.entries, 1, inputs, outputs]),
    ).reshape([reach, reach, batch, down, across, outputs])

    def of_sums(at: Coordinates) -> Expr:
        square = [at[0], at[2] // side, at[3] // side, at[1]]
        entry = [at[2] % side, at[3] % side]
        return _both_ways(
            transform.outputs, entry, lambda i, j: sums.at([ix.index(i), ix.index(j), *square])
        )

    # Whole squares, so that one invocation can take each; the result is a view of them.
    whole = Tensor.computed([batch, outputs, down * side, across * side], of_sums)
    graph.realize(whole, [0, 2, 3, 1])
    return whole.narrow(2, 0, height).narrow(3, 0, width).move_axis(1, -1)
