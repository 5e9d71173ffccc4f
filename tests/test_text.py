"""From text to text on the device, with the text library and `vkd-generate`."""

import functools
import itertools
import json
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import vkdelegate as vkd
from tests.harness import DRIVER_FOR, OWN_TARGET, VERSATILE, load, r, run_generator
from tests.tokenizers_made import letters
from vkdelegate.integrations.transformers import choosing, export
from vkdelegate.runtime.native import library_path
from vkdelegate.tools.command import main

WORDS, ROOM = 260, 64
SIZES = {"vocab_size": WORDS, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 40, "initializer_range": 0.3, "bos_token_id": 1, "eos_token_id": 2}
TARGETS = list(dict.fromkeys([target for _, target in OWN_TARGET] + ["portable"]))
# Only printable ASCII is written, so that an answer's text has the same tokens when it is read.
UNPRINTABLE = [*range(4), *range(98, WORDS)]


@functools.cache
def llama(**settings):
    torch.manual_seed(0)
    rope = settings.pop("rope", None)
    extra = {"rope_parameters": json.loads(rope)} if rope else {}
    model = tf.LlamaForCausalLM(tf.LlamaConfig(**SIZES, **extra)).eval().requires_grad_(False)
    model.generation_config.update(suppress_tokens=UNPRINTABLE, **settings)
    return model


@functools.cache
def program():
    options = {"max_length": ROOM, "max_chunk": 8, "targets": TARGETS, "require_full": True}
    return export(llama(), tokenizer=letters(), **options)


@pytest.fixture(scope="module")
def module():
    with load(program()) as loaded:
        yield loaded
        assert loaded.statistics().dispatches > 0


@pytest.fixture
def text(module):
    return vkd.TextModel(module)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    program().save(path := tmp_path_factory.mktemp("text") / "mödel.vkd")
    return path


def said(pieces):
    return "".join(piece.text for piece in pieces)


def eager(prompt, count, model=None, **options):
    """Continues a text, or answers messages."""
    if isinstance(prompt, str):
        ids = letters()(prompt).input_ids
    else:
        turns = [{"role": role, "content": content} for role, content in prompt]
        ids = letters().apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    tokens = (model or llama()).generate(torch.tensor([ids]), max_new_tokens=count, **options)
    return letters().decode(tokens[0, len(ids) :], skip_special_tokens=True)


@pytest.mark.parametrize(("driver", "target"), OWN_TARGET)
def test_the_text_is_eagers_and_a_token_is_one_submission(driver, target):
    module, prompt = load(program(), driver, target), "A prompt in three chunks"
    text = vkd.TextModel(module)
    assert text.abilities == {"complete", "chat"}
    assert said(text.complete(prompt, max_new_tokens=20)) == eager(prompt, 20)
    expected = eager(prompt, 20, repetition_penalty=1.7)
    assert said(text.complete(prompt, max_new_tokens=20, repetition_penalty=1.7)) == expected
    for temperature in (0, 0.8):
        pieces = text.complete("x", temperature=temperature)
        list(itertools.islice(pieces, 3))
        before = module.statistics()
        list(itertools.islice(pieces, 10))
        after = module.statistics()
        assert (after.submissions - before.submissions, after.recordings) == (10, before.recordings)
        assert after.dispatches > before.dispatches


def test_the_cache_keeps_what_prompts_share_unless_the_module_was_reset(module, text):
    list(text.complete("The same start", max_new_tokens=3))
    for prompt, read in (("The same end", 3), ("The same end", 1), ("The same thing", None)):
        if read is None:
            module.reset()
        pieces = list(text.complete(prompt, max_new_tokens=5))
        assert (said(pieces), pieces[0].read_tokens) == (eager(prompt, 5), read or len(prompt))


