"""Checks the network's gradients, optimizer, exported layers and backbone against references."""

from copy import replace
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file
from sklearn.linear_model import Ridge

from cascado import Photo, _core
from cascado.boxes import mirror_boxes
from cascado.model import (
    Backbone,
    Calibration,
    DenseProposer,
    Model,
    ObjectClass,
    RoiHead,
    encode_json,
)
from cascado.training.image_cache import ImageCache
from cascado.training.network import augmentation, backbone, dense, discriminant, head
from cascado.training.network.crop_head import CropPooler
from cascado.training.network.layers import quantize_layer
from cascado.training.network.perceptron import Hyperparams, Perceptron

CHANNEL_COUNTS = 32, 64, 32
EDGE_SIGNS = np.array([-1, -1, 1, 1])
POOLING = {"context": 1.5, "grid_sizes": (3, 2, 1), "prior_exponent": 0}
FEATURE_COUNT = 9 * 32 + 4 * 64 + 32 + 32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def estimate_gradient(compute_loss, values, step=1e-6):
    """Return the central differences of `compute_loss()`, which reads the array `values`."""
    gradient = np.zeros_like(values)
    for index, value in np.ndenumerate(values.copy()):
        for sign in (1, -1):
            values[index] = value + sign * step
            gradient[index] += sign * compute_loss() / (2 * step)
        values[index] = value
    return gradient


def compute_giou_loss(first, second):
    """Return 1 - GIoU for corresponding rows of two (n, 4) arrays."""
    lower, upper = np.minimum(first, second), np.maximum(first, second)
    intersection = (lower[:, 2:] - upper[:, :2]).clip(min=0).prod(axis=1)
    hull = (upper[:, 2:] - lower[:, :2]).prod(axis=1)
    union = sum((xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1) for xyxy in (first, second)) - intersection
    return 1 - intersection / union + (hull - union) / hull


def compute_cross_entropy(logits, targets):
    return np.logaddexp(0, logits) - targets * logits


def make_boxes(count, rng):
    """Return boxes near the origin, some of which do not contain it."""
    centers, radii = rng.normal(0, 0.8, (count, 2)), rng.uniform(0.2, 1.5, (count, 2))
    return np.hstack([centers - radii, centers + radii])


def compute_outputs(perceptron, features):
    values = (features - perceptron.input_mean) * perceptron.input_gain
    return perceptron.forward(values @ perceptron.parameters[0])[-1]


def fit_to_zero(perceptron, features, step_count, threads):
    """Return `perceptron` after `step_count` steps on the sum of its squared outputs."""
    rows = SimpleNamespace(features=features, compute_gradient=lambda outputs, _: 2 * outputs)
    params, rng = Hyperparams((), 1e-3, 0.1), np.random.default_rng(0)
    return perceptron.fit(rows, params, (0.1, 0.5), step_count, rng, threads)


