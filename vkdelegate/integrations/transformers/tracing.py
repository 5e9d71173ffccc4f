"""Captures one method of a generating program."""

from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from vkdelegate.edge import torch_private
from vkdelegate.edge.repeats import TracingRepeatsOnce
from vkdelegate.stages import capture


def traced(module: torch.nn.Module, *examples: Any, longest: int | None = None) -> ExportedProgram:
    """With `longest`, the second size of the one example is dynamic."""
    shapes = ({1: Dim("tokens", min=1, max=longest)},) if longest else None
    with TracingRepeatsOnce(), torch_private.lazy_modules():
        return capture(module, examples, None, shapes)
