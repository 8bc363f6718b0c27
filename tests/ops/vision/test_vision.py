import numpy as np
import pytest

import whimbrel
from graphs import assert_close, assert_matches_ort, normal, run_op, run_ort, single

IMAGES = normal(2, 3, 17, 13)
REGIONS = np.array([[1, 2, 20, 30], [-6, -4, 9, 50], [5, 5, 5.5, 5.2], [11, 9, 3, 2]], np.float32)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("most", "overlap", "score"), [(1000, 0.3, -9), (4, 0.5, 0.5), (0, 0.5, 0), (9, 0.1, 99)])
def test_suppression_matches_onnx_runtime(centred, most, overlap, score):
    inputs = np.abs(normal(2, 300, 4)), normal(2, 3, 300).round(1), [most], np.float32([overlap]), np.float32([score])
    assert_matches_ort(*single("NonMaxSuppression", *inputs, center_point_box=centred))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align_matches_onnx_runtime(mode, opset, samples):
    attributes = {"output_height": 3, "output_width": 4, "spatial_scale": 0.5, "sampling_ratio": samples}
    assert_matches_ort(
        *single("RoiAlign", normal(2, 11, 17, 13), REGIONS, [1, 0, 1, 0], opset=opset, mode=mode, **attributes)
    )


def test_max_roi_pool_matches_onnx_runtime():
    regions = np.column_stack([np.float32([1, 0, 1, 0]), REGIONS])
    assert_matches_ort(*single("MaxRoiPool", IMAGES, regions, pooled_shape=[3, 2], spatial_scale=0.5))


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample_matches_onnx_runtime(mode, padding, align):
    grid = normal(2, 9, 15, 2) * 2
    assert_matches_ort(
        *single("GridSample", normal(2, 12, 17, 13), grid, mode=mode, padding_mode=padding, align_corners=align)
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_stays_in_the_image_for_any_coordinate(padding):
    grid = np.float32([[[[np.nan, 0], [np.inf, -np.inf], [1e30, 0]]]])
    y = run_op("GridSample", np.ones((1, 1, 1, 3), np.float32), grid, padding_mode=padding, align_corners=1)
    assert y.tolist() == [[[[float(padding != "zeros")] * 3]]]


def test_an_identity_grid_gives_the_image_back():
    grid = run_op("AffineGrid", np.tile(np.eye(2, 3, dtype=np.float32), (2, 1, 1)), IMAGES.shape)
    assert_close(run_op("GridSample", IMAGES, grid), IMAGES)


def test_deformable_convolution_by_whole_pixels_is_a_convolution():
    attributes = {"group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}
    x, w, b = normal(2, 8, 17, 13), normal(6, 4, 3, 2), normal(6)
    x[:, :, 0] = 0
    (y,) = run_ort(*single("Conv", np.roll(x, -1, 2), w, b, **{**attributes, "pads": [0, 2, 1, 1]}))
    offsets = np.zeros((2, 4 * 6, 2, *y.shape[2:]), np.float32)
    offsets[:, :, 0] = 2
    actual = run_op("DeformConv", x, w, offsets.reshape(2, -1, *y.shape[2:]), b, offset_group=4, **attributes)
    assert_close(actual, y)


def test_col2im_sums_overlapping_blocks():
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    assert_matches_ort(*single("Col2Im", normal(2, 18, 28), [7, 8], [3, 2], **attributes))


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_match_onnx_runtime(op, reduction):
    targets = np.arange(2 * 17 * 13).reshape(2, 17, 13) % 3
    assert_matches_ort(*single(op, IMAGES, targets, np.float32([1, 2, 3]), reduction=reduction, ignore_index=1))


def test_no_regions_and_no_boxes_give_empty_results():
    assert run_op("RoiAlign", IMAGES, REGIONS[:0], np.zeros(0, np.int64)).shape == (0, 3, 1, 1)
    assert run_op("NonMaxSuppression", normal(1, 0, 4), normal(1, 2, 0), [5]).shape == (0, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("RoiAlign", (IMAGES, REGIONS, [0, 0, 2, 0]), {}, "image 2"),
        ("RoiAlign", (IMAGES, REGIONS * np.nan, [0, 0, 0, 0]), {}, "out of range"),
        ("MaxRoiPool", (IMAGES, np.float32([[-1, 0, 0, 1, 1]])), {"pooled_shape": [1, 1]}, "image -1"),
        ("NonMaxSuppression", (normal(1, 3, 4), normal(1, 1, 2)), {}, "do not go with"),
        ("NonMaxSuppression", (normal(1, 3, 4), normal(1, 1, 3), [1], np.float32([2])), {}, "iou_threshold"),
        ("GridSample", (IMAGES, normal(2, 1, 1, 3)), {}, "grid's last size"),
        ("AffineGrid", (normal(1, 2, 3), [1, 1, 2, 2, 2]), {}, "theta"),
        ("MaxUnpool", (normal(1, 1, 2), [[[0, 3]]]), {"kernel_shape": [2]}, "index 3"),
        ("Col2Im", (normal(1, 4, 5), [3, 3], [2, 2]), {}, "not the blocks"),
        ("DeformConv", (IMAGES, normal(1, 3, 1, 1), normal(2, 3, 17, 13)), {}, "offsets"),
        ("CenterCropPad", (IMAGES, [1, 2]), {}, "has 2 values"),
        ("NegativeLogLikelihoodLoss", (normal(2, 3), [0, 3]), {}, "index 3"),
    ],
)
def test_bad_indices_and_sizes_are_errors(op, inputs, attributes, message):
    with pytest.raises(whimbrel.InvalidArgument, match=message):
        run_op(op, *inputs, **attributes)


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_of_many_boxes_in_regions_of_their_own_matches(centred):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 100, (3000, 2)) + 110 * random.integers(0, 10, (3000, 1))
    sizes = random.uniform(5, 40, (3000, 2))
    boxes = np.concatenate([corners, sizes if centred else corners + sizes], 1).astype(np.float32)[None]
    scores = random.random((1, 2, 3000), np.float32)
    assert_matches_ort(*single("NonMaxSuppression", boxes, scores, [3000], np.float32([0.3]), center_point_box=centred))
