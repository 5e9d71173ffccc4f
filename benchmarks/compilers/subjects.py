"""Exports the layers and models. Weights are random, since no kernel depends on them."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import vkdelegate as vkd
from benchmarks.compilers.layers import Layer
from benchmarks.families import FAMILIES
from vkdelegate.backend.kernels import rendering

# Tokens that the language model's cache holds, and that its prompt has.
TOKENS = 128


@dataclass(frozen=True)
class Case:
    """One call of a program."""

    inputs: Sequence[torch.Tensor]
    multiply_adds: int  # of eager's products, convolutions and attention


@dataclass(frozen=True)
class Subject:
    export: Callable[..., vkd.Program]  # takes the partitioner's options
    cases: dict[str, Case]


class _Attention(nn.Module):
    def forward(self, *query_key_value: torch.Tensor) -> torch.Tensor:
        query, key, value = query_key_value
        return nn.functional.scaled_dot_product_attention(query, key, value)


def _whole(model: nn.Module, inputs: Sequence[torch.Tensor], **given: Any) -> Callable[..., Any]:
    return lambda **options: vkd.export(model, tuple(inputs), require_full=True, **given, **options)


def multiply_adds_of(call: Callable[[], Any]) -> int:
    # The counter does not see into the fused attention of the CPU.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops() // 2


def shaped_like(layer: Layer) -> tuple[nn.Module, list[torch.Tensor]]:
    torch.manual_seed(0)
    a, b, c = layer.sizes
    model: nn.Module
    if layer.kind == "attention":
        model, inputs = _Attention(), [torch.randn(1, a, b, c) for _ in range(3)]
    elif layer.kind in ("convolution", "depthwise"):
        model = nn.Conv2d(a, a, 3, padding=1, groups=a if layer.kind == "depthwise" else 1)
        # As inside a network.
        inputs = [torch.randn(1, a, b, c).contiguous(memory_format=torch.channels_last)]
    else:
        model, inputs = nn.Linear(b, c), [torch.randn(a, b)]
    return model.eval(), inputs


def layer_subject(layer: Layer) -> Subject:
    model, inputs = shaped_like(layer)
    export = _whole(model, inputs, weights=layer.weights)
    return Subject(export, {layer.name: Case(inputs, layer.multiply_adds)})


def _language_model(name: str) -> Subject:
    """The architecture of SmolLM2-135M, with int4 weights; or a sixth of its layers and words."""
    import transformers

    from vkdelegate.integrations.transformers import export

    torch.manual_seed(0)
    sixths = 1 if name.endswith("sixth") else 6
    sizes = {"vocab_size": 8192 * sixths, "hidden_size": 576, "intermediate_size": 1536}
    sizes |= {"num_hidden_layers": 5 * sixths, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig.from_dict({**sizes, "tie_word_embeddings": True})
    model: Any = transformers.LlamaForCausalLM(config).eval()
    tokens = torch.zeros(1, TOKENS, dtype=torch.int64)
    cache = transformers.DynamicCache()
    with torch.no_grad():
        model(tokens[:, 1:], cache=cache, logits_to_keep=1)
    prompt = multiply_adds_of(lambda: model(tokens, logits_to_keep=1))
    decoding = multiply_adds_of(lambda: model(tokens[:, :1], cache=cache))
    return Subject(
        lambda **options: export(model, max_length=TOKENS, weights="int4", **options),
        {
            f"{name} prompt": Case([tokens], prompt),
            f"{name} token": Case([tokens[:, :1]], decoding),
        },
    )


def model_subject(name: str) -> Subject:
    from benchmarks.models import WORKLOADS  # which takes seconds to import

    if name not in WORKLOADS:
        return _language_model(name)
    with mock.patch.dict(os.environ, VKD_BENCH_OFFLINE="1"):
        workload = WORKLOADS[name]()
    case = Case(workload.inputs, multiply_adds_of(lambda: workload.model(*workload.inputs)))
    return Subject(_whole(workload.model, workload.inputs), {name: case})


def family_subject(name: str) -> Subject:
    torch.manual_seed(0)
    model, inputs = FAMILIES[name](1)
    return Subject(_whole(model, inputs, self_check=False), {name: Case(inputs, 0)})


class _EveryTemplate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(8, 64, 3), nn.Linear(64, 64)
        self.register_buffer("integers", torch.randint(-8, 8, (256, 256), dtype=torch.int8))

    def forward(self, image: torch.Tensor, at: torch.Tensor, heads: torch.Tensor) -> Any:
        rows = self.linear(self.convolution(image).flatten(2).mT)[0].softmax(1)
        weights = self.get_buffer("integers") * 0.25
        quantized = [nn.functional.linear(heads.view(-1, 256)[:n], weights) for n in (1, 512)]
        attend = nn.functional.scaled_dot_product_attention
        attended = [attend(queries, heads, heads) for queries in (heads, heads[:, :, :1])]
        rearranged = rows.sort().values, rows.index_add(0, at, rows[:2])
        return quantized, rearranged, attended, rows[:4, :4].det()


def every_template() -> Subject:
    """Attention is one kernel only where its scores would be large."""
    torch.manual_seed(0)
    inputs = (
        torch.randn(1, 8, 10, 10),
        torch.zeros(2, dtype=torch.int64),
        torch.randn(1, 1, 4096, 32),
    )
    return Subject(_whole(_EveryTemplate().eval(), inputs), {"templates": Case(inputs, 0)})


@contextlib.contextmanager
def noting_templates() -> Iterator[dict[str, str]]:
    """The template of each shader that is written meanwhile, by its source."""
    templates: dict[str, str] = {}
    fill = rendering._fill

    def noted(template: str, *arguments: Any) -> str:
        source = fill(template, *arguments)
        templates[source] = template.removesuffix(".glsl")
        return source

    with mock.patch.object(rendering, "_fill", noted):
        yield templates
