"""Times the kernel families beyond the usual layers beside eager, and at ten times their size.

It needs torchvision. `make bench-gpus` compiles the same cases for real GPUs.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import vkdelegate as vkd
from conformance.vision_operators import vision

Case = tuple[nn.Module, tuple[Tensor, ...]]
_SECONDS = 2.0


class _Calling(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def _case(function: Callable[..., Any], *inputs: Tensor) -> Case:
    return _Calling(function).eval(), inputs


def _boxes(count: int) -> Tensor:
    corners = torch.rand(count, 2) * 48
    return torch.cat([corners, corners + 4 + torch.rand(count, 2) * 12], 1)


def _regions(operator: Any, count: int, *more: Any) -> Case:
    rois = torch.cat([torch.zeros(count, 1), _boxes(count)], 1)
    return _case(lambda x, at: operator(x, at, 1.0, 7, 7, *more), torch.randn(1, 64, 64, 64), rois)


def _deformable(rows: int) -> Case:
    weight, bias, steps = torch.randn(32, 32, 3, 3), torch.randn(32), (1,) * 8
    return _case(
        lambda x, moves, mask: vision.deform_conv2d(x, weight, moves, mask, bias, *steps, True),
        *(torch.rand(1, channels, rows, 32) for channels in (32, 18, 9)),
    )


def _round_trip(samples: int) -> Case:
    window = torch.hann_window(400)
    return _case(
        lambda x: (x.stft(400, 160, window=window, return_complex=True) / 2).istft(
            400, 160, window=window
        ),
        torch.randn(samples),
    )


def _matrices(count: int) -> Tensor:
    x = torch.randn(count, 8, 8)
    return x @ x.mT + torch.eye(8)


def _integer_product(rows: int) -> Case:
    x, weight = (torch.randint(-128, 128, (n, 512), dtype=torch.int8) for n in (rows, 512))
    return _case(lambda x: torch._int_mm(x, weight.T), x)


def _spectrum(x: Tensor) -> Tensor:
    return torch.fft.rfft(x).abs()


# Each takes a multiple of the size in its name, which is the first number there.
FAMILIES: dict[str, Callable[[int], Case]] = {
    "LSTM, 50 steps of 256": lambda n: (nn.LSTM(256, 256).eval(), (torch.randn(50 * n, 1, 256),)),
    "FFT, 16,000 samples": lambda n: _case(_spectrum, torch.randn(16_000 * n)),
    "FFT, 16,001 samples": lambda n: _case(_spectrum, torch.randn(16_000 * n + 1)),
    "STFT and back, 16,000 samples": lambda n: _round_trip(16_000 * n),
    "Mask, 100,000 elements": lambda n: _case(lambda x: x[x > 0], torch.randn(100_000 * n)),
    "unique, 20,000 elements": lambda n: _case(torch.unique, torch.randint(999, [20_000 * n])),
    "histc, 100,000 elements": lambda n: _case(torch.histc, torch.randn(100_000 * n)),
    "nms, 500 boxes": lambda n: _case(
        lambda boxes, scores: vision.nms(boxes, scores, 0.5), _boxes(500 * n), torch.rand(500 * n)
    ),
    "roi_align, 50 regions": lambda n: _regions(vision.roi_align, 50 * n, 2, True),
    "roi_pool, 50 regions": lambda n: _regions(lambda *given: vision.roi_pool(*given)[0], 50 * n),
    "deform_conv2d, 32 rows": lambda n: _deformable(32 * n),
    "randn, 100,000 elements": lambda n: _case(
        lambda x: x + torch.randn_like(x), torch.zeros(100_000 * n)
    ),
    "Inverse, 500 of 8 x 8": lambda n: _case(torch.linalg.inv, _matrices(500 * n)),
    "Cholesky, 500 of 8 x 8": lambda n: _case(torch.linalg.cholesky, _matrices(500 * n)),
    "svdvals, 100 of 8 x 8": lambda n: _case(torch.linalg.svdvals, _matrices(100 * n)),
    "int8 product, 32 rows of 512 x 512": lambda n: _integer_product(32 * n),
}


def _milliseconds(model: Callable[..., Any], inputs: tuple[Tensor, ...]) -> float:
    model(*inputs)
    ends = [time.perf_counter()]
    while len(ends) < 4 or ends[-1] - ends[0] < _SECONDS:
        model(*inputs)
        ends.append(time.perf_counter())
    return 1000 * statistics.median(b - a for a, b in itertools.pairwise(ends))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.families", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the families whose names have one of these")
    words = parser.parse_args().words
    import torchvision  # noqa: F401  # or else eager would be the stand-ins' plain loops

    print(
        "| Family | ms | Eager's ms | ms at ten times the size | Eager's ms |\n" + "|---" * 5 + "|"
    )
    for name, make in FAMILIES.items():
        if words and not any(word in name for word in words):
            continue
        cells = []
        for scale in (1, 10):
            torch.manual_seed(0)
            model, inputs = make(scale)
            program = vkd.export(model, inputs, require_full=True, targets="software")
            with vkd.load(program) as module, torch.no_grad():
                cells += [f"{_milliseconds(each, inputs):.2f}" for each in (module, model)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
