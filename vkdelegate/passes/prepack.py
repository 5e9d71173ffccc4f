"""Routes each use of a constant to the form that it needs on the device."""

from collections.abc import Callable

import torch
import xxhash
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, graphs
from vkdelegate.edge.constants import PREPACK
from vkdelegate.edge.spec import DEDICATED, require_specs, specs_of
from vkdelegate.edge.weights import packs_weight
from vkdelegate.passes.fold_constants import fold_constants
from vkdelegate.passes.spec_prop import SpecPropPass, update_placeholder_tensor_specs


def insert_prepack_nodes(
    program: ExportedProgram, packs: Callable[[Node, int], bool] = packs_weight
) -> ExportedProgram:
    """Returns a program, with specs, in which constants reach operators through `prepack` nodes.

    A constant is a placeholder with its tensor in `meta["constant"]`. An argument for which
    `packs(node, position)` holds takes the constant directly. Work on constants alone is folded,
    equal constants become one, and unused ones are dropped. Needs specs.
    """
    require_specs(program.graph.nodes, "program")
    graph_module = graphs.copy_module(program.graph_module)
    update_placeholder_tensor_specs(program, graph_module)
    fixed = [n.name for n in graphs.placeholders(graph_module) if any(s.const for s in specs_of(n))]
    weights = constants.weights_of(program)
    constants.unlift(graph_module, {name: weights[name] for name in fixed})
    prepack_stored(graph_module, packs)
    result = constants.lift(graph_module, program.range_constraints, program)
    update_placeholder_tensor_specs(result, result.graph_module)
    return result


def prepack_stored(
    graph_module: GraphModule, packs: Callable[[Node, int], bool] = packs_weight
) -> None:
    """What `insert_prepack_nodes` does, in place, to a graph whose constants are nodes."""
    fold_constants(graph_module)
    _merge_equal_constants(graph_module)
    _route_uses(graph_module, packs)
    SpecPropPass()(graph_module)
    for node in graph_module.graph.find_nodes(op="call_function", target=PREPACK):
        node.meta["spec"].const, node.meta["spec"].mem_obj_id = True, DEDICATED


def remove_prepack_nodes(graph_module: GraphModule) -> None:
    """Outside a partition they have no meaning: each backend routes its own constants."""
    for node in graph_module.graph.find_nodes(op="call_function", target=PREPACK):
        node.replace_all_uses_with(node.all_input_nodes[0])
        graph_module.graph.erase_node(node)


def _merge_equal_constants(graph_module: GraphModule) -> None:
    first: dict[object, Node] = {}
    for node in graph_module.graph.find_nodes(op="call_function", target=constants.stored):
        tensor = node.meta["constant"]
        key = (tensor.dtype, tensor.shape, _digest(tensor))
        if first.setdefault(key, node) is not node:
            node.replace_all_uses_with(first[key])
        if not node.users:
            node.graph.erase_node(node)


def _digest(tensor: torch.Tensor) -> bytes:
    return xxhash.xxh3_128_digest(constants.array_of(tensor).ravel().data)


def _route_uses(graph_module: GraphModule, packs: Callable[[Node, int], bool]) -> None:
    references: set[Node] = set()  # the constants, their views, and their casts to float32
    prepacked: dict[Node, Node] = {}
    for node in list(graph_module.graph.nodes):

        def on_device(source: Node, user: Node = node) -> Node:
            if source in references and source not in prepacked:
                prepacked[source] = graphs.insert(user, PREPACK, (source,), like=source)
            return prepacked.get(source, source)

        passes_on = graphs.is_view(node) or constants.is_widening(node)
        if node.target is constants.stored or (passes_on and node.all_input_nodes[0] in references):
            references.add(node)
        elif node.target is not PREPACK and references.intersection(node.all_input_nodes):
            node.args = tuple(
                argument if packs(node, position) else torch.fx.node.map_arg(argument, on_device)
                for position, argument in enumerate(node.args)
            )
            node.kwargs = torch.fx.node.map_arg(node.kwargs, on_device)
