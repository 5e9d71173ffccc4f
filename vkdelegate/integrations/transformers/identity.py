"""Whether a saved program goes with a model's tokenizer. It needs no torch."""

import hashlib
import json
from typing import Any

from vkdelegate.runtime.module import Module


def digest_of(tokenizer: Any) -> str:
    """Equal for tokenizers that give each token the same number."""
    return hashlib.sha256(json.dumps(tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest()


def why_foreign(module: Module, config: Any, tokenizer: Any) -> str | None:
    """Why the program cannot be one of this model's. A program that does not record its tokenizer
    can be told only by the size of its vocabulary."""
    if "limits" not in module.methods:
        return "it was not exported for generating"
    if ("encode" in module.methods) != bool(config.is_encoder_decoder):
        return f"it has {'no' if config.is_encoder_decoder else 'an'} encoder"
    if "tokenizer_digest" in module.methods:
        same = module.methods["tokenizer_digest"]() == digest_of(tokenizer)
        return None if same else "it was exported with another tokenizer"
    size = int(module.methods["limits"]()[2])
    names = ("vocab_size", "decoder_vocab_size", "tgt_vocab_size")
    sizes = [getattr(config.get_text_config(decoder=True), name, None) for name in names]
    if any(sizes) and size not in sizes:
        return f"its vocabulary has {size} tokens, and the model's has {next(filter(None, sizes))}"
    return None
