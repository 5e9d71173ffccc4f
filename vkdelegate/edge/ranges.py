"""The ranges of a method's symbols, and the other things that its sizes must satisfy."""

import math
from typing import Any

import sympy
import torch
from torch.fx import GraphModule

from vkdelegate.edge import control_flow, graphs, sizes, torch_private
from vkdelegate.edge.sizes import Ranges


def linear_form(size: Any) -> tuple[Any, int, int] | None:
    """(symbol, a, b) for a size that is a * symbol + b."""
    if len(symbols := sizes.symbols_of(size)) != 1:
        return None
    (symbol,) = symbols
    slope = size.coeff(symbol)
    offset = sympy.expand(size - slope * symbol)
    return (symbol, int(slope), int(offset)) if slope.is_Integer and offset.is_Integer else None


def ranges_of(graph_module: GraphModule, given: Ranges) -> dict[Any, Any]:
    """A range per symbol, from a program's `range_constraints` and never from the `ShapeEnv`."""
    ranges = {symbol: values for symbol, values in given.items() if symbol.is_Symbol}
    # The root of a derived size is listed as if it were at least 2; the derived size is exact.
    for size, values in given.items():
        if not size.is_Symbol and (form := linear_form(size)) and form[1] > 0:
            symbol, slope, offset = form
            if not _is_input_size(symbol, graph_module):
                low, high = sizes.ends(values)
                high = high if math.isinf(high) else (high - offset) // slope
                ranges[symbol] = sizes.value_range(max(-((offset - low) // slope), 0), high)
    widen_through_branches(graph_module, ranges)
    return ranges


def _is_input_size(symbol: Any, graph_module: GraphModule) -> bool:
    values = [node.meta.get("val") for node in graphs.placeholders(graph_module)]
    return any(sizes.expression(n) == symbol for v in values for n in getattr(v, "shape", [v]))


def widen_through_branches(graph_module: GraphModule, ranges: dict[Any, Any]) -> None:
    """Gives a size in which a `cond`'s branches differ the range that holds both."""
    for node in graph_module.graph.nodes:
        bodies = control_flow.bodies(node)
        for body in bodies:
            widen_through_branches(body.module, ranges)
        if node.target is not control_flow.COND:
            continue
        branches = [graphs.value_of(graphs.outputs(body.module)) for body in bodies]
        for values in zip(node.meta["val"], *branches, strict=False):
            shapes = [getattr(value, "shape", ()) for value in values]
            for merged, *either in zip(*shapes, strict=False):
                if sizes.expression(either[0]) != sizes.expression(either[1]):
                    lows, highs = zip(
                        *(sizes.bounds(sizes.ranged(n, ranges)) for n in either), strict=True
                    )
                    ranges[sizes.expression(merged)] = sizes.value_range(min(lows), max(highs))


def as_traced(values: Any) -> Any:
    """The range that tracing assumes of a size that is declared with this one."""
    low, high = sizes.ends(values)
    return sizes.value_range(min(max(low, 2), high), high)


def input_guards(graph_module: GraphModule, ranges: Ranges) -> list[Any]:
    """What tracing assumed of the inputs beyond their ranges, such as that a size is even.

    That a size is not 0 or 1 is left out. Tracing assumes it of every size, and the lowerings for
    which it matters check it themselves. So is whether a view has gaps in memory, since that
    decides only the strides of eager's results.
    """
    inputs = [node.meta.get("val") for node in graphs.placeholders(graph_module)]
    assumed = {symbol: ranges[symbol] for symbol in sizes.symbols_of(inputs) & ranges.keys()}
    for symbol in sizes.symbols_of([x for x in inputs if isinstance(x, torch.Tensor)]):
        assumed[symbol] = as_traced(ranges[symbol])
    guards = torch_private.guards_of(torch_private.fake_mode_of(graph_module.graph.nodes))
    return [
        guard
        for guard in dict.fromkeys(guards)
        if guard.free_symbols <= assumed.keys()
        and not guard.has(torch_private.sympy_functions.IsNonOverlappingAndDenseIndicator)
        and torch_private.bound_sympy(guard, assumed).lower != sympy.true
    ]
