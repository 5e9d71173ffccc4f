"""A chat in the terminal. The conversation stays in the device's cache from turn to turn."""

import argparse
import sys

import vkdelegate as vkd
from vkdelegate.integrations.transformers import export


def chat(text: vkd.TextModel, max_new_tokens: int) -> None:
    print("Type a message, or Ctrl-D to end.", file=sys.stderr)
    for line in sys.stdin:
        text.add_message("user", line.strip())
        for piece in text.reply(max_new_tokens=max_new_tokens):
            print(piece.text, end="", flush=True)
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", choices=("int8", "int4"), default="int8")
    parser.add_argument("--max-new-tokens", type=int, default=256)
    options = parser.parse_args()
    try:
        with vkd.load(export(options.model, weights=options.weights)) as module:
            chat(vkd.TextModel(module), options.max_new_tokens)
    except vkd.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
