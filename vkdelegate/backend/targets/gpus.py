"""The targets of GPUs. docs/targets.md gives the evidence for these values."""

from dataclasses import replace

from vkdelegate.backend.ir.buffer import WINDOW_BYTES
from vkdelegate.backend.ir.tiles import Block, MatrixBlock, Tile
from vkdelegate.backend.targets.parts import (
    H100_LATENCIES,
    AttentionTuning,
    BlockedTuning,
    Capabilities,
    PointwiseTuning,
    Quirks,
    RowsTuning,
    StripTuning,
    TiledTuning,
    Tuning,
)
from vkdelegate.backend.targets.target import Conditions, Target

_INTEGRATED, _DISCRETE = {"deviceType": (1, 1)}, {"deviceType": (2, 2)}  # VkPhysicalDeviceType
_QUALCOMM, _QUALCOMM_ON_WINDOWS, _ARM, _IMAGINATION, _BROADCOM = (
    0x5143,
    0x4D4F4351,
    0x13B5,
    0x1010,
    0x14E4,
)
_INTEL, _AMD, _SAMSUNG, _NVIDIA, _APPLE = 0x8086, 0x1002, 0x144D, 0x10DE, 0x106B
_MESA = 0x10005  # which its driver for Apple's GPUs gives as the vendor
_FIRST_ADRENO_7 = 0x07000000  # a deviceID


def _made_by(*vendors: int) -> dict[str, tuple[int, ...]]:
    return {"vendorID": tuple(end for vendor in vendors for end in (vendor, vendor))}


_ABLE = Capabilities(max_operands=8, preserves_specials=True, float_controls_extension=True)
# Linux resets a phone's GPU after half a second in one submission, and Windows a PC's after two.
_ON_A_PHONE = Quirks(most_iterations=0, most_operations=4_000_000_000, slow_branches=False)
_ON_A_PC = replace(_ON_A_PHONE, most_operations=50_000_000_000)

# ---- Register tiles: operands go from the cache straight into registers ----

_TILED = Tuning(
    fma=True,
    pointwise=PointwiseTuning(spread_terms=700, most_groups=8),
    rows=RowsTuning(team=16),
    tiled=TiledTuning(
        half_tiles=(Tile(4, 8), Tile(2, 8, 0.7), Tile(1, 8, 0.4)),
        quantized_half_tiles=(Tile(8, 4), Tile(2, 4, 0.5)),
        integer_tiles=(Tile(8, 4), Tile(4, 4, 0.85)),
    ),
    strip=StripTuning(factored_terms=32),
    attention=AttentionTuning(always_fused=True, blocked=True, staged=False, invocations=64),
)
# For GPUs that have about 64 registers.
_SMALL_TILES = replace(
    _TILED,
    pointwise=PointwiseTuning(spread_terms=700, most_groups=4),
    tiled=TiledTuning(
        (Tile(4, 4), Tile(2, 4, 0.7), Tile(1, 4, 0.4)),
        half_tiles=(Tile(4, 4), Tile(2, 4, 0.7), Tile(1, 4, 0.4)),
        quantized_half_tiles=(Tile(4, 4), Tile(2, 4, 0.65)),
        integer_tiles=(Tile(4, 4),),
    ),
    attention=replace(_TILED.attention, tiles=(Tile(2, 4), Tile(1, 4))),
)


def _tiled(name: str, suits: Conditions, tuning: Tuning, lanes: int, byte_cost: float) -> Target:
    """`lanes` are the multiply-adds per clock of a usual GPU of the family."""
    able = replace(_ABLE, width=4 * lanes, byte_cost=byte_cost, half_arithmetic=True)
    return Target(name, suits, capabilities=able, quirks=_ON_A_PHONE, tuning=tuning)


