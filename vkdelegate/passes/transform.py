"""Runs a user's `torch.fx` passes on a method, and checks what they leave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, graphs, ports, scalars, signature, sizes, torch_private
from vkdelegate.edge.adoption import adopt
from vkdelegate.edge.delegate import call_delegate, delegate_calls
from vkdelegate.edge.method import Method, clone_returned_state, prepare
from vkdelegate.edge.sizes import Ranges
from vkdelegate.errors import ExportError
from vkdelegate.passes.prepack import insert_prepack_nodes, prepack_stored
from vkdelegate.passes.spec_prop import SpecPropPass, assign_specs

# It changes a graph in place, or gives a `PassResult` or a new `GraphModule`.
Pass = Callable[[GraphModule], Any]

# What these stand for is in their metadata alone.
_OPAQUE = (constants.stored, scalars.symbolic, call_delegate)
_MARK = "vkdelegate"
_DERIVED = ("val", "spec", "constant", "refusal", "delegate", "scratch_specs", "scratch_ranges")


def passes_in(given: Any) -> list[Pass]:
    """One pass, or several."""
    if not callable(given) and (isinstance(given, str) or not hasattr(given, "__iter__")):
        raise ExportError(f"transform takes a list of passes, not a {type(given).__name__}")
    steps = [given] if callable(given) else list(given)
    for step in steps:
        if isinstance(step, type):
            raise ExportError(f"{step.__name__} is a class; give transform an object of it")
        if not callable(step):
            raise ExportError(f"a pass is called with a GraphModule, and {step!r} cannot be called")
    return steps


def transform(name: str, method: Method, steps: Sequence[Pass]) -> Method:
    """Each pass finds the fake values and the specs up to date."""
    graph_module = graphs.copy_module(method.graph_module)
    SpecPropPass()(graph_module)
    for step in steps:
        try:
            graph_module = _run(step, graph_module)
        except Exception as error:
            label = getattr(step, "__name__", type(step).__name__)
            cause = error if isinstance(error, ExportError) else f"{type(error).__name__}: {error}"
            raise ExportError(f"the pass {label} failed on the method '{name}': {cause}") from error
    clone_returned_state(graph_module)
    prepare(graph_module)
    assign_specs(graph_module)
    ranges = {**_traced_ranges(graph_module), **method.ranges}
    return replace(method, graph_module=graph_module, ranges=ranges)


def _run(step: Pass, graph_module: GraphModule) -> GraphModule:
    before = _Boundary.of(graph_module)
    originals = _mark(graph_module)
    result = (prepack_stored if step is cast(Pass, insert_prepack_nodes) else step)(graph_module)
    result = graph_module if result is None else getattr(result, "graph_module", result)
    if not isinstance(result, GraphModule):
        raise ExportError(
            f"it gave a {type(result).__name__}; give a PassResult, a GraphModule or None"
        )
    for module in graphs.nested_modules(result):
        module.graph.lint()
    # A copy, so that the pass keeps no hold on it and no two calls share a nested graph.
    result = graphs.copy_module(result)
    result.meta["ports"] = before.ports
    before.restore_inputs(result, _unmark(result, originals))
    result.graph.output_node().args = (tuple(graphs.outputs(result)),)
    adopt(result)
    before.require_same(result)
    assign_specs(result)
    return result


@dataclass(frozen=True)
class _Original:
    node: Node
    target: Any
    meta: dict[str, Any]

    def lives_on_in(self, node: Node, is_first: bool) -> bool:
        """Of a node with its number, which `is_first` to have it."""
        if node.op != "call_function":
            return node.op == self.node.op != "output"
        return node.target == self.target and (is_first or node.target in _OPAQUE)


def _mark(graph_module: GraphModule) -> list[_Original]:
    """Numbers the nodes, in the one key that a pass which builds a new graph takes along.

    The opaque calls get their number as an argument too, or a pass would take them for equal.
    """
    originals = []
    for number, node in enumerate(graphs.all_nodes(graph_module)):
        originals.append(_Original(node, node.target, dict(node.meta)))
        node.meta["custom"] = {**node.meta.get("custom", {}), _MARK: number}
        if node.target in _OPAQUE:
            node.kwargs = {_MARK: number}
    return originals


def _unmark(graph_module: GraphModule, originals: list[_Original]) -> dict[Node, Node]:
    """Gives old nodes the metadata that the pass has dropped, and takes from new ones what it has
    copied. Says what each old node was before."""
    before, seen = {}, set()
    for node in graphs.all_nodes(graph_module):
        custom = dict(node.meta.pop("custom", {}))
        number = custom.pop(_MARK, None)
        if node.target in _OPAQUE:
            number, node.kwargs = node.kwargs.get(_MARK), {}
        original = None if number is None else originals[number]
        if original is not None and original.lives_on_in(node, is_first=number not in seen):
            seen.add(number)
            before[node] = original.node
            node.meta = {**original.meta, "spec": None, **node.meta}
        elif node.op != "placeholder" and node.target not in (*_OPAQUE, constants.PREPACK):
            node.meta = {key: value for key, value in node.meta.items() if key not in _DERIVED}
        node.meta.update({"custom": custom} if custom else {})
    return before


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {value.dtype} tensor of shape {list(sizes.shape_of(value))}"
    return f"the number {value}" if signature.travels(value) else f"the fixed value {value!r}"


@dataclass(frozen=True)
class _Boundary:
    """What the callers of a method, its state and its compiled partitions rely on."""

    ports: ports.Ports
    inputs: dict[Node, Any]
    outputs: list[Any]
    arguments: dict[int, list[str]]  # by the id of a compiled partition
    versions: list[tuple[str, torch.Tensor, int]]

    @classmethod
    def of(cls, graph_module: GraphModule) -> "_Boundary":
        tensors = [(n.name, constants.constant_of(n)) for n in graphs.all_nodes(graph_module)]
        return cls(
            graph_module.meta["ports"],
            {node: node.meta["val"] for node in graphs.placeholders(graph_module)},
            list(graphs.value_of(graphs.outputs(graph_module))),
            {_partition(call): _argument_kinds(call) for call in delegate_calls(graph_module)},
            [(name, x, torch_private.version_of(x)) for name, x in tensors if x is not None],
        )

    def restore_inputs(self, graph_module: GraphModule, before: dict[Node, Node]) -> None:
        nodes = graphs.placeholders(graph_module)
        if len(nodes) != len(self.inputs):
            raise ExportError(
                f"the graph has {len(nodes)} input(s) now, and had {len(self.inputs)}"
            )
        for node, (old, value) in zip(nodes, self.inputs.items(), strict=True):
            if before.get(node, old) is not old:
                raise ExportError(f"the input '{node.name}' has moved to the place of '{old.name}'")
            _require(f"the input '{old.name}'", node.meta.setdefault("val", value), _kind(value))

    def require_same(self, graph_module: GraphModule) -> None:
        for name, tensor, version in self.versions:
            if torch_private.version_of(tensor) != version:
                raise ExportError(
                    f"it wrote to the constant '{name}', which is the model's own tensor; put a "
                    "new one in the node's meta['constant'] instead"
                )
        self._require_same_outputs(graphs.value_of(graphs.outputs(graph_module)))
        for call in delegate_calls(graph_module):
            if (now := _argument_kinds(call)) != (old := self.arguments.get(_partition(call))):
                raise ExportError(f"'{call.name}' was compiled for {old}, and now gets {now}")
        _require_known_symbols(graph_module)

    def _require_same_outputs(self, values: Sequence[Any]) -> None:
        if len(values) != len(self.outputs):
            raise ExportError(
                f"the graph has {len(values)} output(s) now, and had {len(self.outputs)}, of which "
                f"the last {len(self.ports.updates) + len(self.ports.written)} are the new values "
                "of inputs and buffers"
            )
        names = [*self.ports.written, *(state.name for state in self.ports.updates)]
        first = len(values) - len(names)
        for index, (value, old) in enumerate(zip(values, self.outputs, strict=True)):
            same_sort = isinstance(value, torch.Tensor) == isinstance(old, torch.Tensor)
            if index >= first:
                _require(f"the new value of '{names[index - first]}'", value, _kind(old))
            elif not (same_sort and signature.travels(value)):
                _require(f"output {index}", value, _kind(old))


def _require(name: str, value: Any, kind: str) -> None:
    if _kind(value) != kind:
        raise ExportError(f"{name} is {_kind(value)} now, and must stay {kind}")


def _partition(call: Node) -> int:
    return id(call.meta["delegate"].compiled)


def _argument_kinds(call: Node) -> list[str]:
    return list(map(_kind, graphs.value_of(call.args)))


def _require_known_symbols(graph_module: GraphModule) -> None:
    known: set[Any] = set()
    for node in graphs.all_nodes(graph_module):
        symbols = sizes.symbols_of(node.meta.get("val"))
        if node.target is scalars.symbolic and not symbols <= known:
            raise ExportError(
                f"'{node.name}' needs {node.meta['val']}, which came from the data of a call that "
                "is gone"
            )
        known |= symbols


def _traced_ranges(graph_module: GraphModule) -> Ranges:
    """A pass may have brought a size that depends on data."""
    nodes = list(graphs.all_nodes(graph_module))
    used = sizes.symbols_of(graphs.value_of(nodes))
    traced = torch_private.traced_ranges(torch_private.fake_mode_of(nodes))
    return {symbol: values for symbol, values in traced.items() if symbol in used}
