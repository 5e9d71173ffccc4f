"""The figures of one engine, for one layer or model on one GPU."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.compilers import peers, programs, work
from benchmarks.compilers.assembly import Count, Listing, read_listing
from benchmarks.compilers.gpus import GPUS, Gpu
from benchmarks.compilers.lab import Failure
from benchmarks.compilers.layers import Layer

OURS = "vkdelegate"
# The operations of all other templates are two for each multiply-add.
_NO_PRODUCTS = ("pointwise", "rows", "scatter", "sort", "quantize_rows")
# The turns after which half_matmul.glsl adds its float16 sums to its float32 ones.
_RUN = re.compile(r"run_end = min\(turn \+ (\d+)")


@dataclass
class Kernel:
    """A shader, with the sums over its dispatches."""

    title: str
    path: Path
    listing: Listing
    source: str | None = None
    dispatches: int = 0
    slots: float = 0

    @property
    def counted(self) -> Count | None:
        """Its inner loop, or else all of it; None if that does not multiply."""
        inner = self.listing.inner
        count = inner.own if inner else self.listing.whole
        return count if count and count.multiply_adds else None

    @property
    def spills(self) -> bool:
        """In a loop, where the loops are known."""
        listing = self.listing
        return bool(listing.spill_accesses if listing.whole else listing.spills)


@dataclass(frozen=True)
class Traffic:
    dispatches: int
    barriers: int
    moved_bytes: int
    least_bytes: int
    small_share: float  # of the operations, in dispatches that do not fill the GPU


@dataclass
class Result:
    gpu: Gpu
    subject: str
    precision: str
    engine: str
    multiply_adds: int
    target: str = ""
    kernels: list[Kernel] = field(default_factory=list)  # the one with the most work first
    traffic: Traffic | None = None
    failure: str = ""

    @property
    def slots(self) -> float:
        return sum(kernel.slots for kernel in self.kernels)

    @property
    def main(self) -> Kernel:
        """The kernel whose counted code has the most multiply-adds."""
        return max(self.kernels, key=lambda k: k.counted.multiply_adds if k.counted else 0)


@functools.cache
def _listing(path: Path, gpu_name: str) -> Listing:
    subgroup = path.stem.partition("-")[2]
    text = path.read_text(errors="replace")
    return read_listing(text, GPUS[gpu_name].family, int(subgroup) if subgroup else None)


def _by_work(kernels: Mapping[Path, Kernel]) -> list[Kernel]:
    return sorted(kernels.values(), key=lambda kernel: -kernel.slots)


def measure_ours(
    gpu: Gpu, call: programs.Call, precision: str, target: str, with_prepacks: bool = False
) -> Result:
    result = Result(gpu, call.name, precision, OURS, call.multiply_adds, target)
    plan, kernels, small = call.plans[target], dict[Path, Kernel](), 0
    try:
        dispatches = programs.dispatches(gpu, call, target, with_prepacks)
    except Failure as failure:
        result.failure = str(failure)
        return result
    for launch, dispatch in zip(plan.launches, dispatches, strict=True):
        path, invocations = dispatch.listing, dispatch.invocations
        listing = _listing(path, gpu.name)
        title = f"{launch.template} for {launch.operator.removeprefix('aten.')}"
        kernel = kernels.setdefault(path, Kernel(title, path, listing, plan.sources[launch.key]))
        kernel.dispatches += 1
        small += launch.operations * (invocations < gpu.fill)
        if not listing.whole:
            continue
        if launch.template in _NO_PRODUCTS:
            # The only loop of a pointwise kernel is for what float16 has not held.
            read = 0 if launch.template == "pointwise" else max(launch.operands)
            kernel.slots += work.other_slots(listing, invocations, read)
        else:
            run = max(map(int, _RUN.findall(plan.sources[launch.key])), default=0)
            nests = "attention" in launch.template
            kernel.slots += work.product_slots(
                listing, invocations, launch.operations / 2, run, nests
            )
    result.kernels = _by_work(kernels)
    result.traffic = Traffic(
        len(dispatches),
        sum(dispatch.follows_barrier for dispatch in dispatches[1:]),
        sum(sum(launch.operands) for launch in plan.launches),
        plan.least_bytes,
        small / sum(launch.operations for launch in plan.launches),
    )
    return result


def measure_family(gpu: Gpu, call: programs.Call, precision: str, target: str) -> Result:
    """Only its kernels' resources, since its work depends on data."""
    result = Result(gpu, call.name, precision, OURS, 0, target)
    try:
        for path, source in programs.listings(gpu, call, target).items():
            result.kernels.append(Kernel("kernel", path, _listing(path, gpu.name), source))
    except Failure as failure:
        result.failure = str(failure)
    return result


def _multiplying(kernels: Sequence[Kernel]) -> list[int]:
    """The places of those whose counted code has at least half the most multiply-adds."""
    counts = [kernel.counted.multiply_adds if kernel.counted else 0 for kernel in kernels]
    return [place for place, count in enumerate(counts) if 2 * count >= max(counts)]


def measure_peer(gpu: Gpu, peer: str, layer: Layer, precision: str) -> Result:
    """The dispatches that multiply are taken to have equal shares of the layer."""
    result = Result(gpu, layer.name, precision, peer, layer.multiply_adds)
    try:
        dispatches = peers.dispatches(gpu, peer, layer, precision)
    except Failure as failure:
        result.failure = str(failure)
        return result
    kernels: dict[Path, Kernel] = {}
    for place, dispatch in enumerate(dispatches):
        path = dispatch.listing
        kernels.setdefault(path, Kernel(f"dispatch {place}", path, _listing(path, gpu.name)))
    products = _multiplying([kernels[dispatch.listing] for dispatch in dispatches])
    # ncnn converts the layout of what it uploads and downloads, which a network does only once.
    kept = range(products[0], products[-1] + 1) if peer == "ncnn" else range(len(dispatches))
    for place in kept:
        kernel, invocations = kernels[dispatches[place].listing], dispatches[place].invocations
        kernel.dispatches += 1
        if place in products:
            share = layer.multiply_adds / len(products)
            kernel.slots += work.product_slots(kernel.listing, invocations, share)
        else:
            kernel.slots += work.other_slots(kernel.listing, invocations, 0)
    result.kernels = [kernel for kernel in _by_work(kernels) if kernel.dispatches]
    return result
