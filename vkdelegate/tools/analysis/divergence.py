"""Finds the first operator whose result on the device is not eager's."""

import bisect
import copy
import math
import operator
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Interpreter, Node

import vkdelegate as vkd
from vkdelegate.edge import constants, control_flow, graphs, host
from vkdelegate.edge.functionalize import functionalize
from vkdelegate.edge.method import flat_method
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.torch_private import pytree
from vkdelegate.runtime import trees
from vkdelegate.stages import edge_of
from vkdelegate.tools.analysis.captured import Captured, Eager
from vkdelegate.tools.console import say

# A mask holds such values, beside which any error would look small.
_MASKED, _VAST = -9e3, 1e30
# Eager rounds a 16-bit model after every operator, and the device does not.
_ROUNDINGS = 8


@dataclass(frozen=True)
class Tolerance:
    value: float
    is_given: bool  # by the user, and so for every dtype

    def of(self, dtype: torch.dtype) -> float:
        if self.is_given or not dtype.is_floating_point or dtype.itemsize > 2:
            return self.value
        return max(self.value, _ROUNDINGS * torch.finfo(dtype).eps)


@dataclass(frozen=True)
class Difference:
    name: str
    error: float  # as a share of the largest value; infinite where integers or NaNs differ
    tolerance: float
    worst: str

    @property
    def is_within(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        verdict = f"within {self.tolerance:g}" if self.is_within else f"too much; {self.worst}"
        return f"{self.name}: error {self.error:.1e}, {verdict}"


@dataclass(frozen=True)
class Culprit:
    operator: str
    source: str
    module: str  # its path in the model
    difference: Difference
    input_error: float | None  # the largest; None if it diverges only when fused

    def __str__(self) -> str:
        lines = [f"first to diverge: {self.operator}", f"at {self.source}"]
        lines += [f"in the module {self.module}"] * bool(self.module) + [str(self.difference)]
        if self.input_error is None:
            lines.append("it is right on its own, and wrong once it is fused with those before it")
        else:
            lines.append(f"its inputs: error {self.input_error:.1e}")
        return "\n  ".join(lines)


def difference(name: str, got: Any, expected: Any, tolerance: Tolerance) -> Difference:
    ours, theirs = torch.as_tensor(got), torch.as_tensor(expected)
    allowed = tolerance.of(theirs.dtype)
    if ours.shape != theirs.shape:
        worst = f"its shape is {list(ours.shape)}, and eager's {list(theirs.shape)}"
        return Difference(name, math.inf, allowed, worst)
    if not theirs.numel():
        return Difference(name, 0, allowed, "it is empty")
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    errors = torch.where(same, 0, math.inf)
    if theirs.is_floating_point() or theirs.is_complex():
        wide = torch.promote_types(theirs.dtype, torch.float64)
        exact = theirs.to(wide)
        sizes, gaps = exact.abs(), (ours.to(wide) - exact).abs()
        is_mask = (exact.real <= _MASKED) & (gaps <= sizes * 1e-6)
        scale = sizes.where((sizes < _VAST) & ~is_mask, 0).max().clamp(min=1e-30)
        shares = gaps / sizes.clamp(min=scale)
        errors = shares.nan_to_num(math.inf, math.inf).where(~same, 0)
    at = tuple(map(int, np.unravel_index(int(errors.argmax()), errors.shape)))
    worst = f"at {list(at)} it is {ours[at].item():.6g}, and eager's {theirs[at].item():.6g}"
    return Difference(name, float(errors[at]), allowed, worst)


def compare_outputs(
    captured: Captured, module: vkd.Module, arrays: Sequence[Any], tolerance: Tolerance
) -> list[Difference]:
    """With the inputs that the model writes to. One with state is called twice."""
    method, eager, found = module.methods["forward"], Eager(captured), []
    has_state = bool(constants.mutated_weights(captured.exported))
    for call in ("", " of the second call")[: 1 + has_state]:
        ours, theirs = copy.deepcopy(arrays), captured.leaves(arrays)
        torch.manual_seed(0)
        got = _leaves(method.call_flat(ours))
        torch.manual_seed(0)
        try:
            expected = _leaves(eager.bound(theirs)())
        except Exception as error:
            raise vkd.Error(f"eager PyTorch fails on these inputs: {error}") from error
        pairs = enumerate(zip(got, expected, strict=True))
        found += [difference(f"output {i}{call}", a, b, tolerance) for i, (a, b) in pairs]
        for i in method.mutated_inputs:
            name = f"input '{method.inputs[i].name}'{call}"
            found.append(difference(name, ours[i], theirs[captured.ports[i]], tolerance))
    return found


def _leaves(result: Any) -> list[Any]:
    leaves = pytree.tree_leaves(result)
    parts = [_leaves(dict(x)) if isinstance(x, trees.Record) else [x] for x in leaves]
    return [x for part in parts for x in part if not isinstance(x, str | None)]


class _Recorder(Interpreter):
    """Keeps every value, and the operands of each nested graph's first call."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.calls: dict[GraphModule, tuple[Any, ...]] = {}

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(inner := super().get_attr(target, args, kwargs), GraphModule):
            return inner

        def call(*operands: Any) -> Any:
            self.calls.setdefault(inner, operands)
            return inner(*operands)

        return call


@dataclass(frozen=True)
class _Graph:
    module: GraphModule
    values: Mapping[str, Any]  # eager's, by the nodes' names
    fixed: Mapping[str, torch.Tensor]
    ranges: Ranges


@dataclass(frozen=True)
class Search:
    """Exports the model again with other outputs, for one device."""

    options: Mapping[str, Any]
    device: vkd.Device
    tolerance: Tolerance

    def in_program(self, exported: ExportedProgram, inputs: Sequence[Any]) -> Culprit | None:
        program, rest = functionalize(exported), iter(inputs)
        weights, mutated = constants.weights_of(program), constants.mutated_weights(program)
        operands = [
            next(rest) if spec.kind is InputKind.USER_INPUT else weights[spec.arg.name].detach()
            for spec in program.graph_signature.input_specs
        ]
        fixed = {name: tensor for name, tensor in weights.items() if name not in mutated}
        return self._in(program.graph_module, operands, fixed, program.range_constraints)

    def _in(
        self,
        module: GraphModule,
        operands: Sequence[Any],
        fixed: Mapping[str, torch.Tensor],
        ranges: Ranges,
    ) -> Culprit | None:
        recorder = _Recorder(module)
        torch.manual_seed(0)
        with torch.no_grad():
            recorder.run(*operands, enable_io_processing=False)
        graph = _Graph(module, {n.name: value for n, value in recorder.env.items()}, fixed, ranges)
        results = [n for n in module.graph.nodes if _is_comparable(n)]
        found = self._unfused(graph, results) or self._fused(graph, results)
        if found is None:
            return None
        call, culprit = found
        for body in (b.module for b in control_flow.bodies(call) if b.module in recorder.calls):
            if inner := self._in(body, recorder.calls[body], {}, ranges):
                return inner
        return culprit

    def _unfused(self, graph: _Graph, results: list[Node]) -> tuple[Node, Culprit] | None:
        """With every result as an output, which takes one export."""
        found = self._differences(graph, results)
        if (node := next((n for n in results if not found[n].is_within), None)) is None:
            return None
        call = _call_of(node)
        before = max((found[n].error for n in call.all_input_nodes if n in found), default=0.0)
        return call, _blame(call, found[node], before)

    def _fused(self, graph: _Graph, results: list[Node]) -> tuple[Node, Culprit] | None:
        """Bisects for the shortest start of the graph that is wrong, with its fusions intact."""
        position = {node: at for at, node in enumerate(graph.module.graph.nodes)}
        wrong: dict[int, Difference] = {}

        def diverges(last: int) -> bool:
            cut = position[results[last]]
            alive = [n for n in results[: last + 1] if any(position[u] > cut for u in n.users)]
            say(f"trying the first {last + 1} of {len(results)} results, fused")
            for each in self._differences(graph, alive).values():
                wrong.update({} if each.is_within else {last: each})
            return last in wrong

        first = bisect.bisect_left(range(len(results)), True, key=diverges)
        if first not in wrong:
            return None
        return _call_of(results[first]), _blame(_call_of(results[first]), wrong[first], None)

    def _differences(self, graph: _Graph, wanted: list[Node]) -> dict[Node, Difference]:
        if not wanted:
            return {}
        module = graphs.copy_module(graph.module)
        ours, theirs = (_calls_and_inputs(each) for each in (module, graph.module))
        copies = dict(zip(theirs, ours, strict=True))
        module.graph.output_node().args = (tuple(copies[node] for node in wanted),)
        fixed = {copies[n].name: graph.fixed[n.name] for n in theirs if n.name in graph.fixed}
        partitioner = vkd.VulkanPartitioner(**{**self.options, "require_full": False})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the export of the whole model has said it all
            edge = edge_of({"forward": flat_method(module, fixed, graph.ranges)})
            program = edge.to_backend(partitioner).to_program("full_dynamic")
        inputs = [n for n in graphs.placeholders(graph.module) if n.name not in graph.fixed]
        torch.manual_seed(0)
        with vkd.load(program, self.device) as loaded:
            got = loaded(*(graph.values[node.name] for node in inputs))
        return {
            node: difference("its result", value, graph.values[node.name], self.tolerance)
            for node, value in zip(wanted, got, strict=True)
        }


def _calls_and_inputs(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if node.op != "get_attr"]


def _call_of(node: Node) -> Node:
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def _is_comparable(node: Node) -> bool:
    """Not what `empty` gives, nor a view of it, since those have no values."""
    if node.op != "call_function" or not isinstance(node.meta.get("val"), torch.Tensor):
        return False
    while graphs.is_view(node):
        node = node.all_input_nodes[0]
    return "empty" not in str(node.target)


def _blame(call: Node, found: Difference, before: float | None) -> Culprit:
    path, _ = next(reversed((call.meta.get("nn_module_stack") or {}).values()), ("", ""))
    return Culprit(str(host.operator_of(call)), graphs.source_line(call), path, found, before)
