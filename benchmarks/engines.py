"""The engines that are timed. Each lives in a process of its own, which has its own peak memory."""

import multiprocessing
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.models import WORKLOADS, Workload
from benchmarks.more_models import MORE_WORKLOADS

Array = NDArray[Any]
Runner = Callable[[Sequence[Array]], Array]

ALL_WORKLOADS = WORKLOADS | MORE_WORKLOADS

# Seconds for a first run, in which some drivers compile.
PATIENCE = 60
# Seconds of runs in a turn, in which a GPU's clock comes up, or the scheduler wakes more cores.
BURST = 2.0

# In every process that `processes` starts. It may grow until the first has.
PRELOADED = ["benchmarks.models", "benchmarks.more_models"]

# Each is tried, and the fastest that gives the right result is timed.
NCNN_OPTIONS: dict[str, dict[str, bool]] = {
    "defaults": {},
    "no subgroups": {"use_subgroup_ops": False},
    "no Winograd": {"use_winograd_convolution": False},
}


def vkdelegate_runner(path: Path) -> Runner:
    import vkdelegate as vkd

    module = vkd.load(path, device=0)
    return lambda inputs: np.asarray(module(*inputs)[0])


def convert_for_ncnn(workload: Workload, stem: Path) -> None:
    import pnnx

    with torch.no_grad():
        torch.jit.trace(workload.peer_model, workload.peer_inputs).save(f"{stem}.pt")
    shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in workload.peer_inputs)
    command = [pnnx.EXEC_PATH, f"{stem}.pt", f"inputshape={shapes}", "fp16=0"]
    subprocess.run(command, cwd=stem.parent, check=True, capture_output=True)


def ncnn_runner(stem: Path, options: Mapping[str, bool]) -> Runner:
    """In fp32, unless the options say otherwise."""
    import ncnn

    if ncnn.get_gpu_count() == 0:
        raise RuntimeError("ncnn finds no Vulkan device")
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    halves = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage")
    for name, value in {**{f"use_{half}": False for half in halves}, **options}.items():
        setattr(net.opt, name, value)
    net.set_vulkan_device(0)
    if net.load_param(f"{stem}.ncnn.param") or net.load_model(f"{stem}.ncnn.bin"):
        raise RuntimeError("ncnn cannot load the converted model")

    def run(inputs: Sequence[Array]) -> Array:
        with net.create_extractor() as extractor:
            for index, array in enumerate(inputs):
                extractor.input(f"in{index}", ncnn.Mat(array[0]).clone())  # it has no batch axis
            return np.array(extractor.extract("out0")[1])

    return run


def eager_runner(model: str, device: str, dtype: torch.dtype = torch.float32) -> Runner:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    module = ALL_WORKLOADS[model]().model.requires_grad_(False).to(device, dtype)

    def run(inputs: Sequence[Array]) -> Array:
        tensors = (torch.from_numpy(x).to(device) for x in inputs)
        result = module(*(x.to(dtype) if x.is_floating_point() else x for x in tensors))[0]
        return result.float().cpu().numpy()

    return run


def processes(count: int) -> ProcessPoolExecutor:
    """Each starts with `PRELOADED` imported, and with no device open."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    return ProcessPoolExecutor(count, context)


_runners: list[Runner] = []  # in an engine's process, its one runner


def _open(environment: Mapping[str, str], make: Callable[[], Runner]) -> None:
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # ncnn lists the device's features
    _runners.append(make())


def _time(inputs: Sequence[Array], seconds: float) -> tuple[Array, float, float]:
    """The medians of as many runs as fill the time."""
    cpu, wall = list[float](), list[float]()
    while not wall or sum(wall) < seconds:
        start = time.process_time(), time.perf_counter()
        result = _runners[0](inputs)
        wall.append(time.perf_counter() - start[1])
        cpu.append(time.process_time() - start[0])
    return result, statistics.median(cpu), statistics.median(wall)


def error_of(result: Array, expected: Array) -> float:
    """The largest difference, relative to the largest value."""
    return float(np.abs(result.reshape(expected.shape) - expected).max() / np.abs(expected).max())


def with_own_caches(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Empty ones, so that an engine's first load is cold and its second warm."""
    own = tempfile.mkdtemp(dir=folder)
    names = ("VKD_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH")
    return {**environment, **dict.fromkeys(names, own)}


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) << 10


@dataclass
class Engine:
    """Seconds per run, with upload and download, and the largest error relative to eager's peak."""

    name: str
    inputs: Sequence[Array]
    expected: Array
    environment: Mapping[str, str]
    make: Callable[[], Runner]
    loads: list[float] = field(default_factory=list)
    error: float = 0
    cpu: list[float] = field(default_factory=list)
    wall: list[float] = field(default_factory=list)

    def open(self) -> None:
        """Loads, and runs once, since some drivers compile only then. Both count as the load."""
        self._process = processes(1)
        identity = self._process.submit(os.getpid).result()  # starts the process
        start = time.perf_counter()
        self._process.submit(_open, self.environment, self.make).result()
        try:
            self._process.submit(_time, self.inputs, 0).result(PATIENCE)
        except TimeoutError:
            os.kill(identity, signal.SIGKILL)
            raise RuntimeError(f"its first run takes more than {PATIENCE} s") from None
        self.loads.append(time.perf_counter() - start)

    def run(self, seconds: float = BURST) -> None:
        result, cpu, wall = self._process.submit(_time, self.inputs, seconds).result()
        self.error = float(np.maximum(self.error, error_of(result, self.expected)))
        self.cpu.append(cpu)
        self.wall.append(wall)

    def peak_bytes(self) -> int:
        return self._process.submit(peak_bytes).result()

    def close(self) -> None:
        self._process.shutdown()
