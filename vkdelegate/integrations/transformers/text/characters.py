"""Sets of characters, found by asking `tokenizers` about each one.

Its parts know different versions of Unicode, and so do the libraries of the machine that runs a
program. With the sets in the file, the tokens depend on none of the latter.
"""

import functools
from collections.abc import Callable, Container
from typing import Any

from tokenizers import Regex, normalizers, pre_tokenizers

# Ascending codes, at each of which a set begins or ends.
Bounds = list[int]
_END = 0x110000


@functools.cache
def _probes() -> str:
    """In the planes that are empty or private, one stands for all up to the next."""
    codes = [*range(0xD800), *range(0xE000, 0x40001), *range(0xE0000, 0xE1001)]
    return "".join(map(chr, [*codes, 0xF0000, 0xFFFFE, 0x100000, 0x10FFFE]))


def _where(holds: Callable[[str], bool]) -> Bounds:
    bounds: Bounds = []
    for character in _probes():
        if holds(character) != len(bounds) % 2:
            bounds.append(ord(character))
    return bounds + [_END] * (len(bounds) % 2)


def _among(characters: Container[str]) -> Bounds:
    return _where(characters.__contains__)


def as_class(bounds: Bounds) -> str:
    """For PCRE2, which takes no surrogate as the end of a range."""
    pairs = zip(bounds[::2], bounds[1::2], strict=True)
    ranges = (f"\\x{{{a:x}}}-\\x{{{0xD7FF if b == 0xE000 else b - 1:x}}}" for a, b in pairs)
    return f"[{''.join(ranges)}]" if bounds else "(?!)"


@functools.cache
def matching(atom: str) -> Bounds:
    """Those that a regular expression for one character matches."""
    others = set(normalizers.Replace(Regex(atom), "").normalize_str(_probes()))
    return _where(lambda character: character not in others)


@functools.cache
def spaces() -> Bounds:
    words = pre_tokenizers.WhitespaceSplit().pre_tokenize_str(_probes())
    return _among(set(_probes()).difference(*(word for word, _ in words)))


@functools.cache
def isolated_by(kind: str) -> Bounds:
    """Those that the pre-tokenizer "Digits", "Punctuation" or "Whitespace" parts from letters."""
    split = getattr(pre_tokenizers, kind)().pre_tokenize_str
    return _where(lambda character: len(split(f"a{character}a")) > 1)


def letters() -> Bounds:
    """Those of which words are made."""
    return sorted({0, _END} ^ set(isolated_by("Whitespace")))


@functools.cache
def normalizable() -> Bounds:
    """Those that a normal form may change, move or compose."""
    decompose, known = normalizers.NFKD().normalize_str, set("\u0345")
    for character in _probes():
        # Any other mark moves in front of this one.
        if (parts := decompose(pair := "\u0345" + character)) != pair:
            known.update(parts, character)
    return _among(known)


@functools.cache
def character_map(kind: str, *options: bool) -> dict[str, Any]:
    """The step for a normalizer that takes each character by itself."""
    rewrite = getattr(normalizers, kind)(*options).normalize_str
    changes = {old: new for old in _probes() if (new := rewrite(old)) != old}
    removed = {old for old, new in changes.items() if not new}
    spaced = {old for old, new in changes.items() if new == f" {old} "}
    rest = {old: changes[old] for old in sorted(changes.keys() - removed - spaced)}
    return {"kind": "map", "changes": rest, "removed": _among(removed), "spaced": _among(spaced)}
