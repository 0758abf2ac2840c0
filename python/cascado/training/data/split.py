"""Splits the images into a training set and a validation set that share no scene."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress

import numpy as np

from cascado._types import Bools, Indices
from cascado.datasets import Dataset, Photo
from cascado.training.data.duplicates import MapChunks, find_duplicates
from cascado.training.image_cache import ImageStats

# Neighboring files often show the same scene, so ungrouped images form this many runs.
_RUN_COUNT = 100
_MAX_DRAW_COUNT = 16
# A group up to this size may be one frame and its augmented copies.
_MAX_COPY_COUNT = 8
_MAX_FEW_SHOT_IMAGE_COUNT = 50
# A class with fewer boxes is rare.
MIN_CLASS_COUNT = 10


@dataclass(frozen=True)
class DatasetSplit:
    """The images with and without objects, for training and for validation."""

    train_objects: list[Photo]
    validation_objects: list[Photo]
    train_backgrounds: list[Photo]
    validation_backgrounds: list[Photo]
    is_cropped: bool
    is_prescribed: bool = False
    """Whether the user chose the validation images, so that nothing may be trained on them."""

    @classmethod
    def from_photos(cls, train: Sequence[Photo], validation: Sequence[Photo]) -> DatasetSplit:
        """Return the split of whole images that a data set prescribes."""
        objects, backgrounds = (
            [
                [it for it in photos if bool(len(it.objects_xyxy)) == has_objects]
                for photos in (train, validation)
            ]
            for has_objects in (True, False)
        )
        return cls(
            objects[0],
            objects[1],
            backgrounds[0],
            backgrounds[1],
            is_cropped=False,
            is_prescribed=True,
        )

    def include_validation_images(self) -> DatasetSplit:
        """Return the split whose training images are all images."""
        return replace(
            self,
            train_objects=[*self.train_objects, *self.validation_objects],
            train_backgrounds=[*self.train_backgrounds, *self.validation_backgrounds],
        )

    @property
    def is_few_shot(self) -> bool:
        """Whether few labelled images show several classes, of which at least one is rare."""
        photos = {*self.train_objects, *(() if self.is_prescribed else self.validation_objects)}
        if len(photos) > _MAX_FEW_SHOT_IMAGE_COUNT:
            return False
        box_counts = Counter(class_id for photo in photos for class_id in photo.class_ids)
        return len(box_counts) > 1 and min(box_counts.values()) < MIN_CLASS_COUNT

    @property
    def mining_photos(self) -> list[Photo]:
        """The images that give negatives."""
        return [*(() if self.is_cropped else self.train_objects), *self.train_backgrounds]


def split_dataset(
    data: Dataset,
    backgrounds: Sequence[Photo],
    stats: Mapping[Photo, ImageStats],
    rng: np.random.Generator,
    map_chunks: MapChunks = map,
) -> DatasetSplit:
    """Split the labelled images of `data`, and then its empty images and `backgrounds`.

    An empty image that is grouped with labelled ones goes to the set of the nearest of them.
    """
    labelled = [photo for photo in data.photos if len(photo.objects_xyxy)]
    empty = [*(photo for photo in data.photos if not len(photo.objects_xyxy)), *backgrounds]
    if data.cropped and not empty:
        raise ValueError("training on crops needs backgrounds: images without the object")

    def split_photos(photos: list[Photo]) -> tuple[list[Photo], list[Photo]]:
        if not photos:
            return [], []
        groups = group_photos(photos, stats, map_chunks)
        weights, class_ids = _get_image_weights(photos), [photo.class_ids for photo in photos]
        is_validation = choose_validation_images(groups, weights, rng, class_ids)
        return list(compress(photos, ~is_validation)), list(compress(photos, is_validation))

    train_objects, validation_objects = split_photos(labelled)
    if not validation_objects:
        raise ValueError(
            f"training needs {data.label!r} boxes in at least two images or groups, "
            f"one to validate on; there are {data.object_count} in {len(labelled)} images"
        )
    neighbors = {}
    if empty and not data.cropped:
        photos = [*data.photos, *backgrounds]
        neighbors = _find_labelled_neighbors(photos, group_photos(photos, stats, map_chunks))
    train_empty, validation_empty = split_photos([it for it in empty if it not in neighbors])
    validation_set = set(validation_objects)
    for photo, neighbor in neighbors.items():
        (validation_empty if neighbor in validation_set else train_empty).append(photo)
    return DatasetSplit(
        train_objects, validation_objects, train_empty, validation_empty, data.cropped
    )


def _find_labelled_neighbors(photos: Sequence[Photo], groups: Indices) -> dict[Photo, Photo]:
    """Map each empty image to the nearest labelled one of its group, in the order of `photos`."""
    count = len(photos)
    is_labelled = np.array([len(photo.objects_xyxy) > 0 for photo in photos])
    # Two keys differ by less than `count` only within a group.
    keys = 2 * count * groups + np.arange(count)
    labelled_keys, empty_keys = np.sort(keys[is_labelled]), keys[~is_labelled]
    midpoints = (labelled_keys[:-1] + labelled_keys[1:]) / 2
    nearest_keys = labelled_keys[np.searchsorted(midpoints, empty_keys)]
    return {
        photos[key % count]: photos[nearest_key % count]
        for key, nearest_key in zip(empty_keys.tolist(), nearest_keys.tolist(), strict=True)
        if abs(key - nearest_key) < count
    }


def group_photos(
    photos: Sequence[Photo], stats: Mapping[Photo, ImageStats], map_chunks: MapChunks
) -> Indices:
    """Return a group index for each of `photos`.

    Images with the same `group` and near-duplicates get the same index. Links that would leave no
    representative validation set are dropped, from the least specific type on.
    """
    count, first_indices = len(photos), dict[Hashable, int]()
    indices, weights = np.arange(count), _get_image_weights(photos)
    grouped = [(index, it.group) for index, it in enumerate(photos) if it.group is not None]
    pairs = [(index, first_indices.setdefault(group, index)) for index, group in grouped]
    given = np.array(pairs, np.intp).reshape(-1, 2)
    scenes = find_duplicates([stats[photo].thumbnail for photo in photos], indices, map_chunks)
    objects = find_duplicates(
        [thumbnail for photo in photos for thumbnail in stats[photo].object_thumbnails],
        indices.repeat([len(stats[photo].object_thumbnails) for photo in photos]),
        map_chunks,
    )
    checksums = [stats[photo].checksum for photo in photos]
    _, originals, checksum_ids = np.unique(checksums, return_index=True, return_inverse=True)
    identical = np.c_[indices, originals[checksum_ids]]
    copies = np.vstack(
        [given, identical, scenes.pairs[scenes.is_copy], objects.pairs[objects.is_copy]]
    )
    # Rigid objects on a plain background all match, and so do the frames of a static camera.
    for links in ([scenes.pairs, objects.pairs], [scenes.pairs, copies]):
        groups = _find_components(count, given, *links)
        if _can_split(groups, weights):
            break
    else:
        # The best validation set of one long recording is a contiguous part of it.
        groups = _find_components(count, copies)
        # Copies are separated only if they would leave no validation set at all.
        if np.bincount(groups).max() > count - _get_validation_count(count):
            groups = _find_components(count, given)
        return _merge_consecutive_groups(groups, _get_validation_count(count))
    is_single = (np.bincount(groups)[groups] == 1) & [photo.group is None for photo in photos]
    return np.where(is_single, count + indices * _RUN_COUNT // max(count, 1), groups)


def choose_validation_images(
    groups: Indices, weights: Indices, rng: np.random.Generator, class_ids: Sequence[Indices] = ()
) -> Bools:
    """Return a mask of whole `groups`: a tenth of the images, or up to a fifth of a small set.

    Their `weights`, the object counts, add up to at most half of the total. A draw of mostly
    sparse images would misrepresent the data, and is repeated. Each of the images' `class_ids`
    stays in training, unless every group holds all objects of a class.
    """
    groups, masks = np.unique_inverse(groups).inverse_indices, []
    group_classes = [set[int]() for _ in range(groups.max() + 1)]
    for group, ids in zip(groups, class_ids, strict=False):
        group_classes[group].update(ids.tolist())
    for _ in range(_MAX_DRAW_COUNT):
        masks.append(mask := _draw_validation_groups(groups, weights, group_classes, rng))
        if 2 * weights[mask].sum() >= weights.mean() * mask.sum():
            return mask
    return max(masks, key=lambda mask: weights[mask].sum())


def _draw_validation_groups(
    groups: Indices, weights: Indices, group_classes: Sequence[set[int]], rng: np.random.Generator
) -> Bools:
    """Return a mask of random whole `groups`, numbered from 0, of about the target size."""
    sizes, group_weights = np.bincount(groups), np.bincount(groups, weights)
    max_weight, train_group_counts = weights.sum() / 2, Counter(chain.from_iterable(group_classes))

    def is_required(group: int) -> bool:
        """Return whether `group` is the last training group of one of its classes."""
        return any(train_group_counts[class_id] <= 1 for class_id in group_classes[group])

    def choose_group(group: int) -> None:
        is_chosen[group] = True
        train_group_counts.subtract(group_classes[group])

    target_count, is_chosen = _get_validation_count(len(groups)), np.zeros(len(sizes), bool)
    count = weight = 0.0
    for group in rng.permutation(len(sizes))[1:].tolist():
        is_too_large = (
            count + sizes[group] > target_count or weight + group_weights[group] > max_weight
        )
        if not is_too_large and not is_required(group):
            choose_group(group)
            count, weight = count + sizes[group], weight + group_weights[group]
    # If the groups are too large to come close to the target, the lightest ones are taken.
    remaining = np.flatnonzero(~is_chosen).tolist()
    for group in sorted(remaining, key=lambda it: (is_required(it), group_weights[it]))[:-1]:
        if sizes[is_chosen].sum() >= target_count / 2:
            break
        if is_required(group) and is_chosen.any():
            continue
        if group_weights[is_chosen].sum() + group_weights[group] > max_weight:
            is_chosen[:] = False
        choose_group(group)
    is_validation: Bools = is_chosen[groups]
    return is_validation


def _get_validation_count(image_count: int) -> float:
    """Return the size of the validation set: 100, within a tenth to a fifth of `image_count`."""
    return float(np.clip(100, image_count / 10, image_count / 5))


def _can_split(groups: Indices, weights: Indices) -> bool:
    """Return whether whole `groups` can form a validation set that represents the images.

    It must have at most twice the target size, and half its share of the `weights`.
    """
    target_count, sizes = _get_validation_count(len(groups)), np.bincount(groups)
    is_eligible = sizes[groups] <= max(2 * target_count, 1)
    min_weight = weights.sum() * target_count / max(2 * len(groups), 1)
    return bool(is_eligible.sum() >= target_count and weights[is_eligible].sum() >= min_weight)


def _get_image_weights(photos: Sequence[Photo]) -> Indices:
    """Return the number of objects in each of `photos`, but at least 1."""
    return np.array([max(len(photo.objects_xyxy), 1) for photo in photos], np.intp)


def _find_components(count: int, *links: Indices) -> Indices:
    """Return the connected component of each of `count` nodes, numbered by their first node."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second = np.vstack(links).T
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def _merge_consecutive_groups(groups: Indices, size: float) -> Indices:
    """Return `groups` with consecutive small ones merged into groups of about `size` images."""
    sizes = np.bincount(groups)
    is_small = sizes <= max(size / 3, _MAX_COPY_COUNT)
    runs = (np.cumsum(sizes * is_small) - sizes) // max(int(size), 1)
    merged: Indices = np.where(is_small, runs, len(groups) + np.arange(len(sizes)))
    return merged[groups]
