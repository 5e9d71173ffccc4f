"""The steps by which a sentence-transformers model turns its tokens' states into one embedding."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.utils import cached_file

from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.text.characters import character_map
from vkdelegate.integrations.transformers.text.description import Description, tokenizer_of


def _total(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1)


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return _total(states, weights) / weights.sum(1).clamp(min=1e-9)


# By their names, each with its switch in older files. They take states as [batch, tokens, width],
# and a mask of 0 and 1 as [batch, tokens, 1]. The padding may be on either side.
_POOLS: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "cls": ("cls_token", lambda x, mask: _total(x, mask * (mask.cumsum(1) == 1))),
    "max": ("max_tokens", lambda x, mask: x.masked_fill(mask == 0, -torch.inf).amax(1)),
    "mean": ("mean_tokens", _mean),
    "mean_sqrt_len_tokens": (
        "mean_sqrt_len_tokens",
        lambda x, mask: _total(x, mask) / mask.sum(1).clamp(min=1e-9).sqrt(),
    ),
    "weightedmean": ("weightedmean_tokens", lambda x, mask: _mean(x, mask * mask.cumsum(1))),
    "lasttoken": (
        "lasttoken",
        lambda x, mask: _total(x, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))),
    ),
}


class _Normalize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x)


class Embedder(nn.Module):
    """Takes what the model's own `forward` does, and gives [batch, width]."""

    def __init__(self, model: Any, pools: list[str], steps: list[nn.Module]) -> None:
        super().__init__()
        self.model, self.pools, self.steps = model.base_model, pools, nn.Sequential(*steps)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        mask = attention_mask[..., None].float()
        embedding: Tensor = self.steps(
            torch.cat([_POOLS[pool][1](states, mask) for pool in self.pools], 1)
        )
        return embedding


def has_steps(name: str) -> bool:
    """Whether sentence-transformers has saved the model."""
    try:
        return _file(name, "modules.json").is_file()
    except OSError:
        return False


def embedder_of(model: Any, name: str) -> Embedder | None:
    """None unless sentence-transformers has saved it. Raises if a step is not one of those here."""
    if not has_steps(name):
        return None
    try:
        listed = json.loads(_file(name, "modules.json").read_bytes())
        kinds = [each["type"].rpartition(".")[2] for each in listed]
        if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
            raise ExportError(f"its steps are {', '.join(kinds)}")
        pools = _pools(_config(name, listed[1]["path"]))
        steps = [
            _dense(name, each["path"]) if kind == "Dense" else _Normalize()
            for kind, each in zip(kinds[2:], listed[2:], strict=True)
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ExportError(f"its steps cannot be read: {error!r}") from error
    return Embedder(model, pools, steps).eval()


def embedding_text(name: str, longest: int) -> dict[str, bytes]:
    """The attachments of a program whose method `embed` takes up to `longest` tokens."""
    if (tokenizer := tokenizer_of(name)) is None:
        return {}
    own = _optional(name, "sentence_bert_config.json")
    whole = _optional(name, "config_sentence_transformers.json")
    limit = own.get("max_seq_length") or tokenizer.model_max_length
    prefix = (whole.get("prompts") or {}).get(whole.get("default_prompt_name"), "")
    description = Description(tokenizer)
    description.parts["embedding"] = {"longest": min(longest, limit), "prefix": prefix}
    if own.get("do_lower_case") and "tokenizer" in description.parts:
        description.parts["tokenizer"]["normalizers"].insert(0, character_map("Lowercase"))
    return description.attachments()


def _optional(name: str, path: str) -> Any:
    try:
        return json.loads(_file(name, path).read_bytes())
    except OSError:
        return {}


def _file(name: str, path: str) -> Path:
    return Path(str(cached_file(name, path)))


def _config(name: str, folder: str) -> Any:
    return json.loads(_file(name, f"{folder}/config.json").read_bytes())


def _pools(config: dict[str, Any]) -> list[str]:
    switched = [pool for pool, (old, _) in _POOLS.items() if config.get(f"pooling_mode_{old}")]
    named = config.get("pooling_mode") or switched or "mean"
    pools = [named] if isinstance(named, str) else list(named)
    if unknown := set(pools) - _POOLS.keys():
        raise ExportError(f"it pools by {min(unknown)}")
    if not config.get("include_prompt", True):
        raise ExportError("its pooling leaves out a prompt, whose length the tokens do not show")
    return pools


def _dense(name: str, folder: str) -> nn.Module:
    config = _config(name, folder)
    package, _, function = config["activation_function"].rpartition(".")
    ends = {config.get(f"module_{end}_name") for end in ("input", "output")}
    is_plain = not config.get("use_residual") and ends <= {None, "sentence_embedding"}
    if not is_plain or package not in ("torch.nn.modules.activation", "torch.nn.modules.linear"):
        raise ExportError(f"its step {folder} is not a linear layer and one of PyTorch's functions")
    linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
    weights = load_file(_file(name, f"{folder}/model.safetensors"))
    linear.load_state_dict({key.removeprefix("linear."): each for key, each in weights.items()})
    return nn.Sequential(linear, getattr(nn, function)())
