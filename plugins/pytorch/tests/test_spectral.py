import pytest
import torch
from torch import fft

from harness import check, noise


def complex_noise(*shape):
    return torch.complex(noise(*shape), noise(*shape, seed=1))


@pytest.mark.parametrize("norm", ["backward", "forward", "ortho"])
def test_transforms(norm):
    def transforms(x, z):
        return [
            (fft.rfft(x, norm=norm), fft.rfft2(x, (5, 4), (2, 0), norm), fft.fft(x, 9, 1, norm)),
            (fft.ihfft(x, norm=norm), fft.fftn(z, norm=norm), fft.ifft2(z, norm=norm)),
            (fft.irfft(z, 7, 0, norm), fft.irfft2(z, norm=norm), fft.hfft(z, norm=norm)),
        ]

    check(transforms, noise(3, 4, 7), complex_noise(5, 6))


def test_a_signal_of_any_length_is_filtered():
    def smoothed(x):
        spectrum = fft.rfft(x, norm="ortho")
        return fft.irfft(spectrum * spectrum.conj(), x.shape[-1])

    check(smoothed, noise(2, 12), free=True, others=[(noise(3, 7),), (noise(2, 30),)])


def test_a_spectrogram_and_its_inverse():
    def spectrogram(x, window):
        frames = torch.stft(x, 16, 4, window=window, return_complex=True)
        return frames.abs(), torch.istft(frames, 16, 4, window=window)

    check(spectrogram, noise(2, 50), torch.hann_window(16))


def test_complex_numbers():
    def functions(x, z):
        return [
            (z.real, z.imag, z.conj().imag + 0, z.conj_physical(), z.abs(), z.angle(), x.angle()),
            (torch.complex(x, x[0]), torch.polar(x, x[0]), torch.view_as_real(z)),
            (torch.view_as_complex(x) * z[:, 0], z.sum(0), z.mean(), torch.linalg.vector_norm(z)),
        ]

    check(functions, noise(3, 2), complex_noise(3, 4))


def test_frequencies():
    check(lambda x: [x + fft.fftfreq(5, 0.25), fft.fftfreq(4), x + fft.rfftfreq(9, 2)], noise(5))
