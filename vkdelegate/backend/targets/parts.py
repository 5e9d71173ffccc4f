"""The three parts of a target: what its devices can do, their faults, and what each template is
tuned to. Every default holds on any Vulkan 1.1 device."""

from dataclasses import dataclass, field
from typing import Literal

from vkdelegate.backend.ir.buffer import GUARANTEED, Limits
from vkdelegate.backend.ir.tiles import Block, MatrixBlock, Tile

# lavapipe 22 silently ends an invocation's loops after 65,535 iterations in all. Operators are
# lowered within this, so no target may allow fewer.
LEAST_ITERATIONS = 60_000
# Of a workgroup of attention that has one query, where `AttentionTuning.staged` is set.
ATTENTION_INVOCATIONS = 256
# What keeps a multiprocessor busy.
_INVOCATIONS_PER_UNIT = 512


@dataclass(frozen=True)
class Capabilities:
    # The most buffers that one shader binds.
    max_operands: int = GUARANTEED.max_operands
    # The most bytes of one binding. A larger tensor takes a repeated dispatch.
    window_bytes: int = GUARANTEED.window_bytes
    # Operands of up to this size are read as texel buffers, and 16-bit ones of up to half of it.
    texel_bytes: int = 0
    # Whether 16-bit operands of any size are, for a GPU that is slow to take words apart.
    half_texels: bool = False
    # Whether the driver can be asked to keep NaN, infinities and signed zeros.
    preserves_specials: bool = False
    # Whether shaders ask for that through an extension, which Vulkan 1.1 may have. Otherwise they
    # need Vulkan 1.2. The extension turns SwiftShader's optimizer off.
    float_controls_extension: bool = False
    # Whether the driver rounds quotients correctly, which Vulkan does not ask of it.
    divides_exactly: bool = False
    # Whether a team may join its totals by shuffles, where a subgroup holds it.
    shuffles: bool = False
    # How many invocations keep the device busy. Long sums are split to get so many.
    width: int = 0
    # How many multiply-adds take the time in which one byte comes from memory.
    byte_cost: float = 1
    # Whether it has float16 arithmetic, which precision="fp16" then uses.
    half_arithmetic: bool = False
    # Whether it has dot products of four int8, which activations="int8" then uses.
    integer_dots: bool = False

    @property
    def limits(self) -> Limits:
        return Limits(self.max_operands, self.window_bytes)

    @property
    def half_texel_bytes(self) -> int:
        return self.window_bytes if self.half_texels else self.texel_bytes // 2

    @property
    def units(self) -> int:
        """How many multiprocessors `width` stands for."""
        return max(self.width // _INVOCATIONS_PER_UNIT, 1)


@dataclass(frozen=True)
class Quirks:
    # The most iterations of one invocation, in all its loops. 0 is for no limit.
    most_iterations: int = LEAST_ITERATIONS
    # A kernel of more operations is cut into several dispatches, since Windows resets a device
    # after 2 s in one submission. 0 is for no limit.
    most_operations: int = 20_000_000_000
    # Whether the compiler interleaves more accumulators than it has registers for, unless branches
    # that are never taken make it finish a few at a time.
    fences: bool = False
    # Whether its compile time doubles with each branch in a loop, as SwiftShader's does.
    slow_branches: bool = True
    # Whether each `precise` operation is a call that is not optimized, as it is through MoltenVK.
    slow_precise: bool = False
    # Whether inlining a call takes time in proportion to the basic block that it is in.
    slow_inlining: bool = False


@dataclass(frozen=True)
class PointwiseTuning:
    # How large a shader may grow, in terms, to compute several groups that share loads.
    spread_terms: int = 0
    # The most groups that an invocation then has.
    most_groups: int = 36
    # Whether their sums advance side by side, which takes fewer registers than one after another.
    interleaved: bool = False


@dataclass(frozen=True)
class RowsTuning:
    # The most invocations that share a row of a reduction; a power of two.
    team: int = 1


@dataclass(frozen=True)
class TiledTuning:
    """Of products in register tiles."""

    tiles: tuple[Tile, ...] = (Tile(4, 8), Tile(2, 8, 0.7), Tile(1, 8, 0.4))
    # The workgroup: invocations along the rows, and along the columns.
    lanes: int = 8
    panels: int = 8
    # The most steps of four terms that a turn of the loop takes; in float16, 1 or 2.
    steps: int = 1
    half_steps: int = 2
    # The most rows of a convolution's tile, each of which keeps its pixel's place in registers.
    window_rows: int = 32
    # For float16 arithmetic, with float16 weights and with quantized ones; and for int8 arithmetic.
    half_tiles: tuple[Tile, ...] = ()
    quantized_half_tiles: tuple[Tile, ...] = ()
    integer_tiles: tuple[Tile, ...] = ()
    # The most invocations that share out the sums of one of the last.
    integer_slices: int = 1
    # A tile's epilogue is written out for each four columns, "guarded" so that layers of any width
    # share it, or "straight" where the width allows. A "loop" compiles soonest.
    epilogue: Literal["guarded", "straight", "loop"] = "guarded"
    # Weights of up to so many bytes stay in a core's cache, so the rows pass them only once.
    cached_bytes: int = 0


@dataclass(frozen=True)
class Latencies:
    """In the time that one multiprocessor takes for a multiply-add at speed 1."""

    shared_pass: float = 0  # one pass through shared memory
    dispatch: float = 0
    partial_sum: float = 0  # of split-K, written and read again


@dataclass(frozen=True)
class BlockedTuning:
    """Of products through shared memory."""

    # Where there are any, products use these in place of register tiles.
    blocks: tuple[Block, ...] = ()
    # Where there are any, products with 16-bit operands use the last of these in place of blocks.
    half_blocks: tuple[Block, ...] = ()
    matrices: tuple[MatrixBlock, ...] = ()
    latencies: Latencies = field(default_factory=Latencies)

    @property
    def all_blocks(self) -> tuple[Block, ...]:
        return *self.blocks, *self.half_blocks, *self.matrices


@dataclass(frozen=True)
class StripTuning:
    """Of products with one row, and of those with quantized weights where there are no blocks."""

    # So many invocations lie side by side.
    lanes: int = 16
    # With one row, each has so many columns, and so many slices of them share out a sum.
    vector_columns: int = 4
    slices: int = 4
    # With one row of quantized weights: the most terms whose sum takes their scale together. With
    # 0, each weight takes it.
    factored_terms: int = 0
    # What each has with more rows, and the most terms in a turn of its loop.
    tile: Tile = field(default=Tile(4, 4))
    terms: int = 4


@dataclass(frozen=True)
class WinogradTuning:
    # What the transforms cost per value that they give or take, in multiply-adds of a matrix
    # product. None rules the method out.
    cost: float | None = None
    # Of the largest square of outputs, 2 or 4, whose transforms fit in the registers.
    side: int = 4
    # Whether the transformed input lies square by square, or entry by entry.
    by_squares: bool = False


@dataclass(frozen=True)
class AttentionTuning:
    # Whether it is one kernel even where its scores would take little memory.
    always_fused: bool = False
    # Whether a workgroup shares that kernel's work through shared memory. Without this, each
    # invocation takes a query of its own, with so many to a workgroup, and so many keys per turn.
    blocked: bool = False
    queries_at_once: int = 32
    keys_at_once: int = 4
    # Whether a turn has no loop inside.
    unrolled: bool = False
    # Of the blocked kernel: whether keys and values pass through shared memory too; a workgroup's
    # invocations; and their queries by keys, from the fastest to that of the most workgroups.
    staged: bool = True
    invocations: int = 128
    shared_bytes: int = 32 << 10  # that a staged one may have
    # The steps at a turn of the loops of one that is not, over the depth and over the values.
    # Each has four terms.
    scoring_steps: int = 1
    weighing_steps: int = 1
    tiles: tuple[Tile, ...] = (
        Tile(4, 4),
        Tile(4, 2),
        Tile(2, 4),
        Tile(2, 2),
        Tile(1, 4),
        Tile(1, 2),
    )
    # If any, those of one that is not staged and reads a mask, whose places take registers too.
    masked_tiles: tuple[Tile, ...] = ()


@dataclass(frozen=True)
class Tuning:
    # Invocations per workgroup, where a template has no shape of its own.
    workgroup: int = 64
    # Whether sums use fma(), or a * b + c.
    fma: bool = False
    # Whether a product or a norm computes the pointwise kernel before it, where that saves time.
    prologues: bool = False
    # Whether float16 instructions take pairs, so that quantized weights are best unpacked so too.
    paired_halves: bool = True
    # Whether a small constant is added to an index last, where a GPU's load takes it for nothing.
    # Otherwise it is added outside the loops, and the sum takes a register.
    immediates: bool = False
    # How invocations get the weights that they have in common: each by its "own" load, through one
    # device "address", or a part each, passed round by "quad" broadcasts or subgroup "shuffle"s.
    weights: Literal["own", "address", "quad", "shuffle"] = "own"
    # Whether weights that precision="fp16" has rounded stay in 16 bits, or are widened at load.
    packs_halves: bool = True

    pointwise: PointwiseTuning = field(default_factory=PointwiseTuning)
    rows: RowsTuning = field(default_factory=RowsTuning)
    tiled: TiledTuning = field(default_factory=TiledTuning)
    blocked: BlockedTuning = field(default_factory=BlockedTuning)
    strip: StripTuning = field(default_factory=StripTuning)
    winograd: WinogradTuning = field(default_factory=WinogradTuning)
    attention: AttentionTuning = field(default_factory=AttentionTuning)
    # Whether a loop and its epilogue each push their own sizes. More layers then share a shader,
    # since it no longer matters which sizes happen to be equal, but a GPU's code gets longer.
    separate_sizes: bool = False

    @property
    def sharers(self) -> int:
        """How many invocations divide the loading of weights among themselves."""
        return {"quad": 4, "shuffle": self.tiled.lanes}.get(self.weights, 1)


# Fitted to 26 layer shapes under 14 blocks.
H100_LATENCIES = Latencies(shared_pass=100_000, dispatch=300_000, partial_sum=0.5)
