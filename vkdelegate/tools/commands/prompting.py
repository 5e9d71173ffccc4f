"""Prompts through `transformers`' own tokenizer, for a program that has none."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import vkdelegate as vkd
from vkdelegate.integrations import transformers as integration
from vkdelegate.integrations.transformers.loading import generation_settings, pretrained


def messages_of(options: argparse.Namespace) -> list[dict[str, str]]:
    given = {"system": options.system, "user": options.prompt}
    return [{"role": role, "content": text} for role, text in given.items() if text is not None]


def tokens_of(options: argparse.Namespace, tokenizer: Any) -> list[int]:
    if not options.chat:
        return tokenizer(options.prompt, verbose=False).input_ids
    if not tokenizer.chat_template:
        raise vkd.Error(f"'{options.model}' has no chat template; leave out --chat and --system")
    how = {"add_generation_prompt": True, "return_dict": True}
    return tokenizer.apply_chat_template(messages_of(options), **how).input_ids


def written(
    module: vkd.Module, options: argparse.Namespace, sampling: dict[str, Any], times: list[float]
) -> tuple[int, Iterator[str]]:
    """The number of the prompt's tokens, and the text. `times` gets the start, and each token's."""
    if options.stop or options.min_p is not None or options.repetition_penalty is not None:
        raise vkd.Error(
            "--stop, --min-p and --repetition-penalty need a program that has its tokenizer"
        )
    config, tokenizer = (
        pretrained(kind, options.model) for kind in ("AutoConfig", "AutoTokenizer")
    )
    settings = generation_settings(options.model)
    prompt, source = tokens_of(options, tokenizer), []
    if config.is_encoder_decoder:
        prompt, source = integration.decoder_prompt(settings, config), prompt
    elif not prompt and settings.bos_token_id is not None:
        prompt = [settings.bos_token_id]
    if not (source if config.is_encoder_decoder else prompt):
        raise vkd.Error("the prompt is empty")
    pick = integration.Sampler(**sampling) if sampling else integration.greedy
    most = options.max_new_tokens
    choose = integration.SettingsChooser(settings, prompt, most, source=source, choose=pick)

    def timed() -> Iterator[int]:
        times.append(time.perf_counter())
        if source:
            module.methods["encode"](np.array([source], np.int64))
        stop = settings.eos_token_id
        for token in integration.generate(module, prompt, most, stop=stop, choose=choose):
            times.append(time.perf_counter())
            yield token

    return len(source or prompt), integration.text_of(timed(), tokenizer, prompt)
