"""The images that training creates: validation images, and mosaics of small backgrounds.

Crops are blended into backgrounds. Whole images are rotated if no view is upright.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image

from cascado import boxes
from cascado._types import Floats, Pixels
from cascado.datasets import Photo
from cascado.images import to_pil_image
from cascado.training.config import Schedule, Window
from cascado.training.data.split import DatasetSplit
from cascado.training.data.subsets import sample_stratified_photos
from cascado.training.image_cache import ImageCache, ImageStats

# Rotated images stay in memory.
_MAX_ROTATED_IMAGE_COUNT = 100

_MIN_OBJECT_COUNT = 200
_MAX_IMAGE_COUNT = 400
_MAX_IMAGE_SIZE = 1024
_OBJECTS_PER_IMAGE = 3
_MAX_PLACEMENT_ATTEMPTS = 20
# Objects are pasted at one to this many times their size in the window.
_MAX_SCALE = 3.0
# A crop this many times as wide as its object may contain unlabelled neighbors.
_CROWDED_WIDTH_RATIO = 2

_TILES_PER_SIDE = 8
_MIN_MOSAIC_COUNT = 8


def build_validation_photos(
    split: DatasetSplit, cache: ImageCache, window: Window, schedule: Schedule, rng: Generator
) -> list[Photo]:
    """Return the validation images: synthetic ones for crops, and rotated if no view is upright."""
    if split.is_cropped:
        photos = _synthesize_images(split, cache, window, schedule, rng)
        if not any(len(photo.objects_xyxy) for photo in photos):
            raise ValueError("the backgrounds are too small to hold an object; add larger ones")
        return photos
    photos = split.validation_objects + split.validation_backgrounds
    roll_degrees = min(schedule.all_rolls(), key=abs)
    if abs(roll_degrees) <= schedule.jitter.roll_degrees / 2:
        return photos
    photos = sample_stratified_photos(photos, lambda _: 1, _MAX_ROTATED_IMAGE_COUNT, rng, 2)
    images = cache.iter_images(photos, "reading")
    return [rotate_photo(photo, image, roll_degrees) for photo, image in images]


def rotate_photo(photo: Photo, pixels: Pixels, degrees: float) -> Photo:
    """Return `photo` rotated clockwise. A box keeps its size, as those of a rolled view do."""
    image = to_pil_image(pixels)
    rotated = image.rotate(-degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="gray")
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))

    def rotate_boxes(xyxy: Floats) -> Floats:
        top_left, bottom_right = xyxy[:, :2], xyxy[:, 2:]
        offsets = (top_left + bottom_right - image.size) @ [[cos, sin], [-sin, cos]]
        doubled_centers, sizes = offsets + rotated.size, boxes.compute_box_sizes(xyxy)
        return np.hstack([doubled_centers - sizes, doubled_centers + sizes]) / 2

    return Photo(
        np.asarray(rotated),
        rotate_boxes(photo.objects_xyxy),
        rotate_boxes(photo.ignored_xyxy),
        class_ids=photo.class_ids,
    )


def _synthesize_images(
    split: DatasetSplit, cache: ImageCache, window: Window, schedule: Schedule, rng: Generator
) -> list[Photo]:
    """Return the validation crops of `split` pasted on backgrounds, which are reused if few."""
    crops = split.validation_objects
    backgrounds = split.validation_backgrounds or split.train_backgrounds
    count = min(max(len(backgrounds), _MIN_OBJECT_COUNT // _OBJECTS_PER_IMAGE), _MAX_IMAGE_COUNT)
    backgrounds = [backgrounds[int(i)] for i in np.resize(rng.permutation(len(backgrounds)), count)]
    crop_indices = np.resize(rng.permutation(len(crops)), (count, _OBJECTS_PER_IMAGE))
    images, rolls, photos = cache.iter_images(backgrounds, "reading"), schedule.all_rolls(), []
    for (background, pixels), indices in zip(images, crop_indices, strict=True):
        canvas = _to_pil_image(_crop_randomly(pixels, background, rng), window)
        objects_xyxy, ignored_xyxy = background.objects_xyxy, background.ignored_xyxy
        for index in indices.tolist():
            roll = rng.choice(rolls) + schedule.jitter.roll_degrees * rng.triangular(-1, 0, 1)
            patch, box = _prepare_patch(crops[index], window, roll, rng)
            occupied_xyxy = np.concatenate([objects_xyxy, ignored_xyxy])
            corner = _find_free_corner(canvas, patch, occupied_xyxy, rng)
            if corner is not None:
                canvas.paste(patch.convert(canvas.mode), corner, patch)
                offset = np.tile(corner, 2)
                objects_xyxy = np.vstack([objects_xyxy, box + offset])
                if patch.width >= _CROWDED_WIDTH_RATIO * boxes.compute_box_sizes(box)[0]:
                    patch_xyxy = np.add((0, 0, *patch.size), offset)
                    ignored_xyxy = np.vstack([ignored_xyxy, patch_xyxy])
        photos.append(Photo(np.asarray(canvas), objects_xyxy, ignored_xyxy))
    return photos


def _to_pil_image(pixels: Pixels, window: Window) -> Image.Image:
    return to_pil_image(pixels).convert("RGB" if window.color else "L")


def _crop_randomly(pixels: Pixels, background: Photo, rng: Generator) -> Pixels:
    """Return at most a megapixel of `pixels`, to bound memory, unless `background` has boxes."""
    if len(background.objects_xyxy) or len(background.ignored_xyxy):
        return pixels
    excess = np.array(pixels.shape[:2]) - _MAX_IMAGE_SIZE
    top, left = rng.integers(excess.clip(min=0) + 1)
    return pixels[top : top + _MAX_IMAGE_SIZE, left : left + _MAX_IMAGE_SIZE]


def _prepare_patch(
    crop: Photo, window: Window, roll_degrees: float, rng: Generator
) -> tuple[Image.Image, Floats]:
    """Return `crop` rescaled, rotated and with transparent edges, and the box of its object."""
    box = crop.objects_xyxy[0]
    image = _to_pil_image(crop.pixels(window.color), window)
    scale = window.object_height * _MAX_SCALE ** rng.random() / boxes.compute_box_sizes(box)[1]
    size = np.rint(np.array(image.size) * scale).astype(int).clip(min=1)
    box = box * np.tile(size / image.size, 2)
    image = image.resize(tuple(size), Image.Resampling.BICUBIC)

    margin = min(*box[:2], *(size - box[2:]))
    x_distances, y_distances = (np.minimum(np.arange(n), np.arange(n)[::-1]) + 0.5 for n in size)
    opacity = np.minimum.outer(y_distances, x_distances) / max(margin / 2, 1.0)
    image.putalpha(Image.fromarray((255 * opacity.clip(max=1)).astype(np.uint8)))
    center = tuple((box[:2] + box[2:]) / 2)
    return image.rotate(-roll_degrees, Image.Resampling.BICUBIC, center=center), box


def _find_free_corner(
    canvas: Image.Image, patch: Image.Image, occupied_xyxy: Floats, rng: Generator
) -> tuple[int, int] | None:
    """Return a random top left corner at which `patch` avoids `occupied_xyxy`, or `None`."""
    max_corner = np.subtract(canvas.size, patch.size)
    for _ in range(_MAX_PLACEMENT_ATTEMPTS if max_corner.min() >= 0 else 0):
        left, top = rng.integers(max_corner + 1).tolist()
        xyxy = np.array([[left, top, left + patch.width, top + patch.height]], np.float64)
        if not boxes.compute_iou(xyxy, occupied_xyxy).any():
            return left, top
    return None


def tile_small_backgrounds(
    backgrounds: Sequence[Photo],
    stats: Mapping[Photo, ImageStats],
    cache: ImageCache,
    window: Window,
    rng: Generator,
) -> list[Photo]:
    """Return `backgrounds`. If most are under twice the size of `window`, mosaics replace those."""
    min_size = 2 * max(window.width, window.height)

    def is_small(photo: Photo) -> bool:
        has_boxes = len(photo.objects_xyxy) or len(photo.ignored_xyxy)
        return max(stats[photo].size) < min_size and not has_boxes

    crops = list(filter(is_small, backgrounds))
    if 2 * len(crops) <= len(backgrounds):
        return list(backgrounds)
    # Crops that are smaller than the object are upscaled, as the positive crops are.
    tile_size = np.median([stats[photo].size for photo in crops], axis=0)
    width, height = map(round, tile_size * max(1, window.object_height / tile_size[1]))
    images = (_to_pil_image(image, window) for _, image in cache.iter_images(crops, "reading"))
    tiles = np.stack([np.asarray(image.resize((width, height))) for image in images])
    mosaic_count = max(-(-len(tiles) // _TILES_PER_SIDE**2), _MIN_MOSAIC_COUNT)
    order = rng.permutation(mosaic_count * _TILES_PER_SIDE**2) % len(tiles)
    grids = tiles[order.reshape(mosaic_count, _TILES_PER_SIDE, _TILES_PER_SIDE)]
    mosaic_rows = ([np.hstack(row) for row in grid] for grid in grids)
    mosaics = [Photo(np.vstack(rows)) for rows in mosaic_rows]
    return [photo for photo in backgrounds if not is_small(photo)] + mosaics