def test_how_a_generation_ends(text):
    whole = eager("Hi", ROOM - 1)
    pieces = list(text.complete("Hi"))
    assert (said(pieces), pieces[-1].finish) == (whole, "cache full")
    assert [piece.finish for piece in text.complete("Hi", max_new_tokens=2)] == [None, "max tokens"]
    first = text.complete("Hi")
    next(first)
    text.complete("Ho")
    with pytest.raises(vkd.Error, match="another has started"):
        next(first)

    @settings(max_examples=15)
    @given(st.lists(st.tuples(st.integers(0, 15), st.integers(1, 4), st.booleans()), max_size=3))
    def check(cuts):
        stops = [whole[at : at + count] + "\n" * misses for at, count, misses in cuts]
        # The text ends as soon as any of them is whole.
        seen = next((n for n in range(21) if any(s in whole[:n] for s in stops)), None)
        end = min((whole.find(s) for s in stops if s in whole[: seen or 0]), default=20)
        pieces = list(text.complete("Hi", max_new_tokens=20, stop=stops))
        finish = "max tokens" if seen is None else "stop string"
        assert (said(pieces), pieces[-1].finish) == (whole[:end], finish)

    check()


def test_a_seed_repeats_the_draws(text):
    def drawn(**options):
        return said(text.complete("Hi", max_new_tokens=12, **{"temperature": 1.5} | options))

    assert drawn(seed=1) == drawn(seed=1) != drawn(seed=2)
    assert drawn() != drawn()
    assert drawn(top_k=1) == drawn(top_p=1e-6) == drawn(min_p=1) == eager("Hi", 12)


def test_bad_requests_are_refused_and_leave_it_usable(text):
    for prompt, options, message in (
        ("a" * 65, {}, "has 65 tokens, and the cache has room for 64"),
        ("a", {"temperature": -1}, "temperature is -1"),
        ("a", {"top_p": math.nan}, "top_p is not a number"),
        ("a", {"top_k": -1}, "top_k is -1"),
        ("a", {"stop": ""}, "stop string has 0 bytes"),
        ("a", {"topk": 1}, "no option 'topk'"),
    ):
        with pytest.raises(vkd.InputError, match=message):
            text.complete(prompt, **options)
    for work, message in (
        (lambda: text.embed("a"), "cannot embed"),
        (lambda: text.transcribe(np.zeros(9), 8000), "takes no sound"),
        (lambda: text.add_message("user", "a", [np.zeros((1, 1, 3), np.uint8)]), "no images"),
        (text.reply, "conversation is empty"),
        (lambda: vkd.TextModel(load(vkd.export(torch.nn.ReLU(), (r(1),)))), "has no tokenizer"),
    ):
        with pytest.raises(vkd.Error, match=message):
            work()
    assert said(text.complete("", max_new_tokens=4)) == eager("<s>", 4)


def test_a_conversation_goes_on_is_cut_back_and_restored(module, text):
    text.add_message("system", "Be")
    for message in ("Hi", "Why?"):
        text.add_message("user", message)
        expected, pieces = eager(text.messages, 6), list(text.reply(max_new_tokens=6))
        assert text.messages[-1] == ("assistant", said(pieces)) == ("assistant", expected)
    assert pieces[0].read_tokens == len("6$|u:Why?$|a:")
    saved, answer = text.save(), text.messages[2]
    text.cut(2)
    assert ("assistant", said(text.reply(max_new_tokens=6))) == answer
    (other := vkd.TextModel(module)).restore(saved)
    other.add_message("user", "So")
    assert eager(other.messages, 6) == said(other.reply(max_new_tokens=6))


def test_a_full_conversation_drops_its_oldest_turns_and_keeps_the_system_message(text):
    text.add_message("system", "Be")
    drops = []
    for turn in range(7):
        text.add_message("user", f"Turn {turn}")
        asked, pieces = text.messages, list(text.reply(max_new_tokens=5))
        drops.append(dropped := pieces[0].dropped_messages)
        assert said(pieces) == eager(asked[:1] + asked[1 + dropped :], 5)
    assert (drops[0], len(text.messages)) == (0, 15)
    assert drops[-1] >= 8
    text.add_message("user", "x" * 60)
    with pytest.raises(vkd.InputError, match="cache has room for 64"):
        text.reply()
    text.cut(3)
    text.add_message("user", "Go")
    pieces = list(text.reply())
    assert (pieces[0].dropped_messages, pieces[-1].dropped_messages) == (0, 2)
    assert (len(pieces), pieces[-1].finish) == (ROOM + 1 - len("^|s:Be$|u:Go$|a:"), "cache full")


