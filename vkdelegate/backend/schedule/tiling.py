"""Chooses the tile or the block of a matrix product, and whether to split its sums."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vkdelegate.backend.ir.matmul_kernels import Problem
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.targets import Target

# Of split-K: at most so many parts, of at least so many terms.
_MOST_PARTS, _LEAST_TERMS = 16, 32
# A second block for other sizes takes time to compile, so it must be faster by this much.
_WORTH_A_SHADER = 1.15


def _part_counts(problem: Problem, unit: int) -> Iterator[int]:
    yield 1
    most = min(_MOST_PARTS, problem.terms // _LEAST_TERMS * (not problem.whole))
    for parts in range(2, most + 1):
        if problem.terms % (parts * unit) == 0 or parts in (4, 16):
            yield parts


def _invocations(problem: Problem, tile: Tile, target: Target) -> int:
    lanes = target.tuning.tiled.lanes
    return problem.count(tile.rows * lanes, tile.columns) * lanes


def tile_time(problem: Problem, tile: Tile, target: Target) -> float:
    """In multiply-adds at speed 1, with those beyond the edges."""
    accumulators = _invocations(problem, tile, target) * tile.rows * tile.columns
    return accumulators / tile.speed * max(problem.terms, 1)


def best_tile(problem: Problem, target: Target) -> tuple[Tile, int]:
    """The tile that is done soonest, and into how many parts the sums are split so that the whole
    device has work."""
    tile = min(target.tuning.tiled.tiles, key=lambda tile: tile_time(problem, tile, target))
    most = max(target.capabilities.width / max(_invocations(problem, tile, target), 1), 1)
    return tile, max(n for n in _part_counts(problem, 4) if n <= most)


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
    choices = ((b, n) for b in blocks for n in _part_counts(problem, b.depth))
    parts = min(choices, key=lambda choice: block_time(problem, choice[0], choice[1], target))[1]
    return min(blocks, key=lambda block: block_time(problem.tall, block, parts, target)), parts


def blocks_by_rows(
    problem: Problem, largest: Block, blocks: Sequence[Block], target: Target
) -> list[tuple[float, Block]]:
    """The blocks that read the panels of `largest`, each with the most rows that it is to serve."""

    def time(block: Block, rows: int) -> float:
        return block_time(replace(problem, rows=rows), block, 1, target)

    fitting = [block for block in blocks if largest.columns % block.columns == 0]
    rows = problem.rows
    usual = min(fitting, key=lambda block: time(block, rows))
    if rows == problem.tall.rows or time(largest, rows) <= _WORTH_A_SHADER * time(usual, rows):
        return [(math.inf, largest)]
    while 2 * rows < problem.tall.rows and time(usual, 2 * rows) < time(largest, 2 * rows):
        rows *= 2
    return [(rows, usual), (math.inf, largest)]
