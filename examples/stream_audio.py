"""Exports a speech enhancer that works on a stream, chunk by chunk, and compares it with eager.

The model is a short-time Fourier transform, a GRU that gives a mask, and the inverse transform.
What one chunk leaves for the next is in buffers, which become the module's state. Its weights are
random.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim

import vkdelegate as vkd

WINDOW, HOP = 320, 160


class Enhancer(nn.Module):
    """Takes and gives samples as [hops, HOP]. The output is one hop late."""

    window: Tensor
    heard: Tensor
    hidden: Tensor
    spectrum: Tensor

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        bins = WINDOW // 2 + 1
        self.gru, self.mask = nn.GRU(bins, width, 2), nn.Linear(width, bins)
        self.register_buffer("window", torch.hann_window(WINDOW))
        self.register_buffer("heard", torch.zeros(HOP))
        self.register_buffer("hidden", torch.zeros(2, width))
        self.register_buffer("spectrum", torch.zeros(bins, 1, dtype=torch.complex64))

    def forward(self, chunk: Tensor) -> Tensor:
        samples = torch.cat([self.heard, chunk.flatten()])
        noisy = samples.stft(WINDOW, HOP, window=self.window, center=False, return_complex=True)
        features, hidden = self.gru(noisy.abs().log1p().T, self.hidden)
        spectra = torch.cat([self.spectrum, noisy * self.mask(features).sigmoid().T], 1)
        self.heard.copy_(chunk[-1])
        self.hidden.copy_(hidden)
        self.spectrum.copy_(spectra[:, -1:])
        return torch.istft(spectra, WINDOW, HOP, window=self.window).view(chunk.shape)


def export_enhancer(model: Enhancer) -> vkd.Program:
    hops = {0: Dim("hops", min=1, max=100)}
    return vkd.export(model, (torch.zeros(4, HOP),), dynamic_shapes=(hops,), require_full=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, metavar="FILE.vkd", help="keep the exported file")
    path = parser.parse_args().save
    model, signal = Enhancer().eval(), torch.randn(100, HOP)
    program = export_enhancer(model)
    if path:
        program.save(path)
    module = vkd.load(program)
    streamed = torch.cat([module(chunk) for chunk in signal.split([1, 2, 7, 40, 50])])
    with torch.no_grad():
        difference = (streamed - model(signal)).abs().max()
    print(f"Five chunks on {module.device} differ from eager's one call by {difference:.1e}")


if __name__ == "__main__":
    main()
