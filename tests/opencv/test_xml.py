"""Reading and writing OpenCV's cascade XML."""

import re

import cv2
import numpy as np
import pytest

import cascado
import synthetic
from cascado import opencv
from opencv_cascades import (
    make_cascade_xml,
    make_haar_feature,
    make_random_cascade_xml,
    run_detect_methods,
)

EDGE_FEATURE = make_haar_feature("0 0 8 8 -1.", "0 0 4 8 2.")
STUMP = ("0 -1 0 0.", "1. -1.")
IMAGE = synthetic.make_image(np.random.default_rng(0))[0][:100, :100]


def make_xml(tree=STUMP, feature=EDGE_FEATURE, width=8, feature_type="HAAR"):
    """Return a valid two-stage cascade, in which `tree` and `feature` have index 1."""
    return make_cascade_xml(
        width, 8, [("0.", [STUMP]), ("0.", [STUMP, tree])], [EDGE_FEATURE, feature], feature_type
    )


def make_lbp_xml(rect):
    """Return a cascade of one LBP feature, whose cell is `rect`: "x y width height"."""
    tree = ("0 -1 0" + " 0" * 8, "1. -1.")
    return make_cascade_xml(8, 8, [("0.", [tree])], [f"<rect>{rect}</rect>"], "LBP")


ENTITY_XML = (
    '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]><opencv_storage>&b;</opencv_storage>'
)
OVERFLOW_XML = make_cascade_xml(
    255, 255, [("0.", [STUMP] * 4000)], [make_haar_feature("0 0 255 255 1.")]
)
INVALID_CASES = [
    (make_xml(("0 -1 7 0.", "1. -1.")), "stage 1: tree 1 uses feature 7"),
    (make_xml(("0 -1 -1 0.", "1. -1.")), "stage 1: tree 1: a feature's number is -1"),
    (make_xml(("0 -5 0 0.", "1. -1.")), "stage 1: tree 1 leads to a node that it does not have"),
    (make_xml(("0 3 0 0.", "1. -1.")), "stage 1: tree 1: a child is split 3"),
    (make_xml(("0 1 0 0. 1 -1 0 0.", "1. 2. 3.")), "stage 1: tree 1 has a cycle"),
    (make_xml(("0 -1 0 0.", "1.")), "stage 1: tree 1 has 1 splits and 1 leaves"),
    (make_xml(("0 -1 0", "1. -1.")), "stage 1: tree 1: <internalNodes> holds 3 numbers"),
    (make_xml(("", "")), "stage 1: tree 1 has 0 splits"),
    (make_xml(("0 -1 0 .Nan", "1. -1.")), 'stage 1: tree 1: .* ".Nan", which is not a number'),
    (make_xml(("0 -1 0 0.", "1e300 -1.")), "stage 1: tree 1 has a threshold or a leaf of inf"),
    (make_xml(feature=make_haar_feature("4 0 8 8 1.")), "feature 1 does not fit the 8x8 window"),
    (make_xml(feature=make_haar_feature("0 0 0 8 1.")), "feature 1 does not fit"),
    (make_xml(feature=make_haar_feature("1 0 2 2 1.", tilted=1)), "feature 1 does not fit"),
    (make_xml(feature=make_haar_feature("-1 0 2 2 1.")), "feature 1: rectangle 0: x is -1"),
    (make_xml(feature=make_haar_feature(*["0 0 2 2 1."] * 4)), "feature 1: there are 4 rectangles"),
    (make_xml(feature=""), "feature 1: <rects> is missing"),
    (make_lbp_xml("0 0 3 2"), "feature 0 does not fit"),
    (make_xml(width=2_000_000_000), "the window is 2000000000x8"),
    (make_xml(feature_type="HOG"), "featureType is HOG"),
    (make_cascade_xml(8, 8, [], [EDGE_FEATURE]), "there are no stages"),
    (make_cascade_xml(8, 8, [("0.", [])], [EDGE_FEATURE]), "stage 0: there are no trees"),
    (make_xml()[:400], "damaged XML in line"),
    (OVERFLOW_XML, "its splits have a total area"),
    (ENTITY_XML, "no entities"),
    ("<a>" * 100_000, "nests over 32 deep"),
    ("<!DOCTYPE html><html></html>", "web page"),
    ("<annotation><object/></annotation>", "not an OpenCV cascade"),
    ("", "not an OpenCV cascade"),
]


