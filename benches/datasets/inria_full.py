"""Gray training data from INRIA's whole training images, its lossless crops and its backgrounds.

Each person gives three crops: the published one, one cut from the whole image, and one at the low
resolution of a distant pedestrian. The whole images are also backgrounds, so that body parts and
street furniture become negatives.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import cascado
from benches.common.measure_training import TrainingData
from cascado import Photo, boxes
from cascado.metrics.caltech import standardize_widths

# The median position of the labelled box in the published crops.
_CROP_BOX_XYXY = np.array([28.0, 30.0, 68.0, 126.0])
# Neighboring files show the same scenes, so every eighth run of 11 images is for validation.
_RUN_LENGTH, _VALIDATION_PERIOD = 11, 8
_DISTANT_HEIGHT_RANGE = 45, 80
_DISTANT_SCALE_RANGE = 0.3, 0.5
_MIN_UNLABELLED_SCORE, _MAX_UNLABELLED_OVERLAP = 0.2, 0.65


def load_full_training_data(data_directory: Path) -> TrainingData:
    """Return the crops and the backgrounds. No validation image is among the backgrounds."""
    rng = np.random.default_rng(0)
    train, validation = split_whole_images(data_directory)
    validation_names = {Path(photo.name).stem for photo in validation}
    published = np.load(data_directory / "inria-extra/train_pos_96x160.npz")["rgb"]
    names = (data_directory / "inria-person/train_pos_names.txt").read_text().split()
    # With two groups, `cascado.train` validates on the smaller one.
    crops = [
        Photo(pixels, _CROP_BOX_XYXY, group=name[:-1] in validation_names)
        for pixels, name in zip(published, names, strict=True)
    ]
    for photo in [*train, *validation]:
        crops += (replace(crop, group=photo in validation) for crop in _cut_crops(photo, rng))

    detector = cascado.load("person")
    photos = [_ignore_unlabelled_people(photo, detector) for photo in train]
    photos += cascado.read_dataset(data_directory / "inria-person/train_neg").photos
    photos = [replace(photo, image=photo.pixels(color=False)) for photo in photos]
    # Without these, a model would learn that a blurred window is a person.
    photos += [reduce_resolution(photo, rng.uniform(*_DISTANT_SCALE_RANGE)) for photo in photos]
    return cascado.Dataset(crops, "person", cropped=True), [cascado.Dataset(photos, "person")]


def split_whole_images(data_directory: Path) -> tuple[list[Photo], list[Photo]]:
    """Return the training and the validation images, with boxes of the standard width."""
    photos = cascado.read_dataset(data_directory / "inria-extra/train_full").photos
    train, validation = list[Photo](), list[Photo]()
    for index, photo in enumerate(sorted(photos, key=lambda photo: photo.name)):
        is_validation = index // _RUN_LENGTH % _VALIDATION_PERIOD == _VALIDATION_PERIOD - 1
        part = validation if is_validation else train
        part.append(Photo(photo.image, standardize_widths(photo.objects_xyxy)))
    return train, validation


def reduce_resolution(photo: Photo, scale: float) -> Photo:
    """Return `photo` in gray, downscaled by `scale` and then doubled, as a scan upscales it."""
    image = Image.fromarray(photo.pixels(color=False)[..., 0])
    width, height = (round(scale * size) for size in image.size)
    image = image.resize((width, height)).resize((2 * width, 2 * height), Image.Resampling.BILINEAR)
    return Photo(np.asarray(image), 2 * scale * photo.objects_xyxy, 2 * scale * photo.ignored_xyxy)


def _cut_crops(photo: Photo, rng: np.random.Generator) -> Iterator[Photo]:
    """Yield each person of `photo` with context, at the original and at a low resolution."""
    pixels = photo.pixels(color=False)[..., 0]
    for box in photo.objects_xyxy:
        height = box[3] - box[1]
        left, top, right, bottom = np.rint(box + height / 3 * np.array([-1, -1, 1, 1])).astype(int)
        # Edge pixels repeat, as they do in a scan.
        part = pixels.take(range(top, bottom), 0, mode="clip")
        part = part.take(range(left, right), 1, mode="clip")
        crop_box = box - [left, top] * 2
        yield Photo(part, crop_box)
        image, scale = Image.fromarray(part), min(rng.uniform(*_DISTANT_HEIGHT_RANGE) / height, 1)
        size = np.rint(scale * np.array(image.size)).astype(int)
        yield Photo(np.asarray(image.resize(tuple(size))), crop_box * np.tile(size / image.size, 2))


def _ignore_unlabelled_people(photo: Photo, detector: cascado.Detector) -> Photo:
    """Return `photo` with an ignore region for each detection that is apart from its labels."""
    xyxy = detector.detect(photo.pixels(), threshold=_MIN_UNLABELLED_SCORE).xyxy.astype(np.float64)
    overlaps = np.maximum(
        boxes.compute_ioa(xyxy, photo.objects_xyxy), boxes.compute_ioa(photo.objects_xyxy, xyxy).T
    )
    return replace(photo, ignored_xyxy=xyxy[(overlaps <= _MAX_UNLABELLED_OVERLAP).all(axis=1)])
