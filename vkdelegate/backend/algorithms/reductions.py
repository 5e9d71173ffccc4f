"""Reductions and normalizations, as kernels over rows."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vkdelegate.backend.algorithms.padding import pad_axis
from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr, Local
from vkdelegate.backend.ir.functions import Combine
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import Pass, Rows
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# The most that one invocation reduces: short enough for accurate sums, for parallel work, and for
# any target's loop limit.
_CHUNK = 4096
_LONGEST_FUSED_ROW = 16384


@dataclass(frozen=True)
class Step:
    """One reduction of a normalization. `term` takes an element and the earlier totals."""

    term: Callable[..., Expr]
    combine: Combine
    start: float


# Of a softmax. It need not heed a NaN, which reaches every element through the sum.
PEAK = Step(lambda x: x, lambda a, b: ex.apply(Operation.PEAK, a, b), -math.inf)


def _as_rows(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, list[int]]:
    """`x` as [kept, reduced], and the order of its axes in that."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    counts = [sizes.product(x.shape[axis] for axis in group) for group in (kept, axes)]
    order = [*kept, *axes]
    return x.permute(order).reshape(counts), order


def row_element(rows: Tensor) -> Expr:
    return rows.at([ix.variable("row", rows.shape[0]), ix.variable("column", rows.shape[1])])


def chunks_of(length: Size, longest: int) -> tuple[Size, Size]:
    """How many chunks of at most `longest` cover a length, and their size, a multiple of 4.

    Neither shrinks as the length grows, so their product at the bound is the most that they need.
    """
    if 0 < (bound := sizes.highest(length)) < math.inf:
        longest = math.ceil(bound / math.ceil(bound / longest))  # equal chunks at the bound
    quads = sizes.ceil_divide(longest, 4)
    count = sizes.maximum(sizes.ceil_divide(length, 4 * quads), 1)
    return count, sizes.normal(4 * sizes.minimum(sizes.ceil_divide(length, 4), quads))


def in_chunks(graph: Graph, rows: Tensor, longest: int, filler: Any) -> tuple[Tensor, Size]:
    """Each row cut into rows of at most `longest`, and into how many."""
    count, length = rows.shape
    chunks, chunk = chunks_of(length, longest)
    padded = pad_axis(graph, rows, 1, sizes.normal(chunks * chunk), filler)
    return padded.reshape([count * chunks, chunk]), chunks


def reduce(graph: Graph, x: Tensor, axes: Sequence[int], combine: Combine, start: Any) -> Tensor:
    """Combines along `axes`, which the result keeps with size 1. `start` changes nothing."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    rows = _as_rows(x, axes)[0]
    if rows.shape[1] == 0:
        return Tensor.computed(shape, lambda _: ex.number(start, x.dtype))
    longest = min(sizes.highest(rows.shape[1]), 1 << 31)
    while longest > _CHUNK:
        pieces, chunks = in_chunks(graph, rows, _CHUNK, start)
        partial = _reduce_rows(graph, pieces, combine, start)
        rows, longest = partial.reshape([rows.shape[0], chunks]), math.ceil(longest / _CHUNK)
    return _reduce_rows(graph, rows, combine, start).reshape(shape)


def _reduce_rows(graph: Graph, rows: Tensor, combine: Combine, start: Any) -> Tensor:
    count, length = rows.shape
    total = Local("total0", rows.dtype)
    stored = dtypes.unshared(rows.dtype)
    output = graph.buffer(stored, count, Role.SCRATCH)
    only = Pass(row_element(rows), combine, ex.number(start, rows.dtype), total)
    graph.add(Rows(output, total.to(stored), count, length, (only,), False))
    return graph.cast(Tensor.stored_in(output, (count,)), rows.dtype)


def normalize(
    graph: Graph,
    x: Tensor,
    axes: Sequence[int],
    steps: Sequence[Step],
    finish: Callable[..., Expr],
) -> Tensor:
    """`finish(element, *totals)`, where each total reduces along `axes`."""
    graph.realize(x)
    rows, order = _as_rows(x, axes)
    if sizes.highest(rows.shape[1]) > _LONGEST_FUSED_ROW:
        totals: list[Tensor] = []
        for step in steps:
            terms = graph.map(step.term, x, *totals, shape=x.shape)
            totals.append(reduce(graph, terms, axes, step.combine, step.start))
        return graph.map(finish, x, *totals, shape=x.shape)

    element, (count, length) = row_element(rows), rows.shape
    known = [Local(f"total{i}", x.dtype) for i in range(len(steps))]
    passes = [
        Pass(step.term(element, *known[:i]), step.combine, ex.number(step.start, x.dtype), known[i])
        for i, step in enumerate(steps)
    ]
    output = graph.buffer(x.dtype, x.count, Role.SCRATCH)
    result = finish(element, *known)
    graph.add(Rows(output, result, count, length, tuple(passes), True))
    return Tensor.stored_in(output, x.shape, order)


def attention_softmax(graph: Graph, x: Tensor, axes: Sequence[int]) -> Tensor:
    """A softmax in which a row that is all -inf gives zeros."""

    def weight(value: Expr, peak: Expr) -> Expr:
        return fn.exp(value - ex.where(fn.is_inf(peak) & (peak < 0), 0, peak))

    def finish(value: Expr, peak: Expr, total: Expr) -> Expr:
        return weight(value, peak) * ex.where(total.equals(0), 0, 1 / total)

    return normalize(graph, x, axes, [PEAK, Step(weight, operator.add, 0)], finish)
