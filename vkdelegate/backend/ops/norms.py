"""Softmax and the normalizations."""

import operator
from collections.abc import Sequence

import torch

from vkdelegate.backend.algorithms.reductions import PEAK, Step, attention_softmax, normalize
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.backend.ops.reductions import axes_of, moments
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

_EXPONENTIALS = Step(lambda x, peak: fn.exp(x - peak), operator.add, 0)


@lowers(aten.softmax.int, aten._softmax.default)
def softmax(graph: Graph, x: Tensor, axis: int) -> Tensor:
    def finish(value: Expr, peak: Expr, total: Expr) -> Expr:
        return fn.exp(value - peak) * (1 / total)

    x = graph.cast(x, graph.result.dtype)
    return normalize(graph, x, axes_of(x, axis), [PEAK, _EXPONENTIALS], finish)


@lowers(aten.log_softmax.int, aten._log_softmax.default)
def log_softmax(graph: Graph, x: Tensor, axis: int) -> Tensor:
    def finish(value: Expr, peak: Expr, total: Expr) -> Expr:
        return (value - peak) - fn.log(total)

    x = graph.cast(x, graph.result.dtype)
    return normalize(graph, x, axes_of(x, axis), [PEAK, _EXPONENTIALS], finish)


@lowers(aten._safe_softmax.default)
def safe_softmax(graph: Graph, x: Tensor, axis: int) -> Tensor:
    x = graph.cast(x, graph.result.dtype)
    return attention_softmax(graph, x, axes_of(x, axis))


def _affine(graph: Graph, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        x = graph.map(operator.mul, x, weight, shape=x.shape)
    return x if bias is None else graph.map(operator.add, x, bias, shape=x.shape)


def _standardize(graph: Graph, x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    count = sizes.product(x.shape[axis] for axis in axes)

    def square(value: Expr, total: Expr) -> Expr:
        return (value - total / count) * (value - total / count)

    def finish(value: Expr, total: Expr, squares: Expr) -> Expr:
        return (value - total / count) * (1 / fn.sqrt(squares / count + eps))

    steps = [Step(lambda value: value, operator.add, 0), Step(square, operator.add, 0)]
    return normalize(graph, x, axes, steps, finish)


def _statistics(graph: Graph, x: Tensor, axes: Sequence[int], eps: float) -> list[Tensor]:
    """The mean and inverse deviation that the native norms return too; free if unused."""
    variance, mean = moments(graph, x, axes, 0)
    inverse = graph.map(lambda value: 1 / fn.sqrt(value + eps), variance, shape=variance.shape)
    return [each.reshape(graph.results[1].shape) for each in (mean, inverse)]


def _trailing(x: Tensor, shape: Sequence[Size]) -> range:
    return range(x.rank - len(shape), x.rank)


def _per_channel(values: Tensor | None, x: Tensor) -> Tensor | None:
    return values and values.reshape([values.count, *[1] * (x.rank - 2)])


@lowers(aten.layer_norm.default)
def layer_norm(
    graph: Graph,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    return _affine(graph, _standardize(graph, x, _trailing(x, shape), eps), weight, bias)


@lowers(aten.native_layer_norm.default)
def native_layer_norm(
    graph: Graph,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Tensor]:
    result = layer_norm(graph, x, shape, weight, bias, eps)
    return [result, *_statistics(graph, x, _trailing(x, shape), eps)]


@lowers(aten.native_group_norm.default)
def native_group_norm(
    graph: Graph,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    pixels: Size,
    groups: int,
    eps: float,
) -> list[Tensor]:
    grouped = x.reshape([batch, groups, sizes.floor_divide(channels, groups), pixels])
    result = _standardize(graph, grouped, [2, 3], eps).reshape(x.shape)
    result = _affine(graph, result, _per_channel(weight, x), _per_channel(bias, x))
    return [result, *_statistics(graph, grouped, [2, 3], eps)]


@lowers(aten.rms_norm.default)
def rms_norm(
    graph: Graph, x: Tensor, shape: Sequence[Size], weight: Tensor | None, eps: float | None
) -> Tensor:
    count, least = sizes.product(shape), torch.finfo(x.dtype).eps if eps is None else eps

    def finish(value: Expr, squares: Expr) -> Expr:
        return value * (1 / fn.sqrt(squares / count + least))

    steps = [Step(lambda value: value * value, operator.add, 0)]
    return _affine(graph, normalize(graph, x, _trailing(x, shape), steps, finish), weight, None)


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_by_its_input(
    graph: Graph, x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, eps: float
) -> list[Tensor]:
    require(training, "it has no statistics to use")
    axes = [axis for axis in range(x.rank) if axis != 1]
    result = _standardize(graph, x, axes, eps)
    result = _affine(graph, result, _per_channel(weight, x), _per_channel(bias, x))
    return [result, *_statistics(graph, x, axes, eps)]


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm(
    graph: Graph,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    eps: float,
) -> list[Tensor]:
    """For one that `fold_norms` could not fold into the layer before it."""
    statistics = [_per_channel(each, x) or each for each in (mean, variance)]
    result = graph.map(lambda a, m, v: (a - m) / fn.sqrt(v + eps), x, *statistics, shape=x.shape)
    nothing = Tensor.computed([0], lambda _: ex.number(0, x.dtype))
    return [
        _affine(graph, result, _per_channel(weight, x), _per_channel(bias, x)),
        nothing,
        nothing,
    ]
