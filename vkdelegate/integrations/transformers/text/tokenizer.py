"""Describes a tokenizer, and tries the description against it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from vkdelegate.errors import ExportError, InputError
from vkdelegate.integrations.transformers.text import characters
from vkdelegate.integrations.transformers.text.steps import (
    BYTE_LETTERS,
    normalizers_of,
    splitters_of,
)
from vkdelegate.runtime.text import TextModel

_BYTE_TOKEN = re.compile(r"<0x([\dA-Fa-f]{2})>")
_BYTES_OF_LETTERS = {letter: byte for byte, letter in enumerate(BYTE_LETTERS)}
_TRIALS = (
    "",
    " ",
    "Hello, World! It's 3.14159 o'clock; we'LL pay $1,234,567.89 -- (really?)",
    "  two  spaces,\ta tab,\r\nlines\n\n\n    def f(x_1):  return x_1 ** 2  # ok \n",
    "Caf\u00e9 cafe\u0301 \u0130STANBUL Stra\u00dfe \u039f\u0394\u039f\u03a3",
    "\ufb01 \uff21\u2460\u00b2",
    "\u4f60\u597d\uff0c\u4e16\u754c \u3053\u3093\u30ab\u30ca \ud55c\uad6d\uc5b4 \u0e44\u0e17\u0e22",
    "\u0645\u0631\u062d\u0628\u064b\u0627 \u0928\u092e\u0938\u094d\u0924\u0947 \u041c\u0438\u0440",
    "\U0001f469\u200d\U0001f4bb \u2764\ufe0f\u00a0\u200b\u2581x\ufeff\x00\x7f\ufffd\U0010ffff",
    "a" * 300,
)


def _by_number(numbers: Mapping[str, int]) -> list[str]:
    pieces = [""] * (max(numbers.values(), default=-1) + 1)
    for piece, number in numbers.items():
        pieces[number] = piece
    return pieces


def _model_of(given: dict[str, Any], specials: set[int]) -> dict[str, Any]:
    """No text can become a special token through it."""
    kind, vocabulary = given["type"], given["vocab"]
    prefix = given.get("continuing_subword_prefix") or ""
    model = {"kind": kind, "prefix": prefix, "suffix": given.get("end_of_word_suffix") or ""}
    if kind == "Unigram":
        pieces, scores = (list(each) for each in zip(*vocabulary, strict=True))
        vocabulary = {piece: number for number, piece in enumerate(pieces)}
        unknown = given["unk_id"]
        model |= {"scores": scores, "unknown_score": min(scores) - 10}
    else:
        pieces, unknown = _by_number(vocabulary), vocabulary.get(given["unk_token"])
    if kind == "BPE":
        if given["dropout"]:
            raise ExportError("it drops merges at random")
        merged = ((a, b, a + b[len(prefix) :]) for a, b in given["merges"])
        triples = ([vocabulary[piece] for piece in each] for each in merged)
        model["merges"] = [number for each in triples if each[2] not in specials for number in each]
        model |= {"fuses_unknown": given["fuse_unk"], "prefers_whole_words": given["ignore_merges"]}
    elif kind == "WordPiece":
        model["longest_word"] = given["max_input_chars_per_word"]
    if given.get("byte_fallback"):
        model["byte_tokens"] = [vocabulary.get(f"<0x{byte:02X}>", -1) for byte in range(256)]
    model["pieces"] = ["" if at in specials else piece for at, piece in enumerate(pieces)]
    return model | {"unknown": -1 if unknown is None else unknown}


def _spellings_of(backend: Any, specials: set[int]) -> dict[str, Any]:
    """A token's bytes are what the decoder makes of it between two others, or before one."""
    decode = backend.decoder.decode if backend.decoder else " ".join
    head = len(decode(["a"]))
    tail = len(decode(["a", "a"])) - head

    def spelled(piece: str, text: str) -> str:
        if text.count("\ufffd") <= piece.count("\ufffd"):
            return text.encode().decode("latin-1")
        byte = _BYTE_TOKEN.fullmatch(piece)
        return chr(int(byte[1], 16)) if byte else piece.translate(_BYTES_OF_LETTERS)

    inner, first = [], []
    for number in range(max(backend.get_vocab().values()) + 1):
        piece = backend.id_to_token(number)
        is_silent = number in specials or not piece
        inner.append("" if is_silent else spelled(piece, decode(["a", piece, "a"])[head:-tail]))
        first.append("" if is_silent else spelled(piece, decode([piece, "a"])[:-tail]))

    def exceptions(drops: bool) -> list[tuple[int, str]]:
        usual = (each.removeprefix(" " * drops) for each in inner)
        return [(at, first[at]) for at, each in enumerate(usual) if first[at] != each]

    drops = len(exceptions(True)) < len(exceptions(False))
    return {"spellings": inner, "drops_first_space": drops, "first_spellings": exceptions(drops)}


def _frame_of(tokenizer: Any, backend: Any) -> dict[str, list[int]]:
    """The tokens that are put around a text."""
    whole = tokenizer(backend.id_to_token(max(backend.get_vocab().values())) or "a")
    own = [at for at, text in enumerate(whole.sequence_ids()) if text is not None]
    return {"before": whole.input_ids[: own[0]], "after": whole.input_ids[own[-1] + 1 :]}


def describe_tokenizer(tokenizer: Any) -> dict[str, Any]:
    """Raises if the runtime cannot reproduce it."""
    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
        raise ExportError(f"a {type(tokenizer).__name__} is not made with the library tokenizers")
    try:
        given = json.loads(backend.to_str())
    except Exception as error:  # it raises no narrower class
        raise ExportError(f"a part of it is written in Python: {error}") from error
    added = given["added_tokens"]
    specials = {each["id"] for each in added if each["special"]}
    for each in added:
        if each["normalized"] and backend.normalizer:
            each["content"] = backend.normalizer.normalize_str(each["content"])
    return {
        "added": added,
        "spaces": characters.spaces(),
        "letters": characters.letters() if any(each["single_word"] for each in added) else [],
        "normalizers": normalizers_of(given["normalizer"]),
        "splitters": splitters_of(given["pre_tokenizer"]),
        "model": _model_of(given["model"], specials),
        **_frame_of(tokenizer, backend),
        **_spellings_of(backend, specials),
    }


def try_tokenizer(text: TextModel, tokenizer: Any) -> None:
    """Raises unless both give the same tokens for awkward texts, and for some of the vocabulary."""
    backend = tokenizer.backend_tokenizer
    count = backend.get_vocab_size()
    added = [str(each) for each in backend.get_added_tokens_decoder().values()][:200]
    trials = [*_TRIALS, backend.decode(list(range(0, count, count // 500 + 1)))]
    for trial in (*trials, " x ".join(added), "x".join(added)):
        try:
            expected = tokenizer(trial, verbose=False, split_special_tokens=False).input_ids
        except Exception:  # a tokenizer without a token for what is unknown
            continue
        try:
            tokens = text.tokenize(trial, add_special=True, parse_special=True)
        except InputError as error:
            raise ExportError(f"{error}, for {trial[:40]!r}") from error
        if tokens != expected:
            raise ExportError(f"the runtime would give other tokens for {trial[:40]!r}")
        # Some decoders keep the last word's space back, and some clean up across tokens.
        if "".join(text.detokenize(tokens).split()) != "".join(backend.decode(tokens).split()):
            raise ExportError(f"the runtime would spell the tokens of {trial[:40]!r} otherwise")
