"""The targets of GPUs. docs/targets.md gives the evidence for these values."""

from dataclasses import replace
from typing import Any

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
    WinogradTuning,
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

# Each value of Winograd's transforms is written and read again.
_TRANSFORM_BYTES = 8

# ---- Register tiles: operands go from the cache straight into registers ----

_TILES = TiledTuning(
    steps=2,
    half_tiles=(Tile(4, 8), Tile(2, 8, 0.7), Tile(1, 8, 0.4)),
    quantized_half_tiles=(Tile(8, 4), Tile(2, 4, 0.55)),
    integer_tiles=(Tile(8, 4), Tile(4, 4, 0.8)),
    integer_slices=4,
)
_TILED = Tuning(
    fma=True,
    immediates=True,
    prologues=True,
    pointwise=PointwiseTuning(spread_terms=700, most_groups=8, interleaved=True),
    rows=RowsTuning(team=16),
    tiled=_TILES,
    strip=StripTuning(factored_terms=32, tile=Tile(8, 4)),
    attention=AttentionTuning(
        always_fused=True,
        blocked=True,
        staged=False,
        invocations=64,
        scoring_steps=2,
        weighing_steps=2,
    ),
)


def _tiled(
    name: str,
    suits: Conditions,
    tuning: Tuning,
    lanes: int,
    byte_cost: float,
    winograd_side: int = 0,
    **able: Any,
) -> Target:
    """`lanes` are the multiply-adds per clock of a usual GPU of the family."""
    if winograd_side:
        tuning = replace(
            tuning, winograd=WinogradTuning(_TRANSFORM_BYTES * byte_cost, winograd_side)
        )
    able = {"width": 4 * lanes, "byte_cost": byte_cost, "half_arithmetic": True, **able}
    return Target(
        name, suits, capabilities=replace(_ABLE, **able), quirks=_ON_A_PHONE, tuning=tuning
    )


_ADRENO, _SCALAR_HALVES = (
    _made_by(_QUALCOMM, _QUALCOMM_ON_WINDOWS),
    replace(_TILED, paired_halves=False),
)
# It loads a storage buffer one word at a time, and past its first cache.
ADRENO_6 = _tiled(
    "adreno6",
    {**_ADRENO, "deviceID": (0, _FIRST_ADRENO_7 - 1)},
    replace(
        _SCALAR_HALVES,
        tiled=replace(
            _TILES, steps=1, quantized_half_tiles=(Tile(4, 8), Tile(2, 8, 0.7)), integer_tiles=()
        ),
    ),
    512,
    10,
    winograd_side=2,
    texel_bytes=WINDOW_BYTES,
    half_texels=True,
)
ADRENO_7 = _tiled("adreno7", _ADRENO, _SCALAR_HALVES, 1536, 18, winograd_side=2, half_texels=True)

