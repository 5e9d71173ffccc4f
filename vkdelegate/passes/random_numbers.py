"""Replaces the operators that draw random numbers by functions of a key, which is state.

Each call of a method has a new key. Each draw in it has a stream of its own, and each iteration of
a loop a key of its own, so no number depends on the order in which the device works.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import control_flow, graphs, host, parts, torch_private
from vkdelegate.edge.ports import State
from vkdelegate.edge.primitives import RANDOM_BITS
from vkdelegate.edge.torch_private import pytree
from vkdelegate.passes import tracing
from vkdelegate.passes.decompositions.random import Source
from vkdelegate.passes.decompositions.tables import draws
from vkdelegate.passes.spec_prop import SpecPropPass

aten = torch.ops.aten

# Odd, so that the keys repeat only after 2^64 calls. It is the golden ratio, as a signed integer.
_STEP = -0x61C8864680B583EB
_MAX_DEPTH = 3


def _call(before: Node, target: Any, *args: Any) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    with torch_private.tracing(torch_private.fake_mode_of(node.all_input_nodes)):
        node.meta["val"] = target(*graphs.value_of(args))
    return node


def _add_placeholder(module: GraphModule, position: int, value: torch.Tensor) -> Node:
    with module.graph.inserting_before(list(module.graph.nodes)[position]):
        node = module.graph.placeholder("random_key")
    node.meta["val"] = value.new_empty([])
    return node


def _append(node: Node, position: int, item: Any) -> None:
    items: Any = node.args[position]
    node.update_arg(position, (*items, item))


class _Replacer:
    def __init__(self, is_wanted: Callable[[Node], bool], key: torch.Tensor) -> None:
        self._is_wanted, self._key = is_wanted, key
        self._streams: Iterator[int] = itertools.count()

    def parts_for(self, node: Node, depth: int = 0) -> GraphModule | None:
        """With a last placeholder for the key."""
        operator, dtype = host.operator_of(node), pytree.tree_leaves(node.meta["val"])[0].dtype
        own, theirs = draws.find(operator), torch_private.decomposition_of(operator)

        def run(*values: Any) -> Any:
            *given, key = values
            if own:
                result = own(
                    Source(key, self._streams, dtype), *tracing.in_schema_order(node, given)
                )
                return result.to(dtype) if isinstance(result, torch.Tensor) else result
            args, kwargs = parts.arguments(
                node, dict(zip(node.all_input_nodes, given, strict=True))
            )
            with tracing.pytorch_may_refuse():
                return theirs(*args, **kwargs) if theirs and depth < _MAX_DEPTH else NotImplemented

        try:
            traced = tracing.trace_call(node, run, [self._key])
        except tracing.NotApplicable:
            return None
        if not (tracing.is_plain(traced, may_draw=True) and tracing.finish(traced, node)):
            return None
        for part in list(filter(graphs.is_random, traced.graph.nodes)):
            if (inner := self.parts_for(part, depth + 1)) is None:
                return None
            parts.inline(part, inner, graphs.placeholders(traced)[-1:])
        return traced

    def _draws(self, module: GraphModule) -> bool:
        return any(graphs.is_random(n) and self._is_wanted(n) for n in graphs.all_nodes(module))

    def replace(self, module: GraphModule, key: Node) -> None:
        for node in list(module.graph.nodes):
            if graphs.is_random(node) and self._is_wanted(node):
                if traced := self.parts_for(node):
                    parts.inline(node, traced, [key])
            elif any(self._draws(body.module) for body in control_flow.bodies(node)):
                self._pass_on(node, key)

    def _pass_on(self, node: Node, key: Node) -> None:
        bodies = control_flow.bodies(node)
        first = bodies[0]
        carried, sliced, shared = control_flow.operand_positions(node)
        position, shape = len(first.carried) + len(first.sliced), []
        if node.target is control_flow.COND:
            position += len(first.shared)
        elif sliced is not None:
            shape = [_call(node, aten.sym_size.int, first.sliced[0][1], 0)]
        keys = _call(node, RANDOM_BITS, key, next(self._streams), shape)
        _append(node, next(each for each in (sliced, carried, shared) if each is not None), keys)
        for body in bodies:
            inner = _add_placeholder(body.module, position, self._key)
            self.replace(body.module, inner)
        if node.target is control_flow.WHILE:
            output = bodies[-1].module.graph.output_node()
            _append(output, 0, _call(output, aten.add.Tensor, inner, _STEP))
            node.meta["val"] = (*node.meta["val"], keys.meta["val"])


def draw_from_state(
    graph_module: GraphModule, state: State, is_wanted: Callable[[Node], bool]
) -> None:
    """For a method's graph. `is_wanted` says which of the calls to replace, where that can be
    done."""
    if not any(graphs.is_random(n) and is_wanted(n) for n in graphs.all_nodes(graph_module)):
        return
    SpecPropPass()(graph_module)
    with torch_private.fake_mode_of(graph_module.graph.nodes):
        value = torch.empty([], dtype=torch.int64)
    key = _add_placeholder(graph_module, len(graphs.placeholders(graph_module)), value)
    _Replacer(is_wanted, value).replace(graph_module, key)
    if not key.users:
        graph_module.graph.erase_node(key)
        return
    output, ports = graph_module.graph.output_node(), graph_module.meta["ports"]
    _append(output, 0, _call(output, aten.add.Tensor, key, _STEP))
    graph_module.meta["ports"] = dataclasses.replace(
        ports, inputs=(*ports.inputs, state), updates=(*ports.updates, state)
    )
