import numpy as np
import pytest

import whimbrel
from graphs import assert_close, assert_matches_ort, free_shapes, model, node, normal, run_op, run_ort, single

MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(2, 2), (0.7, 3.3), (1, 0.3), (1.5, 1)])
def test_resize_matches_onnx_runtime_in_both_layouts(mapping, mode, scales):
    x = normal(2, 19, 10, 37)
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping}
    proto, feeds = single("Resize", x, None, floats(1, 1, *scales), constant=[2], **attributes)
    assert_matches_ort(proto, feeds)
    turned = run_op("Resize", x.transpose(0, 2, 3, 1).copy(), None, floats(1, *scales, 1), **attributes)
    assert_close(turned.transpose(0, 3, 1, 2), run_ort(proto, feeds)[0])


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int32])
def test_nearest_rounds_as_it_is_told(rounding, dtype):
    x = np.abs(normal(1, 2, 12, 40) * 50).astype(dtype)
    assert_matches_ort(
        *single("Resize", x, None, None, np.array([1, 2, 6, 80]), constant=[3], nearest_mode=rounding), 0
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("length", "scale"), [(90, 300), (27000, 1 / 300)])
def test_long_signals_are_resized_across_threads(mode, length, scale):
    assert_matches_ort(*single("Resize", normal(1, 9, length), None, floats(1, 1, scale), mode=mode))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_matches_onnx_runtime(mode):
    x = normal(1, 3, 50, 41)
    assert_matches_ort(*single("Resize", x, None, None, np.array([1, 3, 7, 60]), constant=[3], mode=mode, antialias=1))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets_keep_their_meaning(mode):
    x = normal(1, 2, 7, 9)
    assert_matches_ort(*single("Upsample", x, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode))
    assert_matches_ort(*single("Upsample", x, floats(1, 1, 3, 2.5), opset=9, mode=mode))
    assert_matches_ort(*single("Resize", x, floats(1, 1, 0.6, 1.7), opset=10, mode=mode))
    assert_matches_ort(
        *single("Resize", x, floats(), floats(), np.array([1, 2, 3, 20]), constant=[1, 2, 3], opset=11, mode=mode)
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_between_convolutions_follows_their_layout(mode):
    nodes = [node("Conv", "x w", "a"), node("Resize", "a _ s", "b", mode=mode), node("Conv", "b w", "y")]
    feeds = {"x": normal(1, 20, 9, 11)}
    constants = {"w": normal(20, 20, 1, 1), "s": floats(1, 1, 2, 3)}
    assert_matches_ort(model(nodes, free_shapes(feeds), "y", constants), feeds)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, np.bool_, object])
def test_nearest_copies_any_type(dtype):
    x = np.array([["a", "b"], ["c", "d"]], object) if dtype is object else np.array([[0, 1], [2, 3]]).astype(dtype)
    assert_close(run_op("Resize", x, None, floats(2, 3)), x.repeat(2, 0).repeat(3, 1), 0)


def test_interpolated_integers_are_rounded_and_saturate():
    x = np.array([0, 0, 255, 255], np.uint8)
    exact = run_op("Resize", x.astype(np.float64), None, floats(3), mode="cubic")
    assert exact.min() < -1
    assert_close(run_op("Resize", x, None, floats(3), mode="cubic"), exact.round().clip(0, 255).astype(np.uint8))


def test_an_empty_batch_stays_empty():
    assert run_op("Resize", normal(0, 3, 4), None, floats(1, 1, 2), mode="linear").shape == (0, 3, 8)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((normal(2, 2), None, floats(1, 0)), "scale 0"),
        ((normal(2, 2), None, floats(1, np.nan)), "scale nan"),
        ((normal(2, 2), None, floats(1, 1, 1)), "has 3 values"),
        ((normal(2, 2), None, None, np.array([2, -1])), "-1"),
        ((normal(2, 2), None, floats(1, 1), np.array([2, 2])), "both"),
        ((normal(2, 0), None, None, np.array([2, 2])), "cannot resize"),
    ],
)
def test_bad_scales_and_sizes_are_errors(inputs, message):
    with pytest.raises(whimbrel.InvalidArgument, match=message):
        run_op("Resize", *inputs)
