"""Convolutions: implicit matrix products over channels-last inputs, or depthwise expressions."""

import functools
import operator
from collections.abc import Sequence

from vkdelegate.backend.algorithms import products
from vkdelegate.backend.algorithms.padding import at_or, pad_axis
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import LEAST_WINDOW_BYTES
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Coordinates, NormalizedTensor, QuantizedTensor, Tensor
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.backend.ops.windows import Phases, Window, per_axis
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size

_LONGEST_CHAIN = 9


def _depthwise(graph: Graph, x: Tensor, weight: Tensor, window: Window, shape: Shape) -> Tensor:
    x = graph.realize(x, [0, *range(2, x.rank), 1])
    multiplier = sizes.floor_divide(shape[1], x.shape[1])
    by_tap = weight.reshape([shape[1], window.taps]).permute([1, 0])
    packed = Tensor.stored_in(graph.pack(by_tap, LEAST_WINDOW_BYTES), by_tap.shape)

    def body(at: Coordinates) -> Expr:
        terms = [
            at_or(x, [at[0], at[1] // multiplier, *window.place(at[2:], tap)], 0)
            * packed.at([ix.index(tap), at[1]])
            for tap in range(window.taps)
        ]
        # In a chain, each term is one multiply-add.
        chains = [terms[n : n + _LONGEST_CHAIN] for n in range(0, len(terms), _LONGEST_CHAIN)]
        return fn.fold(operator.add, [functools.reduce(operator.add, each) for each in chains])

    return graph.compute(shape, [x, packed], body)


def _is_plain_3x3(graph: Graph, x: Tensor, weight: Tensor, window: Window, shape: Shape) -> bool:
    return (
        (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
        and all(isinstance(size, int) for size in (*x.shape, *shape, *window.padding))
        and weight.shape[1] == x.shape[1]
        and x.shape[1] % 4 == shape[1] % 4 == 0
        and x.dtype.is_floating_point
        and graph.is_stored(weight)
    )


def _as_product(graph: Graph, x: Tensor, weight: Tensor, window: Window, shape: Shape) -> Tensor:
    batch, channels, *pixels = shape
    inputs = weight.shape[1]
    groups, depth = sizes.floor_divide(x.shape[1], inputs), sizes.round_up(inputs, 4)
    outputs = sizes.floor_divide(channels, groups)
    if depth == inputs:
        graph.realize(x, [0, *range(2, x.rank), 1])
    grouped = x.reshape([batch, groups, inputs, *x.shape[2:]])
    grouped = graph.in_vectors(pad_axis(graph, grouped, 2, depth), 2)

    def patch(at: Coordinates) -> Expr:
        group, row, tap, channel = at
        image, *pixel = ix.unflatten(row, (batch, *pixels))
        return at_or(grouped, [image, group, channel, *window.place(pixel, tap)], 0)

    left = Tensor.computed([groups, sizes.product([batch, *pixels]), window.taps, depth], patch)
    right = weight.reshape([groups, outputs, inputs, window.taps]).permute([0, 3, 2, 1])
    if isinstance(weight, QuantizedTensor) and products.can_unpack(window.taps * (depth + 4)):
        result = products.multiply_quantized(graph, left, weight)
    elif _is_plain_3x3(graph, x, weight, window, shape):
        image = grouped.reshape(x.shape)
        result = products.convolve_3x3(graph, left, right, image, window.padding, shape)
    else:
        result = products.multiply(graph, left, right)
    result = result.reshape([groups, batch, *pixels, outputs])
    return result.move_axis(-1, 2).move_axis(0, 1).reshape(shape)


def _convolve(
    graph: Graph, x: Tensor, weight: Tensor, window: Window, shape: Shape, per_channel: bool
) -> Tensor:
    """`per_channel` says that the layer is depthwise."""
    depthwise = per_channel and window.is_small and not isinstance(weight, QuantizedTensor)
    return (_depthwise if depthwise else _as_product)(graph, x, weight, window, shape)


def _transposed(
    graph: Graph, x: Tensor, weight: Tensor, window: Window, groups: int, shape: Shape
) -> Tensor:
    """An ordinary convolution with a channel for each phase of the stride, and a shuffle of those
    into pixels. So no time goes into the zeros between the input's pixels."""
    steps = (*window.stride, *window.dilation)
    require(all(isinstance(n, int) for n in steps), "its stride or dilation is dynamic")
    axes = list(map(Phases, window.size, window.stride, window.padding, window.dilation, shape[2:]))
    phases, taps = tuple(a.count for a in axes), tuple(a.taps for a in axes)
    inputs, outputs = sizes.floor_divide(weight.shape[0], groups), weight.shape[1]

    def weight_at(at: Coordinates) -> Expr:
        group, *phase, output = ix.unflatten(at[0], (groups, *phases, outputs))
        tap = map(Phases.tap, axes, phase, at[2:])
        return at_or(weight, [group * inputs + at[1], output, *tap], 0)

    channels = sizes.product((shape[1], *phases))
    by_phase = _convolve(
        graph,
        x,
        Tensor.computed([channels, inputs, *taps], weight_at),
        Window(taps, (1,) * len(axes), *zip(*((a.lead, a.spacing) for a in axes), strict=True)),
        (shape[0], channels, *(a.pixels for a in axes)),
        groups == x.shape[1] == shape[1],
    )
    # A pixel's channels lie side by side, as the next convolution wants them.
    by_phase = by_phase.reshape([shape[0], groups, *phases, outputs, *by_phase.shape[2:]])

    def body(at: Coordinates) -> Expr:
        phase, pixel, reached = zip(*map(Phases.source, axes, at[2:]), strict=True)
        group, output = ix.unflatten(at[1], (groups, outputs))
        value = at_or(by_phase, [at[0], group, *phase, output, *pixel], 0)
        return ex.where(fn.fold(operator.and_, reached), value, 0)

    return graph.compute(shape, [by_phase], body)


@lowers(aten.convolution.default)
def convolution(
    graph: Graph,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    _: Sequence[Size],
    groups: int,
) -> Tensor:
    require(x.count != 0, "its input is empty")
    rank, shape = weight.rank - 2, graph.result.shape
    if x.rank < weight.rank:
        x, shape = x.reshape([1, *x.shape]), (1, *shape)
    stride, padding, dilation = (per_axis(values, rank) for values in (stride, padding, dilation))
    border = None if transposed else x.border
    if border and border.inner.shape[:2] == x.shape[:2] and not any(border.starts[:2]):
        x, padding = border.inner, [a + b for a, b in zip(padding, border.starts[2:], strict=True)]
    window = Window(weight.shape[2:], stride, tuple(padding), dilation)
    window.assume_fits(graph)
    scales = None
    if isinstance(weight, NormalizedTensor):
        scales, weight = weight.scales, weight.unit
    if transposed:
        result = _transposed(graph, x, weight, window, groups, shape)
    else:
        result = _convolve(graph, x, weight, window, shape, groups == x.shape[1] == shape[1])
    for combine, vector in ((operator.mul, scales), (operator.add, bias)):
        if vector is not None:
            result = graph.map(
                combine, result, vector.reshape([shape[1], *[1] * rank]), shape=shape
            )
    return result.reshape(graph.result.shape)


@lowers(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
def conv(
    graph: Graph,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    groups: int,
) -> Tensor:
    return convolution(graph, x, weight, bias, stride, padding, dilation, False, (), groups)
