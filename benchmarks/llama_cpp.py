"""llama.cpp's Vulkan back end as a peer, from conda-forge's build."""

import copy
import json
import os
import statistics
import struct
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gguf
import torch

PROGRAMS = Path(__file__).resolve().parent.parent / "build/llama/bin"
# Its formats of the same width as ours. Q4_0 keeps the vocabulary wider too.
FORMATS = {"fp16": "F16", "int8": "Q8_0", "int4": "Q4_0"}
# Its best on lavapipe, which only emulates these.
_SOFTWARE = {f"GGML_VK_DISABLE_{name}": "1" for name in ("COOPMAT", "COOPMAT2")}


def _name_of(parameter: str, model: Any) -> str:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    return str(names.get_name(parameter, [".weight"]))


def _quantize(*arguments: Path | str) -> None:
    subprocess.run([PROGRAMS / "llama-quantize", *arguments], check=True, capture_output=True)


def convert(model: Any, folder: Path, widths: Iterable[str] = ("int8", "int4")) -> None:
    """Writes a Llama in fp32 and at each width. Only the speed counts, so there is no tokenizer."""
    if (config := model.config).model_type != "llama":
        raise ValueError(f"only a Llama can be written for llama.cpp, not a {config.model_type}")
    writer = gguf.GGUFWriter(folder / "fp32.gguf", "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    for name, weight in model.named_parameters():
        writer.add_tensor(_name_of(name, model), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for width in widths:
        _quantize(folder / "fp32.gguf", folder / f"{width}.gguf", FORMATS[width])


def importance_of(model: Any, windows: torch.Tensor) -> dict[str, torch.Tensor]:
    """What `llama-imatrix` collects: the mean square of each input of each linear layer."""
    found: dict[str, torch.Tensor] = {}

    def note(layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        squares = inputs[0].square().mean((0, 1)) / len(windows)
        found[names[layer]] = found.get(names[layer], 0) + squares

    layers = model.model.named_modules(prefix="model")
    names: dict[Any, str] = {
        m: _name_of(f"{n}.weight", model) for n, m in layers if type(m) is torch.nn.Linear
    }
    hooks = [layer.register_forward_pre_hook(note) for layer in names]
    with torch.no_grad():
        for window in windows:
            model.model(window[None], use_cache=False)
    for hook in hooks:
        hook.remove()
    return found


def in_format(
    model: Any, folder: Path, format: str, importance: Mapping[str, torch.Tensor] | None = None
) -> tuple[Any, int]:
    """After `convert`: a copy of the model with the values that its weights have in one of
    llama.cpp's formats, and the bytes of those weights."""
    path, options = folder / f"{format}.gguf", list[Path | str]()
    if importance:
        options = ["--imatrix", matrix := folder / "importance.dat"]
        entries = [
            struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, len(squares))
            + squares.numpy().tobytes()
            for name, squares in importance.items()
        ]
        matrix.write_bytes(struct.pack("<i", len(entries)) + b"".join(entries))
    _quantize(*options, folder / "fp32.gguf", path, format)
    tensors, model = {x.name: x for x in gguf.GGUFReader(path).tensors}, copy.deepcopy(model)
    for name, weight in model.named_parameters():
        stored = tensors[_name_of(name, model)]
        weight.data = torch.tensor(gguf.dequantize(stored.data, stored.tensor_type))
    return model, sum(int(tensor.n_bytes) for tensor in tensors.values())


def rates(path: Path, prompt: int, generated: int, software: bool) -> tuple[float, float]:
    """Tokens per second for a prompt, and in decoding. On a GPU, each is the median of five runs,
    with flash attention or without, whichever is faster."""
    runs = ["-r", "1"] if software else ["-r", "5", "-fa", "0,1"]
    sizes = ["-p", str(prompt), "-n", str(generated), *runs]
    process = subprocess.run(
        [PROGRAMS / "llama-bench", "-m", path, "-ngl", "99", *sizes, "-o", "json"],
        env={**os.environ, "GGML_VK_VISIBLE_DEVICES": "0", **(_SOFTWARE if software else {})},
        check=True,
        capture_output=True,
    )
    tests = json.loads(process.stdout)
    if "Vulkan" not in tests[0]["backends"] or not tests[0]["gpu_info"]:
        raise RuntimeError("llama.cpp did not use a Vulkan device")
    reading, writing = (
        max(statistics.median(test["samples_ts"]) for test in tests if test[count])
        for count in ("n_prompt", "n_gen")
    )
    return reading, writing