_ADRENO = _made_by(_QUALCOMM, _QUALCOMM_ON_WINDOWS)
# It loads a storage buffer one word at a time, and past its first cache.
ADRENO_6 = replace(
    _tiled("adreno6", {**_ADRENO, "deviceID": (0, _FIRST_ADRENO_7 - 1)}, _TILED, 512, 10),
    texel_bytes=2 * WINDOW_BYTES,
)
ADRENO_7 = _tiled("adreno7", _ADRENO, _TILED, 1536, 18)
MALI = _tiled("mali", _made_by(_ARM), _SMALL_TILES, 512, 10)
POWERVR = _tiled("powervr", _made_by(_IMAGINATION), _SMALL_TILES, 256, 10)
VIDEOCORE = _tiled("videocore", _made_by(_BROADCOM), _SMALL_TILES, 64, 4)
APPLE = replace(
    _tiled("apple", {**_made_by(_APPLE, _MESA), **_INTEGRATED}, _TILED, 1024, 20),
    quirks=replace(_ON_A_PHONE, slow_precise=True),
)
INTEL = _tiled("intel", _made_by(_INTEL), _TILED, 768, 16)
AMD_INTEGRATED = _tiled(
    "amd-integrated", {**_made_by(_AMD, _SAMSUNG), **_INTEGRATED}, _TILED, 768, 16
)

# `desktop`, `mobile` and `portable` are for devices that we do not know, and are what a CI forces
# on lavapipe 22 and SwiftShader. So they keep to the quirks of those.
MOBILE = Target(
    "mobile",
    suits=_INTEGRATED,
    capabilities=replace(_ABLE, width=4096),
    quirks=Quirks(most_operations=_ON_A_PHONE.most_operations),
    tuning=Tuning(
        fma=True,
        rows=RowsTuning(team=8),
        tiled=TiledTuning(integer_tiles=(Tile(4, 4),)),
        strip=_TILED.strip,
    ),
)

# ---- Blocks: operands pass through shared memory ----

DESKTOP = Target(
    "desktop",
    suits=_DISCRETE,
    capabilities=replace(_ABLE, shuffles=True, width=132 * 512),
    quirks=Quirks(most_operations=_ON_A_PC.most_operations),
    tuning=Tuning(
        workgroup=128,
        rows=RowsTuning(team=32),
        tiled=TiledTuning(integer_tiles=(Tile(8, 8), Tile(4, 8, 0.85))),
        blocked=BlockedTuning(
            blocks=(
                Block(128, 128, 16, Tile(8, 8, 1.0)),
                Block(64, 64, 32, Tile(4, 4, 0.81)),
                Block(64, 64, 16, Tile(4, 4, 0.75)),
                Block(16, 64, 32, Tile(2, 4, 0.52)),
                Block(32, 32, 32, Tile(2, 4, 0.47)),
                Block(16, 32, 64, Tile(1, 4, 0.3)),
            ),
            latencies=H100_LATENCIES,
        ),
        strip=StripTuning(lanes=4, slices=32, factored_terms=32),
        attention=AttentionTuning(always_fused=True, blocked=True, keys_at_once=16),
    ),
)
NVIDIA = replace(
    DESKTOP,
    name="nvidia",
    suits=_made_by(_NVIDIA),
    capabilities=replace(DESKTOP.capabilities, byte_cost=20),
    quirks=_ON_A_PC,
    tuning=replace(DESKTOP.tuning, pointwise=_TILED.pointwise),
)
AMD = replace(
    NVIDIA,
    name="amd",
    suits=_made_by(_AMD),
    capabilities=replace(NVIDIA.capabilities, width=40 * 512, half_arithmetic=True),
    tuning=replace(
        NVIDIA.tuning,
        blocked=replace(
            NVIDIA.tuning.blocked,
            half_blocks=(
                Block(128, 128, 32, Tile(8, 8, 1.0)),
                Block(64, 64, 32, Tile(4, 4, 0.8)),
                Block(16, 64, 32, Tile(2, 4, 0.5)),
                Block(32, 32, 32, Tile(2, 4, 0.45)),
            ),
        ),
    ),
)


def _with_matrices(base: Target, name: str, suits: Conditions, subgroup: int) -> Target:
    blocks = (
        MatrixBlock(128, 128, 32, Tile(subgroup, 64, 3.0), subgroup=subgroup),
        MatrixBlock(64, 64, 32, Tile(32, 32, 2.0), subgroup=subgroup),
        MatrixBlock(32, 64, 64, Tile(16, 32, 1.4), subgroup=subgroup),
        MatrixBlock(32, 32, 64, Tile(16, 16, 1.0), subgroup=subgroup),
    )
    return replace(base, name=name, suits=suits, matrices=blocks)


MATRICES = _with_matrices(NVIDIA, "matrices", _DISCRETE, 32)
AMD_MATRICES = _with_matrices(AMD, "amd-matrices", _made_by(_AMD), 64)
