"""From a model's name, folder or object to a program."""

import os
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from vkdelegate.edge import torch_private
from vkdelegate.edge.repeats import TracingRepeatsOnce
from vkdelegate.errors import ExportError, warn
from vkdelegate.integrations.transformers.cache import cache_format
from vkdelegate.integrations.transformers.identity import digest_of
from vkdelegate.integrations.transformers.loading import pretrained
from vkdelegate.integrations.transformers.methods import (
    Constant,
    Decoder,
    Encode,
    EncoderDecoder,
    Limits,
    Plan,
    Rewind,
)
from vkdelegate.integrations.transformers.models import exportable
from vkdelegate.integrations.transformers.models import load_model as load_model
from vkdelegate.program.program import Program
from vkdelegate.stages import capture, partitioner_from, to_edge

_USUAL_LENGTH, _USUAL_CHUNK = 2048, 512


def warn_if_text_only(config: Any) -> None:
    """For an export that takes nothing but tokens."""
    parts = {"vision_config": "images", "audio_config": "sound"}
    kinds = [kind for name, kind in parts.items() if getattr(config, name, None) is not None]
    if others := " or ".join(kinds):
        warn(f"only this {config.model_type} model's text part is exported; it takes no {others}")


def longest_sequence(config: Any) -> int | None:
    """The most tokens that the decoder was made for, where the model says."""
    names = ("max_target_positions", "max_position_embeddings")
    return next(filter(None, (getattr(config.get_text_config(), n, None) for n in names)), None)


def checked_length(name: str, given: int | None, usual: int, most: int | None) -> int:
    if given is None:
        return min(usual, most or usual)
    if not isinstance(given, int) or given < 2 or given > (most or given):
        bound = f" and at most {most}" if most else ""
        raise ExportError(f"{name} is {given!r}, expected at least 2{bound}")
    return given


def _traced(
    module: torch.nn.Module, example: torch.Tensor | None = None, longest: int | None = None
) -> ExportedProgram:
    """With `longest`, the example's second size is dynamic."""
    shapes = ({1: Dim("tokens", min=1, max=longest)},) if longest else None
    with TracingRepeatsOnce(), torch_private.lazy_modules():
        return capture(module, () if example is None else (example,), None, shapes)


def export(
    model: str | os.PathLike[str] | Any,
    *,
    max_length: int | None = None,
    max_chunk: int | None = None,
    source: torch.Tensor | None = None,
    max_source_length: int | None = None,
    tokenizer: Any = None,
    cache: str | None = None,
    calibration: str | None = None,
    **partitioner_options: Any,
) -> Program:
    """A program with a cache of `max_length` tokens as its state, for one sequence at a time.

    `forward(input_ids)` appends 1 to `max_chunk` tokens, and gives the logits that follow them.
    `limits()` gives the room left in the cache, `max_chunk` and the size of the vocabulary. An
    encoder-decoder also has `encode(source)`, which starts a sequence from up to
    `max_source_length` tokens, or from features in the shape of `source`. With a `tokenizer`,
    `tokenizer_digest()` gives a hash of its vocabulary. A model with a recurrent state takes one
    token at a time. One whose rotary scaling depends on the length has `plan(count)`.
    """
    partitioner = partitioner_from(partitioner_options)
    name = model if isinstance(model, str | os.PathLike) else None
    model = exportable(model, partitioner, calibration, tokenizer)
    if tokenizer is not None and not hasattr(tokenizer, "get_vocab"):
        raise ExportError(f"a {type(tokenizer).__name__} is no tokenizer")
    warn_if_text_only(model.config if name is None else pretrained("AutoConfig", name))
    most = longest_sequence(model.config)
    length = checked_length("max_length", max_length, _USUAL_LENGTH, most)
    chunk = checked_length("max_chunk", max_chunk, _USUAL_CHUNK, length)
    kept = cache_format(cache, partitioner.precision)
    ids, programs = torch.zeros(1, 2, dtype=torch.int64), {}
    with torch.no_grad():
        if not model.config.is_encoder_decoder:
            decoder = Decoder(model, length, chunk, kept)
        else:
            longest = None
            if model.main_input_name == "input_ids":
                source, longest = (
                    ids,
                    checked_length("max_source_length", max_source_length, _USUAL_CHUNK, most),
                )
            elif source is None:
                source = _whisper_features(model)
            decoder = EncoderDecoder(model, length, chunk, source, longest, kept)
            programs["encode"] = _traced(Encode(decoder), source, longest)
        if decoder.horizon:
            programs["plan"] = _traced(Plan(decoder.store, decoder.horizon), torch.tensor(1))
        is_single = decoder.max_chunk == 1
        programs = {
            "forward": _traced(decoder, ids[:, :1]) if is_single else _traced(decoder, ids, chunk),
            **programs,
            "limits": _traced(Limits(decoder)),
            "rewind": _traced(Rewind(decoder), torch.tensor(0)),
        }
    if tokenizer is not None:
        programs["tokenizer_digest"] = _traced(Constant(digest_of(tokenizer)))
    return to_edge(programs).to_backend(partitioner).to_program()


def _whisper_features(model: Any) -> torch.Tensor:
    if model.config.model_type != "whisper":
        raise ExportError(f"pass an example of the model's {model.main_input_name} as source=")
    return torch.zeros(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
