"""Puts together the JSON that a program has as its attachment "text"."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from transformers.utils import cached_file

from vkdelegate.errors import Error, ExportError, warn
from vkdelegate.integrations.transformers.loading import pretrained
from vkdelegate.integrations.transformers.text.template import describe_chat, try_chat
from vkdelegate.integrations.transformers.text.tokenizer import describe_tokenizer, try_tokenizer
from vkdelegate.runtime.text import TextModel, as_json

_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json")


def tokenizer_of(name: str | os.PathLike[str]) -> Any:
    """None for a model that was saved without one, though `transformers` would make one up."""
    for file in _TOKENIZER_FILES:
        with contextlib.suppress(OSError):
            if cached_file(name, file):
                break
    else:
        return None
    try:
        return pretrained("AutoTokenizer", name)
    except (ExportError, ImportError) as error:
        warn(f"the program gets no tokenizer, so it takes only tokens: {error}")
        return None


class Description:
    """docs/text-format.md defines its parts."""

    def __init__(self, tokenizer: Any, chatter: Any = None) -> None:
        """`chatter` is the tokenizer or processor whose chat template counts, if one does."""
        self.parts: dict[str, Any] = {"omitted": {}}
        with self.trying(
            "tokenizer", "the tokenizer cannot be reproduced, so the program takes only tokens"
        ):
            self.parts["tokenizer"] = describe_tokenizer(tokenizer)
            try_tokenizer(TextModel.from_json(as_json(self.parts)), tokenizer)
        if "tokenizer" in self.parts and getattr(chatter, "chat_template", None):
            with self.trying(
                "chat", "the chat template cannot be reproduced, so the program cannot chat"
            ):
                self.parts["chat"] = describe_chat(chatter, self.parts["tokenizer"]["before"])
                try_chat(TextModel.from_json(as_json(self.parts)), chatter)

    @contextlib.contextmanager
    def trying(self, part: str, loss: str | None) -> Iterator[None]:
        """A part that fails is left out, with a warning of the `loss`. The file keeps why."""
        try:
            yield
        except Error as error:
            self.parts.pop(part, None)
            self.parts["omitted"][part] = str(error)
            if loss:
                warn(f"{loss}: {error}")

    def attachments(self) -> dict[str, bytes]:
        return {"text": as_json(self.parts)}
