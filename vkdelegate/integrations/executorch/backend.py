"""Compiles a partition of an ExecuTorch program into a whole vkdelegate program."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram

from vkdelegate.backend.partitioner import VulkanPartitioner
from vkdelegate.backend.targets.files import target_from
from vkdelegate.edge import constants, graphs, signature
from vkdelegate.edge.method import Method, flat_method
from vkdelegate.errors import ExportError
from vkdelegate.integrations.executorch.dialect import as_aten
from vkdelegate.integrations.executorch.symbols import ranges_in, with_own_symbols
from vkdelegate.integrations.recompose import recompose
from vkdelegate.passes.dynamic_shapes import planning_for
from vkdelegate.stages import edge_of

_KEY = "vkdelegate"


def compile_specs(partitioner: VulkanPartitioner) -> list[CompileSpec]:
    options = {
        "precision": partitioner.precision,
        "weights": partitioner.weights,
        "activations": partitioner.activations,
        "targets": [dataclasses.asdict(target) for target in partitioner.targets],
    }
    return [CompileSpec(_KEY, json.dumps(options).encode())]


def _partitioner_of(specs: Sequence[CompileSpec]) -> VulkanPartitioner:
    options: dict[str, Any] = next(
        (json.loads(spec.value) for spec in specs if spec.key == _KEY), {}
    )
    if "targets" in options:
        options["targets"] = list(map(target_from, options["targets"]))
    return VulkanPartitioner(**options, require_full=True)


class VkdelegateBackend(BackendDetails):
    """Its name is the backend's id in a `.pte`, which the runtime's plugin registers."""

    @classmethod
    def copy_exported_program_for_preprocess(
        cls, edge_program: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> ExportedProgram:
        """`preprocess` changes nothing, so the weights need no copy."""
        return edge_program

    @staticmethod
    def preprocess(
        edge_program: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> PreprocessResult:
        method = _method_of(edge_program)
        edge = edge_of({"forward": method}).to_backend(_partitioner_of(compile_specs))
        planning = planning_for(method.graph_module, method.ranges)
        return PreprocessResult(bytes(edge.to_program(planning)))


def _method_of(program: ExportedProgram) -> Method:
    module = as_aten(program.graph_module)
    weights, mutated = constants.weights_of(program), constants.mutated_weights(program)
    inputs = [node for node in graphs.placeholders(module) if node.name not in weights]
    # The plugin finds each argument by its name.
    names = {node.name: f"{position} ({node.name})" for position, node in enumerate(inputs)}

    # ExecuTorch lists the new values of buffers first.
    results, by_target = graphs.outputs(module), {name: n for n, name in mutated.items()}
    specs = program.graph_signature.output_specs[: len(mutated)]
    states = {by_target[str(s.target)]: weights.pop(by_target[str(s.target)]) for s in specs}
    module.graph.output_node().args = ((*results[len(states) :], *results[: len(states)]),)

    size_ranges = with_own_symbols(module, ranges_in(program))
    if not all(map(signature.travels, graphs.value_of(results))):
        raise ExportError("a partition gives a fixed number; ExecuTorch expects it to be written")
    recompose(module)
    return flat_method(module, weights, size_ranges, states, names)
