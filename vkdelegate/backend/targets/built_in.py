"""The built-in device families. docs/targets.md gives the measurements behind these values."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from vkdelegate.backend.targets.files import load_target
from vkdelegate.backend.targets.target import ANY, WINDOW_BYTES, Target
from vkdelegate.backend.targets.tiles import Block, MatrixBlock, Tile
from vkdelegate.errors import ExportError

# A target, a built-in one's name, or the path of a target file.
Wanted = Target | str | os.PathLike[str]

_LAVAPIPE, _SWIFTSHADER = 13, 10  # VkDriverId
_INTEGRATED, _DISCRETE = 1, 2  # VkPhysicalDeviceType
_MESA_26 = 26 << 22

PORTABLE = Target("portable")

# On a CPU, loads and conversions cost more than arithmetic, and nothing resets a slow device.
_SOFTWARE: dict[str, Any] = {
    "max_operands": 8,
    "preserves_specials": True,
    "divides_exactly": True,
    "packs_halves": False,
    "spread_terms": 700,
    "winograd_cost": 30,
    "most_operations": 0,
    "strip_lanes": 8,
    "vector_columns": 16,
    "slices": 1,
}

_DESKTOP = Target(
    "desktop",
    suits={"deviceType": (_DISCRETE, _DISCRETE)},
    blocks=(
        Block(128, 128, 16, Tile(8, 8, 1.0)),
        Block(64, 64, 32, Tile(4, 4, 0.81)),
        Block(64, 64, 16, Tile(4, 4, 0.75)),
        Block(16, 64, 32, Tile(2, 4, 0.52)),
        Block(32, 32, 32, Tile(2, 4, 0.47)),
        Block(16, 32, 64, Tile(1, 4, 0.3)),
    ),
    workgroup=128,
    max_operands=8,
    preserves_specials=True,
    width=132 * 512,
    team=32,
    shuffles=True,
    most_operations=500_000_000_000,
    fuses_attention=True,
    blocked_attention=True,
    keys_at_once=16,
    strip_lanes=4,
    slices=32,
)

# With precision="fp16", this comes before all others.
MATRICES = replace(
    _DESKTOP,
    name="matrices",
    matrices=(
        MatrixBlock(128, 128, 32, Tile(32, 64, 3.0)),
        MatrixBlock(64, 64, 32, Tile(32, 32, 2.0)),
        MatrixBlock(32, 64, 64, Tile(16, 32, 1.4)),
        MatrixBlock(32, 32, 64, Tile(16, 16, 1.0)),
    ),
)

# The tiles of the first three are what `vkdelegate tune` chose on their drivers.
BUILT_IN = (
    # Turns a load through a device address that a whole workgroup shares into one broadcast.
    Target(
        "lavapipe26",
        suits={"driverID": (_LAVAPIPE, _LAVAPIPE), "driverVersion": (_MESA_26, ANY)},
        tiles=(
            Tile(1, 32, 0.81),
            Tile(1, 64, 0.97),
            Tile(2, 16, 0.7),
            Tile(1, 96, 1.0),
            Tile(2, 24, 0.78),
            Tile(1, 48, 0.88),
        ),
        panels=1,
        weights="address",
        fma=True,
        fences=True,
        fuses_attention=True,
        queries_at_once=8,
        keys_at_once=8,
        strip=Tile(8, 8),
        texel_bytes=WINDOW_BYTES,
        **_SOFTWARE,
    ),
    # Loops over the lanes for a storage load, but fetches texels for all of them at once.
    Target(
        "lavapipe22",
        suits={"driverID": (_LAVAPIPE, _LAVAPIPE)},
        tiles=(
            Tile(2, 16, 0.95),
            Tile(3, 16, 0.99),
            Tile(1, 32, 0.88),
            Tile(3, 8, 0.94),
            Tile(4, 16, 0.99),
        ),
        panels=1,
        weights="shuffle",
        strip=Tile(8, 8),
        texel_bytes=WINDOW_BYTES,
        **_SOFTWARE,
    ),
    Target(
        "swiftshader",
        suits={"driverID": (_SWIFTSHADER, _SWIFTSHADER)},
        tiles=(
            Tile(4, 16, 0.88),
            Tile(8, 32, 1.0),
            Tile(3, 32, 0.85),
            Tile(6, 16, 0.92),
            Tile(2, 16, 0.75),
            Tile(6, 8, 0.83),
        ),
        lanes=4,
        panels=1,
        weights="quad",
        strip=Tile(8, 8),
        fma=True,
        texel_bytes=1 << 20,
        **_SOFTWARE,
    ),
    _DESKTOP,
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
