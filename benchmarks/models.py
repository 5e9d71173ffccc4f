"""The pretrained models that the benchmarks time and the tests check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers


@dataclass(frozen=True)
class Workload:
    model: torch.nn.Module
    inputs: tuple[torch.Tensor, ...]
    # What ncnn runs, which may be a part of the model. It gives the model's first output.
    peer_model: torch.nn.Module
    peer_inputs: tuple[torch.Tensor, ...]


class _FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*inputs)[0]


def resnet50() -> Workload:
    name = "microsoft/resnet-50"
    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    inputs = (torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)),)
    return Workload(model, inputs, _FirstOutput(model).eval(), inputs)


def tokens(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids and their attention mask. The last quarter is padding."""
    ids = torch.randint(1000, 30000, (batch, length), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(length) < length - length // 4).long().repeat(batch, 1)
    return ids * mask, mask


def minilm() -> Workload:
    """ncnn gets the encoder layers alone, without the embeddings and the pooler."""
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    ids, mask = tokens(1, 128)
    with torch.no_grad():
        embedded = model.embeddings(ids)
    additive = ((mask - 1) * 1e4).expand(1, 1, 128, 128).contiguous()
    return Workload(model, (ids, mask), _FirstOutput(model.encoder).eval(), (embedded, additive))


WORKLOADS: dict[str, Callable[[], Workload]] = {"ResNet-50": resnet50, "MiniLM": minilm}
