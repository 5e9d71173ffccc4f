"""For debugging plans: kernels that poison scratch around its use, and check its guard bytes."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.kernel import Kernel, Pointwise, element_of
from vkdelegate.backend.schedule.scratch import ScratchPlan
from vkdelegate.edge import sizes
from vkdelegate.program.tables import schema

# Every bit set: a NaN, and an index out of range.
_POISON = ex.number(-1, torch.int32)


def add_guards(kernels: Sequence[Kernel], plan: ScratchPlan) -> tuple[list[Kernel], ScratchPlan]:
    places = dict(plan.places)
    before: dict[int, list[Kernel]] = defaultdict(list)
    after: dict[int, list[Kernel]] = defaultdict(list)
    for buffer, place in plan.places.items():
        if kernels[place.first].output is not buffer:
            continue
        words = Buffer(torch.int32, sizes.floor_divide(place.nbytes, 4), Role.SCRATCH)
        places[words] = place
        word = element_of(words)
        used = ex.inside(word, 4 * sizes.ceil_divide(buffer.nbytes, 16))
        overwritten = ~used & ~ex.Load(word, words).equals(_POISON)
        verified = ex.checked(_POISON, overwritten, schema.Fault.GuardOverwritten)
        before[place.first].append(Pointwise("poison", words, _POISON))
        after[place.last].append(Pointwise("guard", words, verified))
    guarded = [
        k for time, kernel in enumerate(kernels) for k in (*before[time], kernel, *after[time])
    ]
    return guarded, dataclasses.replace(plan, places=places)
