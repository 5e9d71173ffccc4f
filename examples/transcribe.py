"""Transcribes a WAV file with Whisper, 30 seconds at a time."""

import argparse
import sys
import wave
from collections.abc import Iterator
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

import vkdelegate as vkd
from vkdelegate.integrations.transformers import SettingsChooser, export, generate, text_of

RATE = 16_000
Sound = NDArray[np.float32]


def read_wav(path: str) -> Sound:
    """Integer samples of any width and rate, as one channel at Whisper's rate."""
    try:
        with wave.open(path) as file:
            channels, width, rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
            data = np.frombuffer(file.readframes(file.getnframes()), np.uint8)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"cannot read '{path}' as a PCM WAV file: {error or 'it ends early'}")
    frames = data[: data.size - data.size % (channels * width)].reshape(-1, channels, width)
    if (count := round(len(frames) * RATE / rate)) == 0:
        sys.exit(f"'{path}' has no sound")
    # The top two bytes are enough. Only 8-bit samples are unsigned.
    top = (
        frames[..., -1] - 128.0
        if width == 1
        else frames[..., -1].view(np.int8) + frames[..., -2] / 256
    )
    sound = top.mean(1) / 128
    if rate != RATE:
        sound = np.fft.irfft(np.fft.rfft(sound), count) * count / len(sound)
    return sound.astype(np.float32)


def tokens_of(
    module: vkd.Module, features: Sound, settings: Any, language: str | None
) -> Iterator[int]:
    """As `transformers` generates them, without timestamps. `settings` is the generation config."""
    module.methods["encode"](features)
    prompt = [settings.decoder_start_token_id]
    if getattr(settings, "is_multilingual", False):
        if language is None:
            logits = module(np.array([prompt]))[0]
            prompt = [max(settings.lang_to_id.values(), key=logits.__getitem__)]
        else:
            prompt.append(settings.lang_to_id[f"<|{language}|>"])
        prompt.append(settings.task_to_id["transcribe"])
    prompt.append(settings.no_timestamps_token_id)
    choose = SettingsChooser(settings, prompt, sys.maxsize)
    return generate(module, prompt, sys.maxsize, stop=settings.eos_token_id, choose=choose)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", metavar="FILE.wav")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", help="such as en (default: detected)")
    parser.add_argument("--weights", choices=("int8", "int4"))
    options = parser.parse_args()
    sound = read_wav(options.wav)
    try:
        module = vkd.load(export(options.model, weights=options.weights))
    except vkd.Error as error:
        sys.exit(str(error))
    processor = transformers.AutoProcessor.from_pretrained(options.model)
    settings = transformers.GenerationConfig.from_pretrained(options.model)
    if options.language and f"<|{options.language}|>" not in getattr(
        settings, "lang_to_id", ["<|en|>"]
    ):
        sys.exit(f"the model does not know the language '{options.language}'")
    for start in range(0, len(sound), 30 * RATE):
        piece = processor(sound[start : start + 30 * RATE], sampling_rate=RATE, return_tensors="np")
        tokens = tokens_of(module, piece.input_features, settings, options.language)
        for text in text_of(tokens, processor.tokenizer):
            print(text, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
