"""The steps that hand one method to a backend, in their order."""

import functools
from typing import Any

from torch.fx import Node

from vkdelegate.edge import graphs, host, scalars
from vkdelegate.edge.delegate import NO_LOWERING, RANDOM, Partitioner
from vkdelegate.edge.method import Method, prepare
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.torch_private import OpOverload
from vkdelegate.passes.decompose import decompose
from vkdelegate.passes.fold_constants import fold_constants
from vkdelegate.passes.layouts import assign_layouts
from vkdelegate.passes.partition import delegate_partitions, is_taken
from vkdelegate.passes.spec_prop import SpecPropPass, assign_specs


def names(entry: Any, node: Node) -> bool:
    """Whether a `skip_ops` entry (an overload, a packet or the name of either) means this call."""
    operator = host.operator_of(node)
    return str(entry) in (str(operator), str(getattr(operator, "overloadpacket", operator)))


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


def choose_operators(method: Method, partitioner: Partitioner) -> None:
    """Decides, in place, what the backend takes."""
    SpecPropPass()(method.graph_module)
    for module in graphs.nested_modules(method.graph_module):
        decompose(module, functools.partial(refusal, partitioner, method.ranges))
        prepare(module)  # a decomposition may have brought sizes and loops
        fold_constants(module, runs=is_taken)
        graphs.erase_unused(module.graph, scalars.has_effect)


def delegate_operators(method: Method, partitioner: Partitioner) -> None:
    """Compiles, in place, what `choose_operators` gave to the backend."""
    assign_specs(method.graph_module)
    assign_layouts(method.graph_module)
    for module in list(graphs.nested_modules(method.graph_module)):
        delegate_partitions(module, partitioner, method.ranges)
