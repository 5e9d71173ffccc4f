"""Translates the regular expressions of `tokenizers`, which are Oniguruma's, for PCRE2."""

import re

from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.text.characters import as_class, matching

_ESCAPE = re.compile(r"\\(?:[pPx]\{[^}]*\}|x[\da-fA-F]{1,2}|u[\da-fA-F]{4}|.)", re.DOTALL)
_GROUP = re.compile(r"\(\?(?:[:=!>]|<[=!]|-?i[:)])|\((?![?*])")
_INTERVAL = re.compile(r"\{(\d*)(,\d*)?\}(\+?)")


def literal(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _end_of_class(pattern: str, at: int) -> int:
    """Classes may nest, and a bracket at the very start of one stands for itself."""
    at += 1 + pattern.startswith("^", at + 1)
    at += pattern.startswith("]", at)
    while pattern[at] != "]":
        at = _end_of_class(pattern, at) if pattern[at] == "[" else at + 1 + (pattern[at] == "\\")
    return at + 1


def _escaped(escape: str) -> str:
    letter = escape[1]
    if letter in "AzZ":
        return escape
    if letter in "bB":
        word = as_class(matching(r"\w"))
        same, other = ("!", "=") if letter == "b" else ("=", "!")
        return f"(?(?<={word})(?{same}{word})|(?{other}{word}))"
    if letter.isalnum() and letter not in "pPxusSdDwWhHrntfvae":
        raise ExportError(f"its regular expression has {escape}")
    return as_class(matching(escape)) if letter.isalnum() else literal(letter)


def translated(pattern: str) -> str:
    """Each class of characters is written out."""
    parts: list[str] = []
    groups: list[int] = []
    at = 0
    while at < len(pattern):
        end = at + 1
        if found := _ESCAPE.match(pattern, at):
            end = found.end()
            parts.append(_escaped(found[0]))
        elif pattern[at] in "[.":
            end = _end_of_class(pattern, at) if pattern[at] == "[" else end
            parts.append(as_class(matching(pattern[at:end])))
        elif pattern[at] == "(":
            if not (found := _GROUP.match(pattern, at)):
                raise ExportError(f"its regular expression has {pattern[at : at + 4]}")
            end = found.end()
            groups += [] if found[0].endswith("i)") else [len(parts)]
            parts.append(found[0])
        elif pattern[at] == ")":
            start = groups.pop()
            parts[start:] = ["".join(parts[start:]) + ")"]
        elif (found := _INTERVAL.match(pattern, at)) and any(map(str.isdigit, found[0])):
            # For Oniguruma, a plus after an interval repeats it, and is not possessive.
            end, interval = found.end(), f"{{{found[1] or 0}{found[2] or ''}}}"
            parts[-1] = f"(?:{parts[-1]}{interval})+" if found[3] else parts[-1] + interval
        else:
            parts.append(pattern[at] if pattern[at] in "|?*+^$" else literal(pattern[at]))
        at = end
    return "".join(parts)
