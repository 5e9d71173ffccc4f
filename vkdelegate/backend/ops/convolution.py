"""Convolutions: implicit matrix products over channels-last inputs, or depthwise expressions."""

import operator
from collections.abc import Sequence

from vkdelegate.backend.ir import codes, products, winograd
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.padding import at_or, pad_axis
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.backend.ops.windows import Window, per_axis
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size


def _spread_at(x: Tensor, lead: Coordinates, place: Coordinates, spread: Shape) -> Expr:
    """Reads `x` as if zeros lay around it, and `spread - 1` more between its pixels."""
    pixel, on_grid = [], ex.TRUE
    for at, step in zip(place, spread, strict=True):
        # Counted from far enough before the input that the dividend is never negative.
        before = 0 if step == 1 else sizes.ceil_divide(sizes.maximum(-at.low, 0), step)
        shifted = at + before * step
        pixel.append(shifted // step - before)
        on_grid &= ex.inside(shifted % step, 1)
    return ex.where(on_grid, at_or(x, [*lead, *pixel], 0), 0)


def _depthwise(
    graph: Graph, x: Tensor, weight: Tensor, window: Window, spread: Shape, shape: Shape
) -> Tensor:
    x = graph.realize(x, [0, *range(2, x.rank), 1])
    by_tap = weight.reshape([shape[1], window.taps]).permute([1, 0])
    packed = Tensor.stored_in(graph.pack(by_tap), by_tap.shape)

    def body(at: Coordinates) -> Expr:
        terms = [
            _spread_at(x, at[:2], window.place(at[2:], tap), spread)
            * packed.at([ix.index(tap), at[1]])
            for tap in range(window.taps)
        ]
        return fn.fold(operator.add, terms)

    return graph.compute(shape, [x, packed], body)


def _as_product(
    graph: Graph, x: Tensor, weight: Tensor, window: Window, spread: Shape, shape: Shape
) -> Tensor:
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
        return _spread_at(grouped, [image, group, channel], window.place(pixel, tap), spread)

    left = Tensor.computed([groups, sizes.product([batch, *pixels]), window.taps, depth], patch)
    if weight.codes and products.can_unpack(window.taps * (depth + 4)):
        result = codes.multiply(graph, left, weight.codes)
    else:
        right = weight.reshape([groups, outputs, inputs, window.taps]).permute([0, 3, 2, 1])
        result = products.multiply(graph, left, right)
    result = result.reshape([groups, batch, *pixels, outputs])
    return result.move_axis(-1, 2).move_axis(0, 1).reshape(shape)


@lowers(aten.convolution.default, packs=1)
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
    size, spread = weight.shape[2:], (1,) * rank
    stride, padding, dilation = (per_axis(values, rank) for values in (stride, padding, dilation))
    if transposed:
        # The same as an ordinary convolution, with mirrored weights, over a spread-out input.
        stride, spread = spread, stride
        padding = [d * (k - 1) - p for d, k, p in zip(dilation, size, padding, strict=True)]
        inputs, outputs = sizes.floor_divide(weight.shape[0], groups), weight.shape[1]
        weight = weight.reshape([groups, inputs, outputs, *size]).move_axis(1, 2)
        weight = weight.reshape([shape[1], inputs, *size])
        for axis, length in enumerate(size, 2):
            weight = weight.narrow(axis, length - 1, length, -1)
    elif (
        (border := x.border)
        and border.inner.shape[:2] == x.shape[:2]
        and not any(border.starts[:2])
    ):
        x, padding = border.inner, [a + b for a, b in zip(padding, border.starts[2:], strict=True)]
    window = Window(size, tuple(stride), tuple(padding), dilation)
    window.assume_fits(graph)
    depthwise = groups == x.shape[1] == shape[1] and window.is_small and not weight.codes
    plain = (window.size, window.stride, window.dilation, spread) == ((3, 3), *[(1, 1)] * 3)
    fixed = all(isinstance(size, int) for size in (*x.shape, *shape, *window.padding))
    eligible = (
        plain and fixed and groups == 1 and x.dtype.is_floating_point and graph.is_stored(weight)
    )
    if (
        eligible
        and not weight.codes
        and (transform := winograd.transform_for(graph, x.shape[1], shape))
    ):
        result = winograd.convolve(graph, x, weight, window.padding, shape, transform)
    else:
        result = (_depthwise if depthwise else _as_product)(graph, x, weight, window, spread, shape)
    if bias is not None:
        result = graph.map(operator.add, result, bias.reshape([shape[1], *[1] * rank]), shape=shape)
    return result.reshape(graph.result.shape)


@lowers(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default, packs=1)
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
