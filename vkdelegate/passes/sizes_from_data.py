"""Operators whose result has a size that depends on data: the device counts, the runtime reads the
count, and the rest of the operator then has known sizes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs, host, scalars, sizes
from vkdelegate.edge.primitives import UNLESS
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.torch_private import OpOverload, pytree
from vkdelegate.passes import tracing
from vkdelegate.passes.decompositions.tables import sized_by_data

aten = torch.ops.aten

# These give no more elements than their first argument has rows.
_SELECTING_ROWS = ("torchvision.nms.default", "vkdelegate.nms.default")
# The size of these is their first result's first, even where the model has fixed it.
_SIZED_FIRST = (aten.nonzero.default, aten.masked_select.default, aten.repeat_interleave.Tensor)


def with_bounds(graph_module: GraphModule, given: Ranges) -> Ranges:
    """The ranges, with bounds that PyTorch does not know."""
    ranges = dict(given)
    for node in graphs.all_nodes(graph_module):
        if str(node.target) in _SELECTING_ROWS:
            rows = sizes.highest(sizes.ranged(graphs.value_of(node.args[0]).shape[0], ranges))
            for symbol in scalars.new_symbols(node):
                known = sizes.ends(ranges[symbol])[1] if symbol in ranges else math.inf
                ranges[symbol] = sizes.value_range(0, min(rows, known))
    return ranges


def _size_of(node: Node) -> Any:
    """As a number that tracing can use; None unless there is exactly one."""
    results, symbols = pytree.tree_leaves(node.meta["val"]), scalars.new_symbols(node)
    shapes = [size for x in results for size in getattr(x, "shape", ())]
    if len(symbols) == 1:
        return next((size for size in shapes if sizes.expression(size) in symbols), None)
    if symbols:
        return None
    if node.target is aten.repeat_interleave.self_Tensor:
        return results[0].shape[graphs.named_arguments(node)["dim"] or 0]
    return shapes[0] if node.target in _SIZED_FIRST else None


def is_sized_by_data(node: Node) -> bool:
    known = isinstance(node.target, OpOverload) and sized_by_data.find(host.operator_of(node))
    return bool(known) and _size_of(node) is not None


def trace(node: Node) -> GraphModule:
    steps: Callable[..., Any] | None = sized_by_data.find(host.operator_of(node))
    assert steps
    is_new = bool(scalars.new_symbols(node))

    def run(*values: Any) -> Any:
        *given, size = values if is_new else (*values, _size_of(node))
        work = steps(*tracing.in_schema_order(node, given))
        try:
            count = next(work)
            if is_new:
                aten._assert_async(count)  # marks where the size is read
            work.send(size)
        except StopIteration as end:
            checks = not is_new and end.value is not NotImplemented
            return UNLESS(end.value, count != size, "BadCount") if checks else end.value
        raise AssertionError("a decomposition has two sizes")

    traced = tracing.trace_call(node, run, [_size_of(node)] * is_new)
    if is_new:
        size = graphs.placeholders(traced)[-1]
        (read,) = traced.graph.find_nodes(op="call_function", target=aten._assert_async.default)
        new = graphs.insert(read, aten._local_scalar_dense.default, read.args, like=size)
        size.replace_all_uses_with(new)
        for old in (read, size):
            traced.graph.erase_node(old)
    return traced
