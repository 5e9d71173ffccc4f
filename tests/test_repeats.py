"""A capture that traces each call of a repeated layer once gives the graph of a plain one."""

import pytest
import torch
import torch.nn.functional as F
import transformers as tf
from torch.export import Dim
from torch.fx import map_arg

from tests.harness import Net, exported, ids, r, t
from vkdelegate.edge import graphs, metadata, repeats
from vkdelegate.integrations.transformers.methods import Decoder

SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}


def described(program):
    """Without the nodes' names, in which tracing also counts its arithmetic on sizes."""
    positions = {node: position for position, node in enumerate(program.graph.nodes)}
    return [
        (
            node.target,
            repr(map_arg((node.args, node.kwargs), lambda source: f"%{positions[source]}")),
            metadata.of_value(node.meta.get("val")),
            graphs.source_line(node),
        )
        for node in program.graph.nodes
    ]


def copied_calls(monkeypatch, model, inputs, shapes):
    copies, repeat = [], repeats._repeat
    monkeypatch.setattr(repeats, "_repeat", lambda *given: copies.append(1) or repeat(*given))
    with torch.no_grad():
        with repeats.TracingRepeatsOnce():
            quick = exported(model, inputs, shapes)
        assert described(quick) == described(exported(model, inputs, shapes))
    return len(copies)


@pytest.mark.parametrize(
    "config",
    [
        tf.GPT2Config(**SIZES, scale_attn_by_inverse_layer_idx=True),
        tf.Gemma2Config(**SIZES, num_key_value_heads=1, head_dim=8, intermediate_size=8),
    ],
    ids=["each layer has its own scale", "layers of two kinds take turns"],
)
def test_a_language_model(config, monkeypatch):
    with torch.no_grad():
        decoder = Decoder(tf.AutoModelForCausalLM.from_config(config).eval(), 16, 8)
    assert copied_calls(monkeypatch, decoder, (ids(50, 1, 2),), ({1: Dim("n", max=8)},)) > 40


def layers(s, x):
    for number in (1, 1, 1.0, True, 2, 0.0, -0.0):
        other = x if number == 1 else x.flip(0)
        x = (x - other * number).to(torch.float32)[:, 1:].t()[None, ..., : x.shape[0]]
        x = F.pad(x[0].t().contiguous(), (0, 1)) + t([number]) + torch.ones(x.shape[2], 1)
        x[:, 0].add_(s.count[0].add_(1).item())
        with torch.autocast("cpu", enabled=number == 2):
            x = (x @ s.weight).float().chunk(1, 1)[0]
    return x


def test_calls_that_differ_in_any_way_are_told_apart(monkeypatch):
    model = Net(layers, weight=r(4, 4), count=t([0]))
    assert copied_calls(monkeypatch, model, (r(3, 4),), ({0: Dim("n", max=8)},)) > 40


def test_a_branch_is_traced_as_ever(monkeypatch):
    def model(x):
        for _ in range(2):
            x = torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x * 2, (x.tanh(),))
        return x

    assert copied_calls(monkeypatch, model, (r(3),), None) > 0
