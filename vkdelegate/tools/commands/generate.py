"""Continues a prompt with a transformers language model, on the device."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import vkdelegate as vkd
from vkdelegate.integrations import transformers as integration
from vkdelegate.integrations.transformers.identity import why_foreign
from vkdelegate.integrations.transformers.loading import pretrained
from vkdelegate.tools.commands import arguments, kept, prompting
from vkdelegate.tools.commands.arguments import positive

# What an export has room for by default, in the cache and in an encoder.
_USUAL_LENGTH, _USUAL_SOURCE = 2048, 512
# Beside the messages, a chat template adds fewer tokens than this.
_TEMPLATE_TOKENS = 384
_EXPORTING = ("weights", "activations", "precision", "cache", "calibration", "max_length", "save")


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a name on Hugging Face, a folder, or a .vkd file"
    )
    parser.add_argument("--prompt", required=True, metavar="TEXT")
    parser.add_argument(
        "--max-new-tokens", type=positive, default=128, metavar="N", help="(default: 128)"
    )
    arguments.add_device(parser)
    parser.add_argument("--chat", action="store_true", help="apply the model's chat template")
    parser.add_argument("--system", metavar="TEXT", help="a system message; implies --chat")
    parser.add_argument(
        "--stop", action="append", metavar="TEXT", help="end before this; may be repeated"
    )
    parser.add_argument(
        "--special", action="store_true", help="the prompt may spell special tokens"
    )
    parser.add_argument("--repetition-penalty", type=float, metavar="X")
    group = parser.add_argument_group(
        "sampling", "without any of these, the likeliest token is taken"
    )
    group.add_argument("--temperature", type=float)
    group.add_argument("--top-k", type=positive)
    group.add_argument("--top-p", type=float)
    group.add_argument("--min-p", type=float)
    group.add_argument("--seed", type=int)
    group = parser.add_argument_group("exporting")
    arguments.add_number_formats(group)
    arguments.add_generating(group)
    group.add_argument(
        "--max-length", type=positive, metavar="N", help="tokens in the cache (default: enough)"
    )
    group.add_argument(
        "--save", type=Path, metavar="FILE.vkd", help="keep the program, for every target"
    )
    group.add_argument("--program", type=Path, metavar="FILE.vkd", help="run one that was kept")


def _room_needed(options: argparse.Namespace) -> tuple[int | None, int | None]:
    """In the cache and in an encoder, where the usual room is too little. Powers of two let
    prompts share a program. A short prompt is not tokenized for this, which takes seconds."""
    nbytes = sum(
        len(each["content"].encode(errors="replace")) for each in prompting.messages_of(options)
    )
    nbytes += _TEMPLATE_TOKENS if options.chat else 8
    if nbytes <= _USUAL_SOURCE and nbytes + options.max_new_tokens <= _USUAL_LENGTH:
        return options.max_length, None
    from vkdelegate.integrations.transformers.configs import longest_sequence

    config = pretrained("AutoConfig", options.model)
    tokenizer, most = (
        pretrained("AutoTokenizer", options.model),
        longest_sequence(config) or sys.maxsize,
    )
    count = len(prompting.tokens_of(options, tokenizer))
    if count > most:
        raise vkd.Error(f"the prompt has {count} tokens, and the cache has room for {most}")
    source, prompt = (count, 1) if config.is_encoder_decoder else (0, count)

    def enough(tokens: int, usual: int) -> int | None:
        return min(1 << (tokens - 1).bit_length(), most) if tokens > usual else None

    length = enough(prompt + options.max_new_tokens, _USUAL_LENGTH)
    return options.max_length or length, enough(source, _USUAL_SOURCE)


def _exported(options: argparse.Namespace) -> vkd.Module:
    length, source = _room_needed(options)
    chosen: dict[str, Any] = {
        "max_length": length,
        "max_source_length": source,
        "precision": options.precision or "fp32",
    }
    chosen |= {"weights": options.weights, "activations": options.activations}
    chosen |= arguments.generating_options(options)
    place = None if options.save else kept.place_for(options.model, (chosen, options.device))
    if module := kept.loaded(place, options.device):
        return module
    from vkdelegate.integrations.own_target import own_target

    if hasattr(pretrained("AutoConfig", options.model), "num_mel_bins"):
        raise vkd.Error(
            f"'{options.model}' takes sound, not text; use vkdelegate export, and then "
            "vkd-generate --audio"
        )
    arguments.say(f"exporting {options.model}")
    if not options.save:
        chosen["targets"] = own_target(options.device, chosen["precision"], options.activations)
    program = integration.export(options.model, **chosen)
    if options.save:
        program.save(options.save)
    elif place:
        kept.keep(program, place)
    return vkd.load(program, options.device)


def _module(options: argparse.Namespace) -> vkd.Module:
    is_file = Path(options.model).is_file()
    if not is_file and not options.program:
        arguments.check_writable(options.save)
        return _exported(options)
    if any(getattr(options, name) for name in _EXPORTING):
        raise vkd.Error("--program runs a file as it is, and takes no option for exporting")
    if is_file and options.program:
        raise vkd.Error("with --program, MODEL is the name or the folder that it was exported from")
    module = vkd.load(options.program or options.model, options.device)
    if not is_file:
        parts = (pretrained(kind, options.model) for kind in ("AutoConfig", "AutoTokenizer"))
        if why := why_foreign(module, *parts):
            raise vkd.Error(f"{options.program} is not a program of '{options.model}': {why}")
    return module


def _sampling(options: argparse.Namespace) -> dict[str, Any]:
    """Empty for the likeliest token."""
    given = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "seed")}
    sampling = {name: value for name, value in given.items() if value is not None}
    if options.temperature == 0 or (not sampling and options.min_p is None):
        return {}
    integration.Sampler(**sampling)  # which refuses wrong values before a long export
    return {"temperature": 1.0} | sampling


def _pieces(
    text: vkd.TextModel, options: argparse.Namespace, sampling: dict[str, Any]
) -> Iterator[Any]:
    how = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": options.min_p or 0} | sampling
    how |= {
        name: getattr(options, name) for name in ("max_new_tokens", "stop", "repetition_penalty")
    }
    if not options.chat:
        return text.complete(options.prompt, parse_special=options.special, **how)
    for message in prompting.messages_of(options):
        text.add_message(message["role"], message["content"])
    return text.reply(**how)


def _text_of(module: vkd.Module, options: argparse.Namespace) -> vkd.TextModel | None:
    """None if the model's own tokenizer must make up for what the program lacks."""
    if Path(options.model).is_file():
        return vkd.TextModel(module)
    with contextlib.suppress(vkd.Error):
        text = vkd.TextModel(module)
        if ("chat" if options.chat else "complete") in text.abilities:
            return text
    return None


def run(options: argparse.Namespace) -> None:
    options.chat |= options.system is not None
    if options.chat and options.special:
        raise vkd.Error("--special is only for a prompt that is continued, not for --chat")
    sampling, times, read = _sampling(options), list[float](), 0
    with _module(options) as module:
        if text := _text_of(module, options):
            with contextlib.suppress(vkd.InputError):  # some drivers compile at first use
                list(text.complete("a b", max_new_tokens=2, temperature=len(sampling)))
            module.reset()
            times.append(time.perf_counter())
            for piece in _pieces(text, options, sampling):
                times.append(time.perf_counter())
                read = read or piece.read_tokens
                print(piece.text, end="", flush=True)
        else:
            read, pieces = prompting.written(module, options, sampling, times)
            for each in pieces:
                print(each, end="", flush=True)
        print()
        _report(read, times, module, options.max_new_tokens)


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
