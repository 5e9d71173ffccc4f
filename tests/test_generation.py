"""Small `transformers` models with random weights, token by token."""

import functools
import json

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import vkdelegate as vkd
from tests.harness import DRIVER_FOR, OWN_TARGET, assert_close, ids, load, r
from vkdelegate.integrations.transformers import (
    Sampler,
    SettingsChooser,
    decoder_prompt,
    export,
    generate,
    text_of,
)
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


def byte_tokenizer(reverse=False):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet(), reverse=reverse)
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


FEW = 6
TOKEN = st.integers(1, FEW - 1)
PHRASE = st.lists(TOKEN, min_size=1, max_size=2)
SETTINGS = {
    "eos_token_id": TOKEN | PHRASE,
    "forced_bos_token_id": st.integers(0, 4),
    "forced_eos_token_id": st.sampled_from([2, [1, 3]]),
    "min_length": st.integers(0, 9),
    "min_new_tokens": st.integers(0, 6),
    "repetition_penalty": st.sampled_from([0.5, 1.0, 2.0]),
    "encoder_repetition_penalty": st.sampled_from([0.5, 2.0]),
    "no_repeat_ngram_size": st.integers(0, 3),
    "encoder_no_repeat_ngram_size": st.integers(0, 3),
    "bad_words_ids": st.lists(PHRASE, max_size=2).map(lambda words: [[3, 4], *words]),
    "sequence_bias": st.lists(st.tuples(PHRASE, st.just(1.5)).map(list), min_size=1, max_size=3),
    "suppress_tokens": st.just([5]),
    "begin_suppress_tokens": PHRASE,
    "remove_invalid_values": st.booleans(),
    "exponential_decay_length_penalty": st.tuples(st.integers(0, 3), st.just(1.5)),
}


@functools.cache
def bart(**ends):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "max_position_embeddings": 32, "init_std": 0.5, **HALVES}
    return tf.BartForConditionalGeneration(tf.BartConfig(**sizes, **ends)).eval()


@settings(max_examples=60)
@given(
    st.fixed_dictionaries({}, optional=SETTINGS),
    st.lists(TOKEN, min_size=2, max_size=5),
    st.lists(TOKEN, max_size=2),
)
def test_settings_change_the_logits_as_in_transformers(chosen, source, more):
    model, prompt, seen = bart(vocab_size=FEW), [0, *more], []
    chosen = {"eos_token_id": 2, "decoder_start_token_id": 0, "pad_token_id": 0, **chosen}
    model.generation_config = tf.GenerationConfig(**chosen)
    eager = model.generate(
        torch.tensor([source]),
        decoder_input_ids=torch.tensor([prompt]),
        max_new_tokens=6,
        output_scores=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = iter(eager.sequences[0, len(prompt) :].tolist())

    def record(scores):
        seen.append(scores)
        return next(tokens)

    choose = SettingsChooser(chosen, prompt, 6, source=source, choose=record)
    for logits, expected in zip(eager.logits, eager.scores, strict=True):
        choose(logits[0].numpy())
        np.testing.assert_allclose(seen[-1], expected[0], rtol=1e-5, atol=1e-6)


def test_settings_that_cannot_be_followed():
    with pytest.warns(UserWarning, match="num_beams=4 is not supported"):
        SettingsChooser(tf.GenerationConfig(num_beams=4), [0], 1)
    with pytest.raises(vkd.InputError, match="not among the model's 3"):
        SettingsChooser({"forced_bos_token_id": 3}, [0], 5)(np.zeros(3))
    with pytest.raises(vkd.InputError, match="neither a decoder_start_token_id nor"):
        decoder_prompt(tf.GenerationConfig())
    assert decoder_prompt({}, {"decoder_start_token_id": 7}) == [7]


def test_the_command_follows_the_settings_and_knows_its_program(tmp_path, capsys):
    folder, tokenizer = tmp_path / "bart", byte_tokenizer()
    model = bart(vocab_size=WORDS, bos_token_id=40, decoder_start_token_id=None)
    wanted = {"forced_bos_token_id": 50, "no_repeat_ngram_size": 1, "forced_eos_token_id": 60}
    model.generation_config.update(**wanted)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    tokens = model.generate(tokenizer("Hello", return_tensors="pt").input_ids, max_new_tokens=9)[0]
    assert tokens[[0, 1, -1]].tolist() == [40, 50, 60]
    export(folder, tokenizer=tokenizer, targets="portable").save(tmp_path / "bart.vkd")

    def run(model_folder, program):
        capsys.readouterr()
        flags = ["--prompt", "Hello", "--max-new-tokens", "9", "--program", str(tmp_path / program)]
        code = main(["generate", str(model_folder), *flags])
        return capsys.readouterr()[code]

    assert run(folder, "bart.vkd") == tokenizer.decode(tokens[1:]) + "\n"
    (folder / "generation_config.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | wanted))
    assert run(folder, "bart.vkd") == tokenizer.decode(tokens[1:]) + "\n"

    byte_tokenizer(reverse=True).save_pretrained(folder)
    assert "with another tokenizer" in run(folder, "bart.vkd")
    program_of("llama")[0].save(tmp_path / "llama.vkd")
    assert "it has no encoder" in run(folder, "llama.vkd")
    for part in (tf.LlamaConfig(**LLAMA | {"vocab_size": 300}), tokenizer):
        part.save_pretrained(tmp_path / "llama")
    assert "has 256 tokens, and the model's has 300" in run(tmp_path / "llama", "llama.vkd")


@pytest.mark.parametrize("name", ["gemma3", "llava"])
def test_a_vision_language_model_warns_and_keeps_its_text(name, tmp_path):
    text = {**LLAMA, "num_hidden_layers": 1, "head_dim": 8}
    vision = {**SIZES, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = tf.AutoConfig.for_model(name, text_config=text, vision_config=vision)
    model, tokens = tf.AutoModelForImageTextToText.from_config(config).eval(), ids(WORDS, 1, 5)
    model.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="takes no images") as caught:
        program = export(tmp_path, max_length=8, targets="portable", require_full=True)
    assert sum("takes no images" in str(each.message) for each in caught) == 1
    with torch.no_grad():
        assert_close(load(program)(tokens), model(tokens).logits[:, -1])


def test_what_cannot_generate_is_refused(tmp_path):
    rwkv = tf.RwkvForCausalLM(tf.RwkvConfig(vocab_size=9, hidden_size=8, num_hidden_layers=2))
    for model, message in (
        (torch.nn.ReLU(), "no transformers model"),
        (tmp_path, "cannot load"),
        (rwkv.eval(), "keys and values"),
    ):
        with pytest.raises(vkd.ExportError, match=message):
            export(model)
