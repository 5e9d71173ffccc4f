"""Language models whose caches hold more than plain keys and values, or that have experts."""

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim
from transformers.integrations import moe  # noqa: F401  (it defines the operator)

import vkdelegate as vkd
from tests import harness
from tests.harness import OWN_TARGET, Net, assert_close, check, ids, load, r, t
from vkdelegate.integrations.transformers import export, generate

DRIVER, TARGET = OWN_TARGET[-1]
WORDS = 64
BASE = {"vocab_size": WORDS, "hidden_size": 32, "intermediate_size": 24, "head_dim": 8}
BASE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1}
BASE |= {"initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
CONFIGS = {
    "shared keys": lambda: tf.Gemma4TextConfig(
        **BASE | {"num_hidden_layers": 2, "layer_types": ["full_attention"] * 2},
        num_kv_shared_layers=1,
        global_head_dim=8,
        hidden_size_per_layer_input=0,
    ),
    "convolutions": lambda: tf.Lfm2Config(
        **BASE | {"num_hidden_layers": 2}, layer_types=["conv", "full_attention"]
    ),
    "state space": lambda: tf.MambaConfig(vocab_size=WORDS, hidden_size=16, num_hidden_layers=1),
    "state space beside attention": lambda: tf.FalconH1Config(
        **BASE, mamba_d_ssm=32, mamba_n_heads=4, mamba_d_state=4, mamba_chunk_size=8
    ),
    "linear attention": lambda: tf.Qwen3_5TextConfig(
        **BASE | {"num_hidden_layers": 2},
        layer_types=["linear_attention", "full_attention"],
        linear_key_head_dim=4,
        linear_value_head_dim=4,
    ),
    "experts": lambda: tf.Qwen3MoeConfig(
        **BASE, num_experts=6, num_experts_per_tok=2, moe_intermediate_size=16
    ),
    "dynamic scaling": lambda: tf.LlamaConfig(
        **BASE, rope_parameters={"rope_type": "dynamic", "factor": 2.0}
    ),
}


def loaded(config):
    model = tf.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    program = export(model, max_length=32, max_chunk=5, targets=TARGET, require_full=True)
    return model, load(program, DRIVER, self_check=True)


def assert_follows_eager(model, module, tokens, prompt):
    """Each token's logits are those of one eager pass over all that came before it."""
    seen, rest = [], iter(tokens[prompt:].tolist())

    def choose(logits):
        seen.append(logits.copy())
        return next(rest)

    module.reset()
    list(generate(module, tokens[:prompt], len(tokens) - prompt, choose=choose))
    expected = [model(tokens[None, :end]).logits[0, -1] for end in range(prompt, len(tokens))]
    assert_close(torch.from_numpy(np.stack(seen)), torch.stack(expected))


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_are_eagers_in_each_of_two_sequences(name):
    model, module = loaded(CONFIGS[name]())
    assert_follows_eager(model, module, ids(WORDS, 15), 11)
    assert_follows_eager(model, module, ids(WORDS, 4), 1)


@pytest.fixture(scope="module")
def long_rope():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    return loaded(tf.Phi3Config(**BASE, original_max_position_embeddings=12, rope_parameters=rope))


@settings(max_examples=12)
@given(prompt=st.integers(1, 24), more=st.integers(1, 8))
def test_a_sequence_may_pass_the_original_length_anywhere(long_rope, prompt, more):
    assert_follows_eager(*long_rope, ids(WORDS, prompt + more), prompt)


def test_passing_it_without_a_plan_is_refused_and_loses_nothing(long_rope):
    (model, module), tokens = long_rope, ids(WORDS, 1, 15)
    module.reset()
    module(tokens[:, :5])
    module(tokens[:, 5:10])
    with pytest.raises(vkd.InputError, match="call the method 'plan' first"):
        module(tokens[:, 10:])
    assert module.methods["plan"](t(5)).equal(tokens[0, :10])
    logits = [module(chunk) for chunk in tokens.split(5, 1)]
    assert_close(logits[-1], model(tokens).logits[:, -1])


def experts(*shape):
    grouped = torch.ops.transformers.grouped_mm_fallback
    return Net(lambda s, x, ends: grouped(x, s.weights.mT, ends), weights=r(*shape))


def test_an_expert_may_have_no_rows_and_a_row_no_expert():
    splits = {7: [2, 2, 6, 7], 1: [0, 0, 1, 1], 9: [3, 3, 3, 5]}
    calls = [(r(rows, 20), t(ends, dtype=torch.int32)) for rows, ends in splits.items()]
    check(experts(4, 11, 20), *calls, shapes=({0: Dim("rows", min=1, max=9)}, None))


def test_experts_beyond_one_binding_are_taken_in_pieces():
    model, inputs = experts(8, 50, 16), (r(5, 16), t([1, 1, 2, 2, 2, 4, 4, 5], dtype=torch.int32))
    narrow = vkd.Target("narrow", window_bytes=8192)
    program = harness.export(model, inputs, targets=[narrow], require_full=True)
    assert_close(load(program)(*inputs), model(*inputs))


def test_no_row_gets_a_copy_of_its_experts_weights():
    inputs = r(512, 256), t([100, 512], dtype=torch.int32)
    program = harness.export(experts(2, 256, 256), inputs, require_full=True)
    assert program.arena_bytes < 4 * inputs[0].nbytes
