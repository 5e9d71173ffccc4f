"""Loads the parts of a published model."""

import os
from typing import Any

from vkdelegate.errors import ExportError, needing


def pretrained(kind: str, name: str | os.PathLike[str], **options: Any) -> Any:
    """`from_pretrained` of the `transformers` class of that name."""
    with needing("transformers"):
        import transformers
    try:
        return getattr(transformers, kind).from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ExportError(f"cannot load the model '{os.fspath(name)}': {reason}") from error
