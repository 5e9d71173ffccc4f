"""Groups taken calls into partitions, and gives those their constants and state."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterable

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from vkdelegate.edge import control_flow, graphs, host, scalars, sizes
from vkdelegate.passes.partition import free_to_repeat, levels_of

KEY = "delegation_tag"


def partitions(
    module: GraphModule, calls: set[Node], weights: Collection[Node]
) -> list[list[Node]]:
    """The nodes in each partition of a graph from `as_aten`."""
    graph, taken = module.graph, set(calls)
    for node in graph.nodes:
        # Else the size of a tensor inside a partition would cut that in two.
        follows = node.target is operator.getitem or (
            scalars.is_arithmetic(node) and sizes.symbols_of(node.meta["val"])
        )
        if follows and not taken.isdisjoint(node.all_input_nodes):
            taken.add(node)
    levels = levels_of(graph, taken)
    movable = free_to_repeat(graph, taken, weights) & taken
    # Work on weights goes with its first user, which can then do it once, at load.
    for node in (node for node in reversed(graph.nodes) if node in movable):
        if all(user in taken for user in node.users) and node.target is not operator.getitem:
            parts = [user for user in node.users if user.target is operator.getitem]
            users = [user for part in parts or [node] for user in part.users]
            if all(user in taken for user in users):
                level = min((levels[user] for user in users), default=levels[node])
                levels |= dict.fromkeys([node, *parts], level)

    groups = defaultdict(list)
    for node in graph.nodes:
        if node in taken:
            groups[levels[node]].append(node)
    others = any(_works(node) for node in graph.nodes if node not in taken)
    # Between calls on the CPU, mere views are not worth a trip to the device.
    return [
        members
        for members in groups.values()
        if any(node in calls and not (others and graphs.is_view(node)) for node in members)
    ]


def _works(node: Node) -> bool:
    return host.is_operator(node) or control_flow.is_control_flow(node)


def tag_constants(weights: Iterable[Node]) -> None:
    """An untagged one arrives as an input, in every call."""
    for node in weights:
        found = {user.meta.get(KEY) for user in node.users}
        # ExecuTorch copies one that partitions share, but misses its uses inside lists.
        copyable = all(node in user.args for user in node.users)
        if any(found) and (len(found) == 1 or copyable):
            node.meta[KEY] = min(filter(None, found))


def tag_state(program: ExportedProgram) -> None:
    """A buffer becomes a partition's state if nothing else sees its old or its new value."""
    nodes = {node.name: node for node in program.graph.nodes}
    buffers = {name: nodes[n] for n, name in program.graph_signature.inputs_to_buffers.items()}
    results = graphs.outputs(program.graph_module)
    for result, name in program.graph_signature.buffers_to_mutate.items():
        old, new = buffers[name], nodes[result]
        users = [*old.users, new, *(user for user in new.users if user.op != "output")]
        found = {user.meta.get(KEY) for user in users}
        if old.users and len(found) == 1 and None not in found and results.count(new) == 1:
            old.meta[KEY] = found.pop()
        else:
            # ExecuTorch keeps it, and would else start it from arbitrary values.
            old.meta["et_init_buffer"] = True
