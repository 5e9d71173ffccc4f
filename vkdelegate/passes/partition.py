"""Groups the nodes that a backend takes into as few delegate calls as their order allows."""

import operator
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, GraphModule, Node

from vkdelegate.edge import constants, graphs, host, scalars, torch_private
from vkdelegate.edge.delegate import Delegate, Partitioner, call_delegate
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.spec import TensorSpec, copy_specs, specs_of


def is_taken(node: Node) -> bool:
    """After `decompose`: whether the backend runs this node."""
    while node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return host.is_operator(node) and node.meta.get("refusal", "") is None


@dataclass
class _Partition:
    members: set[Node] = field(default_factory=set)
    # Dicts as ordered sets.
    inputs: dict[Node, None] = field(default_factory=dict)
    outputs: dict[Node, None] = field(default_factory=dict)


def levels_of(graph: Graph, taken: set[Node]) -> dict[Node, int]:
    """Each level runs its other nodes and then one partition, so no cycle can form."""
    levels: dict[Node, int] = {}
    last_effect = 0
    for node in graph.nodes:
        waits = node not in taken
        level = max((levels[n] + (waits and n in taken) for n in node.all_input_nodes), default=0)
        # Random numbers are drawn in eager's order.
        if node.target not in scalars.ASSERTIONS and scalars.has_effect(node):
            level = last_effect = max(level, last_effect)
        levels[node] = level
    return levels


def free_to_repeat(graph: Graph, taken: set[Node], weights: Collection[Node] = ()) -> set[Node]:
    """Views, and what needs no input's data. Each partition that uses one has its own copy, so
    that none is written to memory just to cross to the next."""
    dataless = set(weights)
    for node in graph.nodes:
        if node.target is constants.stored or (
            node in taken
            and all(n in dataless or scalars.is_number(n) for n in node.all_input_nodes)
        ):
            dataless.add(node)
    return dataless | set(filter(graphs.is_view, taken))


def _group(graph: Graph, taken: set[Node], levels: dict[Node, int]) -> dict[int, _Partition]:
    repeatable = free_to_repeat(graph, taken)
    partitions: dict[int, _Partition] = defaultdict(_Partition)
    for node in graph.nodes:
        if node not in taken:
            continue
        leaves = any(user not in taken for user in node.users)
        if node in repeatable and not leaves:
            continue
        partition = partitions[levels[node]]
        if leaves:
            partition.outputs[node] = None
        pending = [node]
        while pending:
            member = pending.pop()
            partition.members.add(member)
            for source in member.all_input_nodes:
                if source in partition.members:
                    continue
                if source in repeatable:
                    pending.append(source)
                else:
                    partition.inputs[source] = None
                    if source in taken:
                        partitions[levels[source]].outputs[source] = None
    return partitions


def _extract(partition: _Partition, position: dict[Node, int]) -> GraphModule:
    """The partition's own graph, whose inputs and outputs are pinned to their dim orders."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    specs: dict[TensorSpec, TensorSpec] = {}
    for source in partition.inputs:
        copies[source] = node = graph.placeholder(source.name)
        node.meta = {"val": source.meta["val"], "spec": copy_specs(source.meta["spec"], {})}
        for spec in specs_of(node):
            spec.pinned, node.meta["dim_order"] = True, spec.dim_order
    for member in sorted(partition.members, key=position.__getitem__):
        copies[member] = graphs.copy_node(graph, member, copies.__getitem__, specs)
    output = graph.output(tuple(copies[node] for node in partition.outputs))
    output.meta["spec"] = tuple(copies[node].meta["spec"] for node in partition.outputs)
    for spec in specs_of(output):
        spec.pinned = True
    output.meta["dim_orders"] = [spec.dim_order for spec in specs_of(output)]
    return torch_private.new_module(torch.nn.Module(), graph)


def _compile(
    partition: _Partition, position: dict[Node, int], partitioner: Partitioner, ranges: Ranges
) -> Delegate:
    return Delegate(
        partitioner.backend,
        partitioner.device,
        partitioner.device_index,
        partitioner.preprocess(constants.lift(_extract(partition, position), ranges)),
        sum(map(host.is_operator, partition.members)),
        [spec.dim_order for spec in specs_of(list(partition.inputs))],
        [spec.dim_order for spec in specs_of(list(partition.outputs))],
    )


def delegate_partitions(
    graph_module: GraphModule, partitioner: Partitioner, ranges: Ranges
) -> None:
    """Compiles the taken nodes, and replaces them by `call_delegate` nodes."""
    for module in list(graphs.nested_modules(graph_module)):
        _delegate(module, partitioner, ranges)


def _delegate(graph_module: GraphModule, partitioner: Partitioner, ranges: Ranges) -> None:
    old = graph_module.graph
    taken = set(filter(is_taken, old.nodes))
    levels = levels_of(old, taken)
    partitions = _group(old, taken, levels)
    position = {node: index for index, node in enumerate(old.nodes)}
    others: dict[int, list[Node]] = defaultdict(list)
    for node in old.nodes:
        if node not in taken and node.op != "output":
            others[levels[node]].append(node)

    new = Graph()
    copies: dict[Node, Node] = {}
    for level in range(max(levels.values()) + 1):
        for node in others[level]:
            copies[node] = new.node_copy(node, copies.__getitem__)
        if (partition := partitions.get(level)) is None:
            continue
        call = new.call_function(call_delegate, tuple(copies[n] for n in partition.inputs))
        call.meta["delegate"] = _compile(partition, position, partitioner, ranges)
        call.meta["val"] = tuple(node.meta["val"] for node in partition.outputs)
        for index, node in enumerate(partition.outputs):
            copies[node] = new.call_function(operator.getitem, (call, index))
            copies[node].meta["val"] = node.meta["val"]
    new.node_copy(old.output_node(), copies.__getitem__).meta.pop("spec", None)
    graph_module.graph = new
    graphs.erase_unused(new, scalars.has_effect)
