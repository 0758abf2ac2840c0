"""The training data of `person`: INRIA's crops, processed to match its background images.

The crops have no JPEG artifacts, were resampled with a softer filter than the scanner's, and store
chroma at a quarter of the resolution. A model could separate the classes by any of these. So the
crops are sharpened and compressed, and `COLOR_BLUR` blurs the chroma of the negatives.
"""

import io
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

import cascado
from benches.common.measure_training import TrainingData
from benches.datasets.frames import Pixels

type Crop = tuple[Pixels, NDArray[np.float64]]
"""RGB pixels, and the person's box."""

_BOX_XYXY = np.array([28.0, 32.0, 68.0, 128.0])
COLOR_BLUR = 2 / 96

_JPEG_QUALITY = 85
# A negative is mined from a downscaled image, in which the JPEG blocks are smaller than 8 pixels.
_UPSCALING_FACTORS = (1.1, 1.45, 1.85)
# The strength of unsharp masking that makes crops about as sharp as the scanner's pyramid levels.
_SHARPENING_RANGE = (0.0, 2.5)


def load_crop_training_data(data_directory: Path) -> TrainingData:
    """Return three augmented samples of each person crop, and the backgrounds."""
    directory, rng = data_directory / "inria-person", np.random.default_rng(0)
    crops = np.load(directory / "train_pos_96x160.npz")
    names = (directory / "train_pos_names.txt").read_text().split()
    photos = [
        cascado.Photo(pixels, box, group=name[:-1])
        for gray, cbcr, name in zip(crops["gray"], crops["cbcr"], names, strict=True)
        for pixels, box in _augment_crop(gray, cbcr, rng)
    ]
    largest_crops = photos[len(_UPSCALING_FACTORS) - 1 :: len(_UPSCALING_FACTORS)]
    backgrounds = [directory / "train_neg", *_build_leg_mosaics(largest_crops)]
    return cascado.Dataset(photos, "person", cropped=True), backgrounds


def _merge_ycbcr(gray: Pixels, cbcr: Pixels) -> Image.Image:
    """Return the YCbCr image of the luma `gray` and the subsampled chroma `cbcr`, (h, w, 2)."""
    planes = (Image.fromarray(cbcr[..., index]) for index in (0, 1))
    chroma = [plane.resize(gray.shape[::-1], Image.Resampling.BILINEAR) for plane in planes]
    return Image.merge("YCbCr", [Image.fromarray(gray), *chroma])


def _compress_crop(crop: Image.Image, factor: float, rng: np.random.Generator) -> Crop:
    """Return `crop` upscaled by `factor` and JPEG-compressed like the backgrounds, with its box."""
    width, height = (round(factor * size) for size in crop.size)
    upscaled = crop.resize((width, height), Image.Resampling.LANCZOS)
    # Without an offset, the JPEG blocks would have the same position on every person.
    left, top = rng.integers(8, size=2).tolist()
    buffer = io.BytesIO()
    upscaled.crop((left, top, width, height)).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return np.asarray(Image.open(buffer).convert("RGB")), factor * _BOX_XYXY - [left, top] * 2


def _augment_crop(gray: Pixels, cbcr: Pixels, rng: np.random.Generator) -> Iterator[Crop]:
    """Yield a randomly sharpened and compressed crop for each of `_UPSCALING_FACTORS`."""
    detail = gray - gaussian_filter(gray.astype(np.float32), 0.6)
    for factor in _UPSCALING_FACTORS:
        sharpened = np.rint(gray + rng.uniform(*_SHARPENING_RANGE) * detail).clip(0, 255)
        yield _compress_crop(_merge_ycbcr(sharpened.astype(np.uint8), cbcr), factor, rng)


def _build_leg_mosaics(photos: Sequence[cascado.Photo]) -> list[Pixels]:
    """Return backgrounds tiled with the legs in `photos`, which resemble half-size people."""
    tiles = []
    for photo in photos:
        left, top, right, bottom = photo.objects_xyxy[0]
        width, height = right - left, bottom - top
        legs = left - 0.1 * width, top + 0.4 * height, right + 0.1 * width, bottom + 0.15 * height
        tiles.append(np.asarray(Image.fromarray(photo.pixels()).resize((100, 150), box=legs)))
    return [np.hstack(row) for row in batched(tiles, 12, strict=False)]
