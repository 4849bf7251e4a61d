import numpy as np
import pytest
from onnx import helper

import ferrule
from ferrule.testing import noise
from harness import Const, check, check_model, make_model, run_onnx_reference, run_ort, single_node

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def floats(*values):
    return np.array(values, np.float32)


def mnemonics(model, **options):
    graph = ferrule.import_model(model, **options)
    return [node.op.mnemonic for node in graph.body.walk()]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_modes(mode, transform):
    x, attributes = noise(2, 3, 5, 7), {"mode": mode, "coordinate_transformation_mode": transform}
    check("Resize", x, None, Const(floats(1, 1, 1.7, 0.65)), **attributes)
    check("Resize", x, None, None, Const([1, 9]), axes=[2, 3], **attributes)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_on_ties(rounding, transform):
    attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": transform}
    opset = 11 if transform == "tf_half_pixel_for_nn" else 19
    for scales in (floats(1, 1, 2, 0.5), floats(1, 1, 4, 1.5)):
        check(
            "Resize", noise(1, 2, 3, 6), Const(floats()), Const(scales), opset=opset, **attributes
        )


def test_ties_from_sizes_are_exact():
    x = np.arange(26, dtype=np.float32)
    attributes = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    for size in (22, 46, 82):
        expected = x[np.arange(size) * 26 // size]
        check("Resize", x, None, None, Const([size]), oracle=[expected], **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_scales_and_sizes_at_run_time(mode):
    x = noise(2, 3, 5, 10)
    check("Resize", x, None, floats(1, 1, 2, 0.7), mode=mode)
    check("Resize", x, None, None, np.array([2, 3, 8, 3]), mode=mode)


def test_a_nan_stays_in_its_own_image():
    x = noise(3, 1, 2, 2)
    x[1] = np.nan
    check("Resize", x, None, floats(1, 1, 2, 2), mode="linear")


@pytest.mark.parametrize("exclude_outside", [0, 1])
@pytest.mark.parametrize("antialias", [0, 1])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_filter_options(mode, antialias, exclude_outside):
    x = noise(1, 2, 11, 4)
    attributes = {"mode": mode, "antialias": antialias, "exclude_outside": exclude_outside}
    attributes |= {"cubic_coeff_a": -0.5, "axes": [-1, 2], "oracle": run_onnx_reference}
    check("Resize", x, None, floats(1.5, 0.3), **attributes)
    check("Resize", x, None, None, Const([7, 4]), **attributes)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("given", [Const, np.array])
def test_aspect_ratio(policy, given):
    attributes = {"axes": [2, 3], "keep_aspect_ratio_policy": policy, "mode": "linear"}
    check("Resize", noise(1, 2, 6, 9), None, None, given([5, 15]), **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("given", [Const, np.array])
@pytest.mark.parametrize(
    ("sizes", "oracle"),
    [([4, 7], run_ort), ([1, 6], run_onnx_reference)],  # ONNX Runtime skips an axis of equal size
)
def test_crop(mode, given, sizes, oracle):
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "axes": [2, 3]}
    operands = noise(1, 2, 5, 6), given(floats(0.21, -0.33, 0.9, 1.2)), None, Const(sizes)
    check("Resize", *operands, mode=mode, extrapolation_value=9.0, oracle=oracle, **attributes)


def test_a_crop_to_the_edge_ends_on_the_last_element():
    operands = floats(0, 10, 20, 30, 40), floats(0.15, 1), None, Const([3])
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    check("Resize", *operands, oracle=[floats(6, 23, 40)], **attributes)


def test_three_axes():
    check("Resize", noise(1, 2, 3, 4, 5), None, Const(floats(1, 1, 2, 0.6, 1.3)), mode="linear")


def test_integers_round_and_saturate():
    x = np.array([[0, 255, 255, 0, 3, 200]], np.uint8)
    check("Resize", x, None, Const(floats(1, 2)), mode="cubic", oracle=run_onnx_reference)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("given", [Const, np.array])
def test_older_versions(mode, given):
    x = noise(1, 2, 5, 7)
    check("Resize", x, given(floats(1, 1, 0.6, 1.5)), mode=mode, opset=10)
    check("Upsample", x, given(floats(1, 1, 2, 1.5)), mode=mode, opset=9)
    check("Upsample", x, scales=[1.0, 1.0, 3.0, 2.0], mode=mode, opset=7)


def test_sizes_from_the_shape_of_another_input():
    nodes = [
        helper.make_node("Shape", ["like"], ["sizes"], start=2),
        helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear", axes=[2, 3]),
    ]
    feeds = {"x": noise(2, 3, 4, 5), "like": noise(1, 1, 7, 3)}
    model, free = make_model(nodes, feeds, ["y"]), {"x": [None] * 4, "like": (1, 1, "h", "w")}
    check_model(model, feeds, free=free)
    assert "read_dims" not in mnemonics(model, shapes=free)


def test_whole_factors_only_repeat():
    model, _ = single_node("Resize", noise(1, 2, 3, 4), None, Const(floats(1, 1, 2, 3)))
    shapes = {"in0": ("n", 2, "h", "w")}
    assert mnemonics(model, shapes=shapes) == ["reshape", "broadcast", "reshape"]
    assert (
        str(ferrule.import_model(model, shapes=shapes).outputs["out0"].shape) == "(n, 2, 2*h, 3*w)"
    )


def test_untouched_axes_are_not_blended():
    model, _ = single_node("Resize", noise(1, 2, 3), None, Const(floats(1, 1, 0.5)), mode="linear")
    assert mnemonics(model, shapes={"in0": [None] * 3}).count("blend") == 1


def test_one_compiled_model_serves_every_size():
    model, _ = single_node("Resize", noise(1, 1), None, Const(floats(1, 0.7)), mode="linear")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    compiled = ferrule.compile(model)
    for length in (0, 1, 2, 9, 10, 20):
        feeds = {"in0": noise(1, length)}
        np.testing.assert_allclose(
            compiled.run(feeds)["out0"], run_ort(model, feeds)[0], 1e-5, 1e-5
        )


@pytest.mark.parametrize("scale", [0, -2, np.nan])
def test_a_scale_must_be_positive(scale):
    model, feeds = single_node("Resize", noise(2, 3), None, floats(1, scale))
    with pytest.raises(ferrule.InputError, match="scale of axis 1 must be positive"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize(
    ("operands", "attributes", "message"),
    [
        ([], {}, "either scales or sizes"),
        ([None, floats(1, 2), np.array([2, 6])], {}, "either scales or sizes"),
        ([None, floats(2)], {}, "should be 2 numbers"),
        ([None, floats(1, 2)], {"mode": "area"}, "mode is 'area'"),
    ],
)
def test_bad_nodes_are_explained(operands, attributes, message):
    model, _ = single_node("Resize", noise(2, 3), *operands, **attributes)
    with pytest.raises(ferrule.FerruleError, match=message):
        ferrule.import_model(model)
