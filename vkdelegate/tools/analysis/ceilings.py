"""What a device achieves at best, measured with the kernels of one target."""

from dataclasses import dataclass

import torch

import vkdelegate as vkd
from vkdelegate.tools.analysis.timing import fastest


@dataclass(frozen=True)
class Ceilings:
    operations_per_second: float  # of a large matrix product
    bytes_per_second: float  # read and written by a pass over more than the caches hold


def measure(device: vkd.Device, target: str) -> Ceilings:
    side, elements = (512, 8 << 20) if device.type == "software" else (2048, 32 << 20)

    def best(model: torch.nn.Module, x: torch.Tensor, amount: float) -> float:
        with vkd.load(vkd.export(model.eval(), (x,), targets=target), device) as module:
            return amount / sum(each.seconds for each in fastest(lambda: module.profile(x), 3))

    product = best(torch.nn.Linear(side, side), torch.ones(2 * side, side), 4 * side**3)
    return Ceilings(product, best(torch.nn.ReLU(), torch.ones(elements), 8 * elements))
