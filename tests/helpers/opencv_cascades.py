"""Cascade XML for tests: the paths of OpenCV's files, and generators of synthetic ones."""

import os
from pathlib import Path

import cv2
import numpy as np

HAAR_PATHS = sorted(Path(cv2.data.haarcascades).glob("*.xml"))
# Debian's opencv-data, or any directory of cascades.
LBP_PATHS = sorted(
    Path(os.environ.get("OPENCV_DATA", "/usr/share/opencv4")).glob("**/lbpcascade*.xml")
)


def make_cascade_xml(width, height, stages, features, feature_type="HAAR"):
    """Return a cascade file. `stages` are (threshold, [(internalNodes, leafValues), ...])."""

    def format_tree(nodes, leaves):
        return f"<_><internalNodes>{nodes}</internalNodes><leafValues>{leaves}</leafValues></_>"

    def format_stage(threshold, trees):
        """Return the XML element of a stage of `trees`, which are (nodes, leaves) texts."""
        tree_elements = "\n".join(format_tree(*tree) for tree in trees)
        return (
            f"<_><stageThreshold>{threshold}</stageThreshold>"
            f"<weakClassifiers>{tree_elements}</weakClassifiers></_>\n"
        )

    return f"""<?xml version="1.0"?>
<opencv_storage>
<cascade><stageType>BOOST</stageType><featureType>{feature_type}</featureType>
<height>{height}</height><width>{width}</width>
<featureParams><maxCatCount>{256 if feature_type == "LBP" else 0}</maxCatCount></featureParams>
<stages>{"".join(format_stage(*stage) for stage in stages)}</stages>
<features>{"".join(f"<_>{feature}</_>" for feature in features)}</features>
</cascade>
</opencv_storage>
"""


def make_haar_feature(*rect_texts, tilted=0):
    """Return the XML of a Haar feature. Each of `rect_texts` is "x y width height weight"."""
    rects = "".join(f"<_>{text}</_>" for text in rect_texts)
    return f"<rects>{rects}</rects><tilted>{tilted}</tilted>"


def make_random_cascade_xml(rng, feature_type):
    """Return a short cascade that passes many windows, with random features and trees."""
    width, height = rng.integers(6, 30 if rng.random() < 0.8 else 70, 2)

    def sample_rect(tilted):
        while True:
            x, y, w, h = (int(rng.integers(side + 1)) for side in (width, height, width, height))
            is_inside = x + w <= width and y + h + tilted * w <= height and x >= tilted * h
            if w and h and is_inside:
                return x, y, w, h

    def sample_feature():
        if feature_type == "LBP":
            w, h = rng.integers(1, [width // 3 + 1, height // 3 + 1])
            x, y = rng.integers([width - 3 * w + 1, height - 3 * h + 1])
            return f"<rect>{x} {y} {w} {h}</rect>"
        tilted = int(rng.random() < 0.3)
        rects = [sample_rect(tilted) for _ in range(rng.integers(2, 4))]
        weights = rng.integers(1, 4, len(rects)).astype(float)
        areas = np.array([w * h for _, _, w, h in rects])
        weights[0] = -(weights[1:] @ areas[1:]) / areas[0]
        rect_texts = (
            f"{' '.join(map(str, rect))} {w:.8e}" for rect, w in zip(rects, weights, strict=True)
        )
        return make_haar_feature(*rect_texts, tilted=tilted)

    def sample_split():
        """Return the XML text of a random feature index and its threshold or code set."""
        if feature_type == "LBP":
            return " ".join(map(str, [rng.integers(20), *rng.integers(-(2**31), 2**31, 8)]))
        return f"{rng.integers(20)} {rng.normal(0, 0.02):.8e}"

    def sample_tree():
        links = [["0 -1"], ["0 1", "-1 -2"], ["1 2", "0 -1", "-2 -3"]][rng.choice([0, 0, 1, 2])]
        leaves = " ".join(f"{leaf:.8e}" for leaf in rng.normal(size=len(links) + 1))
        return " ".join(f"{pair} {sample_split()}" for pair in links), leaves

    stages = [
        (
            f"{rng.normal(-0.5, 0.2) * tree_count**0.5:.8e}",
            [sample_tree() for _ in range(tree_count)],
        )
        for tree_count in (2, 5, 16, 30)
    ]
    return make_cascade_xml(
        width, height, stages, [sample_feature() for _ in range(20)], feature_type
    )


def run_detect_methods(classifier, image, *arguments):
    """Return the arrays of the three `detectMultiScale` methods, as flat lists."""
    return [
        np.ravel(part).tolist()
        for part in (
            classifier.detectMultiScale(image, *arguments),
            *classifier.detectMultiScale2(image, *arguments),
            *classifier.detectMultiScale3(image, *arguments, outputRejectLevels=True),
        )
    ]
