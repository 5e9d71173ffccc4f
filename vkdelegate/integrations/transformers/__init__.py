"""Exports unchanged `transformers` models that generate, and generates with the programs."""

import importlib
from typing import TYPE_CHECKING, Any

from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.generation import Sampler, generate, greedy, text_of

if TYPE_CHECKING:
    from vkdelegate.integrations.transformers.exporting import export, load_model

__all__ = ["Sampler", "export", "generate", "greedy", "load_model", "text_of"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Generating needs neither torch nor transformers."""
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        try:
            return getattr(importlib.import_module(f"{__name__}.exporting"), name)
        except ModuleNotFoundError as error:
            raise ExportError(
                f"this needs the package '{error.name}'; install vkdelegate's 'transformers' extra"
            ) from error
