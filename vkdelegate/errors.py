"""The errors that vkdelegate raises on purpose."""


class Error(Exception):
    """Base of every error raised on purpose."""


class ExportError(Error):
    """A model cannot be turned into a program."""


class LoadError(Error):
    """A program cannot be read, or no device can run it."""


class InputError(Error):
    """A call's inputs have a wrong structure, dtype, size or value."""
