"""Writing a small part of a state in place, as a key-value cache needs."""

from collections.abc import Callable

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr, Load
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import Scatter, can_bind
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, axes
from vkdelegate.edge import sizes

# An invocation takes its steps one after another.
_MOST_STEPS = 4096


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
