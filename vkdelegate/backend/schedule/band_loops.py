"""Finds the calls that a schedule repeats for each band of an image. `bands.py` has made them."""

from collections.abc import Sequence
from dataclasses import dataclass

from vkdelegate.backend.ir.calls import Call, Origin
from vkdelegate.backend.ir.kernel import Band

POISONING = Origin("poison")


@dataclass(frozen=True)
class BandLoop:
    times: range  # among the calls
    last: Band


def band_loops(calls: Sequence[Call]) -> list[BandLoop]:
    """Each goes from the first call that depends on a band to the last that writes one out."""
    ends = {
        kernel.band: (time, kernel)
        for time, call in enumerate(calls)
        if isinstance(kernel := call.form.kernel, Band)
    }
    loops = []
    for band, (end, last) in ends.items():
        start = next(time for time, call in enumerate(calls) if band in call.form.kernel.bands)
        # Where a plan is debugged, a buffer is poisoned before each use.
        while start and calls[start - 1].origin == POISONING:
            start -= 1
        loops.append(BandLoop(range(start, end + 1), last))
    return loops
