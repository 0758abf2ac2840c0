"""`cascado demo`."""

from copy import replace
from pathlib import Path

import click
import numpy as np

import cascado
from cascado._types import Pixels
from cascado.cli import options
from cascado.cli.console import print_lines
from cascado.cli.training_output import train_with_output
from cascado.outputs import DRAWING_OUTPUT, OutputFile, OutputManager, has_watermark

# The sample images of scikit-image that contain no face.
_BACKGROUND_NAMES = (
    "brick cell chelsea clock coffee coins grass gravel hubble_deep_field immunohistochemistry "
    "microaneurysms moon page retina rocket text"
)


@click.command()
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    default="cascado-demo",
    show_default=True,
    help="The directory for the models and the drawings.",
)
@options.threads
def demo(output: Path, threads: int | None) -> None:
    """Train a face detector and a detector of five digits, and run each on a new image.

    All data comes with scikit-image and scikit-learn: face patches, digits and backgrounds.
    """
    from cascado.cli.demo_digits import create_digit_dataset

    try:
        from skimage import data as samples
    except ImportError:
        raise ValueError("the demo needs scikit-image: pip install scikit-image") from None

    image = samples.astronaut()
    drawing_type = DRAWING_OUTPUT._replace(
        matches_file=lambda path: has_watermark(path) or _is_legacy_drawing(path, image)
    )
    outputs = OutputManager()
    face_drawing = outputs.reserve_output(output / "astronaut.png", drawing_type)
    digit_drawing = outputs.reserve_output(output / "digits.png", DRAWING_OUTPUT)
    images = [getattr(samples, name)() for name in _BACKGROUND_NAMES.split()]
    images += samples.stereo_motorcycle()[:2]

    faces = cascado.Dataset.from_patches(samples.lfw_subset()[:100], label="face")
    detector = _train_faces(faces, images, output / "face.json", threads)
    _show_detections(detector, image, face_drawing, threads)

    digits = create_digit_dataset(images)
    training_digits = replace(digits, photos=digits.photos[1:])
    detector = train_with_output(
        training_digits, output / "digits.json", effort="quick", threads=threads
    )
    _show_detections(detector, digits.photos[0].pixels(), digit_drawing, threads)


def _train_faces(
    faces: cascado.Dataset, images: list[Pixels], model_path: Path, threads: int | None
) -> cascado.Detector:
    backgrounds = [np.rot90(background, k) for background in images for k in range(4)]
    # The patches have no margin, so a strong roll would sample pixels outside them.
    jitter = cascado.Jitter(roll_degrees=6)
    node_sizes = (4, 4, 8, 16, 32, 64, 128, 256)
    schedule = cascado.Schedule(node_sizes=node_sizes, negatives=8000, jitter=jitter)
    return train_with_output(
        faces,
        model_path,
        backgrounds=backgrounds,
        features="haar",  # On so few, tight patches, channels give false positives.
        schedule=schedule,
        threads=threads,
    )


def _show_detections(
    detector: cascado.Detector, image: Pixels, drawing_file: OutputFile, threads: int | None
) -> None:
    """Print the detections in `image`, and draw them to `drawing_file`."""
    from cascado.drawing import draw

    detections = detector.detect(image, threads=threads)
    boxes_xyxy = detections.xyxy.round().astype(int).tolist()
    for label, xyxy, score in zip(detections.labels, boxes_xyxy, detections.scores, strict=True):
        print_lines(f"Found a {label} at {xyxy}, score {score:.2f}")
    drawing_file.write_image(draw(image, detections))
    print_lines(f"Wrote {drawing_file.path}")
    if not detections:
        raise click.ClickException(f"the detector found no {detector.label}")


def _is_legacy_drawing(path: Path, image: Pixels) -> bool:
    """Test for release 0.2.0's drawing, which has no watermark: `image` with green boxes."""
    from PIL import Image

    from cascado.drawing import BOX_COLORS

    try:
        with Image.open(path) as drawing:
            if (drawing.mode, drawing.size) != ("RGB", image.shape[1::-1]):
                return False
            pixels = np.asarray(drawing)
    except OSError:
        return False
    changed_pixels = pixels[(pixels != image).any(axis=2)]
    has_boxes = (changed_pixels == BOX_COLORS[0]).all(axis=1).any()
    return bool(has_boxes) and len(changed_pixels) < 0.1 * drawing.width * drawing.height
