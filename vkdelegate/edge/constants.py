"""Constants as nodes of a graph, and their way into and out of an `ExportedProgram`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy.typing as npt
import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import (
    ConstantArgument,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    SymBoolArgument,
    SymFloatArgument,
    SymIntArgument,
    TensorArgument,
)
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs, torch_private
from vkdelegate.edge.dim_order import aten_form, library
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.spec import specs_of
from vkdelegate.errors import ExportError
from vkdelegate.moved import forward_names

forward_names(__name__)

_STORED_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# Copies a constant to the device once, at load. Run eagerly, it is a plain copy.
library.define("prepack(Tensor constant) -> Tensor")
library.impl("prepack", torch.clone, "CompositeExplicitAutograd")
PREPACK = torch.ops.vkdelegate.prepack.default


def stored() -> torch.Tensor:
    """The target of a node that stands for the tensor in its `meta["constant"]`."""
    raise NotImplementedError("a stored constant is data, and cannot be called")


def constant_of(argument: object) -> torch.Tensor | None:
    return argument.meta.get("constant") if isinstance(argument, Node) else None


def is_widening(node: Node) -> bool:
    """Whether the call casts 16-bit floats to float32, which changes no value."""
    if aten_form(node.target) is not torch.ops.aten._to_copy.default:
        return False
    before, after = graphs.value_of([node.args[0], node])
    return after.dtype is torch.float32 and before.dtype in (torch.float16, torch.bfloat16)


def under_widening(argument: object) -> object:
    """The node that a widening casts, and anything else as it is."""
    return argument.args[0] if isinstance(argument, Node) and is_widening(argument) else argument


def require_data(name: str, tensor: torch.Tensor) -> None:
    if not torch_private.holds_data(tensor):
        raise ExportError(
            f"{name} is a meta or fake tensor, which has no values to store; export the model with "
            "its weights and example inputs on the CPU"
        )


def add_constant(before: Node, tensor: torch.Tensor, like: Node) -> Node:
    require_data(f"the constant '{like.name}'", tensor)
    node = graphs.insert(before, stored, (), like)
    node.meta["constant"] = tensor.detach().cpu()
    return node


def array_of(tensor: torch.Tensor) -> npt.NDArray[Any]:
    """The same memory, with an element type that NumPy has and that compares bit by bit."""
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    plain = torch.view_as_real(plain) if plain.is_complex() else plain
    return plain.view(_INTEGERS[plain.element_size()]).numpy()


def repeated_value(tensor: torch.Tensor) -> torch.Tensor | None:
    """A copy of the first element, if all have its bits."""
    if tensor.numel() == 0:
        return None
    first = tensor.detach()[(0,) * tensor.dim()].cpu().clone()
    return first if (array_of(tensor) == array_of(first)).all() else None


def replace_with_constant(node: Node, tensor: torch.Tensor) -> Node:
    first = node
    while first.op == "placeholder":
        first = first.next
    constant = add_constant(first, tensor, like=node)
    for spec in specs_of(node):
        constant.meta["spec"] = dataclasses.replace(spec, const=True)
    node.replace_all_uses_with(constant)
    return constant


def weights_of(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """Parameters, buffers and lifted constants, by the names of their placeholders."""
    tensors = {**program.constants, **program.state_dict}
    return {
        spec.arg.name: tensors[spec.target]
        for spec in program.graph_signature.input_specs
        if spec.kind in _STORED_KINDS and spec.target is not None
    }


def mutated_weights(program: ExportedProgram) -> dict[str, str]:
    """The qualified name of each weight that the program changes, by its placeholder's name."""
    signature = program.graph_signature
    changed = {spec.target for spec in signature.output_specs if spec.kind in _MUTATIONS}
    written = {root.name for node in program.graph.nodes for root in written_in_place(node)}
    return {
        spec.arg.name: str(spec.target)
        for spec in signature.input_specs
        if spec.kind in _STORED_KINDS and (spec.target in changed or spec.arg.name in written)
    }


def written_in_place(node: Node) -> list[Node]:
    """For a graph that is not functional yet: the tensors under the views that a call writes."""
    if not graphs.mutates(node):
        return []
    schema = torch_private.schema_of(node.target)  # type: ignore[arg-type]
    named = graphs.named_arguments(node)
    written = [named[a.name] for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    roots = []
    for root in torch_private.pytree.tree_leaves(written):
        while isinstance(root, Node) and graphs.is_view(root):
            root = root.all_input_nodes[0]
        roots += [root] if isinstance(root, Node) else []
    return roots


def unlift(graph_module: GraphModule, constants: Mapping[str, torch.Tensor]) -> None:
    """Turns the named placeholders, and tensor attributes, into stored constants."""
    for node in reversed(graphs.placeholders(graph_module)):
        if node.name in constants:
            constant = replace_with_constant(node, constants[node.name])
            graph_module.graph.erase_node(node)
            constant.name = node.name
    for module in graphs.nested_modules(graph_module):
        for node in module.graph.find_nodes(op="get_attr"):
            if isinstance(tensor := graphs.submodule(node), torch.Tensor):
                replace_with_constant(node, tensor)
                module.graph.erase_node(node)


def argument_for(value: Any) -> Any:
    if not isinstance(value, Node):
        return ConstantArgument("", value)
    kinds = {
        torch.SymInt: SymIntArgument,
        torch.SymFloat: SymFloatArgument,
        torch.SymBool: SymBoolArgument,
    }
    return kinds.get(type(value.meta["val"]), TensorArgument)(value.name)


def lift(
    graph_module: GraphModule, ranges: Ranges, origin: ExportedProgram | None = None
) -> ExportedProgram:
    """The program in which the module's stored constants are inputs again.

    It is called like `origin`, or else with one flat argument per placeholder.
    """
    graph = graph_module.graph
    remaining = graphs.placeholders(graph_module)
    inputs: list[InputSpec] = []
    constants = dict(origin.constants) if origin else {}
    for node in reversed(graph.find_nodes(op="call_function", target=stored)):
        with graph.inserting_before(None):
            lifted = graph.placeholder("constant")
        lifted.name = lifted.target = target = node.name
        lifted.meta = node.meta
        node.replace_all_uses_with(lifted)
        graph.erase_node(node)
        constants[target] = lifted.meta["constant"]
        inputs.insert(0, InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(target), target))
    results = [argument_for(value) for value in graphs.outputs(graph_module)]
    if origin is None:
        inputs += [InputSpec(InputKind.USER_INPUT, argument_for(n), None) for n in remaining]
        outputs = [OutputSpec(OutputKind.USER_OUTPUT, result, None) for result in results]
    else:
        names = {node.name for node in remaining}
        signature = origin.graph_signature
        inputs += [spec for spec in signature.input_specs if spec.arg.name in names]
        outputs = [
            OutputSpec(spec.kind, result, spec.target)
            for spec, result in zip(signature.output_specs, results, strict=True)
        ]
    graph_module.recompile()
    return torch_private.with_graph(
        origin, graph_module, ExportGraphSignature(inputs, outputs), constants, dict(ranges)
    )
