"""Writing a small part of a state in place, as a key-value cache needs."""

from collections.abc import Callable

from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.algorithms.scatters import NOWHERE
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Expr, Load
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import Kernel, RowUpdate, Scatter, element_of, overwritten
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, axes
from vkdelegate.edge import sizes

# An invocation takes its steps one after another, or each step is compared with all the others.
_MOST_STEPS = 4096
# So many take less time than the dispatch that compares them.
_FEW_STEPS = 8


Destination = Callable[[Coordinates], tuple[Expr, Expr]]


def _is_whole_state(x: Tensor) -> bool:
    whole = x.source.body
    return (
        isinstance(whole, Load)
        and whole.buffer.role is Role.STATE
        and x.source.in_memory
        and (x.shape, x.coordinates) == (x.source.shape, axes(x.shape))
    )


def _writes_whole_words(values: Tensor, destination: Destination) -> bool:
    """Whether each element has words of its own, or each four of a step go to one group of four."""
    steps, *shape = values.shape
    step, lines = ix.variable("step", steps), sizes.product(shape)

    def of_line(line: ix.Index) -> tuple[Load, Expr]:
        replaced, active = destination([step, *ix.unflatten(line, tuple(shape))])
        assert isinstance(replaced, Load)
        return replaced, active

    if of_line(ix.variable("line", lines))[0].buffer.dtype.itemsize >= 4:
        return True
    if (quads := sizes.quotient(lines, 4)) is None:
        return False
    start, lane = ix.variable("quad", quads) * 4, ix.variable("lane", 4)
    (first, first_is_active), (each, is_active) = of_line(start), of_line(start + lane)
    is_grouped = first.index % 4 is ix.ZERO and each.index - first.index is lane
    return is_grouped and is_active is first_is_active


def _scatter(
    graph: Graph, state: Buffer, output: Buffer, values: Tensor, destination: Destination
) -> Scatter:
    steps, lines = values.shape[0], sizes.product(values.shape[1:])
    at = [ix.variable("step", steps), *ix.unflatten(ix.variable("line", lines), values.shape[1:])]
    replaced, active = destination(at)
    assert isinstance(replaced, Load)
    start = Load(element_of(state), state)

    def kernel() -> Scatter:
        parts = values.at(at), lines, steps, replaced.index, active, start
        return Scatter(output, *parts, overwritten, state)

    if not (graph.fits(*kernel().expressions) and graph.limits.can_bind(kernel().reads)):
        graph.spill(values)
    return kernel()


def _updated(graph: Graph, x: Tensor, kernel: Callable[[Buffer, Buffer], Kernel]) -> Tensor:
    """`kernel` takes the state and the output."""
    whole = x.source.body
    assert isinstance(whole, Load)
    output = graph.buffer(whole.buffer.dtype, whole.buffer.count, Role.SCRATCH)
    graph.add(kernel(whole.buffer, output))
    result = Tensor.computed(x.shape, lambda _: Load(whole.index, output))
    result.source.in_memory = True
    return result


def update(graph: Graph, x: Tensor, values: Tensor, destination: Destination) -> Tensor | None:
    """`x` with `values`, [steps, ...], written step by step; None unless `x` is a whole state, of
    which whole words are written.

    For a place in `values`, `destination` gives the element of `x` that it replaces, and whether it
    does. Within a step, no two are the same.
    """
    if not _is_whole_state(x) or sizes.highest(values.shape[0]) > _MOST_STEPS:
        return None
    if not _writes_whole_words(values, destination):
        return None
    return _updated(graph, x, lambda state, new: _scatter(graph, state, new, values, destination))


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
    steps = values.shape[0]
    positions = positions.reshape([steps])

    def among(chosen: Tensor) -> Destination:
        def destination(at: Coordinates) -> tuple[Expr, Expr]:
            step, *rest = at[-rows.rank :]
            position = chosen.at([step])
            row = ix.lookup(fn.maximum(position, 0), rows.shape[0])
            return rows.at([row, *rest]), position >= 0

        return destination

    if not (_is_whole_state(x) and _FEW_STEPS < sizes.highest(steps) <= _MOST_STEPS):
        return update(graph, x, values, among(positions))
    if not _writes_whole_words(values, among(positions)):
        return None
    # Steps that cannot meet need no order, and so can fill a device together.
    distinct, one_step = _last_of_each(graph, positions), values.reshape([1, *values.shape])

    def kernel(state: Buffer, output: Buffer) -> Kernel:
        in_order = _scatter(graph, state, output, values, among(positions))
        at_once = _scatter(graph, state, output, one_step, among(distinct))
        return RowUpdate(output, in_order.result, in_order, at_once)

    return _updated(graph, x, kernel)
