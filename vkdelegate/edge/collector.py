"""Keeps Python's garbage collector out of an export's way."""

import contextlib
import gc
from collections.abc import Iterator

_THRESHOLD = 50_000


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Export makes millions of objects, and the collector would walk all of them many times."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _THRESHOLD:  # it is off, or an export is already under way
        yield
        return
    gc.set_threshold(_THRESHOLD, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
