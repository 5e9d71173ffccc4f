"""Complex numbers, Fourier transforms and short-time ones."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import fft
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import (
    EACH_TARGET_ONCE,
    USUAL,
    Net,
    as_module,
    assert_close,
    check,
    export,
    load,
    r,
)

ONE = [(USUAL, "portable")]


def c(*shape):
    return r(*shape, dtype=torch.complex64)


def test_arithmetic_on_complex_numbers():
    def forward(a, b, x):
        plain = a + b, a - 2j, x * a, a * b.conj(), a / b, 1 / a, a / x, -a, a**2, a**-1.5
        parts = a.abs(), a.angle(), a.real, a.conj().imag, a.exp(), a.sqrt(), a.log(), a.sgn()
        made = torch.polar(x.abs(), x), torch.complex(x, x[:1]), x.to(torch.complex64), a == b
        return plain, parts, made, a @ b.mT, torch.view_as_real(a * (1 + 2j))

    check(forward, (c(3, 5), c(3, 5), r(3, 5)))


def test_views_and_updates_of_complex_tensors():
    def forward(s, z, x):
        y = torch.cat([z, x, s.table], 0).T.flip(0)
        y[1] = 0
        y.real.mul_(2)
        s.total.add_(z.sum(0))
        padded = torch.nn.functional.pad(z, (1, 2))
        return y, padded, torch.where(x > 0, z, 0), z[:, [0, 2]].mean(), z.chunk(2, 1), s.total * 1

    check(Net(forward, table=c(2, 4), total=c(4)), (c(3, 4), r(3, 4)), (c(3, 4), r(3, 4)), on=ONE)


@settings(max_examples=12)
@given(st.sampled_from([1, 2, 17, 400, 512, 600, 1031, 4096, 2 * 1031, 30030]), st.integers(0, 9))
def test_a_transform_of_any_length(length, more):
    def forward(x, z):
        return fft.rfft(x), fft.ifft(z, length + more), fft.irfft(z, length + 1, norm="ortho")

    check(forward, (r(2, length), c(length)), on=ONE, tolerance=2e-6)


def test_transforms_over_several_axes_on_each_target():
    def forward(x, z):
        return (
            fft.rfft2(x),
            fft.irfftn(z),
            fft.fftshift(fft.fftn(z, dim=(0, 2))),
            fft.hfft(z, dim=1),
        )

    check(forward, (r(3, 20, 640), c(6, 5, 9)), on=EACH_TARGET_ONCE, tolerance=2e-6)


def test_the_work_grows_as_n_log_n_and_the_file_not_at_all():
    def cost(length):
        program = export(fft.fft, (c(length),))
        return sum(each.operations for each in load(program).profile(c(length))), len(
            bytes(program)
        )

    (short, small), (long, large) = cost(1 << 12), cost(1 << 18)
    assert long < 2 * 64 * short
    assert large < 2 * small


def test_the_length_of_a_transform_may_be_dynamic():
    shapes = ({0: Dim("rows", min=1, max=4), 1: Dim("length", min=4, max=700)},)
    calls = [(r(*shape),) for shape in ((2, 100), (1, 4), (4, 699))]
    check(lambda x: (fft.fft(x), fft.rfft(x)), *calls, shapes=shapes, on=ONE, tolerance=2e-6)


def test_real_frequencies_keep_eagers_angle():
    check(lambda x: fft.rfft(x).angle()[:, [0, -1]], (r(40, 1200),), on=ONE, tolerance=0)


def test_transforms_stay_in_float32_whatever_the_precision():
    options = {"precision": "fp16", "weights": "int4", "tolerance": 2e-6}
    check(fft.rfft, (r(8, 400),), on=EACH_TARGET_ONCE, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"n_fft": 64, "hop_length": 16},
        {"n_fft": 50, "hop_length": 7, "win_length": 31, "normalized": True},
        {"n_fft": 32, "hop_length": 8, "onesided": False},
    ],
)
def test_a_signal_of_any_length_goes_through_stft_and_back(options):
    def forward(s, x):
        spectra = torch.stft(x, window=s.window, return_complex=True, **options)
        return spectra, torch.istft(spectra * 2, window=s.window, **options)

    model = Net(forward, window=torch.hann_window(options.get("win_length", options["n_fft"])))
    shapes = ({1: Dim.DYNAMIC(min=100, max=2000)},)
    check(model, (r(2, 300),), (r(2, 1001),), shapes=shapes, on=ONE)


def test_an_inverse_stft_is_padded_to_its_length_and_refuses_gaps():
    check(lambda z: torch.istft(z, 8, 2, length=40), (c(5, 9),), on=ONE)
    window = torch.hann_window(8)
    module = load(export(lambda z, w: torch.istft(z, 8, 2, window=w), (c(5, 9), window)))
    with pytest.raises(vkd.InputError, match="windows of an inverse STFT do not cover"):
        module(c(5, 9), window * 0)


def test_a_dynamic_length_may_pass_through_a_tensor_as_in_resampling():
    def forward(x):
        length = torch.ceil(torch.as_tensor(2 * x.shape[0] / 3)).long()
        return x[:length] * 2, torch.as_tensor(x.shape[0])

    shapes = (({0: Dim("length", min=2, max=99)},),)
    program = vkd.export(
        as_module(forward), (r(8),), dynamic_shapes=shapes, targets="portable", require_full=True
    )
    with load(program) as module:
        for x in (r(2), r(9), r(98)):
            assert_close(module(x), forward(x))
