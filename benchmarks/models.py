"""The pretrained models that the benchmarks time and the tests check."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

_CLASSES = {number: str(number) for number in range(1000)}


@dataclass(frozen=True)
class Workload:
    model: torch.nn.Module
    inputs: tuple[torch.Tensor, ...]
    # What the peers run, which may be a part of the model. It gives the model's first output.
    peer_model: torch.nn.Module
    peer_inputs: tuple[torch.Tensor, ...]


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*inputs)[0]


def _published(kind: Any, name: str, config: Any) -> Any:
    """With VKD_BENCH_OFFLINE=1, the same architecture with random weights, which is as fast."""
    if os.environ.get("VKD_BENCH_OFFLINE") != "1":
        return kind.from_pretrained(name).eval()
    torch.manual_seed(0)
    return kind(config).eval()


def _image() -> tuple[torch.Tensor]:
    return (torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)),)


def resnet50() -> Workload:
    config = transformers.ResNetConfig(id2label=_CLASSES)
    model = _published(transformers.ResNetForImageClassification, "microsoft/resnet-50", config)
    return Workload(model, _image(), FirstOutput(model).eval(), _image())


def tokens(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids and their attention mask. The last quarter is padding."""
    ids = torch.randint(1000, 30000, (batch, length), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(length) < length - length // 4).long().repeat(batch, 1)
    return ids * mask, mask


def minilm() -> Workload:
    """The peers get the encoder layers alone, without the embeddings and the pooler."""
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    model = _published(transformers.BertModel, "sentence-transformers/all-MiniLM-L6-v2", config)
    ids, mask = tokens(1, 128)
    with torch.no_grad():
        embedded = model.embeddings(ids)
    additive = ((mask - 1) * 1e4).expand(1, 1, 128, 128).contiguous()
    return Workload(model, (ids, mask), FirstOutput(model.encoder).eval(), (embedded, additive))


def with_statistics(model: torch.nn.Module) -> torch.nn.Module:
    """Random layers pass no signal unless their norms take the statistics of one batch."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model.eval()


def mobilenet_v2() -> Workload:
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(id2label=_CLASSES)
    model = with_statistics(transformers.MobileNetV2ForImageClassification(config))
    return Workload(model, _image(), FirstOutput(model).eval(), _image())


def dinov2_small() -> Workload:
    """The peers get the encoder layers and the last norm alone, without the embeddings."""
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    model = _published(transformers.Dinov2Model, "facebook/dinov2-small", config)
    with torch.no_grad():
        embedded = model.embeddings(*_image())
    layers = torch.nn.Sequential(FirstOutput(model.encoder), model.layernorm).eval()
    return Workload(model, _image(), layers, (embedded,))


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "ResNet-50": resnet50,
    "MobileNetV2": mobilenet_v2,
    "MiniLM": minilm,
    "DINOv2-small": dinov2_small,
}
