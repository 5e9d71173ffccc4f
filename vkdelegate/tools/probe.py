"""A tiny model for checking a device. Its program is in the package, so that needs no torch.

As a script it prints JSON: the devices, or what one of them makes of the model. A broken driver
then ends only that process.
"""

import dataclasses
import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import vkdelegate as vkd

PROGRAM = Path(__file__).with_name("probe.vkd")
WEIGHTS = np.sin(np.arange(16 * 8, dtype=np.float32)).reshape(16, 8)
INPUT = np.cos(np.arange(4 * 16, dtype=np.float32)).reshape(4, 16)


def export() -> "vkd.Program":
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(16, 8, bias=False), torch.nn.Softmax(1))
    model.load_state_dict({"0.weight": torch.from_numpy(WEIGHTS.T)})
    return vkd.export(model.eval(), (torch.from_numpy(INPUT),), require_full=True)


def load(device: int | str | None, program: Any = PROGRAM) -> vkd.Module:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*software")
        return vkd.load(program, device)


def check(device: int | str | None, program: Any = PROGRAM) -> dict[str, Any]:
    powers = np.exp(INPUT.astype(np.float64) @ WEIGHTS)
    with load(device, program) as module:
        error = np.abs(module(INPUT) - powers / powers.sum(1, keepdims=True)).max()
    if not error <= 1e-4:
        raise vkd.Error(f"the result on {module.device} is off by {error:.1e}")
    return {"index": module.device.index, "target": module.target}


def _answer(question: str) -> Any:
    if question == "devices":
        return list(map(dataclasses.asdict, vkd.devices()))
    return check(question or None)


if __name__ == "__main__":
    try:
        print(json.dumps({"answer": _answer(sys.argv[1])}))
    except vkd.Error as error:
        print(json.dumps({"error": str(error)}))
