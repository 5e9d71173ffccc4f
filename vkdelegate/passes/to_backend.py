"""Decides what a backend takes."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs, host, scalars
from vkdelegate.edge.delegate import NO_LOWERING, RANDOM, Partitioner
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.torch_private import OpOverload, pytree
from vkdelegate.moved import forward_names
from vkdelegate.passes.fold_constants import fold_constants
from vkdelegate.passes.partition import is_taken

forward_names(__name__)


def names(entry: Any, node: Node) -> bool:
    """Whether a `skip_ops` entry (an overload, a packet or the name of either) means this call."""
    operator = host.operator_of(node)
    entry = getattr(entry, "_opoverload", entry)  # what `torch.library.custom_op` gives
    return str(entry).replace("::", ".") in (
        str(operator),
        str(getattr(operator, "overloadpacket", operator)),
    )


def refusal(partitioner: Partitioner, ranges: Ranges, node: Node) -> str | None:
    """Why a call does not go to the backend as it is; None if it does."""
    if any(names(entry, node) for entry in partitioner.skip_ops):
        return host.SKIPPED
    if not isinstance(node.target, OpOverload):
        return "it is not an operator that a backend can take"
    if scalars.new_symbols(node):
        return "the size or the number that it gives depends on data"
    reason = partitioner.refusal(node, ranges)
    return NO_LOWERING if reason == RANDOM and not graphs.is_random(node) else reason


def given_decomposition(partitioner: Partitioner, node: Node) -> Any:
    entries = partitioner.decompositions.items()
    return next((function for entry, function in entries if names(entry, node)), None)


def draws_on_the_device(partitioner: Partitioner, node: Node) -> bool:
    """For a call that is random."""
    tensors = pytree.tree_leaves(graphs.value_of([node, *node.all_input_nodes]))
    dtypes = [x.dtype for x in tensors if isinstance(x, torch.Tensor)]
    is_skipped = any(names(entry, node) for entry in partitioner.skip_ops)
    return not is_skipped and not any(d.is_complex or d is torch.float64 for d in dtypes)


def fold_what_is_taken(graph_module: GraphModule) -> None:
    """After `decompose`: folds constants, and erases what is then unused."""
    for module in graphs.nested_modules(graph_module):
        fold_constants(module, runs=is_taken)
        graphs.erase_unused(module.graph, scalars.has_effect)
