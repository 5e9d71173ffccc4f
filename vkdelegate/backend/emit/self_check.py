"""Gives a partition its trials, and writes them as the schema's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram

from vkdelegate.backend.checking.reference import HALF_ERROR, INT8_ERROR, tensor_inputs
from vkdelegate.backend.checking.samples import phase_of
from vkdelegate.backend.checking.sizing import Sizing
from vkdelegate.backend.checking.trials import NoTrial, Subject, Tap, Trial
from vkdelegate.backend.checking.values import FLOAT32_ERROR, Digest
from vkdelegate.backend.emit.variants import Schedule
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.kernel import Scatter
from vkdelegate.backend.ir.rounds import Rounds
from vkdelegate.backend.ops.lowering import Lowered
from vkdelegate.edge import constants, sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.edge.spec import specs_of
from vkdelegate.program.builder import dtype_code
from vkdelegate.program.container import Blobs
from vkdelegate.program.scalar_pool import ScalarPool
from vkdelegate.program.tables import table

# For all the trials of one export. Their patterns and the taps' numbers take a little more.
_BUDGET_BYTES = 80_000
_MOST_TAPS = 96


@dataclass(frozen=True)
class Layout:
    """A call's scratch, and the outputs that start as inputs or may lie on them."""

    scratch: Sequence[Size]
    bases: Mapping[int, int]
    overwrites: Mapping[int, Sequence[int]]


@dataclass
class SelfCheck:
    """For the partitions of one export."""

    halves: bool = False
    integers: bool = False
    spare_bytes: int = field(default=_BUDGET_BYTES, init=False)

    @property
    def layer_error(self) -> float:
        return INT8_ERROR if self.integers else HALF_ERROR if self.halves else FLOAT32_ERROR


class Plan:
    """The check of one partition."""

    def __init__(
        self,
        check: SelfCheck,
        program: ExportedProgram,
        lowered: Lowered,
        schedules: Sequence[Schedule],
    ) -> None:
        self._check, self._program, self._lowered = check, program, lowered
        self._schedules = schedules
        self._taps: dict[Tap, int] = {}
        # The number of each buffer's tap, by target.
        self.taps = [self._tapped(schedule) for schedule in schedules]
        self.omission = ""  # why there is no trial

    def _tapped(self, schedule: Schedule) -> dict[Buffer, int]:
        """What each kind of kernel writes first, where that is all of some operator's result."""
        writers: dict[Buffer, set[Any]] = {}
        for call in schedule.calls:
            for output in call.outputs:
                writers.setdefault(output, set()).add(call)
        seen, numbers = set(), {}
        for buffer, (call, *others) in writers.items():
            content = self._lowered.contents.get(buffer.wide or buffer)
            is_plain = (buffer.wide or buffer).dtype is torch.float32
            is_final = not others and not isinstance(call.form.kernel, Scatter | Rounds)
            if content and is_plain and is_final:
                tap = Tap(*content, is_scaled=buffer.wide is not None)
                if call.form not in seen and (tap in self._taps or len(self._taps) < _MOST_TAPS):
                    numbers[buffer] = self._taps.setdefault(tap, len(self._taps) + 1)
                seen.add(call.form)
        return numbers

    def tables(self, layout: Layout, scalar: ScalarPool, blobs: Blobs) -> list[Any]:
        """`scalar` has all the symbols that the dispatches use."""
        symbols = scalar.symbols[1:]
        try:
            trials = self._trials(layout, symbols)
        except NoTrial as reason:
            self.omission = str(reason)
            return []
        return [
            table(
                "Trial",
                values=[scalar(trial.point[symbol.name]) for symbol in symbols],
                choices=[scalar(point[s.name]) for point in trial.choices for s in symbols],
                arguments=self._arguments(trial, layout, blobs),
                taps=[_digest(each) or table("Digest") for each in trial.taps],
                may_fault=trial.may_fault,
            )
            for trial in trials
        ]

    def _trials(self, layout: Layout, used: Sequence[Any]) -> list[Trial]:
        graph, check = self._program.graph, self._check
        is_spent = NoTrial("those of earlier partitions fill the room that a file has for them")
        if check.spare_bytes <= 0:
            raise is_spent
        values = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
        shapes = list({spec.shape for spec in specs_of(list(graph.nodes))})
        symbols = {*sizes.symbols_of([values, shapes, list(self._lowered.assumptions)]), *used}
        dispatches = [schedule.dispatches for schedule in self._schedules]
        ranges = self._program.range_constraints
        sizing = Sizing(sorted(symbols, key=str), ranges, dispatches, self._lowered.assumptions)
        trials = Subject(graph, list(self._taps), layout.bases, check.layer_error).trials(sizing)
        inputs = len(tensor_inputs(graph))
        check.spare_bytes -= sum(trial.nbytes + 32 * inputs for trial in trials)
        if check.spare_bytes < 0:
            raise is_spent
        return trials

    def _arguments(self, trial: Trial, layout: Layout, blobs: Blobs) -> list[Any]:
        def sample(nbytes: Size, **fields: Any) -> Any:
            return table("Sample", nbytes=sizes.at(nbytes, trial.point), **fields)

        graph, fillings = self._program.graph, []
        inputs = specs_of(tensor_inputs(graph))
        for position, spec in enumerate(inputs):
            pattern = constants.array_of(trial.samples.pattern(spec.dtype)).tobytes()
            phase = phase_of(position) * spec.dtype.itemsize
            fillings.append({"pattern": blobs.add_packed(pattern, "partitions"), "phase": phase})
        made = [sample(spec.nbytes, **each) for spec, each in zip(inputs, fillings, strict=True)]
        for n, spec in enumerate(specs_of(graph.output_node())):
            start: dict[str, Any] = {}
            if (base := layout.bases.get(n)) is not None:
                is_alone = list(layout.bases.values()).count(base) == 1
                shares = is_alone and base in layout.overwrites[n]
                start = {"shares": base + 1} if shares else fillings[base]
            made.append(sample(spec.nbytes, digest=_digest(trial.outputs[n]), **start))
        return made + list(map(sample, layout.scratch))


def _digest(digest: Digest | None) -> Any:
    return digest and table(
        "Digest",
        dtype=dtype_code(digest.dtype),
        count=digest.count,
        sums=digest.sums,
        tolerance=digest.tolerance,
    )
