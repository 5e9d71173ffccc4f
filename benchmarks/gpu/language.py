"""Times a language model in the shape of Llama 3.2 1B, beside llama.cpp and eager CUDA."""

import functools
import subprocess
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from transformers.initialization import no_init_weights

import vkdelegate as vkd
from benchmarks import engines, llama_cpp
from benchmarks.gpu.common import Findings, Job, Setting, profile_of, say
from benchmarks.language import rates
from benchmarks.random_models import sixteen_levels
from vkdelegate.integrations.transformers import export

# Of eager's largest logit, for each width. Only int8 changes these weights.
TOLERANCES = {"fp16": 5e-3, "int8": 4e-2, "int4": 4e-2}
_CHECKED_STEPS = 2


def _lengths(setting: Setting) -> tuple[int, int]:
    """Of the prompt, and of what is decoded."""
    return (16, 4) if setting.rehearsal else (512, 128)


def _model(setting: Setting) -> Any:
    width, layers, vocabulary = (256, 1, 2048) if setting.rehearsal else (2048, 16, 128_256)
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        num_key_value_heads=width // 256,
        tie_word_embeddings=True,
    )
    with no_init_weights():
        model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    model.tie_weights()
    random = np.random.default_rng(0)
    for weight in (each for each in model.parameters() if each.dim() == 2):
        weight.copy_(sixteen_levels(weight.shape, random))
    return model


def _calls(setting: Setting) -> list[Any]:
    """A prompt, and then single tokens."""
    ids = np.random.default_rng(0).integers(2048, size=(1, _lengths(setting)[0] + _CHECKED_STEPS))
    return np.split(ids, range(-_CHECKED_STEPS, 0), 1)


def _export(setting: Setting, width: str) -> None:
    weights = None if width == "fp16" else width
    options: dict[str, Any] = {"targets": setting.targets[0], "require_full": True}
    program = export(_model(setting), precision="fp16", weights=weights, **options)
    program.save(setting.folder / f"{width}.vkd")


def _convert(setting: Setting) -> None:
    model, ids = _model(setting), torch.from_numpy(np.concatenate(_calls(setting), 1))
    llama_cpp.convert(model, setting.folder, TOLERANCES)
    logits = model(ids, logits_to_keep=_CHECKED_STEPS + 1).logits[0]
    np.save(setting.folder / "logits.npy", logits.numpy())


def jobs(setting: Setting) -> list[Job]:
    wanted = {
        f"{width}.vkd": functools.partial(_export, setting, width) for width in setting.widths
    }
    wanted["logits.npy"] = functools.partial(_convert, setting)
    return [job for name, job in wanted.items() if not (setting.folder / name).exists()]


def _ours(setting: Setting, width: str, peer: Callable[[], Findings]) -> Findings:
    """A rate is the median of three runs before the peer's and three after it."""
    (prompt, token, *_), start = _calls(setting), time.perf_counter()
    with vkd.load(setting.folder / f"{width}.vkd", 0) as module:
        logits = np.concatenate([module(ids) for ids in _calls(setting)])
        found: Findings = {"target": module.target, "load_s": time.perf_counter() - start}
        found["error"] = engines.error_of(logits, np.load(setting.folder / "logits.npy"))
        found["weights_mb"] = module.statistics().constant_bytes / 1e6
        runs = [rates(module, *_lengths(setting)) for _ in range(3)]
        found["llama.cpp"] = peer()
        runs += [rates(module, *_lengths(setting)) for _ in range(3)]
        found["prompt"], found["decode"] = np.median(runs, 0)

        def from_the_start() -> Any:
            module.reset()
            return module.profile(prompt)

        found["prompt_dispatches"] = profile_of(from_the_start, 3)
        found["decode_dispatches"] = profile_of(lambda: module.profile(token), 20)
    return found


def _llama_cpp(setting: Setting, width: str) -> Findings:
    path, software = setting.folder / f"{width}.gguf", setting.device.type == "software"
    try:
        prompt, decode = llama_cpp.rates(path, *_lengths(setting), software)
    except subprocess.CalledProcessError as error:
        return {"fault": error.stderr.decode(errors="replace")[-500:]}
    return {"prompt": prompt, "decode": decode}


def _eager_cuda(setting: Setting) -> Findings:
    model, (length, count) = _model(setting).to("cuda", torch.float16), _lengths(setting)

    def rate(length: int, count: int) -> float:
        cache, ids = transformers.DynamicCache(), torch.arange(length)[None]
        start = time.perf_counter()
        for _ in range(count):
            logits = model(ids.cuda(), past_key_values=cache, logits_to_keep=1).logits
            ids = logits.argmax(2).cpu()
        return length * count / (time.perf_counter() - start)

    # The best of several, since the first at each length also plans its kernels.
    return {
        "prompt": max(rate(length, 1) for _ in range(5)),
        "decode": max(rate(1, count // 8) for _ in range(3)),
    }


def _say(name: str, found: Findings) -> None:
    speeds = "prompt {prompt:.0f}, decode {decode:.1f} tokens/s"
    say(f"{name:16}", found.get("fault") or speeds.format(**found))


def run(setting: Setting) -> Findings:
    results, faults = {}, []
    for width in setting.widths:
        results[width] = found = _ours(
            setting, width, functools.partial(_llama_cpp, setting, width)
        )
        _say(f"{width} vkdelegate", found)
        _say(f"{width} llama.cpp", found["llama.cpp"])
        say(f"{width} error {found['error']:.0e}")
        if not found["error"] <= TOLERANCES[width]:
            faults.append(f"the logits in {width} are off by {found['error']:.0e}")
    if setting.eager_device == "cuda":
        with engines.processes(1) as process:
            results["eager CUDA"] = process.submit(_eager_cuda, setting).result()
        _say("fp16 eager CUDA", results["eager CUDA"])
    return {"results": results, "faults": faults}
