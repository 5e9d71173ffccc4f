"""A tokenizer's normalizers and pre-tokenizers, as the few kinds of step that the runtime has."""

import base64
from typing import Any

from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.text import characters
from vkdelegate.integrations.transformers.text.characters import as_class, character_map
from vkdelegate.integrations.transformers.text.patterns import literal, translated

Step = dict[str, Any]

_BYTE_LEVEL_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _byte_letters() -> list[int]:
    """A byte that is printable stands for itself, and the others take the codes from 256 on."""
    spare = iter(range(256, 512))
    return [n if chr(n).isprintable() and n != 32 else next(spare) for n in range(256)]


BYTE_LETTERS = _byte_letters()
_BYTES = {"kind": "bytes", "letters": BYTE_LETTERS}


def _pattern(given: dict[str, str]) -> str:
    return literal(given["String"]) if "String" in given else translated(given["Regex"])


def _normal_form(name: str) -> Step:
    form = {"compatible": "K" in name, "composes": name.endswith("C")}
    return {"kind": "normal_form", "known": characters.normalizable(), **form}


def _of_bert(given: Step) -> list[Step]:
    cleaning = given["clean_text"], given["handle_chinese_chars"]
    steps = [character_map("BertNormalizer", *cleaning, False, False)] if any(cleaning) else []
    if given["lowercase"] if given["strip_accents"] is None else given["strip_accents"]:
        marks = character_map("BertNormalizer", False, False, True, False)["removed"]
        steps += [_normal_form("NFD"), {"kind": "map", "removed": marks}]
    return steps + ([character_map("Lowercase")] if given["lowercase"] else [])


def normalizers_of(given: Step | None) -> list[Step]:
    """From the field `normalizer` of a `tokenizer.json`."""
    if given is None:
        return []
    match kind := given["type"]:
        case "Sequence":
            return [step for each in given["normalizers"] for step in normalizers_of(each)]
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            return [_normal_form(kind)]
        case "Lowercase" | "Nmt" | "StripAccents":
            return [character_map(kind)]
        case "BertNormalizer":
            return _of_bert(given)
        case "ByteLevel":
            return [_BYTES]
        case "Prepend":
            return [{"kind": "prepend", "content": given["prepend"]}]
        case "Replace":
            pattern = _pattern(given["pattern"])
            return [{"kind": "replace", "pattern": pattern, "content": given["content"]}]
        case "Strip":
            ends = {end: characters.spaces() for end in ("left", "right") if given[f"strip_{end}"]}
            return [{"kind": "strip", **ends}]
        case "Precompiled":
            table = base64.b64decode(given["precompiled_charsmap"])
            return [{"kind": "precompiled", "table": table.decode("latin-1")}]
    raise ExportError(f"it has the normalizer {kind}")


def _split(pattern: str, behavior: str = "Isolated", invert: bool = False) -> Step:
    return {"kind": "split", "pattern": pattern, "behavior": behavior, "invert": invert}


def _at_spaces() -> Step:
    return _split(as_class(characters.spaces()), "Removed")


def _of_metaspace(given: Step) -> list[Step]:
    mark, scheme = given["replacement"], given["prepend_scheme"]
    steps: list[Step] = [{"kind": "replace", "pattern": literal(" "), "content": mark}]
    if scheme != "never":
        steps.append({"kind": "prefix", "content": mark, "only_first": scheme == "first"})
    return steps + ([_split(literal(mark), "MergedWithNext")] if given["split"] else [])


def splitters_of(given: Step | None) -> list[Step]:
    """From the field `pre_tokenizer` of a `tokenizer.json`."""
    if given is None:
        return []
    match kind := given["type"]:
        case "Sequence":
            return [step for each in given["pretokenizers"] for step in splitters_of(each)]
        case "ByteLevel":
            prefix = [{"kind": "prefix", "content": " "}] if given["add_prefix_space"] else []
            words = [_split(translated(_BYTE_LEVEL_WORDS))] if given["use_regex"] else []
            return [*prefix, *words, _BYTES]
        case "Metaspace":
            return _of_metaspace(given)
        case "Split":
            return [_split(_pattern(given["pattern"]), given["behavior"], given["invert"])]
        case "CharDelimiterSplit":
            return [_split(literal(given["delimiter"]), "Removed")]
        case "WhitespaceSplit":
            return [_at_spaces()]
        case "Whitespace":
            return [_at_spaces(), _split(as_class(characters.letters()), "Contiguous")]
        case "BertPreTokenizer":
            return [_at_spaces(), _split(as_class(characters.isolated_by("Punctuation")))]
        case "Punctuation":
            return [_split(as_class(characters.isolated_by(kind)), given["behavior"])]
        case "Digits":
            behavior = "Isolated" if given["individual_digits"] else "Contiguous"
            return [_split(as_class(characters.isolated_by(kind)), behavior)]
    raise ExportError(f"it has the pre-tokenizer {kind}")
