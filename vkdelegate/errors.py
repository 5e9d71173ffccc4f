"""The errors that vkdelegate raises on purpose, and its warnings."""

import contextlib
import inspect
import sys
import traceback
import warnings
from collections.abc import Iterator


def warn(message: str) -> None:
    """Warns at the line that called into vkdelegate."""
    here = inspect.currentframe()
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(here)]
    ours = [depth for depth, name in enumerate(modules) if name.startswith("vkdelegate.")]
    warnings.warn(message, stacklevel=max(ours, default=0) + 2)


def for_this_system(linux: str, macos: str, windows: str) -> str:
    """Of three ways to install something."""
    return {"darwin": macos, "win32": windows}.get(sys.platform, linux)


class Error(Exception):
    """Base of every error raised on purpose."""


class ExportError(Error):
    """A model cannot be turned into a program."""


class LoadError(Error):
    """A program cannot be read, or no device can run it."""


class InputError(Error):
    """A call's inputs have a wrong structure, dtype, size or value."""


class MissingExtraError(ExportError, ModuleNotFoundError):
    """An optional dependency is not installed."""


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around imports that come with one of the package's extras."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs the package '{error.name}'; install vkdelegate's '{extra}' extra",
            name=error.name,
        ) from error
