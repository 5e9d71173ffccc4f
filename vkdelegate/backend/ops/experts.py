"""The grouped product of a mixture of experts."""

import operator
from collections.abc import Iterator

import torch

from vkdelegate.backend.algorithms import quantized
from vkdelegate.backend.algorithms.padding import pad_axis
from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Coordinates, QuantizedTensor, Tensor
from vkdelegate.backend.ir.types import Quantization
from vkdelegate.backend.ops.joining import cat
from vkdelegate.backend.ops.registry import lowers
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.passes.allocation import ALIGNMENT


def _expert_of_each(graph: Graph, rows: Size, ends: Tensor) -> Tensor:
    """As [rows, 1], with -1 for none. Of several, the last counts, as in eager."""
    ends, (experts,) = graph.realize(graph.cast(ends, torch.int32)), ends.shape

    def claim(at: Coordinates) -> Expr:
        row, expert = map(ex.Position, at)
        start = where(expert > 0, ends.at([ix.lookup(expert - 1, experts)]), 0)
        return where((start <= row) & (row < ends.at(at[1:])), expert, -1)

    return reduce(graph, graph.compute([rows, experts], [ends], claim), [1], fn.maximum, -1)


def _pieces(graph: Graph, *parts: Tensor) -> Iterator[list[Tensor]]:
    """Of tensors that are [experts, columns, ...], with 4 bytes an element. Any row may read any
    expert, so a piece has all of those, and the columns that fit one binding together."""
    columns = int(parts[0].shape[1])
    room = graph.limits.window_bytes - ALIGNMENT * (len(parts) - 1)
    most = max(room // sum(4 * int(part.count) // columns for part in parts), 1)
    for first in range(0, columns, most):
        yield [graph.packed(part.narrow(1, first, min(most, columns - first))) for part in parts]


def _product(graph: Graph, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """`weights` are [experts, columns, depth]."""
    (rows, depth), (experts, columns, _) = x.shape, weights.shape

    def term(at: Coordinates) -> Expr:
        row, column, step = at
        expert = ix.lookup(chosen.at([row, ix.ZERO]), experts)
        return x.at([row, step]) * weights.at([expert, column, step])

    terms = graph.compute([rows, columns, depth], [x, weights, chosen], term)
    return reduce(graph, terms, [2], operator.add, 0).reshape([rows, columns])


def _quantized_product(
    graph: Graph, x: Tensor, chosen: Tensor, words: Tensor, scales: Tensor, kind: Quantization
) -> Tensor:
    """`words` are [experts, columns, words], and `scales` [experts, columns, groups, factors]. A
    term of the sum is a whole word, whose scale and offset are applied once."""
    rows, (experts, columns, count) = x.shape[0], words.shape

    def term(at: Coordinates) -> Expr:
        row, column, step = at
        expert = ix.lookup(chosen.at([row, ix.ZERO]), experts)
        word = words.at([expert, column, step])
        scale, offset = quantized.factors(
            scales, [expert, column, step // (count // scales.shape[2])]
        )
        inputs = [x.at([row, step * kind.per_word + n]) for n in range(kind.per_word)]
        products = [v * quantized.integer_in(word, ix.index(n), kind) for n, v in enumerate(inputs)]
        total = fn.fold(operator.add, products) * scale
        if offset is quantized.NO_OFFSET:
            return total
        return total + fn.fold(operator.add, inputs) * offset

    terms = graph.compute([rows, columns, count], [x, chosen], term)
    return reduce(graph, terms, [2], operator.add, 0).reshape([rows, columns])


@lowers("transformers.grouped_mm_fallback.default")
def grouped_product(graph: Graph, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """The rows of `x` are sorted by expert, and `ends` has where each expert's rows end. Each row
    reads its expert's [depth, columns] where they lie. Rows past the last end give zeros."""
    require(x.dtype is weights.dtype is torch.float32, "it is lowered for floats")
    require(isinstance(weights.count, int) and weights.count, "its weights need a fixed size")
    experts, depth, columns = map(int, weights.shape)
    chosen = _expert_of_each(graph, x.shape[0], ends)
    if isinstance(weights, QuantizedTensor):
        kind, (_, groups, factors) = weights.quantization, weights.scales.shape
        x = graph.realize(pad_axis(graph, x, 1, sizes.round_up(depth, kind.per_word)))
        words = weights.words.reshape([experts, columns, x.shape[1] // kind.per_word])
        scales = weights.scales.reshape([experts, columns, groups // columns, factors])
        pieces = [
            _quantized_product(graph, x, chosen, piece[0], piece[1], kind)
            for piece in _pieces(graph, words, scales)
        ]
    else:
        x, by_column = graph.realize(x), weights.move_axis(2, 1)
        pieces = [_product(graph, x, chosen, *piece) for piece in _pieces(graph, by_column)]
    sums = cat(graph, pieces, 1)
    return graph.map(lambda y, own: where(own < 0, 0, y), sums, chosen, shape=sums.shape)
