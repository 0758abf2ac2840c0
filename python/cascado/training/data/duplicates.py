"""Finds pairs of images that show the same scene: neighboring frames, and augmented copies.

A thumbnail of the whole image identifies the scene of a static camera. A thumbnail around an object
identifies it also after a pan, a crop or a zoom.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import batched, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cascado._types import Bools, Indices, Pixels

_MIN_SIMILARITY = 0.9
# Each thumbnail is compared with only this many nearest neighbors and predecessors.
_NEIGHBOR_COUNT, _PREDECESSOR_COUNT = 6, 3
# A copy differs from its original by less than this fraction of what neighboring frames do.
_MAX_COPY_DISTANCE_RATIO = 0.5
_FREQUENCY_COUNT = 4
_ROTATION_DEGREES = (0, -5, 5, -10, 10, -15, 15)
# A few strong edges must not decide the similarity.
_MAX_GRADIENT = 64
_CHUNK_SIZE = 32
# Resizing and compression change a thumbnail, which is aliased, by up to this many gray levels.
_MAX_THUMBNAIL_DIFFERENCE = 32
# At this size they change a filtered image less than another object does.
_DETAIL_SIZE, _MAX_DETAIL_DIFFERENCE = 64, 16


class DuplicateLinks(NamedTuple):
    """Pairs of near-duplicate images."""

    pairs: Indices
    """(n, 2) image indices."""
    is_copy: Bools
    """Whether the second is the first's best match, and is mirrored, rotated or out of order."""


type MapChunks = Callable[
    [Callable[[int], DuplicateLinks], Sequence[int]], Iterable[DuplicateLinks]
]
"""Works like `map`, but may use threads and report progress."""


def find_duplicates(
    thumbnails: Sequence[Pixels], image_indices: Indices, map_chunks: MapChunks
) -> DuplicateLinks:
    """Return the pairs of `image_indices` whose square `thumbnails` match in some orientation."""
    if len(thumbnails) < 2:
        return DuplicateLinks(np.empty((0, 2), np.intp), np.empty(0, bool))
    pixels = np.array(thumbnails)
    candidates = _find_candidates(pixels)

    def link_chunk(start: int) -> DuplicateLinks:
        indices = np.arange(start, min(start + _CHUNK_SIZE, len(pixels)))
        rotated = _rotate_thumbnails(pixels[indices])
        variants = np.stack(_list_dihedral_variants(rotated), axis=1)
        queries = _compute_gradients(variants.reshape(len(indices), -1, *pixels.shape[1:]))
        similarities = _compute_cosines(_compute_gradients(pixels[candidates[indices]]), queries)
        is_same_image = image_indices[candidates[indices]] == image_indices[indices, np.newaxis]
        similarities[is_same_image] = 0
        best = similarities.max(axis=2)
        is_transformed = similarities[..., 0] <= _MIN_SIMILARITY
        predecessor_distances = 1 - best[:, :_PREDECESSOR_COUNT].max(axis=1, keepdims=True)
        is_out_of_order = 1 - best < _MAX_COPY_DISTANCE_RATIO * predecessor_distances
        # The first image has no predecessor to compare with.
        is_out_of_order[image_indices[indices] == image_indices[0]] = False
        is_copy = (is_transformed | is_out_of_order) & (best == best.max(axis=1, keepdims=True))
        rows, columns = np.nonzero(best > _MIN_SIMILARITY)
        pairs = np.c_[indices[rows], candidates[indices[rows], columns]]
        return DuplicateLinks(image_indices[pairs], is_copy[rows, columns])

    parts = map_chunks(link_chunk, range(0, len(pixels), _CHUNK_SIZE))
    return DuplicateLinks(*map(np.concatenate, zip(*parts, strict=True)))


def find_copies(
    thumbnails: Sequence[Pixels], set_ids: Indices, read_image: Callable[[int], Pixels]
) -> dict[int, int]:
    """Map the index of each image that has a copy with a lower item of `set_ids` to that copy's.

    Unlike a duplicate, a copy has the same content everywhere, in some flip or quarter turn.
    Where the `thumbnails` match, the gray images from `read_image(index)` decide.
    """

    @cache
    def read_details(index: int) -> Pixels:
        image = Image.fromarray(read_image(index))
        return np.asarray(image.resize((_DETAIL_SIZE,) * 2, Image.Resampling.BILINEAR))

    if len(thumbnails) < 2:
        return {}
    pixels, copies = np.array(thumbnails), dict[int, int]()
    candidates = _find_candidates(pixels)
    pairs = np.c_[np.arange(len(pixels)).repeat(candidates.shape[1]), candidates.ravel()]
    pairs = np.vstack([pairs, pairs[:, ::-1]])
    first_set_ids, second_set_ids = set_ids[pairs.T]
    is_ordered = first_set_ids > second_set_ids
    pairs = np.unique(pairs[is_ordered], axis=0)
    for chunk in batched(pairs.tolist(), _CHUNK_SIZE, strict=False):
        first, second = pixels[np.transpose(chunk)]
        is_close = _align_images(first, second)[1] <= _MAX_THUMBNAIL_DIFFERENCE
        for index, other in compress(chunk, is_close):
            if index not in copies and _is_copy(read_details(index), read_details(other)):
                copies[index] = other
    return copies


