"""Functions of earlier releases that the package no longer needs. `moved.py` leads here."""

import math

import torch
from torch.fx import GraphModule, Node

from vkdelegate import stages
from vkdelegate.edge import constants, dim_order, graphs
from vkdelegate.edge.delegate import Partitioner
from vkdelegate.edge.method import Method
from vkdelegate.edge.spec import TensorSpec
from vkdelegate.edge.weights import packs_weight
from vkdelegate.passes.layouts import assign_layouts
from vkdelegate.passes.partition import delegate_partitions
from vkdelegate.passes.spec_prop import assign_specs

aten = torch.ops.aten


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


def _peak_of(argument: object, otherwise: float) -> float:
    if argument is None:
        return otherwise
    if isinstance(argument, Node) and argument.target is constants.PREPACK:
        argument = argument.args[0]
    constant = constants.constant_of(argument)
    return math.inf if constant is None else float(constant.abs().max())


def _bound(node: Node) -> float:
    """Of the size of a result's elements, whatever the inputs."""
    packet = getattr(node.target, "overloadpacket", None)
    if packet in (aten.sigmoid, aten.tanh, aten.hardsigmoid, aten.relu6):
        return 6
    if packet in (aten.hardtanh, aten.clamp):
        ends = list(graphs.named_arguments(node).values())[1:]
        return max(abs(end) if isinstance(end, int | float) else math.inf for end in ends)
    if packet in (aten.layer_norm, aten.rms_norm):
        named = graphs.named_arguments(node)
        if all(isinstance(size, int) for size in named["normalized_shape"]):
            spread = math.sqrt(math.prod(named["normalized_shape"]))
            return spread * _peak_of(named["weight"], 1) + _peak_of(named.get("bias"), 0)
    return math.inf


def _only_feeds_layers(node: Node) -> bool:
    def is_input_of(user: Node) -> bool:
        if graphs.is_view(user) or user.target in (
            aten.constant_pad_nd.default,
            aten.clone.default,
        ):
            return _only_feeds_layers(user)
        return packs_weight(user, 1) and node not in user.args[1:]

    return all(map(is_input_of, node.users))


def may_round(node: Node) -> bool:
    """Whether an activation cannot overflow float16, and goes into nothing but sums of products."""
    return node.op == "call_function" and 1 <= _bound(node) <= 60_000 and _only_feeds_layers(node)
