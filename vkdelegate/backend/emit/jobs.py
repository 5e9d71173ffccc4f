"""Finds the dispatches of different targets that can take each other's place, for tuning.

Targets share the buffers of the lowering, whose contents do not depend on them. So two dispatches
that write the same ones from the same ones, and from weights that are packed alike, do one job.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.calls import Call
from vkdelegate.backend.ir.kernel import Scatter
from vkdelegate.backend.ir.rounds import Rounds
from vkdelegate.backend.kernels.interface import Dispatch, Operand


@dataclass
class _Job:
    roles: dict[Hashable, int]
    # The Dispatch tables that do it.
    tables: list[Any]


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[Hashable, _Job] = {}

    def join(
        self, dispatch: Dispatch, call: Call, key_of: Callable[[tuple[Buffer, ...]], int]
    ) -> tuple[list[int], list[Any]]:
        """The role of each operand, and the list that the dispatch's table belongs in. `key_of`
        gives that of a resident."""
        operands = dispatch.operands
        is_cut = dispatch.repeats != 1 or any(operand.window for operand in operands)
        if is_cut or isinstance(call.form.kernel, Scatter | Rounds):
            return [0] * len(operands), []

        def identity(operand: Operand) -> Hashable:
            if not operand.buffers:
                return None
            first = operand.buffers[0]
            if first.role is Role.RESIDENT:
                return key_of(operand.buffers)
            return first.wide or first, first.format, operand.written

        identities = list(map(identity, operands))
        # The plan of scratch may lay an output on an operand, if the kernel allows that.
        in_place = frozenset(
            (read.wide or read, output.wide or output)
            for read in call.reads
            for output in call.outputs
            if read.role is not Role.RESIDENT and call.may_overwrite(read, output)
        )
        key = frozenset(identities), dispatch.condition, in_place
        if key not in self._jobs:
            self._jobs[key] = _Job({each: n for n, each in enumerate(identities)}, [])
        job = self._jobs[key]
        return [job.roles[each] for each in identities], job.tables

    def number(self) -> None:
        """Gives numbers to those that are done in more than one way."""
        worthy = (job for job in self._jobs.values() if len({t.shader for t in job.tables}) > 1)
        for number, job in enumerate(worthy, 1):
            for each in job.tables:
                each.job = number
