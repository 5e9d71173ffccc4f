"""A lossless coding of SPIR-V that compresses four times better than its words do.

Each instruction names a new id and mostly uses recent ones, so unrolled code never repeats itself.
Counted from a recent id, it does. docs/format.md defines the coding.
"""

import numpy as np

_HEADER_WORDS = 5
# Nearly all instructions of at least this many words have their result's id in the third.
_LEAST_WORDS, _RESULT = 4, 2
_NEAR = 32
_EXECUTION_MODE, _PRESERVE_SPECIALS = 16, 4461


def version(code: bytes) -> int:
    return int.from_bytes(code[4:8], "little")


def preserving_halves(code: bytes) -> bytes:
    """With its execution mode SignedZeroInfNanPreserve set for 16 bits too."""
    words, at = np.frombuffer(code, "<u4"), _HEADER_WORDS
    while (words[at], words[at + 2]) != (4 << 16 | _EXECUTION_MODE, _PRESERVE_SPECIALS):
        at += int(words[at] >> 16)
    return np.insert(words, at, [*words[at : at + 3], 16]).tobytes()


def encode(code: bytes) -> bytes:
    words = np.frombuffer(code, "<u4").astype(np.int64)
    counts, at, results = (words >> 16).tolist(), _HEADER_WORDS, []
    end = len(counts) - _RESULT
    while at < end:
        count = counts[at]
        if count >= _LEAST_WORDS:
            results.append(at + _RESULT)
        at += count or 1
    spans = np.diff([0, *(np.array(results, np.int64) + 1), len(words)])
    offsets = words - np.repeat(np.append(0, words[results]), spans) + _NEAR
    numbers = np.where((offsets >= 0) & (offsets < 2 * _NEAR), offsets, words + 2 * _NEAR)

    digits = np.empty((len(words), 5), np.uint8)
    is_used = np.ones(digits.shape, bool)
    for place in range(digits.shape[1]):
        rest = numbers >> 7 * place
        digits[:, place] = rest & 127 | (rest > 127) << 7
        if place:
            is_used[:, place] = rest > 0
    return digits[is_used].tobytes()


def decode(coded: bytes) -> bytes:
    words: list[int] = []
    number = shift = anchor = 0
    instruction, result = _HEADER_WORDS, -1
    for byte in coded:
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte > 127 and shift < 35:
            continue
        word = (anchor + number - _NEAR if number < 2 * _NEAR else number - 2 * _NEAR) % 2**32
        if len(words) == result:
            anchor = word
        elif len(words) == instruction:
            result = instruction + _RESULT if word >> 16 >= _LEAST_WORDS else -1
            instruction += word >> 16 or 1
        words.append(word)
        number = shift = 0
    return np.array(words, "<u4").tobytes()
