"""int4 weights that are rounded for what their layers get on the user's text."""

import pytest
import tokenizers
import torch
import transformers as tf

import vkdelegate as vkd
from tests.harness import OWN_TARGET, load, r
from vkdelegate.backend.rewrites.error_feedback import Inputs, quantize_for
from vkdelegate.backend.rewrites.quantize import quantize
from vkdelegate.integrations.transformers import export
from vkdelegate.integrations.transformers.calibration import windows_of

DRIVER, TARGET = OWN_TARGET[-1]
WORDS = [f"w{n}" for n in range(64)]
# So few words that the layers' inputs lie in a small part of their space.
TEXT = " ".join(WORDS[n * n // 7 % 5] for n in range(600))
SIZES = {"vocab_size": 64, "hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
SIZES |= {"initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2}


def tokenizer(words=WORDS):
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, words[0])
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tf.PreTrainedTokenizerFast(tokenizer_object=inner)


def llama():
    """Its table and its head have 16 levels, so only the layers between them lose anything."""
    model = tf.LlamaForCausalLM(tf.LlamaConfig(**SIZES, intermediate_size=128)).eval()
    for weight in (model.lm_head.weight, model.get_input_embeddings().weight):
        weight.data = torch.stack([torch.randperm(32) % 16 for _ in range(128)]).view(64, 64) / 16
        weight.data -= 7.5 / 16
    return model


@pytest.mark.parametrize("depth", [96, 48, 40])
@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_the_outputs_on_like_inputs_change_less_than_by_plain_rounding(depth, size):
    mixing, weights = r(depth, depth) * 0.9 ** torch.arange(depth)[:, None], r(32, depth) * size
    seen, unseen = r(2, 500, depth) @ mixing
    calibrated, plain = quantize_for(weights, Inputs(seen, seen)), quantize(weights[:, None], 4)
    errors = [unseen @ (q.values(weights.shape) - weights).T / size for q in (calibrated, plain)]
    assert errors[0].norm() < 0.7 * errors[1].norm()
    assert (calibrated.words.nbytes, calibrated.factors.nbytes) == (
        plain.words.nbytes,
        plain.factors.nbytes,
    )


def test_inputs_that_say_nothing_leave_the_weights_near_their_values():
    weights, zeros = r(8, 32), torch.zeros(300, 32)
    assert (quantize_for(weights, Inputs(zeros, zeros)).values([8, 32]) - weights).abs().max() < 0.5
    assert quantize_for(weights, Inputs(zeros / 0, zeros)) is None
    assert quantize_for(weights / 0, Inputs(zeros, zeros)) is None


def test_a_calibrated_program_is_nearer_to_eager_in_the_same_bytes():
    model, words = llama().bfloat16(), tokenizer()
    ids = torch.tensor([words(TEXT).input_ids[3:19]])
    options = {"weights": "int4", "max_length": 16, "targets": TARGET, "require_full": True}
    programs = [export(model, **options, tokenizer=words, calibration=t) for t in (None, TEXT)]
    expected, errors, nbytes = model.float()(ids).logits[0].detach(), [], []
    for program in programs:
        with load(program, DRIVER, self_check=True) as module:
            logits = torch.cat([module(token) for token in ids.split(1, 1)])
            errors.append((logits - expected).norm())
            nbytes.append(module.statistics().constant_bytes)
    assert errors[1] < 0.5 * errors[0]
    assert nbytes[1] == nbytes[0]


def test_windows_are_spread_over_a_long_text():
    text = " ".join(word for word in WORDS for _ in range(1000))
    windows = windows_of(text, tokenizer(), llama())
    assert windows.shape == (32, 512)
    assert (windows[0, 0], windows[-1, -1]) == (0, 63)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": "notes.txt"}, "has 3 tokens, expected at least 256; pass the text itself"),
        ({"calibration": [TEXT]}, "is a list, expected a string"),
        ({"weights": "int8"}, "needs weights='int4', but weights is 'int8'"),
        ({"tokenizer": None}, "needs the model's tokenizer"),
        ({"tokenizer": tokenizer([f"x{n}" for n in range(99)] + WORDS)}, "the model has only 64"),
    ],
)
def test_a_calibration_that_cannot_work_is_refused(options, message):
    options = {"weights": "int4", "tokenizer": tokenizer(), "calibration": TEXT, **options}
    with pytest.raises(vkd.ExportError, match=message):
        export(llama(), **options)
