"""What a model's configuration says about its export."""

from typing import Any

from vkdelegate.errors import ExportError, warn


def warn_if_text_only(config: Any, reason: str | None = None) -> None:
    """For an export that takes nothing but tokens."""
    parts = {"vision_config": "images", "audio_config": "sound"}
    kinds = [kind for name, kind in parts.items() if getattr(config, name, None) is not None]
    if others := " or ".join(kinds):
        warn(
            f"only this {config.model_type} model's text part is exported; it takes no {others}"
            + (f", since {reason}" if reason else "")
        )


def longest_sequence(config: Any) -> int | None:
    """The most tokens that the decoder was made for, where the model says."""
    names = ("max_target_positions", "max_position_embeddings")
    return next(filter(None, (getattr(config.get_text_config(), n, None) for n in names)), None)


def checked_length(name: str, given: int | None, usual: int, most: int | None) -> int:
    if given is None:
        return min(usual, most or usual)
    if not isinstance(given, int) or given < 2 or given > (most or given):
        bound = f" and at most {most}" if most else ""
        raise ExportError(f"{name} is {given!r}, expected at least 2{bound}")
    return given