@pytest.mark.parametrize(("text", "message"), INVALID_CASES, ids=range(len(INVALID_CASES)))
@pytest.mark.parametrize("load", [cascado.load, opencv.CascadeClassifier])
def test_load_reports_location_when_xml_is_invalid(load, text, message, tmp_path):
    (path := tmp_path / "bad.xml").write_text(text)
    with pytest.raises(cascado.ModelError, match=r"bad\.xml: .*" + message):
        load(path)


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"<cascade>", b"<!------ Andr\xe9 & co -->\n<cascade>"),
        lambda text: text.replace(b"0 -1 0", b"0\n\t-1<!-- a -->\n0"),
        lambda text: text.replace(b"cascade>", b"my_object>"),
        lambda text: text.replace(b"<stages>", b"<stageNum>99999999999</stageNum><stages>"),
        lambda text: text.replace(b"<stages>", b"<by>A &amp; B</by><stages>"),
        lambda text: text.replace(b"</rects>", b"<_>0 0 0 0 0.</_></rects>"),
        # OpenCV ignores the leaf indices of a cascade of stumps.
        lambda text: text.replace(b"0 -1 0", b"-1 0 0"),
    ],
)
def test_classifier_accepts_xml_variants(transform, tmp_path):
    (clean_path := tmp_path / "clean.xml").write_text(make_xml())
    (variant_path := tmp_path / "VARIANT.XML").write_bytes(transform(make_xml().encode()))
    expected = run_detect_methods(cv2.CascadeClassifier(str(clean_path)), IMAGE)
    assert expected[0]
    assert run_detect_methods(opencv.CascadeClassifier(variant_path), IMAGE) == expected


@pytest.mark.parametrize(
    ("feature_type", "old_layout"), [("HAAR", False), ("HAAR", True), ("LBP", False)]
)
def test_to_xml_round_trips(feature_type, old_layout, tmp_path):
    original_path, saved_path = tmp_path / "original.xml", tmp_path / "saved.xml"
    original_path.write_text(make_random_cascade_xml(np.random.default_rng(2), feature_type))
    cascado.load(original_path).save(tmp_path / "model.json")
    saved_path.write_text(cascado.load(tmp_path / "model.json")._model.to_xml(old_layout))
    expected = run_detect_methods(cv2.CascadeClassifier(str(original_path)), IMAGE, 1.5, 0)
    assert expected[0]
    for reader in (cv2.CascadeClassifier, opencv.CascadeClassifier):
        assert run_detect_methods(reader(str(saved_path)), IMAGE, 1.5, 0) == expected


@pytest.mark.parametrize("feature_type", ["HAAR", "LBP"])
def test_classifier_rejects_or_runs_mutated_xml(feature_type, tmp_path):
    rng, loaded_count = np.random.default_rng(0), 0
    tokens = re.split(r"(-?\d[\d.e+-]*)", make_random_cascade_xml(rng, feature_type))
    for _ in range(300):
        mutated_tokens = list(tokens)
        for index in rng.integers(len(tokens), size=2):
            mutated_tokens[index] = rng.choice(
                ["0", "1", "-1", "2", "255", "256", "1e38", "-3e9", ""]
            )
        (path := tmp_path / "mutated.xml").write_text("".join(mutated_tokens))
        try:
            classifier = opencv.CascadeClassifier(path)
        except cascado.ModelError:
            continue
        assert (classifier.detectMultiScale(IMAGE[:80, :80], 1.5, 0) >= 0).all()
        loaded_count += 1
    assert 10 < loaded_count < 290
