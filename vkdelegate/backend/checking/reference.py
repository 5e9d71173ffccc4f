"""Runs a rewritten partition in eager PyTorch, on made-up inputs."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg

from vkdelegate.backend.checking.samples import Samples
from vkdelegate.backend.checking.values import FLOAT32_ERROR, Value, magnitude
from vkdelegate.backend.ops.constants import DEQUANTIZE, NORMALIZED, RESCALED, ROUNDABLE, ROUNDED
from vkdelegate.backend.rewrites.nodes import COPIES, spec_of
from vkdelegate.backend.rewrites.quantize import Quantized
from vkdelegate.edge import graphs, primitives, sizes
from vkdelegate.edge.constants import PREPACK, constant_of, is_widening
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.spec import TensorSpec, specs_of
from vkdelegate.edge.weights import weight_of

aten = torch.ops.aten

# Of a layer or an activation in float16, and of a layer whose input is quantized to int8.
HALF_ERROR, INT8_ERROR = 1e-3, 8e-3


def _named(names: str) -> set[Any]:
    return {getattr(aten, name) for name in names.split()}


_PRODUCTS = _named("scaled_dot_product_attention baddbmm addbmm addmv mv dot")
# These are in float32 whatever the precision, and have errors of the size of their whole result.
_MIXING = _named("linalg_lu_factor_ex linalg_cholesky_ex linalg_solve_triangular geqrf ormqr")
_MIXING |= {primitives.FOURIER.overloadpacket}
_MOVING = _named(
    "cat stack embedding index index_select gather constant_pad_nd repeat _unsafe_view"
)
_MOVING |= {aten.complex, primitives.PART.overloadpacket, primitives.UNLESS.overloadpacket}
# A small result of these may have the error of its largest operand.
_CANCELLING = _named(
    """gelu softplus log_softmax _log_softmax logsumexp log_sigmoid_forward mish sin cos lgamma
    layer_norm native_layer_norm native_group_norm _native_batch_norm_legit var std var_mean
    std_mean _native_batch_norm_legit_no_training _cdist_forward cdist cumsum"""
)
_JUMPING = _named(
    """floor ceil round trunc frac sign sgn fmod remainder floor_divide threshold hardshrink atan2
    copysign heaviside grid_sampler_2d grid_sampler_3d"""
)
# Of equal elements, these may name any.
_CHOOSING = _named("topk sort argsort median nanmedian kthvalue mode")
_UNDEFINED = _named("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
_UNDEFINED |= {primitives.ORTHOGONALIZED.overloadpacket}  # in any order, and with either sign


class WrongSizes(Exception):
    """The sizes break a relation that the model has."""


class WrongValues(Exception):
    """PyTorch refuses the inputs."""


class NotANumber(Exception):
    """The inputs lead to NaN, which some devices do not keep."""


def _in_order(stored: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    return stored.permute([order.index(axis) for axis in range(len(order))])


def _dequantized(spec: TensorSpec, words: Any, factors: Any, bits: int, *rest: Any) -> torch.Tensor:
    shape = [spec.shape[axis] for axis in rest[-1]]
    return _in_order(Quantized(words, factors, bits).values(shape), rest[-1]).to(spec.dtype)


def _rescaled(spec: TensorSpec, unit: Any, scales: Any, axis: int) -> torch.Tensor:
    return (unit * scales.view(-1, *[1] * (unit.dim() - axis - 1))).to(spec.dtype)


_OWN: dict[Any, Callable[..., torch.Tensor]] = {
    PREPACK: lambda _, x: x,
    ROUNDABLE: lambda _, x: x,
    ROUNDED: lambda spec, x: x.to(spec.dtype),
    NORMALIZED: lambda spec, x, order: _in_order(x, order).to(spec.dtype),
    RESCALED: _rescaled,
    DEQUANTIZE: _dequantized,
}


def _packet(node: Node) -> Any:
    return getattr(aten_form(node.target), "overloadpacket", None)


def _has_ties(node: Node, x: torch.Tensor) -> bool:
    named = graphs.named_arguments(node)
    if named.get("stable") or x.dim() == 0:
        return False
    dim = named.get("dim") or 0
    ordered = x.sort(dim).values.movedim(dim, 0)
    return bool((ordered[1:] == ordered[:-1]).any())


class Reference:
    """`point` has the symbols' values by name. `layer_error` is that of a product."""

    def __init__(
        self, graph: Graph, point: Mapping[str, Any], samples: Samples, layer_error: float
    ) -> None:
        self._graph, self._point, self._samples = graph, point, samples
        self._layer_error, self._seed = layer_error, 0
        self._values: dict[Node, Any] = {}
        self._shapes: dict[sizes.Shape, tuple[int, ...]] = {}
        self._positions = {node: n for n, node in enumerate(tensor_inputs(graph))}
        # Whether a device could come to other integers, and so to a wrong index.
        self.may_fault = False

    def shape(self, spec: TensorSpec) -> tuple[int, ...]:
        if spec.shape not in self._shapes:
            self._shapes[spec.shape] = tuple(sizes.at(size, self._point) for size in spec.shape)
        return self._shapes[spec.shape]

    def results(self, allows_nan: bool) -> Iterator[tuple[Node, Value]]:
        """Each call's, as soon as it is known. No tensor is kept beyond its last use."""
        *calls, output = (node for node in self._graph.nodes if not self._is_made_on_demand(node))
        weights = list(filter(self._is_made_on_demand, output.all_input_nodes))
        last = {source: node for node in (*calls, *weights) for source in self._kept_for(node)}
        for node in calls:
            value = self._values[node] = self._call(node, allows_nan)
            if isinstance(value, Value):
                yield node, value
            for each in (node, *self._kept_for(node)):
                if last.get(each, node) is node:
                    self._values.pop(each, None)
        for node in weights:
            yield node, self._value(node)

    @staticmethod
    def _is_made_on_demand(node: Node) -> bool:
        """Inputs and weights, which would fill the memory if all were there at once."""
        is_weight = node.target in _OWN and node.target is not ROUNDABLE
        is_weight = is_weight or (is_widening(node) and constant_of(node.args[0]) is not None)
        return node.op == "placeholder" or constant_of(node) is not None or is_weight

    def _kept_for(self, node: Node) -> Iterator[Node]:
        for source in node.all_input_nodes:
            yield from self._kept_for(source) if self._is_made_on_demand(source) else [source]

    def _value(self, node: Node) -> Any:
        if node in self._values:
            return self._values[node]
        if (constant := constant_of(node)) is not None:
            return Value(constant)
        if is_widening(node):
            return Value(self._value(node.all_input_nodes[0]).tensor.float())
        if node.op != "placeholder":
            return Value(_OWN[node.target](spec_of(node), *self._arguments(node, {})[0]))
        if node not in self._positions:
            return sizes.at(node.meta["val"], self._point)
        spec, position = spec_of(node), self._positions[node]
        value = Value(self._samples.tensor(position, spec.dtype, self.shape(spec), spec.dim_order))
        is_inexact = spec.dtype.is_floating_point or spec.dtype.is_complex
        return value.disturbed(position, FLOAT32_ERROR) if is_inexact else value

    def _arguments(self, node: Node, given: Mapping[Node, Any], run: int = 0) -> Any:
        def of(source: Node) -> Any:
            value = given[source] if source in given else self._value(source)
            return value.in_run(run) if isinstance(value, Value) else value

        def number(x: Any) -> Any:
            return sizes.at(x, self._point) if isinstance(x, sizes.SYMBOLIC) else x

        return map_aggregate(map_arg((node.args, node.kwargs), of), number)

    def _run(self, node: Node, given: Mapping[Node, Any], run: int) -> list[torch.Tensor]:
        args, kwargs = self._arguments(node, given, run)
        if node.target is ROUNDABLE:
            return [args[0]]
        results = graphs.stride_free(node.target)(*args, **kwargs)
        return list(results) if isinstance(results, tuple | list) else [results]

    def _call(self, node: Node, allows_nan: bool) -> Any:
        if node.target is operator.getitem:
            return self._values[node.all_input_nodes[0]][node.args[1]]
        given = {source: self._value(source) for source in node.all_input_nodes}
        if str(_packet(node)).startswith("torchvision.roi_"):
            images, regions = node.all_input_nodes[:2]
            image = given[regions].tensor[:, 0]
            # torchvision would read out of bounds, where the device reports a fault.
            if not ((image > -1) & (image < len(given[images].tensor))).all():
                given[regions] = Value(torch.zeros_like(given[regions].tensor)).unknown
        operands = [each for each in given.values() if isinstance(each, Value)]
        try:
            plain = self._run(node, given, 0)
        except (RuntimeError, IndexError, ValueError, ArithmeticError) as error:
            raise WrongValues(f"{aten_form(node.target)}: {error}") from error
        if [x.shape for x in plain] != list(map(self.shape, specs_of(node))):
            raise WrongSizes(f"{aten_form(node.target)} has another shape")
        values = [Value(x, is_rough=any(each.is_rough for each in operands)) for x in plain]
        is_known = all(each.is_known for each in operands) and _packet(node) not in _UNDEFINED
        if _packet(node) is aten.linalg_cholesky_ex and plain[1].any():
            is_known = False  # the factor of a matrix that has none
        if is_known and any(each.shadows for each in operands):
            try:
                shadows = zip(self._run(node, given, 1), self._run(node, given, 2), strict=True)
                pairs = zip(values, shadows, strict=True)
                values = [dataclasses.replace(value, shadows=both) for value, both in pairs]
            except (RuntimeError, IndexError, ValueError, ArithmeticError):
                is_known = False
        if not is_known:
            values = [value.unknown for value in values]
        elif not graphs.is_view(node) and _packet(node) not in _MOVING:
            values = [self._judged(node, operands, value, allows_nan) for value in values]
        for value in values:
            is_inexact = value.tensor.is_floating_point() or value.tensor.is_complex()
            is_moved = not is_inexact and bool(value.shadows)
            self.may_fault |= is_moved or not value.is_known
        return values[0] if isinstance(node.meta["spec"], TensorSpec) else values

    def _judged(self, node: Node, operands: Sequence[Value], value: Value, nan: bool) -> Value:
        """With this call's own error; or as unknown, where a sound device may be far off."""
        x, packet = value.tensor, _packet(node)
        floats = [each for each in operands if each.tensor.is_floating_point()]
        rounds = packet in _JUMPING or bool(node.kwargs.get("rounding_mode"))
        if (rounds or not x.is_floating_point()) and any(each.is_rough for each in floats):
            return value.unknown
        if not x.is_floating_point():
            is_open = packet in _CHOOSING and x.dtype is torch.int64
            if is_open and _has_ties(node, operands[0].tensor):
                return value.unknown
            is_settled = all(shadow.equal(x) for shadow in value.shadows)
            return Value(x) if is_settled else value
        if not x.sum().isfinite():
            if x.isnan().any():
                if not nan:
                    raise NotANumber
                return value.unknown
            # The device computes in float32 what overflows here.
            is_narrow = x.dtype is torch.float16 and aten_form(node.target) not in COPIES
            if is_narrow and x.isinf().any() and all(f.tensor.isfinite().all() for f in floats):
                return value.unknown
        # Eager's vectorized kernels overflow from 88.5 on, where the true result is still finite.
        is_hyperbolic = packet in (aten.cosh, aten.sinh)
        if is_hyperbolic and ((operands[0].tensor.real.float().abs() - 89).abs() < 1).any():
            return value.unknown
        if not value.shadows and x.dtype.itemsize > 2 and x.round().equal(x):
            return value  # a mask or a count
        return self._with_error(node, operands, value)

    def _with_error(self, node: Node, operands: Sequence[Value], value: Value) -> Value:
        self._seed += 1
        packet, x = _packet(node), value.tensor
        if weight_of(node) or packet in _PRODUCTS or node.target is ROUNDABLE:
            error = HALF_ERROR if node.target is ROUNDABLE else self._layer_error
            value = dataclasses.replace(value, is_rough=value.is_rough or error > FLOAT32_ERROR)
            return value.disturbed(self._seed, error, error * magnitude(x))
        if packet in _MIXING:
            return value.disturbed(self._seed, FLOAT32_ERROR, FLOAT32_ERROR * magnitude(x))
        if packet in _CANCELLING:
            error = max(FLOAT32_ERROR, torch.finfo(x.dtype).eps)
            size = min(magnitude(operands[0].tensor), 1) / 8
            return value.disturbed(self._seed, error, error * size)
        return value.disturbed(self._seed, FLOAT32_ERROR)


def tensor_inputs(graph: Graph) -> list[Node]:
    """In the order of the call's arguments."""
    placeholders = graph.find_nodes(op="placeholder")
    return [node for node in placeholders if any(not spec.const for spec in specs_of(node))]
