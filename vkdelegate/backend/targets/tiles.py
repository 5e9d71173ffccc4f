"""The shapes in which a matrix product is cut up, and how one is chosen."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

# So many fill any device.
_MOST_ROWS_PLANNED = 4096


@dataclass(frozen=True)
class Tile:
    """The sums that one invocation of a matrix product keeps, and their relative speed."""

    rows: int
    columns: int
    speed: float = 1.0

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns}"


@dataclass(frozen=True)
class Block:
    """The sums that one workgroup keeps, as a `tile` per invocation, whose speed is the block's.

    The operands pass through shared memory, `depth` terms of the sums at a time.
    """

    rows: int
    columns: int
    depth: int
    tile: Tile

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns} x {self.depth} in tiles of {self.tile}"

    @property
    def invocations(self) -> int:
        return self.rows * self.columns // (self.tile.rows * self.tile.columns)

    @property
    def shared_bytes(self) -> int:
        """Both operands, twice."""
        return 2 * 4 * self.depth * (self.rows + self.columns)

    @property
    def is_sound(self) -> bool:
        tile = self.tile
        return (
            min(self.rows, self.columns, self.depth, tile.rows, tile.columns, tile.speed) > 0
            and not (self.rows % tile.rows or self.columns % tile.columns or tile.columns % 4)
            and not (self.depth % 4 or self.invocations % (self.depth // 4))
        )


@dataclass(frozen=True)
class MatrixBlock(Block):
    """A block with a `tile` per subgroup, in cooperative matrices of `side` cubed."""

    side: int = 16
    subgroup: int = 32

    @property
    def invocations(self) -> int:
        return super().invocations * self.subgroup

    @property
    def shared_bytes(self) -> int:
        """Both operands twice, with padded lines; a matrix per subgroup; and the rows' peaks."""
        operands = self.rows * (self.depth + 8) + self.depth * (self.columns + 8)
        return 4 * (operands + super().invocations * self.side**2 + self.rows + 1)

    @property
    def is_sound(self) -> bool:
        if min(self.side, self.subgroup) < 1 or self.side % 8 or not super().is_sound:
            return False
        whole = not any(n % self.side for n in (self.tile.rows, self.tile.columns, self.depth))
        fetches = (self.depth // 4 * n for n in (self.rows, self.columns))
        return whole and not any(vectors % self.invocations for vectors in fetches)


@dataclass(frozen=True)
class Problem:
    batches: int
    rows: int
    terms: int
    columns: int
    whole: bool = False  # whether its sums must not be cut into parts
    most_rows: float = 0  # where their number is dynamic, and `rows` a middling one

    @property
    def tall(self) -> "Problem":
        """The same at its large sizes."""
        return replace(self, rows=max(self.rows, int(min(self.most_rows, _MOST_ROWS_PLANNED))))

    def count(self, rows: int, columns: int) -> int:
        """How many pieces of a size cover the result."""
        return self.batches * math.ceil(self.rows / rows) * math.ceil(self.columns / columns)


# Of the sums of one product: at most so many parts, of at least so many terms.
_MOST_PARTS, _LEAST_TERMS = 16, 32


def _part_counts(problem: Problem, unit: int) -> Iterator[int]:
    yield 1
    for parts in range(
        2, min(_MOST_PARTS, problem.terms // _LEAST_TERMS * (not problem.whole)) + 1
    ):
        if problem.terms % (parts * unit) == 0 or parts in (4, 16):
            yield parts


def best_tile(problem: Problem, tiles: Sequence[Tile], lanes: int, width: int) -> tuple[Tile, int]:
    """The tile that is done soonest, counting what it computes beyond the edges; and into how many
    parts the sums are cut so that `width` invocations have work."""

    def count(tile: Tile) -> int:
        return problem.count(tile.rows * lanes, tile.columns) * lanes

    tile = min(tiles, key=lambda tile: count(tile) * tile.rows * tile.columns / tile.speed)
    return tile, max(n for n in _part_counts(problem, 4) if n == 1 or n * count(tile) <= width)


# In the time that one multiprocessor takes for a multiply-add at speed 1. Fitted on an H100.
_LATENCY = 100_000  # of one pass through shared memory
_DISPATCH = 300_000
_PARTIAL_SUM = 0.5  # written and read again
_INVOCATIONS_PER_UNIT = 512  # what keeps a multiprocessor busy
# A second block for other sizes takes time to compile, so it must be faster by this much.
_WORTH_A_SHADER = 1.15


def units_of(width: int) -> int:
    return max(width // _INVOCATIONS_PER_UNIT, 1)


def _time(problem: Problem, block: Block, parts: int, width: int) -> float:
    """A small product is bound by the latency of its passes."""
    passes = math.ceil(problem.terms / parts / block.depth)
    turns = math.ceil(problem.count(block.rows, block.columns) * parts / units_of(width))
    work = turns * block.rows * block.columns * block.depth / block.tile.speed
    summing = _DISPATCH + _PARTIAL_SUM * parts * problem.count(1, 1)
    return (passes + 1) * (work + _LATENCY) + summing * (parts > 1)


def best_block(problem: Problem, blocks: Sequence[Block], width: int) -> tuple[Block, int]:
    """The same for blocks. The parts suit a middling number of rows, and the block a large one."""
    choices = ((b, n) for b in blocks for n in _part_counts(problem, b.depth))
    parts = min(choices, key=lambda choice: _time(problem, choice[0], choice[1], width))[1]
    return min(blocks, key=lambda block: _time(problem.tall, block, parts, width)), parts


def blocks_by_rows(
    problem: Problem, largest: Block, blocks: Sequence[Block], width: int
) -> list[tuple[float, Block]]:
    """The blocks that read the panels of `largest`, each with the most rows that it is to serve."""

    def time(block: Block, rows: int) -> float:
        return _time(replace(problem, rows=rows), block, 1, width)

    fitting = [block for block in blocks if largest.columns % block.columns == 0]
    rows = problem.rows
    usual = min(fitting, key=lambda block: time(block, rows))
    if rows == problem.tall.rows or time(largest, rows) <= _WORTH_A_SHADER * time(usual, rows):
        return [(math.inf, largest)]
    while 2 * rows < problem.tall.rows and time(usual, 2 * rows) < time(largest, 2 * rows):
        rows *= 2
    return [(rows, usual), (math.inf, largest)]
