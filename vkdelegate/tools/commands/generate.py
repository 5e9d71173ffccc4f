"""Continues a prompt with a transformers language model, on the device."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import vkdelegate as vkd
from vkdelegate.integrations import transformers as integration
from vkdelegate.integrations.transformers.identity import why_foreign
from vkdelegate.integrations.transformers.loading import generation_settings, pretrained
from vkdelegate.tools.commands import arguments
from vkdelegate.tools.commands.arguments import positive


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", required=True, metavar="TEXT")
    parser.add_argument(
        "--max-new-tokens", type=positive, default=128, metavar="N", help="(default: 128)"
    )
    arguments.add_device(parser)
    parser.add_argument("--chat", action="store_true", help="apply the model's chat template")
    group = parser.add_argument_group(
        "sampling", "without any of these, the likeliest token is taken"
    )
    group.add_argument("--temperature", type=float)
    group.add_argument("--top-k", type=positive)
    group.add_argument("--top-p", type=float)
    group.add_argument("--seed", type=int)
    group = parser.add_argument_group("exporting")
    arguments.add_number_formats(group)
    group.add_argument(
        "--max-length", type=positive, metavar="N", help="tokens in the cache (default: enough)"
    )
    group.add_argument(
        "--save", type=Path, metavar="FILE.vkd", help="keep the program, for every target"
    )
    group.add_argument("--program", type=Path, metavar="FILE.vkd", help="run one that was kept")


def _prompt(options: argparse.Namespace, tokenizer: Any) -> list[int]:
    if not options.chat:
        return tokenizer(options.prompt, verbose=False).input_ids
    if not tokenizer.chat_template:
        raise vkd.Error(f"'{options.model}' has no chat template; leave out --chat")
    turn = [{"role": "user", "content": options.prompt}]
    return tokenizer.apply_chat_template(
        turn, add_generation_prompt=True, return_dict=True
    ).input_ids


def _exported(
    options: argparse.Namespace, config: Any, tokenizer: Any, prompt: int, source: int
) -> "vkd.Program":
    """For a prompt and a source of so many tokens."""
    from vkdelegate.integrations.own_target import own_target
    from vkdelegate.integrations.transformers.exporting import longest_sequence

    most = longest_sequence(config) or sys.maxsize
    length = options.max_length or (
        None if options.save else min(prompt + options.max_new_tokens, most)
    )
    for count, room in ((prompt, length or most), (source, most)):
        if count > room:
            raise vkd.Error(f"the prompt has {count} tokens, and the cache has room for {room}")
    arguments.say(f"exporting {options.model}")
    precision = options.precision or "fp32"
    program = integration.export(
        options.model,
        max_length=length,
        max_source_length=None if options.save else max(source, 2),
        tokenizer=tokenizer if options.save else None,
        weights=options.weights,
        activations=options.activations,
        precision=precision,
        targets=None
        if options.save
        else own_target(options.device, precision, options.activations),
    )
    if options.save:
        program.save(options.save)
    return program


def run(options: argparse.Namespace) -> None:
    given = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "seed")}
    sampling = {name: value for name, value in given.items() if value is not None}
    is_greedy = not sampling or options.temperature == 0
    pick = integration.greedy if is_greedy else integration.Sampler(**sampling)
    if options.program and (
        options.weights
        or options.activations
        or options.precision
        or options.max_length
        or options.save
    ):
        raise vkd.Error("--program runs a file as it is, and takes no option for exporting")
    arguments.check_writable(options.save)
    config = pretrained("AutoConfig", options.model)
    if hasattr(config, "num_mel_bins"):
        raise vkd.Error(f"'{options.model}' takes sound, not text; see examples/transcribe.py")
    tokenizer = pretrained("AutoTokenizer", options.model)
    settings = generation_settings(options.model)
    prompt, source = _prompt(options, tokenizer), []
    if config.is_encoder_decoder:
        prompt, source = integration.decoder_prompt(settings, config), prompt
    elif not prompt and settings.bos_token_id is not None:
        prompt = [settings.bos_token_id]
    if not (source if config.is_encoder_decoder else prompt):
        raise vkd.Error("the prompt is empty")
    choose = integration.SettingsChooser(
        settings, prompt, options.max_new_tokens, source=source, choose=pick
    )

    program = options.program or _exported(options, config, tokenizer, len(prompt), len(source))
    with vkd.load(program, options.device) as module:
        del program
        if options.program and (why := why_foreign(module, config, tokenizer)):
            raise vkd.Error(f"{options.program} is not a program of '{options.model}': {why}")

        def start(ids: list[int], count: int, **how: Any) -> Iterator[int]:
            if source:
                module.methods["encode"](np.array([source], np.int64))
            return integration.generate(module, ids, count, **how)

        list(start(prompt[:2], 2))  # some drivers compile at first use
        module.reset()
        times, stop = [time.perf_counter()], settings.eos_token_id

        def timed() -> Iterator[int]:
            for token in start(prompt, options.max_new_tokens, stop=stop, choose=choose):
                times.append(time.perf_counter())
                yield token

        for piece in integration.text_of(timed(), tokenizer, prompt):
            print(piece, end="", flush=True)
        print()
        _report(len(source or prompt), times, module, options.max_new_tokens)


def _report(read: int, times: list[float], module: vkd.Module, wanted: int) -> None:
    """`times` has the start, and when each token came."""
    written = len(times) - 1
    if written < wanted and module.methods["limits"]()[0] == 0:
        print("the cache is full", file=sys.stderr)
    rate = (written - 1) / (times[-1] - times[1]) if written > 1 else 1 / (times[1] - times[0])
    print(
        f"prompt: {read} tokens, {read / (times[1] - times[0]):.1f} tokens/s; "
        f"generated: {written} tokens, {rate:.1f} tokens/s",
        file=sys.stderr,
    )
