"""What runs inside a worker. Importing it does one export, which the forked workers then skip."""

import functools
import gc
import logging
import os
import signal
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import vkdelegate as vkd
from conformance.graphs import places
from conformance.graphs.generator import generate
from conformance.graphs.judge import judge
from scripts.drivers import hold_open, software_drivers


def _drivers_by_age() -> list[Path]:
    """One that the environment names may be newer than the system's."""
    system = software_drivers()
    fetched = system.pop("lavapipe26", None)
    named = map(Path, os.environ.get("VK_ICD_FILENAMES", "").split(os.pathsep))
    return [path for path in (*system.values(), *named, fetched) if path and path.is_file()]


def serve(channel: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # torch.export prints the graph that it fails on
    hold_open(_drivers_by_age())
    functions: dict[str, Callable[..., Any]] = {
        "find": places.find,
        "generate": generate,
        "judge": functools.partial(judge, tell=lambda outcome: channel.send(("told", outcome))),
    }
    while True:
        name, arguments = channel.recv()
        try:
            channel.send(("returned", functions[name](*arguments)))
        except vkd.Error as error:
            channel.send(("raised", error))
        except Exception:
            channel.send(("failed", traceback.format_exc()))


warnings.simplefilter("ignore")
logging.getLogger("torch").setLevel(logging.CRITICAL)
torch.set_num_threads(1)
vkd.to_edge(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2, 2),)))
gc.freeze()