def test_fit_gradient_matches_finite_differences(rng, monkeypatch):
    monkeypatch.setattr("cascado.training.network.perceptron._MIN_BLOCK_WEIGHT_COUNT", 16)
    features = rng.integers(-300, 300, (9, 11), np.int16)
    perceptron = Perceptron.from_features(features, (7, 5), (0, 1, -1), rng)

    fitted = fit_to_zero(perceptron, features, step_count=1, threads=2)

    perceptron.parameters = [each.astype(float) for each in perceptron.parameters]
    for (mean, _), values in zip(fitted.moments, perceptron.parameters, strict=True):
        expected = estimate_gradient(
            lambda: (compute_outputs(perceptron, features) ** 2).sum(), values
        )
        # After one step, the running mean is a tenth of the gradient.
        np.testing.assert_allclose(10 * mean, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_fit_ignores_thread_count(rng, threads):
    features = rng.integers(-300, 300, (200, 3101), np.int16)
    perceptron = Perceptron.from_features(features, (96,), (0, 1, -1), rng)

    actual, expected = (fit_to_zero(perceptron, features, 5, count) for count in (threads, 1))

    np.testing.assert_equal(vars(actual), vars(expected))
    assert (actual.parameters[0] != perceptron.parameters[0]).any(axis=1).all()


def test_cell_gradient_matches_finite_differences(rng):
    scores = rng.random(40) * (rng.random(40) < 0.7)
    rows = dense.CellRows(None, scores, make_boxes(40, rng), rng.uniform(1, 9, 40))
    batch, outputs = rng.permutation(40)[:30], rng.normal(0, 0.7, (30, 5))

    def compute_loss():
        box_loss = compute_giou_loss(EDGE_SIGNS * np.exp(outputs[:, 1:]), rows.expected_xyxy[batch])
        score_loss = compute_cross_entropy(outputs[:, 0], scores[batch])
        return rows.weights[batch] @ score_loss + 5 * scores[batch] @ box_loss

    expected = estimate_gradient(compute_loss, outputs)
    np.testing.assert_allclose(rows.compute_gradient(outputs, batch), expected, atol=1e-5)


def test_box_gradient_matches_finite_differences(rng):
    rows = head.BoxRows(None, rng.random(40), make_boxes(40, rng), rng.integers(3, size=40))
    batch, outputs = rng.permutation(40)[:30], rng.normal(size=(30, 8))

    def compute_loss():
        ious, logits = rows.ious[batch], outputs[:, 5:]
        centers, radii = 0.1 * outputs[:, :2], np.exp(0.2 * outputs[:, 2:4]) / 2
        xyxy = np.hstack([centers - radii, centers + radii])
        box_loss = compute_giou_loss(xyxy, rows.expected_xyxy[batch])
        class_loss = np.logaddexp.reduce(logits, axis=1) - logits[range(30), rows.class_ids[batch]]
        quality_loss = compute_cross_entropy(outputs[:, 4], np.interp(ious, [0.3, 0.8], [0, 1]))
        return quality_loss.sum() + (ious >= 0.35) @ (4 * box_loss + class_loss)

    expected = estimate_gradient(compute_loss, outputs)
    np.testing.assert_allclose(rows.compute_gradient(outputs, batch), expected, atol=1e-5)


def test_apply_adam_step_matches_numpy(rng):
    actual, moments = rng.standard_normal(37, np.float32), np.zeros(74, np.float32)
    expected, mean, square, learning_rate = actual.astype(float), 0, 0, 0.01
    for step in range(1, 21):
        gradient = rng.standard_normal(37, np.float32)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        update = mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
        expected -= learning_rate * (update + 0.1 * expected)

        step_size = learning_rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        _core.apply_adam_step(
            actual, moments, gradient, (0.9, 0.99), step_size, learning_rate * 0.1
        )

    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.fixture
def random_backbone(rng):
    """Return five random convolutions, with feature maps of strides 8, 16 and 32."""
    counts, layers = (4, 8, 8, *CHANNEL_COUNTS), []
    for index in range(5):
        weights = rng.normal(
            0, (9 * counts[index]) ** -0.5, (counts[index + 1], 3, 3, counts[index])
        )
        layers.append(quantize_layer(weights, np.zeros(len(weights)), index, stride=2))
    return Backbone("", tuple(layers), (3, 4, 5))


def test_dense_layers_match_perceptrons(random_backbone, rng):
    extractor = _core.FeatureExtractor(encode_json(random_backbone))
    maps = extractor.compute_maps(rng.integers(256, size=(3, 75, 100), dtype=np.uint8))
    arrays, perceptrons, outputs, centers, strides = maps.to_arrays(), [], [], [], []
    for level, stride in enumerate(dense.STRIDES):
        y, x = np.indices(arrays[level].shape[:2]).reshape(2, -1)
        features = dense.gather_cell_features(arrays[level:], x, y)
        perceptrons.append(Perceptron.from_features(features, (24, 17), dense.OUTPUT_BIASES, rng))
        perceptrons[-1].parameters[-2] *= 10
        outputs.append(compute_outputs(perceptrons[-1], features))
        centers.append(np.c_[x, y, x, y] + 0.5)
        strides.append(np.full((len(x), 1), stride))
    proposer = DenseProposer(
        *dense.encode_dense_layers(perceptrons, CHANNEL_COUNTS), 0.0, input_size=96
    )

    cells, _ = _core.DenseProposer(extractor, encode_json(proposer)).predict(maps)

    distances = EDGE_SIGNS * (cells[:, :4] / np.vstack(strides) - np.vstack(centers))
    actual = np.log(np.c_[cells[:, 4] / (1 - cells[:, 4]), distances])
    np.testing.assert_allclose(actual, np.vstack(outputs), atol=0.06)


def make_model(backbone, roi_head, class_count):
    """Return a model that proposes a box of 32 pixels at each cell of its coarsest feature map."""
    biases = np.r_[5, np.log([0.5] * 4)]
    layer = quantize_layer(np.zeros((5, 1, 1, CHANNEL_COUNTS[2])), biases, 2)
    return Model(
        scales_per_octave=1,
        classes=tuple(ObjectClass(str(index), Calibration(), 0) for index in range(class_count)),
        backbone=backbone,
        dense_proposer=DenseProposer((layer,), (3,), 0.5, input_size=32),
        heads=(roi_head,),
    )


def run_detection(model, rgb):
    """Return the core's boxes, calibrated scores, raw scores and class indices for `rgb`."""
    return model.to_detector()._model.detect(rgb, "rgb", None, None, None, 1)


def make_head(features, class_count, rng, **settings):
    """Return a random perceptron for rows like `features`, and the head that computes it."""
    perceptron = Perceptron.from_features(features, (24,), [0] * (5 + class_count), rng)
    perceptron.parameters[-2] *= 10
    layers = head.encode_head_layers(perceptron)
    return perceptron, RoiHead(layers=layers, **settings)


def test_head_matches_perceptron(random_backbone, rng):
    gray = rng.integers(256, size=(32, 32), dtype=np.uint8)
    extractor = _core.FeatureExtractor(encode_json(random_backbone))
    maps = extractor.compute_maps(np.stack([gray, *np.full((2, 32, 32), 128, np.uint8)]))
    pooler = _core.RegionPooler(extractor, encode_json(RoiHead(**POOLING)))
    features = pooler.pool_maps(maps, np.array([[0, 0, 32, 32]], np.float32))
    perceptron, roi_head = make_head(
        rng.integers(-99, 99, (50, FEATURE_COUNT), np.int16), 3, rng, **POOLING
    )
    [outputs] = compute_outputs(perceptron, features)

    model = make_model(random_backbone, roi_head, 3)
    xyxy, _, raw_scores, class_ids = run_detection(model, np.dstack([gray] * 3))

    center, radii = 16 + 3.2 * outputs[:2], 16 * np.exp(0.2 * outputs[2:4])
    np.testing.assert_allclose(xyxy, [np.r_[center - radii, center + radii]] * 3, atol=0.3)
    expected = np.exp(outputs[5:]) / np.exp(outputs[5:]).sum() / (1 + np.exp(-outputs[4]))
    actual = raw_scores ** (1 / model.grouping.margin_power)
    np.testing.assert_allclose(actual, expected[class_ids], rtol=0.03)


def test_map_count_equals_a_backbone_without_the_later_maps(random_backbone, rng):
    features = rng.integers(-99, 99, (50, 9 * 32 + 32), np.int16)
    _, roi_head = make_head(features, 3, rng, **POOLING | {"grid_sizes": (3,)})
    layer = quantize_layer(rng.normal(0, 0.1, (5, 1, 1, 32)), np.zeros(5), 0)
    proposer, rgb = (
        DenseProposer((layer,), (1,), 0.1, input_size=64),
        rng.integers(256, size=(64, 64, 3)),
    )
    short = replace(
        make_model(random_backbone.select_maps(1), roi_head, 3), dense_proposer=proposer
    )
    full = replace(short, backbone=random_backbone, dense_proposer=replace(proposer, map_count=1))

    actual, expected = (run_detection(model, rgb.astype(np.uint8)) for model in (full, short))

    assert len(expected[0]) > 0
    np.testing.assert_equal(actual, expected)
    for map_count in (0, 4):
        with pytest.raises(ValueError, match=f"map_count is {map_count}; expected 1 to 3"):
            replace(full, dense_proposer=replace(proposer, map_count=map_count)).to_detector()


def test_crop_head_matches_perceptron_and_earlier_head(random_backbone, rng):
    rgb = cv2.resize(rng.integers(256, size=(8, 8, 3), dtype=np.uint8), (32, 32))
    sample = rng.integers(-99, 99, (50, FEATURE_COUNT), np.int16)
    _, first_head = make_head(sample, 3, rng, **POOLING)
    settings = POOLING | {"crop_size": 64, "prior_exponent": 0.25}
    perceptron, second_head = make_head(sample, 3, rng, **settings)
    model = make_model(random_backbone, first_head, 3)
    power = model.grouping.margin_power
    [box, *_], _, first_scores, first_ids = run_detection(model, rgb)
    features = CropPooler(random_backbone, second_head).pool_crops(rgb, box[np.newaxis])
    [outputs] = compute_outputs(perceptron, features)

    heads = first_head, head.scale_box_offsets(second_head, 0.5)
    xyxy, _, raw_scores, class_ids = run_detection(replace(model, heads=heads), rgb)

    size = box[2:] - box[:2]
    center = (box[:2] + box[2:]) / 2 + 0.05 * outputs[:2] * size
    radii = size / 2 * np.exp(0.1 * outputs[2:4])
    np.testing.assert_allclose(xyxy, [np.r_[center - radii, center + radii]] * 3, atol=0.3)
    first = first_scores[np.argsort(first_ids)] ** (1 / power)
    weights = first**0.25 * np.exp(0.75 * outputs[5:])
    expected = weights / weights.sum() * first.sum() ** 0.25 / (1 + np.exp(-outputs[4])) ** 0.75
    np.testing.assert_allclose(raw_scores ** (1 / power), expected[class_ids], rtol=0.03)


def test_discriminant_changes_only_the_classes_of_a_head(random_backbone, rng):
    images = [cv2.resize(rng.integers(256, size=(4, 4, 3), dtype=np.uint8), (32, 32)) for _ in "ab"]
    # The model has a third class, without an object.
    photos = [Photo(it, [[0, 0, 32, 32]], class_ids=[index]) for index, it in enumerate(images)]
    sample = rng.integers(-99, 99, (50, FEATURE_COUNT), np.int16)
    _, old_head = make_head(sample, 3, rng, crop_size=64, **POOLING)

    cache = ImageCache(color=True, threads=1)
    new_head = discriminant.add_discriminant(old_head, random_backbone, photos, 200, cache, rng)

    for class_id, image in enumerate(images):
        old, new = (
            run_detection(make_model(random_backbone, it, 3), image) for it in (old_head, new_head)
        )
        np.testing.assert_allclose(new[0][0], old[0][0], atol=0.01)
        assert new[3].tolist() == [class_id]


@pytest.mark.parametrize("is_mirror_pair", [False, True])
def test_discriminant_omits_mirror_images_that_look_like_another_class(is_mirror_pair, rng):
    class_ids, is_flipped = np.arange(400) // 200, np.arange(400) % 2 == 1
    values = rng.normal(size=(400, 5))
    values[:, 0] += 3 * (class_ids ^ (is_flipped & is_mirror_pair))
    values[:, 1] += 2 * is_flipped

    weights, biases = discriminant.fit_with_mirror_images(values, class_ids, is_flipped, 2)

    # For two classes, ridge regression has the direction of regularized LDA.
    rows = ~(is_flipped & is_mirror_pair)
    expected = Ridge(alpha=0.5 * rows.sum()).fit(values[rows], class_ids[rows]).coef_
    actual = weights[:, 1] - weights[:, 0]
    np.testing.assert_allclose(actual / actual[0], expected / expected[0], atol=1e-5)
    np.testing.assert_allclose(np.diff(values[rows].mean(axis=0) @ weights + biases), 0, atol=1e-4)


def test_flipped_crop_equals_the_crop_of_the_mirror_image(random_backbone, rng):
    rgb = cv2.resize(rng.integers(256, size=(8, 12, 3), dtype=np.uint8), (96, 64))
    pooler = CropPooler(random_backbone, RoiHead(crop_size=64, **POOLING))
    xyxy = np.array([[20, 16, 60, 44]], np.float32)

    actual = pooler.pool_crops(rgb, xyxy, is_flipped=True)

    expected = pooler.pool_crops(rgb[:, ::-1], mirror_boxes(xyxy, 96))
    np.testing.assert_allclose(actual, expected, atol=4)
    assert np.abs(actual - pooler.pool_crops(rgb, xyxy)).max() > 40


@pytest.mark.parametrize("crop_size", [None, 32])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (3000, 2)])
def test_detect_returns_finite_boxes_for_extreme_shapes(random_backbone, rng, shape, crop_size):
    features = rng.integers(-99, 99, (50, FEATURE_COUNT), np.int16)
    _, roi_head = make_head(features, 2, rng, crop_size=crop_size, **POOLING)
    model = make_model(random_backbone, roi_head, 2)

    xyxy, *_ = run_detection(model, rng.integers(256, size=(*shape, 3), dtype=np.uint8))

    assert len(xyxy) > 0
    assert np.isfinite(xyxy).all()