def _align_images(first: Pixels, second: Pixels) -> tuple[Pixels, Indices]:
    """Flip and turn each of the (n, size, size) `first` to match that of `second`.

    Also return the largest difference that remains in each pair.
    """
    variants = np.stack(_list_dihedral_variants(first))
    differences = np.abs(variants.astype(np.int16) - second).max(axis=(2, 3))
    return variants[differences.argmin(axis=0), np.arange(len(first))], differences.min(axis=0)


def _is_copy(first: Pixels, second: Pixels) -> bool:
    """Return whether the square images `first` and `second` differ only by a flip and noise."""
    aligned, (difference,) = _align_images(first[np.newaxis], second[np.newaxis])
    if difference > _MAX_DETAIL_DIFFERENCE:
        return False
    # Images of low contrast all differ by little, so their gradients must match too.
    gradients = _compute_gradients(np.stack([aligned, second[np.newaxis]]))
    return bool(_compute_cosines(gradients[:1], gradients[1:]) > _MIN_SIMILARITY)


def _find_candidates(pixels: Pixels) -> Indices:
    """Return, for each thumbnail, the indices of its predecessors and of its nearest neighbors."""
    from scipy.fft import dctn
    from scipy.spatial import KDTree

    # The magnitudes of low frequencies are invariant to flips, and when sorted to transposition.
    keys = []
    for start in range(0, len(pixels), _CHUNK_SIZE):
        spectra = dctn(pixels[start : start + _CHUNK_SIZE], axes=(1, 2), norm="ortho")
        low = np.abs(spectra[:, :_FREQUENCY_COUNT, :_FREQUENCY_COUNT])
        is_upper = np.triu(np.ones(low.shape[1:], bool))
        low = np.where(is_upper, np.maximum(low, low.mT), np.minimum(low, low.mT))
        keys.append(low.reshape(len(low), -1)[:, 1:])
    points = np.concatenate(keys)
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-9
    # A tree cannot split equal points, and would compare them all.
    points += np.random.default_rng(0).uniform(0, 1e-6, points.shape)
    _, neighbors = KDTree(points).query(points, min(_NEIGHBOR_COUNT + 1, len(points)), eps=1)
    indices, lags = np.arange(len(points)), np.arange(1, _PREDECESSOR_COUNT + 1)
    predecessors = np.subtract.outer(indices, lags)
    return np.c_[predecessors.clip(min=0), neighbors]


def _rotate_thumbnails(pixels: Pixels) -> Pixels:
    """Return `pixels` rotated by each of `_ROTATION_DEGREES`, as (n, angles, size, size)."""
    from scipy.ndimage import rotate

    rotated = [rotate(pixels, angle, (1, 2), False, order=1) for angle in _ROTATION_DEGREES]
    return np.stack(rotated, axis=1)


def _list_dihedral_variants(pixels: Pixels) -> list[Pixels]:
    """Return `pixels` in all eight combinations of flips and quarter turns, the identity first."""
    return [np.rot90(each, turns, (-2, -1)) for each in (pixels, pixels.mT) for turns in range(4)]


def _compute_gradients(pixels: Pixels) -> NDArray[np.float32]:
    """Return the x and y differences within each thumbnail's inscribed circle, as one vector.

    Gradients are compared, since all images of one microscope or one sky have similar brightness.
    """
    size = pixels.shape[-1] - 1
    radius = size / 2
    y, x = np.indices((size, size)) - radius + 0.5
    is_inside, values = np.hypot(x, y) < radius - 0.5, pixels.astype(np.int16)
    shifted = values[..., 1:, :-1], values[..., :-1, 1:]
    unshifted = values[..., :-1, :-1]
    gradients = np.concatenate([(each - unshifted)[..., is_inside] for each in shifted], -1)
    # Small integers keep the products exact, whatever order BLAS adds them in.
    return gradients.clip(-_MAX_GRADIENT, _MAX_GRADIENT).astype(np.float32)


def _compute_cosines(
    first: NDArray[np.float32], second: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return the (n, a, b) cosines between (n, a, d) `first` and (n, b, d) `second`."""
    first_norms, second_norms = (np.sqrt(np.vecdot(each, each)) + 1e-9 for each in (first, second))
    cosines: NDArray[np.float32] = first @ second.mT
    cosines /= first_norms[:, :, np.newaxis] * second_norms[:, np.newaxis]
    return cosines
