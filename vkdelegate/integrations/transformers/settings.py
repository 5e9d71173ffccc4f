"""What a model's generation settings say about the next token. It needs only NumPy.

Settings are a `transformers.GenerationConfig`, or the contents of a `generation_config.json`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vkdelegate.errors import InputError, warn
from vkdelegate.integrations.transformers.generation import Logits, greedy

# Settings that are not followed, each with the value that switches it off.
_NOT_FOLLOWED = {
    "num_beams": 1,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "stop_strings": [],
    "watermarking_config": None,
}


def _value(settings: Any, name: str) -> Any:
    return settings.get(name) if isinstance(settings, Mapping) else getattr(settings, name, None)


def _tokens(value: Any) -> list[int]:
    """Of a setting that may be absent, one token or several."""
    return [] if value is None else np.ravel(value).tolist()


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
        self._settings, self._choose = settings, choose
        self._seen, self._source = _tokens(prompt), _tokens(source)
        self._start, self._end = len(self._seen), len(self._seen) + max_new_tokens
        self._stops = self._tokens("eos_token_id")
        for name, off in _NOT_FOLLOWED.items():
            if (value := _value(settings, name)) not in (None, off):
                warn(f"the generation setting {name}={value!r} is not supported, and is ignored")

    def _tokens(self, name: str) -> list[int]:
        return _tokens(_value(self._settings, name))

    def __call__(self, logits: Logits) -> int:
        scores = np.array(logits, np.float32)
        try:
            for step in (
                self._weigh,
                self._forbid,
                self._force,
                self._encourage_end,
                self._suppress,
            ):
                step(scores)
        except IndexError as error:
            raise InputError(
                f"the generation settings name a token that is not among the model's {len(scores)}"
            ) from error
        self._seen.append(token := self._choose(scores))
        return token

    def _is_next(self, sequence: Sequence[int]) -> bool:
        """Whether only the sequence's last token is yet to come."""
        before = list(sequence[:-1])
        return not before or self._seen[-len(before) :] == before

    def _weigh(self, scores: Logits) -> None:
        biases = _value(self._settings, "sequence_bias") or {}
        pairs = biases.items() if isinstance(biases, Mapping) else biases
        for sequence, bias in {tuple(sequence): bias for sequence, bias in pairs}.items():
            if self._is_next(sequence):
                scores[sequence[-1]] += bias
        for tokens, penalty in (
            (self._source, 1 / (_value(self._settings, "encoder_repetition_penalty") or 1)),
            (self._seen, _value(self._settings, "repetition_penalty") or 1),
        ):
            if penalty != 1:
                old = scores[tokens]
                scores[tokens] = np.where(old < 0, old * penalty, old / penalty)

    def _forbid(self, scores: Logits) -> None:
        words = _value(self._settings, "bad_words_ids") or ()
        sequences = [word for word in words if len(word) > 1 or word[0] not in self._stops]
        for tokens, name in (
            (self._seen, "no_repeat_ngram_size"),
            (self._source, "encoder_no_repeat_ngram_size"),
        ):
            if size := _value(self._settings, name):
                sequences += [tokens[at : at + size] for at in range(len(tokens) - size + 1)]
        scores[[sequence[-1] for sequence in sequences if self._is_next(sequence)]] = -np.inf
        new = _value(self._settings, "min_new_tokens")
        least = _value(self._settings, "min_length") if new is None else self._start + new
        if len(self._seen) < (least or 0):
            scores[[token for token in self._stops if 0 <= token < len(scores)]] = -np.inf

    def _force(self, scores: Logits) -> None:
        for name, length in (("forced_bos_token_id", 1), ("forced_eos_token_id", self._end - 1)):
            if len(self._seen) == length and (forced := self._tokens(name)):
                scores[:] = -np.inf
                scores[forced] = 0
        if _value(self._settings, "remove_invalid_values"):
            np.nan_to_num(scores, copy=False)

    def _encourage_end(self, scores: Logits) -> None:
        if decay := _value(self._settings, "exponential_decay_length_penalty"):
            steps = max(len(self._seen) - self._start - decay[0], 0)
            stops = [token for token in self._stops if np.isfinite(scores[token])]
            with np.errstate(over="ignore"):
                scores[stops] += np.abs(scores[stops]) * (np.float32(decay[1]) ** steps - 1)

    def _suppress(self, scores: Logits) -> None:
        tokens = self._tokens("suppress_tokens")
        forced_first = self._start <= 1 and bool(self._tokens("forced_bos_token_id"))
        if len(self._seen) == self._start + forced_first:
            tokens += self._tokens("begin_suppress_tokens")
        scores[[token for token in tokens if 0 <= token < len(scores)]] = -np.inf
