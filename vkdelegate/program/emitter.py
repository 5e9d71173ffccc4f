"""Turns planned methods into a `Program`."""

import json
import operator
from collections.abc import Mapping
from typing import Any

import sympy
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, control_flow, graphs, host, scalars, signature, sizes
from vkdelegate.edge.delegate import Delegate, call_delegate, delegate_calls
from vkdelegate.edge.method import Method
from vkdelegate.edge.ports import input_names, state_updates, states
from vkdelegate.edge.spec import DEDICATED, specs_of
from vkdelegate.edge.torch_private import pytree
from vkdelegate.errors import ExportError
from vkdelegate.passes.allocation import GUARD_BYTES, align
from vkdelegate.passes.memory_planning import MemoryPlan
from vkdelegate.program import container
from vkdelegate.program.arrivals import Observed, arrival, bind
from vkdelegate.program.builder import Builder, Shared
from vkdelegate.program.control_flow import ControlFlowEmitter, operand, truth
from vkdelegate.program.host_calls import describe_call
from vkdelegate.program.movable import movable_ports
from vkdelegate.program.program import MemoryReport, MethodReport, Program
from vkdelegate.program.tables import table


def emit(methods: Mapping[str, Method], attachments: Mapping[str, bytes] | None = None) -> Program:
    shared = Shared()
    tables = [_MethodEmitter(shared, method).emit(name) for name, method in methods.items()]
    attached = [
        table("Attachment", name=name, blob=shared.blobs.add_packed(data, "attachments"))
        for name, data in (attachments or {}).items()
    ]
    root = table(
        "Program",
        scalars=shared.scalars.tables,
        variable_count=len(shared.scalars.variables),
        memories=shared.memory.memories,
        staging_bytes=shared.staging_bytes,
        initializers=shared.memory.initializers,
        partitions=shared.partitions,
        blocks=shared.blocks,
        methods=tables,
        seed=shared.memory.seed,
        attachments=attached or None,
    )
    memory = MemoryReport(
        shared.memory.arena_bytes,
        max(method.graph_module.meta["memory_plan"].lower_bound for method in methods.values()),
        shared.memory.growable_count,
        shared.memory.state_bytes,
    )
    reports = {name: _report(method.graph_module) for name, method in methods.items()}
    return Program(container.assemble(root, shared.blobs), reports, memory)


def _report(graph_module: GraphModule) -> MethodReport:
    delegates: list[Delegate] = [call.meta["delegate"] for call in delegate_calls(graph_module)]
    partitions = [
        f"{d.operator_count} operator(s) on {d.backend}; {d.compiled.description}".rstrip("; ")
        for d in delegates
    ]
    return MethodReport(partitions, host.host_operators(graph_module))


