"""One method of a program, as the edge layer holds it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node

from vkdelegate.edge import (
    constants,
    control_flow,
    graphs,
    ports,
    positions,
    ranges,
    scalars,
    signature,
    sizes,
)
from vkdelegate.edge.functionalize import functionalize
from vkdelegate.edge.ports import Ports, State
from vkdelegate.edge.sizes import Ranges
from vkdelegate.errors import ExportError
from vkdelegate.moved import forward_names
from vkdelegate.runtime import tensors

forward_names(__name__)

aten = torch.ops.aten


@dataclass(frozen=True)
class Method:
    """A functional graph whose placeholders are the user's inputs and the state.

    It returns the user's outputs, then the new values of the inputs that it mutates, then those of
    the states that its `Ports` list as updated.
    """

    graph_module: GraphModule
    signature: dict[str, Any]
    ranges: Ranges
    guards: list[Any]
    # Whether its random numbers must be PyTorch's, as those of a part of a larger program must.
    is_embedded: bool = False

    def copy(self) -> "Method":
        return dataclasses.replace(self, graph_module=graphs.copy_module(self.graph_module))


def methods_of(programs: Mapping[str, ExportedProgram]) -> dict[str, Method]:
    wider = {name: positions.true_ranges(program) for name, program in programs.items()}
    functional = {name: functionalize(program) for name, program in programs.items()}
    states = _States(list(functional.values()))
    return {name: _method_of(each, states, wider[name]) for name, each in functional.items()}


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
                    self._known.append((tensor, State.of(name, tensor)))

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


def _method_of(program: ExportedProgram, states: _States, wider: Ranges) -> Method:
    graph_module = graphs.copy_module(program.graph_module)
    positions.drop_narrower_assertions(graph_module, wider, program.range_constraints)
    nodes = graphs.placeholders(graph_module)
    weights = constants.weights_of(program)
    names: dict[Node, str] = {}
    mutable: dict[Node, State] = {}
    fixed: dict[str, torch.Tensor] = {}
    by_target: dict[str | None, State] = {}
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if spec.kind is InputKind.USER_INPUT:
            names[node] = spec.arg.name
        elif spec.arg.name not in weights:
            raise ExportError(f"the input '{spec.arg.name}' is a {spec.kind.name}, not a tensor")
        elif state := states.find(str(spec.target), weights[spec.arg.name]):
            mutable[node] = by_target[spec.target] = state
        else:
            fixed[node.name] = weights[spec.arg.name]

    travelling = [name for node, name in names.items() if signature.travels(node.meta.get("val"))]
    results, written, updates = [], {}, {}
    specs = program.graph_signature.output_specs
    for value, output in zip(graphs.outputs(graph_module), specs, strict=True):
        if output.kind is OutputKind.USER_OUTPUT:
            results.append(value)
        elif output.kind is OutputKind.USER_INPUT_MUTATION:
            written[str(output.target)] = value
        else:
            updates[by_target[output.target]] = value
    described = signature.signature_of(program, *graphs.value_of((list(names), results)))
    described["mutated_inputs"] = list(map(travelling.index, written))
    _arrange_ports(graph_module, {**names, **mutable}, results, updates, written)
    return _finished(graph_module, fixed, described, {**program.range_constraints, **wider})


def flat_method(
    source: GraphModule,
    fixed: Mapping[str, torch.Tensor],
    size_ranges: Ranges,
    states: Mapping[str, torch.Tensor] | None = None,
    names: Mapping[str, str] | None = None,
) -> Method:
    """From a graph that is functional already, and takes and gives flat values.

    `fixed` and `states` have tensors for some placeholders, by name. The graph's last outputs are
    the new values of `states`, and the other placeholders are the method's inputs, which
    `names` may call otherwise.
    """
    graph_module = graphs.copy_module(source)
    known = {name: State.of(name, x) for name, x in (states or {}).items()}
    roles: dict[Node, str | State] = {}
    inputs = {}
    for node in graphs.placeholders(graph_module):
        if node.name in known:
            roles[node] = known[node.name]
        elif node.name not in fixed:
            roles[node] = name = (names or {}).get(node.name, node.name)
            inputs[name] = node.meta.get("val")
    values = graphs.outputs(graph_module)
    results = values[: len(values) - len(known)]
    described = signature.flat_signature(inputs, graphs.value_of(results))
    described["mutated_inputs"] = []
    updates = dict(zip(known.values(), values[len(results) :], strict=True))
    _arrange_ports(graph_module, roles, results, updates, {})
    method = _finished(graph_module, fixed, described, size_ranges)
    return dataclasses.replace(method, is_embedded=True)


def _arrange_ports(
    graph_module: GraphModule,
    inputs: Mapping[Node, str | State],
    results: list[Any],
    updates: Mapping[State, Node],
    written: Mapping[str, Node],
) -> None:
    results = [value for value in results if signature.travels(graphs.value_of(value))]
    output = graph_module.graph.output_node()
    output.args = ((*results, *written.values(), *updates.values()),)
    nodes = [node for node in graphs.placeholders(graph_module) if node in inputs]
    travelling = [inputs[node] for node in nodes if signature.travels(node.meta.get("val"))]
    graph_module.meta["ports"] = Ports(tuple(travelling), tuple(updates), tuple(written))


def _finished(
    graph_module: GraphModule,
    fixed: Mapping[str, torch.Tensor],
    described: dict[str, Any],
    given: Ranges,
) -> Method:
    symbol_ranges = ranges.ranges_of(graph_module, given)
    for node in graphs.placeholders(graph_module):
        if not signature.travels(node.meta.get("val")):
            graphs.replace_with_value(node, sizes.expression(node.meta.get("val")))
    constants.unlift(graph_module, fixed)
    clone_returned_state(graph_module)
    prepare(graph_module)
    return Method(
        graph_module, described, symbol_ranges, ranges.input_guards(graph_module, symbol_ranges)
    )


def clone_returned_state(graph_module: GraphModule) -> None:
    """State may have changed by the time that the outputs are read."""
    returned, mutable = graph_module.graph.output_node().all_input_nodes, ports.states(graph_module)
    _clone_outputs(graph_module, [node for node in returned if node in mutable])


def _clone_outputs(graph_module: GraphModule, nodes: list[Node]) -> None:
    output = graph_module.graph.output_node()
    for node in nodes:
        output.replace_input_with(node, graphs.insert(output, aten.clone.default, (node,), node))


def prepare(graph_module: GraphModule) -> None:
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
            prepare(body.module)
    scalars.detach_numbers(graph_module)
    graphs.erase_unused(graph_module.graph, scalars.has_effect)
