"""Attention as one kernel that never stores the scores."""

import math
import operator
from collections.abc import Callable, Sequence

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import SUM, Attention, can_bind
from vkdelegate.backend.ir.padding import at_or, pad_axis
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.edge import sizes

# An invocation keeps a row of the result in registers.
_WIDEST = 128
_MOST_PARTS = 16
# lavapipe 22 ends an invocation's loops after 65,535 iterations in all.
_MOST_ITERATIONS = 60_000
# Scores that may take more than this are not stored on any target.
_LARGE_SCORES = 32 << 20

# Takes the product of a query and a key, and their coordinates: [..., query, key].
Score = Callable[[Expr, Coordinates], Expr]


def parts_for(graph: Graph, query: Tensor, value: Tensor) -> int | None:
    """Into how many parts the keys are cut; None if the fused kernel is not to be used."""
    target, (keys, width) = graph.target, value.shape[-2:]
    queries = sizes.product(query.shape[:-1])
    large = 4 * sizes.highest(sizes.normal(queries * keys)) > _LARGE_SCORES
    iterations = (sizes.highest(keys) / target.keys_at_once + 1) * (
        sizes.highest(query.shape[-1]) / 4 + 2
    )
    able = (
        isinstance(width, int) and width <= _WIDEST and iterations <= _MOST_PARTS * _MOST_ITERATIONS
    )
    if not able or not (large or target.fuses_attention):
        return None
    busy = min(
        target.width // max(sizes.typical(queries), 1), sizes.typical(keys) // target.keys_at_once
    )
    return max(min(busy, _MOST_PARTS), math.ceil(iterations / _MOST_ITERATIONS))


def attend(
    graph: Graph, operands: Sequence[Tensor], score: Score, parts: int, causal: bool
) -> Tensor:
    """The query, key and value have the same batch axes. `causal` says that `score` hides every key
    beyond the query's own position."""
    query, key, value = (
        graph.in_vectors(pad_axis(graph, x, -1, sizes.round_up(x.shape[-1], 4)), x.rank - 1)
        for x in operands
    )
    *lead, rows, depth = query.shape
    (keys, width), batches = value.shape[-2:], sizes.product(lead)
    heads = lead[-1] if lead else 1
    stored = (sizes.product(lead[:-1]), parts, rows, heads, width + 4 * (parts > 1))
    output = graph.buffer(torch.float32, sizes.product(stored), Role.SCRATCH)

    def kernel() -> Attention:
        at = ix.unflatten(ix.variable("batches", batches), tuple(lead))
        row, each_key = ix.variable("rows", rows), ix.variable("keys", keys)
        term, column = ix.variable("depth", depth), ix.variable("columns", width)
        elements = (
            query.at([*at, row, term]),
            key.at([*at, each_key, term]),
            value.at([*at, each_key, column]),
        )
        counts = batches, heads, rows, keys, depth, width, parts
        return Attention(
            graph.label, output, score(SUM, [*at, row, each_key]), *counts, *elements, causal
        )

    if not can_bind(kernel().reads, graph.target):
        key, value = _side_by_side(graph, key, value)
    graph.kernels.append(kernel())
    result = Tensor.stored_in(output, stored)
    result = _merged(graph, result, width) if parts > 1 else result
    result = result.move_axis(3, 2).reshape([*lead, rows, width])
    return result.narrow(-1, 0, operands[2].shape[-1])


def _side_by_side(graph: Graph, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both in one buffer, which takes one binding."""
    seam, axis = first.shape[-1], first.rank - 1

    def body(at: Coordinates) -> Expr:
        return at_or(first, at, at_or(second, replaced(at, axis, at[axis] - seam), None))

    shape = replaced(first.shape, axis, sizes.normal(seam + second.shape[-1]))
    both = Tensor.stored_in(graph.write(Tensor.computed(shape, body)), shape)
    return both.narrow(axis, 0, seam), both.narrow(axis, seam, second.shape[-1])


def _merged(graph: Graph, partial: Tensor, width: int) -> Tensor:
    """Each part has its sums, its greatest score and its total weight, relative to that score."""

    def body(at: Coordinates) -> Expr:
        def of_parts(column: ix.Index) -> list[Expr]:
            return [partial.at([at[0], ix.index(n), *at[2:4], column]) for n in range(parts)]

        peaks, totals = of_parts(ix.index(width)), of_parts(ix.index(width + 1))
        peak = fn.fold(lambda a, b: ex.apply("peak", a, b), peaks)
        peak = ex.where(fn.is_inf(peak) & (peak < 0), 0, peak)
        weights = [fn.exp(each - peak) for each in peaks]
        total, summed = (
            fn.fold(operator.add, list(map(operator.mul, terms, weights)))
            for terms in (totals, of_parts(at[4]))
        )
        return summed * ex.where(total.equals(0), 0, 1 / total)

    outer, parts, rows, heads, _ = partial.shape
    merged = graph.compute([outer, 1, rows, heads, width], [partial], body)
    return graph.realize(merged, range(merged.rank))
