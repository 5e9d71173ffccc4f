"""Compiles one partition for every target."""

import itertools
from collections.abc import Sequence

from torch.export import ExportedProgram

from vkdelegate.backend import lowering
from vkdelegate.backend.fold_norms import fold_batch_norms
from vkdelegate.backend.kernels.glslang import Glslang
from vkdelegate.backend.schedule import Schedule, schedule
from vkdelegate.backend.scratch import greatest_size
from vkdelegate.backend.serialize import DelegateWriter
from vkdelegate.backend.targets import Target
from vkdelegate.edge import graphs
from vkdelegate.edge.delegate import Preprocessed
from vkdelegate.passes import SpecPropPass, insert_prepack_nodes
from vkdelegate.passes.allocation import PlanOptions
from vkdelegate.progress import progress


def preprocess(
    partition: ExportedProgram, targets: Sequence[Target], glslang: Glslang
) -> Preprocessed:
    program = fold_batch_norms(partition)
    SpecPropPass()(program.graph_module)
    program = insert_prepack_nodes(program, lowering.packs)
    options = PlanOptions.from_environment()
    schedules = [schedule(program, t, options) for t in progress(targets, "lowering for targets")]

    dispatches = [d for each in schedules for d in (*each.dispatches, *each.prepacks.values())]
    writer = DelegateWriter(glslang.compile_all(dispatch.source for dispatch in dispatches))
    blocks = itertools.zip_longest(*(each.scratch.blocks for each in schedules), fillvalue=0)
    scratch = [(f"intermediates {i}", greatest_size(sizes)) for i, sizes in enumerate(blocks)]
    data = writer.write(schedules, len(scratch))
    counts = ", ".join(f"{each.target.name} {each.kernel_count}" for each in schedules)
    return Preprocessed(
        data,
        scratch,
        writer.symbols,
        writer.blobs,
        _overwrites(schedules, len(graphs.outputs(program.graph_module))),
        schedules[0].assumptions,
        max(each.scratch.live_bytes for each in schedules),
        f"kernels by target: {counts}",
    )


def _overwrites(schedules: Sequence[Schedule], output_count: int) -> dict[int, list[int]]:
    """The inputs that every target is done with by the time that it writes each output."""
    inputs = range(schedules[0].tensor_count - output_count)
    allowed = {}
    for output in range(output_count):
        in_use = [each.inputs_in_use.get(len(inputs) + output, set()) for each in schedules]
        allowed[output] = sorted(set(inputs).difference(*in_use))
    return allowed
