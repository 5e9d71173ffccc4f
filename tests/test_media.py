"""Sound and images in, and embeddings out, with small models of random weights."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers as tf
from PIL import Image, ImageOps

import vkdelegate as vkd
from tests.harness import OWN_TARGET, assert_close, load, run_generator
from tests.tokenizers_made import letters, tokenizer_of
from vkdelegate.integrations.transformers import export
from vkdelegate.tools.command import main

OPTIONS = {"targets": "portable", "require_full": True}
LAYER = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
RATE, SECONDS = 16_000, 2
START, GERMAN, FRENCH, TRANSLATE, TRANSCRIBE, UNTIMED = range(260, 266)
UNPRINTABLE = [0, 1, 3, *range(98, UNTIMED)]


def said(pieces):
    return "".join(piece.text for piece in pieces)


def tones(rate, seconds=1.5):
    times = np.arange(int(rate * seconds)) / rate
    swell = np.sin(np.pi * times / seconds) ** 2
    return (swell * np.sin(2000 * times + 900 * times**2) / 2).astype(np.float32)


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    torch.manual_seed(3)
    halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    sizes = {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in halves.items()}
    sizes |= {"d_model": 16, "num_mel_bins": 20, "max_source_positions": 50 * SECONDS}
    ends = {
        "bos_token_id": 2,
        "eos_token_id": 2,
        "pad_token_id": 2,
        "decoder_start_token_id": START,
    }
    sizes |= {"vocab_size": UNTIMED + 102, "max_target_positions": 24, "init_std": 0.7}
    model = tf.WhisperForConditionalGeneration(tf.WhisperConfig(**sizes, **ends)).eval()
    model.generation_config = tf.GenerationConfig(
        **ends,
        is_multilingual=True,
        lang_to_id={"<|de|>": GERMAN, "<|fr|>": FRENCH},
        task_to_id={"translate": TRANSLATE, "transcribe": TRANSCRIBE},
        no_timestamps_token_id=UNTIMED,
        max_initial_timestamp_index=10,
        suppress_tokens=UNPRINTABLE,
        max_length=24,
    )
    targets = [target for _, target in OWN_TARGET]
    program = export(model, tokenizer=letters(), targets=targets, require_full=True)
    program.save(path := tmp_path_factory.mktemp("speech") / "whisper.vkd")
    return model, path


def features_of(samples):
    extractor = tf.WhisperFeatureExtractor(feature_size=20, chunk_length=SECONDS)
    return extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features


def heard(model, samples, **options):
    """The tokens of one window, after the prompt."""
    options = {"task": "transcribe", "force_unique_generate_call": True, **options}
    tokens = model.generate(features_of(samples), **options)[0].tolist()
    return tokens[3 if options.get("return_timestamps") else 4 :]


def spelled(tokens):
    return letters().decode([each for each in tokens if each < START], skip_special_tokens=True)


@pytest.mark.parametrize("driver_and_target", OWN_TARGET, ids=str)
def test_speech_is_heard_as_in_transformers(whisper, driver_and_target):
    (model, path), sound = whisper, tones(RATE)
    text = vkd.TextModel(module := load(path, *driver_and_target))
    padded = np.pad(sound, (0, RATE * SECONDS - len(sound)))
    assert_close(module.methods["log_mel"](torch.from_numpy(padded)), features_of(sound))
    pieces = list(text.transcribe(sound, RATE))
    detected = {GERMAN: "de", FRENCH: "fr"}[model.detect_language(features_of(sound)).item()]
    assert (said(pieces), pieces[0].language) == (spelled(heard(model, sound)), detected)
    assert said(pieces)
    for language in ("de", "fr"):
        expected = spelled(heard(model, sound, language=language, task="translate"))
        assert said(text.transcribe(sound, RATE, language=language, translate=True)) == expected
    assert module.statistics().dispatches > 0


def test_a_long_sound_goes_on_from_the_end_of_a_segment(whisper):
    (model, path), sound = whisper, tones(RATE, 7)
    pieces = list(vkd.TextModel(load(path)).transcribe(sound, RATE, language="de"))
    assert [piece.finish for piece in pieces] == [None] * (len(pieces) - 1) + ["ended"]
    times = [time for piece in pieces for time in (piece.start, piece.end)]
    assert times == sorted(times)
    assert 7 - SECONDS < times[-1] <= 7
    tokens = heard(model, sound[: RATE * SECONDS], language="de", return_timestamps=True)
    start, end = [at for at, token in enumerate(tokens) if token > UNTIMED][:2]
    first = spelled(tokens[start:end]), *((tokens[at] - UNTIMED - 1) / 50 for at in (start, end))
    assert (pieces[0].text, pieces[0].start, pieces[0].end) == first


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [("a.wav", "FLOAT", 48000, 1), ("é.wav", "PCM_24", 44100, 2), ("a.flac", "PCM_24", 16000, 6)],
)
def test_the_runner_hears_any_kind_of_file_alike(whisper, name, subtype, rate, channels, tmp_path):
    model, path = whisper
    soundfile.write(tmp_path / name, tones(rate)[:, None].repeat(channels, 1), rate, subtype)
    expected = spelled(heard(model, tones(RATE))) + "\n"
    assert run_generator(path, "--audio", tmp_path / name)[:2] == (0, expected)


def test_bad_sound_is_refused(whisper):
    text = vkd.TextModel(load(whisper[1]))
    for samples, rate, options, message in (
        (np.zeros(0), RATE, {}, "is empty"),
        (np.zeros(9, np.int16), RATE, {}, "expected floats"),
        (np.zeros((2, 999)), RATE, {}, "999 channels"),
        (np.array([0, np.nan]), RATE, {}, "frame 1 is not finite"),
        (np.zeros(9), 16, {}, "16 samples per second"),
        (np.zeros(9), RATE, {"language": "xx"}, "it knows de, fr"),
    ):
        with pytest.raises(vkd.InputError, match=message):
            text.transcribe(samples, rate, **options)
    with pytest.raises(vkd.Error, match="takes sound, not text"):
        text.complete("a")


SHOWING = (
    "{% for m in messages %}<|turn|>{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}</s>{% endfor %}<|turn|>"
)


def seeing(kind):
    torch.manual_seed(0)
    tokenizer, wide = letters(None), {**LAYER, "initializer_range": 0.3}
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    if kind == "idefics3":
        sizes = {"size": {"longest_edge": 24}, "max_image_size": {"longest_edge": 8}}
        images = tf.Idefics3ImageProcessorPil(**sizes)
        processor = tf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=SHOWING)
    else:
        images = tf.CLIPImageProcessorPil(size={"shortest_edge": 9}, crop_size=8)
        counts = {"num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
        processor = tf.LlavaProcessor(images, tokenizer, 2, chat_template=SHOWING, **counts)
    config = tf.AutoConfig.for_model(
        kind,
        text_config={**wide, "model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config={**wide, "image_size": 8, "patch_size": 2},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        vision_feature_layer=-1,
        initializer_range=0.3,
    )
    model = tf.AutoModelForImageTextToText.from_config(config).eval()
    model.generation_config.suppress_tokens = [*range(4), *range(98, len(tokenizer))]
    return model, processor


def picture(width, height):
    random = np.random.default_rng(width)
    return Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("kind", ["idefics3", "llava"])
def test_a_model_sees_images_as_in_transformers(kind, tmp_path):
    model, processor = seeing(kind)
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    export(tmp_path, max_length=600, max_chunk=50, **OPTIONS).save(path := tmp_path / "a.vkd")
    text = vkd.TextModel(load(path))

    def expected(*images):
        parts = [*({"type": "image"} for _ in images), {"type": "text", "text": "What?"}]
        prompt = processor.apply_chat_template([{"role": "user", "content": parts}])
        inputs = processor(text=prompt, images=list(images) or None, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=8)
        return processor.decode(tokens[0, -8:])

    answers = set()
    for sizes in ([(30, 11)], [(31, 11)], [], [(5, 40), (24, 24)], [(1, 1)]):
        text.cut(0)
        text.add_message("user", "What?", images := [picture(*size) for size in sizes])
        text.restore(text.save())
        answers.add(answer := said(text.reply(max_new_tokens=8)))
        assert answer == expected(*images)
    assert len(answers) > 3
    text.add_message("user", "<image>")
    assert next(text.reply()).read_tokens == len("8$|<image>$|")

    (exif := Image.Exif())[274] = 7
    picture(16, 8).save(tmp_path / "turned.jpg", exif=exif, quality=100, subsampling=0)
    (clear := picture(9, 9)).putalpha(0)
    clear.save(tmp_path / "clear.png")
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "turned.jpg"))
    for name, image in (("turned.jpg", upright), ("clear.png", Image.new("RGB", (9, 9), "white"))):
        flags = "--image", tmp_path / name, "--prompt", "What?", "--max-new-tokens", 8
        assert run_generator(path, *flags)[:2] == (0, expected(image) + "\n")


def test_a_sentence_model_embeds_text_from_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokenizer = tokenizer_of("wordpiece")
    model = tf.BertModel(tf.BertConfig(vocab_size=len(tokenizer), **LAYER)).eval()
    for part in (model, tokenizer):
        part.save_pretrained("bert")
    Path("bert/Pooling").mkdir()
    steps = [{"type": f"models.{x}", "path": x} for x in ("Transformer", "Pooling", "Normalize")]
    for name, content in {
        "modules": steps,
        "Pooling/config": {"pooling_mode_mean_tokens": True},
        "sentence_bert_config": {"max_seq_length": 12},
        "config_sentence_transformers": {"prompts": {"q": "is "}, "default_prompt_name": "q"},
    }.items():
        Path(f"bert/{name}.json").write_text(json.dumps(content))
    assert main(["export", "bert", "--target=portable", "--require-full"]) == 0

    def expected(line):
        inputs = tokenizer(f"is {line}", truncation=True, max_length=12, return_tensors="pt")
        return torch.nn.functional.normalize(model(inputs.input_ids)[0].mean(1))[0].detach()

    lines = ["An Object", "", "a long value " * 9]
    code, out, err = run_generator("bert.vkd", "--embed", typed="\r\n".join(lines))
    assert (code, err.count("tokens are left out")) == (0, 1)
    assert_close(
        torch.tensor(np.loadtxt(out.splitlines(), "f4")), torch.stack([*map(expected, lines)])
    )
    with pytest.warns(UserWarning, match="too long"):
        assert_close(
            torch.tensor(vkd.TextModel(load(export("bert", **OPTIONS))).embed(lines[2])),
            expected(lines[2]),
        )
