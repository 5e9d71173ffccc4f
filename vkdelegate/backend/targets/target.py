"""What describes a family of devices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from vkdelegate.backend.targets.tiles import (
    Block,
    MatrixBlock,
    Problem,
    Tile,
    best_block,
    best_tile,
    blocks_by_rows,
    units_of,
)
from vkdelegate.errors import ExportError

# The largest range that every device can bind as one storage buffer.
WINDOW_BYTES = 128 << 20
# lavapipe 22 silently ends an invocation's loops after 65,535 iterations in all.
MOST_ITERATIONS = 60_000
# What the kernels of `Target.blocked_attention` may ask of a device.
ATTENTION_SHARED_BYTES, _ATTENTION_INVOCATIONS = 32 << 10, 256
_DEEPEST_HEAD = 128
ANY = (1 << 63) - 1

# A device property by Vulkan's name, with its least and greatest value.
Conditions = Mapping[str, tuple[int, int]]


@dataclass(frozen=True)
class Target:
    """What a family of devices needs and likes. The defaults ask only for Vulkan 1.1."""

    name: str
    # The runtime takes the first target that fits the device and suits it.
    suits: Conditions = field(default_factory=dict)
    # Beyond what the fields below imply.
    requires: Conditions = field(default_factory=dict)

    tiles: tuple[Tile, ...] = (Tile(4, 8), Tile(2, 8, 0.7), Tile(1, 8, 0.4))
    # A matrix product's workgroup: invocations along the rows, and along the columns.
    lanes: int = 8
    panels: int = 8
    # How invocations get the weights that they have in common: each by its "own" load, through one
    # device "address", or a part each, passed round by "quad" broadcasts or subgroup "shuffle"s.
    weights: Literal["own", "address", "quad", "shuffle"] = "own"
    # Whether sums use fma(), or a * b + c.
    fma: bool = False
    # Invocations per workgroup in all other kernels.
    workgroup: int = 64
    # float32 operands of up to this size are read as texel buffers.
    texel_bytes: int = 0
    # The most buffers that one shader binds.
    max_operands: int = 4
    # Asks the driver to keep NaN, infinities and signed zeros.
    preserves_specials: bool = False
    # The most bytes of one binding. A larger tensor takes a repeated dispatch.
    window_bytes: int = WINDOW_BYTES
    # Whether the driver rounds quotients correctly, which Vulkan does not ask of it.
    divides_exactly: bool = False
    # Where there are any, matrix products use these in place of tiles.
    blocks: tuple[Block, ...] = ()
    # How many invocations keep the device busy. Long sums are cut into parts to get so many.
    width: int = 0
    # The most invocations that share a row of a reduction; a power of two.
    team: int = 1
    # Whether attention is one kernel even where its scores would take little memory; and that
    # kernel's queries per workgroup and keys per turn.
    fuses_attention: bool = False
    queries_at_once: int = 32
    keys_at_once: int = 4
    # Whether the weights that precision="fp16" has rounded stay in 16 bits, or are widened at load.
    packs_halves: bool = True
    # How large a pointwise shader may grow, in terms, to compute several groups that share loads.
    spread_terms: int = 0
    # What Winograd's transforms cost per value that they give or take, in multiply-adds of a matrix
    # product. None rules the method out.
    winograd_cost: float | None = None
    # A kernel of more operations is cut into several dispatches, since Windows resets a device
    # after 2 s in one submission. 0 is for no limit.
    most_operations: int = 20_000_000_000
    # Whether a team joins its totals by shuffles, where a subgroup holds it.
    shuffles: bool = False
    # Where there are any, products with 16-bit weights use these in place of blocks.
    matrices: tuple[MatrixBlock, ...] = ()
    # In a product with one row, or with quantized weights, so many invocations lie side by side.
    # With one row, each has `vector_columns`, and `slices` of them share out a sum. With more, each
    # has a `strip`, unless there are blocks.
    strip_lanes: int = 16
    vector_columns: int = 4
    slices: int = 4
    strip: Tile = field(default=Tile(4, 4))
    # Whether branches that are never taken make the compiler finish a few sums at a time, and
    # attention has no loop inside its turns. This is for a CPU, which has few registers.
    fences: bool = False
    # Whether a workgroup shares the work of fused attention, through shared memory. Without this,
    # each invocation takes a query of its own.
    blocked_attention: bool = False

    def __post_init__(self) -> None:
        if self.weights not in ("own", "address", "quad", "shuffle"):
            self._refuse(f"weights is {self.weights!r}; use own, address, quad or shuffle")
        unit = max(self.sharers, 4)
        if not self.tiles or any(
            t.speed <= 0 or t.rows < 1 or t.columns < 1 or t.columns % unit for t in self.tiles
        ):
            self._refuse(f"it needs tiles, each with a speed and a multiple of {unit} columns")
        if self.weights != "own" and (self.panels != 1 or self.lanes % self.sharers):
            self._refuse("invocations that share weights need panels=1 and whole groups of lanes")
        if not 4 <= self.max_operands <= 12:
            self._refuse("max_operands must be from 4 to 12")
        if not all(block.is_sound for block in (*self.blocks, *self.matrices)):
            self._refuse("a block's tiles must cover it, and its invocations share out its depth")
        if self.matrices and not (self.blocks and self.packs_halves and self.preserves_specials):
            self._refuse("matrices need blocks, packs_halves and preserves_specials too")
        sides = self.strip_lanes, self.slices, self.vector_columns, self.strip.columns
        if min(*sides, self.strip.rows - 1) < 1 or any(n % 4 for n in sides[2:]):
            self._refuse("strips need lanes, slices, 2 rows or more, and columns in fours")
        if self.team < 1 or self.team & (self.team - 1):
            self._refuse("team must be a power of two")
        if min(self.queries_at_once, self.keys_at_once) < 1 or self.width < 0:
            self._refuse(
                "queries_at_once and keys_at_once must be at least 1, and width at least 0"
            )
        if self.window_bytes < 1024 or self.window_bytes % 256:
            self._refuse("window_bytes must be a multiple of 256, and at least 1024")
        if min(self.lanes, self.panels, self.workgroup) < 1 or max(self.lanes, self.panels) > 128:
            self._refuse("lanes and panels must be from 1 to 128, and workgroup at least 1")

    def _refuse(self, fault: str) -> None:
        raise ExportError(f"the target '{self.name}' is invalid: {fault}")

    @property
    def sharers(self) -> int:
        """How many invocations divide the loading of weights among themselves."""
        return {"quad": 4, "shuffle": self.lanes}.get(self.weights, 1)

    @property
    def units(self) -> int:
        """How many multiprocessors `width` stands for."""
        return units_of(self.width)

    def attends_in_blocks(self, depth: object) -> bool:
        return self.blocked_attention and isinstance(depth, int) and 0 < depth <= _DEEPEST_HEAD

    @property
    def needs(self) -> Conditions:
        groups = [self.workgroup, self.lanes * self.panels, self.team, self.queries_at_once]
        groups.append(self.strip_lanes * self.slices)
        blocks = [*self.blocks, *self.matrices]
        groups += [block.invocations for block in blocks]
        shared = [block.shared_bytes for block in blocks]
        if self.blocked_attention:
            groups.append(_ATTENTION_INVOCATIONS)
            shared.append(ATTENTION_SHARED_BYTES)
        needs = {
            "maxComputeWorkGroupInvocations": (max(groups), ANY),
            "maxPerStageDescriptorStorageBuffers": (self.max_operands, ANY),
            "maxStorageBufferRange": (self.window_bytes, ANY),
            "maxTexelBufferElements": (self.texel_bytes // 16, ANY),
        }
        if shared:
            needs["maxComputeSharedMemorySize"] = (max(shared), ANY)
        for each in self.matrices:
            needs[f"cooperativeMatrix{each.side}x{each.side}x{each.side}"] = (1, 1)
            needs["subgroupSize"] = (each.subgroup, each.subgroup)
        if self.shuffles:
            needs["subgroupShuffle"] = (1, 1)
        if self.weights == "address":
            needs["bufferDeviceAddress"] = (1, 1)
        elif self.weights == "quad":
            needs |= {"subgroupQuad": (1, 1), "subgroupSize": (4, ANY)}
        elif self.weights == "shuffle":
            needs |= {"subgroupShuffle": (1, 1), "subgroupSize": (self.lanes, self.lanes)}
        if self.preserves_specials:
            needs["shaderSignedZeroInfNanPreserveFloat32"] = (1, 1)
        return {**needs, **self.requires}

    def tile_for(self, rows: int, columns: int) -> Tile:
        """The tile that is done soonest, counting what it computes beyond the edges."""
        return best_tile(Problem(1, rows, 0, columns), self.tiles, self.lanes, self.width)[0]

    def time_of(self, problem: Problem) -> float:
        """In multiply-adds at the speed of the best tile."""
        tile = self.tile_for(problem.rows, problem.columns)
        sums = (
            problem.count(tile.rows * self.lanes, tile.columns)
            * tile.rows
            * self.lanes
            * tile.columns
        )
        return sums * problem.terms * max(each.speed for each in self.tiles) / tile.speed

    def plan_product(self, problem: Problem, halves: bool = False) -> tuple[Tile | Block, int]:
        """How to cut up the result, and into how many parts to cut each sum. `halves` says that the
        right operand has 16 bits."""
        if self.matrices and halves:
            return best_block(problem, self.matrices, self.width)
        if self.blocks:
            return best_block(problem, self.blocks, self.width)
        return best_tile(problem, self.tiles, self.lanes, self.width)

    def blocks_by_rows(self, problem: Problem, planned: Block) -> list[tuple[float, Block]]:
        """For a dynamic number of rows: blocks of the planned one's kind, each up to so many."""
        alike = self.matrices if isinstance(planned, MatrixBlock) else self.blocks
        return blocks_by_rows(problem, planned, alike, self.width)

    def plan_codes(self, problem: Problem, halves: bool = False) -> Tile | Block:
        """The same for quantized weights. Of a tile, only the columns count: a panel's."""
        if self.blocks:
            return self.plan_product(replace(problem, whole=True), halves)[0]
        least = math.lcm(self.vector_columns, self.strip.columns)
        # As wide as a workgroup, unless that pads too much.
        return Tile(1, math.lcm(least, math.gcd(self.strip_lanes * least, 64)))
