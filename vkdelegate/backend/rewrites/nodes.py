"""What the rewrites share: finding the uses of a constant, and adding nodes with their specs."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from vkdelegate.edge import constants, graphs, torch_private
from vkdelegate.edge.constants import PREPACK, constant_of
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.spec import TensorSpec
from vkdelegate.edge.weights import weight_of

aten, prims = torch.ops.aten, torch.ops.prims

COPIES = (aten._to_copy.default, aten.clone.default, prims.convert_element_type.default, PREPACK)
# A smaller weight saves too little to be worth any error.
LEAST_ELEMENTS = 1024


def spec_of(argument: Any) -> TensorSpec:
    spec: TensorSpec = argument.meta["spec"]
    return spec


def add_call(before: Node, target: Any, args: tuple[Any, ...], like: Node, **changes: Any) -> Node:
    """A call with the spec of `like`, but for the changes."""
    node = graphs.insert(before, target, args, like)
    node.meta["spec"] = dataclasses.replace(spec_of(like), **changes)
    return node


def add_stored(before: Node, tensor: torch.Tensor) -> Node:
    node = constants.add_constant(before, tensor, like=before)
    node.meta["val"] = torch_private.fake_mode_of([before]).from_tensor(tensor, static_shapes=True)
    order = tuple(range(tensor.dim()))
    node.meta["spec"] = TensorSpec(tensor.dtype, tuple(tensor.shape), order, const=True)
    return node


def add_widened(before: Node, constant: Node, dtype: torch.dtype) -> Node:
    """The constant, cast to `dtype` if it has fewer bits."""
    if spec_of(constant).dtype is dtype:
        return constant
    node = add_call(before, aten._to_copy.default, (constant,), constant, dtype=dtype, const=False)
    node.kwargs = {"dtype": dtype}
    with torch_private.fake_mode_of([before]):
        node.meta["val"] = constant.meta["val"].to(dtype)
    return node


def _uses(node: Node) -> Iterator[tuple[Node, Node]]:
    """Each user of a constant that is not a view of it, and the view that it takes."""
    for user in node.users:
        passes_on = graphs.is_view(user) or aten_form(user.target) in COPIES
        yield from _uses(user) if passes_on else [(user, node)]


def users_as_weight(node: Node, least_elements: int = LEAST_ELEMENTS) -> list[Node]:
    """The layers that use a constant, or a view of one; none unless it is worth storing in fewer
    bits. Each use must be as its user's weight, or else the file would hold the floats too."""
    while (constant := constant_of(node)) is None:
        node = node.all_input_nodes[0]
    uses = list(_uses(node))
    is_weight = all(
        (weight := weight_of(user)) is not None
        and [i for i, each in enumerate(user.args) if each is view] == [weight.position]
        for user, view in uses
    )
    return [user for user, _ in uses] if is_weight and constant.numel() >= least_elements else []
