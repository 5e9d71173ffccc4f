"""One method of a program, as the edge layer holds it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, control_flow, graphs, ranges, scalars, signature
from vkdelegate.edge.functionalize import functionalize
from vkdelegate.edge.sizes import Ranges
from vkdelegate.errors import ExportError
from vkdelegate.runtime import tensors

aten = torch.ops.aten


@dataclass(eq=False)
class State:
    """A mutable buffer. Its placeholder has this in `meta["state"]`, in every method."""

    name: str
    initial: torch.Tensor


@dataclass(frozen=True)
class Method:
    """A functional graph whose placeholders are the user's inputs and the state.

    It returns the user's outputs, then the new values of the inputs that it mutates, then those of
    the states in its output node's `meta["updates"]`.
    """

    graph_module: GraphModule
    signature: dict[str, Any]
    ranges: Ranges
    guards: list[Any]

    def copy(self) -> "Method":
        return dataclasses.replace(self, graph_module=graphs.copy_module(self.graph_module))


def state_updates(graph_module: GraphModule) -> list[tuple[Node, Node]]:
    """The placeholder of each state that the graph changes, with the node of its new value."""
    states = graph_module.graph.output_node().meta.get("updates", [])
    by_state = {n.meta["state"]: n for n in graphs.placeholders(graph_module) if "state" in n.meta}
    results = graphs.outputs(graph_module)
    values = results[len(results) - len(states) :]
    return [(by_state[state], value) for state, value in zip(states, values, strict=True)]


def methods_of(programs: Mapping[str, ExportedProgram]) -> dict[str, Method]:
    functional = {name: functionalize(program) for name, program in programs.items()}
    states = _States(list(functional.values()))
    return {name: _method_of(program, states) for name, program in functional.items()}


class _States:
    """The buffers that any method mutates. Methods share one that is the same tensor, or that has
    the same name and value."""

    def __init__(self, programs: list[ExportedProgram]) -> None:
        self._known: list[tuple[torch.Tensor, State]] = []
        for program in programs:
            weights = constants.weights_of(program)
            for placeholder, name in constants.mutated_weights(program).items():
                tensor = weights[placeholder]
                if self.find(name, tensor) is None:
                    self._known.append((tensor, State(name, tensor.detach().cpu().clone())))

    def find(self, name: str, tensor: torch.Tensor) -> State | None:
        for known, state in self._known:
            alike = (known.shape, known.dtype) == (tensor.shape, tensor.dtype)
            if alike and (known.is_set_to(tensor) or (state.name == name and known.equal(tensor))):
                return state
            if tensors.share_memory(known, tensor):
                raise ExportError(
                    f"'{name}' is a view of the mutated buffer '{state.name}'; take the view in "
                    "forward() instead"
                )
        return None


def _method_of(program: ExportedProgram, states: _States) -> Method:
    graph_module = graphs.copy_module(program.graph_module)
    nodes = graphs.placeholders(graph_module)
    weights = constants.weights_of(program)
    users: list[Node] = []
    fixed: dict[str, torch.Tensor] = {}
    by_target: dict[str | None, State] = {}
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if spec.kind is InputKind.USER_INPUT:
            node.meta["name"] = spec.arg.name
            users.append(node)
        elif spec.arg.name not in weights:
            raise ExportError(f"the input '{spec.arg.name}' is a {spec.kind.name}, not a tensor")
        elif state := states.find(str(spec.target), weights[spec.arg.name]):
            node.meta["state"] = by_target[spec.target] = state
        else:
            fixed[node.name] = weights[spec.arg.name]

    described = _arrange_outputs(graph_module, program, users, by_target)
    for node in users:
        if not signature.travels(node.meta.get("val")):
            scalars.inline(node, node.meta.get("val"))
    constants.unlift(graph_module, fixed)
    symbol_ranges = ranges.ranges_of(program)
    _prepare(graph_module)
    return Method(
        graph_module, described, symbol_ranges, ranges.input_guards(graph_module, symbol_ranges)
    )


def _arrange_outputs(
    graph_module: GraphModule,
    program: ExportedProgram,
    users: list[Node],
    states: dict[str | None, State],
) -> dict[str, Any]:
    """Puts the outputs in `Method`'s order, and returns the signature."""
    ports = [node.meta["name"] for node in users if signature.travels(node.meta.get("val"))]
    results, written, updates = [], {}, {}
    specs = program.graph_signature.output_specs
    for value, spec in zip(graphs.outputs(graph_module), specs, strict=True):
        if spec.kind is OutputKind.USER_OUTPUT:
            results.append(value)
        elif spec.kind is OutputKind.USER_INPUT_MUTATION:
            written[ports.index(spec.target)] = value
        else:
            updates[states[spec.target]] = value
    described = signature.signature_of(program, graphs.value_of(users), graphs.value_of(results))
    described["mutated_inputs"] = list(written)
    results = [value for value in results if signature.travels(graphs.value_of(value))]
    output = graph_module.graph.output_node()
    output.args = ((*results, *written.values(), *updates.values()),)
    output.meta["updates"] = list(updates)
    # State may have changed by the time that the outputs are read.
    _clone_outputs(graph_module, [n for n in output.all_input_nodes if "state" in n.meta])
    return described


def _clone_outputs(graph_module: GraphModule, nodes: list[Node]) -> None:
    output = graph_module.graph.output_node()
    for node in nodes:
        output.replace_input_with(node, graphs.insert(output, aten.clone.default, (node,), node))


def _prepare(graph_module: GraphModule) -> None:
    """Moves constants into the nested graphs that use them, and detaches size arithmetic."""
    for node in graph_module.graph.nodes:
        bodies = control_flow.bodies(node)
        for index in reversed(range(len(bodies[0].shared) if bodies else 0)):
            if (tensor := constants.constant_of(bodies[0].shared[index][1])) is not None:
                for body in bodies:
                    constants.replace_with_constant(body.shared[index][0], tensor)
                control_flow.remove_shared_operand(node, index)
        for body in control_flow.bodies(node):
            # Carried values are replaced one by one, so none may be another's source.
            returned = body.module.graph.output_node().all_input_nodes
            carried = [n for n, _ in body.carried if n in returned and not scalars.is_number(n)]
            _clone_outputs(body.module, carried)
            _prepare(body.module)
    scalars.detach_numbers(graph_module)
    graphs.erase_unused(graph_module.graph, scalars.has_effect)
