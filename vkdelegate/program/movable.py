"""Finds the inputs and outputs that a runtime may keep outside the arena, and so need not copy."""

import operator

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs
from vkdelegate.edge.delegate import call_delegate
from vkdelegate.edge.ports import input_names, state_updates
from vkdelegate.edge.spec import TensorSpec, specs_of


def _only_reads(user: Node, spec: TensorSpec) -> bool:
    """As a plain operand of a delegate, and not as what one of its outputs starts as."""
    if user.target is not call_delegate:
        return user.target is torch.ops.aten.sym_size.int
    inputs = specs_of(user.args)
    return all(inputs[base] is not spec for base in user.meta["delegate"].compiled.bases.values())


def _is_written_whole(node: Node) -> bool:
    if node.target is not operator.getitem:
        return False
    call = node.all_input_nodes[0]
    return call.target is call_delegate and node.args[1] not in call.meta["delegate"].compiled.bases


def movable_ports(graph_module: GraphModule) -> dict[TensorSpec, int]:
    """With their numbers, as the schema's `Range.port` has them."""
    inputs, results = list(input_names(graph_module)), graphs.outputs(graph_module)
    returned = results[: len(results) - len(state_updates(graph_module))]
    found = {}
    for number, node in enumerate([*inputs, *returned], 1):
        if not isinstance(node, Node) or not isinstance(spec := node.meta["spec"], TensorSpec):
            continue
        is_input = number <= len(inputs)
        is_own = results.count(node) == (not is_input) and (is_input or _is_written_whole(node))
        if is_own and all(user.op == "output" or _only_reads(user, spec) for user in node.users):
            found[spec] = number
    return found
