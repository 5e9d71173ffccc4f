"""Fixes the order in which each tensor lies in memory between a program's steps."""

import operator

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import control_flow, graphs
from vkdelegate.edge.dim_order import dim_order_of
from vkdelegate.edge.method import state_updates


def pin_dim_orders(graph_module: GraphModule) -> None:
    """Sets `meta["dim_order"]` where it is missing, so that delegates and specs agree on it.

    It is eager's order, except for what control flow or a state update copies byte by byte: that is
    row-major, so that both ends of every copy match.
    """
    copied: set[Node] = {new for _, new in state_updates(graph_module)}
    for node in graphs.all_nodes(graph_module):
        if "state" in node.meta:
            copied.add(node)
        for body in control_flow.bodies(node):
            copied.update(node.all_input_nodes, graphs.placeholders(body.module))
            copied.update(user for user in node.users if user.target is operator.getitem)
            copied.update(body.module.graph.output_node().all_input_nodes)
    for node in graphs.all_nodes(graph_module):
        if isinstance(value := node.meta.get("val"), torch.Tensor) and "dim_order" not in node.meta:
            order = tuple(range(value.dim())) if node in copied else dim_order_of(value)
            node.meta["dim_order"] = order
