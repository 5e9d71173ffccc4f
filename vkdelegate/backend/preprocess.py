"""Compiles a partition: rewrites it, lowers it once, and then schedules it for every target."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from vkdelegate.backend.emit.glslang import Glslang
from vkdelegate.backend.emit.self_check import Layout, Plan, SelfCheck
from vkdelegate.backend.emit.serialize import DelegateWriter
from vkdelegate.backend.emit.variants import Schedule, VariantBuilder
from vkdelegate.backend.ir.calls import Catalog
from vkdelegate.backend.ir.graph import Unsupported
from vkdelegate.backend.ir.kernel import Abstract
from vkdelegate.backend.ops.lowering import Lowered, lower, lower_alone
from vkdelegate.backend.rewrites.fold_norms import fold_batch_norms
from vkdelegate.backend.rewrites.merge_projections import merge_projections
from vkdelegate.backend.rewrites.precision import assign_halves
from vkdelegate.backend.rewrites.quantize import Known
from vkdelegate.backend.rewrites.quantized_layers import quantize_layers
from vkdelegate.backend.rewrites.split_weights import split_weights
from vkdelegate.backend.schedule.bands import in_bands
from vkdelegate.backend.schedule.fusion import live
from vkdelegate.backend.schedule.scratch import greatest_size
from vkdelegate.backend.targets import Target
from vkdelegate.edge import constants, graphs, sizes
from vkdelegate.edge.delegate import Preprocessed
from vkdelegate.edge.sizes import Ranges
from vkdelegate.errors import ExportError
from vkdelegate.passes import SpecPropPass, insert_prepack_nodes
from vkdelegate.passes.allocation import PlanOptions
from vkdelegate.progress import progress


class Compiler:
    """For the partitions of one export, which share the work on the kernels that they repeat."""

    def __init__(
        self,
        targets: Sequence[Target],
        precision: str = "fp32",
        weights: str | None = None,
        activations: str | None = None,
        self_check: bool = True,
        has_codes: bool = False,
        calibrated: Known | None = None,
    ) -> None:
        """`has_codes` says that the model quantizes its activations itself."""
        self._catalog, self._weights, self._calibrated = Catalog(), weights, calibrated or {}
        self._halves, self._integers = precision == "fp16", activations is not None
        self._check = SelfCheck(self._halves, self._integers) if self_check else None
        dots = self._integers or has_codes
        self._builders = [
            VariantBuilder(self._catalog, target.with_only(self._halves, dots))
            for target in targets
        ]

    def refusal(self, node: Node, ranges: Ranges) -> str | None:
        """Lowers the call on its own. If it is so large that a schedule could fail, each target
        schedules it too."""
        try:
            calls = live(lower_alone(node, ranges, self._catalog).calls)
            largest = [call.form.largest_bytes for call in calls]
            largest += [
                sizes.highest(kernel.footprint)
                for call in calls
                if isinstance(kernel := call.form.kernel, Abstract)
            ]
            for builder in self._builders:
                if max(largest, default=0) > builder.target.capabilities.window_bytes:
                    builder.scheduler.schedule(calls)
        except Unsupported as reason:
            return str(reason)
        return None

    def _rewritten(self, partition: ExportedProgram) -> ExportedProgram:
        graph_module = graphs.copy_module(partition.graph_module)
        constants.unlift(graph_module, constants.weights_of(partition))
        SpecPropPass()(graph_module)
        known = dict(self._calibrated)
        merge = functools.partial(merge_projections, known=known)
        for rewrite in (fold_batch_norms, merge, split_weights):
            rewrite(graph_module)
            graphs.erase_unused(graph_module.graph, keep=lambda _: False)
        program = constants.lift(graph_module, partition.range_constraints, partition)
        program = insert_prepack_nodes(program)
        quantize_layers(program.graph_module, self._weights, self._halves, self._integers, known)
        if self._halves:
            assign_halves(program.graph_module, program.range_constraints)
        return program

    def compile(self, partition: ExportedProgram, glslang: Glslang) -> Preprocessed:
        program, options = self._rewritten(partition), PlanOptions.from_environment()
        operand_type = torch.float16 if self._halves else torch.float32
        try:
            lowered = lower(program.graph, program.range_constraints, self._catalog, operand_type)
            lowered = dataclasses.replace(
                lowered, calls=in_bands(self._catalog, live(lowered.calls))
            )
            schedules = [
                builder.build(lowered, options)
                for builder in progress(self._builders, "lowering for targets")
            ]
        except Unsupported as reason:
            raise ExportError(
                f"{reason.label} cannot be compiled: {reason}; leave it on the host with "
                "skip_ops, or lower the bounds of the dynamic sizes"
            ) from reason
        plan = Plan(self._check, program, lowered, schedules) if self._check else None
        return _serialized(lowered, schedules, glslang, plan)


def preprocess(
    partition: ExportedProgram,
    targets: Sequence[Target],
    glslang: Glslang,
    precision: str = "fp32",
    weights: str | None = None,
) -> Preprocessed:
    """For one partition by itself."""
    return Compiler(targets, precision, weights).compile(partition, glslang)


def _serialized(
    lowered: Lowered, schedules: Sequence[Schedule], glslang: Glslang, check: Plan | None
) -> Preprocessed:
    dispatches = [d for each in schedules for d in (*each.dispatches, *each.prepacks.values())]
    writer = DelegateWriter(glslang.compile_all(dispatch.source for dispatch in dispatches))
    blocks = itertools.zip_longest(*(each.scratch.blocks for each in schedules), fillvalue=0)
    scratch = [(f"intermediates {i}", greatest_size(each)) for i, each in enumerate(blocks)]
    counts = ", ".join(f"{each.target.name} {each.kernel_count}" for each in schedules)
    first = lowered.input_count
    bases = {at - first: base for each in schedules for at, base in each.bases.items()}
    overwrites = _overwrites(lowered, schedules, bases)
    data = writer.write(schedules, Layout([n for _, n in scratch], bases, overwrites), check)
    remark = f"no self-check, since {check.omission}; " if check and check.omission else ""
    return Preprocessed(
        data,
        scratch,
        writer.symbols,
        writer.blobs,
        overwrites,
        lowered.assumptions,
        max(each.scratch.live_bytes for each in schedules),
        f"{remark}kernels by target: {counts}",
        bases,
    )


def _overwrites(
    lowered: Lowered, schedules: Sequence[Schedule], bases: Mapping[int, int]
) -> dict[int, list[int]]:
    """The inputs that every target is done with by the time that it writes each output."""
    allowed, first = {}, lowered.input_count
    for output in range(lowered.output_count):
        in_use = [each.inputs_in_use.get(first + output, set()) for each in schedules]
        inputs = {bases[output]} if output in bases else set(range(first))
        allowed[output] = sorted(inputs.difference(*in_use))
    return allowed
