"""Draws detections on an image."""

import colorsys
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache

from PIL import Image, ImageDraw, ImageFont

from cascado.detector import Detections
from cascado.images import ImageLike, as_pixels, to_pil_image

__all__ = ["draw"]

BOX_COLORS = (
    (0, 230, 118),
    (255, 64, 129),
    (64, 196, 255),
    (255, 214, 0),
    (179, 136, 255),
    (255, 109, 0),
    (255, 255, 255),
    (161, 136, 127),
)
# Pillow's default font covers little more than ASCII. These ship with Linux, macOS or Windows.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "Arial Unicode.ttf",
    "segoeui.ttf",
    "msyh.ttc",
    "malgun.ttf",
    "Nirmala.ttf",
)


def draw(image: ImageLike, found: Detections, labels: Sequence[str] = ()) -> Image.Image:
    """Return an RGB copy of `image` with the box and score of each detection in `found`.

    Each box has the color of its class id, or of its index in `labels` if that is given. It shows
    its label if there is evidently more than one class; pass `Detector.labels` to be sure. A label
    that no installed font can render is written with escape sequences, such as `\\u732b`.
    """
    class_names = list(dict.fromkeys([*labels, *sorted(found.labels.tolist())]))
    names = found.labels.tolist()
    class_ids = list(map(class_names.index, names)) if labels else found.class_ids.tolist()
    has_several_classes = len(class_names) > 1 or any(class_ids)
    annotated = to_pil_image(as_pixels(image)).convert("RGB")
    canvas = ImageDraw.Draw(annotated)
    line_width = max(2, round(max(annotated.size) / 400))
    rows = zip(found.xyxy.tolist(), found.scores.tolist(), names, class_ids, strict=True)
    # The box with the highest score is drawn last, on top of the others.
    for box, score, label, class_id in reversed(list(rows)):
        color = _choose_color(class_id)
        text, font = choose_font(label if has_several_classes else "", 6 * line_width)
        caption = f"{text} {score:.2f}".lstrip()
        canvas.rectangle(box, outline=color, width=line_width)
        corner = (max(box[0], 0), max(box[1] - 7 * line_width, 0))
        canvas.text(corner, caption, color, font, stroke_width=1, stroke_fill="black")
    return annotated


def _choose_color(class_id: int) -> tuple[int, ...]:
    """Return the RGB color of `class_id`. After `BOX_COLORS`, hues advance by the golden ratio."""
    if class_id < len(BOX_COLORS):
        return BOX_COLORS[class_id]
    rgb = colorsys.hsv_to_rgb(class_id * 0.618034 % 1, 0.55 + 0.2 * (class_id % 3), 1)
    return tuple(round(255 * value) for value in rgb)


@lru_cache(maxsize=256)
def choose_font(label: str, size: int) -> tuple[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    """Return the text to draw for `label`, and a font of `size` that has all its glyphs."""
    label = unicodedata.normalize("NFC", label)
    for name in () if label.isascii() or not label.isprintable() else _SYSTEM_FONTS:
        if (font := _load_system_font(name)) and _has_glyphs(font, label):
            return label, ImageFont.truetype(font.path, size)
    escaped = "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in label)
    return escaped, ImageFont.load_default(size)


@cache
def _load_system_font(name: str) -> ImageFont.FreeTypeFont | None:
    """Return the installed font with the file name `name`, or `None`."""
    # The basic layout maps each character to one glyph, which `_has_glyphs` relies on.
    with suppress(OSError):
        return ImageFont.truetype(name, 24, layout_engine=ImageFont.Layout.BASIC)
    return None


def _has_glyphs(font: ImageFont.FreeTypeFont, text: str) -> bool:
    """Test whether `font` has a glyph for every character of `text`."""
    missing_glyph = bytes(font.getmask("\U0010ffff"))
    return all(bytes(font.getmask(char)) != missing_glyph for char in text.replace(" ", ""))
