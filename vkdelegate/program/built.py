"""Shared libraries that are compiled at first use, and kept in the cache folder."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import xxhash

from vkdelegate.program.files import cache_folder, replace_file

Loaded = TypeVar("Loaded")


def _is_whole(path: Path) -> bool:
    """A kept library ends in its checksum, which the loader ignores."""
    stored = path.read_bytes() if os.access(path, os.R_OK) else b""
    return xxhash.xxh3_64_digest(stored[:-8]) == stored[-8:]


def built_library(
    kind: str, inputs: bytes, build: Callable[[Path], None], load: Callable[[Path], Loaded]
) -> Loaded:
    """`inputs` are all that the library depends on, and `build` writes it to a path."""
    kept = cache_folder() / kind / f"{xxhash.xxh3_128_hexdigest(inputs)}.so"
    if _is_whole(kept):
        return load(kept)
    with tempfile.TemporaryDirectory() as folder:
        build(built := Path(folder, kept.name))
        try:
            kept.parent.mkdir(parents=True, exist_ok=True)
            replace_file(kept, [code := built.read_bytes(), xxhash.xxh3_64_digest(code)])
        except OSError:  # a cache that is broken only costs time
            kept = built
        return load(kept)
