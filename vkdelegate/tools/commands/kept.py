"""Keeps exported programs in the cache folder. Finding one needs neither torch nor transformers."""

import contextlib
import hashlib
import os
from importlib import metadata
from pathlib import Path
from typing import Any

import vkdelegate as vkd
from vkdelegate.errors import needing, warn
from vkdelegate.program.files import cache_folder
from vkdelegate.runtime.native import library_path

# A program can have gigabytes.
_MOST_KEPT = 4
_PACKAGES = ("vkdelegate", "torch", "transformers", "tokenizers")


def _stamp(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns


def _identity(model: str) -> Any:
    """A folder's files, or the revision of a published model."""
    if Path(model).is_dir():
        return [_stamp(path) for path in sorted(Path(model).resolve().iterdir()) if path.is_file()]
    with needing("transformers"):
        from huggingface_hub import hf_hub_download
    return hf_hub_download(model, "config.json")


def place_for(model: str, options: Any) -> Path | None:
    """It changes with the model, the options, the devices and the software. None for a model that
    cannot be found, which its export then reports."""
    try:
        identity = _identity(model), [metadata.version(name) for name in _PACKAGES]
    except (OSError, ValueError, metadata.PackageNotFoundError):
        return None
    settings = sorted(each for each in os.environ.items() if each[0].startswith("VKD_"))
    facts = identity, options, settings, vkd.devices(), _stamp(library_path())
    return (
        cache_folder() / "programs" / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.vkd"
    )


def loaded(place: Path | None, device: str | None) -> vkd.Module | None:
    """None if there is no such program, or if it is damaged."""
    if place is None or not place.is_file():
        return None
    with contextlib.suppress(OSError):
        place.touch()
    with contextlib.suppress(vkd.LoadError):
        return vkd.load(place, device)
    return None


def keep(program: "vkd.Program", place: Path) -> None:
    """In the place of the one that has gone unused the longest."""
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        others = sorted(place.parent.glob("*.vkd"), key=lambda path: -path.stat().st_mtime_ns)
        for path in others[_MOST_KEPT - 1 :]:
            path.unlink(missing_ok=True)
        program.save(place)
    except (OSError, vkd.Error) as error:
        warn(f"the program cannot be kept for the next run: {error}")