def test_the_models_settings_and_its_rotary_threshold_are_followed():
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "original_max_position_embeddings": 12}
    rope |= {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "factor": 2.0}
    chosen = {"no_repeat_ngram_size": 1, "max_new_tokens": 9, "forced_eos_token_id": 40}
    model = llama(rope=json.dumps(rope), **chosen)
    options = {"max_length": 32, "max_chunk": 5, "targets": "portable", "require_full": True}
    text = vkd.TextModel(load(export(model, tokenizer=letters(), **options)))
    for prompt in ("Crossing", "A prompt beyond it", "A p"):
        assert said(text.complete(prompt)) == eager(prompt, 9, model, use_cache=False)


def test_an_encoder_decoder_answers_in_16_bits():
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = tf.T5Config(vocab_size=WORDS, decoder_start_token_id=0, **sizes)
    model = tf.T5ForConditionalGeneration(config).eval()
    model.generation_config.update(no_repeat_ngram_size=1, suppress_tokens=UNPRINTABLE)
    options = {"precision": "fp16", "targets": ["mali", "portable"], "require_full": True}
    made = export(model, tokenizer=letters(), max_length=16, **options)
    for target in options["targets"]:
        text = vkd.TextModel(load(made, VERSATILE, target))
        for prompt in ("Hello", "Other"):
            tokens = model.generate(
                letters()(prompt, return_tensors="pt").input_ids, max_new_tokens=4
            )
            assert said(text.complete(prompt, max_new_tokens=4)) == letters().decode(tokens[0, 1:])


@pytest.fixture(scope="module")
def samplers():
    made = vkd.export(choosing.Sample(False), choosing.example_inputs(50), targets=DRIVER_FOR)
    assert made.host_ops == []
    return [load(made, driver, target) for target, driver in DRIVER_FOR.items()]


@settings(max_examples=40)
@given(
    st.integers(0, 999),
    st.sampled_from([0.1, 0.7, 1, 5]),
    st.integers(1, 50),
    st.sampled_from([0.05, 0.5, 0.9, 1]),
    st.sampled_from([0, 0.05, 0.6]),
)
def test_the_device_draws_by_the_odds_that_transformers_has(samplers, seed, heat, k, p, least):
    random = np.random.default_rng(seed)
    logits = torch.from_numpy(random.normal(0, 3, (1, 50)).astype(np.float32))
    classes = torch.from_numpy((random.random(50) < 0.2).astype(np.uint8))
    table = torch.tensor([[1, 0, 1, 1, 0]] + [[0, -math.inf, 1, 1, 0]] * 255)
    scores = logits.masked_fill(classes.bool(), -math.inf) / heat
    for warper in (tf.TopKLogitsWarper(k), tf.TopPLogitsWarper(p), tf.MinPLogitsWarper(least)):
        scores = warper(None, scores)
    odds = scores[0].double().softmax(0)
    for sampler in samplers:
        for uniform in (0, 1 - 2**-24, *random.random(3)):
            token = sampler(
                logits, classes, table, torch.tensor([heat, k, p, least, uniform, 0.0]).float()
            )
            assert odds[token] > 0
            assert odds[:token].sum() - 1e-5 <= uniform <= odds[: token + 1].sum() + 1e-5
    assert samplers[0](logits, torch.ones_like(classes), table, torch.ones(6)) == -1


def test_the_runner_continues_and_stops(file, tmp_path):
    whole = eager("Hi\nyou", 12)
    assert run_generator(file, "--prompt", "Hi\nyou", "--max-new-tokens=12")[:2] == (
        0,
        whole + "\n",
    )
    (tmp_path / "prompt").write_bytes("\ufeffHi\r\nyou\r\n".encode())
    given = "--prompt-file", tmp_path / "prompt", "--stop", whole[5:8]
    assert run_generator(file, *given)[1] == whole[: whole.find(whole[5:8])] + "\n"
    draws = [run_generator(file, "--prompt=", "--top-k", 9, "--seed", n)[1] for n in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]


