"""The built-in device families. docs/targets.md gives the measurements behind these values."""

import os
from collections.abc import Iterable
from dataclasses import replace

from vkdelegate.backend.ir.buffer import WINDOW_BYTES
from vkdelegate.backend.ir.tiles import Block, MatrixBlock, Tile
from vkdelegate.backend.targets.files import load_target
from vkdelegate.backend.targets.parts import (
    H100_LATENCIES,
    LEAST_ITERATIONS,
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
from vkdelegate.backend.targets.target import ANY, Target
from vkdelegate.errors import ExportError

# A target, a built-in one's name, or the path of a target file.
Wanted = Target | str | os.PathLike[str]

_LAVAPIPE_ID, _SWIFTSHADER_ID = 13, 10  # VkDriverId
_INTEGRATED, _DISCRETE = 1, 2  # VkPhysicalDeviceType
_MESA_26 = 26 << 22

PORTABLE = Target("portable")

# On a CPU, loads and conversions cost more than arithmetic, and nothing resets a slow device.
_SOFTWARE = Capabilities(
    max_operands=8, texel_bytes=WINDOW_BYTES, preserves_specials=True, divides_exactly=True
)
_SOFTWARE_TUNING = Tuning(
    packs_halves=False,
    pointwise=PointwiseTuning(spread_terms=700),
    strip=StripTuning(lanes=8, vector_columns=16, slices=1, tile=Tile(8, 8)),
    winograd=WinogradTuning(cost=30),
)

# The tiles of the next three are what `vkdelegate tune` chose on their drivers.

# Turns a load through a device address that a whole workgroup shares into one broadcast.
_LAVAPIPE_26 = Target(
    "lavapipe26",
    suits={"driverID": (_LAVAPIPE_ID, _LAVAPIPE_ID), "driverVersion": (_MESA_26, ANY)},
    capabilities=_SOFTWARE,
    quirks=Quirks(most_iterations=0, most_operations=0, fences=True),
    tuning=replace(
        _SOFTWARE_TUNING,
        fma=True,
        weights="address",
        tiled=TiledTuning(
            (
                Tile(1, 32, 0.81),
                Tile(1, 64, 0.97),
                Tile(2, 16, 0.7),
                Tile(1, 96, 1.0),
                Tile(2, 24, 0.78),
                Tile(1, 48, 0.88),
            ),
            panels=1,
        ),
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
    quirks=Quirks(most_iterations=LEAST_ITERATIONS, most_operations=0),
    tuning=replace(
        _SOFTWARE_TUNING,
        weights="shuffle",
        tiled=TiledTuning(
            (
                Tile(2, 16, 0.95),
                Tile(3, 16, 0.99),
                Tile(1, 32, 0.88),
                Tile(3, 8, 0.94),
                Tile(4, 16, 0.99),
            ),
            panels=1,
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
            (
                Tile(4, 16, 0.88),
                Tile(8, 32, 1.0),
                Tile(3, 32, 0.85),
                Tile(6, 16, 0.92),
                Tile(2, 16, 0.75),
                Tile(6, 8, 0.83),
            ),
            lanes=4,
            panels=1,
        ),
    ),
)

# `desktop`, `mobile` and `portable` are for devices that we do not know, and are what a CI forces
# on lavapipe 22. So they keep to its loop limit.
_DESKTOP = Target(
    "desktop",
    suits={"deviceType": (_DISCRETE, _DISCRETE)},
    capabilities=Capabilities(
        max_operands=8,
        preserves_specials=True,
        float_controls_extension=True,
        shuffles=True,
        width=132 * 512,
    ),
    quirks=Quirks(most_operations=500_000_000_000),
    tuning=Tuning(
        workgroup=128,
        rows=RowsTuning(team=32),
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
        strip=StripTuning(lanes=4, slices=32),
        attention=AttentionTuning(always_fused=True, blocked=True, keys_at_once=16),
    ),
)

# Mali has no fast shared memory, so operands go from the cache straight into registers.
_MOBILE = Target(
    "mobile",
    suits={"deviceType": (_INTEGRATED, _INTEGRATED)},
    capabilities=Capabilities(
        max_operands=8, preserves_specials=True, float_controls_extension=True, width=4096
    ),
    tuning=Tuning(fma=True, rows=RowsTuning(team=8)),
)

# With precision="fp16", this comes before all others.
MATRICES = replace(
    _DESKTOP,
    name="matrices",
    quirks=replace(_DESKTOP.quirks, most_iterations=0),
    tuning=replace(
        _DESKTOP.tuning,
        blocked=replace(
            _DESKTOP.tuning.blocked,
            matrices=(
                MatrixBlock(128, 128, 32, Tile(32, 64, 3.0)),
                MatrixBlock(64, 64, 32, Tile(32, 32, 2.0)),
                MatrixBlock(32, 64, 64, Tile(16, 32, 1.4)),
                MatrixBlock(32, 32, 64, Tile(16, 16, 1.0)),
            ),
        ),
    ),
)

BUILT_IN = (_LAVAPIPE_26, _LAVAPIPE_22, _SWIFTSHADER, _DESKTOP, _MOBILE, PORTABLE)


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".json") or os.path.isfile(text)


def resolve_targets(wanted: Iterable[Wanted] | Wanted | None, halves: bool = False) -> list[Target]:
    """The targets in the given order, except that `portable` is always last."""
    known = {target.name: target for target in (*BUILT_IN, MATRICES)}
    if isinstance(wanted, str | Target | os.PathLike):
        wanted = [wanted]
    targets: dict[str, Target] = {}
    for entry in [MATRICES] * halves + list(BUILT_IN) if wanted is None else wanted:
        target = known.get(entry, entry) if isinstance(entry, str) else entry
        if isinstance(target, os.PathLike) or (isinstance(target, str) and _names_a_file(target)):
            target = load_target(target)
        if not isinstance(target, Target):
            raise ExportError(
                f"there is no target {entry!r}; the built-in ones are {', '.join(known)}"
            )
        if targets.setdefault(target.name, target) != target:
            raise ExportError(f"two different targets are called '{target.name}'")
    if not targets:
        raise ExportError("targets is empty; leave it out to get the default set")
    return sorted(targets.values(), key=lambda target: target.name == PORTABLE.name)
