"""Loads the parts of a published model."""

import os
from typing import Any

from vkdelegate.errors import ExportError, needing


def generation_settings(name: str | os.PathLike[str]) -> Any:
    """A model without a file for them has them in its config."""
    try:
        return pretrained("GenerationConfig", name)
    except ExportError:
        return pretrained(
            "GenerationConfig", name, config_file_name="config.json", _from_model_config=True
        )


def pretrained(kind: str, name: str | os.PathLike[str], **options: Any) -> Any:
    """`from_pretrained` of the `transformers` class of that name."""
    with needing("transformers"):
        import transformers
    try:
        return getattr(transformers, kind).from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ExportError(f"cannot load the model '{os.fspath(name)}': {reason}") from error
