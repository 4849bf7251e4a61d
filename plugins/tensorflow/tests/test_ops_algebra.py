import itertools

import numpy as np
import pytest
import tensorflow as tf

from harness import check, noise
from opcases import covers, int32, ramp, rejects

raw = tf.raw_ops

FLAGS = list(itertools.product([False, True], repeat=2))


def turned(x, wanted):
    return tf.linalg.matrix_transpose(x) if wanted else x


@covers("MatMul BatchMatMul BatchMatMulV2")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_products_with_every_transpose(dtype):
    def function(a, b):
        results = []
        for left, right in FLAGS:
            x, y = turned(a, left), turned(b, right)
            results += [
                raw.MatMul(a=x[0, 0], b=y[0], transpose_a=left, transpose_b=right),
                raw.BatchMatMul(x=x[:, 0], y=y[:2], adj_x=left, adj_y=right),
                raw.BatchMatMulV2(x=x, y=y, adj_x=left, adj_y=right),
            ]
        return results

    a, b = (noise(2, 1, 3, 5) * 4).astype(dtype), (noise(3, 5, 4, seed=1) * 4).astype(dtype)
    check(function, a, b, free=True, others=[(a[..., :0], b[:, :0])], atol=1e-4)


@covers("BatchMatMulV3")
def test_a_product_of_bytes_in_a_wider_type():
    a = (ramp(2, 3, 7) * 3).astype(np.int8)
    check(lambda a: tf.matmul(a, -a, adjoint_b=True, output_type=tf.int32), a, free=True)


@covers("Einsum")
def test_einsum():
    def function(a, b):
        pairs = "abc,cde->abde", "abc,cdb->da", "...c,cde->...ed", "abc,def->afc"
        return (
            [tf.einsum(equation, a, b) for equation in pairs],
            tf.einsum("abc->ca", a),
            tf.einsum("aab->b", b[:2]),
            tf.einsum("abc,cde,xbe->adx", a, b, a[..., :3]),
            tf.tensordot(a, b, [[1, 2], [2, 0]]),
        )

    check(function, noise(2, 3, 4), noise(4, 2, 3, seed=1), free=True)


@covers("Cross MatrixDeterminant")
def test_cross_product_and_determinant():
    check(lambda a: (tf.linalg.cross(a, a[::-1]), tf.linalg.det(a)), noise(2, 3, 3), free=True)


@covers("MatrixBandPart")
def test_band_part():
    def function(x, band):
        return tf.linalg.band_part(x, band[0], band[1]), tf.linalg.band_part(x > 0, -1, 0)

    x = noise(2, 4, 5)
    x[:, 0, 4] = x[:, 3, 0] = np.nan
    others = [(x, int32(*band)) for band in ([0, -1], [-1, 1], [0, 0], [-1, -1], [4, 5])]
    check(function, x, int32(1, 2), free=[[None] * 3, [2]], others=others)


@covers("Diag DiagPart MatrixDiag MatrixDiagPart MatrixSetDiag")
def test_main_diagonals():
    def function(x):
        diagonal = raw.MatrixDiagPart(input=x)
        return (
            raw.Diag(diagonal=x[0]),
            raw.DiagPart(input=tf.reshape(x, [2, 3, 2, 3])),
            raw.MatrixDiag(diagonal=x),
            diagonal,
            raw.MatrixSetDiag(input=x, diagonal=-diagonal),
            tf.eye(tf.shape(x)[0]),
        )

    check(function, ramp(3, 3, 4), free=True)


@covers(" ".join(f"Matrix{op}V{v}" for op in ("Diag", "DiagPart", "SetDiag") for v in (2, 3)))
@pytest.mark.parametrize("k", [1, -2, (-1, 2), (-3, -1)])
def test_bands_of_diagonals(k):
    def results(x, version, **align):
        part, write, make = (
            getattr(raw, f"Matrix{name}{version}") for name in ("DiagPart", "SetDiag", "Diag")
        )
        stored = part(input=x, k=k, padding_value=-9.0, **align)
        made = [
            make(diagonal=stored, k=k, num_rows=r, num_cols=c, padding_value=0.5, **align)
            for r, c in ((-1, -1), (7, -1))
        ]
        return stored, write(input=x, diagonal=-stored, k=k, **align), *made

    def function(x):
        return results(x, "V2"), [results(x, "V3", align=a) for a in ("RIGHT_LEFT", "LEFT_RIGHT")]

    check(function, ramp(2, 4, 5), free=[[None, 4, 5]] if k == 1 else False)


@covers("Complex Real Imag ComplexAbs Angle Conj ConjugateTranspose")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_complex_numbers(dtype):
    def function(a, b):
        z = tf.complex(a, b)
        parts = tf.math.real(z * z), tf.math.imag(z), abs(z), tf.math.angle(z)
        return *parts, tf.math.conj(z), tf.transpose(z, conjugate=True)

    check(function, noise(2, 3, dtype=dtype), noise(3, dtype=dtype, seed=1), free=True)


@covers(" ".join(f"{op}{n}" for op in ("FFT", "IFFT", "RFFT", "IRFFT") for n in ("", "2D", "3D")))
def test_fourier_transforms():
    def function(x):
        z, results = tf.complex(x, x[::-1]), []
        for suffix, lengths in (("", [8]), ("2d", [3, 5]), ("3d", [4, 4, 6])):
            fft, ifft, rfft, irfft = (
                getattr(tf.signal, name + suffix) for name in ("fft", "ifft", "rfft", "irfft")
            )
            results += [fft(z), ifft(z), rfft(x, lengths), irfft(rfft(x), lengths)]
        return results

    check(function, noise(2, 3, 4, 6), free=[[None, 3, 4, 6]], atol=1e-4)


