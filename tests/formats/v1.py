"""The model in `v1.vkd`, which `python -m tests.formats.v1` wrote. Never write that file again."""

from pathlib import Path

import torch
from torch import nn
from torch._higher_order_ops import map as map_rows

import vkdelegate as vkd


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))
        self.register_buffer("weight", torch.arange(16.0).view(4, 4) / 8 - 1)

    def forward(self, rows, flip):
        mixed = map_rows(lambda row, total: row @ self.weight + total, rows, self.total)
        return {"mixed": torch.cond(flip, lambda x: -x, lambda x: x.relu(), (mixed,))}


class Accumulate(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model.total.add_(x).clone()


def export():
    model, rows = Model(), {0: torch.export.Dim("rows", min=1, max=16)}
    example = (torch.ones(3, 4), torch.tensor(True))
    methods = {
        "forward": torch.export.export(model, example, dynamic_shapes=(rows, None)),
        "accumulate": torch.export.export(Accumulate(model), (torch.ones(4),)),
    }
    return vkd.to_edge(methods).to_backend(vkd.VulkanPartitioner()).to_program()


if __name__ == "__main__":
    export().save(Path(__file__).with_suffix(".vkd"))
