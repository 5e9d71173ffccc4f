"""The grouped product of a mixture of experts."""

import operator

import torch

from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops.joining import cat
from vkdelegate.backend.ops.registry import lowers
from vkdelegate.edge.sizes import Size


def _expert_of_each(graph: Graph, rows: Size, ends: Tensor) -> Tensor:
    """As [rows, 1], with -1 for none. Of several, the last counts, as in eager."""
    ends, (experts,) = graph.realize(graph.cast(ends, torch.int32)), ends.shape

    def claim(at: Coordinates) -> Expr:
        row, expert = map(ex.Position, at)
        start = where(expert > 0, ends.at([ix.lookup(expert - 1, experts)]), 0)
        return where((start <= row) & (row < ends.at(at[1:])), expert, -1)

    return reduce(graph, graph.compute([rows, experts], [ends], claim), [1], fn.maximum, -1)


def _product(graph: Graph, x: Tensor, weights: Tensor, chosen: Tensor) -> Tensor:
    """`weights` are [experts, columns, depth]."""
    (rows, depth), (experts, columns, _) = x.shape, weights.shape
    packed = graph.packed(weights)

    def term(at: Coordinates) -> Expr:
        row, column, step = at
        expert = ix.lookup(chosen.at([row, ix.ZERO]), experts)
        return x.at([row, step]) * packed.at([expert, column, step])

    terms = graph.compute([rows, columns, depth], [x, packed, chosen], term)
    return reduce(graph, terms, [2], operator.add, 0).reshape([rows, columns])


@lowers("transformers.grouped_mm_fallback.default")
def grouped_product(graph: Graph, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """The rows of `x` are sorted by expert, and `ends` has where each expert's rows end. Each row
    reads its expert's [depth, columns] where they lie. Rows past the last end give zeros."""
    require(x.dtype is weights.dtype is torch.float32, "it is lowered for floats")
    require(isinstance(weights.count, int) and weights.count, "its weights need a fixed size")
    experts, depth, columns = map(int, weights.shape)
    x, chosen = graph.realize(x), _expert_of_each(graph, x.shape[0], ends)
    # Any row may read any expert, so a piece has all of those, and the columns that fit a binding.
    most = max(graph.limits.window_bytes // (4 * experts * depth), 1)
    weights = weights.move_axis(2, 1)
    pieces = [
        _product(graph, x, weights.narrow(1, first, min(most, columns - first)), chosen)
        for first in range(0, columns, most)
    ]
    sums = cat(graph, pieces, 1)
    return graph.map(lambda y, own: where(own < 0, 0, y), sums, chosen, shape=sums.shape)
