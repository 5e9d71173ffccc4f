"""Makes an exported program functional, and refuses those that would silently compute wrongly."""

import warnings

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from vkdelegate.edge import (
    constants,
    control_flow,
    graphs,
    host,
    literals,
    recurrent,
    torch_private,
)
from vkdelegate.edge.direct import functionalize_directly
from vkdelegate.edge.torch_private import HigherOrderOperator, OpOverload, pytree
from vkdelegate.edge.writes import NeedsRetrace
from vkdelegate.errors import ExportError, warn

aten = torch.ops.aten

_DROPOUTS = (aten.dropout, aten.feature_dropout, aten.alpha_dropout, aten.feature_alpha_dropout)


def functionalize(program: ExportedProgram) -> ExportedProgram:
    _refuse_what_is_not_dense(program)
    _refuse_weights_without_data(program)
    check_training(program, certain=False)
    _refuse_repeated_examples(program)
    prepared, hidden = _prepared(program)
    with recurrent.keeping_lengths_dynamic():
        try:
            functional = functionalize_directly(prepared)
        except NeedsRetrace:
            functional = _retraced(prepared)
    literals.restore(functional.graph_module, hidden)
    _refuse_frozen_sizes(program)
    for node in graphs.all_nodes(functional.graph_module):
        known = control_flow.is_control_flow(node) or node.target is host.FUNCTIONALIZED
        if isinstance(node.target, HigherOrderOperator) and not known:
            raise ExportError(
                f"the higher-order operator {node.target} is not supported "
                f"({graphs.source_line(node)}); cond, while_loop, map and scan are"
            )
    return functional


def _retraced(program: ExportedProgram) -> ExportedProgram:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code
        try:
            return program.run_decompositions({})
        except Exception as error:
            raise ExportError(f"PyTorch cannot make the program functional: {error}") from error


def require_dense(name: str, values: object) -> None:
    for value in pytree.tree_leaves(values):
        if not isinstance(value, torch.Tensor):
            continue
        if value.is_nested or value.layout is not torch.strided:
            kind = "nested" if value.is_nested else value.layout
            raise ExportError(f"{name} is a {kind} tensor, and a program holds only dense ones")


def _refuse_what_is_not_dense(program: ExportedProgram) -> None:
    for node in graphs.all_nodes(program.graph_module):
        require_dense(f"'{node.name}'", node.meta.get("val"))


def _refuse_weights_without_data(program: ExportedProgram) -> None:
    for name, weight in {**program.constants, **program.state_dict}.items():
        if isinstance(weight, torch.Tensor):
            constants.require_data(f"'{name}'", weight)


def _refuse_frozen_sizes(program: ExportedProgram) -> None:
    """Tracing again may fix a size that the capture left dynamic, and PyTorch does not say so."""
    for node in graphs.placeholders(program.graph_module):
        value = node.meta.get("val")
        for axis, size in enumerate(getattr(value, "shape", [value])):
            frozen = torch_private.frozen_symbols(size) if isinstance(size, torch.SymInt) else {}
            for symbol, cause in frozen.items():
                declared = program.range_constraints.get(symbol)
                if declared is not None and not declared.is_singleton():
                    which = f"axis {axis} of input" if hasattr(value, "shape") else "input"
                    raise ExportError(
                        f"{which} '{node.name}' was captured as dynamic, but PyTorch fixed it at "
                        f"{size} when it traced the program again, at {cause}; export it as a "
                        "static size, or avoid the operator that needs one"
                    )


def check_training(program: ExportedProgram, certain: bool) -> None:
    """Refuses dropout and updates of statistics that come from a model in training mode.

    A program does not record the mode. So unless that is `certain`, a functional dropout, which
    may be on purpose, only warns.
    """
    for node in graphs.all_nodes(program.graph_module):
        if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
            continue
        named = graphs.named_arguments(node)
        trains = any(map(named.get, ("train", "training", "use_input_stats")))
        matters = any(map(named.get, ("p", "dropout", "running_mean", "lower")))
        if not ((trains and matters) or named.get("dropout_p")):
            continue
        where = f"{node.target} at {graphs.source_line(node)}"
        owners = [kind for _, kind in node.meta.get("nn_module_stack", {}).values()]
        by_mode = ".training" in where or "".join(owners[-1:]).startswith("torch.nn.")
        if certain or by_mode or named.get("running_mean"):
            raise ExportError(
                f"the model is in training mode ({where}); call model.eval() before exporting it"
            )
        warn(f"{where} runs as in training; if that is not meant, call model.eval() first")


