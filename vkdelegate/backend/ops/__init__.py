"""The operators that run on the device, one file per family. Importing a file registers them."""

from vkdelegate.backend.ops import (
    attention,
    convolution,
    factories,
    indexing,
    joining,
    linear,
    norms,
    pointwise,
    pooling,
    reductions,
    views,
)
from vkdelegate.backend.ops.registry import REGISTRY

__all__ = [
    "REGISTRY",
    "attention",
    "convolution",
    "factories",
    "indexing",
    "joining",
    "linear",
    "norms",
    "pointwise",
    "pooling",
    "reductions",
    "views",
]