class _MethodEmitter:
    def __init__(self, shared: Shared, method: Method) -> None:
        self._shared, self._method = shared, method
        self._plan: MemoryPlan = method.graph_module.meta["memory_plan"]
        self._builder = Builder(shared, shared.memory.adopt(self._plan), method.ranges)
        self._control_flow = ControlFlowEmitter(self._builder, self._graph)

    def emit(self, name: str) -> Any:
        builder, graph_module = self._builder, self._method.graph_module
        self._place_dedicated(graph_module)
        builder.movable = {} if self._plan.guarded else movable_ports(graph_module)
        named = [(port, operand(node)) for node, port in input_names(graph_module).items()]
        inputs = arrival(builder, "input", named, self._method.guards)
        updates = [(operand(state), operand(new)) for state, new in state_updates(graph_module)]
        with builder.block() as body:
            self._check_early(graph_module)
            self._graph(graph_module)
            for state, new in updates:
                if new.overwrites is not state:
                    builder.copy(builder.range(new), builder.range(state))
        results = graphs.outputs(graph_module)
        results = results[: len(results) - len(updates)]
        outputs = builder.departure([(f"output_{i}", operand(x)) for i, x in enumerate(results)])
        for index, key in signature.keys_of(self._method.signature["result"]).items():
            outputs[index].key = key
        described = json.dumps(self._method.signature)
        return table(
            "Method", name=name, signature=described, inputs=inputs, body=body[0], outputs=outputs
        )

    def _check_early(self, graph_module: GraphModule) -> None:
        """Refuses sizes that a later call would, before an earlier one can change state."""
        known = {symbol.name for symbol in self._builder.known}
        for call in graph_module.graph.find_nodes(op="call_function", target=call_delegate)[1:]:
            for condition, message in call.meta["delegate"].compiled.assumptions.items():
                if all(symbol.name in known for symbol in sizes.symbols_of(condition)):
                    self._builder.check(condition, message)

    def _place_dedicated(self, graph_module: GraphModule) -> None:
        memory, mutable = self._shared.memory, states(graph_module)
        for node in graphs.all_nodes(graph_module):
            if (tensor := constants.constant_of(node)) is not None:
                if not operand(node).const:
                    raise ExportError(f"the spec of the constant '{node.name}' must be const")
                self._builder.dedicated[operand(node)] = memory.constant(tensor, operand(node))
            elif node in mutable:
                self._builder.dedicated[operand(node)] = memory.state(mutable[node])

    def _graph(self, graph_module: GraphModule) -> None:
        for node in graph_module.graph.nodes:
            if node.op != "call_function" or node.target is operator.getitem:
                continue
            if node.target is call_delegate:
                self._call(node)
            elif control_flow.is_control_flow(node):
                self._control_flow.emit(node)
            elif node.target in scalars.READS:
                self._read(node)
            elif node.target in scalars.ASSERTIONS:
                message = node.args[1] if len(node.args) > 1 else "an assertion failed"
                condition = truth(self._builder, node.args[0])
                self._builder.check(
                    condition, f"{message} ({graphs.source_line(node, short=True)})"
                )
            elif host.is_operator(node):
                self._host_call(node)
            for spec in self._plan.dying.get(node, ()):
                self._builder.add("Poison", place=self._builder.range(spec))

    def _read(self, node: Node) -> None:
        builder, where = self._builder, graphs.source_line(node, short=True)
        value, expected = builder.read(operand(node.args[0])), sizes.expression(node.meta["val"])
        if isinstance(expected, bool):
            holds = sympy.Eq(value, int(expected), evaluate=False)
            builder.check(holds, f"an assertion failed ({where})")
        else:
            bind(builder, [Observed(f"the number read at {where}", value, expected)])

    def _call(self, node: Node) -> None:
        builder, delegate = self._builder, node.meta["delegate"]
        scratch = node.meta.get("scratch_specs", [])
        written = [*specs_of(node), *scratch]
        for condition, message in delegate.compiled.assumptions.items():
            builder.check(condition, message)
        builder.reserve(written)
        for output, base in delegate.compiled.bases.items():
            source, result = specs_of(node.args)[base], written[output]
            if (result.overwrites or result) is not (source.overwrites or source):
                builder.copy(builder.range(source), builder.range(result))
        self._shared.blobs.update(delegate.compiled.blobs)
        blob = self._shared.blobs.add_packed(delegate.compiled.data, "partitions")
        self._shared.partitions.append(table("Partition", backend=delegate.backend, blob=blob))
        guards = [
            builder.range(spec, align(spec.upper_bound_nbytes), GUARD_BYTES)
            for spec in (written if self._plan.guarded else ())
            if spec.upper_bound_nbytes is not None and spec.mem_obj_id != DEDICATED
        ]
        for guard in guards:
            builder.add("Poison", place=guard)
        builder.add(
            "Call",
            delegate=len(self._shared.partitions) - 1,
            arguments=[builder.argument(spec) for spec in (*specs_of(node.args), *written)],
            scalars=[builder.scalar(symbol) for symbol in delegate.compiled.symbols],
            scratch_labels=[spec.label for spec in scratch],
        )
        for guard in guards:
            builder.add("Poison", place=guard, verify=True)

    def _host_call(self, node: Node) -> None:
        builder = self._builder
        values, specs = (pytree.tree_leaves(node.meta.get(key)) for key in ("val", "spec"))
        positions = [index for index, value in enumerate(values) if signature.travels(value)]
        description, passed = describe_call(node, positions)
        name = str(host.operator_of(node))
        arguments = builder.departure([(source.name, operand(source)) for source in passed])
        results = [(str(index), specs[index] or values[index]) for index in positions]
        builder.add(
            "HostCall",
            name=name,
            description=description,
            reason=f"{host.reason_of(node)} ({graphs.source_line(node, short=True)})",
            arguments=arguments,
            results=arrival(builder, f"{name}'s result", results),
        )
