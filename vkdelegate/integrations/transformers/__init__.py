"""Exports unchanged `transformers` models that generate, and generates with the programs."""

import importlib
from typing import TYPE_CHECKING, Any

from vkdelegate.errors import needing
from vkdelegate.integrations.transformers.generation import Sampler, generate, greedy, text_of
from vkdelegate.integrations.transformers.settings import SettingsChooser, decoder_prompt

if TYPE_CHECKING:
    from vkdelegate.integrations.transformers.exporting import export, load_model

__all__ = [
    "Sampler",
    "SettingsChooser",
    "decoder_prompt",
    "export",
    "generate",
    "greedy",
    "load_model",
    "text_of",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Generating needs neither torch nor transformers."""
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        with needing("transformers"):
            return getattr(importlib.import_module(f"{__name__}.exporting"), name)
