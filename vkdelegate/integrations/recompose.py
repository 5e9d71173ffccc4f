"""Puts linear layers and attention together again, for frameworks that take them apart first.

Each rule gives the operator and arguments that a node is the end of, or None.
"""

import math
import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs, scalars, sizes
from vkdelegate.edge.dim_order import aten_form

aten = torch.ops.aten

_RESHAPES = (aten.view.default, aten.reshape.default, aten._unsafe_view.default)
_COPIES = (aten.clone.default, aten.alias.default, aten.detach.default)
_ATTENTION = aten.scaled_dot_product_attention.default

_Call = tuple[Any, tuple[Any, ...], dict[str, Any]]


def _arguments(node: Any, *targets: Any) -> Any:
    """Those of a call to one of the targets, defaults included; or else None."""
    if not isinstance(node, Node) or aten_form(node.target) not in targets:
        return None
    return list(graphs.named_arguments(node).values())


def _shape(node: Node) -> list[Any]:
    return [sizes.normal(sizes.expression(size)) for size in node.meta["val"].shape]


def _untransposed(node: Any) -> Node | None:
    """What a node swaps the last two axes of."""
    arguments = _arguments(node, aten.t.default, aten.transpose.int, aten.permute.default)
    if not arguments or (rank := len(_shape(node))) < 2:
        return None
    source, *how = arguments
    if node.target is aten.permute.default:
        swaps = [axis % rank for axis in how[0]] == [*range(rank - 2), rank - 1, rank - 2]
    else:
        swaps = not how or {axis % rank for axis in how} == {rank - 2, rank - 1}
    return source if swaps else None


def _linear(node: Node) -> _Call | None:
    if found := _arguments(node, aten.addmm.default):
        bias, x, weight, *factors = found
        if factors != [1, 1] or _shape(bias) != _shape(node)[1:]:
            return None
    elif found := _arguments(node, aten.mm.default):
        bias, (x, weight) = None, found
    else:
        return None
    weight = _untransposed(weight)
    return None if weight is None else (aten.linear.default, (x, weight, bias), {})


def _linear_of_any_rank(node: Node) -> _Call | None:
    outer = _arguments(node, *_RESHAPES)
    if not outer or not (layer := _arguments(outer[0], aten.linear.default)):
        return None
    rows, weight, bias = layer
    if not (inner := _arguments(rows, *_RESHAPES)) or len(outer[0].users) > 1:
        return None
    x, shape = inner[0], _shape(inner[0])
    fits = shape[-1:] == _shape(rows)[-1:] and _shape(node) == shape[:-1] + _shape(outer[0])[-1:]
    return (aten.linear.default, (x, weight, bias), {}) if fits else None


def _factors(node: Any) -> list[Node] | None:
    """The operands of a `matmul` over batch axes that was spelled with `bmm`."""
    outer = _arguments(node, *_RESHAPES)
    if not outer or not (flat := _arguments(outer[0], aten.bmm.default)):
        return None
    shape, factors = _shape(node), []
    for operand in flat:
        whole = (_arguments(operand, *_RESHAPES) or [None])[0]
        if whole is None or _shape(whole) != shape[:-2] + _shape(operand)[1:]:
            return None
        factors.append(whole)
        while (inner := _arguments(whole, aten.expand.default, *_COPIES)) and (
            _shape(whole := inner[0]) == _shape(factors[-1])
        ):
            factors[-1] = whole
    return factors if shape[-2:] == _shape(outer[0])[1:] else None


def _is_last(axis: int, node: Node) -> bool:
    return axis in (-1, len(_shape(node)) - 1)


def _safe_softmax(node: Node) -> _Call | None:
    """A softmax that gives zeros for a row of nothing but -inf."""
    choice = _arguments(node, aten.where.self)
    if not choice or not (softmax := _arguments(choice[2], aten._softmax.default)):
        return None
    x, axis, _ = softmax
    zeros = _arguments(choice[1], aten.full_like.default)
    none = _arguments(choice[0], aten.logical_not.default)
    some = none and _arguments(none[0], aten.any.dim)
    visible = some and _arguments(some[0], aten.logical_not.default)
    hidden = visible and _arguments(visible[0], aten.eq.Scalar)
    if hidden == [x, -math.inf] and some[1:] == [axis, True] and zeros and zeros[1] == 0:
        same = node.meta["val"].dtype is x.meta["val"].dtype and _shape(node) == _shape(x)
        return (aten._safe_softmax.default, (x, axis), {}) if same else None
    return None


def _unscaled(node: Node) -> tuple[Node, float]:
    product = _arguments(node, aten.mul.Scalar)
    return tuple(product) if product and isinstance(product[1], float) else (node, 1.0)


def _attention(node: Node) -> _Call | None:
    if not (outer := _factors(node)) or node.meta["val"].dtype is not torch.float32:
        return None
    softmax = _arguments(outer[0], aten._safe_softmax.default)
    if not softmax or not _is_last(softmax[1], outer[0]):
        return None
    scores, mask, factor = _arguments(softmax[0], aten.add.Tensor) or (softmax[0], None, 1)
    if factor != 1 or not (inner := _factors(scores)) or _shape(scores) != _shape(outer[0]):
        return None
    (query, first), (turned, second) = map(_unscaled, inner)
    operands = query, _untransposed(turned), outer[1], *([] if mask is None else [mask])
    if not all(isinstance(x, Node) and x.meta["val"].dtype is torch.float32 for x in operands):
        return None
    if mask is not None and len(_shape(mask)) < 2:
        return None
    return _ATTENTION, operands, {"scale": first * second}


def _attention_for_cpus(node: Node) -> _Call | None:
    if node.target is not operator.getitem or node.args[1] != 0:
        return None
    found = _arguments(node.args[0], aten._scaled_dot_product_flash_attention_for_cpu.default)
    if not found:
        return None
    query, key, value, dropout, causal, mask, scale = found
    grouped = _shape(query)[1] != _shape(key)[1]
    options = {"scale": scale, "enable_gqa": grouped}
    return _ATTENTION, (query, key, value, mask, dropout, causal), options


_RULES = (_linear, _linear_of_any_rank, _safe_softmax, _attention, _attention_for_cpus)


def recompose(graph_module: GraphModule) -> None:
    for node in list(graphs.all_nodes(graph_module)):
        if node.target is aten.detach.default:
            node.replace_all_uses_with(node.all_input_nodes[0])
        elif call := next(filter(None, (rule(node) for rule in _RULES)), None):
            node.target, node.args, node.kwargs = call
    for module in list(graphs.nested_modules(graph_module)):
        graphs.erase_unused(module.graph, scalars.has_effect)
        module.recompile()
