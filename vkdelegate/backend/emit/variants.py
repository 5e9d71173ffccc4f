"""Everything that one target does for one partition, short of compiling its shaders."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy

from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.calls import Call, Catalog, Form
from vkdelegate.backend.ir.kernel import Band, Scatter
from vkdelegate.backend.kernels.dispatching import dispatches_of
from vkdelegate.backend.kernels.interface import Dispatch
from vkdelegate.backend.kernels.registry import TEMPLATES
from vkdelegate.backend.ops.lowering import Lowered
from vkdelegate.backend.schedule.band_loops import band_loops
from vkdelegate.backend.schedule.guards import add_guards
from vkdelegate.backend.schedule.scheduler import Scheduler
from vkdelegate.backend.schedule.scratch import ScratchPlan, inputs_in_use, plan_scratch
from vkdelegate.backend.targets import Target
from vkdelegate.backend.targets.parts import LEAST_ITERATIONS
from vkdelegate.backend.targets.target import ANY, Conditions
from vkdelegate.edge import sizes
from vkdelegate.passes.allocation import PlanOptions


@dataclass(frozen=True)
class Schedule:
    target: Target
    tensor_count: int  # of the call's inputs and outputs
    kernel_count: int
    dispatches: list[Dispatch]
    calls: list[Call]  # that each dispatch belongs to
    prepacks: dict[Buffer, Dispatch]
    scratch: ScratchPlan
    inputs_in_use: dict[int, set[int]]
    # The input that an output starts as, where only a part of it is written; both by position.
    bases: dict[int, int]

    @property
    def needs(self) -> Conditions:
        """The target's, and what its longest loops need of a device that it is forced on."""
        longest = max((each.iterations for each in self.dispatches), default=0)
        loops = {"maxLoopIterations": (longest, ANY)} if longest > LEAST_ITERATIONS else {}
        return {**self.target.needs, **loops}


class VariantBuilder:
    """For one target. It builds each form once, for all the partitions of an export."""

    def __init__(self, catalog: Catalog, target: Target) -> None:
        self.target, self.scheduler = target, Scheduler(catalog, TEMPLATES, target)
        self._catalog = catalog
        self._built: dict[Form, list[Dispatch]] = {}

    def _dispatches(self, call: Call, label: str) -> list[Dispatch]:
        if call.form not in self._built:
            self._built[call.form] = dispatches_of(call.form.kernel, self.target)
        buffers = dict(zip(call.form.stand_ins, call.buffers, strict=True))
        return [dispatch.bound_to(buffers, label) for dispatch in self._built[call.form]]

    def _in_order(self, calls: Sequence[Call]) -> list[tuple[Dispatch, Call]]:
        """Those of a chain that runs in bands come once for each band."""
        by_call = [[(d, c) for d in self._dispatches(c, c.origin.label)] for c in calls]
        for loop in reversed(band_loops(calls)):
            span, band = slice(loop.times.start, loop.times.stop), loop.last.band
            body = list(itertools.chain(*by_call[span]))
            by_call[span] = [
                [(_for_band(d, loop.last, n), call) for d, call in body]
                for n in range(band.high + 1)
            ]
        return list(itertools.chain(*by_call))

    def build(self, lowered: Lowered, options: PlanOptions) -> Schedule:
        prepacks, calls = self.scheduler.schedule(lowered.calls)
        scratch, in_use, count = plan_scratch(calls, options), inputs_in_use(calls), len(calls)
        if options.debug:
            calls, scratch = add_guards(self._catalog, calls, scratch)
        built = self._in_order(calls)
        return Schedule(
            self.target,
            lowered.input_count + lowered.output_count,
            count,
            [dispatch for dispatch, _ in built],
            [call for _, call in built],
            {
                call.outputs[0]: self._dispatches(call, f"prepack for {call.origin.label}")[0]
                for call in prepacks
            },
            scratch,
            in_use,
            _bases(calls),
        )


def _for_band(dispatch: Dispatch, last: Band, number: int) -> Dispatch:
    def fixed(value: Any) -> Any:
        is_open = isinstance(value, sympy.Expr) and last.band in value.free_symbols
        return _with_number(value, last.band, number) if is_open else value

    has_rows = sizes.minimum(sizes.maximum(fixed(last.rows_left), 0), 1)
    return replace(
        dispatch,
        operands=[
            replace(each, window=tuple(map(fixed, each.window))) if each.window else each
            for each in dispatch.operands
        ],
        parameters=[(fixed(value), encoding) for value, encoding in dispatch.parameters],
        repeats=dispatch.repeats * has_rows,
    )


@functools.lru_cache(maxsize=1 << 12)
def _with_number(value: sympy.Expr, symbol: sympy.Symbol, number: int) -> Any:
    if value.is_polynomial():
        return sizes.normal(value.xreplace({symbol: sympy.Integer(number)}))
    # Simplifying the bounds of a window would take far longer than it saved a run.
    with sympy.evaluate(False):
        return value.xreplace({symbol: sympy.Integer(number)})


def _bases(calls: Sequence[Call]) -> dict[int, int]:
    return {
        call.outputs[0].position: call.buffer_for(kernel.base).position
        for call in calls
        if isinstance(kernel := call.form.kernel, Scatter) and kernel.base and kernel.is_prefilled
    }
