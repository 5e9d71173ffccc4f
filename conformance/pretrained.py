"""Models at their real size. All but MobileNetV2 have their published weights."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from benchmarks import models

Built = tuple[torch.nn.Module, dict[str, Any]]


def _workload(name: str, *names: str) -> Callable[[], Built]:
    def build() -> Built:
        workload = models.WORKLOADS[name]()
        return workload.model, dict(zip(names, workload.inputs, strict=True))

    return build


def _whisper_encoder() -> Built:
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", dtype=torch.float32)
    return model.encoder.eval(), {"input_features": torch.randn(1, 80, 3000) * 0.5}


def _smollm2() -> Built:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.eval(), {"input_ids": models.tokens(1, 32)[0], "use_cache": False}


PRETRAINED: dict[str, Callable[[], Built]] = {
    "ResNet-50": _workload("ResNet-50", "pixel_values"),
    "MobileNetV2": _workload("MobileNetV2", "pixel_values"),
    "MiniLM": _workload("MiniLM", "input_ids", "attention_mask"),
    "DINOv2-small": _workload("DINOv2-small", "pixel_values"),
    "Whisper-tiny encoder": _whisper_encoder,
    "SmolLM2-135M": _smollm2,
}
