"""Gives a generating program what the text library needs: a description, and further methods."""

import os
from typing import Any

import torch
from torch.export import ExportedProgram

from vkdelegate.backend.partitioner import VulkanPartitioner
from vkdelegate.errors import ExportError, warn
from vkdelegate.integrations.transformers import choosing
from vkdelegate.integrations.transformers.identity import digest_of
from vkdelegate.integrations.transformers.loading import pretrained
from vkdelegate.integrations.transformers.methods import Constant, Decoder
from vkdelegate.integrations.transformers.settings import decoder_prompt, describe_settings
from vkdelegate.integrations.transformers.speech import LogMel, describe_speech, extractor_of
from vkdelegate.integrations.transformers.text.description import Description
from vkdelegate.integrations.transformers.tracing import traced
from vkdelegate.integrations.transformers.vision import See, Seeing, describe_vision
from vkdelegate.program.program import Program
from vkdelegate.stages import EdgeProgram, to_edge, with_methods


def _image_processor_of(model: Any, name: str | os.PathLike[str] | None) -> Any:
    if name is None or getattr(model.config, "vision_config", None) is None:
        return None
    try:
        return pretrained("AutoProcessor", name)
    except (ExportError, ImportError) as error:
        warn(f"the model's processor for images cannot be loaded: {' '.join(str(error).split())}")
        return None


class Equipment:
    """`given` is the model's tokenizer, or a processor that has one."""

    def __init__(self, model: Any, name: str | os.PathLike[str] | None, given: Any) -> None:
        tokenizer = self._tokenizer = getattr(given, "tokenizer", given)
        processor = _image_processor_of(model, name) if given is tokenizer else given
        sees = hasattr(processor, "image_processor") and not model.config.is_encoder_decoder
        chatter = processor if sees and processor.chat_template else tokenizer
        self._model, self._processor = model, processor
        self._description = description = Description(tokenizer, chatter)
        self._parts = parts = description.parts
        if "tokenizer" not in parts:
            return
        if model.config.model_type == "whisper":
            with description.trying("speech", "the program cannot transcribe"):
                self._extractor = extractor_of(model, name, processor)
                parts["speech"] = describe_speech(model, self._extractor, tokenizer)
        elif "chat" in parts and chatter is processor:
            with description.trying("vision", None), torch.no_grad():
                parts["vision"] = describe_vision(model, processor)

    @property
    def image_token(self) -> int | None:
        return self._parts.get("vision", {}).get("token")

    @property
    def why_blind(self) -> str | None:
        return self._parts["omitted"].get("vision")

    def methods(self, decoder: Decoder) -> dict[str, ExportedProgram]:
        """Those that are exported as the model is."""
        methods = {"tokenizer_digest": traced(Constant(digest_of(self._tokenizer)))}
        if isinstance(decoder, Seeing):
            vision = self._parts["vision"]
            tile = torch.zeros(vision["height"], vision["width"], 3, dtype=torch.uint8)
            methods["see"] = traced(See(decoder, self._processor), tile, torch.tensor(0))
        return methods

    def _describe(self, decoder: Decoder, logit_count: int, longest_source: int | None) -> None:
        model, parts = self._model, self._parts
        parts["settings"] = describe_settings(model.generation_config)
        with self._description.trying("decoder", "the program cannot generate text by itself"):
            parts["decoder"] = {
                "capacity": decoder.store.capacity,
                "chunk": decoder.max_chunk,
                "logits": logit_count,
                "thresholds": decoder.horizon.thresholds if decoder.horizon else [],
            }
            if longest_source:
                start = decoder_prompt(model.generation_config, model.config)
                parts["encoder"] = {"longest": longest_source, "start": start}
            elif model.config.is_encoder_decoder and "speech" not in parts:
                raise ExportError(f"its encoder takes {model.main_input_name}")

    def program(
        self,
        edge: EdgeProgram,
        partitioner: VulkanPartitioner,
        decoder: Decoder,
        logit_count: int,
        longest_source: int | None,
    ) -> Program:
        """`edge` is what the partitioner has made of the model's methods."""
        if "tokenizer" in self._parts:
            self._describe(decoder, logit_count, longest_source)
        if "decoder" in self._parts:
            removes = bool(self._parts["settings"].get("remove_invalid_values"))
            examples, speech = choosing.example_inputs(logit_count), self._parts.get("speech")
            choose = choosing.Choose(removes, speech["no_timestamps"] + 1 if speech else None)
            methods = {"choose": traced(choose, *examples)}
            if speech:
                methods["log_mel"] = traced(LogMel(self._extractor), torch.zeros(speech["window"]))
            else:
                methods["sample"] = traced(choosing.Sample(removes), *examples)
            # Neither probabilities nor a spectrum would stand 16 bits, or quantized weights.
            exact = VulkanPartitioner(
                targets=partitioner.targets, self_check=partitioner.self_check
            )
            chains = dict.fromkeys(methods.keys() - {"log_mel"}, "forward")
            edge = with_methods(edge, to_edge(methods).to_backend(exact), chains)
        return edge.to_program(attachments=self._description.attachments())
