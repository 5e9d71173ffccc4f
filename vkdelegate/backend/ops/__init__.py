"""The operators that run on the device, one file per family. Importing a file registers them."""

import importlib
import pkgutil

from vkdelegate.backend.ops.registry import REGISTRY

__all__ = ["REGISTRY"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
