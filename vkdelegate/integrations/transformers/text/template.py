"""Describes a chat template by its syntax tree, and tries the description against it."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import jinja2
from jinja2 import ext, nodes, parser

from vkdelegate.errors import Error, ExportError, InputError
from vkdelegate.runtime.text import TextModel

_TURNS = (
    ("system", " Be brief.\n"),
    ("user", 'Hi, "you"!\n'),
    ("assistant", "<think>\nA greeting.\n</think>\n\nH\u00e9llo. "),
    ("user", "And 2 + 2?"),
    ("assistant", "4"),
    ("user", "Thanks."),
)


class _Generation(ext.Extension):
    """`transformers` has this tag to find what the assistant wrote, for training."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _plain(node: Any) -> Any:
    if isinstance(node, nodes.For) and node.recursive:
        raise ExportError("it has a recursive loop")
    if isinstance(node, float) and not math.isfinite(node):
        raise ExportError("it has a number that is not finite")
    if isinstance(node, nodes.Node):
        return [type(node).__name__, *(_plain(value) for _, value in node.iter_fields())]
    return list(map(_plain, node)) if isinstance(node, list) else node


def tree_of(template: str) -> Any:
    """Its statements, each as the name of its class in `jinja2.nodes`, and then its fields."""
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols]
    )
    try:
        return _plain(environment.parse(template).body)
    except jinja2.TemplateSyntaxError as error:
        raise ExportError(f"line {error.lineno} is wrong: {error.message}") from error


def _tokens(owner: Any, turns: tuple[tuple[str, str], ...], **variables: Any) -> list[int]:
    """A processor takes a message as a list of parts, and gives a batch."""
    has_parts = hasattr(owner, "tokenizer")
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}] if has_parts else text}
        for role, text in turns
    ]
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True}
    ids = owner.apply_chat_template(messages, **options, **variables)["input_ids"]
    return list(ids[0] if has_parts else ids)


def describe_chat(owner: Any, before: list[int]) -> dict[str, Any]:
    """`owner` is the tokenizer or processor that has the template, and `before` are the tokens
    that the tokenizer puts before a text."""
    tokenizer, template = getattr(owner, "tokenizer", owner), owner.chat_template
    if isinstance(template, dict) and (template := template.get("default")) is None:
        raise ExportError("there are several, and none is the default")
    variables = {"add_generation_prompt": True, "tools": None, "documents": None}
    chat = {
        "template": tree_of(template),
        "variables": tokenizer.special_tokens_map | variables,
        "has_parts": owner is not tokenizer,
        "ends": [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id],
    }
    # A processor frames the text, unless the template has begun to do so.
    if chat["has_parts"] and before:
        turn = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
        written = owner.apply_chat_template(turn, tokenize=False)
        chat["is_framed"] = not written.startswith(tokenizer.decode(before))
    return chat


def _trials(template: str) -> Iterator[tuple[tuple[tuple[str, str], ...], dict[str, Any]]]:
    for turns in (_TURNS[1:2], _TURNS[:2], _TURNS[1:4], _TURNS):
        yield turns, {}
    for thinks in (False, True) if "enable_thinking" in template else ():
        yield _TURNS[1:4], {"enable_thinking": thinks}


def try_chat(text: TextModel, owner: Any) -> None:
    """Raises unless both give the same prompts, and refuse the same conversations."""
    refusals, trials = [], list(_trials(str(owner.chat_template)))
    for turns, variables in trials:
        expected = tokens = None
        try:
            expected = _tokens(owner, turns, **variables)
        except Exception as error:  # a template can raise anything
            refusals.append(error)
        text.cut(0)
        text.set_variables(variables)
        for turn in turns:
            text.add_message(*turn)
        with contextlib.suppress(Error if expected is None else InputError):
            tokens = text.chat_tokens()
        if tokens != expected:
            roles = ", ".join(role for role, _ in turns)
            raise ExportError(f"the runtime would give another prompt for the messages of {roles}")
    if len(refusals) == len(trials):
        raise ExportError(f"it takes no plain conversation: {refusals[0]}")
