"""Finds the weights of layers, and puts others in their place."""

from typing import Any

import torch
from torch.fx import Node

from vkdelegate.backend.ops.constants import RESCALED
from vkdelegate.backend.rewrites.nodes import COPIES, add_call, spec_of
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import PREPACK, constant_of, is_widening
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.spec import DEDICATED, TensorSpec
from vkdelegate.edge.weights import Axes, packs_weight, weight_of

aten = torch.ops.aten

_AFFINE = (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)


def matrix_of(node: Node) -> tuple[int, tuple[int, ...]] | None:
    """The position of a weight with a row for each output, and its axes as [rows, *taps, depth].
    Those of a mixture are [experts, rows, depth]."""
    if (weight := weight_of(node)) is None:
        return None
    spec = spec_of(node.args[weight.position])
    if not spec.dtype.is_floating_point or not all(isinstance(n, int) and n for n in spec.shape):
        return None
    if weight.axes is Axes.FILTERS:
        named = graphs.named_arguments(node)
        rows, depth = (1, 0) if named.get("transposed") else (0, 1)
        plain = named["groups"] == 1 or (rows == 0 and spec.shape[1] > 1)
        return (weight.position, (rows, *range(2, len(spec.shape)), depth)) if plain else None
    if weight.axes is Axes.EXPERTS:
        return weight.position, (0, 2, 1)
    order = {Axes.OUTPUTS_FIRST: (0, 1), Axes.INPUTS_FIRST: (1, 0)}.get(weight.axes)
    return (weight.position, order) if order and len(spec.shape) == 2 else None


def has_experts(layer: Node) -> bool:
    weight = weight_of(layer)
    return weight is not None and weight.axes is Axes.EXPERTS


def traced(node: Any) -> list[torch.Tensor] | None:
    """A constant through its views, as [values], which may have fewer bits than the node; or one
    that is dequantized, as [codes, scale, offset]."""
    if (constant := constant_of(node)) is not None:
        if constant.dtype is not torch.int8:
            return [constant]
        return [constant, *(torch.tensor(n).expand(constant.shape) for n in (1.0, 0.0))]
    if not isinstance(node, Node) or not node.args or not isinstance(node.args[0], Node):
        return None
    target, wanted = aten_form(node.target), node.meta["spec"]
    viewed = graphs.is_view(node) or target is aten._unsafe_view.default
    known = target in (*COPIES, *_AFFINE) or (viewed and len(node.all_input_nodes) == 1)
    if not known or not isinstance(wanted, TensorSpec) or not (parts := traced(node.args[0])):
        return None
    if viewed:
        view = aten.reshape if target is aten._unsafe_view.default else graphs.stride_free(target)
        plain = target not in (aten.as_strided.default, aten.view.dtype) and not node.kwargs
        return [view(part, *node.args[1:]) for part in parts] if plain else None
    if len(parts) == 1:
        is_exact = wanted.dtype is spec_of(node.args[0]).dtype or is_widening(node)
        return parts if target in COPIES and is_exact else None
    # Sums of 8-bit codes could wrap, and a cast to integers would round what has been scaled.
    exact = wanted.dtype.is_floating_point or (
        wanted.dtype in (torch.int32, torch.int64)
        and not spec_of(node.args[0]).dtype.is_floating_point
    )
    if target in COPIES:
        return parts if exact or wanted.dtype is spec_of(node.args[0]).dtype else None
    other = node.args[1]
    others = traced(other) if isinstance(other, Node) else [torch.tensor(other)]
    if not exact or node.kwargs or not others or wanted.shape != parts[0].shape:
        return None
    other = others[0].float() if len(others) == 1 else others[0] * others[1] + others[2]
    codes, scale, offset = parts
    if target is aten.mul.Tensor:
        return [codes, scale * other, offset * other]
    return [codes, scale, offset + other if target is aten.add.Tensor else offset - other]


def identity_of(view: torch.Tensor) -> object:
    """Equal for equal views of one tensor, while that is alive."""
    return view.data_ptr(), view.dtype, view.shape, view.stride()


def replace_weight(
    layer: Node, target: Any, arguments: tuple[Any, ...], scales: Node | None
) -> None:
    """By a call, whose result is then multiplied by the `scales` of its rows."""
    found = matrix_of(layer)
    assert found
    position, order = found
    old = layer.args[position]
    assert isinstance(old, Node)
    new = add_call(layer, target, (*arguments, order), like=old)
    if scales is not None:
        new = add_call(layer, RESCALED, (new, scales, order[0]), like=old)
    if not packs_weight(layer, position):
        new = add_call(layer, PREPACK, (new,), like=old, mem_obj_id=DEDICATED)
    layer.update_arg(position, new)
