"""`cascado createsamples`."""

from typing import Any

import click

from cascado.cli.console import print_lines
from cascado.cli.opencv_flags import IGNORED, SIDE, Count, FiniteFloat, OneDashCommand, flag
from cascado.cli.options import PATH

_GRAY = click.IntRange(0, 255)
# Angles are sampled from a symmetric range, so the sign has no effect.
_ANGLE = FiniteFloat(-360, 360)


@click.command(cls=OneDashCommand)
@click.option("-info", "info_path", type=PATH, help="A list of images and their boxes.")
@click.option("-img", "image_path", type=PATH, help="One image of the object.")
@click.option("-vec", "vec_path", type=PATH, help="The file of samples.")
@click.option("-bg", "bg_path", type=PATH, help="A list of images without the object.")
@flag("-num", "max_count", Count(min=1), 1000, "The maximum number of samples or test images.")
@flag("-w", "width", SIDE, 24, "The sample width in pixels.")
@flag("-h", "height", SIDE, 24, "The sample height in pixels.")
@flag("-bgcolor", "background_gray", _GRAY, 0, "The gray level that is transparent in -img.")
@flag("-bgthresh", "gray_tolerance", _GRAY, 80, "Levels this close to -bgcolor are transparent.")
@click.option("-inv", "inverts_always", is_flag=True, help="Invert the object.")
@click.option("-randinv", "inverts_randomly", is_flag=True, help="Invert the object at random.")
@flag("-maxidev", "max_brightness_shift", _GRAY, 40, "The maximum brightness shift.")
@flag("-maxxangle", "max_x_angle", _ANGLE, 1.1, "The maximum rotation about x, in radians.")
@flag("-maxyangle", "max_y_angle", _ANGLE, 1.1, "The maximum rotation about y, in radians.")
@flag("-maxzangle", "max_z_angle", _ANGLE, 0.5, "The maximum in-plane rotation, in radians.")
@flag(
    "-maxscale",
    "max_scale",
    FiniteFloat(),
    -1,
    "The object's maximum size in a test image, in samples. Below 0, 0.7 of the size that fits.",
)
@flag("-rngseed", "seed", click.INT, 12345, "The same seed gives the same samples.")
@click.option(
    "-show",
    "zoom",
    type=FiniteFloat(0.1, 16),
    is_flag=False,
    flag_value=4.0,
    help="Also draw the samples as VEC.png, at this zoom or else at 4.",
)
@click.option("-pngoutput", is_flag=False, flag_value="", metavar="[TEXT]", **IGNORED)
def createsamples(**flags: Any) -> None:
    """Replace opencv_createsamples, with its flags and its files.

    \b
    -info -vec       crops the listed boxes as samples
    -img -vec [-bg]  creates distorted samples from one image
    -img -bg -info   pastes the image into test images, and lists them
    -vec             draws the samples as VEC.png
    """
    from cascado.opencv.createsamples import CreatesamplesParams, run_createsamples

    if not (params := CreatesamplesParams(**flags)).has_valid_mode():
        raise click.UsageError("Expected -info -vec, -img -vec, -img -bg -info, or -vec alone.")
    run_createsamples(params, print_lines)
