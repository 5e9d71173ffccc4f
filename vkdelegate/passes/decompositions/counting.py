"""Operators that count: those whose result has a size that depends on data, and histograms."""

import math
from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor

from vkdelegate.edge.primitives import UNLESS
from vkdelegate.passes.decompositions.tables import decomposes, sized_by_data

Sized = Generator[Tensor, Any, Any]


def _count(x: Tensor) -> Tensor:
    return x.bool().sum(dtype=torch.int32)


def positions_of(mask: Tensor, size: Any) -> Tensor:
    """In the flat mask."""
    return torch.nonzero_static(mask.flatten(), size=size, fill_value=0)[:, 0]


@sized_by_data(".nonzero .argwhere")
def nonzero(x: Tensor) -> Sized:
    size = yield _count(x)
    return torch.nonzero_static(x, size=size, fill_value=0)


@sized_by_data(".nonzero_numpy .where.default")
def nonzero_by_axis(x: Tensor) -> Sized:
    return (yield from nonzero(torch.atleast_1d(x))).unbind(1)


@sized_by_data(".masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Sized:
    x, mask = torch.broadcast_tensors(x, mask)
    size = yield _count(mask)
    return x.flatten().index_select(0, positions_of(mask, size))


@sized_by_data(".index.Tensor")
def under_a_mask(x: Tensor, indices: list[Any]) -> Sized:
    masks = [n for n, each in enumerate(indices) if each is not None and each.dtype.itemsize == 1]
    if len(masks) != 1:
        return NotImplemented
    (at,) = masks
    positions = yield from nonzero_by_axis(indices[at])
    return torch.ops.aten.index(x, [*indices[:at], *positions, *indices[at + 1 :]])


@sized_by_data(".slice.Tensor")
def sliced(x: Tensor, axis: int, start: Any, end: Any, step: Any) -> Sized:
    """Where PyTorch cannot tell whether the ends lie inside, as in `kept[:100]`."""
    length = x.shape[axis]

    def place(given: Any, usual: Any) -> Tensor:
        number = torch.full([], usual if given is None else given, dtype=torch.int64)
        return torch.where(number < 0, number + length, number).clamp(0, length)

    first = place(start, 0)
    size = yield ((place(end, length) - first).clamp(min=0) + step - 1) // step
    return x.index_select(axis, first + torch.arange(size) * step)


@sized_by_data(".repeat_interleave.Tensor")
def repeated_positions(repeats: Tensor, *_: Any) -> Sized:
    ends = UNLESS(repeats, repeats < 0, "BadCount").cumsum(0, dtype=torch.int32)
    size = yield repeats.clamp(min=0).sum()
    steps = torch.arange(size, dtype=torch.int32)
    return torch.searchsorted(ends, steps, right=True).to(repeats.dtype)


@sized_by_data(".repeat_interleave.self_Tensor")
def repeat_interleave(x: Tensor, repeats: Tensor, axis: int | None, *_: Any) -> Sized:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    return x.index_select(axis, (yield from repeated_positions(repeats.expand(x.shape[axis]))))


def _tally(places: Tensor, weights: Tensor | None, count: Any, dtype: torch.dtype) -> Tensor:
    """Counts are added as integers, since float32 stops at 2^24."""
    amounts = torch.ones_like(places, dtype=torch.int32) if weights is None else weights.flatten()
    return amounts.new_zeros(count).index_add(0, places, amounts).to(dtype)


@sized_by_data(".bincount")
def bincount(x: Tensor, weights: Tensor | None, least: Any) -> Sized:
    x = UNLESS(x, x < 0, "BadCount").long()
    size = yield torch.cat([x + 1, x.new_full([1], least)]).amax()
    return _tally(x, weights, size, torch.int64 if weights is None else weights.dtype)


@sized_by_data(".one_hot")
def one_hot(x: Tensor, _: int) -> Sized:
    size = yield UNLESS(x, x < 0, "IndexOutOfRange").amax() + 1
    return (x[..., None] == torch.arange(size)).long()


def _runs(x: Tensor, axis: int) -> Sized:
    """The first slice of each run of equal ones along an axis, each slice's run, and their
    lengths."""
    steps = torch.arange(x.shape[axis])
    differs = x != x.index_select(axis, (steps - 1).clamp(min=0))
    others = [other for other in range(x.dim()) if other != axis % x.dim()]
    is_first = (differs.any(others) if others else differs) | (steps == 0)
    size = yield _count(is_first)
    starts = torch.nonzero_static(is_first, size=size + 1, fill_value=-1)[:, 0]
    starts = torch.where(starts < 0, x.shape[axis], starts)
    first, last = starts.narrow(0, 0, size), starts.narrow(0, 1, size)
    return x.index_select(axis, first), is_first.cumsum(0) - 1, last - first


def _in_sorted_order(x: Tensor, axis: int, order: Tensor) -> Sized:
    values, runs, counts = yield from _runs(x.index_select(axis, order), axis)
    return values, runs.scatter(0, order, runs), counts


@sized_by_data(".unique_consecutive")
def unique_consecutive(x: Tensor, _inverse: bool, _counts: bool, axis: int | None) -> Sized:
    values, runs, counts = yield from _runs(x.flatten() if axis is None else x, axis or 0)
    return values, runs.view(x.shape) if axis is None else runs, counts


@sized_by_data("._unique2")
def unique(x: Tensor, *_: bool) -> Sized:
    values, runs, counts = yield from _in_sorted_order(
        x.flatten(), 0, x.flatten().argsort(stable=True)
    )
    return values, runs.view(x.shape), counts


@sized_by_data(".unique_dim")
def unique_along(x: Tensor, axis: int, *_: bool) -> Sized:
    """Pairs of columns become one, by their ranks, until a single sort orders the slices."""
    count, keys = x.shape[axis], x.movedim(axis, -1)
    width = math.prod(keys.shape[:-1])
    if not isinstance(width, int) or width == 0:
        return NotImplemented
    keys = keys.reshape(width, count)
    keys = keys.int() if keys.dtype is torch.bool else keys
    while keys.shape[0] > 1:
        ranks = torch.searchsorted(keys.sort(1).values, keys)
        ranks = torch.cat([ranks, ranks[: ranks.shape[0] % 2]])
        keys = ranks[::2] * count + ranks[1::2]
    return (yield from _in_sorted_order(x, axis, keys[0].argsort(stable=True)))


def _ends(x: Tensor, given: Any, margin: float) -> tuple[Tensor, Tensor]:
    """Of a histogram's range, for each column."""
    if given is not None:
        low, high = (torch.stack([x.new_full([], end) for end in given[n::2]]) for n in range(2))
    elif x.shape[0] == 0:
        low, high = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
    else:
        low, high = x.amin(0), x.amax(0)
        low = UNLESS(low, ~(low.isfinite() & high.isfinite()), "BadRange")
    return torch.where(low == high, low - margin, low), torch.where(
        low == high, high + margin, high
    )


@decomposes(".histc")
def histc(x: Tensor, bins: int, least: float, most: float) -> Tensor:
    x = x.reshape(-1, 1)
    low, high = _ends(x, None if least == most else (least, most), 1)
    places = ((x - low) * bins / (high - low)).int().clamp(0, bins - 1)
    places = torch.where((x >= low) & (x <= high), places, bins)
    return _tally(places.flatten(), None, bins + 1, x.dtype)[:bins]


@decomposes("._histogramdd_from_bin_tensors")
def between_edges(x: Tensor, edges: list[Tensor], weights: Tensor | None, density: bool) -> Tensor:
    x, shape = x.reshape(-1, len(edges)), [each.shape[0] - 1 for each in edges]
    places, is_inside, volumes = torch.tensor(0), torch.tensor(True), x.new_ones([])
    for column, own, count in zip(x.unbind(1), edges, shape, strict=True):
        places = places * count + (torch.bucketize(column, own, right=True) - 1).clamp(0, count - 1)
        is_inside = is_inside & (column >= own[0]) & (column <= own[-1])
        volumes = volumes[..., None] * own.diff()
    total = math.prod(shape)
    counts = _tally(torch.where(is_inside, places, total), weights, total + 1, x.dtype)[:total]
    return (counts / counts.sum()).view(shape) / volumes if density else counts.view(shape)


@decomposes("._histogramdd_bin_edges")
def even_edges(x: Tensor, bins: list[int], ends: Any, *_: Any) -> list[Tensor]:
    pairs = zip(*_ends(x.reshape(-1, len(bins)), ends, 0.5), bins, strict=True)
    return [torch.linspace(low, high, count + 1) for low, high, count in pairs]


@decomposes("._histogramdd_from_bin_cts")
def in_even_bins(x: Tensor, bins: list[int], ends: Any, *rest: Any) -> Tensor:
    return between_edges(x, even_edges(x, bins, ends), *rest)


@decomposes(".histogram.bins_tensor")
def histogram(x: Tensor, edges: Tensor, weights: Tensor | None, density: bool) -> Any:
    return between_edges(x, [edges], weights, density), edges.clone()


@decomposes(".histogram.bin_ct")
def even_histogram(x: Tensor, bins: int, ends: Any, *rest: Any) -> Any:
    return histogram(x, even_edges(x, [bins], ends)[0], *rest)


decomposes("._is_all_true")(torch.all)
decomposes("._is_any_true")(torch.any)
