"""What the steps of the report share."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import vkdelegate as vkd
from benchmarks import engines
from vkdelegate.runtime.method import DispatchTime
from vkdelegate.tools.analysis.timing import fastest

Job = Callable[[], None]
# A step's part of the report. Its "faults" are our own failures, and not those of a peer.
Findings = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    device: vkd.Device
    manifest: Path  # of the device's driver
    targets: list[str]  # the GPU targets that the device can run, best first
    folder: Path  # for exported models, which later runs use again
    models: Sequence[str]
    widths: Sequence[str]
    seeds: range  # of the random graphs
    # Whether the work is cut to what shows that each step runs.
    rehearsal: bool

    @property
    def eager_device(self) -> str:
        is_nvidia = "nvidia" in self.device.name.lower()
        return "cuda" if is_nvidia and torch.cuda.is_available() else "cpu"


def _with_threads(count: int, job: Job) -> None:
    torch.set_num_threads(count)
    job()


def prepare(jobs: Sequence[Job]) -> None:
    """Runs untimed work on all cores."""
    cores = os.cpu_count() or 1
    threads = max(cores // max(len(jobs), 1), 1)
    with engines.processes(cores) as pool:
        for future in [pool.submit(_with_threads, threads, job) for job in jobs]:
            future.result()


def profile_of(profile: Callable[[], list[DispatchTime]], runs: int) -> list[dict[str, Any]]:
    return list(map(dataclasses.asdict, fastest(profile, runs)))


def say(*parts: object) -> None:
    print(*parts, flush=True)
