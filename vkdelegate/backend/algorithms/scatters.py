"""Writing to positions that come from data.

Both functions take int32 `positions` of shape [outer, steps, inner], which are in [0, extent) or
`NOWHERE`, and give [outer, extent, inner]. Neither depends on the order in which invocations run.
"""

from typing import Any

import torch

from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.functions import Combine
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import Scatter
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

NOWHERE = -1

# A line is cut into parts of about this many steps, as far as their separate totals are small.
_STEPS_PER_PART = 256


def _destination(position: Expr, extent: Size) -> tuple[ix.Index, Expr]:
    """An index in range, and whether to write there."""
    return ix.lookup(fn.maximum(position, 0), extent), position >= 0


def last_writers(graph: Graph, positions: Tensor, extent: Size) -> Tensor:
    """The last step that names each position, or -1."""
    graph.realize(positions)
    shape = (positions.shape[0], extent, positions.shape[2])
    at = ix.unflatten(ix.variable("line", positions.count), positions.shape)
    index, active = _destination(positions.at(at), extent)
    place = ix.flatten([at[0], index, at[2]], shape)
    output = graph.buffer(torch.int32, sizes.product(shape), Role.SCRATCH)
    step, nobody = ex.Position(at[1]), ex.number(-1, torch.int32)
    graph.add(Scatter(output, step, positions.count, 1, place, active, nobody, None))
    return Tensor.stored_in(output, shape)


def accumulate(
    graph: Graph, positions: Tensor, values: Tensor, extent: Size, combine: Combine, start: Any
) -> Tensor:
    """All the values that go to each position, combined. `start` changes nothing."""
    outer, steps, inner = positions.shape
    usual = sizes.typical(steps)
    parts = max(min(usual // _STEPS_PER_PART, 4 * usual // max(sizes.typical(extent), 1)), 1)
    length, shape = sizes.ceil_divide(steps, parts), (parts, outer, extent, inner)
    lines = sizes.product((parts, outer, inner))
    part, row, column = ix.unflatten(ix.variable("line", lines), (parts, outer, inner))
    step = part * length + ix.variable("step", length)
    at = [row, step.clamp(steps), column]
    if not graph.fits(graph.realize(positions).at(at), values.at(at)):
        graph.spill(values)
    index, active = _destination(positions.at(at), extent)
    place = ix.flatten([part, row, index, column], shape)
    stored = dtypes.unshared(values.dtype)

    def combined(held: Expr, value: Expr) -> Expr:
        return combine(held.to(values.dtype), value.to(values.dtype)).to(stored)

    output = graph.buffer(stored, sizes.product(shape), Role.SCRATCH)
    value, first = values.at(at).to(stored), ex.number(start, values.dtype).to(stored)
    active &= ex.inside(step, steps)
    graph.add(Scatter(output, value, lines, length, place, active, first, combined))
    totals = graph.cast(Tensor.stored_in(output, shape), values.dtype)
    return (totals if parts == 1 else reduce(graph, totals, [0], combine, start)).reshape(shape[1:])