def test_spectrogram():
    check(lambda x: abs(tf.signal.stft(x, 12, 5, 16, pad_end=True)), noise(2, 50), free=True)


LSTM = {name: noise(3, seed=seed) for seed, name in enumerate(("wci", "wcf", "wco"))}
LSTM |= {"w": noise(7, 12), "b": noise(12)}


@covers("LSTMBlockCell BlockLSTM BlockLSTMV2 GRUBlockCell")
def test_fused_cells():
    def function(x, memory, hidden, length):
        operands = {"cs_prev": memory, "h_prev": hidden, **LSTM}
        unusual = {"cell_clip": 0.6, "use_peephole": True}
        layers = (
            raw.BlockLSTM(seq_len_max=length, x=x, **operands, **unusual, forget_bias=0.3),
            raw.BlockLSTMV2(seq_len_max=length, x=x, **operands),
        )
        gru = {"w_ru": noise(7, 6), "w_c": noise(7, 3), "b_ru": noise(6), "b_c": noise(3)}
        return (
            raw.LSTMBlockCell(x=x[0], **operands, cell_clip=-1.0),
            raw.LSTMBlockCell(x=x[0], **operands, **unusual, forget_bias=-0.5),
            [
                [*(gate[:length] for gate in layer), layer.h] for layer in layers
            ],  # the rest is unset
            raw.GRUBlockCell(x=x[0], h_prev=hidden, **gru),
        )

    check(function, noise(5, 2, 4), noise(2, 3) * 4, noise(2, 3, seed=1), np.int64(4), free=True)


@covers("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def test_fake_quantization():
    def function(x, low, high):
        coarse = {"num_bits": 3, "narrow_range": True}
        return (
            raw.FakeQuantWithMinMaxArgs(inputs=x),
            raw.FakeQuantWithMinMaxArgs(inputs=x, min=0.3, max=2.0, **coarse),
            raw.FakeQuantWithMinMaxVars(inputs=x, min=low[0], max=high[0], **coarse),
            raw.FakeQuantWithMinMaxVars(inputs=x, min=0.0, max=0.0),
            raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=low, max=high, num_bits=4),
        )

    x = np.concatenate([noise(40, 3) * 2, np.arange(-12, 12, dtype=np.float32).reshape(8, 3) / 4])
    check(function, x, np.float32([-1.5, -3, -0.01]), np.float32([1.5, -1, 2.3]), free=True)


@covers("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def test_quantize_and_dequantize():
    def function(x, low, high):
        whole = {"input": x, "input_min": low[0], "input_max": high[0], "num_bits": 3}
        by_row = {"input": x, "input_min": low, "input_max": high, "num_bits": 4, "axis": 0}
        return (
            raw.QuantizeAndDequantizeV2(**whole),
            raw.QuantizeAndDequantizeV2(**whole, range_given=True, round_mode="HALF_UP"),
            raw.QuantizeAndDequantizeV3(**whole, signed_input=False),
            raw.QuantizeAndDequantizeV3(**by_row, narrow_range=True),
            raw.QuantizeAndDequantizeV4(**whole, range_given=True, narrow_range=True),
            raw.QuantizeAndDequantizeV2(**by_row),
        )

    x = np.concatenate([noise(2, 20) * 2, np.arange(-8, 8, dtype=np.float32).reshape(2, 8) / 4], 1)
    check(function, x, np.float32([-2, -0.5]), np.float32([1, 3]), free=True)


@covers("MatrixSolve MatrixInverse MatrixTriangularSolve LogMatrixDeterminant Cholesky")
def test_solvers():
    def function(a, b):
        factor = tf.linalg.band_part(raw.Cholesky(input=a), -1, 0)  # on failure the rest is unset
        results = [raw.LogMatrixDeterminant(input=a), factor]
        for adjoint in (False, True):
            results += [tf.linalg.solve(a, b, adjoint), tf.linalg.inv(a, adjoint)]
            results += [tf.linalg.triangular_solve(a, b, low, adjoint) for low in (False, True)]
        return results

    a, b = (
        noise(2, 3, 3) + np.float32([6, -6])[:, None, None] * np.eye(3, dtype="f"),
        noise(2, 3, 2),
    )
    check(function, a, b, free=True, others=[(a[:0], b[:0]), (a[:, :1, :1], b[:, :1])])
    rejects(tf.linalg.inv, [a], [a * 0], "singular")


@covers("Dequantize")
@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8])
def test_quantised_weights(dtype):
    levels = np.array([[0, 1, 127], [128, 200, 255]], np.uint8).view(dtype.name[1:])

    def function(low, high):
        weights = tf.constant(levels, dtype)
        each = {"min_range": low, "max_range": high, "axis": 0, "narrow_range": True}
        return [raw.Dequantize(input=weights, mode="SCALED", **each)] + [
            raw.Dequantize(input=weights, min_range=low[0], max_range=high[0], mode=mode)
            for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        ]

    check(function, np.float32([-0.83, -3]), np.float32([1.9, 0.4]))


def test_cosine_transform():
    check(lambda x: tf.signal.dct(x, norm="ortho"), noise(2, 5), free=True)