def test_the_runner_says_why_it_wrote_nothing(file, tmp_path):
    ending = tf.LlamaForCausalLM(tf.LlamaConfig(**SIZES)).eval()
    ending.generation_config.suppress_tokens = [0, 1, *range(3, WORDS)]
    options = {"max_length": ROOM, "targets": TARGETS, "require_full": True}
    export(ending, tokenizer=letters(), **options).save(path := tmp_path / "ending.vkd")
    code, out, err = run_generator(path, "--prompt", "Hi")
    assert (code, out) == (0, "\n")
    assert "add --chat" in err
    assert "add --chat" not in run_generator(file, "--prompt", "Hi", "--max-new-tokens=1")[2]


def test_the_runner_chats_and_keeps_the_conversation(file, tmp_path):
    flags = file, "--system", "Be", "--max-new-tokens", 4, "--conversation", tmp_path / "chat.json"
    code, out, err = run_generator(*flags, typed="\ufeffHi\r\n\n" + "x" * 99 + "\nWhy")
    turns = [("system", "Be"), ("user", "Hi")]
    turns += [("assistant", eager(turns, 4)), ("user", "Why")]
    assert (code, out) == (1, f"{turns[2][1]}\n{eager(turns, 4)}\n")
    assert "cache has room for 64" in err
    expected = eager([*turns[:3], ("user", "So")], 4)
    assert run_generator(*flags, "--keep", 3, "--prompt", "So")[:2] == (0, expected + "\n")
    assert json.loads((tmp_path / "chat.json").read_text())["messages"][4]["content"] == expected


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ([], 2, "give --prompt, --chat"),
        (["--prompt"], 2, "needs a value"),
        (["--chat", "--top-p", "x"], 2, "needs a number"),
        (["--chat", "--embed"], 2, "do not go together"),
        (["--prompt", "a", "--top-p", "2"], 1, "top_p is 2"),
        (["--prompt", "\udcff"], 1, "not UTF-8"),
        (["--embed", "--prompt", "a"], 1, "cannot embed"),
        (["--image", __file__], 1, "no JPEG"),
        (["--audio", __file__], 1, "cannot read"),
        (["--audio", __file__], 1, "converting it to WAV"),
        (["--audio", "missing"], 1, "No such file"),
        (["--prompt-file", "missing"], 1, "No such file"),
    ],
)
def test_the_runner_names_what_is_wrong(file, flags, code, message):
    result = run_generator(file, *flags)
    assert result[:2] == (code, "")
    assert message in result[2]


def test_the_command_keeps_its_export_until_the_model_changes(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path / "cache"))

    def run(*flags):
        capsys.readouterr()
        assert main(["generate", str(tmp_path / "model"), "--max-new-tokens", "9", *flags]) == 0
        written = capsys.readouterr()
        return written.out, "exporting" in written.err

    for part in (llama(), letters()):
        part.save_pretrained(tmp_path / "model")
    assert run("--prompt", "Hi") == (eager("Hi", 9) + "\n", True)
    answer = eager([("system", "Be"), ("user", "Other")], 9)
    cut = answer[: answer.find(answer[4:6])] + "\n"
    assert run("--prompt", "Other", "--system", "Be", f"--stop={answer[4:6]}") == (cut, False)
    (model := llama(no_repeat_ngram_size=1)).save_pretrained(tmp_path / "model")
    assert run("--prompt", "Hi") == (eager("Hi", 9, model) + "\n", True)


def test_the_command_runs_a_file_by_itself(file, capsys):
    assert (
        main(["generate", str(file), "--prompt", "</s>", "--max-new-tokens", "5", "--special"]) == 0
    )
    assert capsys.readouterr().out == eager("</s>", 5) + "\n"


def test_the_chat_in_c_is_short_and_answers(tmp_path):
    source, folder = Path(__file__).parent.parent / "examples/c/chat.c", library_path().parent
    assert len(source.read_text().splitlines()) < 40
    model = llama(max_new_tokens=5)
    export(model, tokenizer=letters(), max_length=ROOM, targets="portable").save(tmp_path / "a.vkd")
    flags = [f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lvkdelegate_text"]
    subprocess.run(["cc", source, "-o", tmp_path / "chat", *flags], check=True)
    out = subprocess.check_output(
        [tmp_path / "chat", tmp_path / "a.vkd"], input="Hi\nSo\n", text=True
    )
    turns = [("user", "Hi"), ("assistant", eager([("user", "Hi")], 5)), ("user", "So")]
    assert out == f"{turns[1][1]}\n{eager(turns, 5)}\n"
