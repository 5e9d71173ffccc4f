"""Gives every tensor of every nested graph a `TensorSpec`."""

import operator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from vkdelegate.edge import constants, control_flow, graphs, ports, sizes
from vkdelegate.edge.delegate import call_delegate
from vkdelegate.edge.dim_order import DimOrder, orders_of
from vkdelegate.edge.spec import DEDICATED, TensorSpec, specs_of
from vkdelegate.edge.values import refresh_values
from vkdelegate.errors import ExportError


class SpecPropPass(PassBase):
    """Recomputes stale shapes, then sets each node's `meta["spec"]`.

    That is a spec, a sequence of them for a node with several results, or None. Its dim order
    is the one that eager gives, unless the old spec is `pinned` or the node has a
    `meta["dim_order"]`.
    """

    def call(self, graph_module: GraphModule) -> PassResult:
        before = _snapshot(graph_module)
        refresh_values(graph_module)
        assign_specs(graph_module)
        return PassResult(graph_module, _snapshot(graph_module) != before)


def update_placeholder_tensor_specs(program: ExportedProgram, graph_module: GraphModule) -> None:
    """Marks parameters, lifted constants and buffers that are never mutated as const."""
    fixed = constants.weights_of(program).keys() - constants.mutated_weights(program).keys()
    for node in graphs.placeholders(graph_module):
        if "spec" not in node.meta:
            raise ExportError(f"'{node.name}' has no spec; run SpecPropPass first")
        for spec in specs_of(node):
            spec.const = node.name in fixed


def _snapshot(graph_module: GraphModule) -> list[Any]:
    return [
        ("spec" in node.meta, [(s, s.device, s.device_index) for s in specs_of(node)])
        for node in graphs.all_nodes(graph_module)
    ]


def _spec_for(value: Any, old: Any, order: DimOrder | None = None, const: bool = False) -> Any:
    """The old spec, if it is still right. `order` takes the place of eager's."""
    if not isinstance(value, torch.Tensor):
        return None
    known, shape = isinstance(old, TensorSpec), sizes.shape_of(value)
    pinned = known and old.pinned and len(old.shape) == len(shape)
    usual, eager_order = orders_of(value)
    order = old.dim_order if pinned else tuple(order or usual)
    if known and (old.dtype, old.shape, old.dim_order) == (value.dtype, shape, order):
        old.eager_order = eager_order
        return old
    return TensorSpec(value.dtype, shape, order, const, pinned=pinned, eager_order=eager_order)


def _specs_for(node: Node) -> Any:
    value, old = node.meta.get("val"), node.meta.get("spec")
    if not isinstance(value, tuple | list):
        return _spec_for(value, old, node.meta.get("dim_order"), node.target is constants.stored)
    items = {user.args[1]: user for user in node.users if user.target is operator.getitem}
    orders: dict[Any, Any] = {index: user.meta.get("dim_order") for index, user in items.items()}
    if node.target is call_delegate:
        if old is not None:
            return old
        orders = dict(enumerate(node.meta["delegate"].output_orders))
    olds = dict(enumerate(old)) if isinstance(old, tuple) else {}

    def spec_at(index: int, item: Any) -> Any:
        if index in items:  # a decomposition's last step has the strides of the whole there
            item = items[index].meta.get("val", item)
        if isinstance(item, tuple | list):
            return tuple(_spec_for(part, None) for part in item)
        if control_flow.is_control_flow(node) and isinstance(item, torch.Tensor):
            return _spec_for(item, olds.get(index), tuple(range(item.dim())))
        return _spec_for(item, olds.get(index), orders.get(index))

    return tuple(spec_at(index, item) for index, item in enumerate(value))


def _spec_of(argument: Any) -> Any:
    return argument.meta["spec"] if isinstance(argument, Node) else None


def _output_specs(graph_module: GraphModule) -> tuple[Any, ...]:
    """A pinned one stays, since a rewrite may have replaced the node that it came from."""
    olds = dict(enumerate(graph_module.graph.output_node().meta.get("spec") or ()))
    return tuple(
        _spec_for(graphs.value_of(result), olds[index])
        if getattr(olds.get(index), "pinned", False)
        else _spec_of(result)
        for index, result in enumerate(graphs.outputs(graph_module))
    )


def assign_specs(graph_module: GraphModule) -> None:
    """What `SpecPropPass` does for a graph whose fake values are up to date."""
    _assign(graph_module, {}, set())
    for spec in specs_of(list(ports.states(graph_module))):
        spec.mem_obj_id = DEDICATED


def _assign(graph_module: GraphModule, given: dict[Node, Any], in_use: set[TensorSpec]) -> None:
    for node in graph_module.graph.nodes:
        if node in given:
            node.meta["spec"] = given[node]
        elif node.op == "output":
            node.meta["spec"] = _output_specs(graph_module)
        elif node.target is operator.getitem:
            several = _spec_of(node.args[0])
            node.meta["spec"] = several and several[node.args[1]]
        else:
            if not in_use.isdisjoint(specs_of(node)):  # a pass has copied another node's metadata
                del node.meta["spec"]
            node.meta["spec"] = _specs_for(node)
            in_use.update(specs_of(node))
        if node.target is call_delegate:
            delegate = node.meta["delegate"]
            for spec in specs_of((node, node.args)):
                spec.device, spec.device_index = delegate.device, delegate.device_index
        for body in control_flow.bodies(node):
            # A carried value lives in the loop's result, and a shared one stays where it is.
            known = {inner: _spec_of(operand) for inner, operand in body.shared}
            known |= {inner: node.meta["spec"][i] for i, (inner, _) in enumerate(body.carried)}
            _assign(body.module, known, in_use)
