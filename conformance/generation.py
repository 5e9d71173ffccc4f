"""Compares what pretrained models write, hear and see with what they do in `transformers`."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import soundfile
import torch
import transformers
from PIL import Image, ImageDraw

import vkdelegate as vkd
from vkdelegate.integrations.transformers import export, load_model

TOKENS, RATE = 64, 16_000
GREEDY = {"max_new_tokens": TOKENS, "do_sample": False, "num_beams": 1}


def _said(pieces: Iterable[Any]) -> str:
    return "".join(piece.text for piece in pieces)


def _text(text: vkd.TextModel, model: Any, name: str, _: str | None) -> tuple[str, str]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    prompt = "translate English to German: The old ferry leaves the harbour at seven."
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": "What is a fjord?"}]
        ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        text.add_message("user", turns[0]["content"])
        pieces = text.reply(max_new_tokens=TOKENS, temperature=0)
    else:
        ids = tokenizer(prompt).input_ids
        pieces = text.complete(prompt, max_new_tokens=TOKENS, temperature=0)
    tokens = model.generate(torch.tensor([ids]), **GREEDY)[0]
    written = tokens if model.config.is_encoder_decoder else tokens[len(ids) :]
    return _said(pieces), tokenizer.backend_tokenizer.decode(written.tolist())


def _speech(text: vkd.TextModel, model: Any, name: str, wav: str | None) -> tuple[str, str]:
    sweep = np.sin(np.linspace(0, 150, 3 * RATE, dtype=np.float32) ** 2) / 4
    sound, rate = soundfile.read(wav, dtype="float32") if wav else (sweep, RATE)
    processor = transformers.AutoProcessor.from_pretrained(name)
    features = processor(sound, sampling_rate=rate, return_tensors="pt").input_features
    tokens = model.generate(features, task="transcribe")[0]
    return _said(text.transcribe(sound, rate)), processor.decode(tokens, skip_special_tokens=True)


def _vision(text: vkd.TextModel, model: Any, name: str, _: str | None) -> tuple[str, str]:
    image = Image.new("RGB", (640, 150), "white")
    ImageDraw.Draw(image).ellipse((40, 20, 150, 130), fill="red")
    question = "Describe the image."
    parts = [{"type": "image", "image": image}, {"type": "text", "text": question}]
    processor = transformers.AutoProcessor.from_pretrained(name)
    how = {"add_generation_prompt": True, "tokenize": True, "return_dict": True}
    turns = [{"role": "user", "content": parts}]
    inputs = processor.apply_chat_template(turns, return_tensors="pt", **how)
    tokens = model.generate(**inputs, **GREEDY)[0, inputs["input_ids"].shape[1] :]
    text.add_message("user", question, [np.asarray(image)])
    ours = _said(text.reply(max_new_tokens=TOKENS, temperature=0))
    return ours, processor.decode(tokens, skip_special_tokens=True)


MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": _text,
    "google-t5/t5-small": _text,
    "openai/whisper-tiny": _speech,
    "HuggingFaceTB/SmolVLM-256M-Instruct": _vision,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m conformance.generation", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL")
    parser.add_argument("--wav", help="up to 30 s of mono speech at 16 kHz (default: a tone)")
    parser.add_argument("--targets", nargs="+", help="(default: all)")
    options = parser.parse_args()
    failed = []
    for name in options.models:
        with vkd.load(export(name, targets=options.targets, require_full=True), 0) as module:
            trial = MODELS.get(name, _text)
            ours, theirs = trial(vkd.TextModel(module), load_model(name), name, options.wav)
        print(f"{name}: {ours!r},", "the same" if ours == theirs else f"for {theirs!r}", flush=True)
        failed += [] if ours == theirs else [name]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
