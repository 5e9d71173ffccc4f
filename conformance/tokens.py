"""Compares the text library's tokens with those of published tokenizers."""

import argparse
import random
import sys
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

import transformers

import vkdelegate as vkd
from vkdelegate.integrations.transformers.text.description import Description

MODELS = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "openai/whisper-tiny",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
)


def _texts(specials: list[str]) -> Iterator[str]:
    """Prose, every character of the first three planes, and random mixtures."""
    yield from topics.values()
    letters = [chr(code) for code in range(0x30000) if not 0xD800 <= code < 0xE000]
    for start in range(0, len(letters), 64):
        yield "".join(f"a{letter}1 {letter}" for letter in letters[start : start + 64])
    draw = random.Random(0)
    pools = letters[:128], letters[:0x3100], letters[0x300:0x370], letters, specials, [" ", "\n"]
    for _ in range(20_000):
        yield "".join(draw.choice(draw.choice(pools)) for _ in range(draw.randrange(12)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m conformance.tokens", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    failed = False
    for name in parser.parse_args().models:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
        ours = vkd.TextModel.from_json(Description(tokenizer, tokenizer).attachments()["text"])
        texts, wrong = list(_texts(tokenizer.all_special_tokens)), []
        for text in texts:
            tokens = ours.tokenize(text, add_special=True, parse_special=True)
            same = tokens == tokenizer(text, verbose=False).input_ids
            if not same or ours.detokenize(tokens) != tokenizer.backend_tokenizer.decode(tokens):
                wrong.append(text)
        print(
            f"{name}: {len(wrong)} of {len(texts)} texts differ",
            *map(ascii, sorted(wrong, key=len)[:3]),
            flush=True,
        )
        failed |= bool(wrong)
    sys.exit(failed)


if __name__ == "__main__":
    main()
