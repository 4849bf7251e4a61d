"""Decoding image files, with Pillow."""

from __future__ import annotations

import importlib.util
import io
from dataclasses import dataclass

import numpy as np

from ferrule import InputError, ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import UNKNOWN, Array, Op, TensorType, Value, register

converters = ConverterMap()

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@register
@dataclass(frozen=True)
class DecodeImage(Op):
    """The bytes of an image file as uint8 `[height, width, channels]`, in gray or RGB.

    What cannot be decoded gives an image with no pixels, as ONNX specifies.
    """

    name = "onnx.decode_image"
    channels: int

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != np.uint8:
            raise ModelError(f"it takes the bytes of a file, not {x}")
        return x.with_shape((UNKNOWN, UNKNOWN, self.channels))

    def reference(self, x: Array) -> Array:
        from PIL import Image  # noqa: PLC0415 (it is optional)

        try:
            with Image.open(io.BytesIO(x.tobytes()), formats=_FORMATS) as image:
                return np.atleast_3d(np.array(image.convert("L" if self.channels == 1 else "RGB")))
        except Image.DecompressionBombError as error:
            raise InputError(f"the image is too large to decode: {error}") from error
        except (OSError, SyntaxError, ValueError):
            return np.zeros((0, 0, self.channels), np.uint8)


@converters.add("ImageDecoder", since=20)
def image_decoder(encoded_stream: Value, *, pixel_format: str = "RGB") -> Value:
    if pixel_format not in ("RGB", "BGR", "Grayscale"):
        raise ModelError(f"pixel_format cannot be {pixel_format!r}")
    if importlib.util.find_spec("PIL") is None:
        raise UnsupportedError("decoding images needs Pillow: pip install 'ferrule-onnx[images]'")
    image = ops.apply(DecodeImage(1 if pixel_format == "Grayscale" else 3), encoded_stream)
    return ops.flip(image, [2]) if pixel_format == "BGR" else image
