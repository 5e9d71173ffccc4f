"""Makes a program functional call by call, without tracing all of it again.

Most calls of a model are functional as they are. Only the others are traced, each kind once. What
is not surely right this way is left to PyTorch's `run_decompositions`.
"""

import operator
from collections.abc import Hashable

import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, OutputKind, OutputSpec
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, graphs, metadata, parts, scalars, torch_private, writes
from vkdelegate.edge.cache_rows import PACK, ROTATE, UNPACK
from vkdelegate.edge.torch_private import OpOverload, pytree
from vkdelegate.edge.values import refresh_values
from vkdelegate.edge.writes import NeedsRetrace
from vkdelegate.errors import ExportError

aten = torch.ops.aten

_MUTATIONS = {
    InputKind.BUFFER: OutputKind.BUFFER_MUTATION,
    InputKind.USER_INPUT: OutputKind.USER_INPUT_MUTATION,
}
_INPUTS = (*_MUTATIONS, InputKind.PARAMETER, InputKind.CONSTANT_TENSOR)


def functionalize_directly(program: ExportedProgram) -> ExportedProgram:
    """Raises `NeedsRetrace`, with the reason, for a program that takes more."""
    if any(spec.kind not in _INPUTS for spec in program.graph_signature.input_specs):
        raise NeedsRetrace("an input is an object or a token")
    graph_module = graphs.copy_module(program.graph_module)
    _inline_regions(graph_module)
    _require_plain_calls(graph_module)
    try:
        refresh_values(graph_module)  # the user may have edited the graph
    except ExportError as error:
        raise NeedsRetrace(str(error)) from error
    with torch_private.tracing(torch_private.fake_mode_of(graph_module.graph.nodes)):
        _expand_composites(graph_module)
        written = writes.remove_writes(graph_module)
    signature = _signature(program.graph_signature, graph_module, written)
    graphs.erase_unused(graph_module.graph, scalars.has_effect)
    contents = program.constants, program.range_constraints
    return torch_private.with_graph(program, graph_module, signature, *contents)


def _region_of(node: Node) -> int | None:
    """Where a call has its graph, if it runs that under a switch that changes no value."""
    if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
        return 1
    if node.target is torch.ops.higher_order.wrap_with_autocast and not node.args[2]:
        return 4
    return None


def _inline_regions(graph_module: GraphModule) -> None:
    graph = graph_module.graph
    for node in list(graph.nodes):
        if node.target is aten.detach_.default:
            parts.replace(node, node.args)
        elif (position := _region_of(node)) is not None:
            attribute, *inputs = node.args[position:]
            assert isinstance(attribute, Node)
            body = graphs.submodule(attribute)
            _inline_regions(body)
            _require_unpacked(node)
            with graph.inserting_before(node):
                results = parts.splice(graph, body, inputs, like=None)
            parts.replace(node, results)
            graph.erase_node(attribute)
            delattr(graph_module, str(attribute.target))


def _require_unpacked(node: Node) -> None:
    unpacked = [user.target is operator.getitem for user in node.users]
    if any(each != parts.has_several_results(node) for each in unpacked):
        raise NeedsRetrace(f"the results of '{node.name}' are not taken one by one")


def _require_plain_calls(graph_module: GraphModule) -> None:
    for node in graph_module.graph.nodes:
        if node.op != "output" and not _is_plain(node):
            raise NeedsRetrace(f"'{node.name}' is no plain ATen call")


def _is_plain(node: Node) -> bool:
    if node.target in (*scalars.ASSERTIONS, *scalars.REDUNDANT):
        return True
    values = pytree.tree_leaves(node.meta.get("val"))
    if not all(torch_private.is_plain_fake(x) for x in values if isinstance(x, torch.Tensor)):
        return False
    if node.op == "placeholder" or node.target is operator.getitem:
        return "val" in node.meta
    if not isinstance(node.target, OpOverload):
        return node.op == "call_function" and scalars.is_arithmetic(node)
    return (
        (node.target.namespace == "aten" or node.target in (PACK, UNPACK, ROTATE))
        and node.meta.get("val") is not None
        and torch.Tag.inplace_view not in node.target.tags
    )


def _expand_composites(graph_module: GraphModule) -> None:
    """Replaces each call that may or may not give its input's memory, such as `reshape` or `to`, by
    what it does for these arguments."""
    keys = metadata.CallKeys()
    traced: dict[Hashable, GraphModule] = {}
    for node in list(graph_module.graph.nodes):
        if not isinstance(node.target, OpOverload) or scalars.is_number(node):
            continue
        if torch_private.may_alias(node.target):
            _require_unpacked(node)
            if (key := keys.of_call(node)) not in traced:
                traced[key] = _trace(node)
            parts.inline(node, traced[key])


def _trace(node: Node) -> GraphModule:
    sources = node.all_input_nodes

    def run(*values: object) -> object:
        args, kwargs = parts.arguments(node, dict(zip(sources, values, strict=True)))
        return node.target(*args, **kwargs)  # type: ignore[operator]

    if scalars.new_symbols(node):
        raise NeedsRetrace(f"a size of '{node.name}' depends on data")
    with writes.tracing_may_fail(node):
        traced = parts.trace(run, sources)
    _require_plain_calls(traced)
    if any(part.target in scalars.READS for part in traced.graph.nodes):
        raise NeedsRetrace(f"'{node.name}' reads a number from data")
    return traced


def _signature(
    old: ExportGraphSignature, graph_module: GraphModule, written: dict[int, Node]
) -> ExportGraphSignature:
    """Also makes the new values of the written inputs the graph's first outputs."""
    results = graphs.outputs(graph_module)
    kinds = [(spec.kind, spec.target) for spec in old.output_specs]
    if written and any(kind is not OutputKind.USER_OUTPUT for kind, _ in kinds):
        raise NeedsRetrace("it both returns new values and writes in place")
    for position in sorted(written, reverse=True):
        spec = old.input_specs[position]
        if spec.kind not in _MUTATIONS:
            raise NeedsRetrace(f"it writes to the {spec.kind.name} '{spec.target}'")
        results.insert(0, written[position])
        kinds.insert(0, (_MUTATIONS[spec.kind], spec.target or spec.arg.name))
    graph_module.graph.output_node().args = (tuple(results),)
    outputs = [
        OutputSpec(kind, constants.argument_for(result), target)
        for result, (kind, target) in zip(results, kinds, strict=True)
    ]
    return ExportGraphSignature(old.input_specs, outputs)
