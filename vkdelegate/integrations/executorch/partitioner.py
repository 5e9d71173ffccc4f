"""Tags what the device takes in an ExecuTorch program."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.delegate import executorch_call_delegate
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from vkdelegate.backend import partitioner as native
from vkdelegate.backend.targets import Wanted
from vkdelegate.edge import constants, graphs, host, ranges, torch_private
from vkdelegate.edge.host import HostOperator
from vkdelegate.edge.torch_private import OpOverload
from vkdelegate.errors import ExportError, warn
from vkdelegate.integrations.executorch import options, tags
from vkdelegate.integrations.executorch.backend import VkdelegateBackend, compile_specs
from vkdelegate.integrations.executorch.dialect import as_aten, originals_of
from vkdelegate.integrations.executorch.symbols import ranges_in
from vkdelegate.passes import to_backend
from vkdelegate.passes.decompose import decompose
from vkdelegate.passes.spec_prop import assign_specs

# ExecuTorch's passes must find the decompositions of these.
_ALWAYS_DECOMPOSED = (torch.ops.aten._unsafe_view.default, torch.ops.aten.lift_fresh_copy.default)


class VulkanPartitioner(Partitioner):
    """Takes the arguments of ExecuTorch's partitioner of this name, then those of vkdelegate's.

    A mutable buffer that one partition alone uses stays on the device. Without `keep_state`, every
    buffer is left to ExecuTorch.
    """

    def __init__(
        self,
        compile_options: Mapping[str, Any] | None = None,
        operator_blocklist: Iterable[Any] | None = None,
        operator_allowlist: Iterable[Any] | None = None,
        nn_module_blocklist: Iterable[str] | None = None,
        nn_module_allowlist: Iterable[str] | None = None,
        *,
        precision: str | None = None,
        weights: str | None = None,
        targets: Iterable[Wanted] | None = None,
        skip_ops: Iterable[Any] = (),
        require_full: bool = False,
        keep_state: bool = True,
        activations: str | None = None,
    ) -> None:
        super().__init__()
        self.options = dict(compile_options or {})
        options.warn_of_idle_options(self.options)
        precision = precision or ("fp16" if self.options.get("force_fp16") else "fp32")
        skipped = [options.operator_names(each) or [] for each in (operator_blocklist, skip_ops)]
        self._native = native.VulkanPartitioner(
            precision, weights, targets, [*skipped[0], *skipped[1]], require_full, activations
        )
        self._filters = options.Filters(
            options.operator_names(operator_allowlist),
            list(nn_module_blocklist or ()),
            None if nn_module_allowlist is None else list(nn_module_allowlist),
            bool(self.options.get("skip_bool_tensors")),
        )
        self._keep_state = keep_state
        self._used, self._written = set[str](), set[str]()  # buffers, in the methods so far
        self.delegation_spec = DelegationSpec(
            VkdelegateBackend.__name__, compile_specs(self._native)
        )

    def _refusal(self, program: ExportedProgram) -> Callable[[Node], str | None]:
        known = ranges.ranges_of(program.graph_module, ranges_in(program))
        return functools.partial(to_backend.refusal, self._native, known)

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[OpOverload], None]:
        """Those that the device takes whole in every call, since ExecuTorch raises for the rest."""
        refusal = self._refusal(ep)
        verdicts: dict[Any, bool] = {}
        trial = graphs.copy_module(ep.graph_module)  # ExecuTorch has specs of its own
        assign_specs(trial)
        for node in graphs.all_nodes(trial):
            if _may_stay_whole(node.target) and verdicts.get(node.target, True):
                verdicts[node.target] = not (self._filters.refusal(node) or refusal(node))
        return [operator for operator, taken in verdicts.items() if taken], None

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        weights = self._weights(exported_program)
        refusal, left, count = self._refusal(exported_program), list[HostOperator](), 0
        copy = as_aten(exported_program.graph_module)
        originals, constant = originals_of(copy, exported_program.graph_module), set(weights)
        stored = [node for node, original in originals.items() if original in constant]
        reasons = _reasons(copy, refusal)
        for module in graphs.nested_modules(copy):
            for members in tags.partitions(module, self._taken(module, reasons, left), stored):
                for node in members:
                    originals[node].meta[tags.KEY] = f"vkdelegate{count}"
                count += 1
        self._report(left)
        tags.tag_constants(weights)
        if self._keep_state:
            tags.tag_state(exported_program)
        specs = {f"vkdelegate{number}": self.delegation_spec for number in range(count)}
        return PartitionResult(_with_own_constants(exported_program), specs)

    def _weights(self, program: ExportedProgram) -> list[Node]:
        """Those that a delegate may take as constants."""
        buffers, mutated = (
            program.graph_signature.inputs_to_buffers,
            constants.mutated_weights(program),
        )
        used = {
            buffers[node.name]
            for node in program.graph.nodes
            if node.name in buffers and node.users
        }
        written = set(mutated.values())
        shared = (used & self._written) | (written & self._used)
        self._used, self._written = self._used | used, self._written | written
        if shared and self._keep_state:
            warn(
                f"each method gets its own copy of the mutable buffer '{min(shared)}'; to share "
                "it with share_mutable_buffers, pass keep_state=False"
            )
        # Another method may write to a buffer that this one only reads.
        names = constants.weights_of(program).keys() - {
            *mutated,
            *(() if self._keep_state else buffers),
        }
        return [node for node in program.graph.nodes if node.name in names]

    def _taken(
        self, module: GraphModule, reasons: Mapping[Node, str | None], left: list[HostOperator]
    ) -> set[Node]:
        """The calls that reach the device, whole or in parts. Adds the others to `left`."""
        taken = set()
        for node in filter(host.is_operator, module.graph.nodes):
            if node.target is executorch_call_delegate:
                continue
            if reason := self._filters.refusal(node) or reasons[node]:
                name = str(host.operator_of(node))
                left.append(HostOperator(name, reason, graphs.source_line(node)))
            else:
                taken.add(node)
        return taken

    def _report(self, left: list[HostOperator]) -> None:
        listing = "".join(f"\n  {operator}" for operator in dict.fromkeys(left))
        if left and self._native.require_full:
            raise ExportError(f"require_full is set, but these stay on the CPU:{listing}")
        if left:
            warn(f"{len(left)} operator call(s) are left to ExecuTorch:{listing}")


def _reasons(module: GraphModule, refusal: Callable[[Node], str | None]) -> dict[Node, str | None]:
    """Why each call cannot reach the device, neither whole nor in parts."""
    trial = graphs.copy_module(module)
    originals = originals_of(trial, module)
    assign_specs(trial)
    decompose(trial, refusal)
    left = set(graphs.all_nodes(trial))
    return {old: host.reason_of(new) if new in left else None for new, old in originals.items()}


def _with_own_constants(program: ExportedProgram) -> ExportedProgram:
    """ExecuTorch removes those that a delegate takes, from a dict that is the user's too."""
    parts = program.graph_module, program.graph_signature, dict(program.constants)
    return torch_private.with_graph(program, *parts, program.range_constraints)


def _may_stay_whole(target: Any) -> bool:
    """The Edge dialect has no operator that may alias or write to an argument."""
    if not isinstance(target, OpOverload):
        return False
    schema = torch_private.schema_of(target)
    plain = not any(each.alias_info for each in (*schema.arguments, *schema.returns))
    return plain and bool(schema.returns) and target not in _ALWAYS_DECOMPOSED
