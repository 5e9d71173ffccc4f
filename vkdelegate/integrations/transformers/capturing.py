"""Captures one plain pass of a published model, on inputs that are made up for its kind."""

import inspect
from typing import Any

import torch
import transformers
from torch.export import Dim, ExportedProgram
from transformers.image_processing_base import ImageProcessingMixin

from vkdelegate.errors import ExportError, warn
from vkdelegate.integrations.transformers.configs import (
    checked_length,
    longest_sequence,
    warn_if_text_only,
)
from vkdelegate.integrations.transformers.embedding import embedder_of, embedding_text, has_steps
from vkdelegate.integrations.transformers.loading import pretrained
from vkdelegate.stages import capture

_USUAL_LENGTH, _EXAMPLE_LENGTH, _USUAL_SIDE = 512, 128, 224
_SAMPLES_PER_SECOND = 16_000


def class_of(name: str) -> Any:
    """The one that the model was saved from, with its head."""
    config = pretrained("AutoConfig", name)
    saved = [getattr(transformers, each, None) for each in config.architectures or ()]
    return next(filter(None, saved), None) or transformers.MODEL_MAPPING.get(type(config), None)


def only_embeds(name: str) -> bool:
    kind = class_of(name)
    return kind is not None and not kind.can_generate() and has_steps(name)


def capture_pretrained(
    name: str, max_length: int | None, max_batch: int | None, side: int | None
) -> ExportedProgram:
    """The number of tokens is dynamic, and with `max_batch` so is the batch."""
    return capture_methods(name, max_length, max_batch, side, embeds=False)[0]["forward"]


def capture_methods(
    name: str, max_length: int | None, max_batch: int | None, side: int | None, embeds: bool = True
) -> tuple[dict[str, ExportedProgram], dict[str, bytes]]:
    """With their attachments. A sentence-transformers model has `embed` beside `forward`."""
    if (kind := class_of(name)) is None:
        raise ExportError(f"transformers has no class for the model '{name}'")
    model = pretrained(kind.__name__, name, dtype=torch.float32).eval()
    model.config.use_cache = False
    batch = {0: Dim("batch", min=1, max=max_batch)} if (max_batch or 1) > 1 else {}
    inputs, lengths = _examples(model, name, 2 if batch else 1, max_length, side)
    shapes = {key: {**batch, **lengths.get(key, {})} or None for key in inputs}
    methods, attachments = {"forward": _captured(model, inputs, shapes)}, {}
    if embeds and model.main_input_name == "input_ids":
        try:
            if embedder := embedder_of(model, name):
                methods["embed"] = _captured(embedder, inputs, shapes)
                attachments = embedding_text(name, lengths["input_ids"][1].max)
        except ExportError as error:
            warn(f"the program gets no method 'embed' for sentence embeddings: {error}")
    return methods, attachments


def _captured(model: Any, inputs: dict[str, torch.Tensor], shapes: Any) -> ExportedProgram:
    # By position as far as the model's own order allows, so that a call may be either way.
    order = list(inspect.signature(model.forward).parameters)
    leading = next((i for i, key in enumerate(order) if key not in inputs), len(order))
    rest = dict(inputs)
    return capture(model, tuple(rest.pop(key) for key in order[:leading]), rest, shapes)


def _examples(
    model: Any, name: str, batch: int, max_length: int | None, side: int | None
) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    config, main = model.config, model.main_input_name
    generator, lengths = torch.Generator().manual_seed(0), {}
    if main == "input_ids":
        warn_if_text_only(config)
        most = longest_sequence(config)
        longest = checked_length("max_length", max_length, _USUAL_LENGTH, most)
        shape = batch, min(_EXAMPLE_LENGTH, longest)
        ids = torch.randint(config.get_text_config().vocab_size, shape, generator=generator)
        inputs = {main: ids, "attention_mask": torch.ones_like(ids)}
        length = Dim("length", min=1, max=longest)
        lengths = {key: {1: length} for key in inputs}
    elif main == "pixel_values":
        size = (side, side) if side else _image_size(name, config)
        channels = getattr(config, "num_channels", 3)
        inputs = {main: torch.randn(batch, channels, *size, generator=generator)}
    elif main == "input_values":
        inputs = {main: torch.randn(batch, max_length or _SAMPLES_PER_SECOND, generator=generator)}
    elif config.model_type == "whisper":
        frames = config.num_mel_bins, 2 * config.max_source_positions
        inputs = {main: torch.randn(batch, *frames, generator=generator)}
    else:
        raise ExportError(
            f"'{name}' takes {main}, for which no example can be made up; capture it with "
            "torch.export.export, and pass the file from torch.export.save"
        )
    if config.is_encoder_decoder and model.can_generate():
        inputs["decoder_input_ids"] = torch.zeros(batch, 1, dtype=torch.int64)
    return inputs, lengths


def _image_size(name: str, config: Any) -> tuple[int, int]:
    """What the model's image processor gives."""
    try:
        settings = ImageProcessingMixin.get_image_processor_dict(name)[0]
    except OSError:
        settings = {}
    size = settings.get("crop_size") or settings.get("size") or getattr(config, "image_size", None)
    if isinstance(size, dict):
        size = (size["height"], size["width"]) if "height" in size else size.get("shortest_edge")
    size = size or _USUAL_SIDE
    return (size, size) if isinstance(size, int) else tuple(size)
