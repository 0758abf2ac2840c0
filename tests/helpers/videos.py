"""Writes and reads short videos of a moving synthetic object."""

from fractions import Fraction

import av
import numpy as np

import synthetic


def make_frames(count):
    """Return `count` gray 160x120 frames in which one object moves by a pixel per frame."""
    pixels, _ = synthetic.make_image(np.random.default_rng(7), object_count=1, size=(160, 120))
    return [np.roll(pixels, index % 8, axis=1) for index in range(count)]


def write_video(
    path,
    images,
    codec="libx264",
    rotation=0,
    hflip=False,
    ticks=None,
    rate=10,
    muxer_options=None,
    pixel_aspect_ratio=None,
    **options,
):
    """Encode gray `images` at `ticks` of 1 / `rate` seconds, and return `path`.

    Every tenth frame is a key frame. `rotation` (degrees) and `hflip` set the display matrix, and
    `options` go to the encoder.
    """
    with path.open("wb") as file, av.open(file, "w", container_options=muxer_options) as container:
        stream = container.add_stream(codec, rate, {"g": "10", **options})
        context = stream.codec_context
        context.height, context.width = images[0].shape
        context.pix_fmt = {"ffv1": "gray", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        if pixel_aspect_ratio:
            context.sample_aspect_ratio = pixel_aspect_ratio
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip=hflip)
        for image, tick in zip(images, ticks or range(len(images)), strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "gray")
            frame.pts, frame.time_base = tick, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_video(path):
    """Return the time in seconds and the RGB pixels of each frame of `path`."""
    with av.open(path) as container:
        frames = container.decode(video=0)
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in frames]
