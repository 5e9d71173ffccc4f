"""The shapes in which a matrix product is cut up."""

from dataclasses import dataclass

from vkdelegate.moved import forward_names

forward_names(__name__)


@dataclass(frozen=True)
class Tile:
    """The accumulators of one invocation of a matrix product, and their relative speed."""

    rows: int
    columns: int
    speed: float = 1.0

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns}"


@dataclass(frozen=True)
class Block:
    """One workgroup's accumulators, as a `tile` per invocation, whose speed is the block's.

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
        """Both operands twice, with padded lines; and a matrix per subgroup."""
        operands = self.rows * (self.depth + 8) + self.depth * (self.columns + 8)
        return 4 * (operands + super().invocations * self.side**2)

    @property
    def is_sound(self) -> bool:
        if min(self.side, self.subgroup) < 1 or self.side % 8 or not super().is_sound:
            return False
        whole = not any(n % self.side for n in (self.tile.rows, self.tile.columns, self.depth))
        fetches = (self.depth // 4 * n for n in (self.rows, self.columns))
        return whole and not any(vectors % self.invocations for vectors in fetches)
