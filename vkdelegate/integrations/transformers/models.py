"""A model with its weights, as an export needs it."""

import os
from typing import Any

import torch
import transformers

from vkdelegate.backend.partitioner import VulkanPartitioner
from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.loading import pretrained


def load_model(name: str | os.PathLike[str]) -> Any:
    """A causal language model or an encoder-decoder, by its name or folder, in float32."""
    config, kind = pretrained("AutoConfig", name), "AutoModelForCausalLM"
    if config.is_encoder_decoder:
        hears = type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
        kind = "AutoModelForSpeechSeq2Seq" if hears else "AutoModelForSeq2SeqLM"
    elif type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        kind = "AutoModelForImageTextToText" if sees else kind
    return pretrained(kind, name, dtype=torch.float32).eval()


def exportable(
    model: str | os.PathLike[str] | Any,
    partitioner: VulkanPartitioner,
    calibration: str | None,
    tokenizer: Any,
) -> Any:
    """The model to trace, from its name, its folder or itself."""
    model = load_model(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        raise ExportError(f"a {type(model).__name__} is no transformers model that can generate")
    if model.training or model.dtype is not torch.float32:
        raise ExportError(
            "the model must be in float32 and not training; call model.float().eval()"
        )
    return model
