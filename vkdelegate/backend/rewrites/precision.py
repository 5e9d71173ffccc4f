"""Gives their types to the constants and activations that `precision="fp16"` keeps in 16 bits."""

import functools
import math
import operator

import torch
from torch.fx import GraphModule, Node

from vkdelegate.backend.ops.constants import ROUNDABLE, ROUNDED
from vkdelegate.backend.rewrites.nodes import add_call, add_stored, users_as_weight
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import PREPACK, constant_of
from vkdelegate.edge.weights import packs_weight

aten = torch.ops.aten

PRECISIONS = ("fp32", "fp16")

# Of a row's largest value. Rounding alone gives 2 ** -11; overflow and underflow give more.
_GREATEST_ERROR = 2**-10


def in_half(node: Node, constant: torch.Tensor) -> torch.Tensor | None:
    """A float32 weight as float16, unless its values are beyond that type's range."""
    is_matrix = constant.dtype is torch.float32 and constant.dim() >= 2
    if not is_matrix or not users_as_weight(node):
        return None
    half = constant.half()
    error = (half.float() - constant).flatten(1).abs().amax(1)
    sizes = constant.flatten(1).abs().amax(1)
    # A row that is tiny beside the usual one, as a dead channel's is, may lose its digits.
    return half if (error <= _GREATEST_ERROR * sizes.clamp(min=sizes.median())).all() else None


def _peak_of(argument: object, otherwise: float) -> float:
    if argument is None:
        return otherwise
    if isinstance(argument, Node) and argument.target is PREPACK:
        argument = argument.args[0]
    constant = constant_of(argument)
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


def assign_halves(graph_module: GraphModule) -> None:
    nodes = list(graph_module.graph.nodes)
    first = next(node for node in nodes if node.op != "placeholder")
    for node in list(filter(may_round, nodes)):
        marked = add_call(node.next, ROUNDABLE, (node,), like=node)
        node.replace_all_uses_with(marked, functools.partial(operator.is_not, marked))
    for node in nodes:
        constant = constant_of(node)
        if constant is not None and (half := in_half(node, constant)) is not None:
            node.replace_all_uses_with(add_call(first, ROUNDED, (add_stored(first, half),), node))
