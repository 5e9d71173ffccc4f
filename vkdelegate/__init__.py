"""A Vulkan delegate for PyTorch: export a model to one file, and run it on any Vulkan device."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from vkdelegate import moved
from vkdelegate.errors import Error, ExportError, InputError, LoadError, needing
from vkdelegate.runtime.devices import Device, devices
from vkdelegate.runtime.module import Module, load
from vkdelegate.runtime.text import TextModel

if TYPE_CHECKING:
    from vkdelegate.backend.partitioner import VulkanPartitioner
    from vkdelegate.backend.targets import Target
    from vkdelegate.program.program import Program
    from vkdelegate.stages import EdgeProgram, export, to_edge

__all__ = [
    "Device",
    "EdgeProgram",
    "Error",
    "ExportError",
    "InputError",
    "LoadError",
    "Module",
    "Program",
    "Target",
    "TextModel",
    "VulkanPartitioner",
    "devices",
    "export",
    "load",
    "to_edge",
]

sys.meta_path.append(moved.Finder())

# These need torch, which a machine that only runs programs does not have.
_EXPORTER = {
    "EdgeProgram": "stages",
    "Program": "program.program",
    "Target": "backend.targets",
    "VulkanPartitioner": "backend.partitioner",
    "export": "stages",
    "to_edge": "stages",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _EXPORTER:
            raise AttributeError(f"module 'vkdelegate' has no attribute '{name}'")
        with needing("export"):
            return getattr(importlib.import_module(f"vkdelegate.{_EXPORTER[name]}"), name)
