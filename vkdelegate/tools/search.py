"""Measures the ways in which a target could cut up matrix products."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import torch

import vkdelegate as vkd
from vkdelegate.backend.target_files import save_target
from vkdelegate.backend.targets import resolve_targets
from vkdelegate.backend.tiles import Block, Tile
from vkdelegate.tools.timing import fastest

__all__ = ["own_target", "save_target", "tuned"]

_TOLERANCE = 1e-4
# A larger shape wastes more at the edges, so it is kept only if it is faster by this much.
_WORTHWHILE = 1.02


def _candidates(base: vkd.Target) -> list[Any]:
    """The target's own first."""
    if base.blocks:
        tiles = [Tile(*sides) for sides in ((1, 4), (2, 4), (4, 4), (8, 4), (8, 8))]
        shapes = itertools.product((16, 32, 64, 128), (32, 64, 128), (16, 32), tiles)
        blocks = itertools.starmap(Block, shapes)
        found: list[Any] = [b for b in blocks if b.is_sound and b.invocations in (128, 256)]
    else:
        sides = itertools.product((1, 2, 3, 4, 6, 7, 8), (4, 8, 16, 32, 48, 64))
        found = [Tile(m, n) for m, n in sides if m * n <= 256 and n % base.sharers == 0]
    return list(
        dict.fromkeys(_at_speed(each, 1) for each in (*(base.blocks or base.tiles), *found))
    )


def _at_speed(shape: Any, speed: float) -> Any:
    if isinstance(shape, Block):
        return dataclasses.replace(shape, tile=_at_speed(shape.tile, speed))
    return dataclasses.replace(shape, speed=speed)


def _with(base: vkd.Target, shapes: list[Any]) -> vkd.Target:
    changes: dict[str, Any] = {"blocks" if base.blocks else "tiles": tuple(shapes)}
    return dataclasses.replace(base, **changes)


def _speed(target: vkd.Target, shape: Any, device: vkd.Device, runs: int) -> float:
    """GFLOP/s of a product that the shape divides. The result at awkward sizes is checked too."""
    side = 384 if device.type == "software" else 2048
    height = shape.rows * (1 if target.blocks else target.lanes)
    rows, columns = (math.ceil(side / unit) * unit for unit in (height, shape.columns))
    torch.manual_seed(0)
    checked = torch.nn.Conv2d(5, 67, 3, padding=1), torch.randn(1, 5, 9, 11)
    timed = torch.nn.Linear(side, columns), torch.randn(rows, side)
    for model, x in (checked, timed):
        with vkd.load(vkd.export(model.eval(), (x,), targets=target), device) as module:
            expected = model(x).detach()
            if not (module(x) - expected).abs().max() <= _TOLERANCE * expected.abs().max():
                raise vkd.Error("its result is wrong")
            times = fastest(functools.partial(module.profile, x), runs)
    return 2 * rows * columns * side / sum(time.seconds for time in times) / 1e9


def own_target(device: str | None, precision: str) -> str:
    """The built-in target that a device picks."""
    with vkd.load(
        vkd.export(torch.nn.ReLU(), (torch.ones(1),), precision=precision), device
    ) as module:
        return module.target


def tuned(name: str, start: str | None, wanted: str | None, most: int | None, runs: int) -> Any:
    """The target that suits this device alone, with the shapes that no smaller one matches."""
    with vkd.load(vkd.export(torch.nn.ReLU(), (torch.ones(1),)), wanted) as module:
        device, (base,) = module.device, resolve_targets(start or module.target)
        identity = module.device_properties("vendorID", "driverID", "deviceType")
    print(f"{device}, from the target {base.name}")
    speeds = {}
    for shape in _candidates(base)[:most]:
        try:
            speeds[shape] = _speed(_with(base, [shape]), shape, device, runs)
            print(f"{shape}: {speeds[shape]:.1f} GFLOP/s", flush=True)
        except vkd.Error as error:
            print(f"{shape}: left out, since {error}", flush=True)
    if not speeds:
        raise vkd.Error(f"no candidate gave the right result on {device.name}")
    kept: list[Any] = []
    for shape in sorted(speeds, key=lambda each: (each.rows * each.columns, -speeds[each])):
        within = [k for k in kept if shape.rows % k.rows == 0 and shape.columns % k.columns == 0]
        kept += [shape] * all(speeds[shape] > _WORTHWHILE * speeds[k] for k in within)
    best = max(speeds.values())
    target = _with(base, [_at_speed(shape, round(speeds[shape] / best, 3)) for shape in kept])
    return dataclasses.replace(target, name=name, suits={k: (v, v) for k, v in identity.items()})
