"""The Caltech protocol, against a scalar reference implementation."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import cascado
import synthetic
from cascado import Evaluation, Photo
from cascado.metrics import SUBSETS, Subset, detect_photos, evaluate_subsets

INF = math.inf
# Minimum and maximum height, minimum and maximum visibility, and the sign of the aspect test.
SUBSET_RULES = {
    "reasonable": (50, INF, 0.65, INF, 0),
    "all": (20, INF, 0.2, INF, 0),
    "large": (100, INF, INF, INF, 0),
    "near": (80, INF, INF, INF, 0),
    "medium": (30, 80, INF, INF, 0),
    "far": (20, 30, INF, INF, 0),
    "no-occlusion": (50, INF, INF, INF, 0),
    "partial-occlusion": (50, INF, 0.65, 1, 0),
    "heavy-occlusion": (50, INF, 0.2, 0.65, 0),
    "typical": (50, INF, INF, INF, -1),
    "atypical": (50, INF, INF, INF, 1),
    "everyone": (0, INF, 0, INF, 0),
}
# At and next to every limit, for people and for detections.
HEIGHTS = [15, 16, 19, 20, 23, 24, 29, 30, 37, 38, 39, 40, 49, 50, 63, 64, 79, 80, 99, 100, 160]


class Annotation(NamedTuple):
    xywh: tuple
    visibility: float | None
    """None for a crowd."""
    is_ignored: bool


def make_random_image(rng):
    """Return clustered annotations, and detections as (xywh, score) with many tied scores."""
    labels, detections = [], []
    x, y = rng.choice([0, 300, 570]), rng.choice([0, 200, 370])
    for _ in range(rng.integers(7)):
        height = int(rng.choice(HEIGHTS))
        width = round(height * rng.uniform(0.2, 0.7))
        box = (x + int(rng.integers(40)), y + int(rng.integers(12)), width, height)
        visibility = rng.choice([INF] * 6 + [0.1, 0.2, 0.5, 0.65, 0.9, 1, None, None])
        labels.append(Annotation(box, visibility, visibility is None or rng.random() < 0.3))
        for _ in range(rng.integers(3)):
            detected_height = int(height if rng.random() < 0.7 else rng.choice(HEIGHTS))
            shifted = box[0] + rng.normal(0, height / 12), box[1] + int(rng.integers(-3, 4))
            detections.append(((*shifted, width, detected_height), int(rng.integers(30))))
    return labels, detections


def to_result(labels, detections):
    """Convert `labels` and `detections` to the input of `evaluate_subsets`."""

    def to_xyxy(rows):
        return np.array([(x, y, x + w, y + h) for (x, y, w, h), *_ in rows])

    objects = [label for label in labels if not label.is_ignored]
    ignored = [label for label in labels if label.is_ignored]
    photo = Photo(
        "unused",
        to_xyxy(objects),
        to_xyxy(ignored),
        object_visibility=[label.visibility for label in objects],
        ignored_visibility=[label.visibility or np.nan for label in ignored],
    )
    return photo, to_xyxy(detections), [score for _, score in detections]


def compute_intersection(a, b):
    """Return the area that the xywh boxes `a` and `b` share."""
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    return max(width, 0) * max(height, 0)


def standardize_width(box):
    """Return the xywh `box` with the same center and a width of 0.41 of its height."""
    x, y, w, h = box
    return x + (w - 0.41 * h) / 2, y, 0.41 * h, h


def is_in_subset(label, rule, has_bounds):
    """Test `label` against `rule` and, with `has_bounds`, the frame bounds of Caltech-USA."""
    min_height, max_height, min_visibility, max_visibility, sign = rule
    x, y, w, h = label.xywh
    return (
        label.visibility is not None
        and min_height <= h < max_height
        and min_visibility <= label.visibility <= max_visibility
        and (sign == 0 or sign * (abs(w / h - 0.41) - 0.1) > 0)
        and (not has_bounds or (min(x, y) + 1 >= 5 and x + 1 + w <= 635 and y + 1 + h <= 475))
    )


def evaluate_reference(images, rule, has_bounds):
    """Return the number of people, and the curve's points as (FPPI, miss rate)."""
    person_count, outcomes = 0, []
    for labels, detections in images:
        unmatched = [
            standardize_width(label.xywh)
            for label in labels
            if is_in_subset(label, rule, has_bounds)
        ]
        regions = [label.xywh for label in labels if not is_in_subset(label, rule, has_bounds)]
        person_count += len(unmatched)
        for box, score in sorted(detections, key=lambda detection: -detection[1]):
            if not rule[0] / 1.25 <= box[3] < rule[1] * 1.25:
                continue
            box = standardize_width(box)
            area, best, best_iou = box[2] * box[3], None, 0.5
            for person in unmatched:
                intersection = compute_intersection(box, person)
                iou = intersection / (area + person[2] * person[3] - intersection)
                if iou >= best_iou:
                    best, best_iou = person, iou
            if best is not None:
                unmatched.remove(best)
                outcomes.append((score, True))
            elif all(compute_intersection(box, region) / area < 0.5 for region in regions):
                outcomes.append((score, False))
    true_count, false_count, points = 0, 0, []
    for _, is_hit in sorted(outcomes, key=lambda outcome: -outcome[0]):
        true_count, false_count = true_count + is_hit, false_count + (not is_hit)
        points.append((false_count / len(images), 1 - true_count / person_count))
    return person_count, points


