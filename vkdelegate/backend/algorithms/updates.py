"""Writing a small part of a state in place, as a key-value cache needs."""

from collections.abc import Callable

from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.algorithms.scatters import NOWHERE
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr, Load
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import Scatter, can_bind
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, axes
from vkdelegate.edge import sizes

# An invocation takes its steps one after another, or each step is compared with all the others.
_MOST_STEPS = 4096
# So many take less time than the dispatch that compares them.
_FEW_STEPS = 8


def _replace(_: Expr, new: Expr) -> Expr:
    return new


def update(
    graph: Graph, x: Tensor, values: Tensor, target: Callable[[Coordinates], tuple[Expr, Expr]]
) -> Tensor | None:
    """`x` with `values`, [steps, ...], written step by step; None unless `x` is a whole state.

    For a place in `values`, `target` gives the element of `x` that it replaces, and whether it
    does. Within a step, no two are the same.
    """
    whole = x.source.body
    if not (
        isinstance(whole, Load)
        and whole.buffer.is_state
        and x.source.in_memory
        and whole.buffer.dtype.itemsize >= 4
        and (x.shape, x.coordinates) == (x.source.shape, axes(x.shape))
        and sizes.highest(values.shape[0]) <= _MOST_STEPS
    ):
        return None
    state, steps, lines = whole.buffer, values.shape[0], sizes.product(values.shape[1:])
    at = [ix.variable("step", steps), *ix.unflatten(ix.variable("line", lines), values.shape[1:])]
    replaced, active = target(at)
    assert isinstance(replaced, Load)
    output = graph.buffer(state.dtype, state.count, Role.SCRATCH)
    start = Load(ix.variable("element", state.count), state)

    def kernel() -> Scatter:
        parts = values.at(at), lines, steps, replaced.index, active, start
        return Scatter(graph.label, output, *parts, _replace, state)

    if not (graph.fits(*kernel().expressions) and can_bind(kernel().reads, graph.target)):
        graph.realize(values)
    graph.kernels.append(kernel())
    result = Tensor.computed(x.shape, lambda _: Load(whole.index, output))
    result.source.in_memory = True
    return result


def _last_of_each(graph: Graph, positions: Tensor) -> Tensor:
    """With NOWHERE in place of each position that comes again later."""

    def body(at: Coordinates) -> Expr:
        own, is_later = positions.at(at[:1]), ex.Position(at[1]) > ex.Position(at[0])
        return ex.where(is_later & own.equals(positions.at(at[1:])), NOWHERE, own)

    def make() -> Tensor:
        pairs = graph.compute([positions.count] * 2, [positions], body)
        return reduce(graph, pairs, [1], fn.minimum, 2**31 - 1).reshape(positions.shape)

    return graph.once(("last of each", positions.shape, positions.body), make)


def update_rows(
    graph: Graph, x: Tensor, rows: Tensor, positions: Tensor, values: Tensor
) -> Tensor | None:
    """The same for the `rows`, a view of `x`, at `positions`. Of duplicates, the last stays."""
    steps, lines = values.shape[0], sizes.product(values.shape[1:])
    positions = positions.reshape([steps])
    is_narrow = sizes.typical(lines) < graph.target.width
    if is_narrow and _FEW_STEPS < sizes.highest(steps) <= _MOST_STEPS:
        # Steps that cannot meet need no order, and so can fill the device together.
        positions, values = _last_of_each(graph, positions), values.reshape([1, *values.shape])

    def target(at: Coordinates) -> tuple[Expr, Expr]:
        step, *rest = at[-rows.rank :]
        position = positions.at([step])
        row = graph.index_from(fn.maximum(position, 0), rows.shape[0])
        return rows.at([row, *rest]), position >= 0

    return update(graph, x, values, target)
