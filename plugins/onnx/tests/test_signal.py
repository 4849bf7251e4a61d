import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from ferrule.testing import noise
from harness import Const, check, run_onnx_reference, single_node


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [None, 3, 11])
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_each_transform_along_an_axis_that_arrives_at_run_time(axis, length):
    x, at = noise(4, 7, 6, 2), axis % 4
    z, real = x[..., 0].astype(float) + 1j * x[..., 1], x[..., :1]
    sizes = None if length is None else np.int64(length), np.int64(axis)
    check("DFT", x, *sizes, oracle=[pairs(np.fft.fft(z, length, at))])
    check("DFT", x, *sizes, inverse=1, oracle=[pairs(np.fft.ifft(z, length, at))])
    check("DFT", real, *sizes, onesided=1, oracle=[pairs(np.fft.rfft(z.real, length, at))])
    signal = np.float32(np.fft.irfft(z, length, at)[..., None])
    check("DFT", x, *sizes, onesided=1, inverse=1, oracle=[signal])


@pytest.mark.parametrize("node", [{"opset": 17}, {"opset": 17, "axis": 2}, {"opset": 20}])
def test_the_default_axis_changes_with_the_version(node):
    check("DFT", noise(2, 4, 8, 1), **node)


def test_the_last_axis_is_not_the_signals():
    model, feeds = single_node("DFT", noise(2, 4, 1), None, np.int64(-1))
    with pytest.raises(ferrule.InputError, match="not an axis of the signal"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(parts, onesided):
    signal, window = noise(2, 29, parts), noise(8)
    z = signal[..., 0] + (1j * signal[..., 1] if parts == 2 else 0)
    frames = np.lib.stride_tricks.sliding_window_view(z, 8, 1)[:, ::5]
    plain, windowed = (
        pairs(np.fft.fft(x)[..., : 5 if onesided else 8]) for x in (frames, frames * window)
    )
    check("STFT", signal, Const(5), window, onesided=onesided, oracle=[windowed])
    check("STFT", signal, np.int64(5), None, np.int64(8), onesided=onesided, oracle=[plain])


def test_stft_of_a_real_signal_without_its_last_axis():
    check("STFT", noise(2, 29), Const(5), Const(noise(8)), Const(8))


def test_the_faint_bins_of_a_steady_signal_do_not_cancel_to_zero():
    signal, window = np.repeat(noise(50, 1), 20, 1), np.float32(np.hanning(21)[:20])
    spectrum = pairs(np.fft.rfft(np.float64(signal) * window))[:, None]
    check("STFT", signal, Const(5), Const(window), oracle=[spectrum], atol=1e-13)


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op_type, periodic):
    check(op_type, np.int32(7), periodic=periodic)
    check(op_type, Const(300), periodic=periodic, output_datatype=TensorProto.DOUBLE)


def test_hamming_coefficients_change_with_the_version():
    check("HammingWindow", np.int64(9), periodic=0, opset=29, oracle=[np.float32(np.hamming(9))])
    check("HammingWindow", np.int64(9), alpha=0.7, beta=0.2, opset=29, oracle=run_onnx_reference)


@pytest.mark.parametrize(("bands", "length"), [(5, 64), (40, 33), (80, 400)])
def test_mel_weights(bands, length):
    sizes = np.int64(bands), np.int64(length), np.int64(16000)
    check("MelWeightMatrix", *sizes, np.float32(60), np.float32(7600))
