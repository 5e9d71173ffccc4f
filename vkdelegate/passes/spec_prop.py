"""Gives every tensor of every nested graph a `TensorSpec`."""

import operator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from vkdelegate.edge import (
    constants,
    control_flow,
    graphs,
    recurrent,
    scalars,
    sizes,
    torch_private,
)
from vkdelegate.edge.delegate import call_delegate
from vkdelegate.edge.dim_order import dim_order_of
from vkdelegate.edge.spec import TensorSpec, specs_of
from vkdelegate.edge.torch_private import OpOverload, pytree
from vkdelegate.errors import ExportError


class SpecPropPass(PassBase):
    """Recomputes stale shapes, then sets each node's `meta["spec"]`.

    That is a spec, a sequence of them for a node with several results, or None. A node's
    `meta["dim_order"]`, if it has one, overrides the order that eager would give it.
    """

    def call(self, graph_module: GraphModule) -> PassResult:
        before = _snapshot(graph_module)
        mode = torch_private.fake_mode_of(graph_module.graph.nodes)
        with torch_private.tracing(mode), recurrent.keeping_lengths_dynamic():
            _refresh_values(graph_module)
        _assign_specs(graph_module)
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


def _shape(tensor: torch.Tensor) -> sizes.Shape:
    return tuple(map(sizes.expression, tensor.shape))


def _refresh_values(graph_module: GraphModule) -> None:
    for node in graph_module.graph.nodes:
        if control_flow.is_control_flow(node):
            _refresh_control_flow(node)
        elif node.target is operator.getitem or isinstance(node.target, OpOverload):
            # A size that depends on data would get a new symbol, and a number cannot be stale.
            if "val" in node.meta and (scalars.new_symbols(node) or scalars.is_number(node)):
                continue
            if node.target not in scalars.ASSERTIONS:
                _recompute(node)
        elif node.op == "placeholder" and "val" not in node.meta:
            raise ExportError(f"'{node.name}' has no example value; use a graph from torch.export")


def _recompute(node: Node) -> None:
    target = graphs.stride_free(node.target)
    try:
        node.meta["val"] = target(*graphs.value_of(node.args), **graphs.value_of(node.kwargs))
    except Exception as error:
        raise ExportError(f"the shapes of '{node.name}' ({target}) do not fit: {error}") from error


def _current(value: Any, shape: Any, like: Any) -> Any:
    """`value`, or a fresh fake tensor if it does not have this shape and `like`'s dtype."""
    if not isinstance(like, torch.Tensor):
        return value
    same = isinstance(value, torch.Tensor) and value.dtype == like.dtype
    if same and _shape(value) == tuple(map(sizes.expression, shape)):
        return value
    return like.new_empty(shape)


def _refresh_control_flow(node: Node) -> None:
    bodies = control_flow.bodies(node)
    for body in bodies:
        for pairs, skipped in ((body.shared + body.carried, 0), (body.sliced, 1)):
            for inner, operand in pairs:
                given = graphs.value_of(operand)
                shape = getattr(given, "shape", ())[skipped:]
                inner.meta["val"] = _current(inner.meta.get("val"), shape, given)
        _refresh_values(body.module)
    first, last = (graphs.value_of(graphs.outputs(b.module)) for b in (bodies[0], bodies[-1]))
    values = list(node.meta.get("val") or last)
    for index, result in enumerate(last):
        if not isinstance(result, torch.Tensor):
            continue
        shape = list(result.shape)
        if node.target is control_flow.COND:
            if (first[index].dtype, first[index].dim()) != (result.dtype, result.dim()):
                raise ExportError(f"the branches of '{node.name}' differ in dtype or rank")
            if _shape(first[index]) != _shape(result):
                continue
        elif index >= len(bodies[0].carried):
            shape.insert(0, graphs.value_of(bodies[0].sliced[0][1]).shape[0])
        values[index] = _current(values[index], shape, result)
    node.meta["val"] = tuple(values)


def _spec_for(value: Any, old: Any, node: Node, order: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return None
    spec = TensorSpec(value.dtype, _shape(value), order or dim_order_of(value))
    spec.const = constants.constant_of(node) is not None
    if isinstance(old, TensorSpec):
        current = (old.dtype, old.shape, old.dim_order) == (spec.dtype, spec.shape, spec.dim_order)
        return old if current else spec
    return spec


def _specs_for(node: Node) -> Any:
    value, old = node.meta.get("val"), node.meta.get("spec")
    if not isinstance(value, tuple | list):
        return _spec_for(value, old, node, node.meta.get("dim_order"))
    if node.target is call_delegate and old is not None:
        return old
    orders = {
        u.args[1]: u.meta.get("dim_order") for u in node.users if u.target is operator.getitem
    }
    olds = dict(enumerate(old)) if isinstance(old, tuple) else {}

    def spec_at(index: int, item: Any) -> Any:
        if isinstance(item, tuple | list):
            return tuple(_spec_for(part, None, node, None) for part in item)
        if control_flow.is_control_flow(node) and isinstance(item, torch.Tensor):
            return _spec_for(item, olds.get(index), node, tuple(range(item.dim())))
        return _spec_for(item, olds.get(index), node, orders.get(index))

    return tuple(spec_at(index, item) for index, item in enumerate(value))


def _assign_specs(graph_module: GraphModule, given: dict[Node, Any] | None = None) -> None:
    def spec_of(argument: Any) -> Any:
        return argument.meta["spec"] if isinstance(argument, Node) else None

    for node in graph_module.graph.nodes:
        if given and node in given:
            node.meta["spec"] = given[node]
        elif node.op == "output":
            node.meta["spec"] = pytree.tree_map(spec_of, tuple(graphs.outputs(graph_module)))
        elif node.target is operator.getitem:
            node.meta["spec"] = spec_of(node.args[0])[node.args[1]]
        else:
            node.meta["spec"] = _specs_for(node)
        if node.target is call_delegate:
            delegate = node.meta["delegate"]
            for spec in specs_of((node, node.args)):
                spec.device, spec.device_index = delegate.device, delegate.device_index
        for body in control_flow.bodies(node):
            # A carried value lives in the loop's result, and a shared one stays where it is.
            known = {inner: spec_of(operand) for inner, operand in body.shared}
            known |= {inner: node.meta["spec"][i] for i, (inner, _) in enumerate(body.carried)}
            _assign_specs(body.module, known)
