"""Settles the order in which each tensor lies in memory between a program's steps."""

from collections.abc import Iterator
from typing import Any

from torch.fx import GraphModule, Node

from vkdelegate.edge import control_flow, graphs, ports
from vkdelegate.edge.delegate import delegate_calls
from vkdelegate.edge.dim_order import WITH_DIM_ORDER, DimOrder, aten_form, simplified
from vkdelegate.edge.spec import TensorSpec, specs_of
from vkdelegate.errors import ExportError


def assign_layouts(graph_module: GraphModule) -> None:
    """Sets the dim order of the specs for which something asks; the rest keep eager's.

    An operator that takes a `dim_order` writes in that one. A compiled partition, and a copy byte
    by byte, need theirs whatever was asked.
    """
    for node in graphs.all_nodes(graph_module):
        if aten_form(node.target) in WITH_DIM_ORDER and not (spec := node.meta["spec"]).pinned:
            order: Any = node.kwargs.get("dim_order", _row_major(spec))
            spec.dim_order = spec.dim_order if order is None else simplified(order, spec.shape)
    needed: dict[TensorSpec, DimOrder] = {}
    for node, spec, order in _needs(graph_module):
        if needed.setdefault(spec, order) != order:
            raise ExportError(
                f"'{node.name}' needs the dim order {list(order)} of a tensor that is fixed at "
                f"{list(needed[spec])}; put a clone between them, or transform before to_backend"
            )
        spec.dim_order = order


def _row_major(spec: TensorSpec) -> DimOrder:
    return tuple(range(len(spec.shape)))


def _needs(graph_module: GraphModule) -> Iterator[tuple[Node, TensorSpec, DimOrder]]:
    for call in delegate_calls(graph_module):
        delegate = call.meta["delegate"]
        for tensors, orders in (call, delegate.output_orders), (call.args, delegate.input_orders):
            yield from ((call, *pair) for pair in zip(specs_of(tensors), orders, strict=False))
    # Control flow and state updates copy bytes, so both ends of each copy are row-major.
    copied = [*ports.states(graph_module), *(new for _, new in ports.state_updates(graph_module))]
    for node in graphs.all_nodes(graph_module):
        for body in control_flow.bodies(node):
            copied += [node, *node.all_input_nodes, *graphs.placeholders(body.module)]
            copied += body.module.graph.output_node().all_input_nodes
    yield from ((node, spec, _row_major(spec)) for node in copied for spec in specs_of(node))
