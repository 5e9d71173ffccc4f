"""Transcribes a sound file of any length with Whisper. It needs the package soundfile."""

import argparse
import sys

import soundfile

import vkdelegate as vkd
from vkdelegate.integrations.transformers import export


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", metavar="FILE.wav")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", help="such as en (default: detected)")
    parser.add_argument("--weights", choices=("int8", "int4"))
    options = parser.parse_args()
    try:
        samples, rate = soundfile.read(options.wav, dtype="float32")
        with vkd.load(export(options.model, weights=options.weights)) as module:
            text = vkd.TextModel(module)
            for segment in text.transcribe(samples, rate, language=options.language):
                print(segment.text, end="", flush=True)
    except (vkd.Error, soundfile.SoundFileError) as error:
        sys.exit(str(error))
    print()


if __name__ == "__main__":
    main()
