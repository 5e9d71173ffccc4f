"""A model with its weights, as an export needs it."""

import contextlib
import os
from typing import Any

import torch
import transformers

from vkdelegate.backend.partitioner import VulkanPartitioner
from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.calibration import calibrate, windows_of
from vkdelegate.integrations.transformers.loading import pretrained
from vkdelegate.integrations.transformers.widening import keeping_narrow_weights, widened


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


def _mapped(name: str | os.PathLike[str]) -> Any:
    """Its 16-bit weights stay in their files, unless it is quantized and so must be computed."""
    is_plain = not getattr(pretrained("AutoConfig", name), "quantization_config", None)
    with keeping_narrow_weights() if is_plain else contextlib.nullcontext():
        return load_model(name)


def _require_calibratable(model: Any, weights: str | None, text: object, tokenizer: Any) -> None:
    if not isinstance(text, str):
        raise ExportError(f"calibration is a {type(text).__name__}, expected a string of text")
    if weights != "int4":
        raise ExportError(f"calibration needs weights='int4', but weights is {weights!r}")
    if model.config.is_encoder_decoder:
        raise ExportError("calibration is for causal language models, not for encoder-decoders")
    if not callable(tokenizer):
        raise ExportError("calibration needs the model's tokenizer; pass it as tokenizer=")


def exportable(
    model: str | os.PathLike[str] | Any,
    partitioner: VulkanPartitioner,
    calibration: str | None,
    tokenizer: Any,
) -> Any:
    """The float32 model to trace, from its name, its folder or itself. With a `calibration`, the
    partitioner gets the weights that were quantized for that text."""
    if isinstance(model, str | os.PathLike):
        name, model = model, _mapped(model)
        if calibration is not None and tokenizer is None:
            tokenizer = pretrained("AutoTokenizer", name)
    if not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        raise ExportError(f"a {type(model).__name__} is no transformers model that can generate")
    if model.training:
        raise ExportError("the model must not be training; call model.eval()")
    model = widened(model)
    if model.dtype is not torch.float32:
        raise ExportError(
            f"the model is in {model.dtype}, expected float32, bfloat16 or float16; call "
            "model.float()"
        )
    if calibration is not None:
        _require_calibratable(model, partitioner.weights, calibration, tokenizer)
        partitioner.calibrated = calibrate(model, windows_of(calibration, tokenizer, model))
    return model
