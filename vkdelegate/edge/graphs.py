"""Small tools for `torch.fx` graphs, nested ones included."""

import itertools
import operator
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from vkdelegate.edge import torch_private
from vkdelegate.edge.spec import TensorSpec, copy_specs
from vkdelegate.edge.torch_private import OpOverload, pytree

aten = torch.ops.aten

# Here, or wherever the program was exported. Any folder above it may be called torch too.
_IN_TORCH = re.compile(rf"^{re.escape(torch.__path__[0] + os.sep)}|-packages[/\\]torch[/\\]")


def placeholders(graph_module: GraphModule) -> list[Node]:
    return list(graph_module.graph.find_nodes(op="placeholder"))


def outputs(graph_module: GraphModule) -> list[Any]:
    return list(pytree.tree_leaves(graph_module.graph.output_node().args[0]))


def value_of(argument: Any) -> Any:
    """An argument with each node replaced by its fake tensor or symbolic number."""
    return torch.fx.node.map_arg(argument, lambda node: node.meta.get("val"))


def submodule(node: Node) -> Any:
    """What a `get_attr` or a `call_module` node names."""
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def nested_modules(graph_module: GraphModule) -> Iterator[GraphModule]:
    """The module and every graph nested in it, outermost first."""
    yield graph_module
    for node in graph_module.graph.find_nodes(op="get_attr"):
        if isinstance(inner := submodule(node), GraphModule):
            yield from nested_modules(inner)


def all_nodes(graph_module: GraphModule) -> Iterator[Node]:
    for module in nested_modules(graph_module):
        yield from module.graph.nodes


def copy_module(graph_module: GraphModule) -> GraphModule:
    """A copy with specs of its own, in which each use of a nested graph has one of its own too.
    Tensors are shared."""
    return _copy_module(graph_module, {})


def copy_node(
    graph: Graph, node: Node, copy_of: Callable[[Node], Any], specs: dict[TensorSpec, TensorSpec]
) -> Node:
    """`specs` has the copy of each spec so far."""
    result = graph.node_copy(node, copy_of)
    for key in ("spec", "scratch_specs"):
        if key in node.meta:
            result.meta[key] = copy_specs(node.meta[key], specs)
    return result


def _copy_module(graph_module: GraphModule, specs: dict[TensorSpec, TensorSpec]) -> GraphModule:
    graph, root = Graph(), torch.nn.Module()
    copies: dict[Node, Node] = {}

    def copy_of(node: Node) -> Node:
        if node.op != "get_attr":
            return copies[node]
        attribute, name = submodule(node), f"attribute_{len(graph.nodes)}"
        nested = isinstance(attribute, GraphModule)
        setattr(root, name, _copy_module(attribute, specs) if nested else attribute)
        result = graph.create_node("get_attr", name)
        result.meta = dict(node.meta)
        return result

    for node in graph_module.graph.nodes:
        if node.op == "call_module":
            setattr(root, name := f"module_{len(graph.nodes)}", submodule(node))
            copies[node] = copy_node(graph, node, copy_of, specs)
            copies[node].target = name
        elif node.op != "get_attr":
            copies[node] = copy_node(graph, node, copy_of, specs)
    result = torch_private.new_module(root, graph)
    # A plan names the nodes that it was made for.
    result.meta = {key: value for key, value in graph_module.meta.items() if key != "memory_plan"}
    return result


def add_attribute(graph: Graph, attribute: GraphModule | torch.Tensor) -> Node:
    """A new `get_attr` node that names a nested graph or a tensor."""
    owner = graph.owning_module
    assert owner is not None
    name = next(name for n in itertools.count() if not hasattr(owner, name := f"nested_{n}"))
    setattr(owner, name, attribute)
    return graph.create_node("get_attr", name)


def replace_with_value(node: Node, value: Any) -> None:
    """Replaces a node by the plain value that it always has."""

    def replace(source: Node) -> Any:
        return value if source is node else source

    for user in list(node.users):
        user.args = torch.fx.node.map_arg(user.args, replace)
        user.kwargs = torch.fx.node.map_arg(user.kwargs, replace)
    node.graph.erase_node(node)


def insert(before: Node, target: Callable[..., Any], args: tuple[Any, ...], like: Node) -> Node:
    """A new call with the value and the source line of `like`."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    node.meta = {key: like.meta[key] for key in ("val", "stack_trace") if key in like.meta}
    return node


def erase_unused(graph: Graph, keep: Callable[[Node], bool]) -> None:
    for node in reversed(graph.nodes):
        if node.op in ("call_function", "get_attr") and not node.users and not keep(node):
            graph.erase_node(node)


def named_arguments(node: Node) -> dict[str, Any]:
    """Every argument of an operator call, by its name in the schema, defaults included."""
    assert isinstance(node.target, OpOverload)
    named = {}
    for position, argument in enumerate(torch_private.schema_of(node.target).arguments):
        if position < len(node.args):
            named[argument.name] = node.args[position]
        else:
            named[argument.name] = node.kwargs.get(argument.name, argument.default_value)
    return named


def is_view(node: Node) -> bool:
    """Whether the node only rearranges its first argument."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, OpOverload) and bool(node.target.is_view)


def mutates(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and torch_private.schema_of(node.target).is_mutable


def stride_free(target: Any) -> Any:
    """An operator that gives the same values whatever its input's strides are."""
    return (
        aten.reshape.default if target in (aten.view.default, aten._unsafe_view.default) else target
    )


def is_random(node: Node) -> bool:
    """Whether the call draws random numbers. An operator that may does not with its dropout or
    its training switched off."""
    if not isinstance(node.target, OpOverload):
        return False
    if torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    named = named_arguments(node)
    return all(named.get(name) != 0 for name in ("dropout_p", "dropout", "train", "training"))


def is_users_file(path: str) -> bool:
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    return not (_IN_TORCH.search(path) or path.startswith((ours, "<eval_with_key>")))


def source_line(node: Node, short: bool = False) -> str:
    """The innermost line outside PyTorch that made the node.

    What goes into a file is `short`: the exporting machine's folders must not change its bytes.
    """
    frames = re.findall(r'File "(.+)", line (\d+).*\n?(.*)', node.meta.get("stack_trace") or "")
    # Generated code is no source, and its name depends on what the process has traced before.
    frames = [frame for frame in frames if not frame[0].startswith("<eval_with_key>")]
    own = [frame for frame in frames if not _IN_TORCH.search(frame[0])]
    if not frames:
        return "unknown source"
    path, line, code = (own or frames)[-1]
    if short:
        return f"{os.path.basename(path)}:{line}"
    return f"{path}:{line}" + ("" if 'File "' in code or not code.strip() else f": {code.strip()}")
