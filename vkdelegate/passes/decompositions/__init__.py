"""Operators in terms of others, where PyTorch has no decomposition that reaches a device.

Importing a file registers its family.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
