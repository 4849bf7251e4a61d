import numpy as np
import pytest
import tensorflow as tf

from harness import check, noise
from opcases import covers, int32, open_first, ramp, rejects

raw = tf.raw_ops

ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
IMAGES = noise(2, 5, 7, 3)


@covers("ResizeNearestNeighbor ResizeBilinear ResizeBicubic ResizeArea")
def test_resize(op):
    def function(x, size):
        alignments = ALIGNMENTS[: 2 if op == "ResizeArea" else 3]
        return [getattr(raw, op)(images=x, size=size, **alignment) for alignment in alignments]

    others = [(IMAGES, int32(*size)) for size in ([1, 1], [5, 7], [10, 3], [2, 21], [3, 13])]
    others.append((noise(1, 1, 30, 1), int32(4, 4)))
    check(function, IMAGES, int32(8, 4), free=open_first(IMAGES, int32(8, 4)), others=others)
    check(lambda x: function(x, tf.shape(x)[1:3] * 2), ramp(1, 3, 4, 2, dtype=np.uint8), free=True)
    rejects(function, (IMAGES, int32(8, 4)), (IMAGES, int32(0, 4)), "cannot resize")


def test_nearest_picks_the_same_pixels_at_every_ratio():
    def function(x, size):
        return [raw.ResizeNearestNeighbor(images=x, size=size, **how) for how in ALIGNMENTS]

    first, *others = [
        (ramp(1, length, 1, 1), int32(size, 1))
        for length in (2, 3, 6, 14, 26)
        for size in (*range(1, 24), 41, 82)
    ]
    check(function, *first, free=open_first(*first), others=others)


@covers("ScaleAndTranslate")
@pytest.mark.parametrize(
    "kernel",
    [
        "lanczos1",
        "lanczos3",
        "lanczos5",
        "gaussian",
        "box",
        "triangle",
        "keyscubic",
        "mitchellcubic",
    ],
)
def test_scale_and_translate(kernel):
    def function(x, scale, shift):
        operands = {"images": x, "size": [9, 4], "scale": scale, "translation": shift}
        return [
            raw.ScaleAndTranslate(**operands, kernel_type=kernel, antialias=antialias)
            for antialias in (True, False)
        ]

    inputs = noise(2, 5, 17, 2), np.float32([1.8, 0.25]), np.float32([0, 0])
    check(function, *inputs, others=[(inputs[0], np.float32([0.7, 1.3]), np.float32([2.2, -3.1]))])


def test_the_methods_of_image_resize():
    def function(x):
        methods = "bilinear", "bicubic", "lanczos3", "area", "nearest"
        return [tf.image.resize(x, [3, 9], method, antialias=True) for method in methods]

    check(function, IMAGES, free=[[None, None, None, 3]], others=[(noise(1, 20, 2, 3),)])


@covers("CropAndResize")
def test_crop_and_resize():
    def function(x, boxes, images, size):
        return [
            tf.image.crop_and_resize(x, boxes, images, size, method, -7.0)
            for method in ("bilinear", "nearest")
        ]

    boxes = np.float32([[0, 0, 1, 1], [0.8, 0.1, 0.2, 0.7], [-0.2, 0.4, 0.6, 1.3]])
    inputs = IMAGES, boxes, int32(1, 0, 1), int32(3, 5)
    others = [(*inputs[:3], int32(1, 2)), (IMAGES, boxes[:0], int32(), int32(2, 2))]
    check(function, *inputs, free=[[None] * 4, [None, 4], [None], [2]], others=others)
    rejects(function, inputs, (*inputs[:2], int32(1, 2, 1), inputs[3]), "out of range")


