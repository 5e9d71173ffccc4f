"""The text library: generating, chatting, transcribing and embedding, as C programs do it."""

import contextlib
import json
import numbers
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vkdelegate.errors import Error, InputError, warn
from vkdelegate.runtime.module import Module
from vkdelegate.runtime.native import check, ffi, new, text, text_library

_FINISHES = (None, "ended", "stop string", "max tokens", "cache full")
_NUMBERS = ("temperature", "top_p", "min_p", "repetition_penalty")
_COUNTS = ("max_new_tokens", "top_k", "seed")
_VERSION = 1


@dataclass(frozen=True)
class Piece:
    """A step of a generation. `vkd_text_piece` in the C header defines each field."""

    text: str
    finish: str | None  # for the last: "ended", "stop string", "max tokens" or "cache full"
    token: int
    read_tokens: int
    dropped_messages: int
    start: float
    end: float
    language: str


def as_json(parts: Mapping[str, Any]) -> bytes:
    """A description of a model's text."""
    whole = {"version": _VERSION, **parts}
    return json.dumps(whole, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def _utf8(value: object, name: str) -> bytes:
    if not isinstance(value, str):
        raise InputError(f"{name} is a {type(value).__name__}, expected a string")
    # The library then reports a lone surrogate, as it does any other bytes that are not UTF-8.
    return value.encode(errors="surrogatepass")


def _c_string(value: object, name: str) -> Any:
    if b"\0" in (data := _utf8(value, name)):
        raise InputError(f"{name} has a null character")
    return ffi.new("char[]", data)


def _ids(tokens: Iterable[int]) -> tuple[Any, int]:
    try:
        array = ffi.new("int32_t[]", list(tokens))
    except (TypeError, OverflowError) as error:
        raise InputError(f"tokens are whole numbers of 32 bits: {error}") from error
    return array, len(array)


class TextModel:
    """For a module whose program was exported from a `transformers` model with its tokenizer.

    `complete` and `reply` take `max_new_tokens`, `temperature`, `top_k`, `top_p`, `min_p`,
    `repetition_penalty`, `seed` and `stop`. Those left out are the model's generation settings.
    Both start at once, and run the model as their pieces are taken.
    """

    def __init__(self, module: Module) -> None:
        if not isinstance(module, Module):
            raise InputError(f"TextModel takes what vkd.load gives, not a {type(module).__name__}")
        self._open(module, "create", module._handle.pointer())

    @classmethod
    def from_json(cls, description: bytes) -> Self:
        """From a program's attachment "text". It has no device, and so cannot run the model."""
        self = cls.__new__(cls)
        self._open(None, "create_from_json", description, len(description))
        return self

    def _open(self, module: Module | None, function: str, *arguments: Any) -> None:
        self._library, made = text_library(), ffi.new("vkd_text**")
        self._handle, self._lock = module._handle if module else None, threading.RLock()
        self._job: object = None
        status = getattr(self._library, f"vkd_text_{function}")(*arguments, made)
        check(status, Error, self._library.vkd_text_last_error)
        self._pointer = ffi.gc(made[0], self._library.vkd_text_destroy)

    def _call(self, function: str, *arguments: Any) -> None:
        handle, last_error = self._handle, self._library.vkd_text_last_error
        with self._lock, handle.lock if handle else contextlib.nullcontext():
            if handle:
                handle.pointer()
            status = getattr(self._library, f"vkd_text_{function}")(self._pointer, *arguments)
            (handle.check if handle else check)(status, Error, last_error)

    def _string(self, function: str, *arguments: Any) -> str:
        data, nbytes = ffi.new("char**"), ffi.new("size_t*")
        with self._lock:
            self._call(function, *arguments, data, nbytes)
            return bytes(ffi.buffer(data[0], nbytes[0])).decode()

    def _tokens(self, function: str, *arguments: Any) -> list[int]:
        tokens, count = ffi.new("int32_t**"), ffi.new("size_t*")
        with self._lock:
            self._call(function, *arguments, tokens, count)
            return ffi.unpack(tokens[0], count[0]) if count[0] else []

    def _info(self) -> Any:
        self._call("get_info", info := new("vkd_text_info"))
        return info

    @property
    def abilities(self) -> set[str]:
        """Among "complete", "chat", "see", "transcribe" and "embed"."""
        info, names = self._info(), ("complete", "chat", "see", "transcribe", "embed")
        return {name for name in names if getattr(info, f"can_{name}")}

    def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = False
    ) -> list[int]:
        """`add_special` puts the tokenizer's own tokens around it. Only with `parse_special` can
        the text spell a special token."""
        data = _utf8(text, "the text")
        return self._tokens(
            "tokenize", data, len(data), bool(add_special) | 2 * bool(parse_special)
        )

    def detokenize(self, tokens: Iterable[int]) -> str:
        return self._string("detokenize", *_ids(tokens))

    def _options(self, given: Mapping[str, Any]) -> tuple[Any, list[Any]]:
        """With what it points to."""
        self._call("default_options", options := new("vkd_text_options"))
        stops: Any = ()
        for name, value in given.items():
            kind = numbers.Real if name in _NUMBERS else numbers.Integral
            if name not in (*_NUMBERS, *_COUNTS, "stop"):
                known = ", ".join((*_COUNTS, *_NUMBERS, "stop"))
                raise InputError(f"there is no option '{name}'; there are {known}")
            if value is None:
                continue
            if name == "stop":
                stops = value if isinstance(value, list | tuple | set) else [value]
            elif not isinstance(value, kind) or (
                name in _COUNTS and (value < 0 or not value < 2**64)
            ):
                wanted = "a number" if name in _NUMBERS else "a whole number of at least 0"
                raise InputError(f"{name} is {value!r}, expected {wanted}")
            else:
                setattr(options, name, value)
        strings = [_c_string(each, "a stop string") for each in stops]
        options.stops = pointers = ffi.new("char*[]", strings)
        options.stop_count = len(strings)
        options.should_stop = self._handle.should_stop if self._handle else ffi.NULL
        return options, [strings, pointers]

    def _start(self, function: str, *arguments: Any) -> Iterator[Piece]:
        with self._lock:
            self._job = job = object()
            self._call(function, *arguments)
        return self._pieces(job)

    def _pieces(self, job: object) -> Iterator[Piece]:
        step = new("vkd_text_piece")
        while not step.finish:
            with self._lock:
                if self._job is not job:
                    raise Error("this generation has ended, since another has started")
                self._call("next", step)
                written = bytes(ffi.buffer(step.text, step.nbytes)).decode()
                facts = step.token, step.read_tokens, step.dropped_messages, step.start, step.end
                piece = Piece(written, _FINISHES[step.finish], *facts, text(step.language))
            yield piece

    def complete(
        self, prompt: str, *, parse_special: bool = False, **options: Any
    ) -> Iterator[Piece]:
        """Continues a prompt, or for an encoder-decoder answers it."""
        data, (chosen, _alive) = _utf8(prompt, "the prompt"), self._options(options)
        chosen.parse_special = bool(parse_special)
        return self._start("complete", data, len(data), chosen)

    def reply(self, **options: Any) -> Iterator[Piece]:
        """Answers the conversation. The answer becomes its last message."""
        chosen, _alive = self._options(options)
        return self._start("reply", chosen)

    def transcribe(
        self,
        samples: ArrayLike,
        rate: int,
        *,
        language: str | None = None,
        translate: bool = False,
        timestamps: bool = False,
    ) -> Iterator[Piece]:
        """Gives segments. `samples` are [frames] or [frames, channels], from -1 to 1."""
        sound = np.asarray(samples)
        if sound.dtype.kind != "f" or sound.ndim not in (1, 2):
            raise InputError(
                f"the samples are {sound.dtype}{list(sound.shape)}, expected floats from -1 to 1, "
                "as [frames] or [frames, channels]"
            )
        if not isinstance(rate, numbers.Integral) or not 0 <= rate < 1 << 32:
            raise InputError(f"the rate is {rate!r}, expected a whole number of samples per second")
        options, _alive = self._options({})
        options.language = code = (
            ffi.NULL if language is None else _c_string(language, "the language")
        )
        _alive.append(code)
        options.translate, options.timestamps = bool(translate), bool(timestamps)
        data = ffi.from_buffer("float[]", np.ascontiguousarray(sound, np.float32))
        channels = sound.shape[1] if sound.ndim == 2 else 1
        return self._start("transcribe", data, len(sound), channels, rate, options)

    def embed(self, text: str) -> NDArray[np.float32]:
        """Warns if the text is longer than the model takes."""
        data, result = _utf8(text, "the text"), new("vkd_text_embedding")
        with self._lock:
            self._call("embed", data, len(data), result)
            values = np.frombuffer(ffi.buffer(result.values, 4 * result.count), np.float32).copy()
        if result.dropped_tokens:
            warn(f"the text is too long, so its last {result.dropped_tokens} tokens are left out")
        return values

    def add_message(self, role: str, content: str, images: Sequence[ArrayLike] = ()) -> None:
        """An image is [height, width, 3] bytes of red, green and blue, or a Pillow image in RGB."""
        data, arrays = _utf8(content, "the message"), list(map(np.ascontiguousarray, images))
        for each in arrays:
            if each.dtype != np.uint8 or each.shape[2:] != (3,):
                raise InputError(
                    f"an image is {each.dtype}{list(each.shape)}, expected uint8[height, width, 3]"
                )
        with self._lock:
            count = self._info().message_count
            self._call("add_message", _c_string(role, "the role"), data, len(data))
            try:
                for each in arrays:
                    self._call("add_image", ffi.from_buffer("uint8_t[]", each), *each.shape[1::-1])
            except Error:
                self.cut(count)
                raise

    @property
    def messages(self) -> list[tuple[str, str]]:
        """Each one's role and text."""
        role, found = ffi.new("char**"), []
        with self._lock:
            for index in range(self._info().message_count):
                content = self._string("get_message", index, role)
                found.append((text(role[0]), content))
        return found

    def cut(self, count: int) -> None:
        """Keeps the first `count` messages."""
        if not isinstance(count, numbers.Integral) or not 0 <= count < 1 << 32:
            raise InputError(f"cannot keep {count!r} messages")
        self._call("cut", count)

    def set_variables(self, variables: Mapping[str, Any]) -> None:
        """For the chat template, such as `{"enable_thinking": False}`."""
        try:
            self._call("set_variables", json.dumps(variables).encode())
        except (TypeError, ValueError) as error:
            raise InputError(f"the variables cannot be written as JSON: {error}") from error

    def chat_tokens(self) -> list[int]:
        """The prompt for an answer to the whole conversation."""
        return self._tokens("chat_tokens")

    def save(self) -> str:
        """The conversation as JSON, which any model and device can restore."""
        return self._string("save")

    def restore(self, saved: str) -> None:
        data = _utf8(saved, "the saved conversation")
        self._call("restore", data, len(data))

    def apply_settings(
        self,
        logits: ArrayLike,
        tokens: Iterable[int],
        prompt_count: int,
        max_new_tokens: int,
        source: Iterable[int] = (),
    ) -> NDArray[np.float32]:
        """The scores that the generation settings make of the logits that follow `tokens`."""
        scores, sequence = np.array(logits, np.float32), new("vkd_text_sequence")
        arrays = _ids(tokens), _ids(source)
        (sequence.tokens, sequence.count), (sequence.source, sequence.source_count) = arrays
        sequence.prompt_count = prompt_count
        sequence.max_new_tokens = max(0, min(max_new_tokens, 1 << 31))
        self._call("apply_settings", sequence, ffi.from_buffer("float[]", scores), scores.size)
        return scores
