"""What describes a family of devices."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from vkdelegate.backend.ir.buffer import LEAST_WINDOW_BYTES
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.targets import shorthand
from vkdelegate.backend.targets.parts import (
    ATTENTION_INVOCATIONS,
    LEAST_ITERATIONS,
    Capabilities,
    Quirks,
    Tuning,
)
from vkdelegate.errors import ExportError
from vkdelegate.moved import forward_names

forward_names(__name__)

ANY = (1 << 63) - 1

# A device property by Vulkan's name, with its least and greatest value. Further pairs of those are
# alternatives.
Conditions = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, init=False)
class Target:
    """What a family of devices needs and likes. The defaults ask only for Vulkan 1.1.

    Further arguments, such as `workgroup=128`, set single fields of the three parts, and can be
    read as attributes. `shorthand.py` lists them.
    """

    name: str
    # The runtime takes the first target that fits the device and suits it.
    suits: Conditions
    # Beyond what the parts imply.
    requires: Conditions
    capabilities: Capabilities
    quirks: Quirks
    tuning: Tuning

    def __init__(
        self,
        name: str,
        suits: Conditions | None = None,
        requires: Conditions | None = None,
        *in_order: Any,
        capabilities: Capabilities | None = None,
        quirks: Quirks | None = None,
        tuning: Tuning | None = None,
        **by_name: Any,
    ) -> None:
        if unknown := by_name.keys() - shorthand.PATHS.keys():
            raise TypeError(f"Target has no argument '{min(unknown)}'")
        parts = {
            "capabilities": capabilities or Capabilities(),
            "quirks": quirks or Quirks(),
            "tuning": tuning or Tuning(),
        }
        given = dict(zip(list(shorthand.PATHS)[: len(in_order)], in_order, strict=True), **by_name)
        identity = {"name": name, "suits": suits or {}, "requires": requires or {}}
        vars(self).update(identity, **shorthand.applied(parts, given))
        for fault in self._faults():
            raise ExportError(f"the target '{name}' is invalid: {fault}")

    def __getattr__(self, name: str) -> Any:
        if name == "sharers":
            return self.tuning.sharers
        if name not in shorthand.PATHS:
            raise AttributeError(f"a target has no attribute '{name}'")
        return operator.attrgetter(shorthand.PATHS[name])(self)

    def _faults(self) -> Iterator[str]:
        able, tuning = self.capabilities, self.tuning
        tiled, blocked, strip, attention = (
            tuning.tiled,
            tuning.blocked,
            tuning.strip,
            tuning.attention,
        )
        if tuning.weights not in ("own", "address", "quad", "shuffle"):
            yield f"weights is {tuning.weights!r}; use own, address, quad or shuffle"
        if (
            min(tiled.lanes, tiled.panels, tuning.workgroup) < 1
            or max(tiled.lanes, tiled.panels) > 128
        ):
            yield "lanes and panels must be from 1 to 128, and workgroup at least 1"
        unit = max(tuning.sharers, 4)
        if not tiled.tiles or any(
            t.speed <= 0 or t.rows < 1 or t.columns < 1 or t.columns % unit for t in tiled.tiles
        ):
            yield f"it needs tiles, each with a speed and a multiple of {unit} columns"
        if tuning.weights != "own" and (tiled.panels != 1 or tiled.lanes % tuning.sharers):
            yield "invocations that share weights need panels=1 and whole groups of lanes"
        if not 4 <= able.max_operands <= 12:
            yield "max_operands must be from 4 to 12"
        narrow = (*tiled.half_tiles, *tiled.quantized_half_tiles, *tiled.integer_tiles)
        if any(
            t.speed <= 0 or not 0 < t.rows < 32 or t.columns < 1 or t.columns % 4 for t in narrow
        ):
            yield "tiles for float16 and int8 need a speed, 1 to 31 rows, and columns in fours"
        if any(tile.rows % 4 for tile in tiled.integer_tiles):
            yield "integer_tiles need rows in fours"
        if tiled.steps < 1 or tiled.half_steps not in (1, 2) or able.byte_cost < 0:
            yield "steps must be at least 1, half_steps 1 or 2, and byte_cost at least 0"
        if able.half_arithmetic and not able.preserves_specials:
            yield "half_arithmetic needs preserves_specials too"
        if attention.invocations not in (32, 64, 128, 256) or not all(
            tile.rows > 0 and tile.columns in (2, 4)
            for tile in (*(attention.tiles or [Tile(0, 0)]), *attention.masked_tiles)
        ):
            yield "attention needs 32, 64, 128 or 256 invocations, and tiles of 2 or 4 keys"
        for name, ends in (*self.suits.items(), *self.requires.items()):
            if not ends or len(ends) % 2:
                yield f"'{name}' cannot be {list(ends)}: it needs a least and a greatest value"
        if not all(block.is_sound for block in blocked.all_blocks):
            yield "a block's tiles must cover it, and its invocations share out its depth"
        if blocked.matrices and not (
            blocked.blocks and tuning.packs_halves and able.preserves_specials
        ):
            yield "matrices need blocks, packs_halves and preserves_specials too"
        sides = strip.lanes, strip.slices, strip.vector_columns, strip.tile.columns
        if min(*sides, strip.tile.rows) < 1 or any(n % 4 for n in sides[2:]):
            yield "strips need lanes, slices, rows, and columns in fours"
        if tuning.rows.team < 1 or tuning.rows.team & (tuning.rows.team - 1):
            yield "team must be a power of two"
        if min(attention.queries_at_once, attention.keys_at_once) < 1 or able.width < 0:
            yield "queries_at_once and keys_at_once must be at least 1, and width at least 0"
        if able.window_bytes < LEAST_WINDOW_BYTES or able.window_bytes % 256:
            yield f"window_bytes must be a multiple of 256, and at least {LEAST_WINDOW_BYTES}"
        if self.quirks.most_iterations and self.quirks.most_iterations < LEAST_ITERATIONS:
            yield f"most_iterations must be at least {LEAST_ITERATIONS}, or 0 for no limit"

    def with_only(self, halves: bool, integers: bool) -> "Target":
        """Without the capabilities that an export has no use for, and so without need of them."""
        able = self.capabilities
        if not halves:
            able = replace(able, half_arithmetic=False, half_texels=False)
        if not integers:
            able = replace(able, integer_dots=False)
        return replace(self, capabilities=able)

    @property
    def shared_bytes(self) -> int:
        """The most that one of its shaders may have, beyond what every device allows."""
        blocked, attention = self.tuning.blocked, self.tuning.attention
        shared = [block.shared_bytes for block in (*blocked.blocks, *blocked.matrices)]
        shared += [block.shared_bytes // 2 for block in blocked.half_blocks]
        return max([0, *shared, attention.shared_bytes * (attention.blocked and attention.staged)])

    @property
    def needs(self) -> Conditions:
        able, tuning = self.capabilities, self.tuning
        tiled, attention = tuning.tiled, tuning.attention
        groups = [
            tuning.workgroup,
            tiled.lanes * tiled.panels * tiled.integer_slices,
            tuning.rows.team,
        ]
        groups += [tuning.attention.queries_at_once, tuning.strip.lanes * tuning.strip.slices]
        groups += [block.invocations for block in tuning.blocked.all_blocks]
        if attention.blocked:
            groups += [attention.invocations, ATTENTION_INVOCATIONS * attention.staged]
        needs: dict[str, tuple[int, ...]] = {
            "maxComputeWorkGroupInvocations": (max(groups), ANY),
            "maxPerStageDescriptorStorageBuffers": (able.max_operands, ANY),
            "maxStorageBufferRange": (able.window_bytes, ANY),
            "maxTexelBufferElements": (
                max(able.texel_bytes // 16, able.half_texel_bytes // 8),
                ANY,
            ),
        }
        if self.shared_bytes:
            needs["maxComputeSharedMemorySize"] = (self.shared_bytes, ANY)
        if able.half_arithmetic:
            needs |= {"shaderFloat16": (1, 1), "shaderSignedZeroInfNanPreserveFloat16": (1, 1)}
        if able.integer_dots:
            needs["shaderIntegerDotProduct"] = (1, 1)
        for each in tuning.blocked.matrices:
            needs[f"cooperativeMatrix{each.side}x{each.side}x{each.side}"] = (1, 1)
            needs["subgroupSize"] = (each.subgroup, each.subgroup)
        if able.shuffles:
            needs["subgroupShuffle"] = (1, 1)
        if tuning.weights == "address":
            needs["bufferDeviceAddress"] = (1, 1)
        elif tuning.weights == "quad":
            needs |= {"subgroupQuad": (1, 1), "subgroupSize": (4, ANY)}
        elif tuning.weights == "shuffle":
            needs |= {"subgroupShuffle": (1, 1), "subgroupSize": (tiled.lanes, tiled.lanes)}
        if able.preserves_specials:
            needs["shaderSignedZeroInfNanPreserveFloat32"] = (1, 1)
        return {**needs, **self.requires}
