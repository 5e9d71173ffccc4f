"""Device families: what describes one, the built-in ones, and their files."""

from vkdelegate.backend.ir.tiles import Block, MatrixBlock, Tile
from vkdelegate.backend.targets.built_in import (
    BUILT_IN,
    MATRICES,
    PORTABLE,
    Wanted,
    resolve_targets,
)
from vkdelegate.backend.targets.target import Target

__all__ = [
    "BUILT_IN",
    "MATRICES",
    "PORTABLE",
    "Block",
    "MatrixBlock",
    "Target",
    "Tile",
    "Wanted",
    "resolve_targets",
]
