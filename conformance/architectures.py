"""`transformers` architectures, built small from their configs, with random weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

Inputs = dict[str, Any]


def _text() -> Inputs:
    mask = torch.ones(2, 12, dtype=torch.int64)
    mask[1, 9:] = 0
    return {"input_ids": torch.randint(3, 90, (2, 12)), "attention_mask": mask}


def _causal() -> Inputs:
    return {**_text(), "use_cache": False}


def _decoding() -> Inputs:
    return {"decoder_input_ids": torch.randint(3, 90, (2, 5)), "use_cache": False}


def _image() -> Inputs:
    return {"pixel_values": torch.randn(2, 3, 64, 64)}


def _waveform() -> Inputs:
    return {"input_values": torch.randn(2, 800)}


@dataclass(frozen=True)
class Architecture:
    kind: str
    inputs: Callable[[], Inputs]
    config: Mapping[str, Any] = field(default_factory=dict)


_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_SMALL |= {"intermediate_size": 48}
_WORDS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
_HALVES = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2}
_HALVES |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
_HALVES |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
_WAVES: dict[str, Any] = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
_WAVES |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
_STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 2, 1]}


def _encoder(**config: Any) -> Architecture:
    return Architecture("text", _text, {**_SMALL, **_WORDS, **config})


def _decoder(**config: Any) -> Architecture:
    return Architecture("text", _causal, {**_SMALL, **_WORDS, **config})


def _vision(**config: Any) -> Architecture:
    return Architecture("vision", _image, config)


def _patches(**config: Any) -> Architecture:
    return _vision(**_SMALL, image_size=64, patch_size=16, **config)


def _speech(**config: Any) -> Architecture:
    return Architecture("speech", _waveform, {**_SMALL, **_WAVES, **config})


def _translator(**config: Any) -> Architecture:
    return Architecture("encoder-decoder", lambda: _text() | _decoding(), {**_WORDS, **config})


def _state_space(**config: Any) -> Architecture:
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 8}
    return Architecture("state-space", _causal, {**sizes, **_WORDS, **config})


# By `model_type`.
ARCHITECTURES = {
    "albert": _encoder(embedding_size=16),
    "convbert": _encoder(embedding_size=32),
    "deberta-v2": _encoder(relative_attention=True, pos_att_type=["p2c", "c2p"]),
    "distilbert": Architecture("text", _text, {**_WORDS, "dim": 32, "n_layers": 2, "n_heads": 4}),
    "electra": _encoder(embedding_size=16),
    "modernbert": _encoder(local_attention=8, cls_token_id=1, sep_token_id=2),
    "mpnet": _encoder(),
    "roberta": _encoder(),
    "bloom": _decoder(),
    "falcon": _decoder(),
    "gemma2": _decoder(**_GROUPED, sliding_window=8),
    "gpt2": _decoder(),
    "gpt_neox": _decoder(),
    "gptj": _decoder(rotary_dim=4),
    "mistral": _decoder(**_GROUPED, sliding_window=8),
    "opt": _decoder(ffn_dim=48, word_embed_proj_dim=16),
    "phi3": _decoder(),
    "qwen3": _decoder(**_GROUPED),
    "beit": _patches(use_relative_position_bias=True),
    "clip_vision_model": _patches(),
    "convnextv2": _vision(**_STAGES),
    "efficientnet": _vision(width_coefficient=0.25, depth_coefficient=0.25, hidden_dim=320),
    "levit": _vision(
        image_size=64, hidden_sizes=[32, 48, 64], depths=[1, 1, 1], num_attention_heads=[2, 2, 2]
    ),
    "mobilevit": _vision(hidden_sizes=[16, 16, 16], neck_hidden_sizes=[8, 8, 8, 16, 16, 16, 32]),
    "poolformer": _vision(**_STAGES),
    "regnet": _vision(**_STAGES, groups_width=8),
    "segformer": _vision(**_STAGES, num_attention_heads=[1, 2, 2, 4]),
    "swin": _vision(image_size=64, embed_dim=16, depths=[2, 2], num_heads=[2, 4], window_size=4),
    "vit": _patches(),
    "yolos": _vision(**_SMALL, image_size=[48, 80], num_detection_tokens=5),
    "audio-spectrogram-transformer": Architecture(
        "speech",
        lambda: {"input_values": torch.randn(2, 40, 32)},
        {**_SMALL, "max_length": 40, "num_mel_bins": 32},
    ),
    "hubert": _speech(),
    "wav2vec2": _speech(),
    "wav2vec2-conformer": _speech(conv_depthwise_kernel_size=7),
    "wavlm": _speech(),
    "falcon_mamba": _state_space(),
    "mamba": _state_space(),
    "mamba2": _state_space(num_heads=4, head_dim=16, n_groups=2, chunk_size=8),
    "bart": _translator(**_HALVES),
    "marian": _translator(**_HALVES, decoder_start_token_id=0),
    "pegasus": _translator(**_HALVES),
    "t5": _translator(**_T5),
    "whisper": Architecture(
        "encoder-decoder",
        lambda: {"input_features": torch.randn(2, 16, 40)} | _decoding(),
        {**_HALVES, **_WORDS, "num_mel_bins": 16, "max_source_positions": 20},
    ),
}


def build(name: str) -> tuple[torch.nn.Module, Inputs]:
    torch.manual_seed(0)
    architecture = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(name, **architecture.config)
    model = transformers.AutoModel.from_config(config).eval()
    # As they are initialized, weights are so small that most layers hardly reach the output.
    for parameter in model.parameters():
        spread = parameter[0].numel() ** -0.5 if parameter.dim() > 1 else 0.1
        parameter.data += spread * torch.randn_like(parameter)
    return model, architecture.inputs()
