"""The quick part: each GPU picks the intended target, and compiles every template."""

from collections.abc import Iterator, Sequence

from benchmarks.compilers import programs
from benchmarks.compilers.assembly import is_readable
from benchmarks.compilers.gpus import PRECISIONS, Gpu
from benchmarks.compilers.lab import CHECKOUT
from benchmarks.compilers.measuring import Result, measure_ours

# What a GPU of no known family gets must compile everywhere too.
_FOR_UNKNOWN = "mobile"


def faults(gpus: Sequence[Gpu]) -> Iterator[str]:
    unused = {path.stem for path in CHECKOUT.glob("shaders/*.glsl")} - {"bounds"}  # wraps others
    for number, precision in enumerate(PRECISIONS):
        targets = sorted({_FOR_UNKNOWN, *(gpu.intended[number] for gpu in gpus)})
        (call,) = programs.exported(programs.TEMPLATES, precision, targets, {})
        for gpu in gpus:
            where, intended = f"{gpu.title} under {precision}", gpu.intended[number]
            if (picked := programs.picked_target(gpu, precision, {})) != intended:
                yield f"{where} picks '{picked}', not '{intended}'"
            for target in [intended] if number else [intended, _FOR_UNKNOWN]:
                result = measure_ours(gpu, call, precision, target, with_prepacks=True)
                if fault := result.failure or _unread(result):
                    yield f"{where}, in '{target}': {fault}"
                unused -= {launch.template for launch in call.plans[target].launches}
    if unused:
        yield f"no GPU was given a kernel of {', '.join(sorted(unused))}; see every_template()"


def _unread(result: Result) -> str:
    """A new Mesa may rename a statistic or an instruction."""
    if any(kernel.listing.spills is None for kernel in result.kernels):
        return "the driver's statistics are not understood"
    if is_readable(result.gpu.family) and not any(k.listing.inner for k in result.kernels):
        return "no inner loop is found in the assembly"
    return ""
