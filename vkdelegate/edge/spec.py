"""What is known about one tensor of a graph."""

import copy
import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from vkdelegate.edge import sizes
from vkdelegate.edge.dim_order import DimOrder
from vkdelegate.edge.sizes import Shape, Size
from vkdelegate.errors import ExportError

HOST = "cpu"
# The `mem_obj_id` of constants and state, whose memory lies outside the plan.
DEDICATED = -1


class Dynamism(enum.IntEnum):
    STATIC = 0
    DYNAMIC_BOUND = 1
    DYNAMIC_UNBOUND = 2


@dataclass(eq=False)
class TensorSpec:
    """Nodes that give the same tensor share one spec object, in their `meta["spec"]`."""

    dtype: torch.dtype
    shape: Shape
    dim_order: DimOrder
    const: bool = False
    dynamism: Dynamism = Dynamism.STATIC
    upper_bound_shape: tuple[int, ...] | None = None  # None while DYNAMIC_UNBOUND
    device: str = HOST
    device_index: int = 0
    mem_obj_id: int | None = None
    mem_offset: int | None = None
    overwrites: "TensorSpec | None" = None  # the dead tensor, or the state, whose place it takes
    pinned: bool = False  # whether the dim order stays when specs are propagated again
    label: str | None = None  # what a delegate calls this block of its scratch
    # The dim order in eager, or None if the tensor has gaps or repeats there. Unless given, it is
    # `dim_order`.
    eager_order: DimOrder | None = ()

    def __post_init__(self) -> None:
        if self.eager_order == ():
            self.eager_order = self.dim_order
        if not sizes.symbols_of(self.shape):
            self.upper_bound_shape = self.shape
        elif self.dynamism is Dynamism.STATIC:
            self.dynamism = Dynamism.DYNAMIC_UNBOUND

    @property
    def nbytes(self) -> Size:
        return sizes.product((self.dtype.itemsize, *self.shape))

    @property
    def upper_bound_nbytes(self) -> int | None:
        if self.upper_bound_shape is None:
            return None
        return int(sizes.product((self.dtype.itemsize, *self.upper_bound_shape)))


def require_specs(nodes: Iterable[Node], owner: str = "graph") -> None:
    if any("spec" not in node.meta for node in nodes):
        raise ExportError(f"the {owner} has no specs; run SpecPropPass first")


def specs_of(argument: Any) -> list[TensorSpec]:
    """The specs of the tensors in a node, or in a sequence of arguments."""
    if isinstance(argument, Node):
        return specs_of(argument.meta.get("spec"))
    if isinstance(argument, tuple | list):
        return [spec for item in argument for spec in specs_of(item)]
    return [argument] if isinstance(argument, TensorSpec) else []


def copy_specs(specs: Any, copies: dict[TensorSpec, TensorSpec]) -> Any:
    """A copy of a node's `meta["spec"]`. `copies` keeps shared specs shared."""
    if isinstance(specs, tuple | list):
        return type(specs)(copy_specs(item, copies) for item in specs)
    if not isinstance(specs, TensorSpec):
        return None
    if specs not in copies:
        copies[specs] = copy.copy(specs)
        copies[specs].overwrites = copy_specs(specs.overwrites, copies)
    return copies[specs]
