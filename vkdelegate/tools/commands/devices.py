"""Lists the Vulkan devices, with the target that each picks."""

import argparse
import dataclasses

import vkdelegate as vkd
from vkdelegate.tools import probe
from vkdelegate.tools.commands import arguments


def describe(parser: argparse.ArgumentParser) -> None:
    arguments.add_json(parser)


def _picked(device: int | None) -> tuple[int | None, str | None]:
    try:
        with probe.load(device) as module:
            return module.device.index, module.target
    except vkd.LoadError as error:
        arguments.say(str(error))
        return None, None


def run(options: argparse.Namespace) -> None:
    devices, default = vkd.devices(), _picked(None)[0]
    rows = [
        {**dataclasses.asdict(d), "target": _picked(d.index)[1], "default": d.index == default}
        for d in devices
    ]
    if options.json:
        arguments.print_json(rows)
        return
    for row in rows:
        print(f"{row['index']}: {row['name']}{' (default)' * row['default']}")
        print(f"   {row['type']}; driver {row['driver']}; target {row['target'] or 'unknown'}")
