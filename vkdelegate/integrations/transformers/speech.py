"""What a program needs to go from Whisper's samples to its text."""

import os
from typing import Any

import torch
import transformers
from torch import Tensor

from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.loading import pretrained


class LogMel(torch.nn.Module):
    """From one window of samples to the encoder's features."""

    filters: Tensor
    window: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.hop = extractor.hop_length
        self.register_buffer("filters", torch.from_numpy(extractor.mel_filters).float().T)
        self.register_buffer("window", torch.hann_window(extractor.n_fft))

    def forward(self, samples: Tensor) -> Tensor:
        size = len(self.window)
        spectrum = torch.stft(samples, size, self.hop, window=self.window, return_complex=True)
        power = torch.view_as_real(spectrum)[:, :-1].square().sum(2)
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return (levels.maximum(levels.amax() - 8)[None] + 4) / 4


def extractor_of(model: Any, name: str | os.PathLike[str] | None, processor: Any) -> Any:
    """Without one of its own, a model has the usual one."""
    if extractor := getattr(processor, "feature_extractor", None):
        return extractor
    try:
        if name is not None:
            return pretrained("WhisperFeatureExtractor", name)
    except ExportError:
        pass
    return transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)


def describe_speech(model: Any, extractor: Any, tokenizer: Any) -> dict[str, Any]:
    settings, step = model.generation_config, 2 * extractor.hop_length
    untimed = getattr(settings, "no_timestamps_token_id", None)
    if (untimed := untimed or tokenizer.get_vocab().get("<|notimestamps|>")) is None:
        raise ExportError("its generation settings have no no_timestamps_token_id")
    languages = getattr(settings, "lang_to_id", {})
    if getattr(settings, "is_multilingual", True) is False:
        languages = {}
    latest = getattr(settings, "max_initial_timestamp_index", None)
    ends = settings.eos_token_id
    return {
        "rate": extractor.sampling_rate,
        "window": step * model.config.max_source_positions,
        "mel_bins": model.config.num_mel_bins,
        "samples_per_timestamp": step,
        "start": settings.decoder_start_token_id,
        "end": ends[0] if isinstance(ends, list) else ends,
        "no_timestamps": untimed,
        "latest_start": model.config.max_source_positions if latest is None else latest,
        "languages": {token.strip("<|>"): number for token, number in languages.items()},
        "tasks": getattr(settings, "task_to_id", {}),
    }
