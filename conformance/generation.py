"""Compares the greedy tokens of pretrained models with eager's, twice with a reset between."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

import vkdelegate as vkd
from examples import transcribe
from vkdelegate.integrations.transformers import (
    SettingsChooser,
    decoder_prompt,
    export,
    generate,
    load_model,
)

TOKENS = 64
# Gives eager's tokens, and a function that generates them from a module.
Trial = tuple[list[int], Callable[[vkd.Module], list[int]]]


def _text(model: Any, name: str, _: str | None) -> Trial:
    prompt = "Once upon a time, in a village by the sea,"
    if model.config.is_encoder_decoder:
        prompt = "translate English to German: The old ferry leaves the harbour at seven."
    ids = transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt").input_ids
    settings = model.generation_config
    settings.update(do_sample=False, num_beams=1, eos_token_id=None)
    expected = model.generate(ids, max_new_tokens=TOKENS)[0].tolist()

    def run(module: vkd.Module) -> list[int]:
        start, source = ids[0].tolist(), []
        if model.config.is_encoder_decoder:
            module.methods["encode"](ids)
            start, source = decoder_prompt(settings), start
        choose = SettingsChooser(settings, start, TOKENS, source=source)
        return list(generate(module, start, TOKENS, choose=choose))

    return expected[-TOKENS:], run


def _speech(model: Any, name: str, wav: str | None) -> Trial:
    sweep = np.sin(np.linspace(0, 150, 3 * transcribe.RATE, dtype=np.float32) ** 2) / 4
    sound = transcribe.read_wav(wav) if wav else sweep
    processor = transformers.AutoProcessor.from_pretrained(name)
    features = processor(sound, sampling_rate=transcribe.RATE, return_tensors="np").input_features
    settings = model.generation_config
    expected = model.generate(torch.from_numpy(features), task="transcribe")[0].tolist()

    def run(module: vkd.Module) -> list[int]:
        return list(transcribe.tokens_of(module, features, settings, None))

    return [*expected, settings.eos_token_id], run


MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": _text,
    "google-t5/t5-small": _text,
    "openai/whisper-tiny": _speech,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m conformance.generation", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL")
    parser.add_argument("--wav", help="speech of up to 30 s for Whisper (default: a rising tone)")
    parser.add_argument("--targets", nargs="+", help="(default: all)")
    options = parser.parse_args()
    failed = []
    for name in options.models:
        model = load_model(name)
        expected, run = MODELS.get(name, _text)(model, name, options.wav)
        program = export(model, targets=options.targets, require_full=True)
        with vkd.load(program, device=0) as module:
            first = run(module)
            module.reset()
            right = first == run(module) == expected
        print(
            f"{name}: {len(expected)} tokens,",
            "the same" if right else f"{first} for {expected}",
            flush=True,
        )
        failed += [] if right else [name]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
