"""Everything that one target does for one partition, short of compiling its shaders."""

from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram

from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.kernel import Scatter
from vkdelegate.backend.kernels.interface import Dispatch
from vkdelegate.backend.kernels.twins import Builder
from vkdelegate.backend.ops.lowering import lower
from vkdelegate.backend.rewrites.precision import narrow_activations
from vkdelegate.backend.schedule.fusion import fuse
from vkdelegate.backend.schedule.guards import add_guards
from vkdelegate.backend.schedule.paging import within_windows
from vkdelegate.backend.schedule.scratch import ScratchPlan, inputs_in_use, plan_scratch
from vkdelegate.backend.targets import Target
from vkdelegate.passes.allocation import PlanOptions


@dataclass(frozen=True)
class Schedule:
    target: Target
    tensor_count: int  # of the call's inputs and outputs
    kernel_count: int
    dispatches: list[Dispatch]
    operators: list[tuple[str, ...]]  # that each dispatch computes
    prepacks: dict[Buffer, Dispatch]
    scratch: ScratchPlan
    inputs_in_use: dict[int, set[int]]
    assumptions: dict[Any, str]
    # The input that an output starts as, where only a part of it is written; both by position.
    bases: dict[int, int]


def schedule(program: ExportedProgram, target: Target, options: PlanOptions) -> Schedule:
    graph, tensor_count = lower(program, target)
    kernels = fuse(graph)
    narrow_activations(kernels)
    kernels = [k for each in kernels for k in within_windows(each, target.window_bytes)]
    scratch, in_use, count = plan_scratch(kernels, options), inputs_in_use(kernels), len(kernels)
    if options.debug:
        kernels, scratch = add_guards(kernels, scratch)
    build = Builder(target).dispatches_of
    built = [(each, kernel.operators) for kernel in kernels for each in build(kernel)]
    dispatches, operators = [each for each, _ in built], [names for _, names in built]
    read = {buffer for kernel in kernels for buffer in kernel.reads}
    prepacks = {
        buffer: build(next(within_windows(kernel, target.window_bytes)))[0]
        for buffer, kernel in graph.prepacks.items()
        if buffer in read
    }
    scatters = [k for k in kernels if isinstance(k, Scatter) and k.is_prefilled]
    bases = {k.output.position: k.base.position for k in scatters if k.base}
    return Schedule(
        target,
        tensor_count,
        count,
        dispatches,
        operators,
        prepacks,
        scratch,
        in_use,
        graph.assumptions,
        bases,
    )