# It has 64 registers.
_SMALL = (Tile(4, 4), Tile(2, 8, 0.95), Tile(2, 4, 0.7), Tile(1, 8, 0.6), Tile(1, 4, 0.4))
_SMALL_TILES = replace(
    _TILED,
    pointwise=replace(_TILED.pointwise, most_groups=4),
    tiled=TiledTuning(
        _SMALL,
        steps=2,
        window_rows=2,
        half_tiles=_SMALL,
        quantized_half_tiles=(Tile(3, 4),),
        integer_tiles=(Tile(4, 4),),
    ),
    strip=replace(_TILED.strip, tile=Tile(4, 4)),
    attention=replace(
        _TILED.attention,
        tiles=(Tile(2, 4), Tile(1, 4)),
        masked_tiles=(Tile(2, 2), Tile(1, 4)),
        scoring_steps=1,
    ),
)
MALI = _tiled("mali", _made_by(_ARM), _SMALL_TILES, 512, 10, winograd_side=2)
POWERVR = _tiled("powervr", _made_by(_IMAGINATION), _SMALL_TILES, 256, 10)
# It has fewer still, and float16 is no faster.
VIDEOCORE = _tiled(
    "videocore",
    _made_by(_BROADCOM),
    replace(
        _SMALL_TILES,
        tiled=TiledTuning((Tile(4, 4), Tile(2, 4, 0.7), Tile(1, 4, 0.4)), window_rows=2),
        strip=replace(_TILED.strip, tile=Tile(1, 4)),
        attention=replace(
            _SMALL_TILES.attention, tiles=(Tile(1, 4),), masked_tiles=(), weighing_steps=1
        ),
    ),
    64,
    4,
    half_arithmetic=False,
)
APPLE = replace(
    _tiled(
        "apple",
        {**_made_by(_APPLE, _MESA), **_INTEGRATED},
        replace(
            _SCALAR_HALVES,
            pointwise=_SMALL_TILES.pointwise,
            tiled=replace(_TILES, steps=1, integer_tiles=()),
        ),
        1024,
        20,
    ),
    quirks=replace(_ON_A_PHONE, slow_precise=True),
)
# Its compiler spends a move on each half that it loads, and a whole register on each that it keeps.
INTEL = _tiled(
    "intel",
    {**_made_by(_INTEL), **_INTEGRATED},
    replace(
        _TILED,
        tiled=replace(
            _TILES,
            tiles=(Tile(7, 8), Tile(4, 8, 0.9), Tile(2, 8, 0.65), Tile(1, 8, 0.4)),
            steps=1,
            window_rows=4,
        ),
        pointwise=_SMALL_TILES.pointwise,
        attention=replace(_TILED.attention, scoring_steps=1),
    ),
    768,
    16,
    winograd_side=2,
    half_arithmetic=False,
)
INTEL_DISCRETE = replace(
    INTEL,
    name="intel-discrete",
    suits=_made_by(_INTEL),
    capabilities=replace(INTEL.capabilities, width=4 * 4096),
)
AMD_INTEGRATED = _tiled(
    "amd-integrated", {**_made_by(_AMD, _SAMSUNG), **_INTEGRATED}, _TILED, 768, 16, winograd_side=4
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
        strip=StripTuning(factored_terms=32),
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
        immediates=True,
        rows=RowsTuning(team=32),
        tiled=TiledTuning(panels=4, integer_tiles=(Tile(8, 8), Tile(4, 8, 0.8)), integer_slices=8),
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
    tuning=replace(
        DESKTOP.tuning,
        pointwise=_TILED.pointwise,
        prologues=True,
        winograd=WinogradTuning(cost=_TRANSFORM_BYTES * 20),
    ),
)
AMD = replace(
    NVIDIA,
    name="amd",
    suits=_made_by(_AMD),
    capabilities=replace(NVIDIA.capabilities, width=40 * 512, half_arithmetic=True),
    tuning=replace(
        NVIDIA.tuning,
        # Its driver for Windows allows 32 KiB of shared memory, too little for good staged tiles.
        attention=replace(
            _TILED.attention, invocations=128, tiles=(Tile(8, 4), *_TILED.attention.tiles)
        ),
        blocked=replace(
            NVIDIA.tuning.blocked,
            blocks=(Block(64, 64, 16, Tile(8, 4, 0.9)), *NVIDIA.tuning.blocked.blocks),
            half_blocks=(
                Block(128, 128, 32, Tile(8, 8, 1.0)),
                Block(64, 64, 32, Tile(8, 4, 0.88)),
                Block(16, 64, 32, Tile(2, 4, 0.5)),
                Block(32, 32, 32, Tile(2, 4, 0.45)),
            ),
        ),
    ),
)


def _with_matrices(target: Target, name: str, *matrices: MatrixBlock) -> Target:
    blocked = replace(target.tuning.blocked, matrices=matrices)
    return replace(target, name=name, tuning=replace(target.tuning, blocked=blocked))


MATRICES = _with_matrices(
    replace(NVIDIA, suits=_DISCRETE),
    "matrices",
    MatrixBlock(128, 128, 32, Tile(32, 64, 3.0)),
    MatrixBlock(64, 64, 32, Tile(32, 32, 2.0)),
    MatrixBlock(32, 64, 64, Tile(16, 32, 1.4)),
    MatrixBlock(32, 32, 64, Tile(16, 16, 1.0)),
)
AMD_MATRICES = _with_matrices(
    AMD,
    "amd-matrices",
    MatrixBlock(128, 128, 16, Tile(64, 64, 3.0), subgroup=64),
    MatrixBlock(128, 64, 16, Tile(64, 64, 2.8), subgroup=64),
    MatrixBlock(64, 64, 32, Tile(64, 32, 2.5), subgroup=64),
    MatrixBlock(32, 32, 64, Tile(16, 16, 1.0), subgroup=64),
)
