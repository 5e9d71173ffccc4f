"""Compiles one partition for every target."""

import itertools
from collections.abc import Mapping, Sequence

from torch.export import ExportedProgram

from vkdelegate.backend.emit.glslang import Glslang
from vkdelegate.backend.emit.serialize import DelegateWriter
from vkdelegate.backend.emit.variants import Schedule, schedule
from vkdelegate.backend.ops import lowering
from vkdelegate.backend.rewrites.fold_norms import fold_batch_norms
from vkdelegate.backend.rewrites.layer_weights import note_quantized_layers
from vkdelegate.backend.rewrites.merge_projections import merge_projections
from vkdelegate.backend.rewrites.precision import allow_halves, in_half, may_round
from vkdelegate.backend.schedule.scratch import greatest_size
from vkdelegate.backend.targets import Target
from vkdelegate.edge import constants, graphs
from vkdelegate.edge.delegate import Preprocessed
from vkdelegate.passes import SpecPropPass, insert_prepack_nodes
from vkdelegate.passes.allocation import PlanOptions
from vkdelegate.progress import progress


def preprocess(
    partition: ExportedProgram,
    targets: Sequence[Target],
    glslang: Glslang,
    precision: str = "fp32",
    weights: str | None = None,
) -> Preprocessed:
    program = _with_weights_rewritten(partition)
    SpecPropPass()(program.graph_module)
    program = insert_prepack_nodes(program, lowering.packs)
    note_quantized_layers(program.graph_module, weights)
    for node in program.graph.nodes if precision == "fp16" else ():
        node.meta["may_round"] = may_round(node)
        if layer := node.meta.get("quantized"):
            node.meta["quantized"] = allow_halves(layer)
        if (constant := constants.constant_of(node)) is not None:
            node.meta["half"] = in_half(node, constant)
    options = PlanOptions.from_environment()
    schedules = [schedule(program, t, options) for t in progress(targets, "lowering for targets")]

    dispatches = [d for each in schedules for d in (*each.dispatches, *each.prepacks.values())]
    writer = DelegateWriter(glslang.compile_all(dispatch.source for dispatch in dispatches))
    blocks = itertools.zip_longest(*(each.scratch.blocks for each in schedules), fillvalue=0)
    scratch = [(f"intermediates {i}", greatest_size(sizes)) for i, sizes in enumerate(blocks)]
    data = writer.write(schedules, len(scratch))
    counts = ", ".join(f"{each.target.name} {each.kernel_count}" for each in schedules)
    input_count = schedules[0].tensor_count - len(graphs.outputs(program.graph_module))
    bases = {at - input_count: base for each in schedules for at, base in each.bases.items()}
    return Preprocessed(
        data,
        scratch,
        writer.symbols,
        writer.blobs,
        _overwrites(schedules, input_count, bases),
        schedules[0].assumptions,
        max(each.scratch.live_bytes for each in schedules),
        f"kernels by target: {counts}",
        bases,
    )


def _with_weights_rewritten(program: ExportedProgram) -> ExportedProgram:
    graph_module = graphs.copy_module(program.graph_module)
    constants.unlift(graph_module, constants.weights_of(program))
    for rewrite in (fold_batch_norms, merge_projections):
        rewrite(graph_module)
        graphs.erase_unused(graph_module.graph, keep=lambda _: False)
    return constants.lift(graph_module, program.range_constraints, program)


def _overwrites(
    schedules: Sequence[Schedule], input_count: int, bases: Mapping[int, int]
) -> dict[int, list[int]]:
    """The inputs that every target is done with by the time that it writes each output."""
    allowed = {}
    for output in range(schedules[0].tensor_count - input_count):
        in_use = [each.inputs_in_use.get(input_count + output, set()) for each in schedules]
        inputs = {bases[output]} if output in bases else set(range(input_count))
        allowed[output] = sorted(inputs.difference(*in_use))
    return allowed
