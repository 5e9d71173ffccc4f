"""Speech that is synthesized, and speech that is enhanced as a stream."""

from unittest import mock

import pytest
import torch
import transformers
from torch.export import Dim

import vkdelegate as vkd
from examples import stream_audio
from tests.harness import assert_close, ids, load, r, t
from vkdelegate.integrations.vits import Vits

OPTIONS = {"targets": "portable", "require_full": True}


def synthesizer(**options):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "ffn_dim": 8, "flow_size": 4}
    sizes |= {"upsample_initial_channel": 8, "upsample_rates": [2], "upsample_kernel_sizes": [4]}
    sizes |= {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1]]}
    sizes |= {"prior_encoder_num_flows": 1, "prior_encoder_num_wavenet_layers": 1}
    sizes |= {"duration_predictor_num_flows": 2, "depth_separable_num_layers": 1}
    return transformers.VitsModel(transformers.VitsConfig(**sizes, **options)).eval()


@pytest.mark.parametrize("is_stochastic", [True, False])
@pytest.mark.parametrize("length", [2, 11])
def test_the_adapter_of_vits_is_the_model(is_stochastic, length):
    voices = {"num_speakers": 3, "speaker_embedding_size": 4}
    model = synthesizer(use_stochastic_duration_prediction=is_stochastic, **voices)
    tokens, noise = ids(38, 1, length), (r(1, 2, length), r(1, 4, 2048))
    with (
        mock.patch("torch.randn", return_value=noise[0]),
        mock.patch("torch.randn_like", lambda x: noise[1][..., : x.shape[2]]),
    ):
        expected = model(tokens, speaker_id=2).waveform
    assert_close(Vits(model)(tokens, t([2]), noise), expected)


def test_vits_speaks_any_text_that_fits():
    adapter = Vits(synthesizer(noise_scale=0.0, noise_scale_duration=0.0), max_frames=150)
    shapes = ({1: Dim("length", min=1, max=40)},)
    module = load(vkd.export(adapter, (ids(38, 1, 5),), dynamic_shapes=shapes, **OPTIONS))
    for tokens in (ids(38, 1, 1), ids(38, 1, 9)):
        assert_close(module(tokens), adapter(tokens).detach())
    with pytest.raises(vkd.InputError, match="150"):
        module(ids(38, 1, 40))


def test_chunks_of_a_stream_give_what_the_whole_does():
    model, signal = stream_audio.Enhancer(8).eval(), r(9, stream_audio.HOP)
    shapes = ({0: Dim("hops", min=1, max=9)},)
    module = load(vkd.export(model, (signal[:4],), dynamic_shapes=shapes, **OPTIONS))
    with torch.no_grad():
        assert_close(torch.cat(list(map(module, signal.split([1, 2, 6])))), model(signal))
