"""A chat in the terminal. The conversation stays in the device's cache from turn to turn."""

import argparse
import itertools
import sys
from typing import Any

import transformers

import vkdelegate as vkd
from vkdelegate.integrations.transformers import SettingsChooser, export, generate, text_of
from vkdelegate.integrations.transformers.loading import generation_settings


def chat(module: vkd.Module, name: str, max_new_tokens: int) -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    settings = generation_settings(name)
    turns: list[dict[str, str]] = []
    cached: list[int] = []
    print("Type a message, or Ctrl-D to end.", file=sys.stderr)
    for line in sys.stdin:
        turns.append({"role": "user", "content": line.strip()})
        whole = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=True)
        ids = whole["input_ids"]
        # The template may spell an earlier answer in other tokens than the model did.
        if ids[: len(cached)] != cached:
            module.reset()
            cached = []
        new, choose = ids[len(cached) :], SettingsChooser(settings, ids, max_new_tokens)
        tokens = generate(module, new, max_new_tokens, stop=tokenizer.eos_token_id, choose=choose)
        shown, kept = itertools.tee(tokens)
        for piece in text_of(shown, tokenizer):
            print(piece, end="", flush=True)
        print()
        answer = list(kept)
        cached = ids + answer[:-1]
        turns.append({"role": "assistant", "content": "".join(text_of(answer, tokenizer))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", choices=("int8", "int4"), default="int8")
    parser.add_argument("--max-new-tokens", type=int, default=256)
    options = parser.parse_args()
    try:
        with vkd.load(export(options.model, weights=options.weights)) as module:
            chat(module, options.model, options.max_new_tokens)
    except vkd.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