def get_miss_rate(points, max_fppi):
    """Return the miss rate of the last of `points` within `max_fppi`."""
    return [1, *(miss for fppi, miss in points if fppi <= max_fppi)][-1]


def integrate_miss_rate(points, max_fppi):
    """Return the area under `points` from 0 to `max_fppi`, by the trapezoidal rule."""
    inside = [(0, 1), *(point for point in points if point[0] <= max_fppi)]
    fppi, miss = zip(*inside, (max_fppi, inside[-1][1]), strict=True)
    return np.trapezoid(miss, fppi)


@pytest.mark.parametrize("protocol", ["caltech", "caltech-usa"])
@pytest.mark.parametrize(("seed", "image_count"), [(0, 100), (1, 100), (2, 137)])
def test_evaluate_subsets_matches_reference(seed, image_count, protocol):
    rng = np.random.default_rng(seed)
    images = [make_random_image(rng) for _ in range(image_count)]
    evaluations = evaluate_subsets((to_result(*image) for image in images), protocol=protocol)
    assert list(evaluations) == list(SUBSET_RULES) == list(SUBSETS)
    for name, evaluation in evaluations.items():
        person_count, points = evaluate_reference(
            images, SUBSET_RULES[name], protocol == "caltech-usa"
        )
        assert (evaluation.objects, evaluation.images) == (person_count, image_count)
        assert list(zip(*evaluation.miss_rate_curve(), strict=True)) == [(0, 1), *points]
        samples = [get_miss_rate(points, 10 ** (-2 + k / 4)) for k in range(9)]
        assert evaluation.log_average_miss_rate == pytest.approx(np.exp(np.log(samples).mean()))
        for max_fppi in (0.1, 1, 7.5):
            expected = integrate_miss_rate(points, max_fppi) / max_fppi
            assert evaluation.mean_miss_rate(max_fppi) == pytest.approx(expected)


def test_miss_rates_match_worked_example():
    # Four people in ten images: `is_hit` holds three true and four false positives.
    is_hit = np.array([1, 0, 1, 0, 0, 0, 1], dtype=bool)
    evaluation = Evaluation(-np.arange(7.0), is_hit, objects=4, images=10)
    assert evaluation.log_average_miss_rate == pytest.approx(
        (0.75**4 * 0.5**3 * 0.25**2) ** (1 / 9)
    )
    assert evaluation.mean_miss_rate(0.1) == pytest.approx(0.75)
    assert evaluation.mean_miss_rate(1) == pytest.approx(0.1 * 0.75 + 0.3 * 0.5 + 0.6 * 0.25)
    with pytest.raises(ValueError, match="max_fppi is 0"):
        evaluation.mean_miss_rate(0)


