"""Which constants `precision="fp16"` keeps in 16 bits."""

import torch
from torch.fx import Node

from vkdelegate.backend.ops import REGISTRY
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import PREPACK

PRECISIONS = ("fp32", "fp16")

# A smaller constant saves too little to be worth any error.
_LEAST_ELEMENTS = 1024
# Of a row's largest value. Rounding alone gives 2 ** -11; overflow and underflow give more.
_GREATEST_ERROR = 2**-10


def _is_only_a_weight(node: Node) -> bool:
    """Whether every use, through any views, is as the weight of a layer or as its table."""

    def is_weight_of(user: Node) -> bool:
        if graphs.is_view(user) or user.target is PREPACK:
            return _is_only_a_weight(user)
        if user.target is torch.ops.aten.embedding.default:
            return user.args[0] is node
        entry = REGISTRY.get(user.target)
        return entry is not None and [i for i, a in enumerate(user.args) if a is node] == [
            entry.packs
        ]

    return all(map(is_weight_of, node.users))


def in_half(node: Node, constant: torch.Tensor) -> torch.Tensor | None:
    """A float32 weight as float16, unless its values are beyond that type's range."""
    large = constant.dtype is torch.float32 and constant.numel() >= _LEAST_ELEMENTS
    if not large or constant.dim() < 2 or not _is_only_a_weight(node):
        return None
    half = constant.half()
    error = (half.float() - constant).flatten(1).abs().amax(1)
    sizes = constant.flatten(1).abs().amax(1)
    # A row that is tiny beside the usual one, as a dead channel's is, may lose its digits.
    return half if (error <= _GREATEST_ERROR * sizes.clamp(min=sizes.median())).all() else None
