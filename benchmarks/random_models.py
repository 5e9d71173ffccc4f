"""Language models in the shapes of published ones, with random weights."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file


def _config(kind: Any, *sizes: int) -> Callable[[], Any]:
    names = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
    fields = (*names, "num_attention_heads", "num_key_value_heads", "head_dim")
    return lambda: kind(**dict(zip(fields, sizes, strict=True)), tie_word_embeddings=True)


SHAPES = {
    "gemma-3-1b": _config(transformers.Gemma3TextConfig, 262_144, 1152, 6912, 26, 4, 1, 256),
    "llama-3.2-1b": _config(transformers.LlamaConfig, 128_256, 2048, 8192, 16, 32, 8, 64),
    "qwen3-1.7b": _config(transformers.Qwen3Config, 151_936, 2048, 6144, 28, 16, 8, 128),
    "llama-3.2-3b": _config(transformers.LlamaConfig, 128_256, 3072, 8192, 28, 24, 8, 128),
    "qwen3-4b": _config(transformers.Qwen3Config, 151_936, 2560, 9728, 36, 32, 8, 128),
}


def sixteen_levels(shape: Sequence[int], random: np.random.Generator) -> torch.Tensor:
    """Weights with both ends of their range in each group of 32. So int4 keeps them exactly, and a
    quantized result can be checked against eager's."""
    levels = random.integers(0, 256, (int(np.prod(shape)) // 32, 32), np.uint8) & 15
    levels[:, :2] = 0, 15
    return torch.from_numpy(levels).view(*shape).bfloat16().sub_(7.5).div_(256)


def write(config: Any, folder: Path) -> Path:
    """In bfloat16, a tensor at a time, unless the folder has the model already."""
    if (folder / "config.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    random, files = np.random.default_rng(0), {}
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            # Layers with equal scales would share them, in the file and on the device.
            halves = torch.from_numpy(random.integers(1, 3, (len(weight), 1))) / 2
            values = sixteen_levels(weight.shape, random).mul_(halves.bfloat16())
        else:
            values = torch.ones(weight.shape)
        files[name] = f"{name}.safetensors"
        save_file({name: values.bfloat16()}, folder / files[name], {"format": "pt"})
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    config.save_pretrained(folder)
    return folder
