"""The targets of software drivers. docs/targets.md gives the measurements behind these values."""

from dataclasses import replace

from vkdelegate.backend.ir.buffer import WINDOW_BYTES
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.targets.parts import (
    LEAST_ITERATIONS,
    AttentionTuning,
    Capabilities,
    PointwiseTuning,
    Quirks,
    StripTuning,
    TiledTuning,
    Tuning,
    WinogradTuning,
)
from vkdelegate.backend.targets.target import ANY, Target

_LAVAPIPE_ID, _SWIFTSHADER_ID = 13, 10  # VkDriverId
_MESA_26 = 26 << 22

# On a CPU, loads and conversions cost more than arithmetic, and nothing resets a slow device.
_SOFTWARE = Capabilities(
    max_operands=8, texel_bytes=WINDOW_BYTES, preserves_specials=True, divides_exactly=True
)
_SOFTWARE_TUNING = Tuning(
    packs_halves=False,
    separate_sizes=True,
    pointwise=PointwiseTuning(spread_terms=700),
    strip=StripTuning(lanes=8, vector_columns=16, slices=1, tile=Tile(8, 8)),
    winograd=WinogradTuning(cost=30, by_squares=True),
)

# The next three have few tiles, since each shape in use costs a first run tenths of a second.

# Turns a load through a device address that a whole workgroup shares into one broadcast.
_LAVAPIPE_26 = Target(
    "lavapipe26",
    suits={"driverID": (_LAVAPIPE_ID, _LAVAPIPE_ID), "driverVersion": (_MESA_26, ANY)},
    capabilities=_SOFTWARE,
    quirks=Quirks(most_iterations=0, most_operations=0, fences=True, slow_inlining=True),
    tuning=replace(
        _SOFTWARE_TUNING,
        fma=True,
        weights="address",
        tiled=TiledTuning(
            (
                Tile(1, 96),
                Tile(1, 64, 0.97),
                Tile(1, 48, 0.88),
                Tile(1, 32, 0.83),
                Tile(1, 16, 0.66),
            ),
            panels=1,
            steps=2,
            epilogue="straight",
            cached_bytes=640 << 10,
        ),
        winograd=WinogradTuning(cost=55, by_squares=True),
        strip=StripTuning(lanes=8, slices=1, factored_terms=32, tile=Tile(16, 4), terms=16),
        attention=AttentionTuning(
            always_fused=True, queries_at_once=8, keys_at_once=8, unrolled=True
        ),
    ),
)

# Loops over the lanes for a storage load, but fetches texels for all of them at once.
_LAVAPIPE_22 = Target(
    "lavapipe22",
    suits={"driverID": (_LAVAPIPE_ID, _LAVAPIPE_ID)},
    capabilities=_SOFTWARE,
    quirks=Quirks(most_iterations=LEAST_ITERATIONS, most_operations=0, slow_inlining=True),
    tuning=replace(
        _SOFTWARE_TUNING,
        weights="shuffle",
        tiled=TiledTuning(
            (Tile(4, 16, 1.0), Tile(4, 8, 0.85), Tile(1, 32, 0.62)), panels=1, epilogue="loop"
        ),
    ),
)

_SWIFTSHADER = Target(
    "swiftshader",
    suits={"driverID": (_SWIFTSHADER_ID, _SWIFTSHADER_ID)},
    capabilities=replace(_SOFTWARE, texel_bytes=1 << 20),
    quirks=Quirks(most_iterations=0, most_operations=0),
    tuning=replace(
        _SOFTWARE_TUNING,
        fma=True,
        weights="quad",
        tiled=TiledTuning(
            (Tile(6, 16, 1.0), Tile(4, 16, 0.92), Tile(4, 8, 0.8)),
            lanes=4,
            panels=1,
            epilogue="loop",
        ),
    ),
)

SOFTWARE = _LAVAPIPE_26, _LAVAPIPE_22, _SWIFTSHADER