@covers("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def test_warping():
    def function(x, transforms):
        operands = {"images": x, "transforms": transforms, "output_shape": [9, 6]}
        warp = raw.ImageProjectiveTransformV3
        return (
            raw.ImageProjectiveTransformV2(**operands, interpolation="NEAREST"),
            [
                warp(**operands, fill_value=-2.0, interpolation="BILINEAR", fill_mode=mode)
                for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
            ],
        )

    transforms = np.float32(
        [[2.3, 0.4, -9.1, -0.7, 2.1, -3.3, 0.03, 0.01], [1, 0, -1.5, 0, 1, 0.5, -0.25, 0]]
    )
    check(function, IMAGES, transforms, free=True, others=[(IMAGES, transforms[:1])], atol=1e-4)


@covers("RGBToHSV HSVToRGB AdjustContrastv2")
def test_colors():
    def function(x):
        return tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x), tf.image.adjust_contrast(x, 1.7)

    check(function, np.round(abs(IMAGES) % 1 * 3) / 3, free=True)


def random_boxes(*shape):
    """Boxes that overlap often. Some have their corners swapped, and some stick out."""
    generator = np.random.default_rng(0)
    centers = generator.uniform(0.2, 0.8, (*shape, 2))
    sides = generator.uniform(0.15, 0.4, (*shape, 2)) * generator.choice([-1, 1, 1], (*shape, 1))
    return np.concatenate([centers - sides, centers + sides], -1).astype(np.float32)


@covers(" ".join(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")))
def test_suppression():
    def function(boxes, scores, most, sigma):
        common = {"boxes": boxes, "scores": scores, "max_output_size": most, "iou_threshold": 0.3}
        floored = {**common, "score_threshold": 0.25}
        return (
            raw.NonMaxSuppression(**common),
            raw.NonMaxSuppressionV2(**common),
            raw.NonMaxSuppressionV3(**floored),
            raw.NonMaxSuppressionV4(**floored, pad_to_max_output_size=True),
            raw.NonMaxSuppressionV5(**floored, soft_nms_sigma=sigma),
            raw.NonMaxSuppressionV5(**floored, soft_nms_sigma=0.1, pad_to_max_output_size=True),
        )

    boxes, scores = random_boxes(30), np.round(noise(30) * 4) / 4
    others = [
        (boxes, scores, np.int32(40), np.float32(0)),
        (boxes, scores, np.int32(0), np.float32(0.5)),
        (boxes[:0], scores[:0], np.int32(2), np.float32(0.5)),
    ]
    check(function, boxes, scores, np.int32(5), np.float32(0.4), free=True, others=others)


@covers("CombinedNonMaxSuppression")
@pytest.mark.parametrize("boxes_per_anchor", [1, 3])
def test_suppression_by_class(boxes_per_anchor):
    def function(boxes, scores, total):
        suppress = tf.image.combined_non_max_suppression
        return (
            suppress(boxes, scores, 3, total, 0.3, 0.2),
            suppress(boxes, scores, 2, total, 0.6, pad_per_class=True, clip_boxes=False),
        )

    inputs = random_boxes(2, 12, boxes_per_anchor), noise(2, 12, 3), np.int32(4)
    check(function, *inputs, free=True, others=[(*inputs[:2], np.int32(20))])


@covers("AdjustHue AdjustSaturation")
def test_adjusting_colours():
    def function(x, amount):
        return raw.AdjustHue(images=x, delta=amount), raw.AdjustSaturation(images=x, scale=amount)

    others = [(abs(IMAGES), np.float32(-0.9)), (np.ones_like(IMAGES), np.float32(0.5))]
    check(function, IMAGES, np.float32(0.7), others=others)


@covers("FusedPadConv2D FusedResizeAndPadConv2D")
def test_convolutions_fused_for_inference():
    shared = {"paddings": [[0, 0], [1, 2], [2, 0], [0, 0]], "filter": noise(3, 2, 3, 2)}

    def function(x):
        resizing = {"size": [4, 9], "resize_align_corners": True, **shared}
        return [
            raw.FusedPadConv2D(
                input=x, mode="SYMMETRIC", strides=[1, 2, 1, 1], padding="SAME", **shared
            ),
            raw.FusedResizeAndPadConv2D(
                input=x, mode="REFLECT", strides=[1, 1, 2, 1], padding="VALID", **resizing
            ),
        ]

    check(function, IMAGES[:1])  # TensorFlow's kernels are wrong from the second image on
