"""Groups the images whose file names identify them as copies of one source image."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

# Roboflow exports a.jpg as a_jpg.rf.HASH.jpg, and appends to that name on a second export.
_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))*[._-]rf[._-][0-9a-z]{8,}.*")
_TRANSFORM = r"(aug(mented)?|[hv]?flip(ped|lr|ud)?|mirror(ed)?|rot(ated?)?|copy)"
_TRANSFORM_AFFIX = re.compile(rf"^{_TRANSFORM}[-_]|[-_ ]+{_TRANSFORM}([-_]?\d{{1,3}})?(?=[-_ ]|$)")


def find_source_groups(images: Iterable[Path]) -> dict[Path, str]:
    """Return the source's name for each of `images` that shares its source with another."""
    copies = defaultdict(list)
    derived_sources = set()
    for image in images:
        stem = image.stem.lower()
        source = _TRANSFORM_AFFIX.sub("", _ROBOFLOW_SUFFIX.sub("", stem))
        copies[source].append(image)
        # Equal names alone, such as cam1/0001.jpg and cam2/0001.jpg, do not indicate copies.
        if source != stem:
            derived_sources.add(source)
    return {
        image: source
        for source in derived_sources
        if len(copies[source]) > 1
        for image in copies[source]
    }
