"""Chooses the tile or the block of a matrix product, and whether to split its sums."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import torch

from vkdelegate.backend.ir.matmul_kernels import Problem
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.targets import Target

# Of split-K: at most so many parts, of at least so many terms.
_MOST_PARTS, _LEAST_TERMS = 16, 32
# Partial sums should stay in the cache, which holds so many, or so many for each invocation.
_CACHED_SUMS, _CACHED_SUMS_EACH = 375_000, 16
# A further shape takes time to compile, so it must be faster by this much.
_WORTH_A_SHADER = 1.15
# What stands for the small values of a dynamic number of rows.
_FEW_ROWS = 8
# A dispatch takes about 5 microseconds, in which each invocation makes so many multiply-adds.
DISPATCH_TERMS = 1000

_Shape = TypeVar("_Shape", Tile, Block)


def _part_counts(problem: Problem, unit: int, target: Target) -> Iterator[int]:
    yield 1
    # A short sum of sparse activations may be so small that float16 cannot vouch for it.
    least = _LEAST_TERMS * (4 if problem.types.operand is torch.float16 else 1)
    depth = problem.terms // problem.taps
    cached = max(_CACHED_SUMS, _CACHED_SUMS_EACH * target.capabilities.width)
    most = min(_MOST_PARTS, cached // max(problem.count(1, 1), 1))
    for parts in range(2, min(most, problem.terms // least * (not problem.whole)) + 1):
        along = problem.split(parts)[1]
        if depth % (along * unit) == 0 or (parts in (4, 16) and depth >= along * _LEAST_TERMS):
            yield parts


def _invocations(problem: Problem, tile: Tile, lanes: int, across: int) -> int:
    slabs = problem.count(max(problem.rows, 1), tile.columns)
    return (
        math.ceil(problem.rows / (tile.rows * lanes)) * lanes * math.ceil(slabs / across) * across
    )


def workgroup_of(problem: Problem, tile: Tile, target: Target) -> tuple[int, int]:
    """Its invocations along the rows, and along the panels. A narrow product gets a tall one."""
    best = lanes, across = target.tuning.tiled.lanes, target.tuning.tiled.panels
    while across % 2 == 0:
        lanes, across = lanes * 2, across // 2
        if _WORTH_A_SHADER * _invocations(problem, tile, lanes, across) < _invocations(
            problem, tile, *best
        ):
            best = lanes, across
    return best


def slices_of(problem: Problem, tile: Tile, target: Target) -> int:
    """How many invocations of a workgroup share out one tile's sums, where a template can do so."""
    count, slices = _invocations(problem, tile, *workgroup_of(problem, tile, target)), 1
    most = min(target.tuning.tiled.integer_slices, problem.terms // (4 * _LEAST_TERMS))
    while 2 * slices <= most and count * slices < target.capabilities.width:
        slices *= 2
    return slices


def tile_time(problem: Problem, tile: Tile, parts: int, target: Target) -> float:
    """In multiply-adds at speed 1, with those beyond the edges and those of idle lanes."""
    able, in_parts = target.capabilities, replace(problem, batches=problem.batches * parts)
    slices = slices_of(problem, tile, target) if problem.types.operand is torch.int8 else 1
    busy = _invocations(in_parts, tile, *workgroup_of(in_parts, tile, target))
    busy = max(busy, able.width // slices)
    work = busy * tile.rows * tile.columns / tile.speed * max(problem.terms / parts, 1)
    summing = DISPATCH_TERMS * able.width + 4 * able.byte_cost * in_parts.count(1, 1)
    return work + summing * (parts > 1)


def best_tile(problem: Problem, tiles: Sequence[Tile], target: Target) -> tuple[Tile, int]:
    """The tile that is done soonest, and into how many parts the sums are split so that the whole
    device has work. The parts suit a middling number of rows, and on a GPU the tile a large one."""
    counts = list(_part_counts(problem, 8, target)) if target.capabilities.width else [1]
    choices = ((t, n) for t in tiles for n in counts)
    tile, parts = min(choices, key=lambda choice: tile_time(problem, choice[0], choice[1], target))
    if target.capabilities.width:
        tile = min(tiles, key=lambda each: tile_time(problem.tall, each, parts, target))
    return tile, parts


def block_time(problem: Problem, block: Block, parts: int, target: Target) -> float:
    """In the unit of `Latencies`. A small product is bound by the latency of its passes."""
    latencies, units = target.tuning.blocked.latencies, target.capabilities.units
    passes = math.ceil(problem.terms / parts / block.depth)
    turns = math.ceil(problem.count(block.rows, block.columns) * parts / units)
    work = turns * block.rows * block.columns * block.depth / block.tile.speed
    summing = latencies.dispatch + latencies.partial_sum * parts * problem.count(1, 1)
    return (passes + 1) * (work + latencies.shared_pass) + summing * (parts > 1)


def best_block(problem: Problem, blocks: Sequence[Block], target: Target) -> tuple[Block, int]:
    """The same for blocks. The parts suit a middling number of rows, and the block a large one."""
    choices = ((b, n) for b in blocks for n in _part_counts(problem, b.depth, target))
    parts = min(choices, key=lambda choice: block_time(problem, choice[0], choice[1], target))[1]
    return min(blocks, key=lambda block: block_time(problem.tall, block, parts, target)), parts


def by_rows(
    problem: Problem,
    largest: _Shape,
    others: Sequence[_Shape],
    time: Callable[[Problem, _Shape], float],
) -> list[tuple[float, _Shape]]:
    """For a dynamic number of rows: the shapes that are worth a shader beside the one for many,
    each with the most rows that it is to serve."""
    chosen: list[tuple[float, _Shape]] = [(math.inf, largest)]
    limit = problem.tall.rows
    for rows in (problem.rows, max(_FEW_ROWS, problem.least_rows)):
        if rows >= limit:
            continue
        usual, above = replace(problem, rows=int(rows)), chosen[0][1]
        best = min(others, key=functools.partial(time, usual))
        if time(usual, above) > _WORTH_A_SHADER * time(usual, best):
            more = replace(usual, rows=2 * usual.rows)
            while more.rows < limit and time(more, best) < time(more, above):
                more = replace(more, rows=2 * more.rows)
            chosen.insert(0, (limit := more.rows // 2, best))
    return chosen
