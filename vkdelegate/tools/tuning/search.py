"""Measures the ways in which a target could cut up matrix products."""

import contextlib
import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch

import vkdelegate as vkd
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.targets import resolve_targets

_TOLERANCE = 1e-4
# A larger block wastes more at the edges, so it is kept only if it is faster by this much.
_WORTHWHILE = 1.05
# A further tile must gain so much on products of these sizes.
_GAIN = 1.005
_ROWS = [round(8 * 1.2**step) for step in range(36)]
_COLUMNS = [unit << step for unit in (16, 24) for step in range(7)]


def _candidates(base: vkd.Target) -> list[Any]:
    """The target's own first."""
    if base.blocks:
        tiles = [Tile(*sides) for sides in ((1, 4), (2, 4), (4, 4), (8, 4), (8, 8))]
        shapes = itertools.product((16, 32, 64, 128), (32, 64, 128), (16, 32), tiles)
        blocks = itertools.starmap(Block, shapes)
        found: list[Any] = [b for b in blocks if b.is_sound and b.invocations in (128, 256)]
    else:
        sides = itertools.product((1, 2, 3, 4, 6, 7, 8), (4, 8, 16, 24, 32, 48, 64, 96))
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


@contextlib.contextmanager
def _timer(base: vkd.Target, shape: Any, device: vkd.Device) -> Iterator[Callable[[], float]]:
    """Gives GFLOP/s of a product that the shape divides, once that and an awkward one are right."""
    target, side = _with(base, [shape]), 384 if device.type == "software" else 2048
    height = shape.rows * (1 if target.blocks else target.lanes)
    rows, columns = (math.ceil(side / unit) * unit for unit in (height, shape.columns))

    def checked(model: torch.nn.Module, x: torch.Tensor) -> vkd.Module:
        module = vkd.load(vkd.export(model.eval(), (x,), targets=target), device)
        expected = model(x).detach()
        if not (module(x) - expected).abs().max() <= _TOLERANCE * expected.abs().max():
            raise vkd.Error("its result is wrong")
        return module

    torch.manual_seed(0)
    checked(torch.nn.Conv2d(5, 67, 3, padding=1), torch.randn(1, 5, 9, 11)).close()
    x = torch.randn(rows, side)
    with checked(torch.nn.Linear(side, columns), x) as module:
        yield lambda: 2e-9 * rows * columns * side / sum(t.seconds for t in module.profile(x))


def _speeds(base: vkd.Target, shapes: list[Any], device: vkd.Device, runs: int) -> dict[Any, float]:
    """Relative to the first sound shape. Clocks and other load drift by more than shapes differ,
    so each takes turns with that one."""
    speeds, yardstick = {}, None
    with contextlib.ExitStack() as kept:
        for shape in shapes:
            try:
                if yardstick is None:
                    yardstick = kept.enter_context(_timer(base, shape, device))
                    speeds[shape], rate = 1.0, max(yardstick() for _ in range(runs))
                else:
                    with _timer(base, shape, device) as timer:
                        pairs = [(timer(), yardstick()) for _ in range(runs)]
                    speeds[shape] = statistics.median(a / b for a, b in pairs)
                    rate = max(pairs)[0]
                print(f"{shape}: speed {speeds[shape]:.2f}, up to {rate:.1f} GFLOP/s", flush=True)
            except vkd.Error as error:
                print(f"{shape}: left out, since {error}", flush=True)
    return speeds


def _unmatched(blocks: list[Block]) -> list[Block]:
    """Those that no smaller one matches. A GPU needs small ones for its latency."""
    kept: list[Block] = []
    for block in sorted(blocks, key=lambda each: (each.rows * each.columns, -each.tile.speed)):
        within = [k for k in kept if block.rows % k.rows == 0 and block.columns % k.columns == 0]
        kept += [block] * all(block.tile.speed > _WORTHWHILE * k.tile.speed for k in within)
    return kept


def _fewest(tiles: list[Tile], lanes: int) -> list[Tile]:
    """Those that speed up a spread of sizes the most. Each means more shaders to load."""
    sizes = list(itertools.product(_ROWS, _COLUMNS))

    def time(chosen: list[Tile]) -> float:
        return statistics.fmean(
            min(padded(rows, t.rows * lanes) * padded(columns, t.columns) / t.speed for t in chosen)
            for rows, columns in sizes
        )

    def padded(size: int, unit: int) -> float:
        return math.ceil(size / unit) * unit / size

    kept = [min(tiles, key=lambda tile: time([tile]))]
    while time(more := min(([*kept, tile] for tile in tiles), key=time)) * _GAIN < time(kept):
        kept = more
    return kept


def tuned(name: str, start: str | None, wanted: str | None, most: int | None, runs: int) -> Any:
    """The target that suits this device alone, with the shapes that are worth having."""
    with vkd.load(vkd.export(torch.nn.ReLU(), (torch.ones(1),)), wanted) as module:
        device, (base,) = module.device, resolve_targets(start or module.target)
        identity = module.device_properties("vendorID", "driverID", "deviceType")
    print(f"{device}, from the target {base.name}")
    speeds = _speeds(base, _candidates(base)[:most], device, runs)
    if not speeds:
        raise vkd.Error(f"no candidate gave the right result on {device.name}")
    best = max(speeds.values())
    rated = [_at_speed(shape, round(speed / best, 2)) for shape, speed in speeds.items()]
    target = _with(base, _unmatched(rated) if base.blocks else _fewest(rated, base.lanes))
    return dataclasses.replace(target, name=name, suits={k: (v, v) for k, v in identity.items()})
