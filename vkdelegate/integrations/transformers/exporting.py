"""From a model's name, folder or object to a program."""

import os
from typing import Any

import torch
from torch.export import ExportedProgram

from vkdelegate.edge import graphs
from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.cache import cache_format
from vkdelegate.integrations.transformers.capturing import capture_methods, only_embeds
from vkdelegate.integrations.transformers.configs import (
    checked_length,
    longest_sequence,
    warn_if_text_only,
)
from vkdelegate.integrations.transformers.equipping import Equipment
from vkdelegate.integrations.transformers.loading import pretrained
from vkdelegate.integrations.transformers.methods import (
    Decoder,
    Encode,
    EncoderDecoder,
    Limits,
    Plan,
    Rewind,
)
from vkdelegate.integrations.transformers.models import exportable
from vkdelegate.integrations.transformers.models import load_model as load_model
from vkdelegate.integrations.transformers.text.description import tokenizer_of
from vkdelegate.integrations.transformers.tracing import traced
from vkdelegate.integrations.transformers.vision import Seeing
from vkdelegate.program.program import Program
from vkdelegate.stages import partitioner_from, to_edge

_USUAL_LENGTH, _USUAL_CHUNK = 2048, 512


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
    `max_source_length` tokens, or from features in the shape of `source`. A model whose rotary
    scaling depends on the length has `plan(count)`.

    With its `tokenizer` or processor, the program goes from text to text, as `vkd.TextModel` and
    `vkd-generate` need it. A name or a folder brings its own, unless `tokenizer` is False.

    The name or folder of a sentence-transformers model gives a program that embeds up to
    `max_length` tokens instead.
    """
    partitioner = partitioner_from(partitioner_options, export)
    name = model if isinstance(model, str | os.PathLike) else None
    if name is not None and only_embeds(os.fspath(name)):
        if any(
            each is not None
            for each in (max_chunk, source, max_source_length, tokenizer, cache, calibration)
        ):
            raise ExportError(
                "a model that embeds takes only max_length and the partitioner's options"
            )
        methods, attachments = capture_methods(os.fspath(name), max_length, None, None)
        return to_edge(methods).to_backend(partitioner).to_program(attachments=attachments)
    given = None if tokenizer is False else tokenizer
    model = exportable(model, partitioner, calibration, getattr(given, "tokenizer", given))
    if given is not None and not hasattr(getattr(given, "tokenizer", given), "get_vocab"):
        raise ExportError(f"a {type(given).__name__} is no tokenizer")
    most = longest_sequence(model.config)
    length = checked_length("max_length", max_length, _USUAL_LENGTH, most)
    chunk = checked_length("max_chunk", max_chunk, _USUAL_CHUNK, length)
    kept = cache_format(cache, partitioner.precision)
    if tokenizer is None and name is not None:
        given = tokenizer_of(name)
    text = None if given is None else Equipment(model, name, given)
    ids, programs, longest = torch.zeros(1, 2, dtype=torch.int64), {}, None
    decoder: Decoder
    with torch.no_grad():
        if text and text.image_token is not None:
            decoder = Seeing(model, length, chunk, kept, text.image_token)
        elif not model.config.is_encoder_decoder:
            decoder = Decoder(model, length, chunk, kept)
        else:
            if model.main_input_name == "input_ids":
                longest = checked_length("max_source_length", max_source_length, _USUAL_CHUNK, most)
                source = ids
            elif source is None:
                source = _whisper_features(model)
            decoder = EncoderDecoder(model, length, chunk, source, longest, kept)
            programs["encode"] = traced(Encode(decoder), source, longest=longest)
        if not isinstance(decoder, Seeing):
            config = model.config if name is None else pretrained("AutoConfig", name)
            warn_if_text_only(config, text.why_blind if text else None)
        programs = _methods_of(decoder, programs) | (text.methods(decoder) if text else {})
    edge = to_edge(programs).to_backend(partitioner)
    if text is None:
        return edge.to_program()
    logits = graphs.value_of(graphs.outputs(programs["forward"].graph_module)[-1])
    return text.program(edge, partitioner, decoder, logits.shape[-1], longest)


def _methods_of(decoder: Decoder, others: dict[str, ExportedProgram]) -> dict[str, ExportedProgram]:
    ids = torch.zeros(1, min(decoder.max_chunk, 2), dtype=torch.int64)
    longest = decoder.max_chunk if decoder.max_chunk > 1 else None
    methods = {"forward": traced(decoder, ids, longest=longest), **others}
    if decoder.horizon:
        methods["plan"] = traced(Plan(decoder.store, decoder.horizon), torch.tensor(1))
    methods["limits"] = traced(Limits(decoder))
    return methods | {"rewind": traced(Rewind(decoder), torch.tensor(0))}


def _whisper_features(model: Any) -> torch.Tensor:
    if model.config.model_type != "whisper":
        raise ExportError(f"pass an example of the model's {model.main_input_name} as source=")
    return torch.zeros(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
