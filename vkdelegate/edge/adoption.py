"""Brings what a user's pass has added to a graph into the form of the rest."""

import functools
import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, graphs, parts, scalars, torch_private
from vkdelegate.edge.delegate import call_delegate
from vkdelegate.edge.torch_private import HigherOrderOperator
from vkdelegate.edge.values import refresh_values
from vkdelegate.errors import ExportError


def adopt(graph_module: GraphModule) -> None:
    """Tensors become stored constants, and calls of functions, methods and modules become calls of
    operators. Every fake value is then up to date."""
    mode = torch_private.fake_mode_of(graph_module.graph.nodes)
    for node in list(graphs.all_nodes(graph_module)):
        _refuse_write(node, node)
        _name_tensor_arguments(node)
    _store_tensors(graph_module, mode)
    # What a pass assumed of a dynamic size would not be checked when the program runs.
    refresh_values(graph_module, new_guards=False, other=functools.partial(_trace, mode))


def _store_tensors(graph_module: GraphModule, mode: torch_private.FakeTensorMode) -> None:
    constants.unlift(graph_module, {})
    for node in graphs.all_nodes(graph_module):
        if (tensor := constants.constant_of(node)) is not None:
            constants.require_data(f"the constant '{node.name}'", tensor)
            node.meta["constant"] = tensor = tensor.detach().cpu()
            old = node.meta.get("val")
            if old is None or (old.dtype, old.shape) != (tensor.dtype, tensor.shape):
                node.meta["val"] = mode.from_tensor(tensor, static_shapes=True)


def _refuse_write(node: Node, call: Node) -> None:
    if graphs.mutates(node):
        raise ExportError(
            f"'{call.name}' writes in place ({node.target}), but the graph is functional; use the "
            "operator that gives a new tensor"
        )


def _name_tensor_arguments(node: Node) -> None:
    def named(argument: Any) -> Any:
        if not isinstance(argument, torch.Tensor):
            return argument
        with node.graph.inserting_before(node):
            return graphs.add_attribute(node.graph, argument.detach())

    node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), named)


def _trace(mode: torch_private.FakeTensorMode, node: Node) -> None:
    """Replaces a call of something that is no operator by the operators that it runs."""
    known = node.target in (constants.stored, scalars.symbolic, call_delegate)
    if known or (isinstance(node.target, HigherOrderOperator) and "val" in node.meta):
        return
    sources = node.all_input_nodes

    def run(*values: Any) -> Any:
        args, kwargs = parts.arguments(node, dict(zip(sources, values, strict=True)))
        if node.op == "call_method":
            function = getattr(args.pop(0), str(node.target))
        else:
            function = graphs.submodule(node) if node.op == "call_module" else node.target
        node.meta["val"] = result = function(*args, **kwargs)
        return list(result) if isinstance(result, tuple) else result

    try:
        with torch_private.taking_real_tensors(mode):
            traced = parts.trace(run, sources, pre_dispatch=True)
    except Exception as error:
        raise ExportError(f"'{node.name}' ({node.target}) cannot be traced: {error}") from error
    for part in traced.graph.nodes:
        _refuse_write(part, node)
    with torch_private.outside_modes():
        _store_tensors(traced, mode)
    if parts.has_several_results(node) and any(
        u.target is not operator.getitem for u in node.users
    ):
        raise ExportError(f"the results of '{node.name}' must be taken one by one, with getitem")
    with node.graph.inserting_before(node):
        results = parts.splice(node.graph, traced, sources, like=node)
    parts.replace(node, results)
