"""For debugging plans: kernels that poison scratch around its use, and check its guard bytes."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.calls import Call, Catalog, Origin
from vkdelegate.backend.ir.kernel import Pointwise, element_of
from vkdelegate.backend.schedule.band_loops import POISONING
from vkdelegate.backend.schedule.scratch import ScratchPlan
from vkdelegate.edge import sizes
from vkdelegate.program.tables import schema

# Every bit set: a NaN, and an index out of range.
_POISON = ex.number(-1, torch.int32)


def add_guards(
    catalog: Catalog, calls: Sequence[Call], plan: ScratchPlan
) -> tuple[list[Call], ScratchPlan]:
    places = dict(plan.places)
    before: dict[int, list[Call]] = defaultdict(list)
    after: dict[int, list[Call]] = defaultdict(list)
    for buffer, place in plan.places.items():
        if buffer not in calls[place.first].outputs:
            continue
        words = Buffer(torch.int32, sizes.floor_divide(place.nbytes, 4), Role.SCRATCH)
        places[words] = place
        word = element_of(words)
        used = ex.inside(word, 4 * sizes.ceil_divide(buffer.nbytes, 16))
        overwritten = ~used & ~ex.Load(word, words).equals(_POISON)
        verified = ex.checked(_POISON, overwritten, schema.Fault.GuardOverwritten)
        before[place.first].append(catalog.call(Pointwise(words, _POISON), POISONING, {}))
        after[place.last].append(catalog.call(Pointwise(words, verified), Origin("guard"), {}))
    guarded = [
        each for time, call in enumerate(calls) for each in (*before[time], call, *after[time])
    ]
    return guarded, dataclasses.replace(plan, places=places)
