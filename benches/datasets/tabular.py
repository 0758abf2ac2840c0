"""The tabular data sets of the classifier experiments."""

from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.decomposition import PCA

from benches.datasets.faces import load_tight_faces
from cascado.datasets import image_files

_BACKGROUND_GROUP_COUNT = 40
_BACKGROUNDS_PER_SPLIT = 273


class Samples(NamedTuple):
    """The arguments of a classifier's `fit`: features by sample, and which samples are positive."""

    X: NDArray[Any]
    y: NDArray[np.bool_]

    @classmethod
    def from_classes(cls, positives: NDArray[Any], negatives: NDArray[Any]) -> Samples:
        features = np.concatenate([positives, negatives])
        return cls(features, np.arange(len(features)) < len(positives))

    def select_rows(self, indices: Any) -> Samples:
        return Samples(self.X[indices], self.y[indices])


def make_disc_and_ring(rng: np.random.Generator, count: int) -> Samples:
    """Return `count` positive 2D points in a disc, and `count` negatives in a ring around it."""
    radius = np.array([rng.uniform(0, 1.5, count), rng.normal(2, 0.4, count)])
    angle = rng.uniform(0, 2 * np.pi, (2, count))
    return Samples.from_classes(*np.dstack([radius * np.cos(angle), radius * np.sin(angle)]))


def make_gaussians(
    row_count: int, column_count: int, positive_fraction: float, seed: int
) -> Samples:
    """Return two overlapping classes that differ in the mean and variance of up to 100 columns."""
    informative_count = min(column_count, 100)
    # The class distributions are the same for every seed.
    shift, log_scale = np.random.default_rng(0).normal(
        0, 1 / np.sqrt(informative_count), (2, informative_count)
    )
    rng = np.random.default_rng(seed)
    is_positive = rng.random(row_count) < positive_fraction
    features = rng.standard_normal((row_count, column_count), dtype=np.float32)
    informative = features[:, :informative_count]
    scale = np.exp(0.6 * log_scale)
    informative[is_positive] = informative[is_positive] * scale + 2 * shift
    return Samples(features, is_positive)


def load_usps(data_directory: Path, positive_digits: list[int]) -> list[Samples]:
    """Return the official training and test splits of USPS, with 256 pixels per row."""
    digits = np.load(data_directory / "usps/usps.npz")
    return [
        Samples(
            digits[f"x_{split}"].reshape(-1, 256).astype(np.float32),
            np.isin(digits[f"y_{split}"], positive_digits),
        )
        for split in ("train", "test")
    ]


def sample_face_patches(
    data_directory: Path,
    rng: np.random.Generator,
    face_count: int,
    negative_count: int,
    size: int,
) -> list[Samples]:
    """Return two splits of faces and background patches that share no source image.

    Each has `face_count` faces and `negative_count` patches, all gray and `size` pixels square.
    """
    faces, source_indices = load_tight_faces(data_directory)
    paths = image_files(data_directory / "backgrounds")
    # Consecutive backgrounds often show the same location, so they are split in contiguous groups.
    groups = np.array_split(np.arange(len(paths)), _BACKGROUND_GROUP_COUNT)
    groups_by_split = np.array_split(rng.permutation(len(groups)), 2)
    is_first = (rng.random(source_indices.max() + 1) < 0.5)[source_indices]
    patches_per_image = ceil(negative_count / _BACKGROUNDS_PER_SPLIT)
    splits = []
    for is_member, group_indices in zip((is_first, ~is_first), groups_by_split, strict=True):
        selected = faces[rng.choice(np.flatnonzero(is_member), face_count, replace=False)]
        positives = np.array([Image.fromarray(face).resize((size, size)) for face in selected])
        candidates = np.concatenate([groups[index] for index in group_indices])
        negatives = []
        for index in rng.choice(candidates, _BACKGROUNDS_PER_SPLIT, replace=False):
            image = Image.open(paths[index]).convert("L")
            negatives += [_sample_patch(image, size, rng) for _ in range(patches_per_image)]
        splits.append(Samples.from_classes(positives, rng.permutation(negatives)[:negative_count]))
    return splits


def apply_pca(training: Samples, *other_splits: Samples) -> list[Samples]:
    """Project all splits' patches on the components that hold 95% of the variance of `training`."""
    pca = PCA(0.95, svd_solver="covariance_eigh").fit(_normalize_contrast(training.X))
    return [
        Samples(pca.transform(_normalize_contrast(split.X)), split.y)
        for split in (training, *other_splits)
    ]


def _sample_patch(image: Image.Image, size: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return a random square of `image`, 1 to 4 times `size` wide, resized to `size`."""
    source_size = rng.uniform(size, min(*image.size, 4 * size))
    left, top = rng.uniform(0, np.subtract(image.size, source_size))
    box = left, top, left + source_size, top + source_size
    return np.asarray(image.resize((size, size), box=box))


def _normalize_contrast(patches: NDArray[Any]) -> NDArray[np.float32]:
    """Return each of `patches` as a row with zero mean and a variance of nearly 1."""
    pixels = patches.reshape(len(patches), -1).astype(np.float32)
    centered = pixels - pixels.mean(axis=1, keepdims=True)
    return np.asarray(centered / np.sqrt(centered.var(axis=1, keepdims=True) + 4))
