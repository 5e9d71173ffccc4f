"""Running totals."""

import math
from typing import Any

from vkdelegate.backend.algorithms.padding import at_or
from vkdelegate.backend.algorithms.reductions import in_chunks, row_element
from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr, Local
from vkdelegate.backend.ir.functions import Combine
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import Pass, Rows
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.edge import sizes

# The most that one invocation scans. Eager sums in float64, so float32 must keep its chains short.
_CHUNK = 256


def scan(graph: Graph, x: Tensor, axis: int, combine: Combine, start: Any) -> Tensor:
    """Each element combined with all before it along an axis. `start` changes nothing."""
    if x.rank == 0:
        return x
    moved = x.move_axis(axis, -1)
    rows = moved.reshape([sizes.product(moved.shape[:-1]), moved.shape[-1]])
    longest = min(sizes.highest(rows.shape[1]), 1 << 31)
    return _scan_rows(graph, rows, longest, combine, start).reshape(moved.shape).move_axis(-1, axis)


def _scan_rows(graph: Graph, rows: Tensor, longest: float, combine: Combine, start: Any) -> Tensor:
    count, length = rows.shape
    if longest <= _CHUNK:
        stored, total = dtypes.unshared(rows.dtype), Local("total0", rows.dtype)
        output = graph.buffer(stored, rows.count, Role.SCRATCH)
        only = Pass(row_element(rows), combine, ex.number(start, rows.dtype), total)
        result = total.to(stored)
        graph.add(Rows(output, result, count, length, (only,), True, True))
        return graph.cast(Tensor.stored_in(output, rows.shape), rows.dtype)

    pieces, chunks = in_chunks(graph, rows, _CHUNK, start)
    chunk = pieces.shape[1]
    local = _scan_rows(graph, pieces, _CHUNK, combine, start).reshape([count, chunks, chunk])
    totals = local.narrow(2, sizes.maximum(chunk - 1, 0), 1).reshape([count, chunks])
    earlier = _scan_rows(graph, totals, math.ceil(longest / _CHUNK), combine, start)

    def body(at: Coordinates) -> Expr:
        row, piece = at[0], at[1] // chunk
        return combine(
            at_or(earlier, [row, piece - 1], start), local.at([row, piece, at[1] % chunk])
        )

    return graph.compute(rows.shape, [earlier, local], body)
