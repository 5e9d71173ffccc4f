"""From a model's name, folder or object to a program."""

import os
from typing import Any

import torch
import transformers
from torch.export import Dim, ExportedProgram

from vkdelegate.edge import torch_private
from vkdelegate.edge.repeats import TracingRepeatsOnce
from vkdelegate.errors import ExportError, warn
from vkdelegate.integrations.transformers.identity import digest_of
from vkdelegate.integrations.transformers.loading import pretrained
from vkdelegate.integrations.transformers.methods import (
    Constant,
    Decoder,
    Encode,
    EncoderDecoder,
    Limits,
    Plan,
)
from vkdelegate.program.program import Program
from vkdelegate.stages import capture, partitioner_from, to_edge

_USUAL_LENGTH, _USUAL_CHUNK = 2048, 512


def load_model(name: str | os.PathLike[str]) -> Any:
    """A causal language model or an encoder-decoder, by its name or folder, in float32."""
    config, kind = pretrained("AutoConfig", name), "AutoModelForCausalLM"
    if config.is_encoder_decoder:
        hears = type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
        kind = "AutoModelForSpeechSeq2Seq" if hears else "AutoModelForSeq2SeqLM"
    elif type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        kind = "AutoModelForImageTextToText" if sees else kind
    model = pretrained(kind, name, dtype=torch.float32).eval()
    if not _other_inputs(model.config):  # the class may be that of the language model alone
        warn_if_text_only(config)
    return model


def _other_inputs(config: Any) -> list[str]:
    parts = {"vision_config": "images", "audio_config": "sound"}
    return [kind for name, kind in parts.items() if getattr(config, name, None) is not None]


def warn_if_text_only(config: Any) -> None:
    """For an export that takes nothing but tokens."""
    if others := " or ".join(_other_inputs(config)):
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
    model = load_model(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        raise ExportError(f"a {type(model).__name__} is no transformers model that can generate")
    if model.training or model.dtype is not torch.float32:
        raise ExportError(
            "the model must be in float32 and not training; call model.float().eval()"
        )
    if tokenizer is not None and not hasattr(tokenizer, "get_vocab"):
        raise ExportError(f"a {type(tokenizer).__name__} is no tokenizer")
    warn_if_text_only(model.config)
    most = longest_sequence(model.config)
    length = checked_length("max_length", max_length, _USUAL_LENGTH, most)
    chunk = checked_length("max_chunk", max_chunk, _USUAL_CHUNK, length)
    ids, programs = torch.zeros(1, 2, dtype=torch.int64), {}
    with torch.no_grad():
        if not model.config.is_encoder_decoder:
            decoder = Decoder(model, length, chunk)
        else:
            longest = None
            if model.main_input_name == "input_ids":
                source, longest = (
                    ids,
                    checked_length("max_source_length", max_source_length, _USUAL_CHUNK, most),
                )
            elif source is None:
                source = _whisper_features(model)
            decoder = EncoderDecoder(model, length, chunk, source, longest)
            programs["encode"] = _traced(Encode(decoder), source, longest)
        if decoder.horizon:
            programs["plan"] = _traced(Plan(decoder.store, decoder.horizon), torch.tensor(1))
        is_single = decoder.max_chunk == 1
        programs = {
            "forward": _traced(decoder, ids[:, :1]) if is_single else _traced(decoder, ids, chunk),
            **programs,
            "limits": _traced(Limits(decoder)),
        }
    if tokenizer is not None:
        programs["tokenizer_digest"] = _traced(Constant(digest_of(tokenizer)))
    return to_edge(programs).to_backend(partitioner).to_program()


def _whisper_features(model: Any) -> torch.Tensor:
    if model.config.model_type != "whisper":
        raise ExportError(f"pass an example of the model's {model.main_input_name} as source=")
    return torch.zeros(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
