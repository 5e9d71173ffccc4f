"""Finds the device that each target is tried on."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

import vkdelegate as vkd
from conformance.graphs.case import Place
from conformance.graphs.reference import evaluate
from conformance.graphs.script import target_code
from scripts.drivers import environment, software_drivers
from vkdelegate.backend.targets import resolve_targets

# lavapipe 26 has matrices of half the side, and compiles large tiles for minutes.
_SMALL_MATRICES = "matrices=(MatrixBlock(16, 32, 32, Tile(8, 16), 8, 8),)"


def _devices(device: str | None, drivers: Sequence[str]) -> list[Place]:
    installed = {name: path for name, path in software_drivers().items() if path}
    if missing := [name for name in drivers if name not in installed]:
        raise vkd.Error(f"the driver {missing[0]} is not installed; there are {list(installed)}")
    if not drivers and (
        device or not installed or any(each.type != "software" for each in vkd.devices())
    ):
        return [Place("", device=device)]
    return [Place("", name, str(installed[name])) for name in drivers or [*installed][::-1]]


def _able(devices: Sequence[Place], names: Sequence[str], changes: str = "") -> Iterator[Place]:
    """Each pair of a device and a target that it can run."""
    targets = [evaluate(target_code(Place(name, changes=changes))) for name in names]
    program = vkd.export(torch.nn.ReLU(), (torch.ones(1),), targets=targets)
    for where in devices:
        for name in names:
            with (
                environment(where.environment),
                contextlib.suppress(vkd.LoadError),
                vkd.load(program, where.device, target=name) as module,
            ):
                label = where.label or module.device.name
                yield replace(where, target=name, label=label, changes=changes)


def find(targets: Sequence[str], device: str | None, drivers: Sequence[str]) -> list[Place]:
    """A place for each target; without any, for all the built-in ones that can run. Software
    drivers serve where there is no GPU, and a target that is named after one runs on that."""
    known = [target.name for target in resolve_targets(None, halves=True, integers=True)]
    if unknown := [name for name in targets if name not in known]:
        raise vkd.Error(f"there is no target {unknown[0]!r}; there are {', '.join(known)}")
    names, devices = list(dict.fromkeys(targets)) or known, _devices(device, drivers)
    able = list(_able(devices, names))
    for name in (name for name in names if name.endswith("matrices")):
        if all(place.target != name for place in able):
            able += _able(devices, [name], _SMALL_MATRICES)
    able.sort(key=lambda place: place.label not in place.target)
    places = {name: next((p for p in able if p.target == name), None) for name in names}
    unable = [name for name, place in places.items() if place is None]
    if not able or (targets and unable):
        raise vkd.Error(f"no device here can run the targets {', '.join(unable)}")
    return list(filter(None, places.values()))