def run_float_mobilenet(tensors, rgb):
    """Return ONNX Runtime's (height, width, channels) maps of strides 8, 16 and 32 for `rgb`."""
    helper, nodes, outputs = onnx.helper, [], []

    def add_node(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [str(len(nodes))], **attributes))
        return nodes[-1].output[0]

    def add_convolution(source, name, norm, stride, relu):
        output_count, depth, size, _ = tensors[f"{name}.weight"].shape
        settings = {
            "strides": [stride] * 2,
            "pads": [size // 2] * 4,
            "group": output_count if depth == 1 else 1,
        }
        output = add_node("Conv", source, f"{name}.weight", **settings)
        statistics = [f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var")]
        output = add_node("BatchNormalization", output, *statistics)
        return add_node("Relu", output) if relu else output

    output = add_convolution("image", "conv_stem", "bn1", 2, True)
    for stage, block_count in enumerate([2, 2, 6, 6]):
        for block in range(block_count):
            prefix, stride, source = f"blocks.{stage}.{block}", 1 if block else 2, output
            if stage < 2:
                output = add_convolution(output, f"{prefix}.conv", f"{prefix}.bn1", stride, True)
                continue
            for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):
                if f"{(name := f'{prefix}.{part}')}.conv.weight" in tensors:
                    settings = stride if part == "dw_mid" else 1, part in ("pw_exp", "dw_mid")
                    output = add_convolution(output, f"{name}.conv", f"{name}.bn", *settings)
            output = add_node("Add", output, source) if block else output
        outputs.append(output)

    image_info, *output_infos = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in ["image", *outputs[1:]]
    )
    names = {name for node in nodes for name in node.input} & tensors.keys()
    weights = [onnx.numpy_helper.from_array(tensors[name], name) for name in names]
    graph = helper.make_graph(nodes, "mobilenet", [image_info], output_infos, weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    image = ((rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return [
        each[0].transpose(1, 2, 0)
        for each in session.run(None, {"image": image.transpose(2, 0, 1)[None]})
    ]


def test_backbone_matches_onnx_runtime(rng, backbone_file):
    rgb = cv2.resize(rng.integers(256, size=(9, 12, 3), dtype=np.uint8), (150, 117))
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb).transpose(2, 0, 1)[[0, 2, 1]]

    extractor = _core.FeatureExtractor(encode_json(backbone.load_backbone(backbone_file)))
    maps = extractor.compute_maps(planes)

    # Most of the error comes from the 8-bit weights.
    expected_maps, max_errors = (
        run_float_mobilenet(load_file(backbone_file), rgb),
        (0.08, 0.25, 0.05),
    )
    for actual, expected, max_error in zip(
        maps.to_arrays(), expected_maps, max_errors, strict=True
    ):
        assert actual.shape == expected.shape
        error = np.linalg.norm(actual / _core.ACTIVATION_ONE - expected) / np.linalg.norm(expected)
        assert error < max_error


def test_load_backbone_rejects_wrong_checksum(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"other weights")

    with pytest.raises(ValueError, match="wrong checksum"):
        backbone.load_backbone(tmp_path)


def test_image_cache_slides_over_a_large_data_set(monkeypatch):
    monkeypatch.setattr(augmentation, "_CACHE_BYTES", 10 * 3 * 12**2)
    photos = [Photo(str(index), np.array([[0.0, 0, 5, 5]])) for index in range(100)]
    decoded = []
    cache = augmentation.ReducedImageCache(
        lambda photo: decoded.append(photo) or np.zeros((20, 20, 3), np.uint8), input_size=10
    )

    for fraction in np.linspace(0, 1, 9):
        for photo in 2 * cache.select_photos(photos, 40, fraction):
            cache.get_image(photo)
        assert len(cache._images) == 10

    assert len(decoded) == len(set(decoded)) == 40
