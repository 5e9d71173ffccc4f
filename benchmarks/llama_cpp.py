"""llama.cpp's Vulkan back end as a peer, from conda-forge's build."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gguf

PROGRAMS = Path(__file__).resolve().parent.parent / "build/llama/bin"
# Its formats of the same width as ours. Q4_0 keeps the vocabulary wider too.
FORMATS = {"fp16": "F16", "int8": "Q8_0", "int4": "Q4_0"}
# Its best on lavapipe, which only emulates these.
_SOFTWARE = {f"GGML_VK_DISABLE_{name}": "1" for name in ("COOPMAT", "COOPMAT2")}


def convert(model: Any, folder: Path, widths: Iterable[str] = ("int8", "int4")) -> None:
    """Writes a Llama in fp32 and at each width. Only the speed counts, so there is no tokenizer."""
    config, writer = model.config, gguf.GGUFWriter(folder / "fp32.gguf", "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(str(names.get_name(name, [".weight"])), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for width in widths:
        files = folder / "fp32.gguf", folder / f"{width}.gguf"
        command: list[Path | str] = [PROGRAMS / "llama-quantize", *files, FORMATS[width]]
        subprocess.run(command, check=True, capture_output=True)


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
