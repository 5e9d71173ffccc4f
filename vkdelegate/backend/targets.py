"""Device families, as data. docs/targets.md gives the measurements behind these values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from vkdelegate.backend.tiles import Block, Problem, Tile, best_block, best_tile
from vkdelegate.errors import ExportError

# The largest range that every device can bind as one storage buffer.
WINDOW_BYTES = 128 << 20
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

    def __post_init__(self) -> None:
        if self.weights not in ("own", "address", "quad", "shuffle"):
            self._refuse(f"weights is {self.weights!r}; use own, address, quad or shuffle")
        unit = max(self.sharers, 4)
        if not self.tiles or any(
            t.rows < 1 or t.columns < 1 or t.columns % unit for t in self.tiles
        ):
            self._refuse(f"it needs tiles, each with a multiple of {unit} columns")
        if self.weights != "own" and (self.panels != 1 or self.lanes % self.sharers):
            self._refuse("invocations that share weights need panels=1 and whole groups of lanes")
        if not 4 <= self.max_operands <= 12:
            self._refuse("max_operands must be from 4 to 12")
        if not all(block.is_sound for block in self.blocks):
            self._refuse("a block's tiles must cover it, and its invocations share out its depth")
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
    def needs(self) -> Conditions:
        groups = [self.workgroup, self.lanes * self.panels, self.team, self.queries_at_once]
        groups += [block.invocations for block in self.blocks]
        needs = {
            "maxComputeWorkGroupInvocations": (max(groups), ANY),
            "maxPerStageDescriptorStorageBuffers": (self.max_operands, ANY),
            "maxStorageBufferRange": (self.window_bytes, ANY),
            "maxTexelBufferElements": (self.texel_bytes // 16, ANY),
        }
        if self.blocks:
            needs["maxComputeSharedMemorySize"] = (max(b.shared_bytes for b in self.blocks), ANY)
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

    def plan_product(self, problem: Problem) -> tuple[Tile | Block, int]:
        """How to cut up the result, and into how many parts to cut each sum."""
        if self.blocks:
            return best_block(problem, self.blocks, self.width)
        return best_tile(problem, self.tiles, self.lanes, self.width)


_LAVAPIPE, _SWIFTSHADER = 13, 10  # VkDriverId
_INTEGRATED, _DISCRETE = 1, 2  # VkPhysicalDeviceType
_MESA_26 = 26 << 22

PORTABLE = Target("portable")

BUILT_IN = (
    # Turns a load through a device address that a whole workgroup shares into one broadcast.
    Target(
        "lavapipe26",
        suits={"driverID": (_LAVAPIPE, _LAVAPIPE), "driverVersion": (_MESA_26, ANY)},
        tiles=(Tile(1, 64, 40), Tile(1, 32, 34), Tile(1, 16, 25), Tile(1, 8, 17)),
        panels=1,
        weights="address",
        texel_bytes=WINDOW_BYTES,
        max_operands=8,
        preserves_specials=True,
        divides_exactly=True,
    ),
    # Loops over the lanes for a storage load, but fetches texels for all of them at once.
    Target(
        "lavapipe22",
        suits={"driverID": (_LAVAPIPE, _LAVAPIPE)},
        tiles=(Tile(4, 16, 25), Tile(7, 16, 24), Tile(2, 32, 22), Tile(4, 8, 21), Tile(1, 32, 15)),
        panels=1,
        weights="shuffle",
        texel_bytes=WINDOW_BYTES,
        max_operands=8,
        preserves_specials=True,
        divides_exactly=True,
    ),
    Target(
        "swiftshader",
        suits={"driverID": (_SWIFTSHADER, _SWIFTSHADER)},
        tiles=(Tile(8, 32, 54), Tile(7, 32, 52), Tile(4, 32, 47), Tile(4, 8, 39), Tile(1, 32, 25)),
        lanes=4,
        panels=1,
        weights="quad",
        fma=True,
        texel_bytes=1 << 20,
        max_operands=8,
        preserves_specials=True,
        divides_exactly=True,
    ),
    Target(
        "desktop",
        suits={"deviceType": (_DISCRETE, _DISCRETE)},
        blocks=(
            Block(128, 64, 16, Tile(8, 8, 1.0)),
            Block(64, 64, 16, Tile(4, 4, 0.7)),
            Block(32, 64, 32, Tile(4, 4, 0.6)),
            Block(32, 32, 32, Tile(2, 4, 0.45)),
            Block(16, 32, 32, Tile(1, 4, 0.25)),
        ),
        workgroup=128,
        max_operands=8,
        preserves_specials=True,
        width=132 * 512,
        team=32,
        fuses_attention=True,
    ),
    # Mali has no fast shared memory, so operands go from the cache straight into registers.
    Target(
        "mobile",
        suits={"deviceType": (_INTEGRATED, _INTEGRATED)},
        fma=True,
        max_operands=8,
        preserves_specials=True,
        width=4096,
        team=8,
    ),
    PORTABLE,
)


def resolve_targets(wanted: Iterable[str | Target] | str | Target | None) -> list[Target]:
    """The targets in the given order, except that `portable` is always last."""
    known = {target.name: target for target in BUILT_IN}
    if isinstance(wanted, str | Target):
        wanted = [wanted]
    targets: dict[str, Target] = {}
    for entry in BUILT_IN if wanted is None else wanted:
        target = known.get(entry) if isinstance(entry, str) else entry
        if not isinstance(target, Target):
            raise ExportError(
                f"there is no target {entry!r}; the built-in ones are {', '.join(known)}"
            )
        if targets.setdefault(target.name, target) != target:
            raise ExportError(f"two different targets are called '{target.name}'")
    if not targets:
        raise ExportError("targets is empty; leave it out to get the default set")
    return sorted(targets.values(), key=lambda target: target.name == PORTABLE.name)
