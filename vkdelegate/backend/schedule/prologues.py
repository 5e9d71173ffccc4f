"""Computes a pointwise kernel inside the product or the norm that reads it, to spare a GPU a
dispatch and a trip through memory. The reader may then compute each element several times."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Buffer, Limits, Role
from vkdelegate.backend.ir.calls import Call, Catalog, Origin
from vkdelegate.backend.ir.graph import fits
from vkdelegate.backend.ir.kernel import Kernel, Pointwise, Rows, Store
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.ir.tiles import Block
from vkdelegate.backend.ir.types import Format
from vkdelegate.backend.schedule.selection import inlined
from vkdelegate.backend.schedule.tiling import DISPATCH_TERMS
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes

# The instructions that a load and its index cost each element, without neighbours to share them.
_LOAD_COST = 3
# A norm has few invocations, each of which waits for its loads in every pass.
_MOST_NORM_LOADS = 8


@dataclass(frozen=True)
class _Device:
    limits: Limits
    byte_cost: float
    width: int
    units: int


def _pays(producer: Pointwise, times: int, device: _Device, trips: int) -> bool:
    """Whether computing it so many times takes less than a dispatch of its own, and so many
    trips to or from memory."""
    work = _LOAD_COST * len(producer.loads) + producer.operations // 4
    nbytes = 2 if producer.output.format is Format.ROUNDABLE else 4
    dispatch = DISPATCH_TERMS * device.width / sizes.typical(producer.output.count)
    return (times - 0.5) * work <= trips * nbytes * device.byte_cost + dispatch


def _into_product(producer: Pointwise, product: Matmul, device: _Device) -> Kernel | None:
    """Such as a depthwise convolution into the pointwise one. A block stages each element once."""
    shape, block, between = product.product, product.tile, producer.output
    others = [product.weight, *(store.value for store in product.stores), *product.lefts[1:]]
    if (
        not isinstance(block, Block)
        or product.per_word > 1
        or shape.batches != 1  # as after Winograd's transform, whose batches share their loads
        or product.operand_type is not torch.float32  # which takes its halves undecoded
        or not isinstance(product.panels, int)
        or sizes.product((shape.rows, shape.terms)) != between.count
        or any(load.buffer is between for load in ex.loads(*others))
    ):
        return None
    # Fewer blocks would leave its work to a part of the device.
    fills = shape.problem.count(block.rows, block.columns) >= device.units
    return (
        inlined(producer, product) if fills and _pays(producer, product.panels, device, 2) else None
    )


def _into_norm(producer: Pointwise, norm: Rows, device: _Device, is_kept: bool) -> Kernel | None:
    """Such as the sum of the parts of split-K, with its bias and its residual."""
    places = {load.index for load in norm.loads if load.buffer is producer.output}
    if (
        norm.scan
        or places != {norm.position}
        or len(producer.loads) > _MOST_NORM_LOADS
        or norm.output.count != producer.output.count
        or (is_kept and not (norm.writes_fours and producer.output.dtype.is_floating_point))
        or not _pays(producer, len(norm.passes) + 1, device, 3 - is_kept)
    ):
        return None
    merged = inlined(producer, norm)
    kept = Store(producer.output, ex.Rewriter({producer.position: norm.written})(producer.result))
    return replace(merged, side_outputs=(*merged.side_outputs, kept)) if is_kept else merged


def _merged(producer: Kernel, reader: Kernel, device: _Device, is_kept: bool) -> list[Kernel]:
    """`is_kept` says that others read the producer's output too."""
    if (
        not isinstance(producer, Pointwise)
        or producer.side_outputs
        or ex.stands_alone(producer.result)
        or ex.is_bulky(producer.result)
        or sizes.lowest(producer.output.count) < 1
        or any(
            sizes.highest(access.buffer.nbytes) > device.limits.window_bytes
            for access in (*producer.accesses, *reader.accesses)
        )
    ):
        return []
    merged = None
    if isinstance(reader, Rows):
        merged = _into_norm(producer, reader, device, is_kept)
    elif isinstance(reader, Matmul) and not is_kept:
        merged = _into_product(producer, reader, device)
    if merged is None or not fits(device.limits, *merged.expressions):
        return []
    return [merged] if device.limits.can_bind(merged.reads, len(merged.outputs)) else []


def add_prologues(catalog: Catalog, calls: Sequence[Call], target: Target) -> list[Call]:
    able = target.capabilities
    if not target.tuning.prologues:
        return list(calls)
    device = _Device(able.limits, able.byte_cost, able.width, able.units)
    readers: Counter[Buffer] = Counter(buffer for call in calls for buffer in call.reads)
    kept: list[Call] = []
    for call in calls:
        between = kept[-1].outputs[0] if kept else None
        if between and between.role is not Role.RESIDENT and between in call.reads:
            is_kept = readers[between] > 1 or between.role is Role.OUTPUT
            for merged in catalog.apply(_merged, [kept[-1], call], device, is_kept):
                operators = dict.fromkeys(kept.pop().origin.operators + call.origin.operators)
                merged.origin = Origin(call.origin.label, tuple(operators))
                call = merged
        kept.append(call)
    return kept
