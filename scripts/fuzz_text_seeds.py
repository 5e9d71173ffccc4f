"""Writes what the text library's fuzzer starts from: a description, and then a conversation."""

import json
from pathlib import Path
from typing import Any

from vkdelegate.integrations.transformers.text.steps import BYTE_LETTERS
from vkdelegate.integrations.transformers.text.template import tree_of
from vkdelegate.runtime.text import as_json

_SEEDS = Path(__file__).resolve().parent.parent / "runtime/fuzz/seeds/text"
_PIECES = ["", "", "a", "b", "ab", "##b", "\u00e9", "_", "_a"]
_SPACES = [9, 14, 32, 33]
_SPLIT = {"kind": "split", "pattern": r" ?[a-z]+|\s+(?!\S)", "behavior": "MergedWithNext"}
_TOKENIZERS: dict[str, dict[str, Any]] = {
    "BPE": {
        "model": {"merges": [2, 3, 4, 7, 2, 8], "byte_tokens": [-1, 5], "fuses_unknown": True},
        "normalizers": [{"kind": "normal_form", "known": [0, 99999], "composes": True}],
        "splitters": [_SPLIT, {"kind": "bytes", "letters": BYTE_LETTERS}],
    },
    "Unigram": {
        "model": {"scores": [-1.0 - n for n in range(len(_PIECES))], "unknown_score": -20},
        "normalizers": [
            {"kind": "precompiled", "table": "\b\0\0\0\0\x04\0\0a\x01\0\0b\0"},
            {"kind": "replace", "pattern": " +", "content": "_"},
        ],
        "splitters": [{"kind": "prefix", "content": "_", "only_first": True}],
    },
    "WordPiece": {
        "model": {"prefix": "##", "longest_word": 9},
        "normalizers": [
            {"kind": "map", "changes": {"A": "a"}, "removed": [0, 9], "spaced": [233, 234]},
            {"kind": "strip", "left": _SPACES, "right": _SPACES},
            {"kind": "prepend", "content": "a"},
        ],
        "splitters": [_SPLIT | {"behavior": "Removed", "invert": True}],
    },
}
_TEMPLATES = (
    """{% set ns = namespace(n=0) %}
    {% for m in messages[::-1] if m.role != 'x' %}<s>{{ loop.index }}
    {% set ns.n = ns.n + m.content | length * 2 // 3 %}{% for p in m.content %}
    {% if p.type == 'image' %}
    <i>{% continue %}{% endif %}{{ p.text.strip().rsplit(' ', 1)[0][1:] | trim }}
    {% endfor %}{% endfor %}""",
    """{% macro f(v, d=2) %}{{ v | tojson(indent=d) | indent(1) }}{{ caller() }}{% endmacro %}
    {% call f(tool) %}{{ '{} {x}'.format(1.5, x=[none, (1,)]).title().replace('n', 'm') }}
    {% endcall %}
    {% with a = range(1, 9, 2) %}{{ a | select('odd') | map('string') | join(',') }}
    {% endwith %}<i>""",
    """{% set s | upper %}{{ messages | selectattr('role', 'in', ['user']) | list }}{% endset %}
    {% for k, v in tool | dictsort %}{{ k ~ tool.get(k) if v is mapping or 1 < 2 else -v }}
    {% endfor %}
    {{ s | unique | sort | first }}{{ '3' | int ** 2 % 5 }}{{ strftime_now('%Y') }}
    {{ {'a': s} }}<i>""",
)
_SETTINGS = {
    "eos_token_id": [1],
    "repetition_penalty": 1.2,
    "no_repeat_ngram_size": 2,
    "sequence_bias": [[[2, 3], 1.5]],
    "bad_words_ids": [[3, 2]],
    "min_new_tokens": 3,
    "forced_eos_token_id": [1],
    "suppress_tokens": [4],
    "exponential_decay_length_penalty": [1, 1.5],
    "remove_invalid_values": True,
    "top_k": 3,
}
_VISION = {"marker": "<i>", "token": 1, "tokens_per_tile": 1, "width": 4, "height": 4, "filter": 1}
_SIZES = {"longest_edge": 8, "shortest_edge": 0, "splits": True, "prompts": {"2x1": "<s>" * 3}}
_IMAGE = {"width": 2, "height": 1, "pixels": "00ff10203040"}
_SAVED = {
    "messages": [
        {"role": "system", "content": " Ab e\u0301 <s>\u00e9"},
        {"role": "user", "content": "ab  b\n\U0001f600", "images": [_IMAGE]},
    ],
    "variables": json.dumps({"tool": {"b": [1, 2.5], "a": {"c": "\u00e9'"}}}),
    "dropped": 0,
}


def main() -> None:
    _SEEDS.mkdir(exist_ok=True)
    added = [{"id": 1, "content": "<s>", "special": True, "lstrip": True, "rstrip": True}]
    added.append({"id": 4, "content": "ab", "normalized": True, "single_word": True})
    common = {"added": added, "spaces": _SPACES, "letters": [97, 123], "before": [1]}
    common |= {"spellings": _PIECES, "first_spellings": [[5, "b"]]}
    for (kind, own), template in zip(_TOKENIZERS.items(), _TEMPLATES, strict=True):
        model = own["model"] | {"kind": kind, "pieces": _PIECES, "unknown": 0}
        parts = {"tokenizer": common | own | {"model": model}, "settings": _SETTINGS}
        chat = {"template": tree_of(template), "has_parts": True, "variables": {"bos": "<s>"}}
        description = as_json(parts | {"chat": chat, "vision": _VISION | _SIZES})
        (_SEEDS / f"{kind}.jsonl").write_bytes(description + b"\n" + json.dumps(_SAVED).encode())


if __name__ == "__main__":
    main()
