"""Small `transformers` models with random weights, token by token."""

import functools
import wave

import numpy as np
import pytest
import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import vkdelegate as vkd
from examples.transcribe import read_wav
from tests.harness import DRIVER_FOR, OWN_TARGET, assert_close, ids, load, r
from vkdelegate.integrations.transformers import Sampler, export, generate, text_of
from vkdelegate.tools.command import main

WORDS = 256
SIZES = {"vocab_size": WORDS, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = {**SIZES, "intermediate_size": 40, "num_key_value_heads": 2, "initializer_range": 0.2}
ENDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "decoder_start_token_id": 0}
HALVES = {
    f"{half}_{name}": n
    for half in ("encoder", "decoder")
    for name, n in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
}
MODELS = {
    "llama": (tf.LlamaForCausalLM, {**LLAMA, "tie_word_embeddings": True}),
    "mistral": (tf.MistralForCausalLM, {**LLAMA, "num_hidden_layers": 1, "sliding_window": 5}),
    "gpt2": (tf.GPT2LMHeadModel, {**SIZES, "num_hidden_layers": 1, **ENDS}),
    "t5": (
        tf.T5ForConditionalGeneration,
        {
            "vocab_size": WORDS,
            "d_model": 16,
            "d_kv": 8,
            "d_ff": 24,
            "num_layers": 2,
            "num_heads": 2,
            **ENDS,
        },
    ),
    "whisper": (
        tf.WhisperForConditionalGeneration,
        {
            "vocab_size": WORDS,
            "d_model": 16,
            "num_mel_bins": 8,
            "max_source_positions": 20,
            "init_std": 0.3,
            **HALVES,
            **ENDS,
        },
    ),
}


@functools.cache
def built(name):
    torch.manual_seed(0)
    kind, sizes = MODELS[name]
    return kind(kind.config_class(**sizes)).eval().requires_grad_(False)


@functools.cache
def program_of(name):
    on = DRIVER_FOR if name == "llama" else dict([OWN_TARGET[-1][::-1]])
    return export(built(name), max_length=48, max_chunk=9, targets=on, require_full=True), on


@pytest.mark.parametrize("name", MODELS)
def test_logits_are_eagers_for_a_prompt_in_parts_and_for_single_tokens(name):
    model, (program, on), tokens = built(name), program_of(name), ids(WORDS, 1, 48)
    sources = {"t5": [ids(WORDS, 1, 11), ids(WORDS, 1, 1)], "whisper": [r(1, 8, 40)] * 2}
    for target, driver in on.items():
        module = load(program, driver, target)
        for source in sources.get(name, [None] * 2):
            if source is None:
                module.reset()
                expected = model(tokens).logits
            else:
                module.methods["encode"](source)
                expected = model(source, decoder_input_ids=tokens).logits
            end = 0
            for count in (1, 9, 2, 1, 1, 9, 9, 9, 6, 1):
                end += count
                assert_close(
                    module(tokens[:, end - count : end]), expected[:, end - 1], (target, end)
                )


def test_generation_is_eagers_and_a_long_prompt_leaves_the_state_whole():
    model, module, prompt = built("llama"), load(program_of("llama")[0]), ids(WORDS, 20).tolist()
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=29, eos_token_id=-1)[
        0, 20:
    ].tolist()
    assert list(generate(module, prompt, 25)) == expected[:25]
    with pytest.raises(vkd.InputError, match="has 5 tokens, and the cache has room for 4"):
        generate(module, [7] * 5, 1)
    with pytest.raises(vkd.InputError, match="overfill the cache of 48"):
        module(np.full((1, 5), 7))
    for bad, message in (
        ([], "empty"),
        ([WORDS], "not among"),
        ([[1], [2]], "one row"),
        ([0.5], "one row"),
    ):
        with pytest.raises(vkd.InputError, match=message):
            generate(module, bad, 1)
    assert list(generate(module, expected[24:25], 99)) == expected[25:]
    module.reset()
    assert (
        list(generate(module, prompt, 25, stop=expected[3]))
        == expected[: expected.index(expected[3]) + 1]
    )


def test_a_token_takes_few_dispatches_and_no_new_recording():
    module = load(program_of("llama")[0], OWN_TARGET[-1][0])
    list(generate(module, [5], 2))
    before = module.statistics()
    module(np.array([[9]]))
    after = module.statistics()
    assert after.recordings == before.recordings
    assert after.dispatches - before.dispatches <= 16 + 11 * SIZES["num_hidden_layers"]


def test_the_sampler_draws_by_the_odds_of_what_it_keeps():
    logits = np.log(np.array([0.1, 0.5, 0.15, 0.25], np.float32))

    def shares(**options):
        draw = Sampler(seed=0, **options)
        return np.bincount([draw(logits) for _ in range(3000)], minlength=4) / 3000

    assert shares() == pytest.approx([0.1, 0.5, 0.15, 0.25], abs=0.03)
    assert shares(top_p=0.7) == pytest.approx([0, 2 / 3, 0, 1 / 3], abs=0.03)
    assert shares(top_k=2, temperature=0.5) == pytest.approx([0, 0.8, 0, 0.2], abs=0.03)
    with pytest.raises(vkd.InputError, match="temperature"):
        Sampler(-1)


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    return tf.PreTrainedTokenizerFast(tokenizer_object=inner)


def test_text_comes_in_whole_characters():
    tokenizer = byte_tokenizer()
    assert list(filter(None, text_of(tokenizer("añ☃").input_ids, tokenizer))) == list("añ☃")


def test_the_command_continues_a_prompt_from_a_folder(tmp_path, capsys):
    model, tokenizer = built("llama"), byte_tokenizer()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    prompt = tokenizer("Hello", return_tensors="pt").input_ids
    expected = tokenizer.decode(model.generate(prompt, max_new_tokens=12)[0, 5:])
    capsys.readouterr()
    command = ["generate", str(tmp_path), "--prompt", "Hello", "--max-new-tokens", "12"]
    assert main(command) == 0
    written = capsys.readouterr()
    assert written.out == expected + "\n"
    assert "tokens/s" in written.err
    for more, message in (
        (["--max-length", "4"], "has 5 tokens"),
        (["--chat"], "no chat template"),
    ):
        assert main(command + more) == 1
        assert message in capsys.readouterr().err


def test_what_cannot_generate_is_refused(tmp_path):
    mamba = tf.MambaForCausalLM(tf.MambaConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1))
    for model, message in (
        (torch.nn.ReLU(), "no transformers model"),
        (tmp_path, "cannot load"),
        (mamba.eval(), "keys and values"),
    ):
        with pytest.raises(vkd.ExportError, match=message):
            export(model)


@pytest.mark.parametrize(("width", "rate"), [(1, 8000), (2, 16000), (3, 44100)])
def test_wav_files_of_any_width_and_rate_are_read(width, rate, tmp_path):
    def tone(count):
        return np.sin(np.arange(count) / count * 2 * np.pi * 440) / 2

    samples = (tone(rate) * 2**31 + 2**31 * (width == 1)).astype("<i8").repeat(2)
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, width, rate, 0, "NONE", ""))
        file.writeframes(samples.view(np.uint8).reshape(-1, 8)[:, 4 - width : 4].tobytes())
    np.testing.assert_allclose(read_wav(str(tmp_path / "a.wav")), tone(16000), atol=0.01)
