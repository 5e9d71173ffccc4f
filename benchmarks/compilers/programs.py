"""Keeps exported programs in the build folder, and runs them on the fake GPUs."""

import functools
import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from benchmarks.compilers.gpus import PRECISIONS, Gpu
from benchmarks.compilers.lab import CHECKOUT, FOLDER, Dispatch, Failure, Lab
from benchmarks.compilers.layers import Layer
from benchmarks.compilers.plan import Plan, plan_of
from vkdelegate.program.container import Reader
from vkdelegate.program.notes import Notes

MODELS = ("ResNet-50", "MobileNetV2", "MiniLM", "DINOv2-small", "SmolLM2-sixth")
LARGE_MODEL = "SmolLM2-135M"  # takes minutes to export, and has the kernels of its sixth
TEMPLATES = "templates"  # a model that needs each of them
_PROBE = "product-3x3x3"
_CPU_SECONDS = 900
# What an export depends on.
_SOURCES = (
    "vkdelegate/**/*.py",
    "shaders/**/*.glsl",
    "benchmarks/families.py",
    "benchmarks/models.py",
    "benchmarks/compilers/layers.py",
    "benchmarks/compilers/plan.py",
    "benchmarks/compilers/programs.py",
    "benchmarks/compilers/subjects.py",
)


@dataclass(frozen=True)
class Call:
    name: str
    file: Path
    inputs: Sequence[Path]
    multiply_adds: int
    plans: Mapping[str, Plan]  # by target


@functools.cache
def _sources_key() -> str:
    paths = sorted(path for pattern in _SOURCES for path in CHECKOUT.glob(pattern))
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in paths))


def _subject(name: str) -> Any:
    from benchmarks.compilers import subjects  # which imports torch

    if name == TEMPLATES:
        return subjects.every_template()
    if name in subjects.FAMILIES:
        return subjects.family_subject(name)
    if Layer.is_named(name):
        return subjects.layer_subject(Layer.parse(name))
    return subjects.model_subject(name)


def exported(
    name: str, precision: str, targets: Sequence[str] | None, options: Mapping[str, str]
) -> list[Call]:
    """Exports a layer or model, unless these sources have done so. None is the default targets."""
    folder = FOLDER / "programs" / f"{name}-{precision}"
    files = [Path(target).read_bytes() for target in targets or () if Path(target).is_file()]
    key, kept = (_sources_key(), sorted(options.items()), files), folder / "calls.pickle"
    if kept.exists():
        earlier_key, earlier_targets, calls = pickle.loads(kept.read_bytes())
        if earlier_key == key and set(targets or [""]) <= set(earlier_targets or [""]):
            return pickle.loads(calls)
        kept.unlink()
    from benchmarks.compilers.subjects import noting_templates

    subject = _subject(name)
    folder.mkdir(parents=True, exist_ok=True)
    with noting_templates() as templates:
        program = subject.export(**PRECISIONS[precision], targets=targets, **options)
    program.save(folder / "model.vkd")
    reader, calls = Reader((folder / "model.vkd").read_bytes()), []
    names = [variant.target.decode() for variant in reader.delegate(0).variants]
    for title, case in subject.cases.items():
        inputs = [folder / f"{title} {index}.npy" for index in range(len(case.inputs))]
        for path, tensor in zip(inputs, case.inputs, strict=True):
            np.save(path, tensor.numpy())
        shapes = [tensor.shape for tensor in case.inputs]
        plans = {target: plan_of(reader, target, shapes, templates) for target in names}
        calls.append(Call(title, folder / "model.vkd", inputs, case.multiply_adds, plans))
    # The calls are read only by the sources that wrote them.
    kept.write_bytes(pickle.dumps((key, targets, pickle.dumps(calls))))
    return calls


def _run(
    gpu: Gpu, call: Call, *options: str, skipped: Sequence[int], **environment: str
) -> tuple[str, list[Dispatch]]:
    lab = Lab(gpu.family.architecture)
    inputs = [f"--input={path}" for path in call.inputs]
    command: list[str | Path] = [lab.runner, call.file, *inputs, "--repeat=1", *options]
    return lab.run(gpu, command, _CPU_SECONDS, environment, skipped)


def picked_target(gpu: Gpu, precision: str, options: Mapping[str, str]) -> str:
    """Of the default ones."""
    (call,) = exported(_PROBE, precision, None, options)
    keys = [key for plan in call.plans.values() for key in (*plan.prepack_keys, *plan.sources)]
    return re.findall(r", target (.*)", _run(gpu, call, skipped=keys)[0])[0]


def dispatches(gpu: Gpu, call: Call, target: str, with_prepacks: bool = False) -> list[Dispatch]:
    """One for each launch of the target's plan."""
    plan = call.plans[target]
    skipped = [] if with_prepacks else plan.prepack_keys
    # A repeated run records nothing, so the last dispatches are those of one run.
    found = _run(gpu, call, f"--target={target}", skipped=skipped)[1][-len(plan.launches) :]
    if [d.listing.stem.partition("-")[0] for d in found] != [str(e.key) for e in plan.launches]:
        raise Failure("the runtime's dispatches are not those that the file was read to have")
    return found


def listings(gpu: Gpu, call: Call, target: str) -> dict[Path, str]:
    """With the GLSL of each shader, also those that a run on a fake GPU never reaches."""
    reader, sources = Reader(call.file.read_bytes()), dict[int, str]()
    for number in range(len(reader.program.partitions)):
        delegate = reader.delegate(number)
        known = Notes.unpack(reader.blob(delegate.notes)).sources
        (variant,) = (each for each in delegate.variants if each.target.decode() == target)
        sources |= {each.shader: known[each.shader] for each in variant.dispatches}
    skipped = [key for key in call.plans[target].prepack_keys if key not in sources]
    try:
        _run(gpu, call, f"--target={target}", skipped=skipped, STATISTICS_ALL="1")
    except Failure as failure:
        # The load has compiled them all. A size that a fake GPU gives may be anything.
        if "the number read at" not in str(failure):
            raise
    folder = Lab(gpu.family.architecture).listings(gpu)
    return {next(folder.glob(f"{key}*.txt")): source for key, source in sources.items()}
