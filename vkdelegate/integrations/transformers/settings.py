"""What a model's generation settings say about the next token. It needs only NumPy.

Settings are a `transformers.GenerationConfig`, or the contents of a `generation_config.json`.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vkdelegate.errors import InputError, warn
from vkdelegate.integrations.transformers.generation import Logits, greedy
from vkdelegate.runtime.text import TextModel, as_json

# Settings that are not followed, each with the value that switches it off.
_NOT_FOLLOWED = {
    "num_beams": 1,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "watermarking_config": None,
}
_TOKEN_LISTS = """bos_token_id eos_token_id forced_bos_token_id forced_eos_token_id
    suppress_tokens begin_suppress_tokens"""
_PLAIN = """do_sample temperature top_k top_p min_p max_new_tokens min_new_tokens min_length
    repetition_penalty encoder_repetition_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size
    bad_words_ids remove_invalid_values exponential_decay_length_penalty"""
# What `transformers` samples from if a model does not say.
_USUAL_TOP_K = 50
# JSON has no infinity, and this is beyond float32.
_VAST = 1e39


def _value(settings: Any, name: str) -> Any:
    return settings.get(name) if isinstance(settings, Mapping) else getattr(settings, name, None)


def _tokens(value: Any) -> list[int]:
    """Of a setting that may be absent, one token or several."""
    return [] if value is None else np.ravel(value).tolist()


def describe_settings(settings: Any, ignored: Mapping[str, Any] = _NOT_FOLLOWED) -> dict[str, Any]:
    """For the text library. Warns of those that are `ignored`."""
    for name, off in ignored.items():
        if (value := _value(settings, name)) not in (None, off):
            warn(f"the generation setting {name}={value!r} is not supported, and is ignored")
    given = {name: _tokens(_value(settings, name)) or None for name in _TOKEN_LISTS.split()}
    given |= {name: _value(settings, name) for name in _PLAIN.split()}
    described: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if described.get("do_sample"):
        described.setdefault("top_k", _USUAL_TOP_K)
    biases = _value(settings, "sequence_bias") or {}
    pairs = biases.items() if isinstance(biases, Mapping) else biases
    phrases = {
        tuple(_tokens(phrase)): float(np.clip(bias, -_VAST, _VAST)) for phrase, bias in pairs
    }
    stops = _tokens(_value(settings, "stop_strings"))
    described |= {"sequence_bias": list(phrases.items()), "stop_strings": stops}
    return json.loads(json.dumps(described, default=lambda number: np.asarray(number).tolist()))


def decoder_prompt(settings: Any, config: Any = None) -> list[int]:
    """What the decoder of an encoder-decoder starts from. `config` is the last resort."""
    for place in (settings, config):
        for name in ("decoder_start_token_id", "bos_token_id"):
            if start := _tokens(_value(place, name)):
                return start[:1]
    raise InputError(
        "the model has neither a decoder_start_token_id nor a bos_token_id, so its decoder has no "
        "first token; set one in its generation_config.json"
    )


class SettingsChooser:
    """A `choose` for `generate` that changes the logits as `transformers` does for these settings,
    and then leaves the choice to `choose`. It remembers its tokens, so it serves one sequence.

    `prompt` is all that the decoder has read, and `source` all that the encoder has.
    """

    def __init__(
        self,
        settings: Any,
        prompt: Sequence[int],
        max_new_tokens: int,
        *,
        source: Sequence[int] = (),
        choose: Callable[[Logits], int] = greedy,
    ) -> None:
        self._choose, self._seen = choose, _tokens(prompt)
        self._limits = len(self._seen), max_new_tokens, _tokens(source)
        described = describe_settings(settings, {**_NOT_FOLLOWED, "stop_strings": []})
        self._text = TextModel.from_json(as_json({"settings": described}))

    def __call__(self, logits: Logits) -> int:
        token = self._choose(self._text.apply_settings(logits, self._seen, *self._limits))
        self._seen.append(token)
        return token
