"""A dense proposer on a pyramid, against the same proposer at one input size per level."""

from copy import replace

import numpy as np
import pytest

import cascado
from cascado.model import Backbone, ScalePyramid, Size
from network_models import make_layer, make_network_model

PYRAMID = ScalePyramid(Size(6, 6), scale_step=4)


def make_model(**settings):
    """Return a model without a head. Each box is smaller than its cell, so none are merged."""
    model = make_network_model()
    [layer] = model.dense_proposer.layers
    layer = replace(layer, scales=(0.004, 0, 0, 0, 0), biases=(0, -1, -1, -1, -1))
    proposer = replace(model.dense_proposer, layers=(layer,), **{"input_size": None, **settings})
    grouping = replace(model.grouping, min_iou=1.0, max_share_inside=1.0)
    return replace(
        model, label="nut", classes=(), heads=(), dense_proposer=proposer, grouping=grouping
    )


def detect_rows(model, image, **options):
    detections = model.to_detector().detect(image, **options)
    return np.c_[detections.xyxy, detections.scores]


def sort_rows(rows):
    return rows[np.lexsort(rows[:, :4].round(2).T)]


@pytest.fixture
def image():
    return (
        np.random.default_rng(0)
        .integers(256, size=(32, 32, 3), dtype=np.uint8)
        .repeat(4, 0)
        .repeat(4, 1)
    )


def test_pyramid_equals_fixed_size_proposer_on_each_level(image):
    actual = detect_rows(make_model(pyramid=PYRAMID), image, min_size=6, max_size=30)

    levels = [detect_rows(make_model(input_size=size), image, min_size=4) for size in (128, 32)]

    # Each run keeps its 100 best cells.
    rows = np.vstack(levels)
    expected = rows[np.argsort(-rows[:, 4], kind="stable")[:100]]
    assert len(np.unique((actual[:, 3] - actual[:, 1]).round())) == 2
    np.testing.assert_allclose(np.sort(actual[:, 4]), np.sort(expected[:, 4]), rtol=1e-6)
    assert all(np.isclose(rows, row, atol=1e-3).all(axis=1).any() for row in actual)


@pytest.mark.parametrize(("axis", "scale"), [(0, 1), (1, 1), (0, 2)])
def test_tiles_give_each_cell_once(image, axis, scale):
    # So few cells reach this score that no limit on the proposals applies.
    model, length = make_model(pyramid=PYRAMID, min_score=0.7), 128 * scale

    def detect_inner_periods(count):
        strip = np.tile(image[:32], (1, count, 1)).repeat(scale, 0).repeat(scale, 1)
        rows = detect_rows(model, strip.swapaxes(0, axis), min_size=6 * scale, max_size=7 * scale)
        return rows[(rows[:, axis] >= length) & (rows[:, axis] < (count - 1) * length)]

    actual = detect_inner_periods(20)

    period, step = detect_inner_periods(3), length * np.isin(range(5), [axis, axis + 2])
    expected = np.vstack([period + index * step for index in range(18)])
    assert len(period) > 0
    np.testing.assert_allclose(sort_rows(actual), sort_rows(expected), atol=1e-3)


def test_region_selects_centers_on_each_level(image):
    model, image = make_model(pyramid=PYRAMID, min_score=0.7), np.tile(image, (2, 3, 1))

    actual = detect_rows(model, image, region=[[200, 97, 384, 256], [0, 0, 65, 65]])

    rows = detect_rows(model, image)
    x, y = (rows[:, :2] + rows[:, 2:4]).T / 2
    expected = rows[((x >= 200) & (y >= 97)) | ((x < 65) & (y < 65))]
    assert 0 < len(expected) < len(rows) < 384  # The limit on the proposals.
    np.testing.assert_allclose(sort_rows(actual), sort_rows(expected), atol=1e-3)


def test_min_size_scales_the_levels(image):
    model = make_model(pyramid=PYRAMID)

    actual = detect_rows(model, image.repeat(2, 0).repeat(2, 1), min_size=12)

    expected = detect_rows(model, image) * [2, 2, 2, 2, 1]
    np.testing.assert_allclose(sort_rows(actual), sort_rows(expected), atol=1e-3)
    assert (model.to_detector().window, model.to_detector().min_size) == ((6, 6), 6)


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (3, 3000), (3000, 3)])
def test_pyramid_finds_nothing_when_no_object_fits(shape):
    assert not len(detect_rows(make_model(pyramid=PYRAMID), np.zeros((*shape, 3), np.uint8)))


def test_pyramid_rejects_min_size_that_exceeds_pixel_limit(image):
    with pytest.raises(ValueError, match="raise min_size"):
        detect_rows(make_model(pyramid=PYRAMID), image, min_size=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either input_size or pyramid"),
        ({"pyramid": PYRAMID, "input_size": 64}, "either input_size or pyramid"),
        ({"pyramid": replace(PYRAMID, scale_step=1)}, "scale_step 1;"),
        ({"pyramid": replace(PYRAMID, object_size=Size(0, 6))}, "object is 0x6"),
    ],
)
def test_model_rejects_invalid_scales(settings, message):
    with pytest.raises(cascado.ModelError, match=message):
        make_model(**settings).to_detector()


def test_model_rejects_head_without_crop_on_pyramid():
    model = make_network_model()
    proposer = replace(model.dense_proposer, input_size=None, pyramid=PYRAMID)
    with pytest.raises(cascado.ModelError, match="needs a crop_size"):
        replace(model, dense_proposer=proposer).to_detector()


def test_crop_head_ignores_maps_that_it_does_not_sample(image):
    model, rng = make_network_model(), np.random.default_rng(0)
    head = replace(model.heads[0], crop_size=32)
    first, second, third = model.backbone.layers
    layers = first, make_layer(rng, 1, 16, 16), second, replace(third, input=3)
    branched = replace(
        model,
        backbone=Backbone("", layers, (4, 2)),
        dense_proposer=replace(model.dense_proposer, map_count=1),
        heads=(replace(head, grid_sizes=(2, 0)),),
    )

    actual = detect_rows(branched, image, threshold=0)

    expected = detect_rows(replace(model, heads=(head,)), image, threshold=0)
    assert len(expected) > 0
    np.testing.assert_array_equal(actual, expected)
