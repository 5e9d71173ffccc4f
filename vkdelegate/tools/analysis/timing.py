"""Times dispatches by the device's clock."""

from collections.abc import Callable

from vkdelegate.runtime.method import DispatchTime


def fastest(profile: Callable[[], list[DispatchTime]], runs: int) -> list[DispatchTime]:
    """Each dispatch's best of several runs, after one in which drivers may still compile."""
    profile()
    every = [profile() for _ in range(runs)]
    # State or random numbers may steer a model another way in each run.
    alike = [run for run in every if [d.label for d in run] == [d.label for d in every[0]]]
    return [min(times, key=lambda time: time.seconds) for times in zip(*alike, strict=True)]
