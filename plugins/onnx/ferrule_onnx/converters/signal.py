"""Signal processing: Fourier transforms, windows and the mel filter bank."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, Dim, Value, dims, require
from ferrule_onnx.protos import TensorProto
from ferrule_onnx.tensors import element_type

converters = ConverterMap()


@converters.add("DFT", since=17)
def dft_17(
    x: Value, dft_length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    return dft(x, dft_length, ops.from_dims(axis), inverse=inverse, onesided=onesided)


@converters.add("DFT", since=20)
def dft(
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    given = -2 if axis is None else ops.to_dim(axis)
    at = dims.select(given + 1, given, given + x.rank)
    inside = dims.all_of(dims.less_equal(0, at), dims.less(at, x.rank - 1))
    require(inside, "axis {} of shape {} is not an axis of the signal", given, x.shape)
    # The axis may arrive at run time, so the signal is seen as (outer, points, inner).
    sizes = list(enumerate(x.shape[:-1]))
    outer, points, inner = (
        dims.product(dims.select(relation(i, at), size, 1) for i, size in sizes)
        for relation in (dims.less, dims.equal, lambda a, b: dims.less(b, a))
    )
    length = 2 * (points - 1) if inverse and onesided else points
    result = ops.fourier(
        ops.reshape(x, [outer, points, inner, x.shape[-1]]),
        1,
        length if dft_length is None else ops.to_dim(dft_length),
        inverse=bool(inverse),
        onesided=bool(onesided),
    )
    shape = [dims.select(dims.equal(i, at), result.shape[1], size) for i, size in sizes]
    return ops.reshape(result, [*shape, result.shape[-1]])


@converters.add("STFT", since=17)
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """A real signal may lack its last axis: PyTorch exports it so, and ONNX Runtime takes it."""
    if signal.rank == 2:
        signal = ops.unsqueeze(signal, [2])
    if signal.rank != 3:
        raise ModelError(f"a signal is [batch, samples, 1 or 2], not {signal.type}")
    samples, step = signal.shape[1], ops.to_dim(frame_step, signed=False)
    length = samples if window is None else window.size
    if frame_length is not None:
        length = ops.to_dim(frame_length, signed=False)
    fits = dims.all_of(dims.less(0, step), dims.less_equal(length, samples))
    require(fits, "cannot cut frames of {} in steps of {} from {} samples", length, step, samples)
    starts = ops.unsqueeze(ops.iota((samples - length) // step + 1), [1]) * step
    # Windowed samples are not rounded. If they were, a steady signal could cancel to exactly 0 in
    # a bin, and vocoders that take the phase as atan(imaginary / real) would turn that into NaN.
    frames = ops.cast(ops.gather(signal, starts + ops.iota(length), 1), FLOAT64)
    if window is not None:
        frames = frames * ops.reshape(ops.cast(window, FLOAT64), [length, 1])
    return ops.cast(ops.fourier(frames, 2, length, onesided=bool(onesided)), signal.dtype)


def _cosine_window(size: Value, coefficients: Sequence[float], periodic: int, dtype: int) -> Value:
    """The sum over `k` of `coefficients[k] * cos(k * angle)`, as the angle makes one turn."""
    length = ops.to_dim(size, signed=False)
    period: Dim = length if periodic else length - 1
    angle = ops.cast(ops.iota(length), FLOAT64) * math.tau / period
    terms = (weight * ops.cos(angle * k) for k, weight in enumerate(coefficients[1:], 1))
    return ops.cast(sum(terms, ops.constant(coefficients[0], FLOAT64)), element_type(dtype))


@converters.add("HannWindow", since=17)
def hann_window(
    size: Value, *, output_datatype: int = TensorProto.FLOAT, periodic: int = 1
) -> Value:
    return _cosine_window(size, [0.5, -0.5], periodic, output_datatype)


@converters.add("HammingWindow", since=17)
def hamming_window_17(
    size: Value, *, output_datatype: int = TensorProto.FLOAT, periodic: int = 1
) -> Value:
    return _cosine_window(size, [25 / 46, -21 / 46], periodic, output_datatype)


@converters.add("HammingWindow", since=29)
def hamming_window(
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = TensorProto.FLOAT,
    periodic: int = 1,
) -> Value:
    return _cosine_window(size, [alpha, -beta], periodic, output_datatype)


@converters.add("BlackmanWindow", since=17)
def blackman_window(
    size: Value, *, output_datatype: int = TensorProto.FLOAT, periodic: int = 1
) -> Value:
    return _cosine_window(size, [0.42, -0.5, 0.08], periodic, output_datatype)


@converters.add("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: int = TensorProto.FLOAT,
) -> Value:
    bands, length = (ops.to_dim(size, signed=False) for size in (num_mel_bins, dft_length))
    rate, lowest, highest = (
        ops.full([], scalar, FLOAT64)
        for scalar in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    # Each band is a triangle over three neighbouring edges, which are even in log(1 + hertz / 700).
    first, last = ops.log1p(lowest / 700), ops.log1p(highest / 700)
    hertz = 700 * ops.expm1(
        ops.cast(ops.iota(bands + 2), FLOAT64) * (last - first) / (bands + 2) + first
    )
    edges = ops.floor(hertz * (length + 1) / rate)
    left, peak, right = (ops.narrow(edges, 0, start, bands) for start in range(3))
    bins = ops.cast(ops.unsqueeze(ops.iota(length // 2 + 1), [1]), FLOAT64)
    slopes = ops.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = ops.where(ops.equal(bins, peak), 1, ops.relu(slopes))
    return ops.cast(weights, element_type(output_datatype))
