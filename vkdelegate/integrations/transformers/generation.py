"""The loop around a program that `export` has made. It needs only NumPy."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkdelegate.errors import InputError
from vkdelegate.runtime.module import Module

Logits = NDArray[np.float32]


def greedy(logits: Logits) -> int:
    return int(logits.argmax())


@dataclass
class Sampler:
    """Draws a token from the `top_k` likeliest, and from the fewest whose odds reach `top_p`."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.temperature < np.inf:
            raise InputError(f"the temperature is {self.temperature}, expected more than 0")
        if not 0 < self.top_p <= 1:
            raise InputError(f"top_p is {self.top_p}, expected more than 0 and at most 1")
        for name, value, least in (("top_k", self.top_k, 1), ("the seed", self.seed, 0)):
            if value is not None and value < least:
                raise InputError(f"{name} is {value}, expected at least {least}")
        self._random = np.random.default_rng(self.seed)

    def __call__(self, logits: Logits) -> int:
        tokens = np.argsort(-logits)[: self.top_k]
        scores = logits[tokens].astype(np.float64)
        odds = np.exp((scores - scores[0]) / self.temperature).cumsum()
        last = min(np.searchsorted(odds, self.top_p * odds[-1]), len(odds) - 1)
        return int(tokens[np.searchsorted(odds, self._random.random() * odds[last])])


def generate(
    module: Module,
    prompt: Sequence[int] | Any,
    max_new_tokens: int,
    *,
    stop: Collection[int] | int | None = (),
    choose: Callable[[Logits], int] = greedy,
) -> Iterator[int]:
    """Appends the prompt's tokens to the module's cache, and yields those that follow.

    It ends after a token of `stop`, which it yields too, or when the cache is full. The last token
    that was yielded is not in the cache: to go on, start the next prompt with it. A prompt that
    does not fit is refused at once, and the cache stays as it was.
    """
    ids = np.asarray(prompt)
    if ids.size == 0:
        raise InputError("the prompt is empty")
    if ids.dtype.kind not in "iu" or ids.shape[-1:] != (ids.size,):
        raise InputError(
            f"the prompt must be one row of token ids, not {ids.dtype}{list(ids.shape)}"
        )
    room, chunk, vocabulary = map(int, module.methods["limits"]())
    if ids.size > room:
        raise InputError(
            f"the prompt has {ids.size} tokens, and the cache has room for {room}; shorten it, "
            "reset the module, or export with a greater max_length"
        )
    if ids.min() < 0 or ids.max() >= vocabulary:
        raise InputError(f"the prompt has a token that is not among the model's {vocabulary}")
    ends = {stop} if isinstance(stop, int) else set(stop or ())
    plan = module.methods.get("plan")

    def tokens(pending: NDArray[np.int64]) -> Iterator[int]:
        for _ in range(min(max_new_tokens, room - ids.size + 1)):
            if plan:
                pending = np.concatenate([plan(np.array(pending.size, np.int64)), pending])
            for start in range(0, pending.size, chunk):
                logits = module(pending[None, start : start + chunk])
            yield (token := choose(logits[0]))
            if token in ends:
                return
            pending = np.array([token], np.int64)

    return tokens(ids.reshape(-1).astype(np.int64))


def text_of(tokens: Iterable[int], tokenizer: Any, after: Sequence[int] = ()) -> Iterator[str]:
    """The text of tokens as they come, in whole characters. `after` are the tokens before them,
    which decide on a leading space."""

    def decoded() -> str:
        return tokenizer.decode(seen, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    seen = list(after[-8:])
    shown = len(decoded())
    for token in tokens:
        seen.append(token)
        if not (text := decoded()).endswith("\ufffd"):
            yield text[shown:]
            shown = len(text)
    yield decoded()[shown:]
