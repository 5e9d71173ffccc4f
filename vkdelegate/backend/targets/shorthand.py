"""The flat names by which `Target`, and a target file, may give single fields of the parts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vkdelegate.backend.targets.parts import H100_LATENCIES, Latencies

# The field that each name stands for. Positional arguments come in this order.
PATHS = {
    "tiles": "tuning.tiled.tiles",
    "lanes": "tuning.tiled.lanes",
    "panels": "tuning.tiled.panels",
    "weights": "tuning.weights",
    "fma": "tuning.fma",
    "workgroup": "tuning.workgroup",
    "texel_bytes": "capabilities.texel_bytes",
    "max_operands": "capabilities.max_operands",
    "preserves_specials": "capabilities.preserves_specials",
    "window_bytes": "capabilities.window_bytes",
    "divides_exactly": "capabilities.divides_exactly",
    "blocks": "tuning.blocked.blocks",
    "width": "capabilities.width",
    "team": "tuning.rows.team",
    "fuses_attention": "tuning.attention.always_fused",
    "queries_at_once": "tuning.attention.queries_at_once",
    "keys_at_once": "tuning.attention.keys_at_once",
    "packs_halves": "tuning.packs_halves",
    "spread_terms": "tuning.pointwise.spread_terms",
    "winograd_cost": "tuning.winograd.cost",
    "most_operations": "quirks.most_operations",
    "shuffles": "capabilities.shuffles",
    "matrices": "tuning.blocked.matrices",
    "strip_lanes": "tuning.strip.lanes",
    "vector_columns": "tuning.strip.vector_columns",
    "slices": "tuning.strip.slices",
    "strip": "tuning.strip.tile",
    "fences": "quirks.fences",
    "blocked_attention": "tuning.attention.blocked",
}


def _with(part: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    return replace(part, **{path[0]: _with(getattr(part, path[0]), path[1:], value)})


def applied(parts: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The parts, by name, with these values in them."""
    changes = {PATHS[name]: value for name, value in values.items()}
    # Two names imply a second field.
    if "fences" in values:
        changes["tuning.attention.unrolled"] = values["fences"]
    if values.get("blocks") and parts["tuning"].blocked.latencies == Latencies():
        changes["tuning.blocked.latencies"] = H100_LATENCIES
    changed = dict(parts)
    for path, value in changes.items():
        first, *rest = path.split(".")
        changed[first] = _with(changed[first], rest, value)
    return changed
