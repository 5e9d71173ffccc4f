"""Finds the built-in target that a device picks. A program for that alone exports soonest."""

import functools

import torch

from vkdelegate.runtime.module import load
from vkdelegate.stages import export


def own_target(
    device: int | str | None, precision: str = "fp32", activations: str | None = None
) -> str:
    with load(_probe(precision, activations), device) as module:
        return module.target


@functools.cache
def _probe(precision: str, activations: str | None) -> bytes:
    """Exported here, so that it has just the targets that this glslang can compile."""
    return bytes(
        export(torch.nn.ReLU(), (torch.ones(1),), precision=precision, activations=activations)
    )
