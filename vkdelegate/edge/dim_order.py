"""Dim orders, and the operators that take one in place of a memory format.

A dim order lists a tensor's axes as they lie in memory, outermost first.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

import torch

from vkdelegate.edge import sizes, torch_private
from vkdelegate.edge.torch_private import OpOverload
from vkdelegate.errors import ExportError
from vkdelegate.moved import forward_names

forward_names(__name__)

aten = torch.ops.aten
library = torch.library.Library("vkdelegate", "FRAGMENT")

DimOrder = tuple[int, ...]


def named_orders(rank: int) -> dict[torch.memory_format, DimOrder]:
    orders = {torch.contiguous_format: tuple(range(rank))}
    if rank in (4, 5):
        last = torch.channels_last if rank == 4 else torch.channels_last_3d
        orders[last] = (0, *range(2, rank), 1)
    return orders


def order_by_stride(strides: Sequence[int | None]) -> DimOrder:
    """Sorts axes by stride. One with none can go anywhere, and a named order is then preferred."""
    placed = sorted((a for a, s in enumerate(strides) if s), key=lambda a: -(strides[a] or 0))
    for order in named_orders(len(strides)).values():
        if [axis for axis in order if strides[axis]] == placed:
            return order
    rest = iter(placed)
    return tuple(next(rest) if stride else axis for axis, stride in enumerate(strides))


def dim_order_of(tensor: torch.Tensor) -> DimOrder:
    return orders_of(tensor)[0]


def orders_of(tensor: torch.Tensor) -> tuple[DimOrder, DimOrder | None]:
    """A tensor's dim order, and that again if it is all of its storage, each element once."""
    strides = tuple(map(sizes.expression, tensor.stride()))
    stored = sizes.expression(tensor.untyped_storage().nbytes())
    return _orders(sizes.shape_of(tensor), strides, stored, tensor.element_size())


@functools.lru_cache(maxsize=1 << 12)
def _orders(
    shape: sizes.Shape, strides: sizes.Shape, stored: sizes.Size, itemsize: int
) -> tuple[DimOrder, DimOrder | None]:
    pairs = zip(shape, strides, strict=True)
    order = order_by_stride([None if size == 1 else sizes.typical(step) for size, step in pairs])
    step: sizes.Size = 1
    for axis in reversed(order):
        if shape[axis] != 1 and sizes.normal(strides[axis] - step) != 0:
            return order, None
        step = step * shape[axis]
    return order, order if sizes.normal(stored - step * itemsize) == 0 else None


def simplified(order: Sequence[int], shape: sizes.Shape) -> DimOrder:
    """The order that `dim_order_of` gives for this layout, in which axes of size 1 are free."""
    steps = {axis: len(order) - position for position, axis in enumerate(order)}
    return order_by_stride([None if size == 1 else steps[a] for a, size in enumerate(shape)])


def _define(original: OpOverload) -> OpOverload:
    name = original.__name__.strip("_").replace(".default", "").replace(".", "_") + "_dim_order"
    arguments = str(torch_private.schema_of(original)).split("(", 1)[1]
    arguments = re.sub(r"MemoryFormat\? memory_format", "int[]? dim_order", arguments)
    seeded = [tag for tag in original.tags if tag == torch.Tag.nondeterministic_seeded]
    library.define(f"{name}({arguments}", tags=seeded)

    def run(*args: Any, dim_order: list[int] | None = None, **kwargs: Any) -> torch.Tensor:
        made: torch.Tensor = original(*args, **kwargs)
        if dim_order is None:
            return made
        if sorted(dim_order) != list(range(made.dim())):
            raise ExportError(f"{list(dim_order)} is no dim order of a tensor of rank {made.dim()}")
        laid_out = torch.empty_permuted(made.shape, dim_order, dtype=made.dtype, device=made.device)
        return laid_out.copy_(made)

    library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"vkdelegate::{name}", run, lib=library)
    result: OpOverload = getattr(torch.ops.vkdelegate, name).default
    return result


def _overloads_with_a_format() -> list[OpOverload]:
    likes = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
    packets = [aten._to_copy, aten.clone, aten.empty, *(getattr(aten, f"{n}_like") for n in likes)]
    overloads = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    return [
        overload
        for overload in overloads
        if not (schema := torch_private.schema_of(overload)).is_mutable
        and any(argument.name == "memory_format" for argument in schema.arguments)
    ]


WITH_DIM_ORDER: dict[Any, OpOverload] = {op: _define(op) for op in _overloads_with_a_format()}
WITH_MEMORY_FORMAT: dict[Any, OpOverload] = {ours: op for op, ours in WITH_DIM_ORDER.items()}


def aten_form(target: Any) -> Any:
    """The operator that users know a call's target as."""
    return WITH_MEMORY_FORMAT.get(target, target)
