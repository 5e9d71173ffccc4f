"""The symbols of an ExecuTorch program, and their ranges."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from vkdelegate.edge import graphs, sizes, torch_private
from vkdelegate.edge.dim_order import dim_order_of
from vkdelegate.edge.ranges import linear_form, ranges_of
from vkdelegate.edge.sizes import Ranges
from vkdelegate.errors import ExportError


def ranges_in(program: ExportedProgram) -> Ranges:
    """ExecuTorch replaces a `Dim`'s least size by tracing's 2, and then lets a size of 1 in."""
    ranges = dict(program.range_constraints)
    for size, values in ranges.items():
        if size.is_Symbol and size.name.startswith("s") and values.lower == 2:
            ranges[size] = sizes.value_range(1, sizes.ends(values)[1])
    return ranges


def with_own_symbols(module: GraphModule, given: Ranges) -> Ranges:
    """Traces a partition's values again, in place, if its inputs do not tell its symbols.

    One in the middle of a program may get only a size such as `(n + 1) // 2`. Returns the ranges.
    """
    inputs = graphs.placeholders(module)
    found = [n for x in graphs.value_of(inputs) for n in getattr(x, "shape", [x])]
    dynamic = {sizes.expression(n): n for n in found if isinstance(n, torch.SymInt)}
    dynamic = {size: n for size, n in dynamic.items() if sizes.symbols_of(size)}
    solved = {form[0] for size in dynamic if (form := linear_form(size))}
    if sizes.symbols_of(list(dynamic)) <= solved:
        return given

    known = ranges_of(module, given)
    ranged = [sizes.ranged(size, known) for size in dynamic]
    limits = [sizes.value_range(max(low, 0), high) for low, high in map(sizes.bounds, ranged)]
    examples = [
        max(torch_private.example_of(n) or sizes.typical(size), 2)
        for n, size in zip(dynamic.values(), ranged, strict=True)
    ]
    mode, symbols = torch_private.new_sizes(list(zip(examples, limits, strict=True)))
    ranges = dict(zip(map(sizes.expression, symbols), limits, strict=True))
    renamed = dict(zip(dynamic, symbols, strict=True))

    def anew(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return renamed.get(sizes.expression(value), sizes.expression(value))
        shape = [anew(size) for size in value.shape]
        return torch.empty_permuted(shape, dim_order_of(value), dtype=value.dtype)

    with torch_private.tracing(mode):
        for node in inputs:
            node.meta["val"] = anew(node.meta["val"])
        for node in (node for node in module.graph.nodes if node.op == "call_function"):
            try:
                arguments = graphs.value_of(node.args)
                node.meta["val"] = node.target(*arguments, **graphs.value_of(node.kwargs))
            except Exception as error:
                raise ExportError(
                    f"the sizes of {node.target} ({graphs.source_line(node)}) cannot be told from "
                    f"its partition's inputs; put it in operator_blocklist. {error}"
                ) from error
    return ranges
