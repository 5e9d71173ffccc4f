"""Counts what the compilers of real GPUs make of our kernels, and of ncnn's and ggml's.

Nothing runs, and no GPU is needed. A run without options writes the tables of docs/compilers.md.
"""

import argparse
import functools
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.compilers import check, peers, programs, tables
from benchmarks.compilers.assembly import is_readable
from benchmarks.compilers.gpus import GPUS, POWERVR, PRECISIONS, V3D, Gpu
from benchmarks.compilers.lab import CHECKOUT, Failure, Lab
from benchmarks.compilers.layers import LAYERS, Layer
from benchmarks.compilers.measuring import OURS, Result, measure_family, measure_ours, measure_peer
from vkdelegate.errors import Error
from vkdelegate.tools.console import say

# These take minutes for a model, so they get models only when they are asked for.
_SLOW = (POWERVR, V3D)
_PAGE = CHECKOUT / "docs/compilers.md"
_MARKED = re.compile(r"(?<=<!-- make bench-gpus -->\n).*(?=<!-- end -->)", re.DOTALL)


def _layers(word: str) -> list[Layer]:
    try:
        return [layer for layer in LAYERS if word in (layer.kind, "all")] or [Layer.parse(word)]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _setting(word: str) -> tuple[str, str]:
    name, _, value = word.partition("=")
    if not value or name in ("precision", "targets", "weights", "activations"):
        raise argparse.ArgumentTypeError(f"'{word}' is not NAME=VALUE for a further option")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.compilers", description=__doc__)
    add = parser.add_argument
    add("--gpus", nargs="+", choices=GPUS, metavar="GPU", help=", ".join(GPUS))
    add(
        "--layers",
        nargs="+",
        type=_layers,
        help="all, a kind, or KIND-AxBxC, such as int4-1x576x1536",
    )
    add("--models", nargs="+", choices=["all", *programs.MODELS, programs.LARGE_MODEL])
    add("--families", action="store_true", help="those of benchmarks/families.py, in fp32")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    add("--peers", nargs="*", choices=peers.PEERS, default=peers.PEERS, help="by default, both")
    add("--target", help="a name or a file, in place of the one that each GPU picks")
    add(
        "--set",
        nargs="+",
        type=_setting,
        default=[],
        metavar="NAME=VALUE",
        help="for the partitioner",
    )
    add("--write", action="store_true", help="put these tables in place of the manual's")
    add("--kernels", action="store_true", help="also print a row for each kernel")
    add(
        "--check",
        action="store_true",
        help="only check that the x86-64 drivers compile every template",
    )
    return parser


def _prepare(gpus: Sequence[Gpu], peer_names: Sequence[str]) -> str:
    """Gives the versions."""
    versions: dict[str, None] = {}
    for architecture in sorted({gpu.family.architecture for gpu in gpus}):
        lab = Lab(architecture)
        lab.prepare(bool(peer_names))
        versions["Mesa " + lab.version("mesa-vulkan-drivers").rpartition("-")[0]] = None
        if peer_names:
            peers.prepare(lab)
            versions |= {f"{peer} {peers.version(lab, peer)}": None for peer in peer_names}
    return ", ".join(versions)


def _in(call: programs.Call, target: str) -> str:
    """A target from a file has a name of its own."""
    return next(iter(call.plans)) if Path(target).is_file() else target


def _jobs(
    options: argparse.Namespace, all_gpus: Sequence[Gpu], names: Sequence[str]
) -> Iterator[Callable[[], Result]]:
    settings = dict(options.set)

    @functools.cache
    def wanted(name: str, precision: str) -> str:
        return options.target or programs.picked_target(GPUS[name], precision, settings)

    for_models = [gpu for gpu in all_gpus if options.gpus or gpu.family not in _SLOW]
    if options.families:
        from benchmarks.families import FAMILIES  # which imports torch

        picked = {gpu.name: wanted(gpu.name, "fp32") for gpu in for_models}
        for name in FAMILIES:
            say(name)
            (call,) = programs.exported(name, "fp32", sorted({*picked.values()}), settings)
            for gpu in for_models:
                yield functools.partial(
                    measure_family, gpu, call, "fp32", _in(call, picked[gpu.name])
                )
    for name in names:
        layer = Layer.parse(name) if Layer.is_named(name) else None
        gpus = all_gpus if layer else for_models
        is_quantized = layer.weights if layer else name.startswith("SmolLM2")
        for precision in options.precisions:
            if "activations" in PRECISIONS[precision] and not is_quantized:
                continue
            say(f"{name} in {precision}")
            targets = [wanted(gpu.name, precision) for gpu in gpus]
            for call in programs.exported(name, precision, sorted(set(targets)), settings):
                for gpu, target in zip(gpus, targets, strict=True):
                    yield functools.partial(measure_ours, gpu, call, precision, _in(call, target))
            # ggml decides for itself whether to quantize its activations.
            for peer in options.peers if "activations" not in PRECISIONS[precision] else ():
                for gpu in gpus:
                    if layer and peers.is_compared(peer, layer, gpu) and is_readable(gpu.family):
                        yield functools.partial(measure_peer, gpu, peer, layer, precision)


def _measure(options: argparse.Namespace) -> int:
    gpus = [GPUS[name] for name in dict.fromkeys(options.gpus or GPUS)]
    if not (options.layers or options.models or options.families):
        options.layers, options.models, options.families = [LAYERS], ["all"], True
    layers = [layer.name for group in options.layers or () for layer in group]
    groups = [programs.MODELS if word == "all" else [word] for word in options.models or ()]
    models = [name for group in groups for name in group]
    versions = _prepare(gpus, options.peers if layers else ())
    say(versions)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = _jobs(options, gpus, list(dict.fromkeys([*layers, *models])))
        results = list(pool.map(lambda job: job(), jobs))
    for kernels in map(tables.keep_kernels, results):
        if options.kernels:
            print(kernels)
    others = ", ".join(gpu.title for gpu in GPUS.values() if gpu not in gpus)
    remark = f" This run left out {others}." if others and options.write else ""
    text = f"These are from {versions}.{remark}\n\n{tables.summary(results)}"
    print(text)
    say(f"Each kernel's figures, assembly and GLSL are under {tables.KERNELS}")
    if options.write:
        _PAGE.write_text(_MARKED.sub(lambda _: text, _PAGE.read_text()))
    return any(result.failure for result in results if result.engine == OURS)


def _check() -> int:
    gpus = [gpu for gpu in GPUS.values() if gpu.family.architecture == "amd64"]
    say(_prepare(gpus, ()))
    faults = list(check.faults(gpus))
    print("\n".join(faults) or f"{len(gpus)} GPUs pick their targets and compile every template.")
    return bool(faults)


def main(words: Sequence[str]) -> int | str:
    options = _parser().parse_args(words or ["--write"])
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the fake GPUs need Debian on x86-64"
    try:
        return _check() if options.check else _measure(options)
    except subprocess.CalledProcessError as error:
        return f"the set-up failed in {Path(error.cmd[0]).name}"
    except (Error, Failure) as error:
        return str(error)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
