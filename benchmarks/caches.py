"""Measures the formats of a cache, rings and recurrent layers, on the first device."""

import argparse
import statistics
import time
from typing import Any

import torch
import transformers

import vkdelegate as vkd
from benchmarks.language import MODEL, _text
from vkdelegate.integrations.own_target import own_target
from vkdelegate.integrations.transformers import export, load_model
from vkdelegate.integrations.transformers.cache import Store

_FORMATS = ("fp32", "fp16", "int8")
_LENGTH, _CHUNK, _TIMED = 8192, 64, 40
# A head's size, the cache's format and the window.
_LAYERS = [(128, "fp32", None), *((256, each, None) for each in _FORMATS), (256, "fp32", 512)]


def _layer(head: int, window: int | None) -> Any:
    """So narrow that its weights take little time."""
    sizes: dict[str, Any] = {"hidden_size": 128, "intermediate_size": 128, "vocab_size": 128}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 1, "num_hidden_layers": 1}
    config = transformers.MistralConfig(**sizes, head_dim=head, sliding_window=window)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def _loaded(model: Any, **options: Any) -> vkd.Module:
    options |= {"targets": own_target("0", "fp32"), "require_full": True}
    return vkd.load(export(model, max_length=_LENGTH, max_chunk=_CHUNK, **options), 0)


def _milliseconds(module: vkd.Module, tokens: torch.Tensor) -> float:
    taken = []
    for token in tokens.numpy():
        start = time.perf_counter()
        module(token.reshape(1, 1))
        taken.append(1000 * (time.perf_counter() - start))
    return statistics.median(taken)


def times() -> None:
    print("| Head | Cache | Window | ms, nearly empty | ms, nearly full | MB | Error |")
    print("|---" * 7 + "|")
    for head, format, window in _LAYERS:
        torch.manual_seed(0)
        model, tokens = _layer(head, window), torch.randint(128, [_LENGTH])
        with _loaded(model, cache=format) as module:
            empty = _milliseconds(module, tokens[:_TIMED])
            chunks = tokens[_TIMED:-_TIMED].split(_CHUNK)
            logits = [module(chunk[None]) for chunk in chunks][-1]
            full = _milliseconds(module, tokens[-_TIMED:])
            megabytes = module.statistics().memory_bytes / 1e6
        wanted = model(tokens[None, :-_TIMED], logits_to_keep=1).logits[:, -1]
        error = (logits - wanted).abs().max() / wanted.abs().max()
        figures = f"{empty:.2f} | {full:.1f} | {megabytes:.1f} | {error:.0e}"
        print(f"| {head} | {format} | {window or 'none'} | {figures} |", flush=True)


def recurrence() -> None:
    """Six layers of Mamba-130M's width, in int8."""
    config = transformers.MambaConfig(vocab_size=2048, hidden_size=768, num_hidden_layers=6)
    tokens, taken = torch.randint(2048, [_CHUNK]), []
    with _loaded(transformers.MambaForCausalLM(config).eval(), weights="int8") as module:
        for _ in range(5):
            start = time.perf_counter()
            module(tokens[None])
            taken.append(1000 * (time.perf_counter() - start) / _CHUNK)
        single = _milliseconds(module, tokens)
    print(f"ms per token: {statistics.median(taken):.1f} in a chunk, and {single:.1f} alone")


def perplexity() -> None:
    """In eager PyTorch, which codes the rows as a device does."""
    model, windows = load_model(MODEL), _text()[:, 0]
    example = transformers.DynamicCache(config=model.config)
    model(windows[:1, :2], cache=example)
    print("| Cache | Perplexity |\n|---|---|")
    for format in _FORMATS:
        losses = []
        for window in windows:
            cache = Store(example, len(window), format).view(torch.arange(len(window)))
            losses.append(model(window[None], cache=cache, labels=window[None]).loss)
        print(f"| {format} | {torch.stack(losses).mean().exp():.3f} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (times, recurrence, perplexity)}
    parser = argparse.ArgumentParser("python -m benchmarks.caches", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    with torch.no_grad():
        for name in parser.parse_args().parts:
            parts[name]()


if __name__ == "__main__":
    main()