def repeats_a_tensor(examples: object) -> bool:
    """torch.export takes one tensor that is given twice for one input."""
    tensors = [x for x in pytree.tree_leaves(examples) if isinstance(x, torch.Tensor)]
    return len(set(map(id, tensors))) < len(tensors)


def _refuse_repeated_examples(program: ExportedProgram) -> None:
    if repeats_a_tensor(program.example_inputs):
        raise ExportError(
            "one tensor was the example for two inputs, so torch.export reads only one of them; "
            "export again with a clone"
        )


def _prepared(program: ExportedProgram) -> tuple[ExportedProgram, list[torch.Tensor]]:
    """A program that PyTorch's functionalization gets right, and the literals hidden from it."""
    graph_module = graphs.copy_module(program.graph_module)
    hidden = literals.hide(graph_module)
    if not (_separate_aliases(graph_module) or hidden):
        return program, hidden
    contents = program.graph_signature, program.constants, program.range_constraints
    return torch_private.with_graph(program, graph_module, *contents), hidden


def _separate_aliases(graph_module: GraphModule) -> bool:
    """Clones where PyTorch's functionalization fails on a tensor that has two roles, and shows it
    the aliases that it would miss. Says whether that changed anything."""
    size = len(list(graphs.all_nodes(graph_module)))
    declared = [_declare_aliases(module) for module in graphs.nested_modules(graph_module)]

    def clone(tensor: Node, user: Node) -> Node:
        return graphs.insert(user, aten.clone.default, (tensor,), like=tensor)

    for node in list(graphs.all_nodes(graph_module)):
        if node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder":
            if isinstance(source := node.args[1], Node):
                node.update_arg(1, clone(source, node))
        elif node.target is control_flow.WHILE:
            body = control_flow.bodies(node)[0]
            operands = [operand for _, operand in body.carried + body.shared]
            twice = [x for x in operands if isinstance(x, Node) and operands.count(x) > 1]
            node.update_arg(2, tuple(clone(x, node) if x in twice else x for _, x in body.carried))
    return len(list(graphs.all_nodes(graph_module))) != size or any(declared)


def _gives_its_input(node: Node) -> bool:
    """In eager, though its schema does not say so."""
    if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
        return False
    named = graphs.named_arguments(node)
    if node.target is aten.type_as.default:
        return node.meta["val"].dtype is graphs.value_of(node.args[0]).dtype
    return node.target.overloadpacket in _DROPOUTS and (not named["train"] or named["p"] == 0)


def _declare_aliases(module: GraphModule) -> bool:
    """A write through a view from `einsum`, which has no plain form here, is refused."""
    nodes = list(module.graph.nodes)
    if not any(map(graphs.mutates, nodes)):
        return False
    aliases = list(filter(_gives_its_input, nodes))
    for node in aliases:
        node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}
    for write in filter(graphs.mutates, nodes):
        for root in constants.written_in_place(write):
            if _hides_a_write(root, write):
                raise ExportError(
                    f"{write.target} ({graphs.source_line(write)}) writes through a view from "
                    f"{root.target}, which torch.export would lose; clone it, or use a plain view"
                )
    return bool(aliases)


def _hides_a_write(view: Node, write: Node) -> bool:
    """Whether `view` has the memory of an earlier tensor, which is looked at after `write`."""

    def shares(node: Node) -> bool:
        pair = graphs.value_of((view, node))
        both = all(isinstance(value, torch.Tensor) for value in pair)
        return both and pair[0].untyped_storage() is pair[1].untyped_storage()

    changes_values = torch.Tag.inplace_view not in getattr(write.target, "tags", ())
    is_einsum = view.target is aten.einsum.default
    if not (changes_values and is_einsum and any(map(shares, view.all_input_nodes))):
        return False
    earlier = [node for node in view.graph.nodes if node < view and shares(node)]
    return any(n.op == "placeholder" or any(user > write for user in n.users) for n in earlier)