PERSON = [100, 100, 141, 200]


@pytest.mark.parametrize(("detections", "expected"), [([], 1), ([PERSON], 0)])
def test_miss_rates_are_extreme_when_none_or_all_are_detected(detections, expected):
    results = [(Photo("unused", PERSON), detections, [1] * len(detections))]
    evaluation = Evaluation.from_detections(results, protocol="caltech")
    assert evaluation.log_average_miss_rate == evaluation.mean_miss_rate(1) == expected


def test_evaluate_subsets_omits_empty_subsets():
    results = [(Photo("unused", [0, 0, 10, 25]), [], [])]
    assert list(evaluate_subsets(results)) == ["all", "far", "everyone"]


def test_from_detections_rejects_only_empty_subset():
    results = [(Photo("unused", [0, 0, 10, 25]), [], [])]
    assert Evaluation.from_detections(results, protocol="caltech", subset=Subset((25, 26))).objects
    with pytest.raises(ValueError, match="no labelled objects in this subset"):
        Evaluation.from_detections(results, protocol="caltech")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"protocol": "voc"}, "protocol is 'voc'"),
        ({"subset": "far"}, "subsets need the protocol"),
        ({"protocol": "caltech", "subset": "tall"}, "subset is 'tall'"),
        ({"protocol": "caltech", "subset": "far"}, "no people in the subset 'far'.*'reasonable'"),
    ],
)
def test_evaluate_rejects_invalid_subset_before_scan(settings, message):
    data = cascado.Dataset([Photo("absent.png", PERSON)])
    with pytest.raises(ValueError, match=message):
        cascado.evaluate(cascado.load("face"), data, **settings)


@pytest.mark.parametrize(
    ("detections", "scores", "message"),
    [
        ([PERSON, PERSON], [1], "there are 1 scores"),
        ([PERSON], [np.nan], "the detections hold NaN"),
        ([[100, 100, 41, 100]], [1], "the detection .* is not left, top, right and bottom"),
    ],
)
def test_from_detections_rejects_invalid_detections(detections, scores, message):
    with pytest.raises(ValueError, match=f"a.png: {message}"):
        Evaluation.from_detections([(Photo("a.png", PERSON), detections, scores)])


def test_evaluate_subsets_matches_evaluate(detector):
    data = synthetic.make_dataset(seed=3, image_count=8)
    evaluations = evaluate_subsets(detect_photos(detector, data, min_size=30))
    assert evaluations["everyone"].objects == 16 > evaluations["reasonable"].objects
    for name, subset in [("reasonable", None), ("medium", "Medium")]:
        actual = cascado.evaluate(detector, data, protocol="caltech", subset=subset, min_size=30)
        assert actual.summary(0.5).items() >= evaluations[name].summary(0.5).items()
        assert actual.is_hit.any()


def test_evaluate_subsets_counts_people_of_public_data_sets(data_directory):
    def count_people(name, protocol):
        results = [(photo, [], []) for photo in cascado.read_dataset(data_directory / name).photos]
        evaluations = evaluate_subsets(results, protocol=protocol)
        return {name: evaluation.objects for name, evaluation in evaluations.items()}

    inria, caltech = (
        count_people("inria-person/test", "caltech"),
        count_people("caltech-usa-sample", "caltech-usa"),
    )
    assert inria["everyone"] == inria["reasonable"] == 589
    assert caltech["reasonable"] == caltech["no-occlusion"] + caltech["partial-occlusion"] == 44
    # One heavily occluded person touches the edge of the frame.
    assert caltech["heavy-occlusion"] == 4
    assert count_people("caltech-usa-sample", "caltech")["heavy-occlusion"] == 5
