"""The one table of which arguments are a layer's weights."""

import enum
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten


class Axes(enum.Enum):
    """What a weight's axes are."""

    OUTPUTS_FIRST = enum.auto()  # [outputs, inputs]
    INPUTS_FIRST = enum.auto()  # [inputs, outputs]
    FILTERS = enum.auto()  # [outputs, inputs, *window], unless the convolution is transposed
    EXPERTS = enum.auto()  # [experts, inputs, outputs]
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Weight:
    position: int  # among the operator's arguments
    axes: Axes = Axes.UNKNOWN
    # Whether the operator lays it out for its own kernel, and so takes a constant directly.
    is_packed: bool = True


# By an operator's packet, or by one overload or its name.
WEIGHTS: dict[Any, Weight] = {
    aten.linear: Weight(1, Axes.OUTPUTS_FIRST),
    aten.mm: Weight(1, Axes.INPUTS_FIRST),
    aten.matmul: Weight(1, Axes.INPUTS_FIRST),
    aten.addmm: Weight(2, Axes.INPUTS_FIRST),
    aten.bmm: Weight(1),
    aten.convolution: Weight(1, Axes.FILTERS),
    aten.conv1d: Weight(1, Axes.FILTERS),
    aten.conv2d: Weight(1, Axes.FILTERS),
    aten.conv3d: Weight(1, Axes.FILTERS),
    aten.embedding: Weight(0, Axes.OUTPUTS_FIRST, is_packed=False),
    "transformers.grouped_mm_fallback.default": Weight(1, Axes.EXPERTS),
}


def weight_of(node: Node) -> Weight | None:
    keys = node.target, getattr(node.target, "overloadpacket", None), str(node.target)
    return next((WEIGHTS[key] for key in keys if key in WEIGHTS), None)


def packs_weight(user: Node, position: int) -> bool:
    weight = weight_of(user)
    return weight is not None and weight.is_packed and weight.position == position
