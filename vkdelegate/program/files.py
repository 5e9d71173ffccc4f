"""Writing a file whole or not at all, and where cached ones go."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path


def replace_file(path: Path, pieces: Iterable[bytes | memoryview], *, durable: bool = True) -> None:
    """Readers see the old file or the new one. If `durable`, so do those after a power cut."""
    if path.exists() and not path.is_file():
        reason = os.strerror(errno.EISDIR) if path.is_dir() else "it is not a regular file"
        raise OSError(errno.EINVAL, reason)
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    file = partial.open("xb")
    try:
        with file:
            file.writelines(pieces)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cache_folder() -> Path:
    if chosen := os.environ.get("VKD_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "vkdelegate")
