"""Functions of earlier releases that the package no longer needs. `moved.py` leads here."""

import torch
from torch.fx import GraphModule

from vkdelegate import stages
from vkdelegate.edge import constants, dim_order, graphs
from vkdelegate.edge.delegate import Partitioner
from vkdelegate.edge.method import Method
from vkdelegate.edge.spec import TensorSpec
from vkdelegate.passes.layouts import assign_layouts
from vkdelegate.passes.partition import delegate_partitions
from vkdelegate.passes.spec_prop import assign_specs


def bytes_of(tensor: torch.Tensor) -> bytes:
    """The elements in row-major order."""
    return constants.array_of(tensor).tobytes()


def fills_its_storage(tensor: torch.Tensor) -> bool:
    return dim_order.orders_of(tensor)[1] is not None


def pin_dim_orders(graph_module: GraphModule) -> None:
    """Settles each tensor's layout, and notes it in `meta["dim_order"]` too."""
    assign_specs(graph_module)
    assign_layouts(graph_module)
    for node in graphs.all_nodes(graph_module):
        if isinstance(spec := node.meta.get("spec"), TensorSpec):
            node.meta["dim_order"] = spec.dim_order


def choose_operators(method: Method, partitioner: Partitioner) -> None:
    """Decides, in place, what the backend takes."""
    for step in stages.to_backend_passes(partitioner, method.ranges):
        step(method.graph_module)


def delegate_operators(method: Method, partitioner: Partitioner) -> None:
    """Compiles, in place, what `choose_operators` gave to the backend."""
    delegate_partitions(method.graph_module, partitioner, method.ranges)
