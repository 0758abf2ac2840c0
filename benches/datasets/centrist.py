"""The 15-scenes images as bags of CENTRIST words (Wu and Rehg, 2011): 50 words in 31 regions."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import csr_array

from benches.datasets.tabular import Samples
from cascado.datasets import image_files

INDOOR_CLASSES = {"bedroom", "kitchen", "livingroom", "office", "store"}
WORD_COUNT, PATCH_SIZE, PATCH_STRIDE = 50, 16, 8
CODEBOOK_PATCH_COUNT, KMEANS_ITERATIONS = 20_000, 15

type Array = NDArray[Any]


def load_scenes(data_directory: Path) -> list[Samples]:
    """Return the training and test splits, in which indoor scenes are positive.

    The codebook is fitted on the training split alone.
    """
    rng = np.random.default_rng(0)
    split_paths = [image_files(data_directory / "scenes15" / name) for name in ("train", "test")]
    split_grids = [[_compute_census_histograms(path) for path in paths] for paths in split_paths]
    histograms = np.concatenate([grid.reshape(-1, 256) for grid in split_grids[0]])
    centers = _fit_codebook(rng.permutation(histograms)[:CODEBOOK_PATCH_COUNT], rng)
    return [
        Samples(
            np.array([_compute_spatial_pyramid(_assign_words(grid, centers)) for grid in grids]),
            np.array([path.parent.name.lower() in INDOOR_CLASSES for path in paths]),
        )
        for paths, grids in zip(split_paths, split_grids, strict=True)
    ]


def _compute_census_histograms(path: Path) -> Array:
    """Return the counts of census codes in a grid of patches of the image: (rows, columns, 256)."""
    blocks = sliding_window_view(np.asarray(Image.open(path).convert("L")), (3, 3))
    comparisons = (blocks[..., 1:2, 1:2] >= blocks).reshape(*blocks.shape[:2], 9)
    codes = np.packbits(np.delete(comparisons, 4, axis=2), axis=2)[..., 0]
    patches = sliding_window_view(codes, (PATCH_SIZE, PATCH_SIZE))[::PATCH_STRIDE, ::PATCH_STRIDE]
    patch_count = patches.shape[0] * patches.shape[1]
    patch_indices = np.arange(patch_count)[:, np.newaxis]
    bins = patches.reshape(patch_count, -1) + 256 * patch_indices
    counts = np.bincount(bins.ravel(), minlength=256 * patch_count)
    return counts.reshape(*patches.shape[:2], 256).astype(np.int16)


def _fit_codebook(histograms: Array, rng: np.random.Generator) -> Array:
    """Return the centers of kernel k-means on `histograms`, under histogram intersection.

    min(a, b) is the dot product of the unary codes of a and b, so this is k-means on those codes.
    """
    points = _encode_unary(histograms)
    centers: Array = points[rng.choice(len(histograms), WORD_COUNT, replace=False)].toarray()
    for _ in range(KMEANS_ITERATIONS):
        membership = np.eye(WORD_COUNT, dtype=np.float32)[_find_nearest_centers(points, centers)]
        centers = (points.T @ (membership / membership.sum(axis=0).clip(min=1))).T
    return centers


def _assign_words(grid: Array, centers: Array) -> Array:
    """Return the index of the nearest of `centers` for each histogram of `grid`."""
    points = _encode_unary(grid.reshape(-1, 256))
    return _find_nearest_centers(points, centers).reshape(grid.shape[:2])


def _find_nearest_centers(points: Any, centers: Array) -> Array:
    """Return, for each row of the sparse `points`, the index of the nearest row of `centers`."""
    squared_norms = np.einsum("ij,ij->i", centers, centers)
    return np.asarray((2 * (points @ centers.T) - squared_norms).argmax(axis=1))


def _encode_unary(histograms: Array) -> Any:
    """Return `histograms` as a sparse matrix in which a count of n becomes n ones."""
    # Every histogram sums to the patch's area, so each row has that many ones.
    counts, area = histograms.ravel().astype(np.intp), PATCH_SIZE**2
    codes = np.repeat(np.tile(np.arange(256), len(histograms)), counts)
    ranks = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    row_starts = area * np.arange(len(histograms) + 1)
    ones = np.ones(len(codes), np.float32)
    return csr_array((ones, ranks * 256 + codes, row_starts), shape=(len(histograms), 256 * area))


def _compute_spatial_pyramid(words: Array) -> Array:
    """Return the concatenated word frequencies of 31 regions of the 2D array `words`.

    The regions are the cells of a 1x1, 2x2 and 4x4 grid, and of each shifted by half a cell.
    """
    histograms = []
    for cell_count in (1, 2, 4):
        for offsets in (np.arange(cell_count), np.arange(cell_count - 1) + 0.5):
            for corner in product(offsets, repeat=2):
                (top, left), (bottom, right) = np.rint(
                    np.add(corner, [[0], [1]]) * words.shape / cell_count
                ).astype(int)
                region = words[top:bottom, left:right]
                histograms.append(np.bincount(region.ravel(), minlength=WORD_COUNT) / region.size)
    return np.concatenate(histograms)
