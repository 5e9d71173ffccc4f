"""Finds the device that each target is tried on."""

import contextlib
import ctypes
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch

import vkdelegate as vkd
from conformance.graphs.case import Place
from scripts.drivers import software_drivers
from vkdelegate.backend.targets import resolve_targets


def hold_open(manifests: Sequence[Path]) -> None:
    """Spares the loader mapping each driver again for every module.

    The newest goes first: the libraries that it brings serve the others too, but not vice versa.
    """
    for manifest in reversed(manifests):
        library = json.loads(manifest.read_text())["ICD"]["library_path"]
        ctypes.CDLL(str(manifest.parent / library) if "/" in library else library)


def _devices(device: str | None, drivers: Sequence[str]) -> list[Place]:
    installed = {name: path for name, path in software_drivers().items() if path}
    if missing := [name for name in drivers if name not in installed]:
        raise vkd.Error(f"the driver {missing[0]} is not installed; there are {list(installed)}")
    if not drivers and (
        device or not installed or any(each.type != "software" for each in vkd.devices())
    ):
        return [Place("", device=device)]
    return [Place("", name, str(installed[name])) for name in drivers or reversed(installed)]


def find(targets: Sequence[str], device: str | None, drivers: Sequence[str]) -> list[Place]:
    """A place for each target, on the device that picks it if there is one. Without `targets`,
    for all the built-in ones that can run. Software drivers serve where there is no GPU."""
    wanted = resolve_targets(targets or None, halves=True)
    program = vkd.export(torch.nn.ReLU(), (torch.ones(1),), targets=wanted)
    places: dict[str, Place] = {}
    for where in _devices(device, drivers):
        # Without a target, the device picks its own.
        for target in [*(each.name for each in wanted), None]:
            with (
                mock.patch.dict(os.environ, where.environment),
                contextlib.suppress(vkd.LoadError),
                vkd.load(program, where.device, target=target) as module,
            ):
                found = replace(
                    where, target=module.target, label=where.label or module.device.name
                )
                if module.target not in places or (target is None and found.label in found.target):
                    places[module.target] = found
    unable = [each.name for each in wanted if each.name not in places]
    if not places or (targets and unable):
        raise vkd.Error(f"no device here can run the targets {', '.join(unable)}")
    return [places[each.name] for each in wanted if each.name in places]
